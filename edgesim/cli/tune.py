"""`edgesim tune`."""

import sys
from pathlib import Path
from typing import Any

import click

from edgesim.cli.options import (
    parse_assignments,
    parse_path,
    pop_overrides,
    print_output_path,
    scenario_options,
)
lazy from edgesim.api.terminal import print_results
lazy from edgesim.api.tune import tune


@click.command("tune")
@click.argument("scenario", required=False)
@click.option(
    "--vary",
    metavar="KEY=VALUES",
    multiple=True,
    help="A policy's setting with a list or a range, such as 'policies.ewma.half_life=[1 h, 1 d]' "
    "or 'policies.mine.rate=1e-4..0.1 log'. Repeatable. The scenario's sweep adds to them.",
)
@click.option(
    "--split",
    metavar="TIME",
    help="The end of the tuning span: a duration or a date. By default, the middle of a trace's "
    "measured time; a generated workload is tuned with another seed.",
)
@click.option(
    "--trials",
    metavar="N",
    type=click.IntRange(1),
    help="Trials for each policy, chosen by Optuna. By default, the grid, or 32 with a range.",
)
@click.option(
    "--target",
    "targets",
    metavar="TARGET",
    multiple=True,
    help="A bound that the best trial must meet, such as 'backhaul_load<=0.8'. Repeatable.",
)
@click.option(
    "--out", metavar="DIR", type=parse_path, help="Save the test run and trials.csv here."
)
@scenario_options
def tune_command(out: Path | None, vary: tuple[str, ...], **options: Any) -> None:
    """Tune policies on one span, and score the best settings on a later one.

    SCENARIO is as for `edgesim run`. Its `objective`, by default hit_ratio, ranks the trials.

    The exit status is 1 if a test run failed or overloaded, and 2 for invalid input.

    \b
    Example:
      edgesim tune requests.csv --vary 'policies.ewma.half_life=1 h..30 d log'
    """
    spaces, settings = parse_assignments(vary, "--vary", "KEY=VALUES"), pop_overrides(options)
    results = tune(vary=spaces, out=out, set=settings, progress=True, **options)
    print_results(results)
    print_output_path(results.output_directory, out)
    sys.exit(1 if results.problems else 0)
