"""A hashed sample of a model's training requests, and the tests for overlap with scored requests.

A request is identified by its second and its item. Users are omitted, so that a record cannot be
used to reconstruct anyone's history. Each sample holds the smallest hashes, so that any workload
can be checked against it in one pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import RELATIVE_CLOCK_LIMIT_NS, SECOND
from edgesim.plugins.api.pseudonyms import create_salt, hash_value
from edgesim.workloads.workload import Workload

SAME_REQUESTS = "its model was trained on the scored requests"
LATER_REQUESTS = "its model was trained on later requests for the same items"

_MAX_REQUEST_KEYS = 1 << 17
_MAX_SEQUENCE_KEYS = 1 << 14
_MAX_ITEM_KEYS = 1 << 12
_TIME_QUANTILE_COUNT = 256
_SEQUENCE_LENGTH = 32  # A power of two.
_MIN_SEQUENCE_MATCHES = 8
_MIN_Z_SCORE = 4
_MIN_KNOWN_ITEM_SHARE = 0.1
_ORDERED_ITEM_COUNT = 16
_TOLERANCE_NS = 1000  # `Workload.epoch_s` is a float, which resolves a quarter of a microsecond.


class _HashedChunk(NamedTuple):
    times_ns: Array  # Nanoseconds on the workload's own clock.
    item_keys: Array


def _get_epoch_ns(workload: Workload) -> int:
    return round(workload.epoch_s * 10**6) * 1000


def _iterate_chunks(workload: Workload, salt: str) -> Iterator[_HashedChunk]:
    """Yield the cacheable requests of replication 0, the only one whose model is saved."""
    demand = workload.create_stream(0)
    item_keys = np.zeros(demand.content.cacheable_count, np.uint64)
    for chunk in demand.iterate_chunks():
        is_cacheable = chunk.items < len(item_keys)
        if len(items := chunk.items[is_cacheable]):
            new_items = np.unique(items[item_keys[items] == 0])
            item_keys[new_items] = _hash_ids(salt, demand.items.ids[new_items].tolist())
            yield _HashedChunk(
                chunk.times_ns[is_cacheable] + _get_epoch_ns(workload), item_keys[items]
            )


def _hash_ids(salt: str, ids: list[str]) -> Array:
    return np.array([hash_value(salt, name) for name in ids], np.uint64)


def _mix64(keys: Array) -> Array:
    """Apply SplitMix64's finaliser to each key."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return np.asarray(keys ^ keys >> 31)


def _hash_requests(seconds: Array, item_keys: Array) -> Array:
    return _mix64(_mix64(seconds.astype(np.uint64)) + item_keys)


class _SequenceHasher:
    """Hashes every `_SEQUENCE_LENGTH` consecutive items, across the boundaries of chunks."""

    def __init__(self) -> None:
        self.sequence_count = 0
        self._tail = np.zeros(0, np.uint64)

    def hash_chunk(self, item_keys: Array) -> tuple[Array, Array]:
        """Return the key of each completed sequence, and the index of its first request."""
        keys = np.append(self._tail, item_keys)
        self._tail, length = keys[1 - _SEQUENCE_LENGTH :], 1
        while length < _SEQUENCE_LENGTH:
            keys, length = _mix64(_mix64(keys[:-length]) + keys[length:]), 2 * length
        self.sequence_count += len(keys)
        return keys, np.arange(self.sequence_count - len(keys), self.sequence_count)


def _is_sampled(sample: Array, keys: Array, max_size: int) -> Array:
    """Return which `keys` are small enough for `sample` to hold them, had they occurred."""
    return keys <= sample[-1] if len(sample) == max_size else np.ones(len(keys), bool)


def _extend_sample(sample: Array, keys: Array, max_size: int) -> Array:
    return np.union1d(sample, keys[_is_sampled(sample, keys, max_size)])[:max_size]


def _find_keys(sample: Array, keys: Array) -> tuple[Array, Array]:
    """Return the indices into the sorted `sample` and into `keys` at which the two are equal."""
    candidates = np.flatnonzero(keys <= sample[-1]) if len(sample) else np.zeros(0, np.intp)
    indices = sample.searchsorted(keys[candidates])
    is_found = sample[indices] == keys[candidates]
    return indices[is_found], candidates[is_found]


def _select_quantiles(times_ns: Array) -> Array:
    indices = np.linspace(0, len(times_ns) - 1, min(len(times_ns), _TIME_QUANTILE_COUNT))
    return np.asarray(times_ns[indices.astype(np.intp)])


