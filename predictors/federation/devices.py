"""The devices: each trains on its preference-weighted popularity w, and uploads ŵ."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, override

import numpy as np
from scipy import sparse

import edgesim
from edgesim.common.arrays import Array, sort_distinct
from edgesim.plugins.api.federated import round_stochastically
from edgesim.predictors.federation import growth_network, messages
from edgesim.predictors.federation.messages import Broadcast
from edgesim.predictors.jit import compiled

DEFAULT_EPOCHS, DEFAULT_LEARNING_RATE = 2, 0.3
_ITEM_BITS = 32
_ITEM_MASK = (1 << _ITEM_BITS) - 1
_EXTRA_DRAW_COUNT = 3  # A device samples this many more items than it made requests.
_MAX_ODDS = 10.0  # Of a / (1 − a), which is infinite with `mixing: 1`.


class _Preferences(NamedTuple):
    """q_kf of one round, for each user k and item f with a request."""

    keys: Array = np.zeros(0, np.int64)  # user << _ITEM_BITS | item.
    values: Array = np.zeros(0)

    def select_users(self, users: Array) -> _Preferences:
        """Return the entries of `users`, which must be sorted and not empty."""
        key_users = self.keys >> _ITEM_BITS
        selected = users.take(users.searchsorted(key_users), mode="clip") == key_users
        return _Preferences(self.keys[selected], self.values[selected])


class _PairSample(NamedTuple):
    """(device, item) pairs, sorted by device: its requested items, and a sample of the others.

    A sum over a device's pairs with `weights` is an unbiased estimate of the sum over all items.
    """

    offsets: Array  # Device k owns the pairs `offsets[k]:offsets[k + 1]`.
    rows: Array
    items: Array
    columns: Array  # In the broadcast.
    weights: Array
    preference: Array  # q of this round.
    # Round × pair, from this round backwards: the encoded p̂, and the device's encoded w / (1 − a).
    # This round's row is p̂ in both, since q enters the prediction linearly.
    public_features: Array
    features: Array


@compiled
def _merge_draws(
    known: tuple[Array, Array], drawn: tuple[Array, Array], slots: Array, pairs: tuple[Array, ...]
) -> None:
    """Write to `pairs` each device's `known` items, and then its other distinct `drawn` items.

    `known` and `drawn` are items with each device's offsets in them. `pairs` is such a pair too,
    followed by each item's number of draws, which stays 0 for a known one. `slots` has any values,
    and is used for each item's latest index in `pairs`.
    """
    (known_items, known_offsets), (drawn_items, drawn_offsets) = known, drawn
    items, offsets, draw_counts = pairs
    count = 0
    for device in range(len(offsets) - 1):
        for index in range(known_offsets[device], known_offsets[device + 1]):
            items[count], slots[known_items[index]] = known_items[index], count
            count += 1
        first_drawn = count
        for index in range(drawn_offsets[device], drawn_offsets[device + 1]):
            item = drawn_items[index]
            if not (offsets[device] <= slots[item] < count and items[slots[item]] == item):
                items[count], slots[item] = item, count
                count += 1
            draw_counts[slots[item]] += slots[item] >= first_drawn
        offsets[device + 1] = count


class _CohortData:
    """The records of a cohort's devices in one round, and the broadcast that they received."""

    def __init__(
        self, cohort: edgesim.Cohort, state: Broadcast, history: Mapping[int, _Preferences]
    ) -> None:
        self.counts = counts = cohort.counts
        self.users, self.state = cohort.users, state
        self.rows = np.arange(len(self.users)).repeat(np.diff(counts.indptr))
        self.request_counts = np.bincount(self.rows, counts.data)
        keys = self.users[self.rows] << _ITEM_BITS | counts.indices
        self.preferences = [
            _Preferences(keys, counts.data / self.request_counts[self.rows]),
            *(
                history.get(round_index, _Preferences()).select_users(self.users)
                for round_index in state.earlier_rounds.tolist()
            ),
        ]
        self._cumulative = state.compute_cumulative_shares()
        self._draw_counts = self.request_counts.astype(np.int64) + _EXTRA_DRAW_COUNT
        # Every sample has the pairs with a request in this round or in an earlier one.
        keys = sort_distinct(np.concatenate([part.keys for part in self.preferences]))
        offsets = np.append(keys.searchsorted(self.users << _ITEM_BITS), len(keys))
        self._known_pairs = (keys & _ITEM_MASK).astype(np.int32), offsets
        self._known_preferences = np.zeros((len(self.preferences), len(keys)))
        for row, part in zip(self._known_preferences, self.preferences, strict=True):
            row[keys.searchsorted(part.keys)] = part.values
        odds = state.earlier_mixing / np.maximum(1 - state.earlier_mixing, 1 / _MAX_ODDS)
        columns = state.layout.find_columns(self._known_pairs[0])
        self._known_features = growth_network.add_shares(
            state.earlier_features.take(columns, 1),
            self._known_preferences[1:] * odds[:, None],
            state.item_count,
        )

    def draw_sample(self, rng: np.random.Generator) -> _PairSample:
        """Draw items in proportion to p̂, so that the cost depends on requests, not on items."""
        state, device_count = self.state, len(self.users)
        drawn_offsets = np.append(0, self._draw_counts.cumsum())
        drawn = state.layout.draw_items(self._cumulative, drawn_offsets[-1], rng)
        items, counts = np.zeros((2, len(drawn) + len(self._known_pairs[0])), np.int32)
        offsets, slots = np.zeros(device_count + 1, np.int64), np.empty(state.item_count, np.int32)
        _merge_draws(self._known_pairs, (drawn, drawn_offsets), slots, (items, offsets, counts))
        items, counts = items[: offsets[-1]], counts[: offsets[-1]]
        rows = np.arange(device_count).repeat(offsets[1:] - offsets[:-1])
        columns, known = state.layout.find_columns(items), (counts == 0).nonzero()[0]
        weights = counts / (self._draw_counts[rows] * state.popularity[columns])
        preference, public = np.zeros(len(items)), state.gather_features(columns)
        features = public.copy()
        weights[known], preference[known] = 1, self._known_preferences[0]
        features[1:, known] = self._known_features
        return _PairSample(offsets, rows, items, columns, weights, preference, public, features)

    def build_training_set(self, sample: _PairSample) -> growth_network.LocalExamples:
        """Return examples that map the earlier rounds' w to this round's."""
        state, columns = self.state, sample.columns
        labels = state.mixing * sample.preference + (1 - state.mixing) * state.popularity[columns]
        # The last round's q is the cell's, Σ v_k q_k. Trained on its own q, a device would learn
        # that it rarely repeats a request, and would drop the requests that others repeat.
        terms = state.earlier_terms.take(columns, 1)
        # As in a prediction, the first feature is p̂ without the device's q.
        features = np.concatenate([sample.public_features[1:2], sample.features[2:]])
        return growth_network.LocalExamples(sample.offsets, features, terms, labels, sample.weights)


