"""A second network, which also reads the latest requests of a cell's active users.

It runs only between periods. The ratio of its worth to the first network's is an item's *lift*,
which `scorer.score_items` applies until the cell's next request for the item, or its next lift.
"""

import math

import numpy as np

import edgesim
from edgesim.common.arrays import Array, sort_distinct
from edgesim.predictors.auto import embeddings, mlp, replay_buffer, sessions, similarity
from edgesim.predictors.auto.candidates import CandidateSets
from edgesim.predictors.auto.content import NUMBERS
from edgesim.predictors.auto.demand import LONG_TERM_LANE
from edgesim.predictors.auto.jit import entry_point
from edgesim.predictors.auto.pair_table import PairTable, find_pair, insert_pair
from edgesim.predictors.auto.period_learner import PeriodLearner, Schedule, ScoringTask
from edgesim.predictors.auto.scorer import SESSION_COLUMN, State
from edgesim.predictors.simd import LANE_COUNT

_FIRST_EMBEDDING = sessions.VOTE_FEATURE_COUNT + sessions.SESSION_FEATURE_COUNT
_FIRST_SIMILARITY = _FIRST_EMBEDDING + embeddings.FEATURE_COUNT
_WIDTHS = mlp.MAX_INPUT_COUNT, 48, 32, LANE_COUNT
_WEIGHT_DECAY = 0.15
_SCHEDULE = Schedule(example_rate=8.0, full_request_count=100_000.0, replay_ratio=4.0)
_NO_INDICES = np.zeros(0, np.int64)


@entry_point
def _replace_lifts(
    table: PairTable, clock: int, cell: int, old_items: Array, items: Array, lifts: Array
) -> None:
    for item in old_items:
        table.rows[find_pair(table, cell, item)].lift = 1
    for index, item in enumerate(items):
        table.rows[insert_pair(table, cell, item, clock)].lift = lifts[index]


class SessionModel:
    """Tracks users' sessions, and corrects the candidates' scores while they predict requests."""

    def __init__(self, context: edgesim.Context) -> None:
        rng, self._period_s = context.rng, context.period
        self._index = sessions.SessionIndex(rng)
        self._embeddings = embeddings.ItemEmbeddings(rng)
        self._similarity = similarity.SimilarityFeatures()
        self.learner = PeriodLearner(
            mlp.create_network(_WIDTHS, _WEIGHT_DECAY, rng, has_skip=True),
            replay_buffer.create_buffer(mlp.MAX_INPUT_COUNT, context.cells, rng),
            _SCHEDULE,
        )
        self._active_users = [_NO_INDICES] * context.cells
        self._lifted_items: dict[int, Array] = {}  # By cell.
        # For each cell, the index of the period by which its active users will have timed out.
        self._expiry_periods = np.full(context.cells, math.inf)
        self._period_index, self._has_examples = 0, False

    @property
    def is_predictive(self) -> bool:
        return self._index.is_predictive

    def add_period(
        self, period: edgesim.Period, requests: sessions.RequestColumns, state: State
    ) -> None:
        self._period_index, (cells, items, _) = period.index, requests
        self._index.add_requests(period.index, requests, len(period.catalogue), len(period.users))
        if self._has_examples:
            self.learner.train_network(state, cells, items)
        if self.is_predictive:
            self._embeddings.train_if_due(self._index, state.demand.totals["clock"].item())
            _, tokens, token_vectors = state.content.items
            self._similarity.update_token_shares(tokens, items, len(token_vectors))
            return
        for cell in list(self._lifted_items):
            self._set_lifts(state, cell, _NO_INDICES, np.zeros(0))
        self._lifted_items.clear()

    def mark_stale_cells(self, cells: Array) -> Array:
        """Return a mask of the requesting `cells`, and of those whose users have timed out."""
        is_stale = self._expiry_periods <= self._period_index
        is_stale[cells] = True
        return is_stale

    def add_candidates(
        self,
        state: State,
        sets: CandidateSets,
        task: ScoringTask,
        requests: sessions.RequestColumns,
    ) -> Array:
        """Add the items that active users may request. Return the session inputs for `task`."""
        (cells, _, users), items_by_cell, inputs = requests, {}, []
        for cell in task.cells.tolist():
            new_users = users[cells == cell]
            active_users, items = self._index.collect_votes(
                cell, self._active_users[cell], new_users
            )
            self._active_users[cell], self._expiry_periods[cell] = active_users, math.inf
            if len(new_users) and len(active_users):
                self._expiry_periods[cell] = self._period_index + self._index.timeout_periods
            items_by_cell[cell] = sort_distinct(np.concatenate([sets.get_items(cell), items]))
            inputs.append(self._compute_inputs(state, items_by_cell[cell], task.time_s))
        sets.add_items(items_by_cell)
        return np.concatenate(inputs)

    def correct_scores(
        self, state: State, sets: CandidateSets, task: ScoringTask, inputs: Array
    ) -> None:
        """Replace the first network's scores for `task`, given the result of `add_candidates`."""
        items, _, worths, bounds = sets.candidates
        base_worths, self._has_examples = worths.copy(), True
        self.learner.score_candidates(state, sets.candidates, task, inputs)
        for cell in task.cells.tolist():
            rows = slice(bounds.item(cell), bounds.item(cell + 1))
            self._set_lifts(state, cell, items[rows], worths[rows] / base_worths[rows])

    def _set_lifts(self, state: State, cell: int, items: Array, lifts: Array) -> None:
        old_items, self._lifted_items[cell] = self._lifted_items.get(cell, _NO_INDICES), items
        clock = state.demand.totals["clock"].item()
        _replace_lifts(state.demand.pairs, clock, cell, old_items, items, lifts)

    def _compute_inputs(self, state: State, items: Array, time_s: float) -> Array:
        """Return the inputs from `SESSION_COLUMN` on, for the cell of the last `collect_votes`."""
        inputs = np.zeros((len(items), mlp.MAX_INPUT_COUNT - SESSION_COLUMN), np.float32)
        self._index.write_votes(items, inputs)
        inputs[:, sessions.VOTE_FEATURE_COUNT : _FIRST_EMBEDDING] = self._index.session_features
        inputs[:, :_FIRST_EMBEDDING] = np.log(inputs[:, :_FIRST_EMBEDDING])
        if len((users := self._index.histories).items):
            self._embeddings.write_features(
                users, items, inputs[:, _FIRST_EMBEDDING:_FIRST_SIMILARITY]
            )
            attributes = self._compute_attributes(
                state, np.append(items, users.items.clip(0)), time_s
            )
            out = inputs[:, _FIRST_SIMILARITY : _FIRST_SIMILARITY + similarity.FEATURE_COUNT]
            self._similarity.write_features(
                users, items, state.content.items.tokens, attributes, out
            )
        return inputs

    def _compute_attributes(self, state: State, items: Array, time_s: float) -> Array:
        """Return each item's log popularity, log age and first numeric features."""
        attributes = np.empty((len(items), similarity.ATTRIBUTE_COUNT), np.float32)
        rows = state.demand.items
        attributes[:, 0] = np.log(rows["counts"][items, LONG_TERM_LANE] + 0.3)
        attributes[:, 1] = 2 * np.log(time_s - rows["known_since_s"][items] + self._period_s)
        attributes[:, 2:] = state.content.items.vectors[
            items, NUMBERS : NUMBERS + similarity.ATTRIBUTE_COUNT - 2
        ]
        return attributes
