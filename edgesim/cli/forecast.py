"""`edgesim forecast`."""

import sys
from pathlib import Path
from typing import Any

import click

from edgesim.cli.options import (
    encoding_option,
    parse_columns,
    parse_mappings,
    parse_path,
    print_output_path,
)
lazy from edgesim.api.forecast import forecast
lazy from edgesim.api.terminal import print_results


@click.command("forecast")
@click.argument("series", metavar="SERIES...", nargs=-1, required=True)
@click.option(
    "--model",
    "models",
    metavar="MODEL",
    multiple=True,
    callback=parse_mappings,
    help="A forecaster: a name, file.py:Class or '{use: lstm, window: 24}'. Repeatable.",
)
@click.option(
    "--history",
    metavar="DURATION",
    default="7 d",
    show_default=True,
    help="The initial part of each cell that is fitted and not scored.",
)
@click.option(
    "--horizon",
    metavar="DURATION",
    help="Backtest forecasts of this duration from each midnight, such as 24h, and forecast it "
    "after the data's end.  [default: backtest one step]",
)
@click.option(
    "--capacity",
    metavar="RATE|FILE",
    help="Find the date on which each cell's busy hour passes --threshold of this capacity: a "
    "rate, a number in the unit of the readings, or a table with the columns cell and capacity.",
)
@click.option(
    "--unit",
    metavar="UNIT",
    help="The unit of the readings, such as B, MB or Mbit/s. A rate in --capacity needs it.",
)
@click.option(
    "--threshold", metavar="SHARE", help="The share of --capacity to test.  [default: 80%]"
)
@click.option(
    "--growth",
    metavar="SHARE",
    help="The yearly growth to assume for threshold dates, such as 30%.  [default: estimated]",
)
@click.option(
    "--refit", metavar="DURATION", help="Refit at this interval, such as 1d.  [default: never]"
)
@click.option(
    "--level", default=0.9, show_default=True, help="The nominal coverage of prediction intervals."
)
@click.option(
    "--pretrain",
    metavar="SERIES",
    multiple=True,
    callback=parse_mappings,
    help="Other cells' loads to learn from: a file or a quoted pattern. Repeatable. A single "
    "'{path: FILE, columns: ...}' states its own format, instead of that of SERIES.",
)
@click.option("--out", metavar="DIR", type=parse_path, help="Save the tables and report.html here.")
@click.option(
    "--period",
    metavar="DURATION",
    default="1 h",
    show_default=True,
    help="The duration of a step, over which readings are summed.",
)
@click.option(
    "--column",
    "columns",
    metavar="COLUMN=NAME",
    multiple=True,
    callback=parse_columns,
    help="Map time, cell, value or part to its name in the file, such as value=smsin or "
    "cell=RNC+CI. Repeatable.",
)
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="s, ms, us, ns, steps, or a strptime pattern such as %d/%m/%Y.",
)
@click.option(
    "--timezone",
    metavar="ZONE",
    help="The zone for hours and weekdays if times are in UTC, such as Europe/Rome.",
)
@click.option(
    "--cell-from",
    metavar="SOURCE",
    help="file or folder: take each cell from the name of its file or directory.",
)
@encoding_option
@click.option("--seed", default=1, show_default=True, help="The seed for randomised models.")
def forecast_command(pretrain: list[Any], out: Path | None, **options: Any) -> None:
    """Backtest forecasters on cells' loads, and forecast the future.

    Each model is fitted on the first --history of each cell, and then predicts one step at a time,
    or --horizon from each midnight. By default, it compares last, seasonal, linear, dmtp and auto.

    The exit status is 1 if a model failed, and 2 for invalid input.

    \b
    Examples:
      edgesim forecast loads.csv --model seasonal --model auto --out forecasts
      edgesim forecast loads.csv --model auto --horizon 7d --out future
      edgesim forecast loads.csv --model auto --horizon 7d --capacity 1Gbit/s --unit B
    """
    pretraining_source = pretrain[0] if len(pretrain) == 1 else pretrain or None
    results = forecast(pretrain=pretraining_source, out=out, progress=True, **options)
    print_results(results)
    print_output_path(results.output_directory, out)
    sys.exit(1 if results.problems else 0)
