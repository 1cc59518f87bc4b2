"""Options and output that several commands share."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from edgesim.api.arguments import parse_inline_mapping
from edgesim.common.errors import ErrorCode, InputError


def parse_path(text: str) -> Path:
    """Return the path `text`, with a leading `~` expanded, which a shell leaves in `--out=~/a`."""
    return Path(os.path.expanduser(text))


def parse_assignments(texts: Iterable[str], option: str, syntax: str) -> dict[str, str]:
    """Return the `KEY=VALUE` arguments of `option` as a dict. An error quotes `syntax`."""
    assignments = {}
    for text in texts:
        key, separator, value = text.partition("=")
        if not separator:
            raise InputError(
                f"{option} {text}: expected {syntax}.", ErrorCode.SYNTAX_ERROR, key=option
            )
        assignments[key.strip()] = value
    return assignments


def parse_columns(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for text in texts:
        assignment = parse_assignments(
            [text], "--column", "COLUMN=NAME, such as item=lbn or item=2"
        )
        [(column, name)] = [(key.lower(), value) for key, value in assignment.items()]
        if columns.setdefault(column, name) != name:
            raise InputError(
                f"--column {column} is given twice. To join two columns, write "
                f"--column {column}={columns[column]}+{name}.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="--column",
            )
    return columns


def parse_mappings(_context: object, option: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
    """Parse the values of a repeatable `option` that are inline YAML mappings."""
    return [parse_inline_mapping(text, option.opts[0]) for text in texts]


column_option = click.option(
    "--column",
    "columns",
    metavar="COLUMN=NAME",
    multiple=True,
    callback=parse_columns,
    help="Map a column to its name or 1-based position in the trace, such as item=lbn, "
    "or to several, such as item=host+uri. Repeatable.",
)

format_option = click.option(
    "--format",
    metavar="FORMAT",
    help="The trace's format: a name such as w3c, squid or jsonl, or an nginx log_format string. "
    "By default, it is detected.",
)

encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    help="The encoding of the text files, such as cp1252 or utf-16. By default, UTF-8.",
)

rules_option = click.option(
    "--rules",
    metavar="FILE.yaml",
    help="A list of rules for cache keys, expiry and cacheability, by URL pattern.",
)

jobs_option = click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1),
    help="Number of worker processes. By default, long simulations use as many cores as "
    "memory allows.",
)


def scenario_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options of the commands that simulate a scenario."""
    options = [
        click.option(
            "--set",
            "overrides",
            metavar="KEY=VALUE",
            multiple=True,
            help="Override a dotted scenario key, such as network.cache=10%. Repeatable.",
        ),
        jobs_option,
        click.option(
            "--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."
        ),
        click.option(
            "--resume/--no-resume",
            default=None,
            help="Reuse all matching checkpoints in --out, or none. By default, only the runs of "
            "built-in policies are reused.",
        ),
        column_option,
        format_option,
        encoding_option,
        rules_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def pop_overrides(options: dict[str, Any]) -> list[str]:
    """Remove `--set` and the options for a trace from `options`, and return all in `--set` form."""
    columns = {f"columns.{column}": name for column, name in options.pop("columns").items()}
    keys = {key: options.pop(key) for key in ("format", "encoding", "rules")} | columns
    return [
        *options.pop("overrides"),
        *(
            f"workload.{key}={json.dumps(value)}"
            for key, value in keys.items()
            if value is not None
        ),
    ]


def print_reused_count(reused_count: int, run_count: int, directory: Path | None) -> None:
    if reused_count:
        click.echo(
            f"Reused {reused_count:,} of {run_count:,} runs from {directory}; "
            "use --no-resume to simulate them again."
        )


def print_output_path(
    saved_directory: Path | None, requested_directory: Path | None, main_file: str = "report.html"
) -> None:
    """Print where the results were saved, or how to save them."""
    if saved_directory != requested_directory:
        click.echo(
            f"Runs failed or overloaded, so {requested_directory} keeps its earlier results."
        )
    if saved_directory:
        click.echo(f"Saved in {saved_directory}; open {saved_directory / main_file}.")
    else:
        outputs = "the tables and a report" if main_file.endswith(".html") else "the tables"
        click.echo(f"Add --out DIR to save {outputs}.")
