"""Incremental hash tables that assign codes to ids in order of first appearance.

A whole read takes 2 to 2.6 times less CPU time than with pyarrow's `dictionary_encode` for integer
ids, and about 1.3 times less for strings. Only the distinct ids are kept in memory.
"""

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype, reserve_rows
from edgesim.common.jit import inline, unsigned
from edgesim.kernel.jit import entry_point, load_word, mix64, preload

_PAIR_DTYPE = create_record_dtype(key=np.int64, tag=np.int64)
_PREFETCH_DISTANCE = 12  # In rows.
_MIN_PART_ROWS = 1 << 14
_MAX_CACHED_PAIRS = 1 << 14  # A table with this many stays in the CPU's cache.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inline
def _compute_slot(slots: Array, key: int, tag: int) -> int:
    mixed = (np.uint64(key) ^ (np.uint64(tag) << np.uint64(29))) * _HASH_MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _HASH_MULTIPLIER
    return unsigned((mixed >> np.uint64(32)) & np.uint64(len(slots) - 1))


@entry_point
def _assign_codes(
    slots: Array, pairs: Array, distinct_count: int, keys: Array, tags: Array, codes: Array
) -> int:
    """Write each pair's code to `codes`, and return the new number of distinct pairs.

    The table uses linear probing. A slot holds 0, or a code plus 1, which is a row of `pairs`.
    """
    for index in range(len(keys)):
        codes[index] = _compute_slot(slots, keys[index], tags[index])
    preload_stop = len(keys) - 2 * _PREFETCH_DISTANCE if distinct_count > _MAX_CACHED_PAIRS else 0
    for index in range(len(keys)):
        if index < preload_stop:
            preload(slots, codes[unsigned(index + 2 * _PREFETCH_DISTANCE)])
            preload(pairs, slots[codes[unsigned(index + _PREFETCH_DISTANCE)]])
        key, tag, slot = keys[index], tags[index], codes[index]
        row = slots[slot]
        while row and (pairs[row].key != key or pairs[row].tag != tag):
            slot = unsigned((slot + 1) & (len(slots) - 1))
            row = slots[slot]
        if not row:
            distinct_count += 1
            slots[slot] = row = unsigned(distinct_count)
            pairs[row].key = key
            pairs[row].tag = tag
        codes[index] = row - 1
    return distinct_count


class PairInterner:
    """Assigns consecutive codes to distinct (key, tag) pairs of integers."""

    def __init__(self) -> None:
        self._slots = np.zeros(0, np.uint32)
        self._rows = np.zeros(1, _PAIR_DTYPE)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def distinct_pairs(self) -> Array:
        return self._rows[1 : self._count + 1]

    def intern_pairs(self, keys: Array, tags: Array) -> Array:
        # In parts, so that a table of few pairs can be small enough for the CPU's cache.
        codes, start = np.empty(len(keys), np.uint32), 0
        while start < len(keys):
            rows = slice(start, start := start + max(self._count, _MIN_PART_ROWS))
            self._reserve_pairs(self._count + len(keys[rows]))
            self._insert_pairs(keys[rows], tags[rows], codes[rows])
        return codes

    def _reserve_pairs(self, max_count: int) -> None:
        self._rows = reserve_rows(self._rows, max_count + 1)
        if 2 * max_count >= len(self._slots):
            existing_pairs = self.distinct_pairs["key"].copy(), self.distinct_pairs["tag"].copy()
            self._slots, self._count = np.zeros(4 << max_count.bit_length(), np.uint32), 0
            self._insert_pairs(*existing_pairs, np.empty(len(existing_pairs[0]), np.uint32))

    def _insert_pairs(self, keys: Array, tags: Array, codes: Array) -> None:
        # Arrow's arrays are read-only, and Numba would compile each combination separately.
        keys, tags = keys.view(), tags.view()
        keys.flags.writeable = tags.flags.writeable = False
        self._count = _assign_codes(self._slots, self._rows, self._count, keys, tags, codes)


@inline
def _load_partial_word(data: Array, start: int, stop: int) -> int:
    """Return up to eight bytes from `start` as an integer. `data` must have eight padding bytes."""
    shift = np.uint64(8 * max(8 - (stop - start), 0))
    return load_word(data, start) << shift  # type: ignore[no-any-return]


@entry_point
def _hash_strings(offsets: Array, data: Array, keys: Array) -> None:
    for index in range(len(keys)):
        start, stop = offsets[index], offsets[index + 1]
        mixed = np.uint64(stop - start) * _HASH_MULTIPLIER
        for offset in range(start, stop, 8):
            mixed = mix64(mixed ^ _load_partial_word(data, offset, stop))
        keys[index] = mixed


@entry_point
def _store_strings(
    offsets: Array,
    data: Array,
    codes: Array,
    stored_offsets: Array,
    stored_data: Array,
    distinct_count: int,
    has_collision: Array,
) -> None:
    """Store each new string, and flag the rows whose code belongs to a different string."""
    for index in range(len(codes)):
        if index + 2 * _PREFETCH_DISTANCE < len(codes):
            preload(stored_offsets, codes[index + 2 * _PREFETCH_DISTANCE])
            preload(stored_data, stored_offsets[codes[index + _PREFETCH_DISTANCE]])
        start, stop, code = offsets[index], offsets[index + 1], codes[index]
        stored_start = stored_offsets[code]
        if code == distinct_count:
            distinct_count += 1
            stored_offsets[distinct_count] = stored_start + stop - start
            for offset in range(stop - start):
                stored_data[stored_start + offset] = data[start + offset]
        differs = stored_offsets[code + 1] - stored_start != stop - start
        if not differs:
            for offset in range(0, stop - start, 8):
                word = _load_partial_word(data, start + offset, stop)
                differs |= word != _load_partial_word(
                    stored_data, stored_start + offset, stored_start + stop - start
                )
        has_collision[index] = differs


class StringInterner:
    """Assigns consecutive codes to distinct strings.

    A string is interned as a pair of its hash and a probe count, which a collision increments.
    """

    def __init__(self) -> None:
        self._hashes = PairInterner()
        self._offsets = np.zeros(1, np.int64)
        self._data = np.zeros(8, np.uint8)

    @property
    def buffers(self) -> tuple[Array, Array]:
        """The offsets of the distinct strings, starting with 0, and their concatenated bytes."""
        offsets = self._offsets[: len(self._hashes) + 1]
        return offsets, self._data[: offsets[-1]]

    def intern_strings(self, offsets: Array, data: Array) -> Array:
        offsets, data = offsets.astype(np.int64), np.concatenate([data, np.zeros(8, np.uint8)])
        keys, probe_counts = (
            np.empty(len(offsets) - 1, np.int64),
            np.zeros(len(offsets) - 1, np.int64),
        )
        _hash_strings(offsets, data, keys)
        has_collision = np.empty(len(keys), bool)
        while True:
            distinct_count = len(self._hashes)
            self._offsets = reserve_rows(self._offsets, distinct_count + len(offsets))
            self._data = reserve_rows(self._data, self._offsets[distinct_count] + len(data))
            codes = self._hashes.intern_pairs(keys, probe_counts)
            _store_strings(
                offsets, data, codes, self._offsets, self._data, distinct_count, has_collision
            )
            if not has_collision.any():
                return codes
            probe_counts += has_collision
