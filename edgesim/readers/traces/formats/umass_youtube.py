"""The UMass YouTube traces: six delimited columns without a header."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from edgesim.readers.tables import strings
from edgesim.readers.tables.header import split_line
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.formats import delimited_text
from edgesim.readers.traces.trace_file import TraceFile

_COLUMNS = ["time", "server", "user", "action", "item", "source"]
_ACTION_INDEX = _COLUMNS.index("action")


def detect_format(file: TraceFile) -> bool:
    """Return whether the file has six unnamed columns, with the action GETVIDEO in some row."""
    header = file.header
    if header is None or header.names != [""] * len(_COLUMNS):
        return False
    rows = (split_line(line, header.delimiter) for line in file.sample)
    return any(len(row) > _ACTION_INDEX and row[_ACTION_INDEX] == "GETVIDEO" for row in rows)


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the rows in batches. A server name marks an unknown video, which is uncacheable."""
    for batch in delimited_text.read_columns(file, _COLUMNS):
        if "item" in batch:
            is_known = ~strings.match_regex(batch.columns["item"], r"\.youtube\.com$")
            batch = replace(batch, columns=batch.columns | {"cacheable": pa.array(is_known)})
        yield batch
