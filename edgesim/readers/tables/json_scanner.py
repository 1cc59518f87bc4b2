"""A compiled scan of JSON lines, which finds every key and copies no value.

Arrow's JSON reader is several times slower, and rejects a whole block for one invalid line, or
for a key that has a number in one line and a string in another.
"""

import contextlib
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import inline, unsigned
from edgesim.readers.tables import strings
from edgesim.readers.tables.byte_search import find_byte, preload_row, scanner
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import MAX_COLUMNS, build_column_limit_error

_QUOTE, _BACKSLASH, _COLON, _COMMA, _SPACE, _NULL_INITIAL = b'"\\:, n'
_OPEN_BRACE, _CLOSE_BRACE, _OPEN_BRACKET, _CLOSE_BRACKET = b"{}[]"
_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_SLOT_BITS = 16
_ROOT = 0  # The index of the key that stands for a line's outermost object.
_KEY = create_record_dtype(
    hash=np.uint64,  # Of the names from the root down.
    parent=np.int64,
    start=np.int64,  # This and `stop` locate the name in the batch in which it first appears.
    stop=np.int64,
    column=np.int64,  # Where the scan writes its values, or -1.
    value_count=np.int64,  # Includes nulls, but not objects.
    nonblank_count=np.int64,
)


@inline
def _skip_spaces(data: Array, position: int, stop: int) -> int:
    while position < stop and data[unsigned(position)] <= _SPACE:
        position += 1
    return position


@inline
def _peek_byte(data: Array, position: int, stop: int) -> int:
    return int(data[unsigned(position)]) if position < stop else 0


@inline
def _skip_string(data: Array, position: int, stop: int) -> int:
    """Return the index after the string that opens at `position`. It exceeds `stop` if unclosed."""
    while True:
        position = find_byte(data, position + 1, stop, _QUOTE)
        index = position - 1
        while data[unsigned(index)] == _BACKSLASH:
            index -= 1
        if position >= stop or (position - index) % 2:
            return position + 1


@inline
def _skip_value(data: Array, position: int, stop: int) -> int:
    """Return the index after the string, array or literal at `position`."""
    first_byte = _peek_byte(data, position, stop)
    if first_byte == _QUOTE:
        return _skip_string(data, position, stop)
    depth = 0
    while position < stop:
        byte = data[unsigned(position)]
        if not depth and (byte <= _SPACE or byte in (_COMMA, _CLOSE_BRACE, _QUOTE)):
            break
        depth += (byte == _OPEN_BRACKET) - (byte == _CLOSE_BRACKET)
        position = _skip_string(data, position, stop) if byte == _QUOTE else position + 1
    return position


@inline
def _intern_key(data: Array, start: int, stop: int, parent: int, keys: Array, slots: Array) -> int:
    """Return the index of the key `data[start:stop]` in `parent`, or -1 if `keys` is full.

    `slots` is a hash table of indices. Its last element is the number of keys.
    """
    key_hash = keys[unsigned(parent)].hash * _FNV_PRIME
    for index in range(start, stop):
        key_hash = (key_hash ^ np.uint64(data[unsigned(index)])) * _FNV_PRIME
    slot = np.int64((key_hash * _FNV_OFFSET) >> np.uint64(64 - _SLOT_BITS))
    while slots[unsigned(slot)]:
        if keys[unsigned(slots[unsigned(slot)])].hash == key_hash:
            return int(slots[unsigned(slot)])
        slot = (slot + 1) & ((1 << _SLOT_BITS) - 1)
    if slots[-1] == len(keys):
        return -1
    slots[slot] = slots[-1]
    slots[-1] += 1
    key = keys[slots[slot]]
    key.hash, key.parent, key.start, key.stop = key_hash, parent, start, stop
    return int(slots[slot])


