"""Estimates the error of a scaled trace from the recorded trace alone.

A trace is thinned by the factor by which it is to grow, and grown back. The difference between
LRU's hit ratios on the result and on the recorded trace estimates the bias at each cache size.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.recorded.growth.synthesis import grow_trace
from edgesim.workloads.recorded.growth.users import reflect_values, sample_users, select_requests
from edgesim.workloads.recorded.stack_distances import compute_stack_distances

_STEPS_PER_OCTAVE = 4
CAPACITIES = 2 ** (np.arange(63 * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE)
_IS_REACHABLE = np.diff(np.floor(CAPACITIES), prepend=0) > 0  # By an integer capacity.
MIN_CHECKED_REQUESTS = 100
_REQUEST_BUDGET = 500_000  # Over all trials.
_MAX_TRIALS = 8
_BURST_GAP_NS = units.parse_duration("5 min")
_BURST_JITTER_GAPS = 6


class CacheKind(NamedTuple):
    is_shared: bool  # One cache for all cells, as in the core, or one in each cell.
    counts_items: bool


_CACHE_KINDS = [CacheKind(shared, items) for shared in (False, True) for items in (False, True)]


class ScalingAccuracy(NamedTuple):
    scale: float
    catalogue_bytes: float  # Of the scaled trace.
    # LRU's hit ratio at each of `CAPACITIES`, and the root mean square error of growing it.
    recorded: dict[CacheKind, Array]
    growth_errors: dict[CacheKind, Array]
    # Without a user column, the share of requests that may be one user's repeats; otherwise 0.
    burst_share: float

    def _estimate_errors(self, kind: CacheKind) -> Array:
        """Return the estimated absolute error of the hit ratio at each of `CAPACITIES`."""
        recorded = self.recorded[kind]
        # One user's repeats keep their share at any scale; independent requests' share changes.
        ambiguity = np.minimum(self.burst_share, recorded) * (1 - min(self.scale, 1 / self.scale))
        return np.asarray(self.growth_errors[kind] + ambiguity)

    def validate_capacity(self, capacity: units.Capacity, *, is_shared: bool) -> None:
        """Raise InputError if the estimated error at `capacity` exceeds the tolerance."""
        kind = CacheKind(is_shared, capacity.unit == "items")
        amount = capacity.amount * (self.catalogue_bytes / 100 if capacity.unit == "%" else 1)
        errors, tolerances = self._estimate_errors(kind), compute_tolerances(self.recorded[kind])
        # The trial has 1 / scale of the volume, so a smaller cache is as full as this one will be.
        step_count = math.ceil(_STEPS_PER_OCTAVE * math.log2(max(self.scale, 1)) / 2)
        ratios = np.pad(errors / tolerances, (step_count, 0), mode="edge")
        ratios = np.lib.stride_tricks.sliding_window_view(ratios, step_count + 1)
        index = min(int(CAPACITIES.searchsorted(amount)), len(CAPACITIES) - 1)
        if amount < 1 or ratios[index].max() <= 1:
            return
        worst_index = max(index - step_count + int(ratios[index].argmax()), 0)
        problem = (
            f"workload.scale {self.scale:g} is too inaccurate for this trace with a "
            f"{'core' if is_shared else 'cell'} cache of {capacity}: the estimated error of LRU's "
            f"hit ratio is {errors[worst_index]:.4f}, and the tolerance is "
            f"{tolerances[worst_index]:.4f}."
        )
        hints = ["use a scale closer to 1", "record a trace closer to the target volume"]
        is_accepted = (ratios.max(axis=1) <= 1) & _IS_REACHABLE
        if len(accepted_offsets := np.flatnonzero(is_accepted[index:])):
            hints.append(f"use a cache of {_format_capacity(index + accepted_offsets[0], kind)}")
        if self.burst_share:
            problem += (
                f" The trace has no user column, and {self.burst_share:.1%} of its requests may be "
                "one user's repeats, which scale differently from independent requests."
            )
            hints.insert(0, "add a user column (the row number, if all requests are independent)")
        raise InputError(
            f"{problem} To fix this, {', or '.join(hints)}.",
            ErrorCode.INSUFFICIENT_DATA,
            key="workload.scale",
        )


def _format_capacity(index: int, kind: CacheKind) -> str:
    """Return a round capacity that is checked at `CAPACITIES[index]`."""
    amount = math.floor(CAPACITIES[index])
    amount -= amount % 10 ** max(len(str(amount)) - 2, 0)
    return str(units.Capacity(amount, "items" if kind.counts_items else "bytes"))


def compute_tolerances(hit_ratios: Array) -> Array:
    """Return a tenth of the smaller of the hit ratio and the miss ratio, within 0.005 to 0.02."""
    return np.asarray(np.clip(np.minimum(hit_ratios, 1 - hit_ratios) / 10, 0.005, 0.02))


def _compute_hit_ratios(requests: Requests, sizes: Array, is_cacheable: Array) -> Array:
    """Return LRU's hit ratios, with a row for each of `_CACHE_KINDS` and a column by capacity."""
    cacheable = select_requests(requests, is_cacheable[requests.items])
    has_cells, has_sizes = np.ptp(requests.cells) > 0, np.ptp(sizes) > 0

    @functools.cache
    def compute_distances(kind: CacheKind) -> Array:
        order = np.arange(len(cacheable.items)) if kind.is_shared else cacheable.argsort_by_cell()
        caches = cacheable.cells[order] * (not kind.is_shared)
        weights = np.ones_like(sizes) if kind.counts_items else sizes
        distances = compute_stack_distances(caches, cacheable.items[order], weights)
        return np.sort(distances)

    rows = []
    for is_shared, counts_items in _CACHE_KINDS:
        distances = compute_distances(
            CacheKind(is_shared and has_cells, counts_items or not has_sizes)
        )
        item_size = 1 if counts_items or has_sizes else max(sizes[0], 1)
        rows.append(distances.searchsorted(CAPACITIES / item_size, "right"))
    return np.array(rows) / len(requests.times_ns)


