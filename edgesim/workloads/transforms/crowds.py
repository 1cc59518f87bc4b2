"""Validates surges and flash crowds against a workload, and resolves their cells and items."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_text
from edgesim.config import schema
from edgesim.config.events import FlashCrowdEvent, SurgeEvent
from edgesim.config.loader import ConfigSource
from edgesim.geography.sites import SiteMap
from edgesim.workloads.arrivals import ArrivalProcess
from edgesim.workloads.cell_map import CellMap
from edgesim.workloads.transforms.cell_selection import select_area
from edgesim.workloads.workload import BaseWorkload, TargetItem

_MAX_ADDED_REQUESTS = 1_000_000_000  # Over all events.
_MAX_ADDED_TRACE_REQUESTS = 100_000_000  # A trace's context columns get a row for each.
_MAX_VISITORS = 10_000_000  # Over all events.
_MAX_SURGES = 1000  # Each may hold its own request generator.
_DEFAULT_FACTOR = 3.0
_DEFAULT_VISITOR_COUNT = 1000


@dataclass(frozen=True)
class _CrowdBase:
    name: str  # Of its random streams.
    start_ns: int
    stop_ns: int
    cells: Array
    request_count: float  # The mean. For a `RateSurge`, as if it covered every cell.


@dataclass(frozen=True)
class RateSurge(_CrowdBase):
    """Raises the request rate of the users who are in `cells`."""

    rate_factor: float  # Extra requests per base request.


@dataclass(frozen=True)
class VisitorCrowd(_CrowdBase):
    """Adds users to `cells`."""

    arrivals: ArrivalProcess
    visitor_count: int
    target: TargetItem | None  # None samples items from the workload's popularity.

    @property
    def new_item_bytes(self) -> int | None:
        return self.target.size_bytes if self.target else None


type Crowd = RateSurge | VisitorCrowd


def _validate_request_count(request_count: float, size_bytes: int, base: BaseWorkload) -> None:
    limit = _MAX_ADDED_TRACE_REQUESTS if base.workload.is_trace else _MAX_ADDED_REQUESTS
    if request_count > limit:
        raise InputError(
            f"about {request_count:,.0f} added requests exceed the limit of {limit:,}. Lower "
            "`rate` or `factor`, or set `for`.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    units.validate_total_bytes(request_count, size_bytes)


def _create_crowd(
    event: SurgeEvent | FlashCrowdEvent,
    name: str,
    indices: list[int],
    *,
    base: BaseWorkload,
    cells: CellMap,
    size_bytes: int,
) -> Crowd:
    """`indices` are the event's cells, and `size_bytes` is the default item size."""
    if isinstance(event, SurgeEvent):
        base.source.validate_popularity_known("a surge")
    end_ns, mean_rate = base.workload.end_ns, base.source.mean_rate
    start_ns, stop_ns = event.at, min(event.at + (event.duration_ns or end_ns), end_ns)
    if isinstance(event, SurgeEvent) and not event.rate:
        rate_factor = (event.factor or _DEFAULT_FACTOR) - 1
        request_count = rate_factor * mean_rate * (stop_ns - start_ns) / units.SECOND
        _validate_request_count(request_count, size_bytes, base)
        return RateSurge(name, start_ns, stop_ns, np.array(indices), request_count, rate_factor)
    if cells.opening_times_ns:
        indices = [index for index in indices if cells.opening_times_ns[index] <= start_ns]
    if not indices:
        raise InputError(
            "none of the event's cells is open at `at`. Start it later.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    half_life_ns, target = None, None
    if isinstance(event, FlashCrowdEvent):
        half_life_ns = event.half_life
        if event.item is None and event.rank is None:
            size_bytes = event.size or size_bytes
            target = TargetItem(size_bytes=size_bytes)
        else:
            target = base.source.resolve_item(event)
    rate = event.rate or mean_rate * len(indices) / len(cells.names)
    arrivals = ArrivalProcess(start_ns, stop_ns, rate, half_life_ns)
    request_count = arrivals.compute_mean_count(stop_ns)
    _validate_request_count(request_count, size_bytes, base)
    visitor_count = event.visitors or -(-_DEFAULT_VISITOR_COUNT // len(indices)) * len(indices)
    return VisitorCrowd(
        name, start_ns, stop_ns, np.array(indices), request_count, arrivals, visitor_count, target
    )


def _validate_totals(crowds: list[Crowd], base: BaseWorkload) -> None:
    visitor_count = sum(crowd.visitor_count for crowd in crowds if isinstance(crowd, VisitorCrowd))
    if visitor_count > _MAX_VISITORS:
        raise InputError(
            f"{visitor_count:,} visitors exceed the limit of {_MAX_VISITORS:,}. Lower `visitors`.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    _validate_request_count(sum(crowd.request_count for crowd in crowds), 1, base)


def resolve_crowds(
    scenario: schema.Scenario,
    origin: ConfigSource,
    base: BaseWorkload,
    sites: SiteMap,
    cells: CellMap,
) -> tuple[list[Crowd], dict[int, list[int]]]:
    """Return the crowds that start within the run, in time order, and `Workload.crowd_cells`."""
    if (
        surge_count := sum(isinstance(event, SurgeEvent) for event in scenario.events)
    ) > _MAX_SURGES:
        problem = f"{surge_count:,} surges exceed the limit of {_MAX_SURGES:,}. Merge some."
        raise origin.build_error(["events"], problem, ErrorCode.LIMIT_EXCEEDED)
    crowds, cells_by_event, name_counts = list[Crowd](), {}, Counter[str]()
    size_bytes = scenario.workload.size
    for event_index, event in enumerate(scenario.events):
        if not isinstance(event, SurgeEvent | FlashCrowdEvent):
            continue
        with origin.locate_errors(["events", event_index, "cell"]):
            cells.select(event.cell)
        with origin.locate_errors(["events", event_index]):
            cells_by_event[event_index] = indices = select_area(event.cell, event, sites, cells)
            # The name seeds the crowd, so it omits `event_index`, which other events would shift.
            name = f"{event.kind}/{event.at}/{hash_text(str(indices))}"
            name_counts[name] += 1
            if event.at < base.workload.end_ns:
                name = f"{name}/{name_counts[name]}"
                crowds.append(
                    _create_crowd(
                        event, name, indices, base=base, cells=cells, size_bytes=size_bytes
                    )
                )
    with origin.locate_errors(["events"]):
        _validate_totals(crowds, base)
    return sorted(crowds, key=lambda crowd: (crowd.start_ns, crowd.name)), cells_by_event
