"""Adds synthetic users to a trace.

A visit is one user's requests for one item. A synthetic user copies the sessions of a recorded
user, its template. Keeping the template's items would turn every copied request into a hit, so each
visit instead takes the nearest candidate of the same cell and popularity class, from a pool that is
drawn from the items' estimated rates and locality.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.compilation import compile_cached
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.recorded.growth.locality import LocalityModel
from edgesim.workloads.recorded.growth.rates import sample_rates
from edgesim.workloads.recorded.growth.users import SessionShifter, sample_users, select_requests
from edgesim.workloads.recorded.id_index import find_first_indices

_CANDIDATES_PER_VISIT = 2
_MAX_REJECTIONS = 64  # Per visit, which then keeps its template's item.
_CLASS_COUNT = 32
_MIN_TOP_CLASS_SIZE = 200
_COMMON_ITEM_SHARE = 0.05  # Of the users.


class GrownTrace(NamedTuple):
    """New items and users are indexed after the recorded ones, in the order of their templates."""

    requests: Requests  # Recorded and synthetic.
    request_templates: Array  # The recorded request that each request is or copies.
    item_templates: Array
    user_templates: Array


class _Candidates(NamedTuple):
    """Sorted by key, with a sentinel at each end."""

    keys: Array  # Twice the stratum (cell and popularity class), plus the position in [0, 1).
    items: Array


class _Visits(NamedTuple):
    """Grouped by user."""

    keys: Array
    insertion_points: Array  # Of `keys` among the candidates' keys.
    items: Array
    users: Array
    times: Array


@compile_cached
def _assign_items(visits: _Visits, candidates: _Candidates, release_ns: Array) -> None:
    """Overwrite `visits.items` with those of the nearest unused `candidates` of their strata.

    A candidate is rejected if the user has its item already, or before the item's `release_ns`.
    """
    users, times, last_user = visits.users, visits.times, np.full(len(release_ns), -1)
    # Union-find links, by direction, to the next unused candidate.
    links = np.empty((2, len(candidates.keys)), np.int32)
    for index in range(len(candidates.keys)):
        links[0, index] = links[1, index] = index
    cursors = np.empty(2, np.int64)
    for visit in range(len(users)):
        key = visits.keys[visit]
        cursors[1] = visits.insertion_points[visit]
        cursors[0] = cursors[1] - 1
        for _ in range(_MAX_REJECTIONS):
            for side in range(2):
                index = cursors[side]
                while links[side, index] != index:
                    links[side, index] = links[side, links[side, index]]
                    index = links[side, index]
                cursors[side] = index
            side = int(candidates.keys[cursors[1]] - key < key - candidates.keys[cursors[0]])
            index = cursors[side]
            if abs(candidates.keys[index] - key) >= 1:
                break
            item = candidates.items[index]
            if last_user[item] != users[visit] and release_ns[item] <= times[visit]:
                visits.items[visit] = item
                links[0, index], links[1, index] = index - 1, index + 1
                break
            cursors[side] += 2 * side - 1
        last_user[visits.items[visit]] = users[visit]


def _copy_users(
    rng: np.random.Generator, requests: Requests, added_volume: float
) -> tuple[Array, Array, Array]:
    """Return the template, the copy index and the time of each synthetic request."""
    shifter = SessionShifter(rng, requests)
    templates = [np.arange(len(requests.times_ns))] * math.floor(added_volume)
    templates.append(
        sample_users(rng, requests, added_volume % 1) if added_volume % 1 else templates[0][:0]
    )
    times = [shifter.sample_shifted_times(rng)[rows] for rows in templates if len(rows)]
    copy_indices = np.arange(len(templates)).repeat([len(rows) for rows in templates])
    return np.concatenate(templates), copy_indices, np.concatenate([requests.times_ns[:0], *times])


def _find_visits(requests: Requests) -> tuple[Array, Array]:
    """Return each request's visit, and the index of each visit's first request."""
    visit_indices, pairs = pd.factorize(requests.users.astype(np.int64) << 32 | requests.items)
    return visit_indices, find_first_indices(visit_indices, len(pairs))


def _classify_items(rates: Array, user_count: int) -> Array:
    """Return each item's popularity class, which is the octave of its rate.

    The top octaves have so few items that a copy would repeat its template's item, so they are
    merged. Items that many of the users visit stay apart, since a user visits an item only once.
    """
    ceiling = np.sort(rates)[-_MIN_TOP_CLASS_SIZE:][0]
    rates = np.where(rates < _COMMON_ITEM_SHARE * user_count, np.minimum(rates, ceiling), rates)
    return np.asarray(np.log2(np.maximum(2 * rates, 1)), np.int64)


def _choose_items(
    rng: np.random.Generator,
    recorded: Requests,
    visits: Requests,
    release_ns: Array,
    added_volume: float,
) -> Array:
    """Return an item for each of the synthetic `visits`, which hold their templates' items.

    `recorded` has the first request of each recorded visit. Indices from `len(release_ns)` on are
    new items.
    """
    recorded_count = len(recorded.times_ns)
    order = np.argsort(np.append(recorded.times_ns, visits.times_ns), stable=True)
    positions = np.empty(len(order))
    positions[order] = np.arange(len(order)) / len(order)
    cells_by_rank = np.append(recorded.cells, visits.cells)[order]

    visit_counts = np.bincount(recorded.items, minlength=len(release_ns))
    rates, counts = sample_rates(rng, visit_counts, added_volume * _CANDIDATES_PER_VISIT)
    model = LocalityModel(recorded.items, positions[:recorded_count], recorded.cells, len(rates))
    candidate_positions = model.sample_positions(rng, counts, 1 / len(order))
    base_cells = cells_by_rank.take((candidate_positions * len(order)).astype(int), mode="clip")
    cells = model.sample_cells(rng, counts, base_cells)
    classes = _classify_items(rates, int(np.count_nonzero(np.bincount(recorded.users))))
    items = np.arange(len(rates), dtype=np.uint32).repeat(counts)
    keys = 2 * (cells * _CLASS_COUNT + classes[items]) + candidate_positions
    keys, items = np.append(keys, [-np.inf, np.inf]), np.append(items, np.zeros(2, np.uint32))
    order = np.argsort(keys, stable=True)
    candidates = _Candidates(keys[order], items[order])

    keys = 2 * (visits.cells * _CLASS_COUNT + classes[visits.items]) + positions[recorded_count:]
    order = np.argsort(visits.users, stable=True)
    columns = keys, candidates.keys.searchsorted(keys), visits.items, visits.users, visits.times_ns
    assigned = _Visits(*(column[order] for column in columns))
    release_ns = np.pad(release_ns, (0, len(rates) - len(release_ns)))
    _assign_items(assigned, candidates, release_ns)
    items = np.empty_like(assigned.items)
    items[order] = assigned.items
    return items


def grow_trace(
    rng: np.random.Generator,
    requests: Requests,
    content: ItemSizes,
    release_ns: Array,
    scale: float,
) -> GrownTrace:
    """Return `requests` with synthetic users added, at `scale` times the volume.

    `release_ns` has each cacheable item's earliest possible request time.
    """
    templates, copy_indices, times = _copy_users(rng, requests, scale - 1)
    user_count = int(requests.users.max()) + 1
    users, user_keys = pd.factorize(copy_indices * user_count + requests.users[templates])
    users = (user_count + users).astype(np.uint32)
    copies = Requests(times, requests.cells[templates], requests.items[templates], users)

    rows, item_templates = np.flatnonzero(copies.items < content.cacheable_count), templates[:0]
    if len(rows):
        recorded = select_requests(requests, requests.items < content.cacheable_count)
        recorded = select_requests(recorded, _find_visits(recorded)[1])
        visit_indices, first_rows = _find_visits(select_requests(copies, rows))
        visits = select_requests(copies, rows[first_rows])
        items = _choose_items(rng, recorded, visits, release_ns, scale - 1)
        is_new = items >= content.cacheable_count
        _, first_uses, new_items = np.unique(items[is_new], return_index=True, return_inverse=True)
        item_templates = visits.items[is_new][first_uses]
        earliest_ns = np.where(is_new, 0, release_ns.take(items, mode="clip"))[visit_indices]
        times[rows] = np.minimum(
            earliest_ns + abs(times[rows] - earliest_ns), requests.times_ns[-1]
        )
        items[is_new] = len(content.sizes) + new_items
        copies.items[rows] = items[visit_indices]

    combined = Requests.concatenate([requests, copies])
    order = np.argsort(combined.times_ns, stable=True)
    templates = np.append(np.arange(len(requests.times_ns)), templates)[order]
    return GrownTrace(
        select_requests(combined, order), templates, item_templates, user_keys % user_count
    )
