"""A trace that is prepared for replay through one cache, and its statistics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.columns import load_column
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.kernel import replay
from edgesim.kernel.accesses import Accesses
from edgesim.kernel.policies import belady
from edgesim.kernel.request_counts import count_items
from edgesim.kernel.store_factory import CacheSpec, ItemSizes
from edgesim.readers.tables.values import NO_SIZE
from edgesim.readers.traces.trace import Trace, diagnose_multiple_sizes, use_default_size
from edgesim.workloads.recorded.id_index import invert_order
from edgesim.workloads.recorded.logged_hits import compare_with_log, compute_logged_hit_ratio
from edgesim.workloads.recorded.slicing import slice_rows
from edgesim.workloads.recorded.stack_distances import INFINITE
from edgesim.workloads.recorded.unlimited_cache import replay_unlimited
from edgesim.workloads.theory import fit_zipf_exponent


class ReplayTotals(NamedTuple):
    """The result of the requests after the warm-up."""

    hits: int
    hit_bytes: int
    fetched_bytes: int


@dataclass
class ReplayTrace:
    """The rows of a trace. Uncacheable items have the highest indices."""

    items: Array
    accesses: Accesses
    content: ItemSizes
    times_ns: Array
    epoch_s: float
    warmup_count: int  # The number of rows in the warm-up.
    logged_hit_ratio: float  # NaN if the trace has no cache status.
    diagnostics: list[Diagnostic]
    # These take another pass over the trace, so they are computed only if they are read.
    compute_further_diagnostics: Callable[[], list[Diagnostic]]
    # `user` and `cell` by row, if they were read.
    id_codes: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def future(self) -> belady.FutureRequests:
        return belady.index_future_requests(
            self.items, self.accesses, len(self.content.sizes), np.array([0, len(self.items)])
        )

    @cached_property
    def requesters(self) -> Array:
        """Each row's user and cell, indexed by first request. A missing column is all 0."""
        requesters = np.zeros(len(self.items), replay.REQUESTER)
        for name, codes in self.id_codes.items():
            requesters[name] = pd.factorize(codes)[0]
        return requesters

    def count_requests(self, rows: slice) -> int:
        if self.accesses.is_plain:
            return len(self.items[rows])
        return int(self.accesses.select_rows(rows).mark_requests().sum())

    @cached_property
    def request_count(self) -> int:
        """The number of requests after the warm-up."""
        return self.count_requests(slice(self.warmup_count, None))

    @cached_property
    def requested_bytes(self) -> int:
        """The bytes that the requests after the warm-up deliver."""
        rows, sizes = slice(self.warmup_count, None), self.content.sizes
        if self.accesses.is_plain:
            return int(count_items(self.items[rows], len(sizes)) @ sizes)
        accesses = self.accesses.select_rows(rows)
        return int(accesses.compute_delivered_bytes(sizes[self.items[rows]]).sum())

    def compute_weights(self, spec: CacheSpec) -> Array:
        """Return the capacity that each item takes, or `INFINITE` if it bypasses the cache."""
        sizes, cacheable_count = self.content
        weights = np.ones_like(sizes) if spec.counts_items else sizes.copy()
        weights[weights > spec.capacity] = INFINITE
        weights[cacheable_count if spec.capacity else 0 :] = INFINITE
        return weights

    def collect_totals(self, counts: replay.ReplayCounts) -> ReplayTotals:
        """Return the totals of one cache that has served the rows after the warm-up."""
        hits, hit_bytes, fetched_bytes = (int(column[0]) for column in counts)
        is_plain = self.accesses.is_plain
        return ReplayTotals(
            hits, hit_bytes, self.requested_bytes - hit_bytes if is_plain else fetched_bytes
        )

    @cached_property
    def unlimited_totals(self) -> ReplayTotals:
        """The totals of a cache that never evicts."""
        sizes, cacheable_count = self.content
        if not self.accesses.is_plain:
            rows = self.times_ns, replay.ONE_CACHE, self.items, self.accesses
            return self.collect_totals(replay_unlimited(self.content, *rows, self.warmup_count))
        # Only an item's first request misses.
        warmup_counts = count_items(self.items[: self.warmup_count], len(sizes))
        hit_counts = count_items(self.items, len(sizes)) - np.maximum(warmup_counts, 1)
        hit_bytes = int(hit_counts[:cacheable_count] @ sizes[:cacheable_count])
        hits = int(hit_counts[:cacheable_count].sum())
        return ReplayTotals(hits, hit_bytes, self.requested_bytes - hit_bytes)

    def compute_statistics(self) -> dict[str, float]:
        sizes, cacheable_count = self.content
        items = self.items[self.accesses.mark_reads()] if self.accesses.has_writes else self.items
        counts, best = count_items(items, len(sizes))[:cacheable_count], self.unlimited_totals
        return {
            "requests": self.count_requests(slice(None)),
            "items": cacheable_count,
            "catalogue_bytes": int(sizes[:cacheable_count].sum(dtype=float)),
            "asked_once": float(np.mean(counts == 1)) if cacheable_count else math.nan,
            "zipf_exponent": fit_zipf_exponent(counts),
            "best_hit_ratio": best.hits / self.request_count,
            "best_backhaul_load": best.fetched_bytes / (self.requested_bytes or math.nan),
        }


