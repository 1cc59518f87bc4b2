"""Builds the base workload for a scenario's sites, and maps its cells to those sites."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, quote_value
from edgesim.config import schema
from edgesim.config.geography import SitesConfig
from edgesim.config.loader import ConfigSource
from edgesim.geography.sites import CellNames, SiteMap, create_grid_sites, read_sites
from edgesim.workloads.cell_map import CellMap, create_unknown_name_error
from edgesim.workloads.transforms.user_groups import BaseBuilder
from edgesim.workloads.workload import BaseWorkload


class SiteMatch(NamedTuple):
    base: BaseWorkload
    base_scenario: schema.Scenario  # The scenario that `base` was built from.
    sites: SiteMap
    cell_indices: Array | None = None  # Of the base's cells in `sites`. None is the identity.
    diagnostics: Sequence[Diagnostic] = ()

    @property
    def has_recorded_cells(self) -> bool:
        """Whether the data fixes each request's cell. Cell 0 alone, on one site, does not."""
        is_single_cell = self.base.workload.cell_names == [0] and len(self.sites.cell_names) == 1
        return self.base.has_recorded_cells and not is_single_cell

    def build_cell_map(self) -> CellMap:
        """Return the base's cells under the sites' names and order."""
        opening_times_ns = self.base.workload.cells.opening_times_ns
        if self.cell_indices is not None and opening_times_ns:
            reordered_ns = np.zeros(len(self.sites.cell_names), np.int64)
            reordered_ns[self.cell_indices] = opening_times_ns
            opening_times_ns = reordered_ns.tolist()
        return CellMap(self.sites.cell_names, opening_times_ns)


def _override_cells(
    scenario: schema.Scenario, cell_count: int | None, **workload_settings: object
) -> schema.Scenario:
    return scenario.model_copy(
        update={
            "network": scenario.network.model_copy(update={"cells": cell_count}),
            "workload": scenario.workload.model_copy(update=workload_settings),
        }
    )


def _look_up_cells(names: CellNames, sites: SiteMap) -> tuple[Array, list[str]]:
    """Return each name's cell index in `sites`, and the names that have none."""
    indices_by_name = CellMap(sites.cell_names).indices_by_name
    indices = np.array([indices_by_name.get(str(name), 0) for name in names], np.uint32)
    return indices, [str(name) for name in names if str(name) not in indices_by_name]


def _translate_opening_times(
    scenario: schema.Scenario, origin: ConfigSource, sites: SiteMap, base_names: CellNames
) -> dict[str, int]:
    """Return `workload.opens` keyed by `base_names` instead of by the sites' names."""
    times_by_name = getattr(scenario.workload, "opens", {})
    indices, unmatched_names = _look_up_cells(list(times_by_name), sites)
    if unmatched_names:
        error = create_unknown_name_error(
            unmatched_names[0], "cell", list(map(str, sites.cell_names))
        )
        raise origin.build_error(["workload", "opens"], error)
    names = [str(base_names[index]) for index in indices]
    return dict(zip(names, times_by_name.values(), strict=True))


def _match_load_series(
    scenario: schema.Scenario, origin: ConfigSource, build_base: BaseBuilder, sites: SiteMap
) -> SiteMatch:
    """Match the series' cells by name if all of them are sites, and otherwise by order."""
    names = build_base(_override_cells(scenario, None, opens={})).workload.cell_names
    indices, unmatched_names = _look_up_cells(names, sites)
    if not unmatched_names:
        base_scenario = _override_cells(scenario, None)
        return SiteMatch(build_base(base_scenario), base_scenario, sites, indices)
    if len(names) < (cell_count := len(sites.cell_names)):
        raise origin.build_error(
            ["workload", "load"],
            f"its cell {quote_value(unmatched_names[0])} is not a site in {sites.file_name}, and "
            f"its {len(names):,} cells are too few to match the {cell_count:,} sites by order. "
            "Give the cells the sites' names.",
            ErrorCode.UNKNOWN_NAME,
        )
    opens = _translate_opening_times(scenario, origin, sites, names[:cell_count])
    base_scenario = _override_cells(scenario, cell_count, opens=opens)
    message = (
        f"The cell names in workload.load differ from those in {sites.file_name}, so cells are "
        "matched by order."
    )
    diagnostic = Diagnostic(DiagnosticCode.CELLS_MATCHED_BY_ORDER, message, "workload.load")
    return SiteMatch(build_base(base_scenario), base_scenario, sites, None, [diagnostic])


def _match_requests(
    scenario: schema.Scenario, origin: ConfigSource, build_base: BaseBuilder, sites: SiteMap
) -> SiteMatch:
    """Match a trace's recorded cells by name. Any other workload gets one cell for each site."""
    cell_count = len(sites.cell_names)
    opens = _translate_opening_times(scenario, origin, sites, list(range(cell_count)))
    base_scenario = _override_cells(scenario, cell_count, **{"opens": opens} if opens else {})
    match = SiteMatch(build_base(base_scenario), base_scenario, sites)
    if not (match.has_recorded_cells and match.base.workload.is_trace):
        return match
    indices, unmatched_names = _look_up_cells(match.base.workload.cell_names, sites)
    if unmatched_names:
        examples = ", ".join(map(str, sites.cell_names[:3]))
        raise origin.build_error(
            ["network", "sites"],
            f"{len(unmatched_names):,} of the trace's cells, such as "
            f"{quote_value(unmatched_names[0])}, are not in {sites.file_name}, which has sites "
            f"such as {examples}. Add them, or "
            "select the column with their names, as in columns: {site: NAME}.",
            ErrorCode.UNKNOWN_NAME,
        )
    diagnostics = []
    if idle_count := cell_count - len(indices):
        message = f"{idle_count:,} of the sites in {sites.file_name} have no request in the trace."
        code = DiagnosticCode.SITES_WITHOUT_REQUESTS
        diagnostics.append(Diagnostic(code, message, sites.file_name))
    return match._replace(cell_indices=indices, diagnostics=diagnostics)


def match_sites(
    scenario: schema.Scenario, origin: ConfigSource, build_base: BaseBuilder
) -> SiteMatch:
    network, settings = scenario.network, scenario.network.sites or SitesConfig()
    if settings.path is None:
        base = build_base(scenario)
        return SiteMatch(base, scenario, create_grid_sites(settings, base.workload.cell_names))
    with origin.locate_errors(["network", "sites"]):
        sites = read_sites(settings)
    if getattr(scenario.workload, "load", None):
        match = _match_load_series(scenario, origin, build_base, sites)
    else:
        match = _match_requests(scenario, origin, build_base, sites)
    if network.cells in (None, cell_count := len(sites.cell_names)):
        return match
    message = (
        f"{sites.file_name} has {cell_count:,} sites, so network.cells ({network.cells:,}) is "
        "ignored."
    )
    diagnostic = Diagnostic(DiagnosticCode.CELL_COUNT_UNUSED, message, "network.cells")
    return match._replace(diagnostics=[*match.diagnostics, diagnostic])
