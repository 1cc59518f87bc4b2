"""Builds the catalogue of videos from the settings, a manifest, the `items` table and the trace."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.video import DEFAULT_DURATION_NS, MAX_DURATION_NS, VideoConfig
from edgesim.kernel.policies.algorithm import SizeCounts
from edgesim.kernel.video.catalogue import RENDITION, VIDEO, VideoCatalogue
from edgesim.readers.manifests import Manifest, read_manifest
from edgesim.workloads.video import columns
from edgesim.workloads.workload import RequestStream

_SIZE_CLASS_STEPS = 8  # The classes of segment sizes in each power of two.


class CatalogueSources(NamedTuple):
    """The columns that describe the videos, by role, and the videos that lack a duration there."""

    columns: dict[str, str]
    default_duration_count: int = 0


def _create_ladders(ladders_bps: list[tuple[float, ...]]) -> Array:
    ladders = np.zeros((len(ladders_bps), max(map(len, ladders_bps))), RENDITION)
    for row, rates_bps in zip(ladders, ladders_bps, strict=True):
        row["bitrate_bps"][: len(rates_bps)] = rates_bps
        row["utility"][: len(rates_bps)] = np.log(np.array(rates_bps) / rates_bps[0])
    return ladders


def build_uniform_catalogue(config: VideoConfig) -> VideoCatalogue:
    """Return the catalogue in which `config` describes every video."""
    manifest = Manifest(config.segment, config.ladder, np.zeros((0, 0), np.int64))
    if config.manifest:
        manifest = read_manifest(config.manifest)
    if config.buffer < manifest.segment_ns:
        raise InputError(
            f"the buffer of {units.format_duration(config.buffer)} is shorter than a segment of "
            f"{units.format_duration(manifest.segment_ns)}. Make it at least that long.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="video.buffer",
        )
    duration_ns = (
        config.duration or len(manifest.sizes) * manifest.segment_ns or DEFAULT_DURATION_NS
    )
    return VideoCatalogue(
        np.array([manifest.segment_ns]),
        np.array([(duration_ns, 0, len(manifest.ladder_bps), config.live)], VIDEO),
        _create_ladders([tuple(manifest.ladder_bps)]),
        manifest.sizes,
    )


def _get_feature(stream: RequestStream, column: str) -> Array:
    """Return each item's first value in `column` of the `items` table, or None."""
    features, values = stream.items.features, np.full(len(stream.content.sizes), None)
    row_values = features.rows[:, list(features.columns).index(column)]
    rows = np.flatnonzero(pd.notna(row_values) & (row_values != ""))[::-1]
    values[features.entity_indices[rows]] = row_values[rows]
    return values


def _read_trace_durations_ns(config: VideoConfig, stream: RequestStream, column: str) -> Array:
    """Return each item's first positive value in the trace's `column`, or NaN."""
    items = np.concatenate([chunk.items for chunk in stream.iterate_chunks()])
    row_durations_ns = columns.parse_times_ns(config, stream.context[column][: len(items)], column)
    durations_ns = np.full(len(stream.content.sizes), np.nan)
    rows = np.flatnonzero(row_durations_ns > 0)[::-1]
    durations_ns[items[rows]] = row_durations_ns[rows]
    return durations_ns


def _find_sources(config: VideoConfig, stream: RequestStream) -> dict[str, str]:
    item_columns, trace_columns = list(stream.items.features.columns), list(stream.context)
    found: dict[Any, str | None] = {
        role: columns.find_column(config, role, item_columns)
        for role in ("duration", "ladder", "live")
    }
    found["watch_time"] = columns.find_column(config, "watch_time", trace_columns)
    # Without watch times, a log's `duration` is more likely the time of a response.
    if not found["duration"] and (found["watch_time"] or "duration" in config.columns):
        found["duration"] = columns.find_column(config, "duration", trace_columns)
    for role, name in config.columns.items():
        if not found[role]:
            table = {"watch_time": "the trace", "duration": "the items table or the trace"}
            raise InputError(
                f"there is no column {quote_value(name)} in {table.get(role, 'the items table')}. "
                "Correct the name, or remove it.",
                ErrorCode.MISSING_COLUMN,
                key=f"video.columns.{role}",
            )
    if found["ladder"] and config.manifest:
        raise InputError(
            f"both video.manifest and the column {quote_value(found['ladder'])} of the items table "
            "give a ladder. Remove one of them.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="video.manifest",
        )
    return {role: name for role, name in found.items() if name}