def _count_warmup_rows(trace: Trace, warmup_count: int, warmup_ns: int) -> int:
    """Return the rows of the first `warmup_ns` if that is non-zero, or of `warmup_count` reads."""
    row_count, accesses = warmup_count, trace.accesses
    reads = (
        np.flatnonzero(accesses.mark_reads()) if accesses.has_writes else range(len(trace.items))
    )
    if warmup_ns and trace.times_ns is not None:
        row_count = int(trace.times_ns.searchsorted(warmup_ns))
    elif warmup_count:
        row_count = int(reads[min(warmup_count, len(reads)) - 1]) + 1
    if row_count > reads[-1]:
        raise InputError(
            f"warmup covers all {len(reads):,} requests, so none is measured. Reduce warmup.",
            ErrorCode.INSUFFICIENT_DATA,
            key="warmup",
        )
    return row_count


def _diagnose_items(
    trace: Trace, ids: Array, content: ItemSizes, items: Array, warmup_count: int
) -> list[Diagnostic]:
    is_uncacheable = np.arange(len(ids)) >= content.cacheable_count
    return [
        *diagnose_multiple_sizes(items, ids, is_uncacheable),
        *compare_with_log(
            trace,
            content=content,
            times_ns=replay.NO_TIMES if trace.times_ns is None else trace.times_ns,
            cells=replay.ONE_CACHE,
            items=items,
            warmup_count=warmup_count,
        ),
    ]


def prepare_replay_trace(
    trace: Trace, settings: schema.RecordedWorkloadConfig, warmup_count: int, warmup_ns: int
) -> ReplayTrace:
    """Return `trace` prepared for replay.

    The warm-up lasts `warmup_ns` if that is non-zero, and otherwise `warmup_count` requests.
    """
    items, ids, accesses = load_column(trace.items), trace.versions.keys, trace.accesses
    sizes, is_uncacheable = trace.versions.sizes, trace.versions.is_uncacheable
    if (is_blank := sizes == NO_SIZE).any():
        default_size = use_default_size(trace, settings, int(is_blank.sum()), "the trace")
        sizes = np.where(is_blank, default_size, sizes)
    if trace.blank_size_error:  # A blank may default to a size that the same item also states.
        versions = pd.DataFrame({"is_uncacheable": is_uncacheable, "id": ids, "size": sizes})
        grouped = versions.groupby(list(versions.columns))
        items = grouped.ngroup().to_numpy(np.uint32)[items]
        is_uncacheable, ids, sizes = (
            np.array(column) for _, column in grouped.size().index.to_frame().items()
        )
    elif is_uncacheable.any():
        order = np.argsort(is_uncacheable, stable=True)
        items, ids, sizes = invert_order(order)[items], ids[order], sizes[order]
    times_ns = replay.NO_TIMES if trace.times_ns is None else load_column(trace.times_ns)
    if not len(times_ns) and (accesses.table["ttl_ns"] > 0).any():
        message = "The trace has no time column, so its ttl column expires nothing."
        trace.diagnostics.append(Diagnostic(DiagnosticCode.COLUMN_UNUSED, message, "ttl"))
    warmup_count = _count_warmup_rows(trace, warmup_count, warmup_ns)
    units.validate_total_bytes(len(items), sizes.max())
    content = ItemSizes(sizes, len(sizes) - int(is_uncacheable.sum()))
    outcomes, trace = trace.logged_outcomes, replace(trace, items=items)
    logged_hit_ratio = compute_logged_hit_ratio(outcomes, warmup_count) if outcomes else math.nan
    diagnose_items = partial(_diagnose_items, trace, ids, content, items, warmup_count)
    id_codes = {name: load_column(column.codes) for name, column in trace.id_columns.items()}
    if accesses.table["slice_bytes"].any():
        content, _, row_counts, items, accesses = slice_rows(content, items, accesses)
        times_ns = times_ns.repeat(row_counts) if len(times_ns) else times_ns
        id_codes = {name: codes.repeat(row_counts) for name, codes in id_codes.items()}
        warmup_count = int(row_counts[:warmup_count].sum())
    return ReplayTrace(
        items=items,
        accesses=accesses,
        content=content,
        times_ns=times_ns,
        epoch_s=trace.start_ns / units.SECOND,
        warmup_count=warmup_count,
        logged_hit_ratio=logged_hit_ratio,
        diagnostics=trace.diagnostics,
        compute_further_diagnostics=diagnose_items,
        id_codes=id_codes,
    )
