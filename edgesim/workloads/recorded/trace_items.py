"""Indexes a trace's items, and resolves their sizes, bit rates and release times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.columns import Column, look_up_codes
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.kernel.store_factory import ItemSizes
from edgesim.readers.tables import values
from edgesim.readers.tables.bitrates import find_bitrate_column, read_bitrates
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import NO_TIME
from edgesim.readers.tables.values import NO_SIZE
from edgesim.readers.traces.trace import Trace, diagnose_multiple_sizes, use_default_size
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.recorded.id_index import IdIndex, find_first_indices, invert_order

_UNCACHEABLE = -1  # The id index of an uncacheable item, which has no id.


class TraceItems(NamedTuple):
    table: EntityTable  # Of the cacheable items, which have the lowest indices.
    content: ItemSizes
    bitrates: Array  # For each item, or one value for all.


class _CatalogueColumns(NamedTuple):
    """The catalogue's values, by id index."""

    sizes: Array
    releases_ns: Array
    bitrates: Array


def _read_catalogue(id_index: IdIndex, table: InputTable | None) -> _CatalogueColumns:
    count = len(id_index.ids)
    sizes, releases_ns, bitrates = np.full(count, NO_SIZE), np.full(count, NO_TIME), np.zeros(count)
    if table is not None:
        if "size" in table:
            sizes = id_index.collect_by_id("size", values.parse_sizes(table), NO_SIZE)
        if "release" in table:
            row_releases_ns = id_index.read_times(table, "release")
            releases_ns = id_index.collect_by_id("release", row_releases_ns, NO_TIME)
        if column := find_bitrate_column(table):
            bitrates = id_index.collect_by_id(column, read_bitrates(table, column), 0)
        id_index.check_unlisted_ids()
    return _CatalogueColumns(sizes, releases_ns, bitrates)


def _index_ids(trace: Trace) -> tuple[Array, IdIndex]:
    """Return the id index of each of `trace.versions`, and the index of the distinct ids."""
    versions = trace.versions
    id_indices = np.full(len(versions.keys), _UNCACHEABLE)
    id_indices[~versions.is_uncacheable], keys = pd.factorize(
        versions.keys[~versions.is_uncacheable]
    )
    ids = versions.id_keys.decode_keys(keys)
    normalized_ids = values.normalize_ids(ids)
    # Caches compare bytes, so normalisation must not merge distinct ids.
    if normalized_ids is not ids and len(normalized_ids.unique()) == len(ids):
        ids = normalized_ids
    return id_indices, IdIndex("item", ids, trace)


def _factorize_rows(columns: Sequence[Array]) -> Array:
    """Return a code for each row of `columns`. Codes count distinct rows in order of appearance."""
    row_codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column)
        row_codes = pd.factorize(row_codes * len(distinct) + codes)[0]
    return row_codes.astype(np.uint32)


def index_items(
    trace: Trace,
    times_ns: Column,
    tables: Sequence[InputTable],
    settings: schema.RecordedWorkloadConfig,
) -> tuple[Column, TraceItems]:
    """Return each request's item index, and the items. An item is a pair of an id and a size.

    The first of `tables` is the catalogue. The values of any others accumulate, as tags do.
    """
    versions, (id_indices, id_index) = trace.versions, _index_ids(trace)
    requested_id_count = len(id_index.ids)
    tables = [values.convert_sizes_to_bytes(table) for table in tables]
    for table in tables:
        id_index.add_table(table)
    catalogue = _read_catalogue(id_index, tables[0] if tables else None)

    catalogue_sizes = np.append(catalogue.sizes, NO_SIZE)[id_indices]
    is_replaceable = (versions.sizes == NO_SIZE) | versions.is_estimated
    sizes = np.where(is_replaceable & (catalogue_sizes != NO_SIZE), catalogue_sizes, versions.sizes)
    if unsized_count := np.count_nonzero(sizes == NO_SIZE):
        source = tables[0].file_name if tables and "size" in tables[0] else "the trace"
        sizes[sizes == NO_SIZE] = use_default_size(trace, settings, int(unsized_count), source)

    # An id that has no request, or has a release time, is an item with the catalogue's size.
    is_unrequested = np.arange(len(catalogue.sizes)) >= requested_id_count
    listed = np.flatnonzero(is_unrequested | (catalogue.releases_ns != NO_TIME))
    listed_sizes, listed_releases_ns = catalogue.sizes[listed], catalogue.releases_ns[listed]
    is_unsized, has_sizes = listed_sizes == NO_SIZE, "size" in trace.columns
    has_equal_sizes = sizes.min() == sizes.max()
    if has_sizes and not has_equal_sizes and (listed_releases_ns[is_unsized] != NO_TIME).any():
        raise InputError(
            f"{tables[0].source} has items with a release but no size, so their sizes could only "
            "come from future requests. Give each a size in that table.",
            ErrorCode.DATA_LEAKAGE,
            key="workload.items",
        )
    listed_sizes[is_unsized] = sizes[0] if has_sizes and has_equal_sizes else settings.size

    row_ids, row_sizes = np.append(id_indices, listed), np.append(sizes, listed_sizes)
    columns = [row_ids, row_sizes]
    if versions.bitrates[versions.is_uncacheable].any():
        uncacheable_bitrates = np.where(versions.is_uncacheable, versions.bitrates, 0)
        columns.append(np.pad(uncacheable_bitrates, (0, len(listed))))
    row_codes = _factorize_rows(columns)
    item_rows = find_first_indices(row_codes, int(row_codes.max()) + 1)
    id_indices, codes = row_ids[item_rows], look_up_codes(row_codes, trace.items)
    releases_ns = np.full(len(item_rows), NO_TIME)
    releases_ns[row_codes[len(sizes) :]] = listed_releases_ns
    trace.diagnostics.extend(diagnose_multiple_sizes(codes, id_indices, id_indices == _UNCACHEABLE))

    item_table, order = id_index.build_entity_table(codes, times_ns, id_indices, releases_ns)
    order = np.append(order, np.flatnonzero(id_indices == _UNCACHEABLE))
    bitrates = np.append(catalogue.bitrates, 0)[id_indices]
    bitrate_rows = np.flatnonzero(versions.bitrates)
    bitrates[row_codes[bitrate_rows]] = versions.bitrates[bitrate_rows]
    bitrates = np.where(bitrates, bitrates, settings.bitrate)[order]
    return look_up_codes(invert_order(order)[row_codes], trace.items), TraceItems(
        table=item_table,
        content=ItemSizes(row_sizes[item_rows[order]], len(item_table.ids)),
        bitrates=bitrates[:1] if bitrates.min() == bitrates.max() else bitrates,
    )
