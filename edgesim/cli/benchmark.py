"""`edgesim benchmark`."""

import sys
from pathlib import Path
from typing import Any

import click

from edgesim.cli.options import jobs_option, parse_mappings, parse_path, print_output_path
lazy from edgesim.api.benchmark import benchmark
lazy from edgesim.api.terminal import print_results


@click.command("benchmark")
@click.argument("policies", metavar="[FILE.py:CLASS]...", nargs=-1, callback=parse_mappings)
@click.option("--out", metavar="DIR", type=parse_path, help="Save leaderboard.csv here.")
@click.option(
    "--dataset",
    "datasets",
    metavar="NAME",
    multiple=True,
    help="Run only this data set: zipf, shot-noise, preference, movielens-100k, iqiyi, globo, "
    "kuairand, nasa or twitter. Repeatable.",
)
@click.option(
    "--data",
    metavar="DIR",
    type=parse_path,
    help="The directory to search for the public data sets. By default, EDGESIM_DATA.",
)
@click.option(
    "--all-predictors", is_flag=True, help="Compute the slow built-in predictors too, such as auto."
)
@jobs_option
def benchmark_command(policies: list[Any], out: Path | None, **options: Any) -> None:
    """Rank your predictor against the built-in policies, at equal backhaul load.

    It runs a fixed protocol on generated workloads, and on each public data set that is in the
    data directory. The baselines are computed once, and later calls reuse them.

    An argument is file.py:Class, a built-in's name, or a mapping with settings. In a mapping,
    `tune` lists values to compare on each data set's tuning span.

    The exit status is 1 if a policy failed, and 2 for invalid input.

    \b
    Examples:
      edgesim benchmark my.py:Predictor --out leaderboard
      edgesim benchmark '{use: my.py:Predictor, tune: {alpha: [0.1, 0.5]}}' auto --dataset iqiyi
    """
    results = benchmark(policies, out=out, progress=True, **options)
    print_results(results)
    print_output_path(results.output_directory, out, "leaderboard.csv")
    sys.exit(1 if results.problems else 0)
