"""The description of a workload, and the interface that each workload kind implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.columns import Column
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.events import FlashCrowdEvent
from edgesim.kernel.accesses import PLAIN_READS, Accesses
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.arrivals import RequestSampler
from edgesim.workloads.cell_map import CellMap
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.history import DemandHistory

if TYPE_CHECKING:
    from edgesim.geography.sites import CellNames
    from edgesim.plugins.api.recording import RunScope
    from edgesim.plugins.loader import PluginSpec
    from edgesim.readers.series.load_series import LoadSeries
    from edgesim.workloads.recorded.growth.accuracy import ScalingAccuracy
    from edgesim.workloads.synthetic.rate_modulation import RateModulator
    from edgesim.workloads.video.demand import VideoDemand
    from edgesim.workloads.video.waypoints import ViewerMobility

DEFAULT_CELL_COUNT = 7


@dataclass(frozen=True)
class RequestStream:
    """The items, users and requests of one replication."""

    content: ItemSizes
    bitrates: Array  # Bits per second for each item, or one value for all.
    items: EntityTable
    users: EntityTable
    iterate_chunks: Callable[[], Iterator[Requests]]  # Every call yields the same requests.
    context: Mapping[str, Column] = field(default_factory=dict)  # Extra columns, by request.
    accesses: Accesses = PLAIN_READS  # By request. Only a trace has other than plain reads.
    # Maps a start and a stop in nanoseconds to the mean request counts, by cell and item or by
    # item. None if the true popularity is unknown.
    compute_means: Callable[[int, int], Array] | None = None
    # Under a radio model: each chunk with its requests' nanoseconds of airtime per byte (float64).
    iterate_chunks_with_airtimes: Callable[[], Iterator[tuple[Requests, Array]]] | None = None
    user_groups: Array | None = None  # Each user's index into `Workload.group_names` (uint16).
    object_ids: Array | None = None  # If items are slices, the id of each one's object.
    video: VideoDemand | None = None  # If each request is a playback.
    viewer_mobility: ViewerMobility | None = None  # If users' cells can change after a request.
    # For transforms: the sampler of extra requests, and a synthetic workload's demand model.
    sampler: RequestSampler | None = None
    rate_modulator: RateModulator | None = None
    history: DemandHistory | None = None  # Of a built-in generated workload.
    # Makes a workload plug-in record its values in a scope, during the next `iterate_chunks`.
    attach_scope: Callable[[RunScope], None] | None = None

    def iterate_chunks_with_accesses(self) -> Iterator[tuple[Requests, Accesses]]:
        start = 0
        for chunk in self.iterate_chunks():
            yield chunk, self.accesses.select_rows(slice(start, start + len(chunk.items)))
            start += len(chunk.items)


class StreamSource(Protocol):
    def create_stream(self, replication: int) -> RequestStream: ...


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What all replications share. Times are nanoseconds from the start of the run."""

    stream_source: StreamSource | None
    cells: CellMap
    end_ns: int
    block_starts_ns: Sequence[int]  # The end of the warm-up, then any later block boundaries.
    item_count: int  # Cacheable items.
    epoch_s: float = 0.0  # The start of the run on the trace's clock, in seconds.
    is_trace: bool = False  # A trace has the same requests in every replication.
    capabilities: tuple[str, ...] = ()  # The values of `Predictor.needs` that are satisfied.
    source_id: str = ""  # Equal for workloads with the same requests, whatever their duration.
    inputs: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by file.
    load_series: LoadSeries | None = None  # From `workload.load`. It defines the calendar.
    scaling_accuracy: ScalingAccuracy | None = None  # Of a trace under `workload.scale`.
    synthetic_request_count: float = 0  # Rate × duration of a synthetic workload.
    added_request_count: float = 0  # An upper estimate of the requests that events add.
    group_names: Sequence[str] = ()
    # The cells of each surge and flash crowd, by its index in `events`.
    crowd_cells: Mapping[int, list[int]] = field(default_factory=dict)
    listed_period_indices: Array | None = None  # The periods that get result rows. None is all.
    plugin_spec: PluginSpec | None = None  # Of a workload plug-in.
    drain_ns: int = 0  # With video, the longest watch time, for which periods follow the end.
    quality_count: int = 0  # With video, of the longest ladder.

    @property
    def cell_names(self) -> CellNames:
        return self.cells.names

    @property
    def cell_count(self) -> int:
        return len(self.cells.names)

    def get_period_indices(self, period_ns: int) -> Array:
        """Return the indices of the periods that have rows in the results."""
        if self.listed_period_indices is not None:
            return self.listed_period_indices
        return np.arange(-(-(self.end_ns + self.drain_ns) // period_ns), dtype=np.int32)

    def create_stream(self, replication: int) -> RequestStream:
        assert self.stream_source, "The workload's requests were stripped."
        return self.stream_source.create_stream(replication)

    def strip_requests(self) -> Workload:
        """Return a copy without the input data, which results would otherwise keep in memory."""
        return replace(self, stream_source=None, load_series=None)


class TargetItem(NamedTuple):
    """The item that a flash crowd requests. Exactly one field is set."""

    item_index: int | None = None
    rank: int | None = None  # By popularity, from 1, where each replication has its own ranking.
    size_bytes: int | None = None  # Of a new item.


class BaseSource(ABC):
    """The requests of one workload kind before any transform, and what transforms ask of them."""

    supports_group_activity: ClassVar[bool] = False
    # Requires item indices that are a random permutation of the popularity ranks.
    supports_group_tastes: ClassVar[bool] = False

    @abstractmethod
    def create_stream(self, replication: int, activity: Array | float = 1.0) -> RequestStream:
        """`activity` has a weight for each user's share of the requests. The total is unchanged."""

    @property
    @abstractmethod
    def user_count(self) -> int: ...

    @property
    @abstractmethod
    def mean_rate(self) -> float:
        """Requests per second, over all cells."""

    @abstractmethod
    def resolve_item(self, event: FlashCrowdEvent) -> TargetItem:
        """Return the existing item that `event.item` or `event.rank` selects."""

    def validate_popularity_known(self, subject: str) -> None:  # noqa: B027
        """Raise `InputError` if `subject` cannot sample items by their popularity."""

    @property
    def user_ids(self) -> Array | None:
        """The ids by which other tables can refer to the users, if there are any."""
        return None

    @property
    def user_column_names(self) -> list[str]:
        return []

    def get_user_column(self, name: str) -> Array:
        """Return each user's value in the column `name`, one of `user_column_names`."""
        raise KeyError(name)


class BaseWorkload(NamedTuple):
    """The result of a workload kind's builder."""

    workload: Workload
    source: BaseSource  # The same object as `workload.stream_source`.
    diagnostics: Sequence[Diagnostic] = ()
    has_recorded_cells: bool = False  # Whether the data names the cell of each request.


def validate_warmup(warmup_ns: int, end_ns: int) -> None:
    if warmup_ns >= end_ns:
        raise InputError(
            f"warmup ({units.format_approximate_duration(warmup_ns)}) leaves no measured interval, "
            f"since the workload ends after {units.format_approximate_duration(end_ns)}. Shorten "
            "the warmup.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="warmup",
        )
