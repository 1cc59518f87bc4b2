"""Session-based nearest neighbours: what followed the active users' requests in earlier sessions.

The latest requests are kept in a ring buffer, linked by user and by item. For each item that a
user has just requested (a query), earlier requests for it (matches) are looked up. The items around
a match get votes, weighted by how much that session overlaps the user's history. This needs no
items × items table.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, reserve_rows
from edgesim.predictors.jit import compiled

type RequestColumns = tuple[Array, Array, Array]  # Cells, items and users.

_RING_SIZE = 1 << 20
# Columns of the ring. The three links are sequence numbers of requests, which start at 1: the
# user's previous and next request, and the previous request for the same item.
_ITEM, _USER, _PREVIOUS, _NEXT, _PREVIOUS_FOR_ITEM, _REQUEST_PERIOD = range(6)
# Columns of a user's state: the sequence number, period and cell of the latest request, and counts.
_LATEST, _PERIOD, _CELL, _TOTAL_REQUESTS, _SESSION_REQUESTS, _PERIOD_REQUESTS = range(6)

_WEIGHTING_COUNT = 8  # Each weighting of the matches gives one column of votes.
# Three more columns are for items in a user's history: presence, recency and votes.
VOTE_FEATURE_COUNT = _WEIGHTING_COUNT + 3
SESSION_FEATURE_COUNT = 6
_SESSION_FEATURE_OFFSETS = np.array([0.1, 1, 1, 1, 4, 0.1])
_QUERY_COUNT = 12  # Per user.
_MAX_MATCHES = 32  # Per query.
_STEPS_BACK, _STEPS_AHEAD = 12, 32  # The requests that are read on either side of a match.
_FULL_HISTORY_LENGTH = 1024  # How many of a user's own requests are read for voting.
_SESSION_GAP = 64  # A session ends after this many idle periods.
_RETURN_HORIZON = 4  # In periods.
_MAX_ACTIVE_USERS = 48  # Per cell.
_MAX_HISTORY_USERS, _HISTORY_LENGTH = 8, 32  # The shape of `UserHistories.items`.
_POSITIVE_HORIZON = 24  # Positive examples are among this many next requests of the user.
_NEGATIVE_RADIUS = 8000  # Negative examples are within this many requests of anyone.

# For each weighting, the decay of a vote per step after a match, and per step before it.
_DECAYS_AHEAD = np.array([0.75, 0.95, 0.8, 0.96, 0.9, 0, 0.8, 0.9])
_DECAYS_BACK = np.array([0.3, 0.5, 0.4, 0.6, 0.6, 0.87, 0, 0.7])
_STEPS = np.arange(-_STEPS_BACK, _STEPS_AHEAD + 1)[:, None]
_STEP_WEIGHTS = (np.where(_STEPS > 0, _DECAYS_AHEAD, _DECAYS_BACK) ** abs(_STEPS)).astype(
    np.float32
)


class UserHistories(NamedTuple):
    """The latest requests of a cell's most recently active users."""

    items: Array  # A row per user, newest first, padded with -1.
    weights: Array  # They sum to 1.


_NO_HISTORIES = UserHistories(np.zeros((0, _HISTORY_LENGTH), np.int64), np.zeros(0))


@compiled
def _append_requests(
    ring: Array,
    user_states: Array,
    latest_by_item: Array,
    gap_histogram: Array,
    sequence: int,
    period_index: int,
    requests: RequestColumns,
) -> None:
    cells, items, users = requests
    for index, item in enumerate(items):
        sequence += 1
        row, state = ring[sequence % _RING_SIZE], user_states[users[index]]
        row[_ITEM], row[_USER], row[_NEXT], row[_REQUEST_PERIOD] = (
            item,
            users[index],
            0,
            period_index,
        )
        row[_PREVIOUS], row[_PREVIOUS_FOR_ITEM] = state[_LATEST], latest_by_item[item]
        if state[_LATEST] > max(sequence - _RING_SIZE, 0):
            ring[state[_LATEST] % _RING_SIZE, _NEXT] = sequence
        gap = period_index - state[_PERIOD] if state[_LATEST] else _SESSION_GAP
        if gap:
            gap_histogram[min(gap, _SESSION_GAP)] += 1
            state[_PERIOD_REQUESTS] = 0
            state[_SESSION_REQUESTS] *= gap < _SESSION_GAP
        state[_LATEST] = latest_by_item[item] = sequence
        state[_PERIOD], state[_CELL] = period_index, cells[index]
        state[_TOTAL_REQUESTS] += 1
        state[_SESSION_REQUESTS] += 1
        state[_PERIOD_REQUESTS] += 1


