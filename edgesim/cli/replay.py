"""`edgesim replay`."""

import sys
from typing import Any

import click

from edgesim.cli.options import (
    column_option,
    encoding_option,
    format_option,
    parse_mappings,
    parse_path,
    rules_option,
)
lazy from edgesim.api.replay import replay
lazy from edgesim.api.terminal import print_results


@click.command("replay")
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@click.option(
    "--policy",
    "policies",
    metavar="POLICY",
    multiple=True,
    callback=parse_mappings,
    help="An eviction policy: a name, file.py:Class or '{use: lru, ttl: 1 h}'. Repeatable.",
)
@click.option(
    "--capacity",
    "capacities",
    metavar="SIZE",
    multiple=True,
    help="A cache size, such as '5000 items', '256 MiB' or 10%. Repeatable.",
)
@click.option("--out", metavar="FILE.csv", type=parse_path, help="Save the table.")
@click.option(
    "--plot",
    metavar="FILE.png",
    type=parse_path,
    help="Save the hit-ratio curve as PNG, PDF or SVG.",
)
@format_option
@encoding_option
@column_option
@click.option(
    "--warmup",
    metavar="LENGTH",
    default="0",
    help="The initial part that is not measured, such as '1000 requests', '1 d' or a date.",
)
@click.option("--from", "since", metavar="TIME", help="Skip the requests before this time.")
@click.option("--until", metavar="TIME", help="Skip the requests from this time on.")
@click.option(
    "--size", metavar="SIZE", help="The size of items that have none in the trace.  [default: 1 MB]"
)
@click.option(
    "--time-format", metavar="FORMAT", help="s, ms, us, ns, or a strptime pattern such as %d/%m/%Y."
)
@rules_option
@click.option(
    "--revalidate", is_flag=True, default=None, help="Renew expired copies without their bodies."
)
@click.option("--slice", metavar="SIZE", help="Cache objects in parts of this size, such as 1MB.")
@click.option(
    "--size-includes-headers/--size-excludes-headers",
    default=None,
    help="What an HTTP log's sizes count. By default, it is inferred.",
)
@click.option("--seed", default=1, show_default=True, help="The seed for randomised policies.")
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1),
    help="Number of caches that are replayed at once. By default, one for each core, up to 8.",
)
def replay_command(traces: tuple[str, ...], **options: Any) -> None:
    """Compute the hit ratios of a trace in one cache, without a network.

    By default, it compares lru, lfu, arc, sieve, s3fifo, wtinylfu and an offline reference, at
    capacities from 0.1% to 30% of the catalogue's bytes.

    The exit status is 1 if a policy failed, and 2 for invalid input.

    \b
    Example:
      edgesim replay access.log --policy lru --policy s3fifo --capacity 10%
    """
    results = replay(traces if len(traces) > 1 else traces[0], progress=True, **options)
    print_results(results)
    sys.exit(1 if results.problems else 0)
