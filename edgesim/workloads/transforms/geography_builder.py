"""Resolves a scenario's movement and outages to the cell indices and times of a `Geography`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.config.document import KeyPath
from edgesim.config.geography import MobilityConfig
from edgesim.config.loader import ConfigSource
from edgesim.geography.cell_association import NO_MOBILITY, Geography
from edgesim.geography.mobility import (
    CommuteMobility,
    MobilityModel,
    StationaryMobility,
    TrackMobility,
    WaypointMobility,
)
from edgesim.geography.outages import OutageInterval, OutageSchedule
from edgesim.geography.sites import SiteMap
from edgesim.workloads.cell_map import CellMap
from edgesim.workloads.transforms.site_matching import SiteMatch
from edgesim.workloads.transforms.user_groups import UserGroups
from edgesim.workloads.workload import Workload
lazy from edgesim.geography.tracks import Tracks, read_tracks


class _MovementEntry(NamedTuple):
    key: KeyPath
    settings: MobilityConfig
    tracks: Tracks | None


class ResolvedMovements(NamedTuple):
    entries: list[_MovementEntry]  # Groups that share the scenario's `movement` share an entry.
    group_entries: list[int]  # Each group's index into `entries`, or `NO_MOBILITY`.
    sites: SiteMap  # A grid takes its projection from the first tracks that are in degrees.

    @property
    def tracks(self) -> list[Tracks]:
        return [entry.tracks for entry in self.entries if entry.tracks]


def _list_group_movements(
    scenario: schema.Scenario, groups: UserGroups | None
) -> Sequence[tuple[KeyPath, MobilityConfig | None]]:
    """Return the key and the movement of each group, or one pair for all users."""
    default: tuple[KeyPath, MobilityConfig | None] = ["movement"], scenario.movement
    if not groups:
        return [default]
    return [
        (["groups", key, "movement"], group.movement) if group.movement else default
        for key, group in zip(groups.keys, groups.settings, strict=True)
    ]


def _validate_mobility(match: SiteMatch) -> None:
    if match.has_recorded_cells:
        raise InputError(
            "the workload sets the cell of each request, so movement would have no effect. "
            "Remove the movement, or the workload's cell column.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    if "users" not in match.base.workload.capabilities:
        raise InputError(
            "the trace has no user column, which movement needs. Add one, or remove the movement.",
            ErrorCode.MISSING_COLUMN,
        )


def _read_movement_tracks(settings: MobilityConfig, match: SiteMatch, sites: SiteMap) -> Tracks:
    workload = match.base.workload
    # Numeric times are on the trace's clock, so they default to its unit too.
    trace_format = getattr(match.base_scenario.workload, "time_format", None)
    if trace_format and "%" not in trace_format and not settings.time_format:
        settings = settings.model_copy(update={"time_format": trace_format})
    return read_tracks(
        settings,
        sites,
        start_ns=round(workload.epoch_s * 1e6) * 1000 if workload.is_trace else None,
        duration_ns=workload.end_ns,
        user_ids=match.base.source.user_ids,
    )


def resolve_movements(
    scenario: schema.Scenario, origin: ConfigSource, match: SiteMatch, groups: UserGroups | None
) -> ResolvedMovements:
    """Validate each group's movement, and read the tracks of those that come from a file."""
    entries, group_entries, sites = list[_MovementEntry](), [], match.sites
    indices_by_identity: dict[int, int] = {}
    for key, settings in _list_group_movements(scenario, groups):
        if not settings or (settings.model == "still" and not settings.home):
            group_entries.append(NO_MOBILITY)
            continue
        if id(settings) not in indices_by_identity:
            indices_by_identity[id(settings)], tracks = len(entries), None
            with origin.locate_errors(key):
                _validate_mobility(match)
                if settings.model == "file":
                    tracks = _read_movement_tracks(settings, match, sites)
                    sites = replace(sites, projection=sites.projection or tracks.projection)
            entries.append(_MovementEntry(key, settings, tracks))
        group_entries.append(indices_by_identity[id(settings)])
    return ResolvedMovements(entries, group_entries, sites)


def _compute_week_offset(workload: Workload) -> float:
    """Return the seconds from a Monday's midnight to the start. A run without dates has 0."""
    if workload.load_series:
        return float(workload.load_series.local_starts_s[0] - units.FIRST_MONDAY_S)
    return workload.epoch_s - units.FIRST_MONDAY_S * (
        workload.epoch_s * units.SECOND >= units.RELATIVE_CLOCK_LIMIT_NS
    )


def _create_model(entry: _MovementEntry, cells: CellMap, workload: Workload) -> MobilityModel:
    settings = entry.settings
    if entry.tracks:
        return TrackMobility(entry.tracks)
    if settings.model == "waypoint":
        return WaypointMobility(settings, cells.select(settings.area))
    homes = StationaryMobility(cells.select(settings.home) if settings.home else None)
    if settings.model == "still":
        return homes
    work_cells = cells.select(settings.work) if settings.work else None
    return CommuteMobility(settings, homes, work_cells, _compute_week_offset(workload))


def _build_outages(
    scenario: schema.Scenario, origin: ConfigSource, cells: CellMap
) -> OutageSchedule:
    """A cell that has not opened yet counts as down."""
    opening_times_ns = np.array(cells.opening_times_ns)
    outages = [
        OutageInterval(0, time_ns, np.flatnonzero(opening_times_ns == time_ns).tolist())
        for time_ns in sorted(set(cells.opening_times_ns) - {0})
    ]
    for event_index, event in enumerate(scenario.events):
        if event.kind == "outage":
            with origin.locate_errors(["events", event_index, "cell"]):
                indices = cells.select(event.cell)
            stop_ns = event.at + (event.duration_ns or units.MAX_TIME_NS)
            outages.append(OutageInterval(event.at, stop_ns, indices))
    return OutageSchedule(len(cells.names), outages)


def build_geography(
    scenario: schema.Scenario,
    origin: ConfigSource,
    match: SiteMatch,
    movements: ResolvedMovements,
    cells: CellMap,
) -> Geography:
    models = []
    for entry in movements.entries:
        with origin.locate_errors(entry.key):
            models.append(_create_model(entry, cells, match.base.workload))
    return Geography(
        sites=movements.sites,
        radio=scenario.network.radio,
        outages=_build_outages(scenario, origin, cells),
        mobility_models=models,
        group_models=np.array(movements.group_entries),
        user_count=match.base.source.user_count,
        has_users="users" in match.base.workload.capabilities,
    )
