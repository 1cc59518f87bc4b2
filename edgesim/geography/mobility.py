"""Mobility models. A position depends on the user and the time, never on earlier queries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.config.geography import MobilityConfig
from edgesim.geography import compiled
from edgesim.geography.coverage import Coverage
from edgesim.geography.position_sampler import PositionSampler, sample_covered_area
lazy from edgesim.geography.tracks import Tracks

_LEGS_PER_TOUR = 100
_MAX_CACHED_LEGS = 1 << 20

# Maps users, times in nanoseconds and home cells to points. NaN is a user in the home cell.
type Locator = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class MobilityContext:
    """The state of one replication that mobility models use."""

    coverage: Coverage
    create_rng: Callable[[str], np.random.Generator]
    user_count: int

    @cached_property
    def position_sampler(self) -> PositionSampler:
        return PositionSampler(self.create_rng("spots"), self.coverage)

    def derive_key(self, stream_name: str) -> int:
        return int(self.create_rng(stream_name).integers(2**63))


class MobilityModel(Protocol):
    def prepare_replication(self, context: MobilityContext, /) -> Callable[[], Locator]:
        """Return a factory of locators. Each pass over the requests creates its own."""


def _get_speed_range(settings: MobilityConfig) -> tuple[float, float]:
    return settings.speed or settings.default_speeds[settings.model]


@dataclass(frozen=True)
class WaypointMobility:
    settings: MobilityConfig
    cells: list[int]  # Their area contains the waypoints.

    def prepare_replication(self, context: MobilityContext) -> Callable[[], Locator]:
        key, sites = context.derive_key("waypoint"), context.coverage.sites.cell_sites[self.cells]
        rng = context.create_rng("waypoints")
        waypoints = sample_covered_area(rng, context.coverage, np.unique(sites))
        min_speed, max_speed = speed_range = _get_speed_range(self.settings)
        pauses_s = self.settings.pause[0] / units.SECOND, self.settings.pause[1] / units.SECOND
        mean_inverse_speed = np.mean(1 / np.linspace(min_speed, max_speed, 1000))
        mean_leg_m = np.linalg.norm(np.diff(waypoints, axis=0), axis=1).mean()
        mean_leg_s = mean_leg_m * mean_inverse_speed + np.mean(pauses_s)
        max_travel_s = np.linalg.norm(np.ptp(waypoints, axis=0)) / min_speed
        tour_s = float(max(_LEGS_PER_TOUR * mean_leg_s, 2 * max_travel_s))

        def create_locator() -> Locator:
            legs = np.zeros(min(context.user_count, _MAX_CACHED_LEGS), compiled.LEG)
            legs["user"] = -1
            return lambda users, times_ns, _home_cells: compiled.compute_waypoint_positions(
                key, users, times_ns / units.SECOND, waypoints, speed_range, pauses_s, tour_s, legs
            )

        return create_locator


@dataclass(frozen=True)
class StationaryMobility:
    home_cells: list[int] | None  # None keeps the home cells that the workload assigns.

    def prepare_replication(self, context: MobilityContext) -> Callable[[], Locator]:
        sampler, choices = context.position_sampler, np.array(self.home_cells)
        cell_key, position_key = context.derive_key("suburb"), context.derive_key("home")

        def locate_users(users: Array, _times_ns: Array, home_cells: Array) -> Array:
            if self.home_cells:
                uniforms = compiled.compute_uniforms(cell_key, users)
                home_cells = choices[(uniforms * len(choices)).astype(int)]
            return sampler.sample_positions(position_key, users, home_cells)

        return lambda: locate_users


@dataclass(frozen=True)
class CommuteMobility:
    settings: MobilityConfig
    homes: StationaryMobility
    work_cells: list[int] | None  # None is all cells, weighted towards the centre.
    week_offset_s: float  # From a Monday's midnight to the start of the run.

    def prepare_replication(self, context: MobilityContext) -> Callable[[], Locator]:
        settings, sampler = self.settings, context.position_sampler
        work_key, desk_key, speed_key, commute_key = map(
            context.derive_key, ("work", "desk", "speed", "commute")
        )
        locate_homes = self.homes.prepare_replication(context)()
        positions = context.coverage.sites.cell_positions
        work_cells = np.array(self.work_cells or range(len(positions)))
        radii_m = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)[work_cells]
        weights = np.exp(-radii_m / (radii_m.mean() or 1) * (self.work_cells is None))
        cumulative_weights = weights.cumsum()
        min_speed, max_speed = _get_speed_range(settings)
        departure_s, return_s, jitter_s = (
            time_ns / units.SECOND for time_ns in (settings.leave, settings.back, settings.spread)
        )

        def locate_users(users: Array, times_ns: Array, home_cells: Array) -> Array:
            homes = locate_homes(users, times_ns, home_cells)
            work_draws = compiled.compute_uniforms(work_key, users) * cumulative_weights[-1]
            cells = work_cells[cumulative_weights.searchsorted(work_draws)]
            displacements = sampler.sample_positions(desk_key, users, cells) - homes
            speed_draws = compiled.compute_uniforms(speed_key, users)
            progress = compiled.compute_commute_progress(
                commute_key,
                users,
                times_ns / units.SECOND + self.week_offset_s,
                np.hypot(*displacements.T) / (min_speed + (max_speed - min_speed) * speed_draws),
                departure_s,
                (return_s - departure_s) % units.DAY_S,
                jitter_s,
                settings.days,
            )
            return np.asarray(homes + displacements * progress[:, None])

        return lambda: locate_users


@dataclass(frozen=True)
class TrackMobility:
    tracks: Tracks

    def prepare_replication(self, _context: MobilityContext) -> Callable[[], Locator]:
        tracks, user_tracks = self.tracks, self.tracks.user_tracks
        track_count = len(tracks.offsets) - 1
        # Copies: a worker maps its arrays read-only, and Numba would compile again for those.
        samples = [np.array(each) for each in (tracks.offsets, tracks.times_ns, tracks.positions)]

        def locate_users(users: Array, times_ns: Array, _home_cells: Array) -> Array:
            indices = users % track_count if user_tracks is None else user_tracks[users]
            points = compiled.interpolate_tracks(indices.clip(0), times_ns, *samples)
            points[indices < 0] = np.nan
            return points

        return lambda: locate_users
