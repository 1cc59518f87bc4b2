"""Text whose fields are separated by `::`, such as MovieLens's ratings.dat."""

from collections.abc import Iterator
from statistics import mode

from edgesim.readers.tables.line_template import Field, split_exactly
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.line_logs.columns import (
    FieldRoles,
    LogConverter,
    match_sample,
    read_lines,
)
from edgesim.readers.traces.trace_file import TraceFile

_SEPARATOR = "::"
# A number in the first or last of three or more fields. Neither an IPv6 address nor a scoped
# name, such as a::b::c, matches.
_ROW_PATTERN = r"^\s*(\d+(\.\d+)?::[^\s,;]*::|[^\s,;]*::[^\s,;]*::\d+(\.\d+)?\s*$)"
_RATING_COLUMNS = ["user", "item", "rating", "time"]


def detect_format(file: TraceFile) -> bool:
    return match_sample(file, _ROW_PATTERN if file.forced_format is None else _SEPARATOR)


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the rows in batches. Four columns without a header are those of ratings.dat."""
    rows = [line.split(_SEPARATOR) for line in file.sample if _SEPARATOR in line]
    column_count = mode(map(len, rows))
    has_header = not any(name.strip()[:1].isdecimal() for name in rows[0])
    if has_header:
        names = [name.strip() for name in rows[0]]
    elif column_count == len(_RATING_COLUMNS):
        names = _RATING_COLUMNS
    else:
        names = [f"column_{position}" for position in range(1, column_count + 1)]
    template = [Field(name, _SEPARATOR) for name in names]
    matches = file.spec.match_columns(names)
    roles = FieldRoles(
        {column: names[indices[0]].replace(" ", "") for column, indices in matches.items()}
    )
    converter = LogConverter(file, roles)
    for index, batch in enumerate(read_lines(file)):
        entries = batch.select_rows(slice(has_header and index == 0, None))
        yield converter.convert_batch(entries, split_exactly(entries.lines, template))
