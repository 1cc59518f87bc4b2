"""Infers the sizes of HTTP objects from the bytes that their 200 responses delivered.

A logged size can differ from the object's because it includes headers, because the client aborted
the download, or because the content changed. docs/design/http.md states the rules.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.columns import Column, iterate_chunks
from edgesim.common.compilation import compile_cached

HEADER_TOLERANCE_BYTES = 256  # How much the headers of one object's responses may differ.
ABORTED = -2

_MIN_VARYING_FRACTION = 1 / 3  # Of the repeated URLs, if their sizes include headers.
_BUFFER_BYTES = 4096  # Servers and sockets send a multiple of this before an abort.
_LARGE_BUFFER_BYTES = 16 * 1024  # An object is rarely a multiple of this by chance.
_MAX_HEADER_BYTES = 1024  # A logged body may be this much below such a multiple.
_MIN_ABORTABLE_BYTES = 32 * 1024  # A smaller object fits the socket's buffer.
_MAX_GENERATED_BYTES = 1_000_000  # A larger object with many sizes is a file, not a dynamic page.
_MAX_ABORTED_FRACTION = 0.9  # A response that is nearer to the object's size is a change.
_MIN_ABORTED_SHARE = 0.25  # Of a URL's smaller sizes, for its aborts to count as frequent.
_MIN_COMPLETE_DENSITY = 0.25  # Of a URL's responses, from the first to the last with one size.

# `first` and `last` are indices among the responses of the cluster's URL.
_USAGE = create_record_dtype(count=np.int64, first=np.int64, last=np.int64)


class SizeEvidence(NamedTuple):
    """The distinct responses that could state an object's size."""

    url_indices: Array
    sizes: Array
    is_stated: Array  # Whether the size is the object's, and not the delivered bytes.


@partial(compile_cached, nogil=True)
def _mark_cluster_starts(
    url_indices: Array, sizes: Array, is_stated: Array, tolerance_bytes: int, is_first: Array
) -> None:
    """Mark the largest size of each cluster. Each URL's sizes must be in descending order."""
    start, stated_size = 0, -1
    for row, size in enumerate(sizes):
        if (
            row == 0
            or url_indices[row] != url_indices[start]
            or sizes[start] - size > tolerance_bytes
            or (is_stated[row] and stated_size > size)
        ):
            is_first[row], start, stated_size = True, row, -1
        if is_stated[row]:
            stated_size = size


@partial(compile_cached, nogil=True)
def _measure_usage(
    codes: Array, clusters_by_code: Array, url_indices: Array, url_counts: Array, usage: Array
) -> None:
    """Fill each cluster's `usage`. `url_counts` must have a 0 for each URL."""
    for code in codes:
        cluster = clusters_by_code[code]
        if cluster >= 0:
            record, url_index = usage[cluster], url_indices[cluster]
            if not record.count:
                record.first = url_counts[url_index]
            record.count += 1
            record.last = url_counts[url_index]
            url_counts[url_index] += 1


def has_varying_headers(evidence: SizeEvidence, request_counts: Array) -> bool:
    """Return whether many repeated URLs have sizes that differ, mostly by no more than headers."""
    url_indices, sizes, _ = evidence
    max_sizes = np.zeros(url_indices.max() + 1, np.int64)
    np.maximum.at(max_sizes, url_indices, sizes)
    gaps = max_sizes[url_indices] - sizes
    is_near = gaps <= HEADER_TOLERANCE_BYTES
    total_counts, near_counts, varying_counts = (
        np.bincount(url_indices, request_counts * mask)
        for mask in (True, is_near, is_near & (gaps > 0))
    )
    varying_count = np.count_nonzero((varying_counts > 0) & (2 * near_counts >= total_counts))
    repeated_count = np.count_nonzero(total_counts > 1)
    return bool(varying_count and varying_count >= _MIN_VARYING_FRACTION * repeated_count)


def _find_references(urls: Array, is_confirmed: Array, usage: Array) -> Array:
    """Return, for each cluster, the index of the larger cluster that it may be a part of.

    That is the confirmed cluster that began last before it, if that is larger and outlasts its
    start. Otherwise it is the most frequent of the larger confirmed clusters, or else the largest.
    """
    indices, weights = np.arange(len(urls)), usage["count"] * is_confirmed
    running_max = np.maximum.accumulate(urls * (weights.max() + 1) + weights)
    modes = np.maximum.accumulate(indices * (np.diff(running_max, prepend=0) > 0))
    modes = np.where(np.diff(urls, prepend=-1) > 0, indices, np.roll(modes, 1))

    by_time, latest = np.lexsort((usage["first"], urls)), np.empty_like(indices)
    latest[by_time] = by_time[np.roll(np.maximum.accumulate(indices * is_confirmed[by_time]), 1)]
    is_current = (urls[latest] == urls) & is_confirmed[latest] & (latest < indices)
    is_current &= (usage["first"][latest] < usage["first"]) & (
        usage["first"] < usage["last"][latest]
    )
    return np.where(is_current, latest, modes)


