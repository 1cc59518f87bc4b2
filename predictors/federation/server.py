"""A cell's server, which maintains the popularity p̂ and the model from sums of uploads."""

import math
from collections.abc import Mapping
from typing import Any, override

import numpy as np
from scipy import sparse

import edgesim
from edgesim.common.arrays import Array, sort_distinct
from edgesim.predictors.federation import growth_network, messages
from edgesim.predictors.federation.averager import ModelAverager
from edgesim.predictors.federation.decayed_counts import SharedCounts
from edgesim.predictors.federation.messages import Broadcast
from edgesim.predictors.federation.tuner import WeightTuner

MAX_AUTO_MIXING = 0.9
# With `mixing: auto`, a new item's share of p̂ is at most that of this many requests.
ENTRY_REQUESTS = 0.5
_MIN_RELATIVE_SHARE = 1e-9  # Of the uniform share. Keeps p̂ positive and not subnormal.
_VOLUME_RETENTION = 0.5 ** (1 / 200)
# An item rejoins its group once its requests have decayed to this count, unless it is among the
# most popular: as many as `_RANKED_CAPACITIES` caches hold, and at least `_MIN_RANKED_ITEMS`.
_NEGLIGIBLE_REQUESTS = 0.01
_RANKED_CAPACITIES, _MIN_RANKED_ITEMS = 4, 1024


