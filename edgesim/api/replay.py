"""`edgesim.replay`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from edgesim.api.output import OutputPath, expand_path, issue_warnings
from edgesim.api.replay_files import reserve_files
from edgesim.api.results import ReplayResults
from edgesim.config.numpy_values import convert_numpy
from edgesim.config.search_paths import infer_recorded_kind
from edgesim.experiment.trace_replay.replay_runner import run_replay

DEFAULT_CAPACITIES = ("0.1%", "0.3%", "1%", "3%", "10%", "30%")


def _convert_to_list(value: Any) -> list[Any]:
    """Return a sequence's elements, or a list of one scalar. None gives an empty list."""
    value = convert_numpy(value)
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def replay(
    trace: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame,
    policies: Any = None,
    capacities: Iterable[str] | str = DEFAULT_CAPACITIES,
    *,
    format: str | None = None,  # noqa: A002 (the name of the scenario key)
    encoding: str | None = None,
    columns: Mapping[str, str | int | Sequence[str | int]] | None = None,
    warmup: int | str = 0,
    since: object = None,
    until: object = None,
    size: int | str | None = None,
    time_format: str | None = None,
    rules: str | os.PathLike[str] | Sequence[Mapping[str, Any]] | None = None,
    revalidate: bool | None = None,
    slice: int | str | None = None,  # noqa: A002
    size_includes_headers: bool | None = None,
    seed: int = 1,
    jobs: int | None = None,
    out: OutputPath | None = None,
    plot: OutputPath | None = None,
    progress: bool = False,
) -> ReplayResults:
    """Replay a trace through one cache, without a network, for each policy and capacity.

    A policy that fails keeps its rows, without metrics. Such policies and skipped trace rows each
    issue a `UserWarning`.

    Args:
        trace: A file, a glob pattern, a list of them, a MovieLens directory or a DataFrame.
        policies: One or more eviction policies: a name, "file.py:Class", a class, or a mapping
            such as `{"use": "lru", "ttl": "1 h"}`. None is lru, lfu, arc, sieve, s3fifo, wtinylfu
            and an offline reference that none of them can beat.
        capacities: One or more cache sizes, such as "5000 items", "256 MiB" or "10%" (of the
            catalogue's bytes).
        format: The name of the trace's format, such as "w3c", or an nginx `log_format` string.
            None detects the format.
        encoding: The encoding of text files, such as "cp1252" or "utf-16". None is UTF-8.
        columns: The trace's name or 1-based position for a column, such as `{"item": "lbn"}`. An
            id or a time may have several, as in "host+uri" or `["date", "time"]`.
        warmup: The initial part that is not measured: a request count, a duration or a date.
        since: Skip the requests before this time: a date, a timestamp or a duration from the start.
        until: Skip the requests from this time on.
        size: The size of an item that has none in the trace. None is 1 MB.
        time_format: "s", "ms", "us", "ns" or a `strptime` pattern. None detects the format.
        rules: Cache keys, expiry and cacheability by URL pattern, such as
            `[{"match": "/live/*", "ttl": "2 s"}]`; or a YAML file with such a list.
        revalidate: Whether an expired copy is renewed without its body. None is False.
        slice: The size of the parts in which objects are cached. None caches whole objects.
        size_includes_headers: Whether an HTTP log's sizes include the headers. None infers it.
        seed: The seed for randomised policies.
        jobs: The number of caches that are replayed at once, in threads. None is one for each CPU,
            up to 8. Policies that are written in Python run one at a time.
        out: A CSV file for the rows. None saves nothing.
        plot: A PNG, PDF or SVG file for the hit-ratio curve. None saves nothing.
        progress: Whether to show a progress bar on standard error.

    Returns:
        `ReplayResults`: a DataFrame with a row per policy and capacity.

    Raises:
        InputError: An argument or the trace is invalid, or `out` or `plot` cannot be written.

    Example:
        >>> edgesim.replay("access.log", ["lru", "s3fifo"], ["1%", "10%"])
    """
    options = {
        "format": format,
        "encoding": encoding,
        "columns": columns,
        "from": since,
        "until": until,
        "size": size,
        "time_format": time_format,
        "rules": rules,
        "revalidate": revalidate,
        "slice": slice,
        "size_includes_headers": size_includes_headers,
    }
    trace, options, seed = convert_numpy((trace, options, seed))
    kind = infer_recorded_kind(Path(trace)) if isinstance(trace, str | os.PathLike) else "trace"
    capacities = _convert_to_list(capacities) or DEFAULT_CAPACITIES
    settings = {
        "workload": {"kind": kind, "path": trace}
        | {key: value for key, value in options.items() if value not in (None, {})},
        "policies": _convert_to_list(policies),  # If empty, `run_replay` selects the defaults.
        "capacities": list(capacities),
        "labels": [str(capacity) for capacity in capacities],
        "seed": seed,
    }
    table_path, plot_path = expand_path(out), expand_path(plot)
    with reserve_files(table_path, plot_path):
        rows, replay_trace = run_replay(settings, warmup, jobs, progress)
        results = ReplayResults(rows)
        results._trace = replay_trace
        if table_path:
            results.save(table_path)
        if plot_path:
            results.save_curve(plot_path)
    # `results.diagnostics` would take another pass over the trace, and add no warning.
    issue_warnings(replay_trace.diagnostics, results.problems)
    return results
