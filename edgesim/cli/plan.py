"""`edgesim plan`."""

import sys
from pathlib import Path
from typing import Any

import click

from edgesim.cli.options import (
    parse_path,
    pop_overrides,
    print_output_path,
    print_reused_count,
    scenario_options,
)
lazy from edgesim.api.plan import plan
lazy from edgesim.api.terminal import print_results


@click.command("plan")
@click.argument("scenario", required=False)
@click.option(
    "--vary",
    metavar="KEY",
    multiple=True,
    help="The dotted key of a cache size or a link rate; by default, network.cache. With "
    "--minimise it is repeatable, and by default each tier that has a storage price.",
)
@click.option(
    "--minimise",
    "--minimize",
    type=click.Choice(["cost"]),
    help="Find the cache sizes with the lowest cost.",
)
@click.option(
    "--target",
    "targets",
    metavar="TARGET",
    multiple=True,
    help="A bound on a result column, such as 'hit_ratio>=0.5' or "
    "'backhaul_peak_bps<=200 Mbit/s'. Repeatable.",
)
@click.option("--by", type=click.Choice(["cell"]), help="Size each cell by its own metrics.")
@click.option("--between", nargs=2, metavar="LOW HIGH", help="Search only between these values.")
@click.option("--out", metavar="DIR", type=parse_path, help="Save the tables and sized.yaml here.")
@scenario_options
def plan_command(out: Path | None, **options: Any) -> None:
    """Find the minimum cache size or link rate, or the cheapest caches, for targets.

    SCENARIO is as for `edgesim run`. The search is made for each policy at each sweep point.

    The exit status is 1 if a run failed, and 2 for invalid input. It is 0 if the search completes,
    even if no value meets the targets.

    \b
    Examples:
      edgesim plan shot-noise --target 'hit_ratio>=0.3' --out sizing
      edgesim plan study.yaml --minimise cost --target 'origin_load<=0.6'
    """
    settings = pop_overrides(options)
    results = plan(out=out, set=settings, progress=True, **options)
    print_results(results)
    print_reused_count(results.reused_run_count, results.run_count, out)
    print_output_path(results.output_directory, out, "plan.csv")
    if directory := results.output_directory:
        click.echo(f"The scenario {directory / 'sized.yaml'} has {results.sized_description}.")
    sys.exit(1 if results.problems else 0)
