"""Users' positions in one replication, and the cells that serve them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.config.geography import RadioConfig
from edgesim.geography.channel import Channel
from edgesim.geography.coverage import Coverage
from edgesim.geography.mobility import Locator, MobilityContext, MobilityModel
from edgesim.geography.outages import OutageSchedule
from edgesim.geography.sites import SiteMap

NO_MOBILITY = -1
HANDOVER_INTERVAL_NS = 10 * units.SECOND
_HANDOVER_SAMPLE_COUNT = 1 << 16


@dataclass(frozen=True)
class Geography:
    """The sites, radio, outages and mobility that all replications share."""

    sites: SiteMap
    radio: RadioConfig
    outages: OutageSchedule
    mobility_models: Sequence[MobilityModel]
    group_models: Array  # An index into `mobility_models`, or `NO_MOBILITY`, for each user group.
    user_count: int
    has_users: bool  # If False, each request has an independent position.


class CellAssociation:
    def __init__(
        self,
        geography: Geography,
        create_rng: Callable[[str], np.random.Generator],
        user_groups: Array | None,
    ) -> None:
        self._geography, self._user_groups = geography, user_groups
        self.channel = Channel(geography.radio) if geography.radio.model else None
        key = int(create_rng("signals").integers(2**63))
        self.coverage = Coverage(geography.sites, self.channel, geography.outages, key)
        self.context = MobilityContext(self.coverage, create_rng, geography.user_count)
        self._home_key = self.context.derive_key("home")

    @cached_property
    def _locator_factories(self) -> list[Callable[[], Locator]]:
        models = self._geography.mobility_models
        return [model.prepare_replication(self.context) for model in models]

    def create_locators(self) -> list[Locator]:
        """Return a locator for each mobility model. They are fastest for increasing times."""
        return [create_locator() for create_locator in self._locator_factories]

    def _compute_positions(
        self, locators: list[Locator], times_ns: Array, home_cells: Array, users: Array
    ) -> Array:
        group_models = self._geography.group_models
        if self._user_groups is None or not group_models.any():
            return locators[0](users, times_ns, home_cells)
        points = np.full((len(users), 2), np.nan)
        model_indices = group_models[self._user_groups[users]]
        for model_index, locator in enumerate(locators):
            rows = np.flatnonzero(model_indices == model_index)
            points[rows] = locator(users[rows], times_ns[rows], home_cells[rows])
        return points

    def locate_users(
        self, locators: list[Locator], times_ns: Array, home_cells: Array, users: Array
    ) -> tuple[Array, Array]:
        """Return the users' cells without outages, and their points: NaN in the home cell."""
        if not locators:
            return home_cells, np.full((len(users), 2), np.nan)
        points = self._compute_positions(locators, times_ns, home_cells, users)
        is_home = np.isnan(points[:, 0])
        cells, rows = home_cells.copy(), np.flatnonzero(~is_home) if is_home.any() else slice(None)
        sites, _ = self.coverage.find_serving_sites(points[rows])
        cells[rows] = self.coverage.select_cells(sites, users[rows])
        return cells, points

    def fill_home_positions(
        self, points: Array, times_ns: Array, cells: Array, users: Array
    ) -> None:
        """Overwrite NaN rows of `points` with the positions in `cells` of the requests' users."""
        if len(rows := np.flatnonzero(np.isnan(points[:, 0]))):
            identities = users if self._geography.has_users else times_ns
            sampler = self.context.position_sampler
            points[rows] = sampler.sample_positions(self._home_key, identities[rows], cells[rows])

    def apply_outages(
        self, times_ns: Array, cells: Array, users: Array, points: Array, *, needs_airtimes: bool
    ) -> tuple[Array, Array]:
        """Return the cells after failover, and with `needs_airtimes` the nanoseconds per byte.

        NaN rows of `points` may be overwritten with positions in `cells`.
        """
        if not (needs_airtimes or self._geography.outages.has_outage(times_ns)):
            return cells, np.zeros(len(times_ns))
        self.fill_home_positions(points, times_ns, cells, users)
        return self.coverage.apply_outages(times_ns, cells, users, points)

    def estimate_handover_rate(self, end_ns: int) -> tuple[float, float]:
        """Return the cell changes per user and hour, and the half-width of their 95% interval.

        Each sample compares a random user's cell at a random time and `HANDOVER_INTERVAL_NS` later.
        """
        rng, sample_count = self.context.create_rng("handovers"), _HANDOVER_SAMPLE_COUNT
        users = rng.integers(self.context.user_count, size=sample_count, dtype=np.uint32).repeat(2)
        times_ns = np.add.outer(rng.integers(end_ns, size=sample_count), [0, HANDOVER_INTERVAL_NS])
        home_cells = users % np.uint32(len(self._geography.sites.cell_names))
        cells, _ = self.locate_users(self.create_locators(), times_ns.ravel(), home_cells, users)
        change_count = np.count_nonzero(cells[::2] != cells[1::2])
        # The rule of three gives the bound for a count of 0.
        margin = max(1.96 * (change_count * (1 - change_count / sample_count)) ** 0.5, 3)
        per_hour = units.HOUR / HANDOVER_INTERVAL_NS / sample_count
        return float(change_count * per_hour), float(margin * per_hour)
