"""The base classes of predictors, placements and eviction policies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from edgesim.plugins.api.recording import RecordSource, RunScope

if TYPE_CHECKING:
    from edgesim.common.arrays import Array
    from edgesim.plugins.api.history import History
    from edgesim.plugins.api.outlook import Outlook, TrafficTotals
    from edgesim.plugins.api.period import Period


@dataclass(frozen=True)
class Context:
    """The run parameters that a plug-in reads from `self.context`.

    Attributes:
        cells: The number of cells.
        period: The duration of a period, in seconds. It is infinite in `replay`.
        epoch: The start of the run on the trace's clock, in seconds.
        capacity: The capacity of one cache, in items if `counts_items`, and otherwise in bytes.
        counts_items: Whether capacities are item counts.
        rng: The plug-in's own generator. Results are reproducible if it is the only one used.
        policy: The name of the policy, or of the forecaster, as in the results.
        replication: The index of the replication, from 0.
        default_budget: For a placement, the `default_budget` of the policy's predictor.
    """

    cells: int
    period: float
    epoch: float
    capacity: int
    counts_items: bool
    rng: np.random.Generator
    policy: str = ""
    replication: int = 0
    default_budget: ReferencePolicy = "lru"
    # None where nothing is saved, as in `replay`.
    _scope: RunScope | None = field(default=None, repr=False)
    _source: RecordSource = field(default=RecordSource(""), repr=False)

    @property
    def sweep_point(self) -> dict[str, Any]:
        """The value of each swept key, as in the results' columns. Empty without a sweep."""
        return self._scope.read_sweep_point() if self._scope else {}

    def record(self, name: str, value: Any, *, time_s: float | None = None) -> None:
        """Do as `Plugin.record`, which a subclass may hide. `time_s` replaces the current time."""
        if self._scope:
            self._scope.append_record(self._source, name, value, time_s)


class Plugin(ABC):
    """The base class of all plug-ins. Each run has a new instance.

    A scenario's settings are passed to `__init__` as keyword arguments.

    Attributes:
        context: The `Context` of the run, which is set before `start`.
    """

    context: Context

    def start(self) -> None:  # noqa: B027
        """Initialise the state for a run. It is called once, after `context` is set."""

    def record(self, name: str, value: Any) -> None:
        """Append `value` to the series `name`, which is saved in `records` and plotted.

        It has no effect before `context` is set.

        Args:
            name: The name of the series, such as "loss".
            value: A number, or a NumPy array or torch tensor with one element.
        """
        if isinstance(context := getattr(self, "context", None), Context):
            context.record(name, value, time_s=self._get_call_time())

    def _get_call_time(self) -> float | None:
        """Return the time of the current call in seconds, or None if it is that of SimPy."""
        return None


# An eviction policy whose backhaul traffic is a budget: `lru`, or the one with the most hits.
type ReferencePolicy = Literal["lru", "best-eviction"]


class PredictorBase(Plugin):
    """The base class of `Predictor`, `Oracle` and `Federated`.

    Attributes:
        default_placement: The placement that is used if the scenario names none.
        default_budget: The `budget` of the placement `thrifty` if the scenario gives none.
        skips_empty_periods: Whether only the first of consecutive empty periods is observed, which
            is much faster on sparse traces. Set it if the others cannot change the ranking.
            `Period.index` shows how many have passed.
        needs: What the workload must provide: any of "features" (of items), "users", "ratings"
            and "truth".
    """

    default_placement: ClassVar[str] = "top"
    default_budget: ClassVar[ReferencePolicy] = "lru"
    skips_empty_periods: ClassVar[bool] = False
    needs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prospects:
    """The value of items over their whole residence in a cache, by which they are ranked.

    Each array has one entry per value that the prediction stores, in the same order.

    Attributes:
        worth: The odds that the item is requested before its eviction. Under stationary demand,
            this is the expected number of requests during its residence.
        once_asked: The item's `worth` after it has been requested in the period.
        newcomer: `once_asked` for any item that the prediction does not store.
    """

    worth: ArrayLike
    once_asked: ArrayLike
    newcomer: float = 0.0


