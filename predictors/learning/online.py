"""The base class of predictors that train a (user, item) estimator on each finished period."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse, special

import edgesim
from edgesim.common.arrays import Array, pad_array, sort_distinct
from edgesim.common.errors import ErrorCode, InputError
from edgesim.plugins.api.devices import DeviceName
from edgesim.plugins.api.pseudonyms import create_salt, hash_value
from edgesim.predictors.backend import create_backend
from edgesim.predictors.learning.demand import RecentDemand, compute_global_features
from edgesim.predictors.learning.features import EncodedRoster, EncodedRows, FeaturePipeline
from edgesim.predictors.learning.matrix import (
    Loss,
    PairEstimator,
    PopularityMatrix,
    SideFeatures,
    build_item_sample,
)
from edgesim.predictors.learning.parameters import ParameterStore
from edgesim.predictors.learning.recent_requests import RecentRequests, RequestFeatures

type FactorCount = Annotated[int, Field(ge=1, le=1024)]
type LearningRateScale = Annotated[float, Field(ge=0, le=100)]

_MAX_TRAINING_REQUESTS = 8192  # A period with more requests is sampled.
_MAX_RECORDED_LOSSES = 100_000  # So that a long run stays within the limit of `record`.
_BATCH_SIZE = 128
_NEGATIVE_DRAWS = 256  # Per batch.
_UNIFORM_DRAW_SHARE = 0.3  # The other draws follow the predicted popularity.
_ANONYMOUS_SHARE = 0.15  # The share of training examples whose user is masked.
_MIN_CANDIDATES = 2048
_RANDOM_CANDIDATES = 256
_SCORING_BLOCK_SIZE = 2048  # In items.
_RETENTION = 0.5 ** (1 / 30)  # Per period, of the mixture weights and the cells' volumes.
_NON_CONTEXT_COLUMNS = {"time", "user", "cell", "item", "rating"}


class _IdRows:
    """Maps user or item ids to parameter rows by their hashes, which a saved model stores."""

    def __init__(self, salt: str, id_hashes: Sequence[int] = ()) -> None:
        self._salt = salt
        self.rows_by_hash = {id_hash: row for row, id_hash in enumerate(id_hashes, 1)}
        self.rows = np.zeros(0, np.int64)  # By index in the roster.

    def assign_rows(self, roster: edgesim.Roster) -> None:
        known = self.rows_by_hash
        if new_ids := roster.ids[len(self.rows) :].tolist():
            hashes = (hash_value(self._salt, new_id) for new_id in new_ids)
            rows = [known.setdefault(id_hash, len(known) + 1) for id_hash in hashes]
            self.rows = np.append(self.rows, rows)


def _migrate_version_1(side: Any) -> dict[str, Any]:
    """Hash the clear text in the description of a version 1 model's users or items."""
    salt, (fields, numeric_fields, tokens, row_count) = create_salt(), side["vocabulary"]
    return {
        "salt": salt,
        "fields": [hash_value(salt, name) for name in fields],
        "numeric_fields": [hash_value(salt, name) for name in numeric_fields],
        "tokens": [(field, hash_value(salt, token)) for field, token in tokens],
        "row_count": row_count,
        "ids": [hash_value(salt, name) for name in side["ids"]],
    }


def _mask_users(users: SideFeatures, is_masked: Array) -> SideFeatures:
    """Return `users` with an anonymous user in the rows where `is_masked` is true."""
    is_kept = ~is_masked[:, None]
    numbers = np.where(is_kept, users.numbers, 0.5)
    return SideFeatures(users.ids * is_kept, users.tokens * is_kept, numbers, users.global_features)


