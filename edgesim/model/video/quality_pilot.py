"""Measures the qualities that players reach on a network, for the past of a warm start.

A pilot run plays the playbacks of a few windows of the run's first day, one after the other.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import DAY, MINUTE
from edgesim.kernel.logs import LogSink
from edgesim.kernel.requests import Requests
from edgesim.kernel.segment_keys import decode_key
from edgesim.workloads.video.catalogue_builder import compute_byte_rates
from edgesim.workloads.video.demand import VideoDemand
from edgesim.workloads.video.watch_times import select_unconstrained_qualities
from edgesim.workloads.workload import RequestStream, Workload

INDEX_CLASS_COUNT = 4  # Each of the first segments has a class, and the later ones share the last.
_WINDOW_COUNT, _WINDOW_NS = 4, 15 * MINUTE
_PRIOR_REQUEST_COUNT = 5  # The weight of all cells' shares in those of one cell.
_UNCONSTRAINED_RATE_SHARE = 0.95

# Runs a workload with a log, from caches that are cold, or warm at the given quality shares.
type PilotRunner = Callable[[Workload, LogSink, Array | None], None]


@dataclass(frozen=True)
class _WindowSource:
    stream: RequestStream
    span_ns: int

    @property
    def window_ns(self) -> int:
        return min(_WINDOW_NS, self.stride_ns)

    @property
    def stride_ns(self) -> int:
        return -(-self.span_ns // _WINDOW_COUNT)

    def _iterate_windows(self) -> Iterator[tuple[Requests, Array]]:
        with_airtimes = self.stream.iterate_chunks_with_airtimes
        without_airtimes = ((chunk, np.zeros(0)) for chunk in self.stream.iterate_chunks())
        for chunk, airtimes in with_airtimes() if with_airtimes else without_airtimes:
            if len(chunk.times_ns) and chunk.times_ns[0] >= self.span_ns:
                return
            windows, offsets_ns = np.divmod(chunk.times_ns, self.stride_ns)
            offsets_ns -= (self.stride_ns - self.window_ns) // 2
            is_kept = (offsets_ns >= 0) & (offsets_ns < self.window_ns) & (windows < _WINDOW_COUNT)
            if is_kept.any():
                moved = chunk._replace(times_ns=windows * self.window_ns + offsets_ns)
                yield moved.select_rows(is_kept), airtimes[is_kept] if with_airtimes else airtimes

    def create_stream(self, replication: int) -> RequestStream:  # noqa: ARG002
        has_airtimes = self.stream.iterate_chunks_with_airtimes
        return replace(
            self.stream,
            iterate_chunks=lambda: (chunk for chunk, _ in self._iterate_windows()),
            iterate_chunks_with_airtimes=self._iterate_windows if has_airtimes else None,
        )


class _QualityCounter:
    """A `LogSink` that counts segment requests by cell, index class and quality."""

    def __init__(self, cell_count: int, quality_count: int) -> None:
        self.counts = np.zeros((cell_count, INDEX_CLASS_COUNT, quality_count))

    def add_requests(self, rows: Array) -> None:
        _, indices, qualities = decode_key(rows["segment_key"])
        np.add.at(self.counts, (rows["cell"], indices.clip(0, INDEX_CLASS_COUNT - 1), qualities), 1)

    def add_cache_events(self, rows: Array) -> None:
        pass


def _normalize_counts(counts: Array) -> Array:
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def measure_quality_shares(
    workload: Workload, stream: RequestStream, video: VideoDemand, run_pilot: PilotRunner
) -> Array:
    """Return each quality's share of the segment requests, by cell and index class.

    Cold caches load the backhaul more than warm ones. If that may have lowered the quality, a
    second pilot starts warm.
    """
    source = _WindowSource(stream, min(workload.end_ns, DAY))
    pilot_workload = replace(
        workload,
        stream_source=source,
        end_ns=_WINDOW_COUNT * source.window_ns,
        block_starts_ns=[0],
    )
    byte_rates = compute_byte_rates(video.catalogue)
    record = video.catalogue.select_videos(np.zeros(1, np.uint32))
    _, [unconstrained] = select_unconstrained_qualities(video.config, record)

    def measure_shares(initial_shares: Array | None) -> Array:
        counter = _QualityCounter(workload.cell_count, byte_rates.shape[1])
        run_pilot(pilot_workload, counter, initial_shares)
        totals = counter.counts.sum(axis=0)
        totals[:, unconstrained] += ~totals.any(axis=1)
        return _normalize_counts(counter.counts + _PRIOR_REQUEST_COUNT * _normalize_counts(totals))

    shares = measure_shares(None)
    mean_rate = shares[:, -1].mean(axis=0) @ byte_rates[0]
    is_unconstrained = mean_rate >= _UNCONSTRAINED_RATE_SHARE * byte_rates[0, unconstrained]
    return shares if is_unconstrained else measure_shares(shares)