class FederatedClients(edgesim.Clients):
    """All devices. Each trains its own copy of the broadcast model."""

    def __init__(
        self, initial_model: Array, epoch_count: int, learning_rate: float, rng: np.random.Generator
    ) -> None:
        self._initial_model, self._epoch_count, self._rng = initial_model, epoch_count, rng
        default_total = DEFAULT_EPOCHS * DEFAULT_LEARNING_RATE
        self._step_size = messages.LOCAL_STEP_SHARE * learning_rate / default_total
        self._history: dict[int, dict[int, _Preferences]] = defaultdict(dict)  # By cell and round.
        self._unconfirmed: dict[int, tuple[int, _Preferences]] = {}

    def update(self, cohort: edgesim.Cohort, broadcast: Mapping[str, Array]) -> dict[str, Any]:
        fields: dict[str, Any] = {
            name: value if value.ndim else value.item() for name, value in broadcast.items()
        }
        state = Broadcast(**fields).extend_catalogue(cohort.items)
        history = self._history[cohort.cell]
        for round_index in history.keys() - state.earlier_rounds.tolist():
            del history[round_index]
        data = _CohortData(cohort, state, history)
        self._unconfirmed[cohort.cell] = state.round_index, data.preferences[0]
        models = self._train_models(data)
        counts = cohort.counts
        sizes = counts.data * messages.encode_sizes(cohort.sizes[counts.indices])
        changes = messages.encode_models(models, state.model, self._initial_model)
        changes = changes * data.request_counts[:, None]
        model_table = np.column_stack([changes, np.bincount(data.rows, sizes), data.request_counts])
        return self._build_uploads(data, models, model_table)

    def delivered(self, cohort: edgesim.Cohort, arrived: Array) -> None:
        round_index, preferences = self._unconfirmed.pop(cohort.cell)
        if arrived.any():
            history = self._history[cohort.cell]
            history[round_index] = preferences.select_users(cohort.users[arrived])

    def _train_models(self, data: _CohortData) -> Array:
        """Return a row of parameters for each model that `_select_examples` has examples for."""
        state, examples = data.state, self._select_examples(data)
        step_matrix = self._step_size * state.preconditioner
        mixing = state.earlier_mixing[0]
        return growth_network.train_models(
            state.model, examples, mixing, self._epoch_count, step_matrix
        )

    def _select_examples(self, data: _CohortData) -> growth_network.LocalExamples:
        return data.build_training_set(data.draw_sample(self._rng))

    def _build_uploads(
        self, data: _CohortData, models: Array, model_table: Array
    ) -> dict[str, Any]:
        """Round both tables, since a fractional part would identify its device within a sum."""
        predictions = self._encode_predictions(data, models)
        predictions.data = round_stochastically(predictions.data, self._rng)
        return {"preference": predictions, "model": round_stochastically(model_table, self._rng)}

    def _encode_predictions(self, data: _CohortData, models: Array) -> sparse.csr_array:
        """Return each local model's ŵ in requests: u = n · (ŵ − g_p·(1 − a)·p̂) / (g_q·a).

        Here g is the broadcast model's growth for a device without history. The server knows g, a
        and p̂, so it can invert this, and rounding u to whole requests adds little noise to ŵ.
        """
        state, sample = data.state, data.draw_sample(self._rng)
        mixing, popularity = state.mixing, state.popularity[sample.columns]
        local = growth_network.predict_growth(models, sample.features[:-1], mixing, sample.offsets)
        reference = growth_network.predict_growth(state.model, sample.public_features[:-1], mixing)
        common = sample.weights * popularity * (1 - mixing) / mixing
        shares = (local[0] * sample.preference + (local[1] - reference[1]) * common) / reference[0]
        table = data.request_counts[sample.rows] * shares, sample.items, sample.offsets
        return sparse.csr_array(table, (len(data.users), state.item_count))


class CentralizedClients(FederatedClients):
    """Trains one model on a whole cohort's records, and does not round the uploads."""

    @override
    def _select_examples(self, data: _CohortData) -> growth_network.LocalExamples:
        sample = data.draw_sample(self._rng)
        examples = data.build_training_set(sample)
        shares = data.request_counts[sample.rows] / data.request_counts.sum()
        return examples._replace(offsets=sample.offsets[[0, -1]], weights=examples.weights * shares)

    @override
    def _build_uploads(
        self, data: _CohortData, models: Array, model_table: Array
    ) -> dict[str, Any]:
        return {"preference": data.counts, "model": model_table}
