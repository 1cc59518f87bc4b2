"""`edgesim run`."""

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
lazy from edgesim.api.run import run
lazy from edgesim.api.terminal import print_results


@click.command("run")
@click.argument("scenario", required=False)
@click.option("--out", metavar="DIR", type=parse_path, help="Save the tables and report.html here.")
@scenario_options
def run_command(out: Path | None, **options: Any) -> None:
    """Simulate a scenario and compare its caching policies.

    SCENARIO is a YAML file, the name of a bundled scenario, a trace or a MovieLens directory. If it
    is omitted, the default scenario runs.

    The exit status is 1 if a run failed or overloaded, and 2 for invalid input.

    \b
    Examples:
      edgesim run shot-noise --out results
      edgesim run access.log --set network.cache=10% --set 'policies=[lru, auto]'
    """
    settings = pop_overrides(options)
    results = run(out=out, set=settings, progress=True, **options)
    print_results(results)
    print_reused_count(results.reused_run_count, len(results), out)
    print_output_path(results.output_directory, out)
    sys.exit(1 if results.problems else 0)
