"""The base class of the DataFrames that `run`, `plan`, `forecast` and `replay` return."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import pandas as pd

from edgesim.common.diagnostics import Diagnostic


class ResultFrame(pd.DataFrame):
    """A DataFrame whose copies keep its class and the attributes named in `_metadata`.

    A selection of rows or columns is a plain DataFrame, which those attributes do not describe.

    Attributes:
        diagnostics: The non-fatal conditions, such as skipped rows, each with a code.
        notes: The messages of `diagnostics`.
        output_directory: Where the operation saved these results, if it was given `out`.
    """

    _metadata = ["diagnostics", "notes", "output_directory"]  # noqa: RUF012

    diagnostics: list[Diagnostic]
    notes: list[str]
    output_directory: Path | None = None

    @classmethod
    def from_frame(cls, source: ResultFrame, *, deep: bool = False) -> Self:
        """Return an instance of this class with the rows and the attributes of `source`."""
        frame = cls(pd.DataFrame(source).copy(deep))
        frame.attrs = source.attrs
        for name in source._metadata:
            if name in vars(source):
                setattr(frame, name, _copy_attribute(vars(source)[name]))
        return frame

    def copy(self, deep: bool = True) -> Self:  # type: ignore[misc]
        """Return a copy that has this class and copies of the attributes."""
        return self.from_frame(self, deep=deep)

    def set_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> None:
        """Set `diagnostics`, and set `notes` to their messages."""
        self.diagnostics = list(diagnostics)
        self.notes = [diagnostic.message for diagnostic in self.diagnostics]


def _copy_attribute(value: Any) -> Any:
    """Copy containers and tables, so that editing a copy leaves the original unchanged."""
    if isinstance(value, pd.DataFrame):
        return value.copy(deep=False)  # Copy-on-write.
    if type(value) is dict:
        return {key: _copy_attribute(item) for key, item in value.items()}
    return [_copy_attribute(item) for item in value] if type(value) is list else value
