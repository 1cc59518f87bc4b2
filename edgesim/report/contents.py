"""The data and charts of a scenario's report, for both the HTML page and the exported figures."""

from collections.abc import Mapping
from functools import cached_property

import pandas as pd

from edgesim.experiment.sweep.labels import DESIGN_KEY
from edgesim.report.charts.cell_map import build_cell_maps
from edgesim.report.charts.chart import Chart
from edgesim.report.charts.forecast_charts import build_scenario_forecast_chart
from edgesim.report.charts.policy_charts import (
    build_group_chart,
    build_latency_charts,
    build_trade_off_chart,
)
from edgesim.report.charts.selection import SeriesSelection
from edgesim.report.charts.sweep_charts import build_sweep_charts
from edgesim.report.charts.time_charts import (
    build_event_chart,
    build_playback_chart,
    build_run_chart,
)
from edgesim.report.charts.training_curves import build_training_charts
from edgesim.report.event_recovery.disturbance import NOT_RECOVERED
from edgesim.report.event_recovery.recovery_table import build_recovery_table
from edgesim.report.event_recovery.timeline import Timeline
from edgesim.report.planning.charts import build_cost_chart, build_threshold_charts
from edgesim.report.planning.comparison import select_comparison
from edgesim.report.ranking import PolicyRanking
from edgesim.report.sweep_view import SweepView
from edgesim.results.run_data import RunData

MAX_EVENTS = 10
# These limit the charts of events, and separately those of a sweep's slices.
_MAX_PAGE_CHARTS, _MAX_EXPORTED_CHARTS = 3, 24


class ReportContents:
    """A sweep and the point of it that is shown in detail.

    Args:
        results: The results of all sweep points.
        at: The swept values of the point to show in detail.
        along: The swept key on the x axis of the sweep charts.
        is_export: Whether to use the higher limits of exported figures.

    Attributes:
        comparison: The alternatives that include that point, if there are designs or costs.
        results: The results of the point in detail, to which `summary` and `selection` also refer.
        timeline: None if no policy finished at that point.
    """

    def __init__(
        self,
        results: RunData,
        at: Mapping[str, object] | None = None,
        along: str | None = None,
        *,
        is_export: bool = False,
    ) -> None:
        self.sweep = SweepView(results)
        self._x_key = along and self.sweep.validate_key(along)
        self.comparison, self.point = select_comparison(self.sweep, at or {})
        self.results, self.summary = self.point.results, self.point.summary
        selection = SeriesSelection.from_sweep(self.sweep)
        self._sweep_selection = selection.raise_line_limit() if is_export else selection
        self._max_charts = _MAX_EXPORTED_CHARTS if is_export else _MAX_PAGE_CHARTS
        self.selection = self._sweep_selection.restrict_to_point(self.summary)
        self.timeline = Timeline(self.point) if self.summary.finished else None

    def select_finished_rows(self, table_name: str) -> pd.DataFrame:
        """Return a table of the point in detail, without the policies that did not finish."""
        table = self.results.get_table(table_name)
        return table[table["policy"].isin(self.summary.finished)] if "policy" in table else table

    @cached_property
    def recovery(self) -> pd.DataFrame:
        return build_recovery_table(self.timeline, MAX_EVENTS) if self.timeline else pd.DataFrame()

    def _build_event_charts(self, timeline: Timeline) -> list[Chart]:
        charts = []
        for event in timeline.events[: self._max_charts]:
            if len(rows := self.recovery[self.recovery["event"] == event.number]):
                # Without a recovery, the chart covers the whole observed time.
                is_open = rows["status"] == NOT_RECOVERED
                durations_s = rows["disturbed_s"].mask(is_open, rows["watched_s"]).fillna(0)
                longest_s = durations_s.groupby([rows["policy"], rows["metric"]]).median().max()
                charts.append(build_event_chart(event, longest_s, timeline, self.selection))
        return charts

    def _build_maps(self, timeline: Timeline) -> list[Chart]:
        if (sites := self.select_finished_rows("sites")).empty:
            return []
        ranking = PolicyRanking(self.point)
        policy = ranking.leader_within_baseline or [*ranking.ranked, *self.summary.finished][0]
        cells = self.select_finished_rows("cells")
        return build_cell_maps(
            sites,
            cells[cells["policy"] == policy],
            self.summary.format_policy(policy),
            {cell for event in timeline.events for cell in event.target_cells},
            self.sweep.primary_metrics,
        )

    def build_charts(self) -> dict[str, list[Chart]]:
        """Return the charts by section of the HTML report."""
        charts: dict[str, list[Chart]] = {}
        sweep, selection = self.sweep, self.selection
        if self.comparison and (costs := self.comparison.costs):
            charts["costs"] = [build_cost_chart(self.comparison, costs)]
            charts["thresholds"] = build_threshold_charts(self.comparison, costs)
        if timeline := self.timeline:
            if len(sweep.points) > 1 and not (
                sweep.results.has_costs and sweep.keys == [DESIGN_KEY]
            ):
                charts["sweep"] = build_sweep_charts(
                    sweep, self._x_key, self.point, self._sweep_selection, self._max_charts
                )
            if self.summary.has_nonzero("playbacks"):
                charts["playback"] = [build_playback_chart(timeline, selection)]
            charts["trade_off"] = [build_trade_off_chart(self.point, selection)]
            has_core_caches = self.summary.has_core_caches
            charts["time"] = [build_run_chart(timeline, selection, has_core_caches=has_core_caches)]
            charts["events"] = self._build_event_charts(timeline)
            charts["map"] = self._build_maps(timeline)
            if len(groups := self.select_finished_rows("groups")):
                charts["groups"] = [build_group_chart(groups, selection, sweep.primary_metrics)]
            if len(latencies := self.select_finished_rows("latencies")):
                charts["latency"] = build_latency_charts(latencies, selection)
        charts["training"] = build_training_charts(self.results.records, selection.styles)
        if len(predictions := self.results.predictions):
            interval = self.results.scenario["forecast"].get("interval", "interval")
            chart = build_scenario_forecast_chart(predictions, self.results.forecasts, interval)
            charts["forecasts"] = [chart]
        return charts