def _mark_aborted(is_largest: Array, sizes: Array, is_stated: Array, usage: Array) -> Array:
    """Return which clusters are aborted downloads.

    Each URL's clusters are consecutive and in descending order of size, from `is_largest` on.
    """
    starts, urls = np.flatnonzero(is_largest), np.cumsum(is_largest) - 1
    counts, firsts, lasts = usage["count"], usage["first"], usage["last"]

    def count_in_url(mask: Array) -> Array:
        return np.asarray(np.add.reduceat(mask, starts, dtype=np.int64)[urls])

    is_aligned = sizes % _BUFFER_BYTES == 0
    is_buffered = -sizes % _BUFFER_BYTES <= _MAX_HEADER_BYTES
    # Complete responses repeat one size. Aborted and generated ones do so rarely, by chance.
    is_dense = counts >= _MIN_COMPLETE_DENSITY * (lasts - firsts + 1)
    is_mode = counts >= np.maximum.reduceat(counts * ~is_aligned, starts)[urls]
    is_confirmed = is_stated | ((counts > 1) & (is_dense | (is_largest & is_mode)))

    references = _find_references(urls, is_confirmed, usage)
    is_short = sizes < _MAX_ABORTED_FRACTION * sizes[references]
    is_abortable = sizes[references] >= _MIN_ABORTABLE_BYTES
    follows_reference = firsts[references] < lasts
    # Versions succeed each other, whereas aborted downloads alternate with complete ones.
    is_interleaved = (
        follows_reference & (lasts[references] > firsts) & is_confirmed[references] & ~is_largest
    )

    has_versions = count_in_url(is_confirmed & ~is_interleaved & ~is_aligned) > 1
    is_generated = (
        (is_largest & ~is_confirmed & (sizes < _MAX_GENERATED_BYTES))[starts][urls]
        & (count_in_url(~is_largest) > 1)
        & (count_in_url(~is_largest & ~is_buffered) > 0)
    )
    is_plausible = is_abortable & is_short & ~is_confirmed & ~is_generated
    is_truncated = (sizes % _LARGE_BUFFER_BYTES == 0) & is_short & ~is_aligned[references]
    is_candidate = ~is_largest & ~is_stated
    is_aborted = is_candidate & (
        (is_aligned & (is_interleaved | (is_abortable & (is_truncated | ~is_confirmed))))
        | (is_interleaved & (is_plausible | (is_short & (counts == 1) & ~is_generated)))
        | (is_plausible & ~has_versions & (is_buffered | follows_reference))
    )
    # Weaker evidence suffices for a URL whose downloads are often aborted.
    aborted_counts = count_in_url(is_aborted & (sizes > 0))
    has_aborts = aborted_counts >= _MIN_ABORTED_SHARE * count_in_url(~is_largest & (sizes > 0))
    has_aborts &= is_abortable & ~is_generated
    is_aborted |= has_aborts & (
        is_plausible | is_aligned | (is_interleaved & (is_short | ~is_confirmed))
    )
    return np.asarray(is_candidate & (is_aborted | (sizes == 0)))


def infer_object_sizes(
    evidence: SizeEvidence, evidence_by_code: Array, codes: Column, tolerance_bytes: int
) -> Array:
    """Return the object size that each row of `evidence` shows, or `ABORTED`.

    Args:
        evidence: The responses to examine.
        evidence_by_code: Each response code's row of `evidence`, or -1.
        codes: The response code of each request, in time order.
        tolerance_bytes: A cluster has one size, and all that are at most this far below it.
    """
    order = np.lexsort((-evidence.sizes, evidence.url_indices))
    url_indices, sizes, is_stated = (column[order] for column in evidence)
    is_first = np.zeros(len(order), bool)
    _mark_cluster_starts(url_indices, sizes, is_stated, tolerance_bytes, is_first)
    starts, cluster_indices = np.flatnonzero(is_first), np.empty(len(order), np.int64)
    cluster_indices[order] = np.cumsum(is_first) - 1
    url_indices, sizes = url_indices[starts], sizes[starts]

    rows = np.flatnonzero(np.bincount(url_indices)[url_indices] > 1)
    if len(rows):
        usage, url_counts = np.zeros(len(starts), _USAGE), np.zeros(url_indices[-1] + 1, np.int64)
        clusters_by_code = np.append(cluster_indices, -1)[evidence_by_code]
        for [chunk] in iterate_chunks(codes):
            _measure_usage(chunk, clusters_by_code, url_indices, url_counts, usage)
        is_largest = np.diff(url_indices[rows], prepend=-1) != 0
        is_stated = np.logical_or.reduceat(is_stated, starts)[rows]
        sizes[rows[_mark_aborted(is_largest, sizes[rows], is_stated, usage[rows])]] = ABORTED
    return np.asarray(sizes[cluster_indices])
