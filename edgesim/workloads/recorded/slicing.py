"""`slice`: objects are cached as fixed-size parts, and a request has a row for each that it needs.

It is the last transform, so that the others see whole objects and whole requests.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array, list_ordinals
from edgesim.common.columns import load_column
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.schema import MAX_ITEMS
from edgesim.kernel.accesses import ACCESS, PLAIN_READS, WRITE, Accesses
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.workload import RequestStream, StreamSource

_MAX_SLICE_ROWS = 200_000_000


class SlicedRows(NamedTuple):
    content: ItemSizes  # Of the slices. Those of one object are consecutive.
    slice_counts: Array  # By object.
    row_counts: Array  # The number of rows that each original row becomes.
    items: Array
    accesses: Accesses


def _validate_count(counts: Array, limit: int, noun: str) -> None:
    if counts.sum(dtype=float) > limit:
        raise InputError(
            f"slice makes more than the limit of {limit:,} {noun}. Use a larger one, such as 1 MB.",
            ErrorCode.LIMIT_EXCEEDED,
            key="workload.slice",
        )


def slice_rows(
    content: ItemSizes, items: Array, accesses: Accesses, default_slice_bytes: int = 0
) -> SlicedRows:
    """Divide each object by the `slice_bytes` of its accesses, or else by `default_slice_bytes`."""
    access_codes = np.uint32(0) if accesses.is_plain else load_column(accesses.codes)
    pair_indices, pairs = pd.factorize(items.astype(np.uint64) << np.uint64(32) | access_codes)
    objects, table = (pairs >> 32).astype(np.intp), accesses.table[pairs.astype(np.uint32)]
    slice_sizes = np.zeros(len(content.sizes), np.int64)
    np.maximum.at(slice_sizes, objects, table["slice_bytes"])
    slice_sizes[slice_sizes == 0] = default_slice_bytes
    slice_sizes[content.cacheable_count :] = 0
    slice_sizes = np.where(slice_sizes, slice_sizes, content.sizes.clip(1))
    slice_counts = (-(-content.sizes // slice_sizes)).clip(1)
    _validate_count(slice_counts, MAX_ITEMS, "items")
    steps = slice_sizes.repeat(slice_counts)
    sizes = np.minimum(
        steps, content.sizes.repeat(slice_counts) - list_ordinals(slice_counts) * steps
    )

    # The byte span of each distinct pair of an object and an access. A 304 needs the first slice.
    object_sizes, steps = content.sizes[objects], slice_sizes[objects]
    lengths = np.where(table["delivered_bytes"] < 0, object_sizes, table["delivered_bytes"])
    starts = np.where(table["offset"] < 0, object_sizes + table["offset"], table["offset"])
    starts = starts.clip(0, (object_sizes - 1).clip(0))
    stops = np.minimum(starts + lengths * ~table["is_conditional"], object_sizes)
    first_slices = starts // steps
    part_counts = (-(-stops // steps) - first_slices).clip(1)
    row_counts = part_counts[pair_indices]
    _validate_count(row_counts, max(_MAX_SLICE_ROWS, len(items)), "slice requests")

    owners, ordinals = np.arange(len(pairs)).repeat(part_counts), list_ordinals(part_counts)
    parts, part_indices = table[owners], first_slices[owners] + ordinals
    part_starts = np.maximum(part_indices * steps[owners], starts[owners])
    part_stops = np.minimum((part_indices + 1) * steps[owners], stops[owners])
    header_bytes = (lengths - (stops - starts))[owners] * (ordinals == 0)
    parts["delivered_bytes"] = part_stops - part_starts + header_bytes
    parts["is_continued"] = (ordinals + 1 < part_counts[owners]) & (parts["operation"] < WRITE)
    part_items = (np.cumsum(slice_counts) - slice_counts)[objects[owners]] + part_indices
    first_parts = np.cumsum(part_counts) - part_counts
    codes = first_parts[pair_indices].repeat(row_counts) + list_ordinals(row_counts)
    return SlicedRows(
        content=ItemSizes(sizes, int(slice_counts[: content.cacheable_count].sum())),
        slice_counts=slice_counts,
        row_counts=row_counts,
        items=part_items.astype(np.uint32)[codes],
        accesses=accesses._replace(
            codes=(codes + 1).astype(np.uint32),
            table=np.concatenate([PLAIN_READS.table, parts], dtype=ACCESS),
        ),
    )


def _slice_table(table: EntityTable, slice_counts: Array) -> EntityTable:
    """Return a row for each slice, with its object's features. Later slices' ids end in `#1`..."""
    ids, ordinals = table.ids.repeat(slice_counts).astype(object), list_ordinals(slice_counts)
    later = np.flatnonzero(ordinals)
    ids[later] = [
        f"{name}#{index}" for name, index in zip(ids[later], ordinals[later], strict=True)
    ]
    features, first_slices = table.features, np.cumsum(slice_counts) - slice_counts
    counts = slice_counts[features.entity_indices]
    features = replace(
        features,
        known_at_ns=features.known_at_ns.repeat(counts),
        entity_indices=first_slices[features.entity_indices].repeat(counts) + list_ordinals(counts),
        rows=features.rows.repeat(counts, axis=0),
    )
    return EntityTable(ids, table.known_at_ns.repeat(slice_counts), features)


@dataclass(frozen=True)
class SlicedSource:
    """A trace's stream with slices as items. A trace has the same rows in every replication."""

    base: StreamSource
    default_slice_bytes: int

    @cached_property
    def rows(self) -> SlicedRows:
        stream = self.base.create_stream(0)
        items = np.concatenate([chunk.items for chunk in stream.iterate_chunks()])
        return slice_rows(stream.content, items, stream.accesses, self.default_slice_bytes)

    def _expand_chunks(
        self, chunks: Iterator[tuple[Requests, Array]]
    ) -> Iterator[tuple[Requests, Array]]:
        request_index = row_index = 0
        for requests, airtimes in chunks:
            counts = self.rows.row_counts[request_index:][: len(requests.items)]
            times_ns, cells, _, users = (column.repeat(counts) for column in requests)
            items = np.array(self.rows.items[row_index:][: len(times_ns)])
            request_index, row_index = request_index + len(counts), row_index + len(items)
            airtimes = airtimes.repeat(counts) if len(airtimes) else airtimes
            yield Requests(times_ns, cells, items, users), airtimes

    def create_stream(self, replication: int) -> RequestStream:
        stream, rows = self.base.create_stream(replication), self.rows
        bitrates, with_airtimes = stream.bitrates, stream.iterate_chunks_with_airtimes

        def iterate_chunks() -> Iterator[Requests]:
            chunks = ((chunk, np.zeros(0)) for chunk in stream.iterate_chunks())
            return (chunk for chunk, _ in self._expand_chunks(chunks))

        return replace(
            stream,
            content=rows.content._replace(sizes=np.array(rows.content.sizes)),
            bitrates=bitrates.repeat(rows.slice_counts) if len(bitrates) > 1 else bitrates,
            items=_slice_table(stream.items, rows.slice_counts[: len(stream.items.ids)]),
            object_ids=stream.items.ids.repeat(rows.slice_counts[: len(stream.items.ids)]),
            iterate_chunks=iterate_chunks,
            iterate_chunks_with_airtimes=with_airtimes
            and (lambda: self._expand_chunks(with_airtimes())),
            context={
                name: load_column(values).repeat(rows.row_counts)
                for name, values in stream.context.items()
            },
            accesses=rows.accesses._replace(table=np.array(rows.accesses.table)),
            sampler=None,
        )
