"""CSV output that a spreadsheet cannot execute, with reversible escaping."""

import re
from pathlib import Path

import pandas as pd

# An apostrophe stops a spreadsheet from evaluating text as a formula. Text that already looks
# escaped gets another, so that removing one always restores the original.
_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_NEEDS_ESCAPE, _ESCAPE = re.compile(f"^(?={_FORMULA})"), re.compile(f"^'(?={_FORMULA})")


def _escape_formula(value: object) -> object:
    return _NEEDS_ESCAPE.sub("'", value) if isinstance(value, str) else value


def unescape_formula(text: str) -> str:
    """Reverse the escaping that `write_csv` applied to `text`."""
    return _ESCAPE.sub("", text)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    escaped_columns = {
        str(name): column.map(_escape_formula)
        for name, column in table.items()
        if column.dtype.kind == "O"
        and any(_NEEDS_ESCAPE.match(str(value)) for value in column.unique())
    }
    table.assign(**escaped_columns).to_csv(path, index=False, lineterminator="\n")
