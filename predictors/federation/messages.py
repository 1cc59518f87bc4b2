"""The server's broadcast, and the encoding of the devices' uploads."""

import math
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.federation import growth_network
from edgesim.predictors.federation.columns import ColumnLayout

# A device uploads two tables of integers. `preference` is its prediction, in requests. `model`
# has its encoded model, the mean encoded size of its requests, and 1, each times its request count.
PARAMETER_UNIT = 0.2
# A device has few requests, so with the default `learning_rate` and `local_epochs` its model moves
# by this share of a Gauss-Newton step. The server extrapolates the average to a full step.
LOCAL_STEP_SHARE = 0.01
# Each round, a cell's model moves this share of the way to all cells' average. They differ after
# a failed exchange with the core.
_CONSENSUS_RATE = 0.1
_REFERENCE_SIZE_BYTES = 1e6
_LOG_SIZE_UNIT = 4.0
_MAX_GROUP_COUNT = 64


def encode_models(local_models: Array, model: Array, initial_model: Array) -> Array:
    """Return the values that devices upload for `local_models`, which started from `model`."""
    steps = (local_models - model) / LOCAL_STEP_SHARE
    return np.asarray((steps + _CONSENSUS_RATE * (model - initial_model)) / PARAMETER_UNIT)


def decode_model_step(mean: Array, model: Array, initial_model: Array) -> Array:
    """Return the step from `model`, given the `mean` of encoded models."""
    return np.asarray(mean * PARAMETER_UNIT - _CONSENSUS_RATE * (model - initial_model))


def encode_sizes(sizes: Array) -> Array:
    """Return the values that devices upload for `sizes`, which are in bytes."""
    return np.asarray(np.log(np.maximum(sizes, 1) / _REFERENCE_SIZE_BYTES) / _LOG_SIZE_UNIT)


def decode_size(mean: float) -> float:
    """Return the geometric mean size in bytes, given the `mean` of encoded sizes."""
    return _REFERENCE_SIZE_BYTES * math.exp(min(max(mean * _LOG_SIZE_UNIT, -14), 14))


class Broadcast(NamedTuple):
    """The public state of one server. Earlier rounds are listed from the latest backwards."""

    model: Array
    preconditioner: Array
    items: Array  # This and the next are the `ColumnLayout` of the arrays by column.
    group_bounds: Array
    popularity: Array  # p̂ of one item, by column.
    mixing: float  # a.
    max_entry_share: float  # A new item enters with the uniform share, or this if it is lower.
    round_index: int
    earlier_rounds: Array  # Their `round_index`.
    earlier_mixing: Array
    earlier_features: Array  # Round × column: the encoded p̂.
    earlier_terms: Array  # 2 × column: a·Σ v_k q_k and (1 − a)·p̂ of the latest earlier round.

    @property
    def item_count(self) -> int:
        return int(self.group_bounds[-1])

    @property
    def layout(self) -> ColumnLayout:
        return ColumnLayout(self.items, self.group_bounds)

    def extend_catalogue(self, item_count: int) -> Broadcast:
        """Return the same state for `item_count` items, with a group for the new ones."""
        known_count = self.item_count
        if item_count == known_count:
            return self
        share = min(1 / item_count, self.max_entry_share) if known_count else 1 / item_count
        scale = 1 - share * (item_count - known_count)
        new_features = np.full(
            (len(self.earlier_features), 1), growth_network.ZERO_SHARE_FEATURE, np.float32
        )
        return self._replace(
            group_bounds=np.append(self.group_bounds, item_count),
            popularity=np.append(self.popularity * scale, share),
            earlier_features=np.concatenate([self.earlier_features, new_features], axis=1),
            earlier_terms=np.concatenate(
                [self.earlier_terms, np.zeros((2, 1), np.float32)], axis=1
            ),
        )

    def select_items(self, items: Array) -> tuple[Broadcast, Array]:
        """Return the state with columns for the sorted `items`, and each column's former index.

        An item that loses its column takes its group's values. Past `_MAX_GROUP_COUNT`, the oldest
        groups merge, with the values of the largest.
        """
        layout, bounds = self.layout, self.group_bounds
        groups = np.arange(max(len(bounds) - 1 - _MAX_GROUP_COUNT, 0), len(bounds) - 1)
        bounds = np.append(0, bounds[groups + 1])
        groups[0] = layout.count_group_members()[: groups[0] + 1].argmax()
        columns = np.append(layout.find_columns(items), len(self.items) + groups)
        state = self._replace(
            items=items,
            group_bounds=bounds,
            popularity=self.popularity.take(columns),
            earlier_features=self.earlier_features.take(columns, 1),
            earlier_terms=self.earlier_terms.take(columns, 1),
        )
        return state, columns

    def compute_cumulative_shares(self) -> Array:
        """Return the sum of p̂ over the items of each column and of those before it."""
        return self.layout.sum_by_column(self.popularity).cumsum()

    def gather_features(self, columns: Array) -> Array:
        """Return round × column: the encoded p̂ of this round and of each earlier one."""
        current = growth_network.encode_shares(self.popularity[columns], self.item_count)
        return np.concatenate([current[None], self.earlier_features.take(columns, 1)])