@dataclass(frozen=True)
class TrainingRecord:
    """The requests of one run that trained a model. The field names are keys in model files."""

    salt: str
    is_evenly_spaced: bool  # As in a trace without times, whose clock is arbitrary.
    time_quantiles: Array  # Including the first and the last request.
    request_keys: Array
    item_keys: Array
    sequence_keys: Array
    sequence_starts: Array

    @classmethod
    def from_workload(cls, workload: Workload) -> Self:
        salt, hasher = create_salt(), _SequenceHasher()
        requests = items = sequences = np.zeros(0, np.uint64)
        starts, quantiles = np.zeros(0, np.int64), [np.zeros(0, np.int64)]
        is_evenly_spaced = True
        for times_ns, item_keys in _iterate_chunks(workload, salt):
            quantiles.append(_select_quantiles(times_ns))
            is_evenly_spaced &= bool((np.abs(np.diff(times_ns, 2)) <= 1).all())
            request_keys = _hash_requests(times_ns // SECOND, item_keys)
            requests = _extend_sample(requests, request_keys, _MAX_REQUEST_KEYS)
            items = _extend_sample(items, item_keys, _MAX_ITEM_KEYS)
            keys, indices = hasher.hash_chunk(item_keys)
            is_sampled = _is_sampled(sequences, keys, _MAX_SEQUENCE_KEYS)
            sequences, first_indices = np.unique(
                np.append(sequences, keys[is_sampled]), return_index=True
            )
            starts = np.append(starts, indices[is_sampled])[first_indices[:_MAX_SEQUENCE_KEYS]]
            sequences = sequences[:_MAX_SEQUENCE_KEYS]
        all_quantiles = _select_quantiles(np.concatenate(quantiles))
        return cls(salt, is_evenly_spaced, all_quantiles, requests, items, sequences, starts)

    def describe_leak(self, workload: Workload, warmup_ns: int) -> str:
        """Return why the model sees the future of the requests after `warmup_ns`, or ""."""
        epoch_ns = _get_epoch_ns(workload)
        if not len(self.time_quantiles):
            return ""
        last_time_ns = self.time_quantiles[-1]
        start_ns, end_ns = epoch_ns + warmup_ns, epoch_ns + workload.end_ns
        has_same_clock = (self.time_quantiles[0] < RELATIVE_CLOCK_LIMIT_NS) == (
            epoch_ns < RELATIVE_CLOCK_LIMIT_NS
        )
        if has_same_clock and last_time_ns <= epoch_ns and not self.is_evenly_spaced:
            return ""
        if self._shares_requests(workload, start_ns) or self._shares_sequence(workload, start_ns):
            return SAME_REQUESTS
        is_concurrent = (start_ns < self.time_quantiles) & (
            self.time_quantiles < end_ns - _TOLERANCE_NS
        )
        is_later = has_same_clock and last_time_ns > end_ns and not is_concurrent.any()
        return LATER_REQUESTS if is_later and self._shares_items(workload, start_ns) else ""

    def _shares_requests(self, workload: Workload, start_ns: int) -> bool:
        """Test whether more (second, item) pairs match than would by coincidence.

        Unrelated traces both request a popular item in the same second. The control is therefore
        each scored request moved to the trace's next second, compared by McNemar's test.
        """
        matches, controls = np.zeros((2, len(self.request_keys)), bool)
        first_time_ns = max(start_ns, self.time_quantiles[0] // SECOND * SECOND)
        # Exclusive, because a rotated log continues within the second at which it was cut.
        last_time_ns = self.time_quantiles[-1] - _TOLERANCE_NS
        is_subset = True
        for times_ns, item_keys in _iterate_chunks(workload, self.salt):
            if times_ns[0] >= last_time_ns:
                break
            overlap = slice(*times_ns.searchsorted([first_time_ns, last_time_ns]))
            seconds, item_keys = times_ns[overlap] // SECOND, item_keys[overlap]
            next_seconds = np.append(seconds, seconds[-1:] + 1)[
                seconds.searchsorted(seconds, "right")
            ]
            keys = _hash_requests(seconds, item_keys)
            found_indices, _ = _find_keys(self.request_keys, keys)
            is_subset &= (
                len(found_indices) == _is_sampled(self.request_keys, keys, _MAX_REQUEST_KEYS).sum()
            )
            matches[found_indices] = True
            found_indices, _ = _find_keys(
                self.request_keys, _hash_requests(next_seconds, item_keys)
            )
            controls[found_indices] = True
        excess = int(matches.sum() - controls.sum())
        if excess > _MIN_Z_SCORE * np.sqrt((matches != controls).sum()):
            return True
        # An overlap too small to be significant counts if it is complete, unlike its control.
        return bool(is_subset and 2 * excess > matches.sum())

    def _shares_sequence(self, workload: Workload, start_ns: int) -> bool:
        """Test for the same items in the same order, as in a copy with other times or none."""
        hasher, warmup_count = _SequenceHasher(), 0
        occurrences, starts = np.zeros((2, len(self.sequence_keys)), np.int64)
        for times_ns, item_keys in _iterate_chunks(workload, self.salt):
            warmup_count += int(times_ns.searchsorted(start_ns))
            keys, indices = hasher.hash_chunk(item_keys)
            found_indices, key_indices = _find_keys(self.sequence_keys, keys)
            np.add.at(occurrences, found_indices, 1)
            starts[found_indices] = indices[key_indices]
        # A sequence that recurs is periodic demand, which a model may learn.
        is_unique, offsets = occurrences == 1, starts - self.sequence_starts
        if not is_unique.any():
            return False
        distinct_offsets, counts = np.unique(offsets[is_unique], return_counts=True)
        aligned_starts = self.sequence_starts + distinct_offsets[counts.argmax()]
        is_scored = (warmup_count <= aligned_starts) & (aligned_starts < hasher.sequence_count)
        match_count = (is_scored & is_unique & (starts == aligned_starts)).sum()
        return bool(match_count >= max(_MIN_SEQUENCE_MATCHES, is_scored.sum() / 2))

    def _shares_items(self, workload: Workload, start_ns: int) -> bool:
        known_count = sampled_count = 0
        for times_ns, item_keys in _iterate_chunks(workload, self.salt):
            keys = item_keys[times_ns >= start_ns]
            known_count += len(_find_keys(self.item_keys, keys)[0])
            sampled_count += _is_sampled(self.item_keys, keys, _MAX_ITEM_KEYS).sum()
        return bool(known_count > _MIN_KNOWN_ITEM_SHARE * sampled_count)


@dataclass(frozen=True)
class Version1Record:
    """What a model of format version 1 states about its training: source, end time and items."""

    salt: str
    source: str  # `Workload.source_id`: a file's SHA-256, or a generator and its seed.
    until_s: float
    item_keys: Array  # In the order in which the items became known.

    @classmethod
    def from_fields(cls, source: str, until_s: float, item_ids: list[str]) -> Self:
        salt = create_salt()
        return cls(salt, source, until_s, _hash_ids(salt, item_ids))

    def describe_leak(self, workload: Workload, warmup_ns: int) -> str:
        """Return why the model sees the future of the requests after `warmup_ns`, or ""."""
        start_ns, until_ns = _get_epoch_ns(workload) + warmup_ns, round(self.until_s * 10**6) * 1000
        if until_ns <= start_ns + _TOLERANCE_NS:
            return ""
        is_source = self.source in (workload.source_id, *workload.inputs.values())
        is_copy = (
            not is_source
            and workload.is_trace
            and self._matches_trace(workload, start_ns, until_ns)
        )
        return SAME_REQUESTS if is_source or is_copy else ""

    def _matches_trace(self, workload: Workload, start_ns: int, until_ns: int) -> bool:
        """Test whether the model knows the scored items, and its last request or items match."""
        chunks = list(_iterate_chunks(workload, self.salt))
        if not (chunks and len(self.item_keys)):
            return False
        times_ns, keys = map(np.concatenate, zip(*chunks, strict=True))
        # Only the first half, because a model is not shown the last period of its run.
        is_checked = (start_ns <= times_ns) & (times_ns < start_ns + (until_ns - start_ns) // 2)
        if not (is_checked.any() and np.isin(keys[is_checked], self.item_keys).all()):
            return False
        newest_keys = self.item_keys[-_ORDERED_ITEM_COUNT:]
        matching_keys = keys[np.isin(keys, newest_keys)]
        ordered_keys = matching_keys[np.sort(np.unique(matching_keys, return_index=True)[1])]
        ends_at_request = np.abs(times_ns - until_ns).min() <= _TOLERANCE_NS
        return bool(ends_at_request or np.array_equal(ordered_keys, newest_keys))
