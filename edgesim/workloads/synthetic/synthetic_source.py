"""The base class of the synthetic workload kinds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from edgesim.common import seeds, units
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.memo_cache import MemoCache
from edgesim.config import schema
from edgesim.config.events import FlashCrowdEvent
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.cell_map import CellMap
from edgesim.workloads.history import DemandHistory, RequestCycle
from edgesim.workloads.synthetic.rate_modulation import RateModulator
from edgesim.workloads.synthetic.rate_shape import RateShape, compute_offered_rate
from edgesim.workloads.synthetic.request_generator import RequestGenerator, compute_popularity
from edgesim.workloads.workload import (
    DEFAULT_CELL_COUNT,
    BaseSource,
    BaseWorkload,
    RequestStream,
    TargetItem,
    Workload,
    validate_warmup,
)
lazy from edgesim.workloads.synthetic.load_profile import LoadProfile, read_load_profile

if TYPE_CHECKING:
    from edgesim.geography.sites import CellNames

MAX_REQUESTS = 10**11


def _resolve_rate[Settings: schema.SyntheticWorkloadConfig](settings: Settings) -> Settings:
    """Return `settings` with the other rates and `scale` folded into `rate`."""
    rate, factors, key = settings.rate, "workload.rate", "workload.scale"
    if settings.rate_per_user:
        rate, key = settings.rate_per_user * settings.users, "workload.rate_per_user"
        factors = f"{key} × workload.users"
    if offered_rate_bps := compute_offered_rate(settings):
        rate, key = offered_rate_bps / 8 / settings.size, f"workload.{settings.offered_rate_key}"
        factors = f"{key} / workload.size"
    if (rate := rate * settings.scale) > schema.MAX_REQUEST_RATE:
        raise InputError(
            f"{factors} × workload.scale is {rate:,.0f}/s, which exceeds the limit of "
            f"{schema.MAX_REQUEST_RATE:,.0f}/s. Lower one of them.",
            ErrorCode.LIMIT_EXCEEDED,
            key=key,
        )
    return settings.model_copy(update={"rate": rate, "rate_per_user": None, "scale": 1.0})


def _resolve_opening_times(
    times_by_name: Mapping[str, int], cell_names: CellNames, profile: LoadProfile | None
) -> list[int]:
    if not (times_by_name or profile):
        return []
    names = [str(name) for name in cell_names]
    for name in times_by_name.keys() - set(names):
        raise InputError(
            f"workload.opens: unknown cell {quote_value(name)}. {suggest_choice(name, names[:20])}",
            ErrorCode.UNKNOWN_NAME,
            key="workload.opens",
        )
    times_ns = [times_by_name.get(name, 0) for name in names]
    return list(map(max, times_ns, profile.opening_times_ns, strict=True)) if profile else times_ns


def _resolve_duration(
    duration_ns: int | None, settings: schema.SyntheticWorkloadConfig, profile: LoadProfile | None
) -> int:
    if not profile:
        return duration_ns or units.parse_duration(settings.default_duration)
    if duration_ns and duration_ns > profile.duration_ns:
        raise InputError(
            f"duration exceeds the {units.format_duration(profile.duration_ns)} that "
            f"{profile.series.name} covers. Shorten it, or omit it.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="duration",
        )
    return duration_ns or profile.duration_ns


def _validate_volume(
    settings: schema.SyntheticWorkloadConfig,
    cell_count: int,
    end_ns: int,
    profile: LoadProfile | None,
) -> None:
    if settings.users < cell_count:
        raise InputError(
            f"workload.users is {settings.users:,}, but each of the {cell_count:,} cells needs a "
            "user. Raise it.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="workload.users",
        )
    request_count = settings.rate * end_ns / units.SECOND
    if profile:
        request_count = profile.estimate_request_count(end_ns)
    if request_count > MAX_REQUESTS:
        raise InputError(
            f"workload.rate × duration exceeds the limit of {MAX_REQUESTS:,} requests. "
            "Lower one of them.",
            ErrorCode.LIMIT_EXCEEDED,
            key="workload.rate",
        )
    units.validate_total_bytes(request_count, settings.size)


def resolve_rank(rank: int, item_count: int) -> TargetItem:
    if rank > item_count:
        raise InputError(
            f"`rank` is {rank:,}, but there are only {item_count:,} items. Lower it.",
            ErrorCode.INVALID_VALUE,
        )
    return TargetItem(rank=rank)


@dataclass(frozen=True)
class SyntheticSource[Settings: schema.SyntheticWorkloadConfig](BaseSource):
    """A subclass implements `create_stream`, and passes the stream through `apply_modulation`."""

    supports_group_activity = True

    settings: Settings
    seed: int
    cells: CellMap
    end_ns: int
    profile: LoadProfile | None

    @classmethod
    def build_workload(
        cls, scenario: schema.Scenario, settings: Settings, cache: MemoCache
    ) -> BaseWorkload:
        settings = _resolve_rate(settings)
        key = settings, scenario.network.cells, scenario.duration, scenario.warmup, scenario.seed
        return cache.get_or_compute("synthetic", key, partial(cls._build, scenario, settings))

    @classmethod
    def _build(cls, scenario: schema.Scenario, settings: Settings) -> BaseWorkload:
        profile = None
        names: CellNames = list(range(scenario.network.cells or DEFAULT_CELL_COUNT))
        if settings.load:
            profile = read_load_profile(settings.load, settings.rate, scenario.network.cells)
            names = profile.series.cells
        end_ns = _resolve_duration(scenario.duration, settings, profile)
        validate_warmup(scenario.warmup, end_ns)
        _validate_volume(settings, len(names), end_ns, profile)
        cells = CellMap(names, _resolve_opening_times(settings.opens, names, profile))
        source = cls(settings, scenario.seed, cells, end_ns, profile)
        workload = Workload(
            stream_source=source,
            cells=cells,
            end_ns=end_ns,
            block_starts_ns=[scenario.warmup],
            item_count=settings.items,
            epoch_s=settings.start_time / units.SECOND,
            capabilities=settings.capabilities,
            source_id=f"{settings.kind}, seed {scenario.seed}",
            inputs=profile.series.input_hashes if profile else {},
            load_series=profile.series if profile else None,
            synthetic_request_count=settings.rate * end_ns / units.SECOND,
        )
        return BaseWorkload(workload, source, profile.diagnostics if profile else ())

    @property
    def user_count(self) -> int:
        return self.settings.users

    @property
    def mean_rate(self) -> float:
        return self.settings.rate

    def resolve_item(self, event: FlashCrowdEvent) -> TargetItem:
        item_count = self.settings.items
        if event.rank:
            return resolve_rank(event.rank, item_count)
        if not (event.item and event.item.isdecimal() and float(event.item) < item_count):
            raise InputError(
                f"unknown item {quote_value(event.item)}: the ids are 0 to {item_count - 1}. "
                "Omit `item` to create a new one.",
                ErrorCode.UNKNOWN_NAME,
            )
        return TargetItem(item_index=int(event.item))

    def create_rng(self, replication: int, stream_name: str) -> np.random.Generator:
        return seeds.create_rng(self.seed, replication, f"workload/{stream_name}")

    def sample_content(self, replication: int) -> ItemSizes:
        """Return item sizes that are log-normal with the mean `settings.size`."""
        settings = self.settings
        sizes = np.full(settings.items, settings.size)
        if sigma := settings.size_spread:
            rng = self.create_rng(replication, "sizes")
            factors = rng.lognormal(-(sigma**2) / 2, sigma, settings.items)
            sizes = np.clip(np.rint(sizes * factors), 1, units.MAX_ITEM_BYTES).astype(np.int64)
        return ItemSizes(sizes, len(sizes))

    def _build_request_cycle(self, shape: RateShape) -> RequestCycle:
        if self.profile:
            step_ns = self.profile.step_ns
            return RequestCycle(
                step_ns, self.profile.first_week_rates.sum(axis=1) * step_ns * shape.scale
            )
        factors = shape.get_time_factors(np.arange(-units.DAY, 0, units.MINUTE))
        return RequestCycle(units.MINUTE, factors * self.settings.rate * 60)

    def apply_modulation(
        self,
        stream: RequestStream,
        replication: int,
        create_generator: Callable[[], RequestGenerator],
    ) -> RequestStream:
        """Return `stream` with a sampler, and at any rates that vary by time or by cell."""
        settings, opening_times_ns = self.settings, self.cells.opening_times_ns
        shape = RateShape.from_settings(settings, len(self.cells.names), self.seed)
        if settings.offered_rate_key and settings.size_spread:
            # The popular items of a replication are larger or smaller than the mean.
            mean_size = (
                compute_popularity(create_generator(), 0, self.end_ns) @ stream.content.sizes
            )
            shape = replace(shape, scale=settings.size / (mean_size or settings.size))
        modulator = RateModulator(create_generator, self.profile, opening_times_ns or [0], shape)
        history = DemandHistory(
            lambda duration_ns: modulator.sample_requests(
                self.create_rng(replication, "history"), -duration_ns, 0, 1
            ),
            lambda: compute_popularity(create_generator(), -units.HOUR, 0),
            self._build_request_cycle(shape),
        )
        stream = replace(stream, sampler=modulator, rate_modulator=modulator, history=history)
        if shape.is_identity and not opening_times_ns:
            return stream
        return replace(
            stream,
            iterate_chunks=lambda: modulator.sample_requests(
                self.create_rng(replication, "shaped"), 0, self.end_ns, 1
            ),
            compute_means=partial(modulator.compute_item_means, create_generator()),
        )
