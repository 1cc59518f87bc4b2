"""The similarity of an item to the active users' latest requests.

It detects users who request one genre, one year or the latest releases in sequence, and also
applies to items that no earlier session contains.
"""

import numpy as np

from edgesim.common.arrays import Array, reserve_rows
from edgesim.predictors.auto.sessions import UserHistories
from edgesim.predictors.jit import compiled

ATTRIBUTE_COUNT = 4  # Numbers that describe an item, each with a standard deviation of about 1.
_TOKEN_FEATURE_COUNT = 3
FEATURE_COUNT = _TOKEN_FEATURE_COUNT + 3 * ATTRIBUTE_COUNT
_ATTRIBUTE_DECAY, _TOKEN_DECAY = 0.85, 0.9  # Per later request of the same user.
_SHARE_SMOOTHING = 0.05  # A token with a smaller share of requests has little effect on the lift.
_MAX_COUNTED_REQUESTS = 1024  # Per period.


@compiled
def _compare_attributes(
    histories: Array, weights: Array, history_attributes: Array, item_attributes: Array, out: Array
) -> None:
    """Add z, z² / 2 and log σ per attribute, where z = (x − μ) / σ.

    x is the item's attribute, and μ and σ are the decayed mean and deviation in a user's history.
    """
    for user in range(len(histories)):
        for attribute in range(ATTRIBUTE_COUNT):
            total = mean = square_sum = 0.0
            for age, item in enumerate(histories[user]):
                weight = _ATTRIBUTE_DECAY**age * (item >= 0)
                value = history_attributes[user, age, attribute]
                total += weight
                mean += weight * value
                square_sum += weight * value * value
            mean /= total
            deviation = np.sqrt((max(square_sum - total * mean * mean, 0) + 0.3) / total)
            log_deviation = np.log(deviation)
            for index in range(len(item_attributes)):
                score = (item_attributes[index, attribute] - mean) / deviation
                out[index, 3 * attribute] += weights[user] * min(max(score, -4), 4)
                out[index, 3 * attribute + 1] += weights[user] * min(score * score / 2, 6)
                out[index, 3 * attribute + 2] += weights[user] * log_deviation


@compiled
def _compare_tokens(
    histories: Array,
    weights: Array,
    tokens: Array,
    shares: tuple[Array, Array],
    items: Array,
    out: Array,
) -> None:
    """Add the log lift of the item's tokens, 4·(e_item² − e_user²) and 4·e_user².

    A token's excess is its share in a user's history less its global share. e_item is the largest
    excess among the item's tokens, and e_user the largest among all tokens.
    """
    global_shares, user_shares = shares
    for user in range(len(histories)):
        history, user_excess = histories[user][histories[user] >= 0], 0.0
        total = 1 + (1 - _TOKEN_DECAY ** len(history)) / (1 - _TOKEN_DECAY)
        for age, item in enumerate(history):
            for token in tokens[item]:
                if not token:
                    break
                user_shares[token] += _TOKEN_DECAY**age / total
                user_excess = max(user_excess, user_shares[token] - global_shares[token])
        for index, item in enumerate(items):
            lift, item_excess = 1.0, 0.0
            for token in tokens[item]:
                if not token:
                    break
                lift *= (user_shares[token] + _SHARE_SMOOTHING) / (
                    global_shares[token] + _SHARE_SMOOTHING
                )
                item_excess = max(item_excess, user_shares[token] - global_shares[token])
            out[index, 0] += weights[user] * np.log(min(max(lift, 1e-9), 1e9))
            out[index, 1] += (
                weights[user] * 4 * (item_excess * item_excess - user_excess * user_excess)
            )
            out[index, 2] += weights[user] * 4 * user_excess * user_excess
        for item in history:
            for token in tokens[item]:
                user_shares[token] = 0


class SimilarityFeatures:
    def __init__(self) -> None:
        # Each token's share of all requests, and a zeroed buffer for its share of one user's.
        self._global_shares, self._user_shares = np.zeros((2, 1))
        self._request_count = 0

    def update_token_shares(self, tokens: Array, items: Array, vocabulary_size: int) -> None:
        """Count the requests for `items`, given `tokens` with a row per item of the catalogue."""
        self._global_shares = reserve_rows(self._global_shares, vocabulary_size)
        self._user_shares = reserve_rows(self._user_shares, vocabulary_size)
        if tokens.size and len(items := items[-_MAX_COUNTED_REQUESTS:]):
            self._request_count += len(items)
            self._global_shares *= 1 - len(items) / self._request_count
            requested_tokens = tokens.take(items, axis=0).ravel()
            np.add.at(self._global_shares, requested_tokens, 1 / self._request_count)

    def write_features(
        self, users: UserHistories, items: Array, tokens: Array, attributes: Array, out: Array
    ) -> None:
        """Write the weighted mean over `users` of each similarity feature of `items`.

        `attributes` has a row for each of `items`, and then for each entry of `users.items`.
        """
        histories, weights = users
        item_attributes = attributes[: len(items)]
        history_attributes = attributes[len(items) :].reshape(*histories.shape, ATTRIBUTE_COUNT)
        out[:] = 0
        shares = self._global_shares, self._user_shares
        _compare_tokens(histories, weights, tokens, shares, items, out)
        _compare_attributes(
            histories, weights, history_attributes, item_attributes, out[:, _TOKEN_FEATURE_COUNT:]
        )
