"""Applies a scenario's sites, cell groups, user groups, movement and demand events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgesim.common import units
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.config import schema
from edgesim.config.events import SurgeEvent
from edgesim.config.geography import RadioConfig
from edgesim.config.loader import ConfigSource
from edgesim.geography.cell_association import HANDOVER_INTERVAL_NS
from edgesim.workloads.cell_map import validate_event_cell_count
from edgesim.workloads.transforms.cell_selection import resolve_cell_groups
from edgesim.workloads.transforms.crowds import resolve_crowds
from edgesim.workloads.transforms.geography_builder import build_geography, resolve_movements
from edgesim.workloads.transforms.site_matching import SiteMatch, match_sites
from edgesim.workloads.transforms.transformed_source import (
    TransformedReplication,
    TransformedSource,
)
from edgesim.workloads.transforms.user_groups import BaseBuilder, resolve_user_groups
from edgesim.workloads.workload import Workload

_MAX_GROUP_CELLS = 1_000_000  # Each pair of a group and a cell has its own counters.
_MAX_LISTED_GROUPS = 12


def _filter_base_diagnostics(match: SiteMatch, source: TransformedSource) -> list[Diagnostic]:
    """Return the base's diagnostics that still hold after the transforms."""
    obsolete_codes, geography = set(), source.geography
    if match.cell_indices is not None:  # The sites set the base's cell count, and not the user.
        obsolete_codes.add(DiagnosticCode.CELL_COUNT_UNUSED)
    if source.has_mobility:
        obsolete_codes.add(DiagnosticCode.SYNTHETIC_CELLS)
    if source.crowds or source.has_mobility or (geography and len(geography.outages.boundaries_ns)):
        # The bound was computed from the trace's own requests and cells.
        obsolete_codes.add(DiagnosticCode.REACTIVE_HIT_RATIO_BOUND)
    return [entry for entry in match.base.diagnostics if entry.code not in obsolete_codes]


def _describe_transforms(
    scenario: schema.Scenario, match: SiteMatch, source: TransformedSource
) -> Iterator[Diagnostic]:
    base, sites, geography, groups = match.base, match.sites, source.geography, source.groups
    if geography and not sites.file_name and sites.cell_names != [*range(len(sites.cell_names))]:
        message = "The cells' positions are synthetic: a hexagonal grid, filled in cell order."
        yield Diagnostic(DiagnosticCode.SYNTHETIC_SITE_POSITIONS, message, "network.sites")
    base_codes = {diagnostic.code for diagnostic in base.diagnostics}
    if source.has_mobility and DiagnosticCode.SYNTHETIC_CELLS in base_codes:
        message = "The trace has no cell column, so its users' movement determines their cells."
        yield Diagnostic(DiagnosticCode.CELLS_FROM_MOBILITY, message, "movement")
    if groups and len(groups.names) <= _MAX_LISTED_GROUPS:
        sizes = zip(groups.names, groups.sizes, strict=True)
        message = f"Users by group: {'; '.join(f'{name} {size:,}' for name, size in sizes)}."
        yield Diagnostic(DiagnosticCode.GROUP_SIZES, message, "groups")
    if source.is_trace and any(isinstance(event, SurgeEvent) for event in scenario.events):
        message = (
            "A surge resamples the trace's recent items and never requests a new one, so it "
            "overstates the hit ratio."
        )
        yield Diagnostic(DiagnosticCode.SURGE_RESAMPLED, message, "events")
    if geography and geography.radio.model and geography.radio.rate != RadioConfig().rate:
        message = "The radio model sets each user's rate, so network.radio.rate is ignored."
        yield Diagnostic(DiagnosticCode.RADIO_RATE_UNUSED, message, "network.radio.rate")
    if source.has_mobility and (association := TransformedReplication(source, 0).association):
        mean, margin = association.estimate_handover_rate(base.workload.end_ns)
        message = (
            f"Handovers: {mean:.3g} ± {margin:.2g} per user and hour, estimated from positions "
            f"{units.format_duration(HANDOVER_INTERVAL_NS)} apart."
        )
        yield Diagnostic(DiagnosticCode.HANDOVER_RATE, message, "movement")


def apply_transforms(
    scenario: schema.Scenario, origin: ConfigSource, build_base: BaseBuilder, *, has_positions: bool
) -> tuple[Workload, Sequence[Diagnostic]]:
    """Return the transformed workload and its diagnostics.

    Without `has_positions`, the sites serve only to resolve the areas of cell groups and events.
    """
    match = match_sites(scenario, origin, build_base)
    base, cells, groups = match.base, match.build_cell_map(), None
    if scenario.groups:
        groups = resolve_user_groups(match.base_scenario, origin, base, build_base)
        if len(groups.names) * len(cells.names) > _MAX_GROUP_CELLS:
            problem = (
                f"{len(groups.names):,} groups × {len(cells.names):,} cells exceed the limit of "
                f"{_MAX_GROUP_CELLS:,}. Use fewer groups."
            )
            raise origin.build_error(["groups"], problem, ErrorCode.LIMIT_EXCEEDED)
    movements = resolve_movements(scenario, origin, match, groups)
    sites, geography = movements.sites, None
    if has_positions:
        cells = replace(cells, positions=sites.cell_positions, degrees=sites.cell_degrees)
    cells = resolve_cell_groups(scenario, origin, sites, cells)
    with origin.locate_errors(["events"]):
        validate_event_cell_count(scenario.events, cells)
    if has_positions:
        geography = build_geography(scenario, origin, match, movements, cells)
    crowds, crowd_cells = resolve_crowds(scenario, origin, base, sites, cells)
    source = TransformedSource(
        base=base.source,
        seed=scenario.seed,
        is_trace=base.workload.is_trace,
        cell_count=len(cells.names),
        cell_indices=match.cell_indices,
        new_item_bitrate=scenario.workload.bitrate,
        geography=geography,
        groups=groups,
        crowds=crowds,
    )
    diagnostics = _filter_base_diagnostics(match, source)
    diagnostics += [*sites.diagnostics, *match.diagnostics]
    inputs = {**base.workload.inputs, **sites.inputs}
    for tracks in movements.tracks:
        diagnostics += tracks.diagnostics
        inputs |= tracks.inputs
    workload = replace(
        base.workload,
        stream_source=source if geography or groups or crowds else base.source,
        cells=cells,
        item_count=base.workload.item_count + len(source.new_item_crowds),
        inputs=inputs,
        group_names=source.group_names,
        added_request_count=sum(crowd.request_count for crowd in crowds),
        crowd_cells=crowd_cells,
    )
    return workload, [*diagnostics, *_describe_transforms(scenario, match, source)]
