"""Federated predictors: devices and servers are separate objects, which exchange arrays."""

import importlib.util
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field
lazy from scipy import sparse

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, suggest_choice
from edgesim.kernel.requests import Requests
from edgesim.plugins.api.base import Context, PredictorBase
from edgesim.plugins.api.period import build_request_table
from edgesim.plugins.api.settings import PositiveDuration, validate_settings


def round_stochastically(values: Array, rng: np.random.Generator) -> Array:
    """Round each of `values` to one of the two nearest integers, without bias."""
    rounded = np.floor(values)
    return np.asarray(rounded + (rng.random(values.shape) < values - rounded))


@dataclass(frozen=True, eq=False)
class Cohort:
    """The devices of one cell that take part in a round, with their unused request records.

    Attributes:
        cell: The cell's index.
        users: The devices' user indices, in ascending order.
        items: The number of items in the catalogue.
        sizes: The size of each item, in bytes. A server can learn these only from the uploads.
    """

    cell: int
    users: Array
    items: int
    _records: Requests
    sizes: Array

    @cached_property
    def requests(self) -> pd.DataFrame:
        """The `time`, `user`, `cell` and `item` of each request since its device's last upload."""
        return build_request_table(self._records, {})

    @cached_property
    def counts(self) -> sparse.csr_array:
        """The counts of `requests`, with a row per device and a column per item."""
        rows = self.users.searchsorted(self._records.users)
        keys, counts = np.unique(rows * self.items + self._records.items, return_counts=True)
        offsets = keys.searchsorted(np.arange(len(self.users) + 1) * self.items)
        table = counts.astype(float), keys % self.items, offsets
        return sparse.csr_array(table, (len(self.users), self.items))


class Sums(NamedTuple):
    """The aggregate of one or more cohorts' uploads, which is all that a server receives.

    Attributes:
        members: The number of devices in the sum.
        arrays: The sum over devices of each uploaded table, by name.
    """

    members: int
    arrays: Mapping[str, Array]


class _FederatedPart(ABC):  # noqa: B024
    """The base class of `Clients` and `Server`."""

    _record_context: Context | None = None

    def record(self, name: str, value: Any) -> None:
        """Append `value` to the series `name`, as a plug-in's `record` does."""
        if self._record_context:
            self._record_context.record(name, value)


class Clients(_FederatedPart):
    """The devices of a `Federated` predictor, as one object, so a cohort trains in a batch.

    Define `update`.
    """

    @abstractmethod
    def update(self, cohort: Cohort, broadcast: Mapping[str, Array]) -> Mapping[str, Any]:
        """Train the devices of `cohort`, given the server's `broadcast`, and return their uploads.

        Returns:
            Dense or sparse tables by name, each with a row per element of `cohort.users`.
        """

    def delivered(self, cohort: Cohort, arrived: Array) -> None:
        """Receive a mask, `arrived`, of the devices of `cohort` whose uploads were summed.

        The records of the other devices are offered again in a later round.
        """


class Server(_FederatedPart):
    """One cell's MEC server in a `Federated` predictor. Define `aggregate` and `predict`."""

    def broadcast(self) -> Mapping[str, Array]:
        """Return the arrays, by name, that the cell's devices receive when a round begins."""
        return {}

    def count_broadcast_numbers(self, broadcast: Mapping[str, Array]) -> int:
        """Return how many numbers the radio carries for `broadcast`: by default, all of them."""
        return sum(map(np.size, broadcast.values()))

    @abstractmethod
    def aggregate(self, index: int, sizes: Array, own: Sums | None, everyone: Sums | None) -> None:
        """Update the model at the end of a period.

        Args:
            index: The index of the period.
            sizes: An entry per known item, each equal to the scenario's `workload.size`. True sizes
                can come from users' requests, so they would bypass `min_cohort` and `noise`.
            own: This cell's sums, or None if it has none.
            everyone: The core's sums over all cells, or None if none arrived.
        """

    @abstractmethod
    def predict(self) -> Any:
        """Return the cell's expected requests for each item in the next period, dense or sparse."""


