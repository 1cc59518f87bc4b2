"""SVDFeature (Chen et al., JMLR, 2012)."""

from typing import Any, Self, override

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.backend import DeviceArray
from edgesim.predictors.learning.matrix import (
    MAX_ID_COLUMNS,
    Loss,
    PairEstimator,
    PopularityMatrix,
    SideFeatures,
)
from edgesim.predictors.learning.operations import build_token_matrix, multiply_sparse
from edgesim.predictors.learning.parameters import Backward, ParameterStore

_ID_WEIGHT_DECAY = 0.12
_OFFLINE_BATCH_SIZE = 1024
_OFFLINE_NEGATIVE_DRAWS = 256


class _SideEmbedding:
    """Maps one side's inputs to its latent factors, followed by its bias."""

    def __init__(
        self,
        parameters: ParameterStore,
        name: str,
        width: int,
        id_options: dict[str, Any],
        feature_options: dict[str, Any],
    ) -> None:
        self._parameters = parameters
        self._ids = [
            parameters.create_table(f"{name}.id{index}", width, **id_options)
            for index in range(MAX_ID_COLUMNS)
        ]
        self._tokens = parameters.create_table(f"{name}.tokens", width, **feature_options)
        self._numbers = parameters.create_table(f"{name}.numbers", width, **feature_options)

    def __call__(self, side: SideFeatures) -> tuple[DeviceArray, Backward]:
        centred = 2 * self._parameters.backend.to_device(side.numbers) - 1
        total = centred @ self._numbers.get_first_rows(side.numbers.shape[1])
        id_columns = list(zip(self._ids, side.ids.T, strict=False))
        for table, ids in id_columns:
            total += table.gather_rows(ids)
        if token_count := int(side.tokens.max(initial=-1)) + 1:
            tokens = build_token_matrix(side.tokens, 0.5)
            total += multiply_sparse(tokens, self._tokens.get_first_rows(token_count), len(total))

        def update_tables(gradient: DeviceArray) -> None:
            self._numbers.update_first_rows(centred.T @ gradient)
            for table, ids in id_columns:
                table.update_gathered_rows(ids, gradient)
            if token_count:
                grad_tokens = multiply_sparse(tokens.transpose(), gradient, token_count)
                self._tokens.update_first_rows(grad_tokens)

        return total, update_tables


