"""Samples of a trace's users, and time-shifted copies of their sessions."""

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.kernel.requests import Requests
from edgesim.workloads.recorded.growth.locality import compute_offsets
from edgesim.workloads.recorded.id_index import find_first_indices

_MAX_WHOLE_USER_SHARE = 0.02  # Of a sample's requests. A larger user may be sampled in part.
_SESSION_TIMEOUT_NS = units.parse_duration("30 min")
_MAX_JITTER_NS = units.parse_duration("5 min")
_MAX_SHIFT_MARKERS = 64
_SMOOTHING_MARKERS = 8  # The load is taken as constant over this many consecutive markers.


def select_requests(requests: Requests, rows: Array) -> Requests:
    """Return the requests that `rows` selects, as indices or as a mask."""
    return Requests(*(column[rows] for column in requests))


def sample_users(rng: np.random.Generator, requests: Requests, share: float) -> Array:
    """Return the indices of the requests of a random `share` of the users, stratified by cell.

    Each cell's users lie on a circle in random order, each on an arc proportional to its request
    count, and a random arc of length `share` is selected. Every request is included with
    probability `share`, and the sample's volume varies little.
    """
    weights = np.bincount(requests.users)
    home_cells = requests.cells.take(find_first_indices(requests.users, len(weights)), mode="clip")
    order = rng.permutation(len(weights))
    order = order[np.argsort(home_cells[order], stable=True)]
    arc_starts = np.empty(len(weights))
    arc_starts[order] = compute_offsets(weights[order])
    circumferences = np.bincount(home_cells, weights)
    users, cells = requests.users, home_cells[requests.users]
    is_whole = weights[users] <= _MAX_WHOLE_USER_SHARE * share * len(users)
    points = arc_starts[users] + weights[users] * np.where(is_whole, 0.5, rng.random(len(users)))
    angles = points / circumferences[cells] + rng.random(len(circumferences))[cells]
    return np.flatnonzero(angles % 1 < share)


class SessionShifter:
    """A user's requests with gaps of at most 30 minutes form a session, which shifts as a whole.

    A shift is uniform in the rank of the cell's markers, of which each user has one in each half
    hour with requests. That preserves the cell's load profile, and separates a copy from its
    template even in a sparse trace.
    """

    def __init__(self, rng: np.random.Generator, requests: Requests) -> None:
        order = np.argsort(requests.users, stable=True)
        times, users = requests.times_ns[order], requests.users[order]
        is_new_user = np.append(True, users[1:] != users[:-1])
        is_new_session = is_new_user | (np.diff(times, prepend=0) > _SESSION_TIMEOUT_NS)
        self._session_indices = np.empty(len(order), np.int64)
        self._session_indices[order] = is_new_session.cumsum() - 1
        self._max_jitter_ns = min(_MAX_JITTER_NS, int(requests.times_ns[-1]) // 100)
        # Shifted requests stay between their cell's first and last request.
        by_cell = pd.Series(requests.times_ns).groupby(requests.cells)
        self._cell_start_ns = by_cell.transform("min").to_numpy()
        self._cell_span_ns = by_cell.transform("max").to_numpy() - self._cell_start_ns
        self._elapsed_ns = requests.times_ns - self._cell_start_ns

        is_new_marker = is_new_user | (np.diff(times // _SESSION_TIMEOUT_NS, prepend=0) > 0)
        markers = order[_sample_run_members(rng, is_new_marker)]
        anchors = markers[is_new_marker.cumsum()[_sample_run_members(rng, is_new_session)] - 1]
        markers.sort()
        markers = markers[np.argsort(requests.cells[markers], stable=True)]
        self._marker_times, self._anchor_times = (
            requests.times_ns[markers],
            requests.times_ns[anchors],
        )
        ranks = np.empty(len(order), np.int64)
        ranks[markers] = np.arange(len(markers))
        # By session: its cell's range of markers, and its anchor's rank in that range.
        cells, marker_counts = requests.cells[anchors], np.bincount(requests.cells[markers])
        self._offsets, self._last_ranks = (
            compute_offsets(marker_counts)[cells],
            marker_counts[cells] - 1,
        )
        self._anchor_ranks = ranks[anchors] - self._offsets
        user_counts = np.bincount(requests.cells[order[is_new_user]], minlength=cells.max() + 1)
        self._max_shifts = np.minimum(user_counts[cells] / 4, _MAX_SHIFT_MARKERS)

    def sample_shifted_times(self, rng: np.random.Generator) -> Array:
        """Return each request's time after an independent random shift of each session."""
        session_count = len(self._anchor_ranks)
        ranks = self._anchor_ranks + self._max_shifts * rng.uniform(-1, 1, session_count)
        ranks = reflect_values(ranks, self._last_ranks).astype(np.int64)
        low = ranks - ranks % _SMOOTHING_MARKERS
        high = np.minimum(low + _SMOOTHING_MARKERS, self._last_ranks)
        low_ns, high_ns = self._marker_times[self._offsets + np.array([low, high])]
        shifts = rng.integers(low_ns, high_ns, endpoint=True) - self._anchor_times
        shifts += rng.integers(-self._max_jitter_ns, self._max_jitter_ns + 1, session_count)
        elapsed_ns = reflect_values(
            self._elapsed_ns + shifts[self._session_indices], self._cell_span_ns
        )
        return np.asarray(self._cell_start_ns + elapsed_ns)


def _sample_run_members(rng: np.random.Generator, is_run_start: Array) -> Array:
    """Return one random index from each run of consecutive elements."""
    starts = np.flatnonzero(is_run_start)
    return rng.integers(starts, np.append(starts[1:], len(is_run_start)))


def reflect_values(values: Array, upper: Array | int) -> Array:
    """Return `values` reflected at 0 and at `upper`, into the range between them."""
    return np.asarray(np.maximum(upper - np.abs(upper - values % np.maximum(2 * upper, 1)), 0))
