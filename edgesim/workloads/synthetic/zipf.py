"""The `zipf` workload: Poisson arrivals, and constant Zipf popularity."""

from collections.abc import Iterator

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.config import schema
from edgesim.kernel import sampling
from edgesim.kernel.requests import Requests
from edgesim.workloads.arrivals import CHUNK_SIZE
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.synthetic.request_generator import UserBinning
from edgesim.workloads.synthetic.synthetic_source import SyntheticSource
from edgesim.workloads.theory import zipf_popularity
from edgesim.workloads.workload import RequestStream


class _UserSampler:
    """Users are in the cells round robin, and equally active unless `activity` is an array."""

    def __init__(self, user_count: int, cell_count: int, activity: Array | float) -> None:
        self._user_count, self._cell_count = user_count, np.uint32(cell_count)
        if isinstance(activity, np.ndarray):
            self.user_shares = activity / activity.sum()
            self.cell_shares = np.bincount(self.home_cells, self.user_shares)
            self._alias_table: Array | None = sampling.build_alias_table(self.user_shares)
        else:
            self.user_shares, self._alias_table = 1 / user_count, None
            self.cell_shares = -((np.arange(cell_count) - user_count) // cell_count) / user_count

    @property
    def home_cells(self) -> Array:
        return np.arange(self._user_count, dtype=np.uint32) % self._cell_count

    def sample_users(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Return `count` users and their cells."""
        if self._alias_table is None:
            users = rng.integers(self._user_count, size=count, dtype=np.uint32)
        else:
            users = np.empty(count, np.uint32)
            sampling.draw_items(self._alias_table, rng.random(count), users)
        # NumPy vectorises // but not %.
        return users, users - users // self._cell_count * self._cell_count


class _ZipfGenerator:
    """Samples by time slot, as rate modulation and surges require."""

    def __init__(
        self, rate: float, popularity: Array, alias_table: Array, users: _UserSampler
    ) -> None:
        self._popularity, self._alias_table, self._users = popularity, alias_table, users
        self._rate_per_ns = rate / units.SECOND

    @property
    def home_cells(self) -> Array:
        return self._users.home_cells

    def compute_cell_means(self, start_ns: int, stop_ns: int) -> Array:
        return np.asarray(self._users.cell_shares * (self._rate_per_ns * (stop_ns - start_ns)))

    def compute_item_means(
        self, start_ns: int, stop_ns: int, binning: UserBinning | None = None
    ) -> Array:
        shares = binning.sum_by_bin(self._users.user_shares) if binning else self._users.cell_shares
        return np.outer(shares * (self._rate_per_ns * (stop_ns - start_ns)), self._popularity)

    def sample_slot(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Requests:
        count = rng.poisson(self._rate_per_ns * (stop_ns - start_ns) * rate_factor)
        items = np.empty(count, np.uint32)
        sampling.draw_items(self._alias_table, rng.random(count), items)
        users, cells = self._users.sample_users(rng, count)
        return Requests(np.sort(rng.integers(start_ns, stop_ns, count)), cells, items, users)


class ZipfSource(SyntheticSource[schema.ZipfConfig]):
    supports_group_tastes = True

    def create_stream(self, replication: int, activity: Array | float = 1.0) -> RequestStream:
        settings = self.settings
        popularity = zipf_popularity(settings.items, settings.exponent)
        # Shuffled, so that an item's index does not leak its rank.
        self.create_rng(replication, "ranks").shuffle(popularity)
        alias_table = sampling.build_alias_table(popularity)
        item_rates_per_ns = popularity * (settings.rate / units.SECOND)
        users = _UserSampler(settings.users, len(self.cells.names), activity)
        stream = RequestStream(
            content=self.sample_content(replication),
            bitrates=np.array([settings.bitrate]),
            items=EntityTable.create_static(settings.items),
            users=EntityTable.create_static(settings.users),
            iterate_chunks=lambda: self._generate_chunks(replication, alias_table, users),
            compute_means=lambda start_ns, stop_ns: item_rates_per_ns * (stop_ns - start_ns),
        )
        generator = _ZipfGenerator(settings.rate, popularity, alias_table, users)
        return self.apply_modulation(stream, replication, lambda: generator)

    def _generate_chunks(
        self, replication: int, alias_table: Array, user_sampler: _UserSampler
    ) -> Iterator[Requests]:
        """Yield requests from exponential gaps, which avoids sorting their times."""
        arrival_rng, item_rng, user_rng = (
            self.create_rng(replication, name) for name in ("arrivals", "items", "users")
        )
        mean_gap_ns, variates = units.SECOND / self.settings.rate, np.empty(CHUNK_SIZE)
        now_ns, count = 0, CHUNK_SIZE
        while count == CHUNK_SIZE:
            times_ns = np.empty(CHUNK_SIZE, np.int64)
            arrival_rng.standard_exponential(out=variates)
            count = sampling.accumulate_times(variates, mean_gap_ns, now_ns, self.end_ns, times_ns)
            items = np.empty(count, np.uint32)
            sampling.draw_items(alias_table, item_rng.random(out=variates[:count]), items)
            users, cells = user_sampler.sample_users(user_rng, count)
            now_ns = int(times_ns[-1])
            yield Requests(times_ns[:count], cells, items, users)
