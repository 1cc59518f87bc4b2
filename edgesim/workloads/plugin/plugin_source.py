"""The request streams of a workload plug-in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.events import FlashCrowdEvent
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.entities import EntityTable, FeatureRows
from edgesim.workloads.plugin.demand_model import PluginDemandModel
from edgesim.workloads.plugin.generator_pass import (
    GeneratorFactory,
    GeneratorPass,
    PluginReplication,
)
from edgesim.workloads.plugin.output_validation import Dimensions
from edgesim.workloads.synthetic.rate_modulation import RateModulator
from edgesim.workloads.synthetic.rate_shape import RateShape
from edgesim.workloads.synthetic.request_generator import MAX_SLOT_REQUESTS
from edgesim.workloads.synthetic.synthetic_source import resolve_rank
from edgesim.workloads.workload import BaseSource, RequestStream, TargetItem


def _build_table(
    order: Array, known_at_ns: Array | None, features: pd.DataFrame | None
) -> EntityTable:
    """`order` has the plug-in's index of each entity. The ids omit it, as it may be a rank."""
    table = EntityTable.create_static(len(order))
    if known_at_ns is not None:
        table = replace(table, known_at_ns=known_at_ns[order])
    if features is None:
        return table
    rows, columns = features.to_numpy(object)[order], tuple(features.columns)
    return replace(table, features=FeatureRows(table.known_at_ns, table.ids, rows, columns))


def _iterate_chunks(
    replication: PluginReplication, sizes: Array, shape: RateShape
) -> Iterator[Requests]:
    """Yield the plug-in's requests. Each is kept with its factor in `shape` as the probability."""
    total_bytes, rng = 0.0, replication.factory.create_rng(replication.index, "shaped")
    for requests in GeneratorPass(replication, replication.detach_scope()).iterate_spans():
        if not shape.is_identity:
            factors = shape.get_time_factors(requests.times_ns) * shape.cell_factors[requests.cells]
            requests = requests.select_rows(rng.random(len(factors)) < factors)
        total_bytes += sizes[requests.items].sum(dtype=np.float64)
        units.validate_total_bytes(1, total_bytes)
        for start in range(0, len(requests.items), MAX_SLOT_REQUESTS):
            yield requests.slice_rows(start, start + MAX_SLOT_REQUESTS)


def build_stream(
    state: PluginReplication, default_size: int, bitrate: float, shape: RateShape
) -> RequestStream:
    """Return the stream of a replication, without its true popularity."""
    tables, order = state.tables, state.item_order
    sizes = np.full(len(order), default_size) if tables.sizes is None else tables.sizes[order]
    items = _build_table(order, tables.release_times_ns, tables.item_features)
    return RequestStream(
        content=ItemSizes(sizes, len(sizes)),
        bitrates=np.array([bitrate]),
        items=items,
        users=_build_table(np.arange(state.user_count), None, tables.user_features),
        iterate_chunks=partial(_iterate_chunks, state, sizes, shape),
        attach_scope=state.attach_scope,
    )


@dataclass(frozen=True)
class PluginSource(BaseSource):
    """`dimensions` and `optional_columns` are those of the first replication."""

    factory: GeneratorFactory
    dimensions: Dimensions
    optional_columns: list[str] | None
    resolved_user_count: int
    has_truth: bool  # Whether the plug-in defines `compute_expected_requests`.
    default_size: int
    bitrate: float
    shape: RateShape  # Its highest factor is 1.

    def create_stream(self, replication: int, activity: Array | float = 1.0) -> RequestStream:  # noqa: ARG002
        state = PluginReplication(self.factory, replication, self.optional_columns)
        for name, value, first in zip(
            Dimensions._fields, state.dimensions, self.dimensions, strict=True
        ):
            if value != first:
                raise InputError(
                    f"{self.factory.spec.name} has {name} = {value} in replication {replication}, "
                    f"but {first} in replication 0. It must not be random.",
                    ErrorCode.INVALID_PLUGIN,
                )
        stream = build_stream(state, self.default_size, self.bitrate, self.shape)
        if not self.has_truth:
            return stream
        create_model = partial(PluginDemandModel, state, stream.items.known_at_ns)
        modulator = RateModulator(create_model, None, [0], self.shape)
        return replace(
            stream,
            compute_means=create_model().compute_means
            if self.shape.is_identity
            else partial(modulator.compute_item_means, create_model()),
            sampler=modulator,
            rate_modulator=modulator,
        )

    @property
    def user_count(self) -> int:
        return self.resolved_user_count

    @cached_property
    def mean_rate(self) -> float:
        """Requests per second in the first replication."""
        request_count = sum(len(chunk.items) for chunk in self.create_stream(0).iterate_chunks())
        return max(request_count, 1) / self.factory.end_ns * units.SECOND

    def validate_popularity_known(self, subject: str) -> None:
        if not self.has_truth:
            raise InputError(
                f"{subject} needs the workload's true popularity. Define "
                f"{self.factory.spec.name}.compute_expected_requests.",
                ErrorCode.UNMET_REQUIREMENT,
            )

    def resolve_item(self, event: FlashCrowdEvent) -> TargetItem:
        if not event.rank:
            raise InputError(
                "`item` cannot be used with a workload plug-in, whose items are shuffled. Set "
                "`rank` instead, such as 1.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        self.validate_popularity_known("`rank`")
        return resolve_rank(event.rank, self.dimensions.item_count)
