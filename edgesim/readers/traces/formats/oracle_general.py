"""libCacheSim's binary oracleGeneral format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from edgesim.common.arrays import Array
from edgesim.kernel.jit import entry_point
from edgesim.readers.tables.files import InputStream
from edgesim.readers.tables.selection import ColumnSelection
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.trace_file import TraceFile

ORACLE_GENERAL = np.dtype([("time", "<u4"), ("id", "<u8"), ("bytes", "<u4"), ("next", "<i8")])
_COLUMNS = ("time", "item", "size")
_SAMPLE_RECORDS = 100
_BATCH_RECORDS = 1 << 18
_BUFFER_RECORDS = 1 << 14  # They stay in the CPU's cache until they are unpacked.


def detect_format(file: TraceFile) -> bool:
    """Return whether the next-access fields of the first records are all plausible.

    NULs alone are no evidence: they precede the text of a log that was truncated while open.
    """
    data = file.input_file.read_first_bytes(_SAMPLE_RECORDS * ORACLE_GENERAL.itemsize)
    records = np.frombuffer(data, ORACLE_GENERAL, len(data) // ORACLE_GENERAL.itemsize)
    next_access = records["next"]
    is_plausible = ((next_access >= -2) & (next_access < 2**48)) | (next_access == 2**63 - 1)
    return bool(records.view(np.uint8).any() and is_plausible.all())


@entry_point
def _unpack_records(records: Array, times: Array, ids: Array, sizes: Array) -> None:
    """Copy three fields in one pass, where NumPy takes three."""
    for index in range(len(records)):
        times[index], ids[index] = records[index].time, records[index].id
        sizes[index] = records[index].bytes


def _read_fields(stream: InputStream, buffer: bytearray) -> tuple[Array, bool]:
    """Return a row for each of `_COLUMNS` of a batch, and whether its last record is truncated."""
    fields, count, byte_count = np.empty((len(_COLUMNS), _BATCH_RECORDS), np.int64), 0, len(buffer)
    while count < _BATCH_RECORDS and byte_count == len(buffer):
        stream.record_bytes_read(byte_count := stream.decompressed.readinto(buffer))
        records = np.frombuffer(buffer, ORACLE_GENERAL, -(-byte_count // ORACLE_GENERAL.itemsize))
        _unpack_records(records, *fields[:, count:])
        count += len(records)
    return fields[:, :count], byte_count % ORACLE_GENERAL.itemsize != 0


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the records in batches. The next-access field is future data, and is not read."""
    selection = ColumnSelection(file.spec, _COLUMNS, str(file.path), "oracle-general")
    first_record, buffer = 1, bytearray(_BUFFER_RECORDS * ORACLE_GENERAL.itemsize)
    with file.input_file.open_bytes() as stream:
        while True:
            fields, is_truncated = _read_fields(stream, buffer)
            if not (count := fields.shape[1]):
                return
            arrays = [fields[0], fields[1].view(np.uint64), fields[2]]
            table = InputTable(
                str(file.path),
                {
                    column: pa.array(arrays[index])
                    for column, index in selection.field_indices.items()
                },
                range(first_record, first_record + count),
                "record",
                is_malformed=np.arange(count) == count - 1 if is_truncated else None,
                column_formats={"skips_empty_items": True},  # As libCacheSim does.
            )
            yield selection.convert_batch(table)
            first_record += count
