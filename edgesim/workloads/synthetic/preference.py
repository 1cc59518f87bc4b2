"""The `preference` workload: drifting Zipf popularity, and users with topic preferences."""

from functools import cached_property

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import HOUR, SECOND
from edgesim.config import schema
from edgesim.kernel import sampling
from edgesim.kernel.requests import Requests
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.synthetic.request_generator import (
    UserBinning,
    generate_chunks,
    iterate_slots,
)
from edgesim.workloads.synthetic.synthetic_source import SyntheticSource
from edgesim.workloads.synthetic.user_preferences import UserPreferences
from edgesim.workloads.theory import zipf_popularity
from edgesim.workloads.workload import RequestStream

_TOPIC_COUNT = 32
_MAX_PREFERENCE_SIGMA = 4.0  # Of the log-normal topic weights, at `similarity` 0.


class _DriftingRanking:
    """The item at each popularity rank. Every hour, a random subset rotates its ranks."""

    def __init__(self, settings: schema.PreferenceConfig, rng: np.random.Generator) -> None:
        self._rng, self._past_rng, self._hour_index = rng, rng.spawn(1)[0], 0
        self._past_ranks: list[Array] = []  # The subsets of the hours before 0, latest first.
        self._hourly_probability = 1 - (1 - settings.drift) ** (1 / 24)
        self._items = rng.permutation(settings.items)

    def _draw_ranks(self, rng: np.random.Generator) -> Array:
        item_count = len(self._items)
        moved_count = rng.binomial(item_count, self._hourly_probability)
        return np.asarray(rng.choice(item_count, moved_count, replace=False))

    def advance_to(self, time_ns: int) -> Array:
        """The first call may have a negative time, from which the ranking drifts to that at 0."""
        while time_ns // HOUR < self._hour_index <= 0:
            self._past_ranks.append(ranks := self._draw_ranks(self._past_rng))
            self._items[ranks] = np.roll(self._items[ranks], -1)
            self._hour_index -= 1
        while self._hour_index < time_ns // HOUR:
            ranks = self._past_ranks.pop() if self._past_ranks else self._draw_ranks(self._rng)
            self._items[ranks] = np.roll(self._items[ranks], 1)
            self._hour_index += 1
        return self._items


class _PreferenceGenerator:
    """Times must not decrease between calls, since each call advances the ranking."""

    def __init__(
        self,
        settings: schema.PreferenceConfig,
        ranking: _DriftingRanking,
        preferences: UserPreferences,
        item_topics: Array,
    ) -> None:
        self._ranking, self._preferences, self._item_topics = ranking, preferences, item_topics
        self._popularity = zipf_popularity(settings.items, settings.exponent)
        self._rate_per_ns = settings.rate / SECOND

    @cached_property
    def _alias_table(self) -> Array:
        return sampling.build_alias_table(self._popularity)

    @property
    def home_cells(self) -> Array:
        return self._preferences.home_cells

    def _compute_totals(self, start_ns: int, stop_ns: int) -> Array:
        """Return each item's mean request count over all cells."""
        totals = np.zeros(len(self._popularity))
        for begin_ns, end_ns in iterate_slots(start_ns, stop_ns):
            mean_count = self._rate_per_ns * (end_ns - begin_ns)
            totals[self._ranking.advance_to(begin_ns)] += self._popularity * mean_count
        return totals

    def compute_cell_means(self, start_ns: int, stop_ns: int) -> Array:
        totals = self._compute_totals(start_ns, stop_ns)
        return self._preferences.compute_cell_means(totals, self._item_topics)

    def compute_item_means(
        self, start_ns: int, stop_ns: int, binning: UserBinning | None = None
    ) -> Array:
        totals = self._compute_totals(start_ns, stop_ns)
        return self._preferences.distribute_means(totals, self._item_topics, binning)

    def sample_slot(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Requests:
        count = rng.poisson(self._rate_per_ns * (stop_ns - start_ns) * rate_factor)
        ranks = np.empty(count, np.uint32)
        sampling.draw_items(self._alias_table, rng.random(count), ranks)
        items = self._ranking.advance_to(start_ns)[ranks]
        times_ns = rng.integers(start_ns, stop_ns, count)
        return self._preferences.assign_users(rng, times_ns, items, self._item_topics)


class PreferenceSource(SyntheticSource[schema.PreferenceConfig]):
    supports_group_tastes = True

    def create_stream(self, replication: int, activity: Array | float = 1.0) -> RequestStream:
        settings, user_rng = self.settings, self.create_rng(replication, "users")
        sigma = _MAX_PREFERENCE_SIGMA * (1 - settings.similarity)
        topic_weights = user_rng.lognormal(0, sigma, (settings.users, _TOPIC_COUNT))
        home_cells = np.arange(settings.users, dtype=np.uint32) % np.uint32(len(self.cells.names))
        user_activity = user_rng.lognormal(0, settings.activity_spread, settings.users) * activity
        preferences = UserPreferences(topic_weights, user_activity, home_cells)
        topics = self.create_rng(replication, "topics").integers(_TOPIC_COUNT, size=settings.items)

        def create_generator() -> _PreferenceGenerator:
            ranking = _DriftingRanking(settings, self.create_rng(replication, "ranks"))
            return _PreferenceGenerator(settings, ranking, preferences, topics)

        stream = RequestStream(
            content=self.sample_content(replication),
            bitrates=np.array([settings.bitrate]),
            items=EntityTable.create_static(settings.items),
            users=EntityTable.create_static(settings.users),
            iterate_chunks=lambda: generate_chunks(
                create_generator(),
                self.create_rng(replication, "requests"),
                self.end_ns,
                settings.rate,
            ),
            compute_means=create_generator().compute_item_means,
        )
        return self.apply_modulation(stream, replication, create_generator)
