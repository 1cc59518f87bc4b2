"""Creates the scorer's `State`, grows it, and adds what becomes known between periods."""

import numpy as np

import edgesim
from edgesim.common.arrays import Array, pad_array
from edgesim.predictors.auto import content, demand, mlp, pair_table, replay_buffer, scorer
from edgesim.predictors.auto.feature_tables import FeatureTable
from edgesim.predictors.auto.sessions import RequestColumns
from edgesim.predictors.simd import LANE_COUNT

_WIDTHS = scorer.CONTENT_COLUMN, 32, 32, LANE_COUNT  # Content inputs are added if features exist.
_WEIGHT_DECAY = 0.05
_AUDIENCE_SCALE = 0.1  # The deviation of the initial tastes of cells and of users' tokens.
_MAX_TASTE_EXAMPLES = 4096  # Per update.
_FULL_TASTE_REQUESTS = 20_000  # After these, the total work grows only with their square root.
# The pair table has this many rows per cached item, or fewer once it exceeds `_LARGE_PAIR_COUNT`.
_PAIRS_PER_CACHED_ITEM, _MIN_PAIRS_PER_CACHED_ITEM = 16, 4
_MIN_PAIR_COUNT, _LARGE_PAIR_COUNT = 1 << 16, 1 << 20


def _round_up_to_power_of_two(count: float) -> int:
    return 1 << (int(count) - 1).bit_length()


class StateTables:
    """Owns `state`, which it replaces whenever one of its arrays is reallocated."""

    def __init__(self, context: edgesim.Context) -> None:
        self._rng = rng = context.rng
        self.items, self.users = FeatureTable(rng, 0), FeatureTable(rng, _AUDIENCE_SCALE)
        cell_vectors = np.zeros((context.cells + 1, content.CELL_COLUMN_COUNT), np.float32)
        cell_vectors[:, :LANE_COUNT] = rng.normal(
            0, _AUDIENCE_SCALE, (len(cell_vectors), LANE_COUNT)
        )
        self.state = scorer.State(
            demand.create_demand(context),
            content.Content(self.items.members, cell_vectors),
            mlp.create_network(_WIDTHS, _WEIGHT_DECAY, rng),
            replay_buffer.create_buffer(scorer.SESSION_COLUMN, context.cells, rng),
        )
        self.totals = self.state.demand.totals[0]
        self._known_item_count = 0
        self._recent_requests = np.zeros((0, 3), np.int64)

    def reserve_rows(self, item_count: int, user_count: int) -> None:
        """Enlarge the tables for these counts, and the pair table for the requests so far."""
        old = new = self.state.demand
        if item_count > len(old.items) or user_count > len(old.users):
            item_count, user_count = map(_round_up_to_power_of_two, (item_count, user_count))
            items, users = pad_array(old.items, [item_count]), pad_array(old.users, [user_count])
            new = new._replace(items=items, users=users)
            self.items.reserve_rows(item_count)
            self.users.reserve_rows(user_count)
        if (bucket_count := self._count_pair_buckets()) > len(old.pairs.buckets):
            new = new._replace(pairs=pair_table.create_table(bucket_count))
            pair_table.copy_pairs(old.pairs, new.pairs)
        if new is not old or self.items.members is not self.state.content.items:
            new_content = self.state.content._replace(items=self.items.members)
            self.state = self.state._replace(demand=new, content=new_content)

    def _count_pair_buckets(self) -> int:
        cached_count = self.totals["time_unit"].item() * len(self.state.demand.cells)
        pair_count = min(
            _PAIRS_PER_CACHED_ITEM * cached_count,
            max(_MIN_PAIRS_PER_CACHED_ITEM * cached_count, _LARGE_PAIR_COUNT),
            4 * self.totals["clock"].item(),
        )
        return _round_up_to_power_of_two(max(pair_count, _MIN_PAIR_COUNT) / pair_table.WAY_COUNT)

    def count_releases(self, catalogue: edgesim.Catalogue) -> int:
        """Return the number of unrequested items that are new since `update_features`."""
        clocks = self.state.demand.items["clock"][self._known_item_count : len(catalogue)]
        return len(clocks) - int(np.count_nonzero(clocks))

    def update_features(self, period: edgesim.Period, requests: RequestColumns) -> None:
        """Add the items and users known after `period`, and learn tastes from `requests`."""
        catalogue, clock, first_new = (
            period.catalogue,
            self.totals["clock"].item(),
            self._known_item_count,
        )
        self.items.update_members(catalogue, clock, self.count_releases(catalogue))
        self.users.update_members(period.users, clock)
        self.reserve_rows(len(catalogue), len(period.users))
        new_items, self._known_item_count = (
            self.state.demand.items[first_new : len(catalogue)],
            len(catalogue),
        )
        new_items["known_since_s"] = catalogue.known_since[first_new:]
        new_items["size"] = np.maximum(catalogue.sizes[first_new:], 1)
        if self.items.has_features or self.users.has_features:
            self.state.network["widths"][0, 0] = scorer.SESSION_COLUMN
            self._train_tastes(np.column_stack(requests), clock)

    def _train_tastes(self, requests: Array, clock: int) -> None:
        """Train on the latest rows of `requests`, each against a random recent request."""
        scale = min(_FULL_TASTE_REQUESTS / (clock + 1), 1) ** 0.5
        example_count = min(len(requests), _MAX_TASTE_EXAMPLES) * scale
        examples = requests[len(requests) - int(np.ceil(example_count)) :]
        recent = np.concatenate([self._recent_requests, examples])[-_MAX_TASTE_EXAMPLES:]
        negatives = recent[(self._rng.random(len(examples)) * len(recent)).astype(np.intp)]
        content.train_tastes(self.state.content, self.users.members, examples, negatives)
        self._recent_requests = recent
