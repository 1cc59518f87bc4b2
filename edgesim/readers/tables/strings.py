"""Helpers for Arrow string arrays, with fast paths for values that need no cleaning."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.kernel.jit import entry_point

_MIN_SPACE_LEAD_BYTE = (
    0xC2  # In UTF-8, every non-ASCII space starts with this byte or a higher one.
)


def is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string())


def get_buffers(text: pa.Array) -> tuple[Array, Array]:
    """Return the offsets of the strings, starting with 0, and their concatenated UTF-8 bytes."""
    _, offset_buffer, data = text.buffers()
    offset_type = np.int32 if text.type == pa.string() else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type)[
        text.offset : text.offset + len(text) + 1
    ].astype(np.int64)
    content = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    content.flags.writeable = False
    return offsets - offsets[0] if offsets[0] else offsets, content


@entry_point
def _needs_trimming(offsets: Array, data: Array) -> bool:
    """Return whether any string is empty, or starts or ends with what could be whitespace."""
    for index in range(len(offsets) - 1):
        start, stop = offsets[index], offsets[index + 1]
        if start == stop or not (32 < data[start] < 128 and 32 < data[stop - 1] < 128):
            return True
    return False


def trim_to_null(text: pa.Array) -> pa.Array:
    """Return `text` without surrounding whitespace, and with null for each blank value."""
    if not len(text) or not _needs_trimming(*get_buffers(text)):
        return text
    trimmed = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def normalize_spaces(text: pa.Array) -> pa.Array:
    """Return `text` with U+0020 for each other Unicode space, such as the no-break space."""
    if not len(text) or get_buffers(text)[1].max(initial=0) < _MIN_SPACE_LEAD_BYTE:
        return text
    return pc.replace_substring_regex(text, r"[^\P{Zs} ]", " ")


def to_mask(values: pa.Array, *, missing: bool = False) -> Array:
    return np.asarray(pc.fill_null(values, missing))


def match_regex(text: pa.Array, pattern: str, *, missing: bool = False) -> Array:
    """Return a mask of the values that contain `pattern`. A null yields `missing`."""
    return to_mask(pc.match_substring_regex(text, pattern), missing=missing)