@inline
def _scan_line(
    data: Array, position: int, stop: int, keys: Array, slots: Array, bounds: Array
) -> bool:
    """Return whether the line is an object. `bounds` receives each column's start and stop."""
    if _peek_byte(data, position, stop) != _OPEN_BRACE:
        return False
    parent, follows_value = _ROOT, False
    position += 1
    while True:
        position = _skip_spaces(data, position, stop)
        byte = _peek_byte(data, position, stop)
        if byte == _CLOSE_BRACE:
            if parent == _ROOT:
                return _skip_spaces(data, position + 1, stop) == stop
            parent, follows_value, position = keys[unsigned(parent)].parent, True, position + 1
            continue
        if follows_value:
            if byte != _COMMA:
                return False
            position = _skip_spaces(data, position + 1, stop)
        if _peek_byte(data, position, stop) != _QUOTE:
            return False
        name_stop = _skip_string(data, position, stop)
        colon = _skip_spaces(data, name_stop, stop)
        if _peek_byte(data, colon, stop) != _COLON:
            return False
        index = _intern_key(data, position + 1, name_stop - 1, parent, keys, slots)
        start = _skip_spaces(data, colon + 1, stop)
        if index < 0:
            return False
        if _peek_byte(data, start, stop) == _OPEN_BRACE:
            parent, follows_value, position = index, False, start + 1
            continue
        position, follows_value = _skip_value(data, start, stop), True
        if position == start or position >= stop:
            return False
        key, first_byte = keys[unsigned(index)], data[unsigned(start)]
        key.value_count += 1
        if first_byte != _NULL_INITIAL:
            is_string = int(first_byte == _QUOTE)
            key.nonblank_count += position - start > 2 * is_string
            if key.column >= 0:
                bounds[unsigned(key.column), 0] = start + is_string
                bounds[unsigned(key.column), 1] = position - is_string


@scanner
def _scan_lines(
    data: Array,
    starts: Array,
    stops: Array,
    keys: Array,
    slots: Array,
    bounds: Array,
    is_valid: Array,
) -> None:
    for row in range(len(starts)):
        preload_row(data, starts, row)
        is_valid[row] = _scan_line(data, starts[row], stops[row], keys, slots, bounds[:, :, row])


def _decode_value(text: str) -> str:
    """Return a JSON string's content, or an array's elements joined by `|`."""
    # nginx writes \x22 without `escape=json`. Such a value stays as it was logged.
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text, strict=False)
        decoded = "|".join(map(str, value)) if isinstance(value, list) else str(value)
        return decoded.encode().decode()  # Fails for an unpaired surrogate.
    return text.strip('"')


def _decode_rows(text: pa.Array, values: Spans) -> pa.Array:
    """Return `text`, a copy of `values`, with its escape sequences and arrays decoded."""
    is_string = values.data[values.starts - 1] == _QUOTE
    needs_decoding = np.where(is_string, values.partition(b"\\")[2], values.startswith(b"["))
    literals = Spans(values.data, values.starts - is_string, values.stops + is_string)
    encoded = pc.dictionary_encode(literals[needs_decoding].to_text())
    decoded = pa.array(map(_decode_value, encoded.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(text, needs_decoding, decoded.take(encoded.indices))


def _convert_to_text(values: Spans) -> pa.Array:
    """Return the values that a scan found, with null for each row that has none."""
    text = values.to_text()
    content = strings.get_buffers(text)[1].tobytes()
    if b"\\" in content or b"[" in content:
        text = _decode_rows(text, values)
    return text if values.starts.all() else pc.if_else(values.starts == 0, None, text)


class JsonScanner:
    """Scans the batches of one file. A nested key has a dotted name, such as `request.uri`."""

    def __init__(self, source: str) -> None:
        self._source, self._names = source, [""]
        self._keys = np.zeros(MAX_COLUMNS + 2, _KEY)
        self._keys["hash"][_ROOT] = _FNV_OFFSET
        self._slots = np.zeros((1 << _SLOT_BITS) + 1, np.int32)
        self._slots[-1] = 1

    def count_values(self) -> dict[str, int]:
        """Return the number of non-blank values so far by key, in order of first appearance."""
        counts: dict[str, int] = {}
        for index in np.flatnonzero(self._keys["value_count"][: len(self._names)]):
            name = self._names[index]
            counts[name] = counts.get(name, 0) + int(self._keys["nonblank_count"][index])
        return counts

    def scan_lines(self, lines: Spans, names: Sequence[str]) -> tuple[list[pa.Array], Array]:
        """Return the values of the known keys `names`, and a mask of the invalid lines."""
        columns = {name: column for column, name in enumerate(names)}
        self._keys["column"] = -1
        self._keys["column"][: len(self._names)] = [columns.get(name, -1) for name in self._names]
        bounds = np.zeros((len(names), 2, len(lines)), np.int64)
        is_valid = np.empty(len(lines), bool)
        _scan_lines(
            lines.data, lines.starts, lines.stops, self._keys, self._slots, bounds, is_valid
        )
        if self._slots[-1] == len(self._keys):
            raise build_column_limit_error(self._source)
        for key in self._keys[len(self._names) : self._slots[-1]]:
            name = _decode_value(lines.data[key["start"] - 1 : key["stop"] + 1].tobytes().decode())
            prefix = f"{self._names[key['parent']]}." * bool(key["parent"] != _ROOT)
            self._names.append(f"{prefix}{name}"[-1000:])
        return [_convert_to_text(Spans(lines.data, *pair)) for pair in bounds], ~is_valid