def _read_durations_ns(config: VideoConfig, stream: RequestStream, column: str) -> Array:
    if column in stream.items.features.columns:
        durations_ns = columns.parse_times_ns(config, _get_feature(stream, column), column)
    else:
        durations_ns = _read_trace_durations_ns(config, stream, column)
    if (durations_ns > MAX_DURATION_NS).any():
        longest = units.format_approximate_duration(np.nanmax(durations_ns))
        raise InputError(
            f"the column {quote_value(column)} has a duration of {longest}, and the limit is 30 d. "
            "If its unit is not seconds, set video.time_unit.",
            ErrorCode.LIMIT_EXCEEDED,
            key=column,
        )
    return durations_ns


def apply_columns(
    catalogue: VideoCatalogue, config: VideoConfig, stream: RequestStream
) -> tuple[VideoCatalogue, CatalogueSources]:
    """Return the uniform `catalogue` with the values that the columns of `stream` give."""
    sources, default_count = _find_sources(config, stream), 0
    if not sources.keys() - {"watch_time"}:
        return catalogue, CatalogueSources(sources)
    videos, ladders = catalogue.videos.repeat(len(stream.content.sizes)), catalogue.ladders
    if column := sources.get("duration"):
        durations_ns = _read_durations_ns(config, stream, column)
        has_duration = durations_ns > 0
        videos["duration_ns"][has_duration] = durations_ns[has_duration]
        default_count = int(np.count_nonzero(~has_duration[: stream.content.cacheable_count]))
    if column := sources.get("ladder"):
        parse = partial(columns.parse_ladder, column=column)
        codes, ladders_bps = columns.parse_distinct(_get_feature(stream, column), parse, column)
        ladders_bps.insert(0, tuple(config.ladder))
        ladders, videos["ladder"] = _create_ladders(ladders_bps), codes + 1
        videos["quality_count"] = np.array([*map(len, ladders_bps)])[codes + 1]
    if column := sources.get("live"):
        values = _get_feature(stream, column)
        codes, flags = columns.parse_distinct(values, columns.parse_boolean, column)
        videos["is_live"] = np.array([*flags, config.live])[codes]
    catalogue = catalogue._replace(videos=videos, ladders=ladders)
    return catalogue, CatalogueSources(sources, default_count)


def compute_byte_rates(catalogue: VideoCatalogue) -> Array:
    """Return the mean bytes per nanosecond of video, as ladder × quality."""
    if len(catalogue.manifest_sizes):
        return np.asarray(catalogue.manifest_sizes.mean(0)[None] / catalogue.segment_ns[0])
    return np.asarray(catalogue.ladders["bitrate_bps"] / (8 * units.SECOND))


def compute_total_sizes(catalogue: VideoCatalogue) -> Array:
    """Return the bytes of all qualities of each row of `catalogue.videos`."""
    videos = catalogue.videos
    sizes = compute_byte_rates(catalogue).sum(1)[videos["ladder"]] * videos["duration_ns"]
    return np.asarray(np.rint(sizes), np.int64)


def count_segment_sizes(catalogue: VideoCatalogue, video_count: int, end_ns: int) -> SizeCounts:
    """Count the segments by a lower bound on their size. Live streams last until `end_ns`."""
    videos, segment_ns, manifest = (
        catalogue.videos,
        catalogue.segment_ns[0],
        catalogue.manifest_sizes,
    )
    copy_count = video_count / len(videos) if len(videos) == 1 else 1
    durations_ns = videos["duration_ns"] + videos["is_live"] * end_ns
    full_counts, last_ns = np.divmod(durations_ns, segment_ns)
    counts = np.zeros(64 * _SIZE_CLASS_STEPS)

    def add_segments(sizes: Array, segment_counts: Array) -> None:
        classes = np.log2(np.maximum(sizes - 1, 1)) * _SIZE_CLASS_STEPS
        np.add.at(counts, classes.astype(np.intp), segment_counts * copy_count)

    for quality in range(catalogue.ladders.shape[1]):
        has_quality = quality < videos["quality_count"]
        if len(manifest):
            cycle_count = np.ceil(full_counts / len(manifest)).sum()
            add_segments(manifest[:, quality], np.full(len(manifest), cycle_count))
            full_sizes = manifest[full_counts % len(manifest), quality]
        else:
            full_sizes = compute_byte_rates(catalogue)[videos["ladder"], quality] * segment_ns
            add_segments(full_sizes, full_counts * has_quality)
        add_segments(full_sizes * (last_ns / segment_ns), (last_ns > 0) & has_quality)
    classes = np.flatnonzero(counts)
    sizes = np.floor(2 ** (classes / _SIZE_CLASS_STEPS)).astype(np.int64)
    return SizeCounts(sizes, counts[classes])
