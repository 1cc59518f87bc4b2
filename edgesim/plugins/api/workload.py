"""The base class of workload plug-ins."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from edgesim.common.errors import PluginError
from edgesim.plugins.api.base import Context, Plugin

if TYPE_CHECKING:
    import pandas as pd

type Columns = Mapping[str, ArrayLike] | pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class WorkloadContext(Context):
    """The `Context` of a workload, which all policies share.

    It has no policy or cache, so `policy`, `period`, `capacity`, `counts_items` and
    `default_budget` mean nothing. `epoch` is 0.

    Attributes:
        cells: The number of cells.
        duration: The simulated time, in seconds.
        replication: The index of the replication, from 0.
        rng: A generator that is seeded for the replication, equally for every policy.
    """

    duration: float
    _span_start_s: float = field(default=0.0, repr=False)

    def record(self, name: str, value: Any, *, time_s: float | None = None) -> None:
        """Record `value` at the start of the current span, since spans are generated in advance."""
        super().record(name, value, time_s=self._span_start_s if time_s is None else time_s)

    @property
    def sweep_point(self) -> dict[str, Any]:
        """Not available, since sweep points with equal settings share their requests."""
        raise PluginError("read context.sweep_point, which a workload lacks; use a setting instead")


class WorkloadGenerator(Plugin):
    """Generates the requests of a replication, one span of time after another.

    Define `generate_requests`, and set `item_count` in `__init__` or `start`. Each pass over the
    requests has a new instance with the same `context.rng`, which must be its only source of
    randomness. A setting named `rate` receives requests per second, and enables the scenario keys
    `rate_per_user` and `scale`. `edgesim new workload` writes an example.

    Attributes:
        context: The `WorkloadContext` of the replication.
        item_count: The number of items. Predictors see them in shuffled order.
        user_count: The number of users. Required if the requests have a `user` column.
        sizes: Each item's size in bytes. By default, `workload.size`.
        release_times: The time at which each item becomes known, in seconds. By default, 0.
        item_features: A table with a row per item.
        user_features: A table with a row per user.
        span: The length of a span, in seconds. By default, 3600, or less at a high `rate`.
    """

    context: WorkloadContext
    item_count: int
    user_count: int | None = None
    sizes: ArrayLike | None = None
    release_times: ArrayLike | None = None
    item_features: Columns | None = None
    user_features: Columns | None = None
    span: float | None = None

    @abstractmethod
    def generate_requests(self, start: float, end: float) -> Columns:
        """Return the requests from `start` to `end`, in seconds. Spans are consecutive, from 0.

        Returns:
            A dict of arrays or a DataFrame, with the columns `time` (sorted, in seconds from the
            start of the run) and `item`, and optionally `user` and `cell`. Indices start at 0.
            By default, users are equally active, and user u is in cell u mod `context.cells`.
        """

    def compute_expected_requests(self, start: float, end: float) -> ArrayLike:
        """Return the true mean request counts from `start` to `end`, without changing any state.

        It is optional, and enables the policy `ideal` and surges. The interval lies within the span
        that was generated last.

        Returns:
            A value per item for all cells together, or a row per cell and a column per item.
        """
        raise NotImplementedError
