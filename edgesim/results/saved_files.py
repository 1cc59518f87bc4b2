"""Reading and validation of individual result files."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.results.spreadsheet import unescape_formula

RESTORE_HINT = "Restore the file as edgesim wrote it, or run the command again."


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Turn a failure to read or parse `path` into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        reason = error.strerror or error
        is_missing = isinstance(error, FileNotFoundError)
        code = ErrorCode.FILE_NOT_FOUND if is_missing else ErrorCode.UNREADABLE_FILE
        raise InputError(f"{path} cannot be read: {reason}. {RESTORE_HINT}", code) from None
    except (ValueError, KeyError, pa.ArrowException) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{path} is corrupt: {reason}. {RESTORE_HINT}", ErrorCode.UNREADABLE_FILE
        ) from None


def validate_version(path: Path, content: object, max_version: int) -> None:
    """Require a `provenance.results_version` of at most `max_version` in the YAML `content`."""
    provenance = content.get("provenance") if isinstance(content, dict) else None
    version = provenance.get("results_version") if isinstance(provenance, dict) else None
    if type(version) is not int:
        raise InputError(
            f"{path} has no provenance.results_version. {RESTORE_HINT}",
            ErrorCode.MISSING_VALUE,
            key="provenance.results_version",
        )
    if version > max_version:
        raise InputError(
            f"{path} has results_version {version}, from a newer edgesim; this one reads up to "
            f"{max_version}. Upgrade edgesim.",
            ErrorCode.UNSUPPORTED_VERSION,
            key="provenance.results_version",
        )


def validate_columns(path: Path, columns: Collection[str], required_columns: list[str]) -> None:
    if missing := [name for name in required_columns if name not in columns]:
        raise InputError(
            f"{path} has no column {quote_value(missing[0])}. {RESTORE_HINT}",
            ErrorCode.MISSING_COLUMN,
            key=missing[0],
        )


def read_table(
    path: Path,
    dtypes: Mapping[str, Any],
    numeric_columns: Collection[str],
    known_names: Collection[str] = (),
) -> pd.DataFrame:
    """Read a file that `write_csv` wrote. In a column of dtype `str`, `007` and `NA` stay text.

    Version 1 did not escape a name that already looked escaped, so `known_names` are kept as is.
    """
    header = pd.read_csv(path, nrows=0).columns
    na_values = {name: [""] for name in header if name not in dtypes}
    table = pd.read_csv(path, dtype=dict(dtypes), keep_default_na=False, na_values=na_values)
    for name in header:
        if dtypes.get(name) == "str":
            unescaped = {text: unescape_formula(text) for text in table[name].unique()}
            replacements = {
                old: new
                for old, new in unescaped.items()
                if old != new and (new in known_names or old not in known_names)
            }
            table[name] = table[name].replace(replacements)
        elif name in numeric_columns and name not in dtypes:
            table[name] = pd.to_numeric(table[name])
    return table
