"""The reading of text in blocks of whole lines, in which a damaged line affects no other."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edgesim.common.arrays import Array
from edgesim.common.jit import unsigned
from edgesim.readers.tables import files
from edgesim.readers.tables.byte_search import (
    VECTOR_BYTES,
    compare_less,
    find_byte,
    scanner,
    to_byte_array,
)
from edgesim.readers.tables.spans import Spans

# An optional priority, a time, a host and a tag.
SYSLOG_PATTERN = (
    r"^(<\d+>)?([A-Z][a-z]{2} +\d+ [\d:.]+|\d{4}-[\d-]+T\S+) \S+ [\w()./-]+(\[\d+\])?: "
)
_BLOCK_BYTES = 1 << 23
_NEWLINE, _RETURN, _SPACE, _TAB = b"\n\r \t"
_TAIL_BYTES = 1 << 12  # Where the last line of a block is looked for first.
_NUL_ERROR_HANDLER = "edgesim-nul"


def _replace_with_nul(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\0", error.end


codecs.register_error(_NUL_ERROR_HANDLER, _replace_with_nul)


class LineBatch(NamedTuple):
    """Non-blank lines, without line endings and surrounding spaces.

    Attributes:
        lines: The text, which is valid UTF-8.
        numbers: The 1-based number of each line in its file.
        is_damaged: A mask of the lines that had a NUL or an invalid byte. Their text is empty.
    """

    lines: Spans
    numbers: Array
    is_damaged: Array

    def select_rows(self, rows: Array | slice) -> LineBatch:
        return LineBatch(self.lines[rows], self.numbers[rows], self.is_damaged[rows])


def mark_invalid_bytes(block: bytes) -> bytes:
    """Return `block` with a NUL in place of each sequence that is not valid UTF-8."""
    return block if block.isascii() else block.decode("utf-8", _NUL_ERROR_HANDLER).encode()


@scanner
def _find_lines(data: Array, rows: Array) -> tuple[int, int]:
    """Write a column of `rows` for each non-blank line, and return their count and that of all.

    A column has the line's start, stop and index, and 1 if it may have a NUL or a non-ASCII byte.
    """
    position = row_count = line_count = 0
    while position < len(data):
        start, stop = position, find_byte(data, position, len(data), _NEWLINE)
        position, is_unusual = stop + 1, stop + VECTOR_BYTES > len(data)
        if not is_unusual:
            for index in range(start, stop, VECTOR_BYTES):
                is_unusual |= compare_less(data, index, 1) != 0
        while start < stop and data[unsigned(start)] == _SPACE:
            start += 1
        while start < stop and data[unsigned(stop - 1)] in (_SPACE, _RETURN):
            stop -= 1
        index = start
        while index < stop and data[unsigned(index)] in (_SPACE, _TAB):
            index += 1
        if index < stop:
            rows[0, row_count], rows[1, row_count] = start, stop
            rows[2, row_count], rows[3, row_count] = line_count, is_unusual
            row_count += 1
        line_count += 1
    return row_count, line_count


def _find_damaged_lines(lines: Spans) -> Array:
    """Return a mask of the lines that have a NUL or are not valid UTF-8."""
    text = lines.to_text()
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return np.array(
            [b"\0" in mark_invalid_bytes(line) for line in text.view(pa.binary()).to_pylist()]
        )
    return lines.partition(b"\0")[2]


def _read_raw_blocks(stream: files.InputStream) -> Iterator[Array]:
    """Yield blocks that end with a line feed, except for a line past the length limit."""
    partial_line, is_start = b"", True
    while True:
        buffer = np.frombuffer(pa.allocate_buffer(len(partial_line) + _BLOCK_BYTES), np.uint8)
        buffer[: len(partial_line)] = to_byte_array(partial_line)
        if not (byte_count := stream.decompressed.readinto(buffer[len(partial_line) :])):
            break
        stream.record_bytes_read(byte_count)
        block = buffer[: len(partial_line) + byte_count]
        if is_start and block[: len(codecs.BOM_UTF8)].tobytes() == codecs.BOM_UTF8:
            block = block[len(codecs.BOM_UTF8) :]
        is_start = False
        if b"\n" not in (tail := block[-_TAIL_BYTES:].tobytes()):
            if _NEWLINE not in block:
                block[block == _RETURN] = _NEWLINE
            tail = block.tobytes()
        partial_line = tail.rpartition(b"\n")[2]
        end = len(block) - len(partial_line)
        if len(partial_line) > files.MAX_ROW_BYTES:
            # A line with a NUL is skipped, so its content is not needed.
            partial_line, end = (b"\0", end) if b"\0" in partial_line else (b"", len(block))
        if end:
            yield to_byte_array(block[:end])
    if partial_line:
        yield to_byte_array(partial_line + b"\n")


def read_blocks(stream: files.InputStream) -> Iterator[bytes]:
    """Yield blocks of whole lines, with a NUL for each invalid byte."""
    return (mark_invalid_bytes(block.tobytes()) for block in _read_raw_blocks(stream))


def read_line_batches(stream: files.InputStream, source: str) -> Iterator[LineBatch]:
    """Yield the lines of `stream`. Raise `InputError` for a line past the length limit."""
    first_number, rows = 1, np.empty((4, 0), np.int32)
    for data in _read_raw_blocks(stream):
        if 2 * rows.shape[1] <= len(data):  # Pages that are never written use no memory.
            rows = np.empty((4, len(data)), np.int32)
        row_count, line_count = _find_lines(data, rows)
        starts, stops, indices, is_unusual = rows[:, :row_count].astype(np.int64)
        lines, is_damaged = Spans(data, starts, stops), is_unusual > 0
        is_damaged[is_damaged] = _find_damaged_lines(lines[is_damaged])
        batch = LineBatch(lines.clear_rows(is_damaged), first_number + indices, is_damaged)
        if (is_too_long := batch.lines.lengths > files.MAX_ROW_BYTES).any():
            raise files.build_long_row_error(source, int(batch.numbers[is_too_long.argmax()]))
        if row_count:
            yield batch
        first_number += line_count