class PopularityServer(edgesim.Server):
    def __init__(
        self,
        context: edgesim.Context,
        model: Array,
        *,
        mixing: float | None,
        window: int,
        averager: ModelAverager | None,
        is_clipped: bool,
        total_counts: SharedCounts,
    ) -> None:
        self._context, self._fixed_mixing, self._is_clipped = context, mixing, is_clipped
        self._averager = averager
        self._state = Broadcast(
            model=model,
            preconditioner=np.zeros((len(model), len(model))),
            items=np.zeros(0, np.int32),
            group_bounds=np.zeros(1, np.int64),
            popularity=np.zeros(0),
            mixing=mixing or MAX_AUTO_MIXING,
            max_entry_share=1.0,
            round_index=0,
            earlier_rounds=np.full(window, -1),
            earlier_mixing=np.zeros(window),
            earlier_features=np.zeros((window, 0), np.float32),
            earlier_terms=np.zeros((2, 0), np.float32),
        )
        self._tuner = WeightTuner(context.cells, total_counts)
        self._history_item_count = 1  # The catalogue's size at the last update of p̂.
        self._last_sum_index = -1
        # p̂ before it is made positive. Noise averages out only if its negative values are kept.
        self._signed_popularity = np.zeros(0)
        # The decayed counts behind p̂: of rounds, and of this cell's and all cells' requests.
        self._round_weight, self._request_weights = 0.0, np.zeros(2)
        self._size_totals = np.zeros(2)  # The sum of encoded sizes, and their count.
        self._volume, self._period_weight, self._last_index = 0.0, 0.0, -1

    def broadcast(self) -> dict[str, Any]:
        return self._state._asdict()

    @override
    def count_broadcast_numbers(self, broadcast: Mapping[str, Array]) -> int:
        """Count a value per item and no layout, since groups only save the simulator's memory."""
        state = self._state
        arrays = (
            state.items,
            state.group_bounds,
            state.popularity,
            state.earlier_features,
            state.earlier_terms,
        )
        history_row_count = len(state.earlier_features) + len(state.earlier_terms)
        dense_count = state.item_count + history_row_count * self._history_item_count
        return super().count_broadcast_numbers(broadcast) + dense_count - sum(map(np.size, arrays))

    def aggregate(
        self, index: int, sizes: Array, own: edgesim.Sums | None, everyone: edgesim.Sums | None
    ) -> None:
        self._state = self._state.extend_catalogue(len(sizes))
        cell_requests = self._count_requests(own) if own else 0.0
        if (total := everyone or own) and len(sizes):
            request_counts = np.array([cell_requests, self._count_requests(total)])
            cell_sum = own.arrays["preference"] if own else np.zeros(len(sizes))
            self._size_totals += total.arrays["model"][-2:]
            self._update_popularity(index, cell_sum, total.arrays["preference"], request_counts)
            self._update_model(total, self._context.cells if everyone else 1)
        self._state = self._state._replace(round_index=index + 1)
        decay = _VOLUME_RETENTION ** (index - self._last_index)
        self._volume = decay * self._volume + cell_requests
        self._period_weight = decay * self._period_weight + (1 - decay) / (1 - _VOLUME_RETENTION)
        self._last_index = index

    def predict(self) -> sparse.csr_array:
        """Return p̂ in requests, without the grouped items that are too unpopular to be cached."""
        state, layout = self._state, self._state.layout
        if self._last_sum_index < 0:  # The initial uniform p̂ must not cause prefetches.
            return sparse.csr_array((1, state.item_count))
        items = state.items
        shares, group_shares = state.popularity[: len(items)], state.popularity[len(items) :]
        missing_count = self._count_ranked_items() - np.count_nonzero(shares > group_shares.max())
        if missing_count > 0:
            members = layout.list_members(np.argsort(-group_shares), int(missing_count))
            items = np.sort(np.append(items, members))
            shares = state.popularity.take(layout.find_columns(items))
        # A cell that has had no cohort yet still ranks items, by the other cells' requests.
        expected = shares * max(self._volume / self._period_weight, 1e-3)
        offsets = np.array([0, len(items)], np.int32)
        return sparse.csr_array((expected, items, offsets), (1, state.item_count))

    def _count_requests(self, sums: edgesim.Sums) -> float:
        """Return Σ n_k. With clipping it is estimated, since each table is scaled separately."""
        if self._is_clipped:
            return max(float(sums.arrays["preference"].sum()), sums.members / 2)
        return float(sums.arrays["model"][-1])

    def _estimate_capacity_items(self) -> int:
        """Return the approximate capacity of the cache in items."""
        if self._context.counts_items:
            return self._context.capacity
        size = messages.decode_size(self._size_totals[0] / max(self._size_totals[1], 1))
        return math.ceil(self._context.capacity / max(size, 1))

    def _count_ranked_items(self) -> int:
        count = max(_RANKED_CAPACITIES * self._estimate_capacity_items(), _MIN_RANKED_ITEMS)
        return min(count, self._state.item_count)

    def _select_items(
        self, requested_items: Array, request_share: float
    ) -> tuple[Broadcast, Array]:
        """Return the state with columns for `requested_items` and the items that still need one.

        Also return each column's previous p̂. `request_share` is the share of one new request.
        """
        state, previous = self._state, self._state.popularity
        if self._is_clipped:
            previous = np.append(self._signed_popularity, previous[len(self._signed_popularity) :])
        items, ranked_count = state.items, self._count_ranked_items()
        if len(items) > ranked_count:
            shares, group_shares = previous[: len(items)], previous[len(items) :]
            group_sizes = np.diff(items.searchsorted(state.group_bounds.astype(np.int32)))
            is_kept = (
                abs(shares - group_shares.repeat(group_sizes))
                > _NEGLIGIBLE_REQUESTS * request_share
            )
            items = items[is_kept | (shares > np.partition(shares, -ranked_count)[-ranked_count])]
        state, columns = state.select_items(sort_distinct(np.append(items, requested_items)))
        return state, previous.take(columns)

    def _update_popularity(
        self, round_index: int, cell_sum: Array, total_sum: Array, request_counts: Array
    ) -> None:
        """Decode the sums of the devices' predictions: p̂ becomes Σ v_k ŵ_k.

        The sums, and the two `request_counts`, are those of this cell and of all cells.
        """
        tuner, elapsed = self._tuner, round_index - self._last_sum_index
        self._last_sum_index = round_index
        requested_items = np.flatnonzero((cell_sum != 0) | (total_sum != 0)).astype(np.int32)
        sums = np.array([cell_sum.take(requested_items), total_sum.take(requested_items)])
        tuner.record_round(elapsed, requested_items, sums, self._estimate_capacity_items())
        decay = math.exp(tuner.log_decay * elapsed)
        self._round_weight = decay * self._round_weight + 1
        self._request_weights = decay * self._request_weights + request_counts
        blend = np.array([1 - tuner.pooling, tuner.pooling])
        request_count, request_weight = blend @ request_counts, blend @ self._request_weights
        if not request_count:
            return
        # Devices assume an average round, so an automatic a is corrected for the actual volume.
        mixing = self._fixed_mixing or min(request_count / request_weight, MAX_AUTO_MIXING)
        state, previous = self._select_items(requested_items, mixing / request_count)
        preference_term, popularity_term = np.zeros(len(previous)), (1 - mixing) * previous
        preference_term[state.items.searchsorted(requested_items)] = (
            blend * mixing / request_count @ sums
        )
        self._history_item_count = item_count = len(cell_sum)
        current_features = growth_network.encode_shares(state.popularity, item_count)
        features = np.concatenate([current_features[None], state.earlier_features[:-1]])
        growth = growth_network.predict_growth(state.model, features, state.mixing)
        popularity = preference_term * growth[0]
        popularity += popularity_term * growth[1]
        # Normalisation does not bound the share of a group without members.
        popularity[len(state.items) :] *= state.layout.count_group_members() > 0
        if self._is_clipped:
            self._signed_popularity = popularity.copy()
        # Rounding and noise can make a sum negative.
        np.maximum(popularity, _MIN_RELATIVE_SHARE / item_count, out=popularity)
        popularity *= 1 / state.layout.sum_by_column(popularity).sum()
        terms = np.array([preference_term, popularity_term], np.float32)
        np.maximum(terms, 0, out=terms)
        next_mixing = 1 / (math.exp(tuner.log_decay) * self._round_weight + 1)
        self._state = state._replace(
            popularity=popularity,
            mixing=self._fixed_mixing or min(next_mixing, MAX_AUTO_MIXING),
            max_entry_share=1.0 if self._fixed_mixing else ENTRY_REQUESTS / request_weight,
            earlier_rounds=np.append(state.round_index, state.earlier_rounds[:-1]),
            earlier_mixing=np.append(state.mixing, state.earlier_mixing[:-1]),
            earlier_features=features,
            earlier_terms=terms,
        )

    def _update_model(self, sums: edgesim.Sums, cohort_count: int) -> None:
        if not self._averager:
            return
        model = self._averager.average_models(self._state.model, sums, cohort_count)
        state = self._state._replace(model=model)
        self._state = state._replace(preconditioner=self._averager.update_preconditioner(state))
