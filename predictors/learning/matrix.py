"""The feature-based popularity matrix, and the losses that fit an estimator to it."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.backend import DeviceArray
from edgesim.predictors.learning.operations import apply_sigmoid
from edgesim.predictors.learning.parameters import Backward, ParameterStore

type Loss = Literal["request", "ranking", "rating"]

MAX_ID_COLUMNS = 3  # The one-hot inputs of one side, such as the user, the cell and the hour.
_MIN_LOGIT = -40  # Relative to the highest. Smaller probabilities would lead to subnormal numbers.


class SideFeatures(NamedTuple):
    """An estimator's inputs for one side of the matrix, with a row per user or per item."""

    ids: Array  # A column per one-hot input. 0 means unknown.
    tokens: Array
    numbers: Array  # Autoencoder codes or quantiles, in [0, 1].
    global_features: Array  # SVDFeature's γ, such as an item's recent demand.

    def take(self, rows: Array) -> SideFeatures:
        return SideFeatures(*(part.take(rows, 0) for part in self))


class PopularityMatrix(NamedTuple):
    """A sparse users × items matrix, with the features of both sides.

    Attributes:
        users: The features of each row.
        items: The features of each column.
        rows: Each entry's index in `users`.
        columns: Each entry's index in `items`.
        popularity: Each entry's rating or request count.
        item_weights: For each of `items`, the inverse of the probability that it was sampled.
    """

    users: SideFeatures
    items: SideFeatures
    rows: Array
    columns: Array
    popularity: Array
    item_weights: Array

    def select_entries(self, entries: Array) -> PopularityMatrix:
        """Return the matrix with only `entries`, which are indices or a mask."""
        return self._replace(
            rows=self.rows[entries],
            columns=self.columns[entries],
            popularity=self.popularity[entries],
        )

    def restrict_items(self, draws: Array, probabilities: Array) -> PopularityMatrix:
        """Return the matrix with only its entries' items and the random `draws`."""
        items, columns, item_weights = build_item_sample(self.columns, draws, probabilities)
        return self._replace(
            items=self.items.take(items), columns=columns, item_weights=item_weights
        )


def build_item_sample(
    requested: Array, draws: Array, probabilities: Array
) -> tuple[Array, Array, Array]:
    """Return the distinct items, the index in them of each of `requested`, and their weights.

    `draws` were drawn with replacement by `probabilities`. A weighted sum over the returned items
    is an unbiased (Horvitz-Thompson) estimate of the sum over the catalogue.
    """
    items, indices = np.unique(np.concatenate([requested, draws]), return_inverse=True)
    weights = 1 / (1 - (1 - probabilities[items]) ** max(len(draws), 1))
    weights[indices[: len(requested)]] = 1
    return items, indices[: len(requested)], weights


class PairEstimator(ABC):
    """Scores a (user, item) pair from one vector for each."""

    parameters: ParameterStore

    @abstractmethod
    def encode_users(self, users: SideFeatures) -> tuple[DeviceArray, Backward]: ...

    @abstractmethod
    def encode_items(self, items: SideFeatures) -> tuple[DeviceArray, Backward]: ...

    @abstractmethod
    def score_grid(
        self, users: DeviceArray, items: DeviceArray
    ) -> tuple[DeviceArray, Backward[tuple[DeviceArray, DeviceArray]]]:
        """Return each user's score for each item. `Backward` returns the arguments' gradients."""

    @abstractmethod
    def score_pairs(self, users: DeviceArray, items: DeviceArray) -> DeviceArray:
        """Return the score of each user for the item in the same row."""

    def train_batch(self, matrix: PopularityMatrix, loss: Loss) -> DeviceArray:
        """Take a step on the sum of `loss` over the entries of `matrix`, and return that sum.

        With s the user's scores, i the entry's item, y its popularity and w the item weights:

            request: −y·log(w_i·exp(s_i) / Σ_j w_j·exp(s_j))
            ranking: y·Σ_j w_j·softplus(s_j − s_i) / Σ_j w_j
        """
        xp, to_device = self.parameters.backend.xp, self.parameters.backend.to_device
        with self.parameters.enable_training():
            users, update_users = self.encode_users(matrix.users.take(matrix.rows))
            items, update_items = self.encode_items(matrix.items)
            scores, backpropagate = self.score_grid(users, items)
        popularity, weights = to_device(matrix.popularity), to_device(matrix.item_weights)
        entries = to_device(np.arange(len(scores))), to_device(matrix.columns)
        if loss == "request":
            logits = scores + xp.log(weights)
            logits = logits - xp.amax(logits, 1)[:, None]
            odds = xp.exp(logits.clip(_MIN_LOGIT))
            totals = odds.sum(1)
            losses = xp.log(totals) - logits[entries]
            gradient = odds * (popularity / totals)[:, None]
            gradient[entries] -= popularity
        else:
            margins, shares = scores - scores[entries][:, None], weights / weights.sum()
            losses = (margins.clip(0) + xp.log1p(xp.exp(-abs(margins)))) @ shares
            gradient = apply_sigmoid(margins) * shares * popularity[:, None]
            gradient[entries] -= gradient.sum(1)
        grad_users, grad_items = backpropagate(gradient)
        update_users(grad_users)
        update_items(grad_items)
        return losses @ popularity
