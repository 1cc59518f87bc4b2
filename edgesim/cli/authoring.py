"""`edgesim new` and `edgesim check`."""

import sys

import click

from edgesim.cli.templates import PLUGIN_KINDS, write_template
lazy from edgesim.api.check import check


@click.command("new")
@click.argument("name")
@click.option("--kind", type=click.Choice(PLUGIN_KINDS), help="The kind of plug-in to write.")
def new_command(name: str, kind: str | None) -> None:
    """Write a scenario or plug-in template.

    An existing file is never overwritten.

    \b
    Examples:
      edgesim new study        # study.yaml, based on the scenario shot-noise
      edgesim new movielens    # a copy of that bundled scenario
      edgesim new predictor    # my_predictor.py; likewise for each --kind
      edgesim new mine.py      # a predictor in mine.py, or another --kind
    """
    path, next_command = write_template(name, kind)
    click.echo(f"Wrote {path}. Next: {next_command}")


@click.command("check")
@click.argument("plugin", metavar="FILE.py:CLASS")
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="Pass a setting to the class's constructor. Repeatable.",
)
def check_command(plugin: str, settings: tuple[str, ...]) -> None:
    """Run the conformance checks on a plug-in.

    The exit status is 1 if a check fails, and 2 for invalid input.

    \b
    Example:
      edgesim check my_predictor.py:MyPredictor --set memory=0.5
    """
    results = check(plugin, set=settings)
    for row in results.itertuples():
        click.echo(f"ok      {row.check}" if row.passed else f"FAILED  {row.check}: {row.message}")
    sys.exit(0 if results["passed"].all() else 1)
