"""The `shot-noise` workload: each item is a Poisson process whose rate peaks after its release."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.units import HOUR, SECOND
from edgesim.config import schema
from edgesim.config.events import FlashCrowdEvent
from edgesim.kernel.requests import Requests
from edgesim.workloads.synthetic.population import SyntheticItems, generate_items, generate_users
from edgesim.workloads.synthetic.request_generator import (
    UserBinning,
    generate_chunks,
    iterate_slots,
)
from edgesim.workloads.synthetic.synthetic_source import SyntheticSource
from edgesim.workloads.synthetic.user_preferences import UserPreferences
from edgesim.workloads.workload import RequestStream, TargetItem

_MAX_AGE_LIFETIMES = 10  # An item older than this multiple of `lifetime` gets no requests.
_PEAK_HOUR = 20


def _compute_hourly_factors(settings: schema.ShotNoiseConfig) -> Array:
    """Return a rate factor for each hour of the week, from Monday, with a mean of 1."""
    hours = np.arange(7 * 24)
    if settings.load or settings.daily_profile:  # Either has its own seasonality.
        return np.ones(len(hours))
    daily = 1 + settings.daily * np.cos(2 * np.pi * (hours - _PEAK_HOUR) / 24)
    factors = daily * (1 + settings.weekly * (hours >= 5 * 24))
    return np.asarray(factors / factors.mean())


class _ShotNoiseGenerator:
    def __init__(
        self,
        settings: schema.ShotNoiseConfig,
        items: SyntheticItems,
        preferences: UserPreferences,
        end_ns: int,
    ) -> None:
        self._items, self._preferences = items, preferences
        self._releases_ns = items.table.known_at_ns
        self._max_age_ns = _MAX_AGE_LIFETIMES * settings.lifetime
        self._hourly_factors = _compute_hourly_factors(settings)
        shares = self._compute_cdf(slice(None), end_ns) - self._compute_cdf(slice(None), 0)
        run_volume = (items.volumes * shares).sum() or 1
        self._volumes = items.volumes * settings.rate * end_ns / SECOND / run_volume

    def _compute_cdf(self, items: slice | Array, time_ns: int) -> Array:
        """Return the share of each item's requests before `time_ns`: log-logistic in its age."""
        ages_ns = np.clip(time_ns - self._releases_ns[items], 0, self._max_age_ns)
        ages = ages_ns / self._items.lifetimes_ns[items]
        return np.asarray(ages * ages / (1 + ages * ages))

    def _compute_active_means(self, start_ns: int, stop_ns: int) -> tuple[slice, Array]:
        """Return the items that are active in a slot, and their mean request counts."""
        active = slice(*self._releases_ns.searchsorted([start_ns - self._max_age_ns, stop_ns]))
        shares = self._compute_cdf(active, stop_ns) - self._compute_cdf(active, start_ns)
        factor = self._hourly_factors[start_ns // HOUR % len(self._hourly_factors)]
        return active, self._volumes[active] * np.maximum(shares, 0) * factor

    @property
    def home_cells(self) -> Array:
        return self._preferences.home_cells

    def compute_item_means(
        self, start_ns: int, stop_ns: int, binning: UserBinning | None = None
    ) -> Array:
        totals = np.zeros(len(self._releases_ns))
        for slot in iterate_slots(start_ns, stop_ns):
            active, means = self._compute_active_means(*slot)
            totals[active] += means
        return self._preferences.distribute_means(totals, self._items.topics, binning)

    def compute_cell_means(self, start_ns: int, stop_ns: int) -> Array:
        active, means = self._compute_active_means(start_ns, stop_ns)
        return self._preferences.compute_cell_means(means, self._items.topics[active])

    def sample_slot(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Requests:
        active, means = self._compute_active_means(start_ns, stop_ns)
        items = np.arange(active.start, active.stop).repeat(rng.poisson(means * rate_factor))
        cdf = rng.uniform(self._compute_cdf(items, start_ns), self._compute_cdf(items, stop_ns))
        ages_ns = (np.sqrt(cdf / (1 - cdf)) * self._items.lifetimes_ns[items]).astype(np.int64)
        times_ns = np.clip(self._releases_ns[items] + ages_ns, start_ns, stop_ns - 1)
        return self._preferences.assign_users(rng, times_ns, items, self._items.topics)


class ShotNoiseSource(SyntheticSource[schema.ShotNoiseConfig]):
    def create_stream(self, replication: int, activity: Array | float = 1.0) -> RequestStream:
        settings, item_rng = self.settings, self.create_rng(replication, "items")
        # Releases begin one maximum age early, so that the run starts in a steady state.
        first_release_ns = -_MAX_AGE_LIFETIMES * settings.lifetime
        releases_ns = np.sort(item_rng.integers(first_release_ns, self.end_ns, settings.items))
        items = generate_items(item_rng, settings, releases_ns)
        users, preferences = generate_users(
            self.create_rng(replication, "users"), settings, len(self.cells.names), activity
        )
        generator = _ShotNoiseGenerator(settings, items, preferences, self.end_ns)
        stream = RequestStream(
            content=self.sample_content(replication),
            bitrates=items.bitrates,
            items=items.table,
            users=users,
            iterate_chunks=lambda: generate_chunks(
                generator, self.create_rng(replication, "requests"), self.end_ns, settings.rate
            ),
            compute_means=generator.compute_item_means,
        )
        return self.apply_modulation(stream, replication, lambda: generator)

    def resolve_item(self, event: FlashCrowdEvent) -> TargetItem:
        if not event.rank:
            raise InputError(
                "`item` cannot be used with shot-noise, whose item ids are random. Set `rank` "
                "instead, such as 1.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return super().resolve_item(event)
