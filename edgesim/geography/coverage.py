"""The serving site and the airtime at each point, from a raster that is computed on demand."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.geography.channel import Channel
from edgesim.geography.outages import NO_OUTAGE, OutageSchedule
from edgesim.geography.received_power import GainField, choose_exact_site_count
from edgesim.geography.sites import SiteMap

_NO_SITE = -1
_MAX_PIXEL_SIZE_M = 5.0
_CACHE_SIDE = 1024  # Pixels that are a multiple of this apart share a cache slot.
# `state` holds the outage state plus 1, so 0 marks an empty slot.
_PIXEL = create_record_dtype(x=np.int32, y=np.int32, state=np.int32, site=np.int32, airtime=float)

type _Tree = KDTree  # The alias keeps the import lazy in a NamedTuple's annotation.


class _Availability(NamedTuple):
    """The cells and sites that are up in one outage state. A site is up if any of its cells is."""

    is_cell_up: Array
    is_site_up: Array
    cells_by_site: Array  # The cells that are up, sorted by site.
    site_offsets: Array  # Into `cells_by_site`.
    tree: _Tree  # Of the sites that are up.


class Coverage:
    """Airtimes are nanoseconds per byte, and 0 without a `channel`."""

    def __init__(
        self, sites: SiteMap, channel: Channel | None, outages: OutageSchedule, key: int
    ) -> None:
        self.sites, self._channel, self._outages, self.key = sites, channel, outages, key
        self.tree = KDTree(sites.site_positions)
        self._pixel_size_m = min(_MAX_PIXEL_SIZE_M, sites.radius_m / 20)
        self._pixel_cache = np.zeros(_CACHE_SIDE**2, _PIXEL)
        self._get_availability = lru_cache(8)(self._compute_availability)

    @cached_property
    def gain_field(self) -> GainField | None:
        if not self._channel:
            return None
        position_bytes, radio = self.tree.data.tobytes(), self._channel.settings
        exact_count = choose_exact_site_count(position_bytes, radio, self.sites.radius_m)
        return GainField(self.tree, self._channel, self.key, exact_count)

    def _compute_availability(self, state: int) -> _Availability:
        is_cell_up, cell_sites = self._outages.compute_up_mask(state), self.sites.cell_sites
        cells = np.flatnonzero(is_cell_up).astype(np.uint32)
        cell_counts = np.bincount(cell_sites[cells], minlength=self.tree.n)
        is_site_up = cell_counts > 0
        return _Availability(
            is_cell_up,
            is_site_up,
            cells_by_site=cells[np.argsort(cell_sites[cells], stable=True)],
            site_offsets=np.append(0, cell_counts.cumsum()),
            tree=self.tree if is_site_up.all() else KDTree(self.sites.site_positions[is_site_up]),
        )

    def _select_sites(
        self, points: Array, eligible: _Availability, is_transmitting: Array, reach_m: float
    ) -> tuple[Array, Array]:
        """Return each point's best site among those up in `eligible`, and its airtime."""
        nearest = eligible.tree.query(points, distance_upper_bound=reach_m)[1]
        sites = np.append(np.flatnonzero(eligible.is_site_up), _NO_SITE)[nearest]
        if not self.gain_field:
            return sites, np.zeros(len(points))
        best_sites, *gains = self.gain_field.compute_gains(
            points, sites.clip(0), is_transmitting, eligible.is_site_up
        )
        airtimes = self.gain_field.channel.compute_airtimes(*gains)
        return np.where(sites == _NO_SITE, _NO_SITE, best_sites), airtimes

    def _compute_pixels(self, points: Array, state: int) -> tuple[Array, Array]:
        normal, current = self._get_availability(NO_OUTAGE), self._get_availability(state)
        sites, airtimes = self._select_sites(points, normal, current.is_site_up, np.inf)
        if (is_down := ~current.is_site_up[sites]).any():
            sites[is_down], airtimes[is_down] = self._select_sites(
                points[is_down], current, current.is_site_up, self.sites.reach_m
            )
        return sites, airtimes

    def find_serving_sites(self, points: Array, state: int = NO_OUTAGE) -> tuple[Array, Array]:
        """Return each point's site, or -1 if none is in reach, and its airtime."""
        x, y = np.rint(points.T / self._pixel_size_m).astype(np.int32)
        mask = _CACHE_SIDE - 1
        slots = ((x + state * (_CACHE_SIDE // 3)) & mask) * _CACHE_SIDE + (y & mask)
        pixels = self._pixel_cache.take(slots)
        is_cached = (pixels["x"] == x) & (pixels["y"] == y) & (pixels["state"] == state + 1)
        if len(misses := np.flatnonzero(~is_cached)):
            computed = np.empty(len(misses), _PIXEL)
            computed["x"], computed["y"], computed["state"] = x[misses], y[misses], state + 1
            centres = np.column_stack([x[misses], y[misses]]) * self._pixel_size_m
            computed["site"], computed["airtime"] = self._compute_pixels(centres, state)
            pixels[misses] = self._pixel_cache[slots[misses]] = computed
        return pixels["site"], pixels["airtime"]

    def select_cells(self, sites: Array, users: Array, state: int = NO_OUTAGE) -> Array:
        """Return a cell for each user, round robin over the cells of its site that are up."""
        availability = self._get_availability(state)
        indices = availability.site_offsets[sites]
        if len(self.sites.cell_sites) > self.tree.n:
            indices += users % (availability.site_offsets[sites + 1] - indices)
        return np.asarray(availability.cells_by_site[indices])

    def apply_outages(
        self, times_ns: Array, cells: Array, users: Array, points: Array
    ) -> tuple[Array, Array]:
        """Return the requests' cells after failover from the cells that are down, and airtimes."""
        cells, airtimes = cells.copy(), np.zeros(len(times_ns))
        for span, state in self._outages.split_by_state(times_ns):
            if state != NO_OUTAGE or self._channel:
                sites, airtimes[span] = self.find_serving_sites(points[span], state)
            if state != NO_OUTAGE:
                is_down = ~self._get_availability(state).is_cell_up[cells[span]]
                moves = is_down & (sites != _NO_SITE)
                cells[span][moves] = self.select_cells(sites[moves], users[span][moves], state)
        return cells, airtimes
