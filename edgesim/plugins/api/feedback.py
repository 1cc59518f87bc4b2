"""The cache state that a predictor can receive in addition to the requests."""

from abc import abstractmethod
from typing import NamedTuple

from edgesim.common.arrays import Array
from edgesim.plugins.api.base import Predictor


class CacheFeedback(NamedTuple):
    """A copy of the cells' cache state at the end of a period.

    Attributes:
        traffic: The counters since the previous feedback: a row per counter and a column per cell.
        capacities: The capacity of each cell's cache.
        used_capacities: The used part of each capacity.
        cached_pairs: Two rows: cell indices, and the items that those cells cache.
        column_count: The number of item columns in a cell's observation. It does not depend on
            future items.
    """

    traffic: Array
    capacities: Array
    used_capacities: Array
    cached_pairs: Array
    column_count: int


class FeedbackPredictor(Predictor):
    """A predictor that also observes the state of the caches."""

    @abstractmethod
    def observe_feedback(self, feedback: CacheFeedback) -> None:
        """Receive `feedback`. It is called before each `observe`."""
