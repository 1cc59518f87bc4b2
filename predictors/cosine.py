"""The predictor `cosine`."""

from typing import Any

import numpy as np
from scipy import sparse

import edgesim
from edgesim.common.arrays import pad_array
from edgesim.plugins.api.settings import PositiveDuration, validate_settings
from edgesim.predictors.learning.features import EncodedRoster, FeaturePipeline
from edgesim.predictors.pooling import validate_dense_size


class Cosine(edgesim.Predictor):
    """Content-based filtering: ranks items by cosine similarity to a cell's past requests.

    With v_i the unit-length feature vector of item i, and n_j the cell's decayed request count
    for item j:

        score_i = Σ_j n_j·(v_j · v_i)

    Scores are scaled to sum to the cell's mean requests per period. An item's age is ignored, and
    so is its demand except through that sum. It needs item features, and is limited to 100
    million cells × items.

    Args:
        half_life: The duration after which a request's weight has halved.
    """

    skips_empty_periods = True
    needs = ("features",)

    @validate_settings
    def __init__(self, half_life: PositiveDuration = "7 d") -> None:
        self.half_life_s = edgesim.seconds(half_life)

    def start(self) -> None:
        self._catalogue = EncodedRoster(FeaturePipeline(self.context.rng))
        self._counts = np.zeros((self.context.cells, 0))
        self._now_s = 0.0

    def observe(self, period: edgesim.Period) -> None:
        validate_dense_size("cosine", period.cells, len(period.catalogue))
        self._catalogue.encode_changes(period.catalogue)
        decay = 0.5 ** ((period.end - self._now_s) / self.half_life_s)
        self._counts = pad_array(decay * self._counts, period.counts.shape) + period.counts
        self._now_s = period.end

    def predict(self) -> Any:
        vectors = self._build_item_vectors()
        similarity = self._counts @ vectors @ vectors.T
        period_weight = np.expm1(-np.log(2) * self._now_s / self.half_life_s) / np.expm1(
            -np.log(2) * self.context.period / self.half_life_s
        )
        volume = self._counts.sum(axis=1, keepdims=True) / period_weight
        return similarity * volume / (similarity.sum(axis=1, keepdims=True) + 1e-30)

    def _build_item_vectors(self) -> Any:
        """Return a unit row per item: its tokens' inverse document frequencies, and quantiles."""
        pipeline, item_count = self._catalogue.pipeline, self._counts.shape[1]
        tokens, numbers = self._catalogue.rows.take(slice(item_count))
        rows, columns = np.nonzero(tokens)
        token_ids = tokens[rows, columns]
        idf = np.log((item_count + 1) / np.bincount(token_ids)[token_ids])
        words = sparse.csr_array((idf, (rows, token_ids)), (item_count, pipeline.vocabulary_size))
        quantiles = sparse.csr_array(pipeline.scaler.transform(numbers))
        vectors = sparse.hstack([words, quantiles], "csr")
        return vectors / np.sqrt((vectors * vectors).sum(axis=1) + 1e-12)[:, None]
