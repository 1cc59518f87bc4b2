"""The base class of predictors whose scores change with every request."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from numpy.typing import ArrayLike

from edgesim.common.arrays import Array
from edgesim.plugins.api.admission import Request
from edgesim.plugins.api.base import Predictor, ReferencePolicy
from edgesim.plugins.api.period import Period


class CompiledScorer(NamedTuple):
    """Numba functions that the kernel calls in place of a `RequestPredictor`'s two methods.

    Attributes:
        observe_request: A function of `(state, request)` that returns None.
        score_items: A function of `(state, cell, items, time, worths)` that fills `worths` and
            returns None.
        state: A NumPy array, or a tuple or named tuple of arrays and numbers. The functions may
            modify the arrays, but must keep no reference to their other arguments.
    """

    observe_request: Callable[..., None]
    score_items: Callable[..., None]
    state: Any


class RequestPredictor(Predictor):
    """A predictor that observes each request as it arrives, and scores items at each miss.

    Define `observe_request` and `score_items`, or `get_compiled_scorer`. To prefetch as well,
    define `observe` and `predict`. `edgesim new request-predictor` writes an example.
    """

    default_placement: ClassVar[str] = "thrifty"
    default_budget: ClassVar[ReferencePolicy] = "best-eviction"

    def observe_request(self, request: Request) -> None:
        """Record a read of a cacheable item in any cell, whatever its outcome."""
        raise NotImplementedError("define observe_request and score_items, or get_compiled_scorer")

    def score_items(self, cell: int, items: Array, time: float) -> ArrayLike:
        """Return the worth of keeping each of `items` in `cell`, as finite numbers >= 0.

        Args:
            cell: The index of the cell at which an item has arrived.
            items: That item, followed by up to 15 cached ones.
            time: The simulated time, in seconds from the start.
        """
        raise NotImplementedError("define score_items, or get_compiled_scorer")

    def get_compiled_scorer(self, item_count: int, user_count: int) -> CompiledScorer | None:  # noqa: ARG002
        """Return compiled functions, and a state with at least these numbers of items and users.

        It is called before the first request, after each `predict`, and whenever an index reaches
        one of the counts. By default it returns None, and the two methods are called instead.
        """
        return None

    def observe(self, period: Period) -> None:
        """Update the model with `period`, which has just finished. By default, do nothing."""

    def predict(self) -> Any:
        """Return the next period's expected requests, or by default None to make no new plan."""
        return None
