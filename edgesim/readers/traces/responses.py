"""What each row of an HTTP log or a key-value trace says about its request and response."""

import contextlib
import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common import units
from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.errors import InputError
from edgesim.kernel.accesses import NO_TTL
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.values import NO_SIZE
from edgesim.readers.traces.interning import PairInterner


class RowKind(IntEnum):
    """What a row's `size` is. In a trace without HTTP statuses or operations, rows are PLAIN."""

    PLAIN = 0  # The item's size.
    UNCACHEABLE = 1
    FULL = 2  # A 200 response: the object's size, unless the client aborted the download.
    RANGE = 3
    NOT_MODIFIED = 4
    READ = 5  # This and the next two are key-value operations.
    WRITE = 6
    DELETE = 7


class LoggedStatus(IntEnum):
    """The outcome in the cache that wrote the log."""

    ABSENT = 0  # The row's file has no such column.
    UNRECOGNIZED = 1
    MISS = 2
    HIT = 3


HTTP_KINDS = (RowKind.FULL, RowKind.RANGE, RowKind.NOT_MODIFIED)
INVALID_TTL = -2
NO_OFFSET = np.iinfo(np.int64).min

RESPONSE = create_record_dtype(
    key=np.int64,  # Of the item's id.
    size=np.int64,
    object_size=np.int64,
    offset=np.int64,  # Of a range. If negative, it counts from the object's end.
    ttl_ns=np.int64,
    kind=np.uint8,
    logged_status=np.uint8,
)
DETAIL_COLUMNS = ("object_size", "range", "ttl", "cache_status")

_RANGE_PATTERN = r"(?i)^\"?(?:bytes[= ]\s*)?(?P<first>-?\d{1,15})(?:\.0$|$|-|,|\")"
_TOTAL_PATTERN = r"\d/(?P<total>\d{1,13})\"?$"
# A revalidation contacts the origin, so it is no hit, whatever a CDN calls it.
_MISS_PATTERN = re.compile(
    r"^(0|0\.0|false|no|none|unknown)$|miss|pass|expired|refresh|revalidat|shield|dynamic|pipe"
    r"|tunnel|nocache|uncacheable|error|synth|redirect"
)
_HIT_PATTERN = re.compile(r"^(1|1\.0|true|yes)$|hit|stale|updating")
_SIZE_BITS = units.MAX_ITEM_BYTES.bit_length()


class ParsedResponses(NamedTuple):
    """A batch's values of the fields of `RESPONSE`. The last three are None together."""

    sizes: Array
    kinds: Array
    logged_statuses: Array | int
    object_sizes: Array | None = None
    offsets: Array | None = None
    ttls_ns: Array | None = None


def _get_text(table: InputTable, column: str) -> pa.Array:
    return strings.trim_to_null(table.columns[column].cast(pa.string()))


def _extract_integers(texts: pa.Array, pattern: str, missing: int) -> Array:
    """Return the one group of `pattern` in each of `texts`."""
    numbers = pc.struct_field(pc.extract_regex(texts, pattern), 0).cast(pa.int64())
    return np.asarray(numbers.fill_null(missing))


def _parse_ranges(table: InputTable) -> tuple[Array, Array]:
    """Return each row's offset or `NO_OFFSET`, and its stated object size or `NO_SIZE`."""
    if "range" not in table or pa.types.is_integer(table.columns["range"].type):
        offsets = parse_optional_sizes(table, "range")
        return np.where(offsets < 0, NO_OFFSET, offsets), np.full(len(table), NO_SIZE)
    codes, texts = values.encode_values(_get_text(table, "range"))
    offsets = _extract_integers(texts, _RANGE_PATTERN, NO_OFFSET)
    # `bytes=-500` is the last 500 bytes, but a bare -1 marks a request without a range.
    offsets = np.where((offsets < 0) & ~strings.match_regex(texts, "="), NO_OFFSET, offsets)
    totals = _extract_integers(
        pc.if_else(pc.match_substring(texts, "/"), texts, None), _TOTAL_PATTERN, NO_SIZE
    )
    return offsets[codes], totals[codes]


def parse_optional_sizes(table: InputTable, column: str) -> Array:
    """Return whole numbers of bytes, with `NO_SIZE` for anything else, such as `-` or -1."""
    if column not in table:
        return np.full(len(table), NO_SIZE)
    if pa.types.is_integer(table.columns[column].type):
        sizes = np.asarray(table.columns[column].fill_null(NO_SIZE)).astype(np.int64)
    else:
        codes, texts = values.encode_values(_get_text(table, column))
        is_number = strings.match_regex(texts, r"^\d{1,15}(\.0)?$")
        sizes = np.asarray(pc.if_else(is_number, texts, "-1").cast(pa.float64()), np.int64)[codes]
    return np.where((sizes < 0) | (sizes > units.MAX_ITEM_BYTES), NO_SIZE, sizes)


def _parse_ttl(text: object) -> float:
    """Return seconds, or -1 if `text` states no TTL. A bare number is in seconds."""
    if re.match(values.NULL_NUMBER_PATTERN, str(text)):
        return -1.0
    with contextlib.suppress(ValueError):
        return max(float(str(text)), -1)
    with contextlib.suppress(InputError):
        return units.parse_duration(text) / units.SECOND
    return INVALID_TTL