class OnlinePredictor(edgesim.Predictor):
    """Trains the estimator that a subclass creates, and turns its scores into predictions.

    With p(i | u) the softmax of user u's scores over the candidate items:

        prediction_ci = V_c·(m·Σ_k s_ck·p(i | centroid_k) + (1 − m)·p(i | anonymous user))

    V_c is the mean request count of cell c, and s_ck the share of its recent requests in user
    cluster k. The mixture weight m is estimated by online EM.
    """

    skips_empty_periods = True
    needs: tuple[str, ...] = ("features",)
    loss: Loss = "request"
    settings: dict[str, Any]  # Stored in a saved model, and compared when it is loaded.

    def __init__(self, learning_rate_scale: float, device: DeviceName) -> None:
        create_backend(device)  # Raises InputError before any run if it is not available.
        self.learning_rate_scale, self.device = learning_rate_scale, device

    @abstractmethod
    def create_estimator(self) -> PairEstimator:
        """Return the estimator, with its tables in `self.parameters`."""

    def compute_user_inputs(self, rows: EncodedRows) -> tuple[Array, Array]:
        """Return the estimator's tokens and numbers for the users' `rows`."""
        return rows.tokens, self.user_pipeline.scaler.transform(rows.numbers)

    def compute_item_inputs(self, items: Array, log_demand: Array) -> tuple[Array, Array]:  # noqa: ARG002
        """Return the estimator's tokens and numbers for `items`."""
        rows = EncodedRows.create_empty(len(items))
        if "features" in self.needs:
            rows = self.catalogue.rows.take(items)
        return rows.tokens, self.item_pipeline.scaler.transform(rows.numbers)

    def train_encoders(
        self, requests: RequestFeatures, changed_items: Array, log_demand: Array
    ) -> None:
        """Train what precedes the estimator. `log_demand` is that of the requested items."""

    def start(self) -> None:
        rng, cell_count = self.context.rng, self.context.cells
        self.parameters = ParameterStore(rng, self.device, self.learning_rate_scale)
        self.user_pipeline, self.item_pipeline = FeaturePipeline(rng), FeaturePipeline(rng)
        self.catalogue = EncodedRoster(self.item_pipeline)
        self.estimator = self.create_estimator()
        self._user_ids = _IdRows(self.user_pipeline.salt)
        self._item_ids = _IdRows(self.item_pipeline.salt)
        self._demand = RecentDemand(self.context.period)
        self._recent = RecentRequests(cell_count, rng)
        self._item_shares = np.zeros(0)  # Of all requests, as of each item's latest scoring.
        self._candidates = np.zeros(0, np.int64)
        # The mixture's two components, as shares of the candidates, and the requests of each.
        self._cell_shares, self._anonymous_shares = np.zeros((cell_count, 0)), np.zeros(0)
        self._component_counts = np.ones(2)
        # The decayed sums of each cell's requests, and of the number of periods.
        self._volumes, self._period_weight = np.zeros(cell_count), 0.0
        self._next_period_index = self._trained_period_count = 0

    def observe(self, period: edgesim.Period) -> None:
        table, known_count = period.requests, len(self._item_shares)
        items, cells = table["item"].to_numpy(), table["cell"].to_numpy()
        self._user_ids.assign_rows(period.users)
        self._update_mixture(period, cells, items)
        sample = np.sort(self.context.rng.permutation(len(items))[:_MAX_TRAINING_REQUESTS])
        with self.parameters.backend.compute_reproducibly():
            requests = self._encode_requests(period, table.iloc[sample])
            known_items = items[sample][items[sample] < known_count]
            log_demand = self._demand.compute_log_demand(known_items, period.index)
            popularity = np.asarray(
                table["rating"] if self.loss == "rating" else np.ones(len(items))
            )
            self._train_estimator(requests, items[sample], popularity[sample], period.index)
            requested_items, counts = np.unique(items, return_counts=True)
            self._demand.add_period(period, requested_items, counts)
            self._item_ids.assign_rows(period.catalogue)
            self._recent.add_requests(requests)
            self._next_period_index = period.index + 1
            changed_items = np.arange(known_count, len(period.catalogue))
            if "features" in self.needs:
                changed_items = self.catalogue.encode_changes(period.catalogue)
            self.train_encoders(requests, changed_items, log_demand)
            required_items = np.concatenate([requested_items, changed_items])
            self._score_candidates(self._select_candidates(period.catalogue, required_items))

    def predict(self) -> Any:
        weight = self._component_counts[0] / self._component_counts.sum()
        shares = weight * self._cell_shares + (1 - weight) * self._anonymous_shares
        expected = shares * (self._volumes / self._period_weight)[:, None]
        cell_count, candidate_count = expected.shape
        structure = (
            np.tile(self._candidates, cell_count),
            np.arange(cell_count + 1) * candidate_count,
        )
        return sparse.csr_array(
            (expected.ravel(), *structure), (cell_count, len(self._item_shares))
        )

    def score_requests(self, period: edgesim.Period, table: pd.DataFrame) -> Array:
        """Return the score of each row of `table`, before `period` is observed.

        `table` has the columns of `period.requests`, and only items that are already known.
        """
        self._user_ids.assign_rows(period.users)
        requests, estimator = self._encode_requests(period, table, learn=False), self.estimator
        with self.parameters.backend.compute_reproducibly():
            users, _ = estimator.encode_users(self._build_user_side(requests))
            side = self._build_item_side(table["item"].to_numpy(), period.index)
            items, _ = estimator.encode_items(side)
            return self.parameters.backend.to_host(estimator.score_pairs(users, items))

    def _encode_requests(
        self, period: edgesim.Period, table: pd.DataFrame, learn: bool = True
    ) -> RequestFeatures:
        users, encoded = table["user"].to_numpy(), EncodedRows.create_empty(len(table))
        if "features" in self.needs and len(table):
            features = period.users.get_feature_columns(users)
            for name in sorted(set(table.columns) - _NON_CONTEXT_COLUMNS):
                # Saved models store the hash of this column name.
                features[f"request's {name}"] = table[name].to_numpy()
            encoded = self.user_pipeline.encode_columns(features, len(table), learn=learn)
        return RequestFeatures(users, table["cell"].to_numpy(), table["time"].to_numpy(), encoded)

    def _build_user_side(self, requests: RequestFeatures) -> SideFeatures:
        hours = (self.context.epoch + requests.times_s) // 3600 % 24
        ids = np.column_stack([self._user_ids.rows[requests.users], requests.cells + 1, hours + 1])
        tokens, numbers = self.compute_user_inputs(requests.features)
        return SideFeatures(ids.astype(np.int64), tokens, numbers, numbers[:, :0])

    def _build_item_side(self, items: Array, period_index: int) -> SideFeatures:
        log_demand = self._demand.compute_log_demand(items, period_index)
        tokens, numbers = self.compute_item_inputs(items, log_demand)
        ids = self._item_ids.rows[items, None]
        return SideFeatures(ids, tokens, numbers, compute_global_features(log_demand))

    def _train_estimator(
        self, requests: RequestFeatures, items: Array, popularity: Array, period_index: int
    ) -> None:
        """Take one pass over `requests`, with the items' features as of the period's start."""
        rng, known_count, shares = self.context.rng, len(self._item_shares), self._item_shares
        usable = rng.permutation(np.flatnonzero((items < known_count) & ~np.isnan(popularity)))
        if not len(usable):
            return
        probabilities = (1 - _UNIFORM_DRAW_SHARE) * shares / shares.sum()
        probabilities += _UNIFORM_DRAW_SHARE / known_count
        batches = np.array_split(usable, -(-len(usable) // _BATCH_SIZE))
        all_draws = rng.choice(known_count, (len(batches), _NEGATIVE_DRAWS), p=probabilities)
        # The estimator's inputs do not change during these steps, so each is encoded once.
        user_side = self._build_user_side(requests)
        distinct_items = sort_distinct(np.append(items[usable], all_draws))
        item_side = self._build_item_side(distinct_items, period_index)
        losses = []
        for batch, draws in zip(batches, all_draws, strict=True):
            sampled, columns, item_weights = build_item_sample(items[batch], draws, probabilities)
            users = _mask_users(user_side.take(batch), rng.random(len(batch)) < _ANONYMOUS_SHARE)
            batch_items = item_side.take(distinct_items.searchsorted(sampled))
            entries = np.arange(len(batch)), columns, popularity[batch]
            matrix = PopularityMatrix(users, batch_items, *entries, item_weights)
            losses.append(self.estimator.train_batch(matrix, self.loss))
        self._trained_period_count += 1
        if self._trained_period_count <= _MAX_RECORDED_LOSSES:
            self.context.record("loss", sum(losses) / len(usable))

    def _update_mixture(self, period: edgesim.Period, cells: Array, items: Array) -> None:
        """Take an EM step for the mixture weight, and update each cell's volume."""
        indices = self._candidates.searchsorted(items)
        is_candidate = np.append(self._candidates, -1)[indices] == items
        counts, indices = self._component_counts, indices[is_candidate]
        cell_terms = counts[0] * self._cell_shares[cells[is_candidate], indices]
        posteriors = cell_terms / (cell_terms + counts[1] * self._anonymous_shares[indices] + 1e-30)
        if len(posteriors):
            counts = _RETENTION * counts + [posteriors.sum(), (1 - posteriors).sum()]
            self._component_counts = np.maximum(counts, 0.02 * counts.sum())
        decay = _RETENTION ** (period.index + 1 - self._next_period_index)
        counted_cells = cells[is_candidate] if len(self._candidates) else cells
        self._volumes = decay * self._volumes + np.bincount(counted_cells, minlength=period.cells)
        self._period_weight = decay * self._period_weight + (1 - decay) / (1 - _RETENTION)

    def _select_candidates(self, catalogue: edgesim.Catalogue, required_items: Array) -> Array:
        """Return the items with the best earlier scores, `required_items` and a random sample."""
        item_count, context = len(catalogue), self.context
        self._item_shares = pad_array(self._item_shares, [item_count])
        sizes = 1 if context.counts_items else np.maximum(catalogue.sizes, 1)
        mean_size = int(np.mean(sizes) if item_count else 1)
        best_count = max(_MIN_CANDIDATES, 4 * context.capacity // mean_size)
        if item_count <= best_count:
            return np.arange(item_count)
        best = np.argpartition(-self._item_shares / sizes, best_count)[:best_count]
        random_items = context.rng.integers(item_count, size=_RANDOM_CANDIDATES)
        return sort_distinct(np.concatenate([best, required_items, random_items]))

    def _score_candidates(self, items: Array) -> None:
        requests = self._recent.requests
        if not len(requests.users) or not len(items):
            self._item_shares += 1e-9
            return
        period_s, period_index = self.context.period, self._next_period_index
        # The recent requests are moved into the next period, for its hours of the day.
        requests = requests._replace(times_s=period_index * period_s + requests.times_s % period_s)
        # An additional last row becomes the anonymous user.
        rows = np.append(np.arange(len(requests.users)), 0)
        is_last = np.arange(len(rows)) == len(rows) - 1
        user_side = _mask_users(self._build_user_side(requests.take(rows)), is_last)
        estimator, backend = self.estimator, self.parameters.backend
        vectors = backend.to_host(estimator.encode_users(user_side)[0])
        centroids, cluster_shares = self._recent.cluster_users(vectors[:-1])
        users = backend.to_device(np.vstack([centroids, vectors[-1]]))
        # Blocks stay in the processor's cache, and a whole catalogue can be new at once.
        blocks = np.array_split(items, -(-len(items) // _SCORING_BLOCK_SIZE))
        sides = (self._build_item_side(block, period_index) for block in blocks)
        scores = [estimator.score_grid(users, estimator.encode_items(side)[0])[0] for side in sides]
        shares = special.softmax(np.hstack([*map(backend.to_host, scores)]), axis=1)
        self._candidates = items
        self._cell_shares, self._anonymous_shares = cluster_shares @ shares[:-1], shares[-1]
        self._item_shares[items] = (self._cell_shares.mean(axis=0) + shares[-1]) / 2 + 1e-12

    def export(self) -> tuple[dict[str, Array], Any]:
        arrays, description = self.parameters.export_arrays(), {"settings": self.settings}
        for name, pipeline, ids in self._list_sides():
            arrays[f"{name}.sample"], vocabulary = pipeline.export_state()
            description[name] = {**vocabulary, "ids": list(ids.rows_by_hash)}
        return arrays, description

    def restore(self, arrays: dict[str, Array], description: Any) -> None:
        if description["settings"] != self.settings:
            raise InputError(
                f"the model in load was saved with the settings {description['settings']}, and "
                f"this policy has {self.settings}. Use the saved settings",
                ErrorCode.CONFLICTING_SETTINGS,
                key="load",
            )
        self.parameters.restore_arrays(arrays)
        ids = []
        for name, pipeline, _ in self._list_sides():
            side = description[name]
            side = side if "salt" in side else _migrate_version_1(side)
            pipeline.restore_state(arrays[f"{name}.sample"], side)
            ids.append(_IdRows(side["salt"], side["ids"]))
        self._user_ids, self._item_ids = ids

    def _list_sides(self) -> list[tuple[str, FeaturePipeline, _IdRows]]:
        return [
            ("users", self.user_pipeline, self._user_ids),
            ("items", self.item_pipeline, self._item_ids),
        ]
