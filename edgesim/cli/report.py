"""`edgesim report`."""

from pathlib import Path
from typing import Any

import click

from edgesim.cli.options import parse_assignments, parse_path
lazy from edgesim.api.report_exports import ExportOptions
lazy from edgesim.api.report_update import update_report

_SCALE_CHOICE = click.Choice(["linear", "log"])


def _parse_point(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, str]:
    return parse_assignments(texts, "--at", "KEY=VALUE, such as network.cache=5%")


@click.command("report")
@click.argument("directory", metavar="DIR", type=parse_path)
@click.option(
    "--baseline", metavar="NAME", help="The policy to compare with.  [default: the first policy]"
)
@click.option(
    "--figures", is_flag=True, help="Also save the charts in DIR/figures, as PDF and PNG."
)
@click.option(
    "--width",
    metavar="INCHES",
    type=float,
    help="The width of the figures: 3.4 for a column, or 7 for a page. Without --metric, it "
    "implies --figures.  "
    "[default: 3.4]",
)
@click.option(
    "--at",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_point,
    help="Select the sweep point that is shown in detail, and fix the key for --metric and "
    "--table. Repeatable.",
)
@click.option("--along", metavar="KEY", help="The swept key on the x-axis of the sweep charts.")
@click.option(
    "--metric",
    "metrics",
    metavar="NAME",
    multiple=True,
    help="Save a figure of this metric against a swept key in DIR/figures, and select the columns "
    "of --table. Repeatable.",
)
@click.option(
    "--policy",
    "policies",
    metavar="NAME",
    multiple=True,
    help="Show only this policy in that figure and in --table. Repeatable.",
)
@click.option("--xscale", type=_SCALE_CHOICE, help="The scale of that figure's x-axis.")
@click.option("--yscale", type=_SCALE_CHOICE, help="The scale of that figure's y-axes.")
@click.option(
    "--table",
    "table_formats",
    type=click.Choice(["latex", "markdown"]),
    multiple=True,
    help="Save a table with intervals in DIR/figures. Repeatable.",
)
@click.option(
    "--differences",
    "with_differences",
    is_flag=True,
    help="Add the paired differences from the baseline to --table.",
)
def report_command(
    directory: Path, baseline: str | None, at: dict[str, str], along: str | None, **exports: Any
) -> None:
    """Regenerate the report from the saved results of run or forecast.

    report.html is the only existing result file in DIR that changes.

    \b
    Examples:
      edgesim report results --baseline lfu --figures
      edgesim report results --metric satisfaction --along network.cache --table latex
    """
    conclusion, messages = update_report(
        directory, baseline=baseline, exports=ExportOptions(**exports), at=at, along=along
    )
    click.secho(conclusion, bold=True)
    click.echo("\n".join([*messages, f"Open {directory / 'report.html'}."]))