@compiled
def _read_chain(ring: Array, expired: int, sequence: int, link: int, out: Array) -> int:
    """Write the items along the column `link` from `sequence` to `out`, and return their count.

    Here and below, requests with a sequence number up to `expired` have been overwritten.
    """
    for count in range(len(out)):
        sequence = ring[sequence % _RING_SIZE, link]
        if sequence <= expired:
            return count
        out[count] = ring[sequence % _RING_SIZE, _ITEM]
    return len(out)


@compiled
def _read_chains(ring: Array, expired: int, sequences: Array, link: int, length: int) -> Array:
    """Return a row for each of `sequences`: its item, those along `link`, and -1 as padding."""
    chains = np.full((len(sequences), length), -1)
    for index, sequence in enumerate(sequences):
        chains[index, 0] = ring[sequence % _RING_SIZE, _ITEM]
        _read_chain(ring, expired, sequence, link, chains[index, 1:])
    return chains


@compiled
def _measure_predictiveness(
    ring: Array, expired: int, trials: Array, controls: Array, totals: Array
) -> None:
    """Test whether a user's history predicts each of `trials` better than another user's request.

    `totals` has three decayed sums: the trials, the excess of items that were in the history, and
    the excess of items that followed the user's previous item in other users' sessions.
    """
    buffer = np.empty(32, np.int64)
    for index, sequence in enumerate(trials):
        trial, control = ring[sequence % _RING_SIZE], ring[controls[index] % _RING_SIZE]
        if trial[_USER] == control[_USER]:
            continue
        totals *= 0.9995
        totals[0] += 1
        # Only the requests of earlier periods were known to the plan.
        for _ in range(_FULL_HISTORY_LENGTH):
            previous = ring[sequence % _RING_SIZE, _PREVIOUS]
            gap = trial[_REQUEST_PERIOD] - ring[previous % _RING_SIZE, _REQUEST_PERIOD]
            if previous <= expired or gap:
                break
            sequence = previous
        if previous <= expired or not 0 < gap <= _RETURN_HORIZON:
            continue
        trial_repeats = control_repeats = trial_follows = control_follows = False
        for item in buffer[: _read_chain(ring, expired, sequence, _PREVIOUS, buffer)]:
            trial_repeats |= item == trial[_ITEM]
            control_repeats |= item == control[_ITEM]
        match = previous
        for _ in range(8):
            match = ring[match % _RING_SIZE, _PREVIOUS_FOR_ITEM]
            if match <= expired:
                break
            if ring[match % _RING_SIZE, _USER] not in (trial[_USER], control[_USER]):
                for item in buffer[: _read_chain(ring, expired, match, _NEXT, buffer[:8])]:
                    trial_follows |= item == trial[_ITEM]
                    control_follows |= item == control[_ITEM]
        totals[1] += int(trial_repeats) - int(control_repeats)
        totals[2] += int(trial_follows) - int(control_follows)