class Federated(PredictorBase):
    """The base class of federated predictors, whose request records stay on the devices.

    A subclass defines `clients` and `server`. edgesim runs one round per period: a broadcast, the
    devices' uploads, and the exchange of sums with the core, all as traffic on the links.

    Args:
        participation: The probability that a device with unused records joins a round.
        dropout: The probability that a participating device fails before it uploads.
        min_cohort: The minimum number of users in a sum. Fewer users wait for a later round.
        deadline: The time limit of each of a round's three phases, at most a third of the period.
            If it is omitted, a tenth of the period.
        core: Whether the cells share their sums through the core.
        noise: The Gaussian noise multiplier for differential privacy. 0 adds no noise.
        clip: The maximum L2 norm of each table that a device uploads. If it is omitted, 1 with
            `noise`, and otherwise no limit.
        delta: The delta at which the privacy loss epsilon is reported.

    Attributes:
        collects_records: Whether the traffic is that of the raw records instead of the uploads.
        max_cell_items: The limit on cells × items, above which a scenario is rejected.
    """

    needs: tuple[str, ...] = ("users",)
    collects_records: ClassVar[bool] = False
    max_cell_items: float = math.inf

    # These defaults also apply to a subclass that does not call `__init__`.
    participation = 1.0
    dropout = 0.0
    min_cohort = 3
    deadline: int | None = None
    core = True
    noise = 0.0
    clip: float | None = None
    delta = 1e-5

    @validate_settings
    def __init__(
        self,
        *,
        participation: Annotated[float, Field(ge=0, le=1)] = participation,
        dropout: Annotated[float, Field(ge=0, le=1)] = dropout,
        min_cohort: Annotated[int, Field(ge=1, le=10**9)] = min_cohort,
        deadline: PositiveDuration | None = None,
        core: bool = core,
        noise: Annotated[float, Field(ge=0, le=1e6)] = noise,
        clip: Annotated[float, Field(ge=1e-9, allow_inf_nan=True)] | None = None,
        delta: Annotated[float, Field(ge=1e-30, le=0.5)] = delta,
        **unknown: Any,
    ) -> None:
        for setting in unknown:  # A subclass forwards the settings that it does not define.
            known_names = [
                name
                for plugin_class in (type(self), Federated)
                for name in signature(plugin_class).parameters
            ]
            raise InputError(
                f"unknown setting {setting!r}. {suggest_choice(setting, known_names)}",
                ErrorCode.UNKNOWN_KEY,
                key=setting,
            )
        self.participation, self.dropout, self.min_cohort = participation, dropout, min_cohort
        self.deadline = None if deadline is None else units.parse_duration(deadline)
        self.core, self.noise, self.delta = core, noise, delta
        self.clip = 1.0 if clip is None and noise else clip
        if noise and not importlib.util.find_spec("opacus"):
            raise InputError(
                "noise requires the privacy accountant of opacus. Run: pip install '.[privacy]'",
                ErrorCode.MISSING_DEPENDENCY,
                key="noise",
            )

    def compute_noise_deviation(self, table_count: int) -> float:
        """Return the standard deviation of the noise in each number of a cohort's sum."""
        # The L2 sensitivity of the sum over all tables is clip × √table_count.
        return self.noise * (self.clip or 0) * math.sqrt(table_count)

    def resolve_deadline(self, period_ns: int) -> int:
        """Return the nanoseconds that each of a round's three phases may take."""
        if self.deadline and 3 * self.deadline > period_ns:
            raise InputError(
                f"deadline {units.format_duration(self.deadline)} exceeds a third of the period "
                f"of {units.format_duration(period_ns)}. Reduce deadline.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="deadline",
            )
        return self.deadline or period_ns // 10

    @abstractmethod
    def clients(self) -> Clients:
        """Create the object that represents all devices."""

    @abstractmethod
    def server(self, cell: int) -> Server:
        """Create the server of the cell with index `cell`."""