class Predictor(PredictorBase):
    """A policy that observes finished periods and predicts the requests of the next.

    Define `observe` and `predict`. A placement turns each prediction into prefetches and an
    eviction order. `edgesim new predictor` writes an example.

    Attributes:
        context: The `Context` of the run.
        default_placement: The placement that is used if the scenario names none.
        skips_empty_periods: Whether only the first of consecutive empty periods is observed.
        needs: What the workload must provide: any of "features", "users" and "ratings".
    """

    def fit(self, history: History) -> None:
        """Train on `history`: the scenario's `training` span, which by default is the warm-up.

        If a subclass defines it, it is called once, before any `observe`, unless a model is
        loaded. Until then the caches run LRU. `observe` then receives each period of `history`,
        and the later ones as they end. The parameter must be named `history`.
        """

    @abstractmethod
    def observe(self, period: Period) -> None:
        """Update the model with `period`, which has just finished."""

    @abstractmethod
    def predict(self) -> Any:
        """Return the expected requests in the next period. It is called after each `observe`.

        Returns:
            A dense or sparse array with a column per item in the catalogue, and either a row per
            cell or one row for the sum over all cells.
        """

    def prospects(self, capacities: Array, admitted: Array) -> Prospects | None:  # noqa: ARG002
        """Return the items' value beyond the next period, or None. It follows `predict`.

        Args:
            capacities: The current capacity of each cell's cache.
            admitted: The number of items that each cell's cache has admitted so far.
        """
        return None

    def export(self) -> tuple[dict[str, np.ndarray], Any]:
        """Return the trained model for `save`, as named arrays and a JSON-serialisable value."""
        raise NotImplementedError

    def restore(self, arrays: dict[str, np.ndarray], description: Any) -> None:
        """Load the `arrays` and `description` that `export` returned. It follows `start`."""
        raise NotImplementedError


class Oracle(PredictorBase):
    """An offline reference, which receives each period before it begins. Define `foresee`.

    Attributes:
        bound: The text of the results' `bound` column, which marks the policy as offline.
    """

    bound: ClassVar[str] = (
        "it knows the next period's requests. "
        "It is an offline reference that other policies can beat"
    )

    @abstractmethod
    def foresee(self, period: Period) -> Any:
        """Return a prediction as `Predictor.predict` does, given the upcoming `period`."""


@dataclass(frozen=True)
class Plan:
    """The prefetches and the eviction rule of one cell, until its next plan.

    Attributes:
        fetch: Item indices, in descending priority. Unless `ranks_misses`, this is the whole set to
            cache, including cached items, and other items use only the remaining capacity.
        ranks_misses: Whether no capacity is reserved. Each arriving item is then admitted if it
            outranks enough cached items. The remaining fields apply only in this mode.
        newcomer_requests: The expected requests of an item without a prediction. Each further
            request since this plan adds one.
        byte_price: The value, in hits, of one backhaul byte that a hit saves.
        window: The fraction of the capacity that holds the items most recently requested since
            this plan, regardless of their rank.
    """

    fetch: ArrayLike
    ranks_misses: bool = False
    newcomer_requests: float = 0.0
    byte_price: float = 0.0
    window: float = 0.0


# Compared by identity. With it, a cache evicts and copies exactly like `lru`.
LRU_PLAN = Plan(np.zeros(0, np.uint32), ranks_misses=True)

type BackhaulLimit = float | ReferencePolicy | None


class Placement(Plugin):
    """Turns expected requests into a `Plan` each period. Each cell has its own instance.

    Define `plan`. `edgesim new placement` writes an example.

    Attributes:
        context: The `Context` of the run.
        needs_shadow_lru: Whether to simulate `lru` alongside, which the outlook's `lru_bytes` and
            `window` require.
    """

    needs_shadow_lru: ClassVar[bool] = False

    @abstractmethod
    def plan(self, outlook: Outlook) -> Plan:
        """Return the cell's plan for the period that begins, given its `outlook`."""

    def get_backhaul_limit(self) -> BackhaulLimit:
        """Return the backhaul load that the placement aims not to exceed. Called after `start`.

        A run that exceeds the limit gets a note. "lru" is the load of `lru` in the same scenario,
        "best-eviction" that of the eviction policy with the most hits, and None, the default, is no
        limit. With any limit but "lru", `lru_bytes` is not simulated and is 0.
        """
        return None

    def update_byte_price(self, totals: TrafficTotals) -> float | None:  # noqa: ARG002
        """Return a new `Plan.byte_price` for all cells, given the `totals` so far; or None.

        Under a `RequestPredictor`, the first cell's placement is called during long periods.
        """
        return None


class CachePlugin(Plugin):
    """The base class of the policies that one cache calls between SimPy's events."""

    now: float = 0.0

    def _get_call_time(self) -> float | None:
        return vars(self).get("now")  # It is unset in `start`.


class EvictionPolicy(CachePlugin):
    """Selects the items that a cache evicts. Each cache has its own instance.

    Define `evict` and `insert`; edgesim tracks the used capacity. `edgesim new eviction` writes an
    example.

    Attributes:
        context: The `Context` of the run.
        now: The simulated time of the current call, in seconds from the start.
    """

    def hit(self, item: int) -> None:
        """Record a request for the cached `item`."""

    def admit(self, item: int, size: int) -> bool:  # noqa: ARG002
        """Return whether to cache `item`, which has arrived and has `size` bytes."""
        return True

    @abstractmethod
    def evict(self) -> int:
        """Remove a cached item from the state and return it. Called until the new item fits."""

    @abstractmethod
    def insert(self, item: int, size: int) -> None:
        """Record that `item`, which has `size` bytes, is now cached."""

    def invalidate(self, item: int) -> bool:  # noqa: ARG002
        """Remove the cached `item`, which a key-value trace deletes, and return True.

        By default it returns False: the item then cannot hit, but stays until it is evicted.
        """
        return False
