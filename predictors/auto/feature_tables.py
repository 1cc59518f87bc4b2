"""Encodes the features of items or users for `content`, as they become known."""

import math
from typing import Any

import numpy as np
lazy from scipy import special

import edgesim
from edgesim.common.arrays import Array, pad_array, reserve_rows
from edgesim.predictors.auto.content import (
    MEMBER_COLUMN_COUNT,
    MEMBER_COUNT,
    NUMBERS,
    NUMERIC_COLUMN_COUNT,
    TASTE,
    TOKEN_COLUMN_COUNT,
    Members,
)
from edgesim.predictors.learning.features import EncodedRoster, FeaturePipeline
from edgesim.predictors.simd import LANE_COUNT

# Each numeric column also gives a token for its quantile's bucket. These precede the vocabulary.
_BUCKET_COUNT = 6
_BUCKET_TOKEN_COUNT = NUMERIC_COLUMN_COUNT * _BUCKET_COUNT
# Encoding has a high fixed cost per column. A table of one column waits for this share of all
# requests so far, up to a limit. The wait grows with the columns' square, up to a larger share.
_INTERVAL_SHARE, _MAX_INTERVAL, _MAX_INTERVAL_SHARE = 1 / 1024, 384, 1 / 8
_MAX_PENDING_RELEASES = 64


class FeatureTable:
    """The `Members` of one roster. New tokens' tastes have the deviation `taste_scale`."""

    def __init__(self, rng: np.random.Generator, taste_scale: float) -> None:
        self._rng, self._taste_scale = rng, taste_scale
        self._roster = EncodedRoster(FeaturePipeline(rng))
        self.members = Members(
            np.zeros((0, MEMBER_COLUMN_COUNT), np.float32),
            np.zeros((0, 0), np.int32),
            np.zeros((0, TOKEN_COLUMN_COUNT), np.float32),
        )
        self.encoded_count = 0
        self._next_clock = self._pending_release_count = 0

    @property
    def has_features(self) -> bool:
        return bool(self._roster.pipeline.field_count)

    def reserve_rows(self, row_count: int) -> None:
        vectors, tokens, token_vectors = self.members
        if row_count > len(vectors):
            self.members = Members(
                pad_array(vectors, (row_count, 0)), pad_array(tokens, (row_count, 0)), token_vectors
            )

    def update_members(self, roster: edgesim.Roster, clock: int, release_count: int = 0) -> None:
        """Encode new and changed members, if that is due after `clock` requests.

        `release_count` members are new without a request, so only their features describe them.
        """
        self._pending_release_count += release_count
        if clock < self._next_clock and self._pending_release_count < _MAX_PENDING_RELEASES:
            return
        if len(changed := self._roster.encode_changes(roster)) and self.has_features:
            self._write_members(changed)
        column_count = self._roster.pipeline.field_count or math.inf
        interval = column_count**2 * min(_INTERVAL_SHARE * (clock + 1), _MAX_INTERVAL)
        self._next_clock = clock + int(min(interval, _MAX_INTERVAL_SHARE * clock))
        self.encoded_count, self._pending_release_count = len(roster), 0

    def _write_members(self, indices: Array) -> None:
        pipeline, encoded = self._roster.pipeline, self._roster.rows.take(indices)
        quantiles = pipeline.scaler.transform(encoded.numbers)[:, :NUMERIC_COLUMN_COUNT]
        first_buckets = 1 + _BUCKET_COUNT * np.arange(quantiles.shape[1])
        buckets = first_buckets + (quantiles * _BUCKET_COUNT).astype(int)
        new_tokens = np.hstack(
            [buckets, encoded.tokens + _BUCKET_TOKEN_COUNT * (encoded.tokens > 0)]
        )
        vectors, tokens, old_token_vectors = self.members
        vectors[indices, NUMBERS : NUMBERS + quantiles.shape[1]] = special.ndtri(quantiles)
        tokens = pad_array(tokens, (0, new_tokens.shape[1]))
        tokens[indices] = pad_array(new_tokens, (0, tokens.shape[1]))
        token_vectors = reserve_rows(
            old_token_vectors, _BUCKET_TOKEN_COUNT + pipeline.vocabulary_size
        )
        new_tastes = token_vectors[len(old_token_vectors) :, TASTE : TASTE + LANE_COUNT]
        new_tastes[:] = self._rng.normal(0, self._taste_scale, new_tastes.shape)
        np.add.at(token_vectors[:, MEMBER_COUNT], new_tokens[indices >= self.encoded_count], 1)
        if tokens is not self.members.tokens or token_vectors is not old_token_vectors:
            self.members = Members(vectors, tokens, token_vectors)  # The kernel must bind it anew.

    def export_state(self) -> tuple[dict[str, Array], Any]:
        """Return the arrays and the JSON values of what was learned. They describe no member."""
        sample, description = self._roster.pipeline.export_state()
        return {"sample": sample, "token_vectors": self.members.token_vectors}, description

    def restore_state(self, arrays: dict[str, Array], description: Any) -> None:
        self._roster.pipeline.restore_state(arrays["sample"], description)
        self.members = self.members._replace(token_vectors=arrays["token_vectors"].copy())
