"""Wraps a workload so that each of its requests is a playback."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from edgesim.common import seeds, units
from edgesim.common.arrays import Array
from edgesim.common.columns import load_column
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_file
from edgesim.config import schema
from edgesim.config.video import VideoConfig
from edgesim.kernel.accesses import PLAIN_READS
from edgesim.kernel.segment_keys import MAX_SEGMENTS, MAX_VIDEOS
from edgesim.kernel.store_factory import ItemSizes
from edgesim.kernel.video.catalogue import VideoCatalogue
from edgesim.workloads.video import catalogue_builder, columns
from edgesim.workloads.video.catalogue_builder import CatalogueSources
from edgesim.workloads.video.demand import VideoDemand
from edgesim.workloads.video.watch_times import compute_nominal_sizes
from edgesim.workloads.workload import RequestStream, StreamSource, Workload


def _filter_chunks(iterate: Callable[[], Iterator[Any]], mask: Array) -> Iterator[Any]:
    """Yield the rows in `mask` of each chunk, which is an array or a nested tuple of arrays."""

    def select_rows(chunk: Any, start: int) -> Any:
        if not isinstance(chunk, tuple):
            return chunk[mask[start : start + len(chunk)]]
        parts = [select_rows(part, start) for part in chunk]
        return getattr(type(chunk), "_make", tuple)(parts)

    start = 0
    for chunk in iterate():
        yield select_rows(chunk, start)
        first_column = chunk
        while isinstance(first_column, tuple):
            first_column = first_column[0]
        start += len(first_column)


def _keep_plain_reads(stream: RequestStream) -> RequestStream:
    """Drop the writes and deletes of `stream`, and the ranges and TTLs of its other rows."""
    if not stream.accesses.has_writes:
        return replace(stream, accesses=PLAIN_READS)
    is_read = stream.accesses.mark_reads()

    def wrap(iterate: Any) -> Any:
        return iterate and partial(_filter_chunks, iterate, is_read)

    mobility = stream.viewer_mobility
    return replace(
        stream,
        accesses=PLAIN_READS,
        iterate_chunks=wrap(stream.iterate_chunks),
        iterate_chunks_with_airtimes=wrap(stream.iterate_chunks_with_airtimes),
        viewer_mobility=mobility and mobility._replace(iterate_keys=wrap(mobility.iterate_keys)),
        context={name: values[: len(is_read)][is_read] for name, values in stream.context.items()},
    )


@dataclass(frozen=True)
class VideoSource:
    """The size of each of the stream's items is the mean of a playback's bytes."""

    base: StreamSource
    config: VideoConfig
    uniform_catalogue: VideoCatalogue
    seed: int
    end_ns: int
    is_trace: bool
    has_tables: bool  # Whether the items' features and the requests' context are users' data.
    listed_context: tuple[str, ...]  # From `workload.context`.

    def read_catalogue(self, base: RequestStream) -> tuple[VideoCatalogue, CatalogueSources]:
        # Copies: a worker maps its arrays read-only, and Numba would compile again for those.
        catalogue = VideoCatalogue(*map(np.array, self.uniform_catalogue))
        if not (self.has_tables or self.config.columns):
            return catalogue, CatalogueSources({})
        catalogue, sources = catalogue_builder.apply_columns(catalogue, self.config, base)
        if not self.is_trace:  # An uncacheable copy is the same video as its original.
            originals = catalogue.videos[: base.content.cacheable_count]
            catalogue = catalogue._replace(videos=np.resize(originals, len(catalogue.videos)))
        return catalogue, sources

    def create_stream(self, replication: int) -> RequestStream:
        base, config = _keep_plain_reads(self.base.create_stream(replication)), self.config
        catalogue, sources = self.read_catalogue(base)
        if (video_count := len(base.content.sizes)) >= MAX_VIDEOS:
            raise InputError(
                f"{video_count:,} videos exceed the limit of {MAX_VIDEOS - 1:,}. Use fewer items.",
                ErrorCode.LIMIT_EXCEEDED,
                key="workload.items",
            )
        recorded_ns = None
        if column := sources.columns.get("watch_time"):
            recorded_ns = columns.parse_times_ns(config, load_column(base.context[column]), column)
        cacheable_count = base.content.cacheable_count
        total_sizes = np.broadcast_to(catalogue_builder.compute_total_sizes(catalogue), video_count)
        sizes = np.broadcast_to(compute_nominal_sizes(config, catalogue), video_count).copy()
        rng_replication = 0 if self.is_trace else replication
        video = VideoDemand(
            config,
            catalogue,
            ItemSizes(total_sizes, cacheable_count),
            sizes,
            catalogue_builder.count_segment_sizes(catalogue, video_count, self.end_ns),
            recorded_ns,
            base.viewer_mobility,
            lambda name: seeds.create_rng(self.seed, rng_replication, f"video/{name}"),
        )
        # A watch time is not known at its request, so a predictor receives it only if asked to.
        hidden = set(columns.list_trace_columns(config)) - set(self.listed_context)
        return replace(
            base,
            video=video,
            content=ItemSizes(sizes, cacheable_count),
            context={name: values for name, values in base.context.items() if name not in hidden},
        )


def _describe_sources(source: VideoSource, sources: CatalogueSources) -> Iterator[Diagnostic]:
    if sources.columns:
        parts = [f"{role} from {name!r}" for role, name in sources.columns.items()]
        message = f"Video columns: {', '.join(parts)}."
        yield Diagnostic(DiagnosticCode.VIDEO_COLUMNS, message, "video.columns")
    if count := sources.default_duration_count:
        default = units.format_duration(int(source.uniform_catalogue.videos["duration_ns"][0]))
        message = f"Videos without a positive duration: {count:,}. Each lasts {default}."
        yield Diagnostic(DiagnosticCode.DEFAULT_VIDEO_DURATION, message, "video.duration")


def apply_video(
    workload: Workload,
    scenario: schema.Scenario,
    config: VideoConfig,
    diagnostics: list[Diagnostic],
) -> tuple[Workload, list[Diagnostic]]:
    """Return the workload of playbacks, and the `diagnostics` that hold for it."""
    assert workload.stream_source
    catalogue = catalogue_builder.build_uniform_catalogue(config)
    source = VideoSource(
        workload.stream_source,
        config,
        catalogue,
        scenario.seed,
        workload.end_ns,
        workload.is_trace,
        has_tables=not isinstance(scenario.workload, schema.SyntheticWorkloadConfig),
        listed_context=tuple(getattr(scenario.workload, "context", None) or ()),
    )
    obsolete_codes = {DiagnosticCode.DEFAULT_ITEM_SIZE, DiagnosticCode.REACTIVE_HIT_RATIO_BOUND}
    diagnostics = [entry for entry in diagnostics if entry.code not in obsolete_codes]
    if source.has_tables or config.columns:
        base = _keep_plain_reads(source.base.create_stream(0))
        catalogue, sources = source.read_catalogue(base)
        if column := sources.columns.get("watch_time"):
            columns.parse_times_ns(config, load_column(base.context[column]), column)
        diagnostics += _describe_sources(source, sources)
    drain_ns = int(catalogue.videos["duration_ns"].max())
    segment_count = (workload.end_ns + drain_ns) // catalogue.segment_ns[0]
    if catalogue.videos["is_live"].any() and segment_count >= MAX_SEGMENTS:
        raise InputError(
            f"a live stream would have {segment_count:,} segments, and the limit is "
            f"{MAX_SEGMENTS:,}. Reduce duration, or increase video.segment.",
            ErrorCode.LIMIT_EXCEEDED,
            key="video.segment",
        )
    inputs = dict(workload.inputs)
    if config.manifest:
        inputs[str(config.manifest)] = hash_file(config.manifest)
    workload = replace(
        workload,
        stream_source=source,
        drain_ns=drain_ns,
        quality_count=catalogue.ladders.shape[1],
        inputs=inputs,
    )
    return workload, diagnostics


def compute_playback_sizes(config: VideoConfig, stream: RequestStream) -> Array:
    """Return the mean bytes of a playback of each item of `stream`, whatever its own size."""
    uniform_catalogue = catalogue_builder.build_uniform_catalogue(config)
    catalogue, _ = catalogue_builder.apply_columns(uniform_catalogue, config, stream)
    return np.broadcast_to(compute_nominal_sizes(config, catalogue), len(stream.content.sizes))


def apply_playback_size(scenario: schema.Scenario, config: VideoConfig) -> schema.Scenario:
    """Give a generated workload's items the mean bytes of a playback, for rates in bit/s."""
    if not isinstance(scenario.workload, schema.GeneratedWorkloadConfig):
        return scenario
    [size] = compute_nominal_sizes(config, catalogue_builder.build_uniform_catalogue(config))
    keys = {"size": int(size)}
    if isinstance(scenario.workload, schema.SyntheticWorkloadConfig):
        keys["size_spread"] = 0
    return scenario.model_copy(update={"workload": scenario.workload.model_copy(update=keys)})