def _simulate_regrowth(
    rng: np.random.Generator,
    requests: Requests,
    content: ItemSizes,
    release_ns: Array,
    scale: float,
) -> Array:
    """Return the hit ratios of a sample of `1 / scale` of the users, grown to the full volume."""
    rows = sample_users(rng, requests, 1 / scale)
    sample = select_requests(
        requests, rows if len(rows) else rng.integers(len(requests.times_ns), size=1)
    )
    grown = grow_trace(rng, sample, content, release_ns, scale)
    templates = np.append(np.arange(len(content.sizes)), grown.item_templates)
    sizes, is_cacheable = content.sizes[templates], templates < content.cacheable_count
    return _compute_hit_ratios(grown.requests, sizes, is_cacheable)


def _estimate_burst_share(
    rng: np.random.Generator, requests: Requests, cacheable_count: int
) -> float:
    """Return the share of requests that closely follow one for the same item in the same cell.

    The share that remains after jittering the times is subtracted, since popularity explains it,
    and so are two standard errors.
    """
    times, cells, items, _ = select_requests(requests, requests.items < cacheable_count)
    keys, end_ns = cells.astype(np.int64) << 32 | items, int(requests.times_ns[-1])
    gap_ns = min(_BURST_GAP_NS, end_ns // 100)

    def count_repeats(times: Array) -> int:
        order = np.lexsort((times, keys))
        return int(((np.diff(keys[order]) == 0) & (np.diff(times[order]) <= gap_ns)).sum())

    jitter = rng.integers(-gap_ns, gap_ns + 1, len(times)) * _BURST_JITTER_GAPS
    observed, expected = count_repeats(times), count_repeats(reflect_values(times + jitter, end_ns))
    return float(
        max(observed - expected - 2 * (observed + expected) ** 0.5, 0) / len(requests.times_ns)
    )


def estimate_accuracy(
    rng: np.random.Generator,
    requests: Requests,
    content: ItemSizes,
    release_ns: Array,
    scale: float,
    *,
    has_users: bool,
    catalogue_bytes: float,
) -> ScalingAccuracy | None:
    """Return the estimate for `requests` at `scale`, or None where there is nothing to check.

    Without `has_users`, each request must have a user index of its own.
    """
    if len(requests.times_ns) < MIN_CHECKED_REQUESTS or (scale < 1 and has_users):
        return None
    is_cacheable = np.arange(len(content.sizes)) < content.cacheable_count
    recorded = _compute_hit_ratios(requests, np.array(content.sizes), is_cacheable)
    errors = np.zeros_like(recorded)
    if scale > 1:
        trial_count = min(math.ceil(_REQUEST_BUDGET / len(requests.times_ns)), _MAX_TRIALS)
        trials = [
            _simulate_regrowth(rng, requests, content, release_ns, scale)
            for _ in range(trial_count)
        ]
        # The trace has `scale` times a trial's users, and so 1 / scale of its sampling variance.
        errors = np.hypot(np.mean(trials, axis=0) - recorded, np.std(trials, axis=0) / scale**0.5)
    return ScalingAccuracy(
        scale,
        catalogue_bytes,
        dict(zip(_CACHE_KINDS, recorded, strict=True)),
        dict(zip(_CACHE_KINDS, errors, strict=True)),
        0.0 if has_users else _estimate_burst_share(rng, requests, content.cacheable_count),
    )
