"""Saving a replay's table and plot, which are single files without a manifest."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.storage.archive import archive_file
from edgesim.common.storage.locks import lock_file
from edgesim.common.storage.output_directory import (
    read_file_prefix,
    replace_atomically,
    validate_output_file,
)
from edgesim.results.replay_data import ReplayData
from edgesim.results.spreadsheet import write_csv
lazy from edgesim.report.charts.replay_chart import render_replay_chart

# These identify the files that edgesim wrote, and so may replace.
_TABLE_HEADER = b"policy,capacity,requests,hit_ratio,byte_hit_ratio,backhaul_load,hits,room,"
_PLOT_SIGNATURE = "edgesim hit-ratio curve"
_PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_logger = logging.getLogger("edgesim")


def _is_replay_table(path: Path) -> bool:
    return read_file_prefix(path).startswith(_TABLE_HEADER)


def _is_replay_plot(path: Path) -> bool:
    return _PLOT_SIGNATURE.encode() in read_file_prefix(path)


@contextlib.contextmanager
def reserve_files(table_path: Path | None, plot_path: Path | None) -> Iterator[None]:
    """Lock the given output files, and raise `InputError` if edgesim may not replace one."""
    if plot_path and plot_path.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(
            f"The plot file {plot_path} must end in one of {', '.join(_PLOT_SUFFIXES)}.",
            ErrorCode.UNSUPPORTED_FORMAT,
            key="plot",
        )
    with contextlib.ExitStack() as stack:
        if table_path:
            stack.enter_context(lock_file(table_path))
            validate_output_file(table_path, _is_replay_table)
        if plot_path:
            stack.enter_context(lock_file(plot_path))
            validate_output_file(plot_path, _is_replay_plot)
        yield


def _save_file(path: Path, write_file: Callable[[Path], object], *, failed: bool) -> None:
    """Write `path` and archive any earlier file. If `failed`, write `STEM.failed.SUFFIX` then."""
    if failed and path.exists():
        kept_path, path = path, path.with_stem(f"{path.stem}.failed")
        _logger.warning("A policy failed, so %s is kept, and the new file is %s.", kept_path, path)
    with replace_atomically(path) as staged_path:
        write_file(staged_path)
        archive_file(path, staged_path)


def save_table(results: ReplayData, path: Path) -> None:
    with reserve_files(path, None):
        _save_file(path, partial(write_csv, results), failed=bool(results.problems))


def save_plot(results: ReplayData, path: Path) -> None:
    with reserve_files(None, path):
        image = render_replay_chart(results, path.suffix[1:].lower(), _PLOT_SIGNATURE)
        _save_file(path, lambda file: file.write_bytes(image), failed=bool(results.problems))
