"""What the operations share after computing their results: saving and warnings."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode

type OutputPath = str | os.PathLike[str]

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class ResultWarning(UserWarning):
    """A failure or a loss of data that the returned results also record."""


def expand_path(path: OutputPath | None) -> Path | None:
    """Return `path` with a leading `~` expanded, or None for None."""
    return None if path is None else Path(path).expanduser()


@contextlib.contextmanager
def explain_interruption(output_directory: Path | None) -> Iterator[None]:
    """Add a note to a `KeyboardInterrupt` that says how to resume the runs."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(
            f"Finished runs are stored in {output_directory}. To reuse them, repeat the command "
            "with --resume (resume=True in Python)."
            if output_directory
            else "No runs were stored. Use --out DIR to store runs, and --resume to reuse them."
        )
        raise


def issue_warnings(
    diagnostics: Iterable[Diagnostic],
    problems: Iterable[str],
    requested_directory: Path | None = None,
    saved_directory: Path | None = None,
) -> None:
    """Issue a `ResultWarning` at the user's call site for each condition that must not be missed.

    These are results saved elsewhere than `requested_directory`, the `diagnostics` of skipped
    data and changed inputs, and all `problems`.
    """
    messages = [
        diagnostic.message
        for diagnostic in diagnostics
        if diagnostic.is_data_loss or diagnostic.code == DiagnosticCode.INPUT_CHANGED
    ]
    if saved_directory != requested_directory:
        messages.append(
            f"{requested_directory} keeps its earlier results; the new results are in "
            f"{saved_directory}."
        )
    for message in (*messages, *problems):
        warnings.warn(message, ResultWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
