"""The latest requests, as a sample of each cell's users that is weighted by their activity."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import unsigned
from edgesim.predictors.jit import compiled
from edgesim.predictors.learning.features import EncodedRows

_CLUSTER_COUNT = 32
_MIN_WINDOW, _WINDOW_PER_CELL, _MAX_WINDOW = 4096, 256, 65_536  # In requests.
_PRIOR_REQUESTS = 8  # The weight of all cells' cluster shares in one cell's.


class RequestFeatures(NamedTuple):
    """The user side of some requests, with a row per request."""

    users: Array
    cells: Array
    times_s: Array
    features: EncodedRows  # The user's features and the request's context.

    def take(self, rows: Array | slice) -> RequestFeatures:
        return RequestFeatures(
            self.users[rows], self.cells[rows], self.times_s[rows], self.features.take(rows)
        )


@compiled
def _assign_clusters(vectors: Array, products: Array, offsets: Array, sums: Array) -> Array:
    """Return each vector's nearest centroid, and add the vector to that row of `sums`.

    `products` is centroids × vectors, and `offsets` is half of each centroid's squared norm.
    """
    labels, best = np.zeros(len(vectors), np.int32), np.full(len(vectors), -np.inf, np.float32)
    for cluster in range(len(products)):
        offset = offsets[cluster]
        for row in range(len(vectors)):
            score = products[cluster, row] - offset
            labels[row] = cluster if score > best[row] else labels[row]
            best[row] = max(score, best[row])
    for row in range(len(vectors)):
        label = unsigned(labels[row])
        for column in range(vectors.shape[1]):
            sums[label, column] += vectors[row, column]
    return labels


class RecentRequests:
    """A sliding window over all cells' requests."""

    def __init__(self, cell_count: int, rng: np.random.Generator) -> None:
        self._cell_count, self._rng = cell_count, rng
        self._window = int(np.clip(_WINDOW_PER_CELL * cell_count, _MIN_WINDOW, _MAX_WINDOW))
        self.requests = RequestFeatures(
            np.zeros(0, int), np.zeros(0, int), np.zeros(0), EncodedRows.create_empty()
        )
        self._centroids: Array | None = None

    def add_requests(self, new: RequestFeatures) -> None:
        users, cells, times_s = map(np.concatenate, zip(self.requests[:3], new[:3], strict=True))
        features = self.requests.features.append_rows(new.features)
        combined = RequestFeatures(users, cells, times_s, features)
        self.requests = combined.take(slice(-self._window, None))

    def cluster_users(self, vectors: Array) -> tuple[Array, Array]:
        """Return the centroids of `vectors`, one row per request, and each cell's share of each.

        Two k-means iterations continue from the previous centroids.
        """
        row_count = len(vectors)
        random_rows = vectors[self._rng.integers(row_count, size=_CLUSTER_COUNT)]
        centroids = random_rows if self._centroids is None else self._centroids
        for _ in range(2):
            sums, offsets = np.zeros_like(centroids), np.square(centroids).sum(1) / 2
            labels = _assign_clusters(vectors, centroids @ vectors.T, offsets, sums)
            sizes = np.bincount(labels, minlength=_CLUSTER_COUNT).astype(np.float32)[:, None]
            centroids = np.where(sizes, sums / np.maximum(sizes, 1), random_rows)
        self._centroids = centroids
        keys = self.requests.cells * _CLUSTER_COUNT + labels
        counts = np.bincount(keys, minlength=self._cell_count * _CLUSTER_COUNT)
        smoothed = counts.reshape(-1, _CLUSTER_COUNT) + _PRIOR_REQUESTS * sizes.T / row_count
        return centroids, (smoothed / smoothed.sum(axis=1, keepdims=True)).astype(np.float32)
