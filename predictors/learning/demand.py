"""Features of an item that come from past requests: its recent demand and its age."""

import numpy as np

import edgesim
from edgesim.common.arrays import Array, reserve_rows

_HALF_LIVES = np.array([512, 128, 32, 8, 2, 0.5])  # In periods.
_LOG_AGE_KNOTS = np.arange(-2, 11, dtype=np.float32)  # log₂ of the age in periods.
_PSEUDOCOUNT = 0.5


class RecentDemand:
    """Decayed request counts. Decay is applied on access, so a period costs only its requests."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._counts = np.zeros((0, len(_HALF_LIVES)))
        self._update_indices = np.zeros(0)  # The period as of whose start a row is valid.
        self._known_since_s = np.zeros(0)

    def _compute_counts(self, items: Array, period_index: int) -> Array:
        elapsed = period_index - self._update_indices.take(items)
        # With the items as the last axis, NumPy's inner loops are long.
        decays = np.exp2(np.maximum(np.outer(-1 / _HALF_LIVES, elapsed), -100))
        return np.asarray(decays * self._counts.take(items, 0).T).T

    def add_period(self, period: edgesim.Period, items: Array, counts: Array) -> None:
        """Add `counts` requests for the distinct `items`."""
        self._known_since_s = period.catalogue.known_since
        self._counts = reserve_rows(self._counts, len(period.catalogue))
        self._update_indices = reserve_rows(self._update_indices, len(period.catalogue))
        self._counts[items] = self._compute_counts(items, period.index + 1) + counts[:, None]
        self._update_indices[items] = period.index + 1

    def compute_log_demand(self, items: Array, period_index: int) -> Array:
        """Return the log of each decayed count, and log₂ of the age, at the start of a period."""
        ages = np.maximum(period_index - self._known_since_s[items] / self._period_s, 1e-3)
        log_counts = np.log(self._compute_counts(items, period_index) + _PSEUDOCOUNT)
        return np.vstack([log_counts.T, np.log2(ages)]).T


def compute_global_features(log_demand: Array) -> Array:
    """Return `log_demand` in a basis in which a linear model converges quickly.

    The columns are the mean log count, the differences between adjacent half-lives, and a
    piecewise linear basis of the log age.
    """
    columns = np.array(log_demand.T, np.float32, order="C")
    log_counts, log_ages = columns[:-1], columns[-1].clip(_LOG_AGE_KNOTS[0], _LOG_AGE_KNOTS[-1])
    age_basis = np.maximum(1 - np.abs(log_ages - _LOG_AGE_KNOTS[:, None]), 0)
    rows = [log_counts.mean(0, keepdims=True), log_counts[1:] - log_counts[:-1], age_basis]
    return np.ascontiguousarray(np.concatenate(rows).T)