@compiled
def _add_user_votes(
    ring: Array,
    expired: int,
    state: Array,
    user_weight: float,
    max_matches: int,
    recency: Array,
    slots: Array,
    voted_items: Array,
    votes: Array,
    slot_count: int,
) -> tuple[int, float]:
    """Add one user's votes. Return the new `slot_count`, and the matches' mean similarity.

    `slots` maps an item to its row of `voted_items` and `votes`. `recency` is a buffer by item,
    which is zero before and after the call.
    """
    history = np.empty(_FULL_HISTORY_LENGTH, np.int64)
    history[0] = ring[state[_LATEST] % _RING_SIZE, _ITEM]
    history = history[: 1 + _read_chain(ring, expired, state[_LATEST], _PREVIOUS, history[1:])]
    for age in range(len(history) - 1, -1, -1):
        recency[history[age]] = 0.05 + 1 / (1 + (age / 12) ** 2)

    # Read the window around each match, and compute its weight under each weighting.
    windows = np.full((_QUERY_COUNT * max_matches, _STEPS_BACK + 1 + _STEPS_AHEAD), -1, np.int32)
    weights = np.empty((len(windows), _WEIGHTING_COUNT), np.float32)
    weight_sums = np.full(_WEIGHTING_COUNT, 0.5, np.float32)
    match_count, query = 0, state[_LATEST]
    for age in range(min(_QUERY_COUNT, len(history))):
        match = query
        for rank in range(max_matches):
            match = ring[match % _RING_SIZE, _PREVIOUS_FOR_ITEM]
            if match <= expired:
                break
            window, overlap = windows[match_count], 0.0
            for link, direction, step_count in (
                (_PREVIOUS, -1, _STEPS_BACK),
                (_NEXT, 1, _STEPS_AHEAD),
            ):
                sequence = match
                for step in range(1, step_count + 1):
                    sequence = ring[sequence % _RING_SIZE, link]
                    if sequence <= expired:
                        break
                    item = ring[sequence % _RING_SIZE, _ITEM]
                    window[_STEPS_BACK + direction * step] = item
                    overlap += recency[item] * (step <= _STEPS_BACK)
            similarity, decay = (overlap / 4) ** 2, 0.85**age
            row = weights[match_count]
            row[0], row[1] = 0.6**age, decay
            row[2] = row[3] = similarity * decay
            row[4], row[5] = similarity * similarity * decay, similarity
            row[6], row[7] = similarity * (age >= _QUERY_COUNT // 2), similarity * decay * 0.8**rank
            for weighting in range(_WEIGHTING_COUNT):
                weight_sums[weighting] += row[weighting]
            match_count += 1
        query = ring[query % _RING_SIZE, _PREVIOUS]

    # Items in the history get their own columns. A recency of -1 marks one as counted.
    for item in history:
        if not slots[item]:
            slots[item], voted_items[slot_count] = slot_count, item
            votes[slot_count] = 0
            slot_count += 1
        if recency[item] > 0:
            votes[slots[item], _WEIGHTING_COUNT] += user_weight
            votes[slots[item], _WEIGHTING_COUNT + 1] += user_weight * (recency[item] - 0.05)
            recency[item] = -1
    for index in range(match_count):
        row = weights[index]
        for weighting in range(_WEIGHTING_COUNT):
            row[weighting] *= user_weight / weight_sums[weighting]
        for step, item in enumerate(windows[index]):
            if item < 0:
                continue
            if recency[item]:
                votes[slots[item], _WEIGHTING_COUNT + 2] += row[2] * _STEP_WEIGHTS[step, 2]
                continue
            if not slots[item]:
                slots[item], voted_items[slot_count] = slot_count, item
                votes[slot_count] = 0
                slot_count += 1
            slot = slots[item]
            for weighting in range(_WEIGHTING_COUNT):
                votes[slot, weighting] += row[weighting] * _STEP_WEIGHTS[step, weighting]
    for item in history:
        recency[item] = 0
    return slot_count, weight_sums[2] / weight_sums[1]


@compiled
def _collect_votes(
    ring: Array,
    expired: int,
    user_states: Array,
    users: Array,
    weights: Array,
    period_index: int,
    buffers: tuple[Array, Array, Array, Array],
    features: Array,
) -> int:
    """Add the votes of `users`, write their session `features`, and return the slots in use."""
    recency, slots, voted_items, votes = buffers
    slot_count, max_matches = 1, min(max(4 * _MAX_MATCHES // len(users), 4), _MAX_MATCHES)
    for index, user in enumerate(users):
        state, weight = user_states[user], weights[index]
        slot_count, similarity = _add_user_votes(
            ring,
            expired,
            state,
            weight,
            max_matches,
            recency,
            slots,
            voted_items,
            votes,
            slot_count,
        )
        features[0] += weight
        features[1] += weight * (period_index - state[_PERIOD])
        features[2] += weight * state[_PERIOD_REQUESTS]
        features[3] += weight * state[_SESSION_REQUESTS]
        features[4] += weight * (state[_TOTAL_REQUESTS] - state[_SESSION_REQUESTS])
        features[5] += weight * similarity
    for column in range(1, SESSION_FEATURE_COUNT):
        features[column] /= features[0]
    return slot_count


@compiled
def _select_active_users(
    user_states: Array,
    expired: int,
    cell: int,
    period_index: int,
    return_probabilities: Array,
    previous_users: Array,
    new_users: Array,
) -> tuple[Array, Array]:
    """Return the latest users that are still in `cell` and likely to return, and how likely."""
    active, probabilities = np.empty(_MAX_ACTIVE_USERS, np.int64), np.empty(_MAX_ACTIVE_USERS)
    count = 0
    for index in range(len(new_users) + len(previous_users)):
        is_new = index < len(new_users)
        user = new_users[-1 - index] if is_new else previous_users[index - len(new_users)]
        state = user_states[user]
        idle_periods = min(period_index - state[_PERIOD], len(return_probabilities) - 1)
        probability = return_probabilities[idle_periods]
        is_selected = state[_CELL] == cell and probability > 0.03 and state[_LATEST] > expired
        for other in active[:count]:
            is_selected &= other != user
        if is_selected:
            active[count], probabilities[count] = user, probability
            count += 1
            if count == _MAX_ACTIVE_USERS:
                break
    return active[:count], probabilities[:count]


@compiled
def _write_votes(votes: Array, slots: Array, items: Array, scale: float, out: Array) -> None:
    for index, item in enumerate(items):
        for column in range(VOTE_FEATURE_COUNT):
            out[index, column] = votes[slots[item], column] * scale + 0.01


class SessionIndex:
    """The ring buffer of requests, and the result of the latest `collect_votes`."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._ring = np.zeros((_RING_SIZE, 6), np.int64)
        self._user_states = np.zeros((0, 6), np.int64)
        self._latest_by_item = np.zeros(0, np.int64)
        self._recency = np.zeros(0, np.float32)
        self._slots = np.zeros(0, np.int32)  # Each item's row of `_votes`. Row 0 stays zero.
        max_slots = _MAX_ACTIVE_USERS * _FULL_HISTORY_LENGTH
        max_slots += 4 * _MAX_MATCHES * _QUERY_COUNT * len(_STEPS) + 1
        self._voted_items = np.zeros(max_slots, np.int64)
        self._votes = np.zeros((max_slots, VOTE_FEATURE_COUNT), np.float32)
        self._slot_count = 1
        self._gap_histogram = np.zeros(_SESSION_GAP + 1)
        self._predictiveness_totals = np.zeros(3)
        self._sequence = self._period_index = self._last_estimate_sequence = 0
        # By idle periods, the probability of a request within `_RETURN_HORIZON` periods.
        self._return_probabilities = np.zeros(0)
        self.timeout_periods = 1  # The idle periods after which a session has probably ended.
        self._features = np.zeros(SESSION_FEATURE_COUNT)
        self.histories = _NO_HISTORIES

    @property
    def is_predictive(self) -> bool:
        """Whether users' histories predict their next requests. If not, nothing gets votes."""
        return bool(len(self._return_probabilities))

    @property
    def _expired(self) -> int:
        return max(self._sequence - _RING_SIZE, 0)

    def add_requests(
        self, period_index: int, requests: RequestColumns, item_count: int, user_count: int
    ) -> None:
        self._period_index = period_index
        self._user_states = reserve_rows(self._user_states, user_count)
        self._latest_by_item, self._recency, self._slots = (
            reserve_rows(column, item_count)
            for column in (self._latest_by_item, self._recency, self._slots)
        )
        if not (request_count := len(requests[0])):
            return
        arrays = self._ring, self._user_states, self._latest_by_item, self._gap_histogram
        _append_requests(*arrays, self._sequence, period_index, requests)
        self._sequence += request_count
        interval = min(self._last_estimate_sequence / 8, 256 + self._last_estimate_sequence / 64)
        if self._sequence - self._last_estimate_sequence >= interval:
            self._update_estimates()

    def _update_estimates(self) -> None:
        """Estimate how soon users return, and whether their histories are predictive."""
        new_count = min(self._sequence - self._last_estimate_sequence, _RING_SIZE // 2)
        self._last_estimate_sequence = self._sequence
        trials = self._sequence - self._rng.integers(new_count, size=min(new_count // 8 + 1, 256))
        controls = self._sequence - self._rng.integers(
            min(new_count + 512, self._sequence), size=len(trials)
        )
        totals = self._predictiveness_totals
        _measure_predictiveness(self._ring, self._expired, trials, controls, totals)
        trial_count, repeat_excess, follow_excess = totals
        is_predictive = (
            abs(repeat_excess) + follow_excess >= 0.05 * trial_count + np.sqrt(trial_count + 1) / 2
        )
        survival = self._gap_histogram.sum() - self._gap_histogram[:-1].cumsum()
        probabilities = np.append(1 - survival[_RETURN_HORIZON:] / survival[:-_RETURN_HORIZON], 0)
        self._return_probabilities = probabilities if is_predictive else probabilities[:0]
        self.timeout_periods = max(int(np.argmax(probabilities <= probabilities[0] / 4)), 1)

    def sample_examples(
        self, count: int, positive_count: int, negative_count: int
    ) -> tuple[Array, Array]:
        """Return users' histories at `count` random requests, biased to recent ones, and targets.

        A row of targets has `positive_count` items that the user requested next, or -1, and then
        `negative_count` items that anyone requested at about that time.
        """
        ring, rng, expired = self._ring, self._rng, self._expired
        stored_count = self._sequence - expired
        sequences = self._sequence - (rng.random(count) ** 2 * stored_count).astype(np.int64)
        steps = rng.random((count, positive_count)) ** 1.5 * _POSITIVE_HORIZON
        futures = _read_chains(ring, expired, sequences, _NEXT, 1 + _POSITIVE_HORIZON)
        positives = np.take_along_axis(futures, 1 + steps.astype(np.int64), 1)
        offsets = rng.integers(-_NEGATIVE_RADIUS, _NEGATIVE_RADIUS, (count, negative_count))
        nearby = (sequences[:, None] + offsets - expired) % stored_count + expired + 1
        histories = _read_chains(ring, expired, sequences, _PREVIOUS, _HISTORY_LENGTH)
        return histories, np.hstack([positives, ring[nearby % _RING_SIZE, _ITEM]])

    def collect_votes(
        self, cell: int, previous_users: Array, new_users: Array
    ) -> tuple[Array, Array]:
        """Replace the votes by those of `cell`. Return its active users and most voted items.

        `previous_users` were active at the cell's last call, and `new_users` made requests since.
        """
        self._slots[self._voted_items[1 : self._slot_count]] = 0
        self._features, self._slot_count = np.zeros(SESSION_FEATURE_COUNT), 1
        self.histories = _NO_HISTORIES
        if not self.is_predictive:
            return previous_users[:0], previous_users[:0]
        states, expired, index = self._user_states, self._expired, self._period_index
        users, probabilities = _select_active_users(
            states, expired, cell, index, self._return_probabilities, previous_users, new_users
        )
        if not len(users):
            return users, users
        latest = states[users[:_MAX_HISTORY_USERS], _LATEST]
        weights = probabilities[:_MAX_HISTORY_USERS]
        histories = _read_chains(self._ring, expired, latest, _PREVIOUS, _HISTORY_LENGTH)
        self.histories = UserHistories(histories, weights / weights.sum())
        buffers = self._recency, self._slots, self._voted_items, self._votes
        self._slot_count = _collect_votes(
            self._ring, expired, states, users, probabilities, index, buffers, self._features
        )
        votes = self._votes[1 : self._slot_count]
        totals = votes[:, 0] + votes[:, 3] + votes[:, 4] + votes[:, _WEIGHTING_COUNT + 1]
        is_likely = totals > 0.08 * min(self._features[0], 1)
        return users, self._voted_items[1 : self._slot_count][is_likely]

    @property
    def session_features(self) -> list[float]:
        """Positive statistics of the active users.

        They are the expected number that return, and the means of their idle periods, of their
        requests in the period, in the session and before it, and of their matches' similarity.
        """
        return list((self._features + _SESSION_FEATURE_OFFSETS).tolist())

    def write_votes(self, items: Array, out: Array) -> None:
        """Write the votes for `items` per expected returning user, as positive numbers."""
        _write_votes(self._votes, self._slots, items, 1 / max(self._features.item(0), 0.1), out)