def parse_ttl_seconds(table: InputTable) -> Array:
    """Return the column `ttl` in seconds, with -1 for none and `INVALID_TTL` for a bad value."""
    return np.nan_to_num(values.parse_quantities(table, "ttl", _parse_ttl), nan=-1)


def _convert_ttls(seconds: Array, kinds: Array) -> Array:
    is_stated = seconds >= 0
    ttls_ns = np.rint(seconds.clip(0, units.MAX_TIME_NS / units.SECOND) * units.SECOND)
    ttls_ns = np.where(is_stated, ttls_ns.astype(np.int64), NO_TTL)
    # Key-value stores log 0 for a value that never expires, and for an operation without a TTL.
    is_zero = (ttls_ns == 0) & (kinds >= RowKind.READ)
    return np.where(is_zero, np.where(kinds == RowKind.WRITE, units.NEVER_NS, NO_TTL), ttls_ns)


def _classify_status(text: str | None) -> LoggedStatus:
    # Squid appends the peer's result, and a CDN lists its tiers with the edge last.
    status = re.split("[:/]", (text or "").lower())[0].rpartition(",")[2].strip()
    if _MISS_PATTERN.search(status):
        return LoggedStatus.MISS
    return LoggedStatus.HIT if _HIT_PATTERN.search(status) else LoggedStatus.UNRECOGNIZED


def _parse_logged_statuses(table: InputTable) -> Array | int:
    if "cache_status" not in table:
        return LoggedStatus.ABSENT
    codes, texts = values.encode_values(_get_text(table, "cache_status"))
    return np.array([_classify_status(text) for text in texts.to_pylist()], np.int64)[codes]


def parse_responses(
    table: InputTable, sizes: Array, kinds: Array, ttls_s: Array | None
) -> ParsedResponses:
    """Parse the `DETAIL_COLUMNS` of `table`, whose rows have these sizes, kinds and TTLs."""
    if "key_size" in table:  # A size of 0 still marks an absent value.
        key_sizes = parse_optional_sizes(table, "key_size").clip(0)
        sizes = np.where(sizes > 0, (sizes + key_sizes).clip(max=units.MAX_ITEM_BYTES), sizes)
    logged_statuses = _parse_logged_statuses(table)
    if not any(column in table for column in ("object_size", "range", "ttl")):
        return ParsedResponses(sizes, kinds, logged_statuses)
    (offsets, totals), object_sizes = (
        _parse_ranges(table),
        parse_optional_sizes(table, "object_size"),
    )
    object_sizes = np.where(object_sizes == NO_SIZE, totals, object_sizes)
    kinds = np.where((kinds == RowKind.PLAIN) & (offsets != NO_OFFSET), RowKind.RANGE, kinds)
    offsets = np.where(kinds == RowKind.RANGE, offsets, NO_OFFSET)  # A 200 ignored its range.
    ttls_ns = np.full(len(table), NO_TTL) if ttls_s is None else _convert_ttls(ttls_s, kinds)
    return ParsedResponses(sizes, kinds, logged_statuses, object_sizes, offsets, ttls_ns)


class ResponseInterner:
    """Encodes all fields of a `RESPONSE` but its key as one tag.

    The tag of a row that has nothing but a size is that size. Other tags are below `NO_SIZE`.
    """

    def __init__(self) -> None:
        self._ranges, self._details, self._responses = (PairInterner() for _ in range(3))
        self._intern_details(*np.array([[NO_SIZE], [NO_OFFSET], [NO_TTL]]))  # Gets the code 0.

    def _intern_details(self, object_sizes: Array, offsets: Array, ttls_ns: Array) -> Array:
        range_codes = self._ranges.intern_pairs(object_sizes, offsets).astype(np.int64)
        return self._details.intern_pairs(range_codes, ttls_ns).astype(np.int64)

    def encode_responses(self, parsed: ParsedResponses) -> Array:
        sizes, kinds, logged_statuses, object_sizes, offsets, ttls_ns = parsed
        if object_sizes is None or offsets is None or ttls_ns is None:
            detail_codes = np.zeros(len(sizes), np.int64)
        else:
            detail_codes = self._intern_details(object_sizes, offsets, ttls_ns)
        packed = (kinds.astype(np.int64) << 2 | logged_statuses) << _SIZE_BITS | (sizes + 1)
        return NO_SIZE - 1 - self._responses.intern_pairs(packed, detail_codes).astype(np.int64)

    def decode_responses(self, keys: Array, tags: Array) -> Array:
        responses = np.zeros(len(keys), RESPONSE)
        responses["key"], responses["size"], responses["ttl_ns"] = keys, tags, NO_TTL
        responses["object_size"], responses["offset"] = NO_SIZE, NO_OFFSET
        rows = np.flatnonzero(tags < NO_SIZE)
        pairs = self._responses.distinct_pairs[NO_SIZE - 1 - tags[rows]]
        details = self._details.distinct_pairs[pairs["tag"]]
        ranges, flags = self._ranges.distinct_pairs[details["key"]], pairs["key"] >> _SIZE_BITS
        responses["size"][rows] = (pairs["key"] & ((1 << _SIZE_BITS) - 1)) - 1
        responses["kind"][rows], responses["logged_status"][rows] = flags >> 2, flags & 3
        responses["object_size"][rows], responses["offset"][rows] = ranges["key"], ranges["tag"]
        responses["ttl_ns"][rows] = details["tag"]
        return responses
