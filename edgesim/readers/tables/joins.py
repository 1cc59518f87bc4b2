"""The joining of several source columns into one id or one time."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from edgesim.readers.tables import strings

ID_SEPARATOR = "|"
_SAMPLE_ROWS = 100


def convert_to_text(values: pa.Array) -> pa.Array:
    """Return `values` as trimmed strings, with an empty string for each blank."""
    if pa.types.is_floating(values.type):
        with contextlib.suppress(pa.ArrowInvalid):  # pandas may store integers as floats.
            values = values.cast(pa.int64())
    return strings.trim_to_null(values.cast(pa.string())).fill_null("")


def _escape_separators(text: pa.Array) -> pa.Array:
    data = strings.get_buffers(text)[1]
    if not ((data == ord(ID_SEPARATOR)) | (data == ord("\\"))).any():
        return text
    escaped = pc.replace_substring(text, "\\", "\\\\")
    return pc.replace_substring(escaped, ID_SEPARATOR, f"\\{ID_SEPARATOR}")


def join_ids(parts: Sequence[pa.Array]) -> pa.Array:
    """Return `a|b` for each row, or null if all parts are blank. Distinct rows stay distinct."""
    texts = [_escape_separators(convert_to_text(part)) for part in parts]
    ids = pc.binary_join_element_wise(*texts, ID_SEPARATOR)
    is_blank = pc.equal(pc.binary_length(ids), len(parts) - 1)
    return pc.if_else(is_blank, None, ids) if is_blank.true_count else ids


def is_mostly(values: pa.Array, pattern: str) -> bool:
    """Return whether most of the first non-blank `values` contain `pattern`."""
    sample = strings.trim_to_null(values[:_SAMPLE_ROWS].cast(pa.string())).drop_null()
    return bool(2 * strings.match_regex(sample, pattern).sum() > len(sample))


def is_time_of_day(values: pa.Array) -> bool:
    """Return whether the first `values` are clock times without a date."""
    return is_mostly(values, r"^\d\d?:\d\d")


def join_times(parts: Sequence[pa.Array]) -> pa.Array:
    """Return each row's date and time as one text, or null if a part is blank.

    The date is one part, or a year, a month and a day. The time is one part, or numbers from the
    hour down. A zone may follow.
    """
    if is_time_of_day(parts[0]):
        parts = [parts[1], parts[0], *parts[2:]]
    texts = [
        convert_to_text(part.cast(pa.date32()) if pa.types.is_timestamp(part.type) else part)
        for part in parts
    ]
    is_numeric = [is_mostly(text, r"^\d\d?$") for text in texts]
    texts = [
        pc.utf8_lpad(text, 2, "0") if is_number else text
        for text, is_number in zip(map(strings.trim_to_null, texts), is_numeric, strict=True)
    ]
    date_part_count = 3 if is_mostly(texts[0], r"^\d{4}$") and all(is_numeric[1:3]) else 1
    joined_parts = [pc.binary_join_element_wise(*texts[:date_part_count], "-")]
    clock_parts = texts[date_part_count:]
    if clock_parts and all(is_numeric[date_part_count:]):
        clock_parts = [pc.binary_join_element_wise(*[*clock_parts, "00", "00"][:3], ":")]
    return pc.binary_join_element_wise(*joined_parts, *clock_parts, " ")
