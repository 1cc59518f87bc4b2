"""The predictor `last`."""

from typing import Any

import edgesim
from edgesim.plugins.api.settings import validate_settings
from edgesim.predictors.pooling import Pooling, apply_pooling, resolve_pooling_weight


class Last(edgesim.Predictor):
    """Predicts the request counts of the previous period.

    Args:
        pooling: The weight of all cells' requests in a cell's prediction: `pooled` or `all` (1),
            `cell` or `per-cell` (0), or a number. A weight between 0 and 1 is limited to 100
            million cells × items.
    """

    skips_empty_periods = True

    @validate_settings
    def __init__(self, pooling: Pooling = "pooled") -> None:
        self.pooling_weight = resolve_pooling_weight(pooling)

    def observe(self, period: edgesim.Period) -> None:
        self._period = period

    def predict(self) -> Any:
        if self.pooling_weight == 1:
            return self._period.totals
        return apply_pooling(self._period.counts, self.pooling_weight)
