"""Charts, recovery analysis, HTML reports and terminal output for results."""

lazy from edgesim.report.event_recovery.recovery_table import recovery
lazy from edgesim.report.figure_export import figures, save_figures
lazy from edgesim.report.metric_figure import plot_metric
lazy from edgesim.report.table_export import format_table

__all__ = ["figures", "format_table", "plot_metric", "recovery", "save_figures"]