class SVDFeature(PairEstimator):
    """Feature-based matrix factorisation.

        score = μ + b_g·γ + b_u·α + b_i·β + (Pα)·(Qβ)

    α joins the user's one-hots to its code or features, and β does so for the item. γ is the item's
    global features, which are also part of α. μ is the mean rating, the b are biases, and P and Q
    map to latent factors. The defaults suit `fit`, whose many epochs would otherwise overfit the
    features.

    Args:
        parameters: The store for its parameters. By default a new one, with seed 0.
        factors: The number of latent factors.
        item_rate: The AdaGrad learning rate of the items' one-hots.
        feature_rate: The AdaGrad learning rate of tokens and numbers.
        feature_decay: The weight decay of tokens and numbers, per batch.
    """

    def __init__(
        self,
        parameters: ParameterStore | None = None,
        factors: int = 64,
        item_rate: float = 0.1,
        feature_rate: float = 0.005,
        feature_decay: float = 20.0,
    ) -> None:
        self.parameters = parameters = parameters or ParameterStore()
        user_ids = {
            "learning_rate": 0.1,
            "weight_decay": _ID_WEIGHT_DECAY,
            "initial_deviation": 0.1,
        }
        item_ids = {"learning_rate": item_rate, "weight_decay": _ID_WEIGHT_DECAY}
        features = {
            "learning_rate": feature_rate,
            "weight_decay": feature_decay,
            "initial_deviation": 0.01,
        }
        self._user_embedding = _SideEmbedding(parameters, "users", factors + 1, user_ids, features)
        self._item_embedding = _SideEmbedding(parameters, "items", factors + 1, item_ids, features)
        self._global_weights = parameters.create_table("global", 1, 0.2)
        self._global_factors = parameters.create_table("signal_factors", factors + 1, 0.02)
        self._mean = 0.0

    def encode_users(self, users: SideFeatures) -> tuple[DeviceArray, Backward]:
        """Return each user's latent factors, its bias and a 1."""
        xp, (vectors, update_embedding) = self.parameters.backend.xp, self._user_embedding(users)
        encoded = xp.concat([vectors, xp.ones_like(vectors[:, :1])], 1)
        return encoded, lambda gradient: update_embedding(gradient[:, :-1])

    def encode_items(self, items: SideFeatures) -> tuple[DeviceArray, Backward]:
        """Return each item's latent factors, a 1 and its bias."""
        xp, (vectors, update_embedding) = self.parameters.backend.xp, self._item_embedding(items)
        features = self.parameters.backend.to_device(items.global_features)
        feature_count = features.shape[1]
        # γ is also in α, so that an item's features can lose weight as its demand becomes known.
        factors = features @ self._global_factors.get_first_rows(feature_count)
        interaction = xp.einsum("if,if->i", factors, vectors)
        # The first global feature is a baseline prediction, which the other terms correct.
        bias = features[:, :1].sum(1) + interaction + vectors[:, -1] + self._mean
        bias = bias[:, None] + features @ self._global_weights.get_first_rows(feature_count)

        def update_tables(gradient: DeviceArray) -> None:
            grad_bias = gradient[:, -1:]
            self._global_weights.update_first_rows(features.T @ grad_bias)
            self._global_factors.update_first_rows(features.T @ (grad_bias * vectors))
            update_embedding(xp.concat([gradient[:, :-2], grad_bias], 1) + grad_bias * factors)

        return xp.concat([vectors[:, :-1], xp.ones_like(bias), bias], 1), update_tables

    def score_grid(
        self, users: DeviceArray, items: DeviceArray
    ) -> tuple[DeviceArray, Backward[tuple[DeviceArray, DeviceArray]]]:
        return users @ items.T, lambda gradient: (gradient @ items, gradient.T @ users)

    def score_pairs(self, users: DeviceArray, items: DeviceArray) -> DeviceArray:
        return (users * items).sum(1)

    @override
    def train_batch(self, matrix: PopularityMatrix, loss: Loss) -> DeviceArray:
        """Also support the loss `rating`, which is (s_i − y)² / 2."""
        if loss != "rating":
            return super().train_batch(matrix, loss)
        with self.parameters.enable_training():
            users, update_users = self.encode_users(matrix.users.take(matrix.rows))
            items, update_items = self.encode_items(matrix.items.take(matrix.columns))
        ratings = self.parameters.backend.to_device(matrix.popularity)
        errors = self.score_pairs(users, items) - ratings
        update_users(errors[:, None] * items)
        update_items(errors[:, None] * users)
        return errors @ errors / 2

    def fit(self, matrix: PopularityMatrix, loss: Loss = "rating", epochs: int = 20) -> Self:
        """Train on the entries of `matrix` whose popularity is not NaN, and return this estimator.

        Args:
            matrix: The result of `popularity_matrix`.
            loss: `rating` (squared error), `request` (sampled softmax) or `ranking` (pairwise).
            epochs: The number of passes over the entries.
        """
        matrix = matrix.select_entries(~np.isnan(matrix.popularity))
        rng, item_count = self.parameters.rng, len(matrix.item_weights)
        self._mean = float(matrix.popularity.mean()) if loss == "rating" else 0.0
        batch_count = -(-len(matrix.rows) // _OFFLINE_BATCH_SIZE)
        probabilities = np.full(item_count, 1 / item_count)
        with self.parameters.backend.compute_reproducibly():
            for _ in range(epochs):
                for entries in np.array_split(rng.permutation(len(matrix.rows)), batch_count):
                    batch = matrix.select_entries(entries)
                    if loss != "rating":
                        draws = rng.integers(item_count, size=_OFFLINE_NEGATIVE_DRAWS)
                        batch = batch.restrict_items(draws, probabilities)
                    self.train_batch(batch, loss)
        return self

    def predict(self, matrix: PopularityMatrix) -> Array:
        """Return the score of each entry of `matrix`, without reading its popularity."""
        backend = self.parameters.backend
        users = self.encode_users(matrix.users)[0][backend.to_device(matrix.rows)]
        items = self.encode_items(matrix.items)[0][backend.to_device(matrix.columns)]
        return backend.to_host(self.score_pairs(users, items))
