"""Compares the model with the cache that wrote a trace, and finds the rules that explain a gap.

The model is an unlimited cache, so a difference is due to the rules unless the real cache evicted.
A candidate rule predicts a hit for a request whose key had a logged miss at most a TTL ago.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.columns import Column, iterate_slices, slice_column
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.config.document import dump_inline_yaml
from edgesim.kernel.request_counts import count_items
from edgesim.kernel.store_factory import ItemSizes
from edgesim.readers.tables import strings, values
from edgesim.readers.traces import urls
from edgesim.readers.traces.resolution import LoggedOutcomes
from edgesim.readers.traces.responses import LoggedStatus
from edgesim.readers.traces.trace import Trace
from edgesim.workloads.recorded.unlimited_cache import replay_unlimited

_MAX_PREFIXES = 8
_MAX_DEPTH = 3
_MAX_PARAMETERS = 6
_MAX_FITTED_ROWS = 500_000  # The first rows of a prefix, on which its rule is fitted.
_MIN_REQUEST_FRACTION = 0.002  # Of all requests, that must differ for a prefix to be listed.
_MIN_DIFFERENCE_FRACTION = 0.05  # Of all that differ, likewise.
_MIN_CLOSED_FRACTION = 2 / 3  # Of a prefix's differences, that a rule must remove.


class _PrefixGap(NamedTuple):
    pattern: str
    request_count: int
    logged_hit_count: int
    model_hit_count: int
    difference_count: int  # Requests with different outcomes.
    rule: dict[str, Any] | None


def compute_logged_hit_ratio(outcomes: LoggedOutcomes, warmup_count: int) -> float:
    """Return the hit ratio of the rows from `warmup_count` on that have a status column."""
    codes = slice_column(outcomes.codes, slice(warmup_count, None))
    counts, statuses = count_items(codes, len(outcomes.statuses)), outcomes.statuses
    return int(counts[statuses == LoggedStatus.HIT].sum()) / (
        int(counts[statuses > 0].sum()) or np.nan
    )


def _fit_ttl(ages_ns: Array, is_hit: Array) -> tuple[int, int | None]:
    """Return the fewest wrong predictions, and their TTL: None for no limit, or -1 for no hit."""
    order = np.argsort(ages_ns)
    ages_ns = np.append(-1, ages_ns[order])
    error_counts = is_hit.sum() + np.append(0, np.cumsum(np.where(is_hit[order], -1, 1)))
    candidates = np.flatnonzero(np.append(np.diff(ages_ns) > 0, True))
    best = candidates[error_counts[candidates].argmin()]
    # A TTL must explain more than a few stray misses of old copies.
    if best and error_counts[-1] - error_counts[best] <= 0.01 * len(is_hit):
        return int(error_counts[-1]), None
    return int(error_counts[best]), int(ages_ns[best])


def _list_query_rules(names: pa.Array) -> Iterator[str | list[str]]:
    """Yield values of a rule's `query`, from the simplest. The most varied parameters go first."""
    yield "keep"
    if not (has_query := strings.match_regex(names, r"\?")).any():
        return
    yield "drop"
    sample = names.filter(has_query)[:1000].to_pylist()
    counts = Counter(name for url in sample for name in re.findall("[?&]([^=&]+)", url))
    parameters = sorted(
        (name for name, _ in counts.most_common(_MAX_PARAMETERS)),
        key=lambda name: pc.count_distinct(urls.extract_parameter(names, name)).as_py(),
    )
    yield from (parameters[:count] for count in range(1, len(parameters)))


class _LoggedRequests(NamedTuple):
    """Some of the requests that have a logged status, in time order."""

    url_indices: Array
    times_ns: Array
    cells: Array
    is_logged_hit: Array
    is_model_hit: Array
    is_measured: Array

    @property
    def is_mismatch(self) -> Array:
        return np.asarray((self.is_logged_hit != self.is_model_hit) & self.is_measured)

    def score_keys(self, keys: Array) -> tuple[int, int, int | None]:
        """Return the hits of first requests, the other wrong predictions, and the best TTL."""
        is_hit, times_ns = self.is_logged_hit, self.times_ns
        keys = keys.astype(np.int64) << 32 | self.cells
        is_first = ~pd.Index(keys).duplicated()
        fetch_times_ns = pd.Series(times_ns * (is_first | ~is_hit)).groupby(keys).cummax()
        ages_ns = times_ns - fetch_times_ns.groupby(keys).shift(fill_value=0).to_numpy()
        is_scored = self.is_measured & ~is_first
        first_hit_count = np.count_nonzero(is_hit & is_first & self.is_measured)
        return int(first_hit_count), *_fit_ttl(ages_ns[is_scored], is_hit[is_scored])


@dataclass
class _GapFinder:
    """Finds the prefixes of the URLs in `names` whose requests have different outcomes.

    Attributes:
        totals: For each URL, the four counts of `_PrefixGap`.
    """

    names: pa.Array
    iterate_requests: Callable[[], Iterator[_LoggedRequests]]

    def __post_init__(self) -> None:
        self.totals = np.zeros((4, len(self.names)), np.int64)
        for chunk in self.iterate_requests():
            masks = True, chunk.is_logged_hit, chunk.is_model_hit, chunk.is_mismatch
            for counts, mask in zip(self.totals, masks, strict=True):
                np.add.at(counts, chunk.url_indices[chunk.is_measured & mask], 1)
        request_count, *_, difference_count = self.totals.sum(axis=1)
        self._min_difference_count = max(
            _MIN_REQUEST_FRACTION * request_count, _MIN_DIFFERENCE_FRACTION * difference_count, 1
        )

    def _read_first_requests(self, is_selected: Array) -> _LoggedRequests:
        """Return up to `_MAX_FITTED_ROWS` requests for the URLs in the mask `is_selected`."""
        parts, remaining_count = [], _MAX_FITTED_ROWS
        for chunk in self.iterate_requests():
            rows = np.flatnonzero(is_selected[chunk.url_indices])[:remaining_count]
            parts.append([column[rows] for column in chunk])
            if not (remaining_count := remaining_count - len(rows)):
                break
        return _LoggedRequests(*map(np.concatenate, zip(*parts, strict=True)))

    def _fit_rule(self, requests: _LoggedRequests) -> dict[str, Any] | None:
        """Return the keys of the rule that explains most differences of `requests`, if one does."""
        url_indices, distinct = pd.factorize(requests.url_indices)
        names, fits = self.names.take(distinct), []
        for query in _list_query_rules(names):
            kept_parameters = () if query == "drop" else query
            keys = names if query == "keep" else urls.filter_query(names, kept_parameters)
            fits.append(
                (*requests.score_keys(values.encode_values(keys).codes[url_indices]), query)
            )
        first_hit_count, error_count, ttl_ns, query = min(fits, key=lambda fit: fit[0] + fit[1])
        # No rule explains the hits of a cache that was warm when the log began.
        explicable_count = np.count_nonzero(requests.is_mismatch) - first_hit_count
        if explicable_count <= 0 or error_count > (1 - _MIN_CLOSED_FRACTION) * explicable_count:
            return None
        if ttl_ns == -1:
            return None if requests.is_logged_hit.mean() > 0.05 else {"cacheable": False}
        if ttl_ns is None:
            return {"query": query}
        seconds = -(-ttl_ns // units.SECOND) or 1  # HTTP's lifetimes are whole seconds.
        ttl = units.format_duration(seconds * units.SECOND)
        return ({} if query == "keep" else {"query": query}) | {"ttl": ttl}

    def find_gaps(self, is_selected: Array, depth: int) -> Iterator[_PrefixGap]:
        """Yield the prefixes of `depth` directories that differ most, among the selected URLs."""
        codes, prefixes = values.encode_values(urls.get_prefixes(self.names, depth))
        difference_counts = np.bincount(codes, self.totals[-1] * is_selected).astype(np.int64)
        for code in np.argsort(-difference_counts, stable=True)[:_MAX_PREFIXES]:
            if difference_counts[code] < self._min_difference_count:
                return
            prefix, has_prefix = prefixes[code].as_py(), is_selected & (codes == code)
            if not prefix:  # The ids are no URLs, or the requests have none.
                continue
            rule = self._fit_rule(self._read_first_requests(has_prefix))
            if not rule and depth < _MAX_DEPTH and prefix.count("/") > depth:
                gaps = list(self.find_gaps(has_prefix, depth + 1))
                explained_count = sum(gap.difference_count for gap in gaps if gap.rule)
                if 2 * explained_count >= difference_counts[code]:
                    yield from gaps
                    continue
            pattern = prefix + "*" * (prefix.count("/") > depth)
            yield _PrefixGap._make(
                [pattern, *self.totals[:, has_prefix].sum(axis=1).tolist(), rule]
            )


def _describe_gap(gap: _PrefixGap) -> Diagnostic:
    if gap.rule:
        advice = f"This rule closes the gap: {dump_inline_yaml({'match': gap.pattern} | gap.rule)}"
    elif gap.logged_hit_count > gap.model_hit_count:
        advice = "No rule explains it. If the cache was warm when the log began, set a warmup."
    else:
        advice = "No rule explains it, so that cache may have evicted or purged items."
    message = (
        f"{gap.pattern} has {gap.request_count:,} requests, with a logged hit ratio of "
        f"{gap.logged_hit_count / gap.request_count:.3f} against the model's "
        f"{gap.model_hit_count / gap.request_count:.3f}. {advice}"
    )
    return Diagnostic(DiagnosticCode.LOGGED_HIT_GAP, message, gap.pattern)


def compare_with_log(
    trace: Trace,
    *,
    content: ItemSizes,
    times_ns: Column,
    cells: Column,
    items: Column,
    warmup_count: int,
) -> list[Diagnostic]:
    """Return the logged hit ratio, and the URL prefixes that explain most of its gap to the model.

    `times_ns`, `cells` and `items` have a value for each row of `trace`. The first two may be
    empty. A trace without a cache status has no diagnostics.
    """
    if not (outcomes := trace.logged_outcomes):
        return []
    is_model_hit = np.zeros(len(items), bool)
    replay_unlimited(content, times_ns, cells, items, trace.accesses, 0, is_model_hit)
    url_indices, url_keys = pd.factorize(outcomes.url_keys[outcomes.has_url])
    url_indices_by_code = np.full(len(outcomes.url_keys), len(url_keys))
    url_indices_by_code[outcomes.has_url] = url_indices
    names = trace.versions.id_keys.decode_keys(url_keys)

    def iterate_requests() -> Iterator[_LoggedRequests]:
        for span in iterate_slices(len(items)):
            codes = outcomes.codes[span]
            statuses = outcomes.statuses[codes]
            rows = np.flatnonzero(statuses)
            row_times_ns, row_cells = (
                column[span][rows] if len(column) else np.zeros(len(rows), int)
                for column in (times_ns, cells)
            )
            yield _LoggedRequests(
                url_indices_by_code[codes[rows]],
                row_times_ns,
                row_cells,
                statuses[rows] == LoggedStatus.HIT,
                is_model_hit[span][rows],
                rows + span.start >= warmup_count,
            )

    finder = _GapFinder(pa.concat_arrays([names, pa.array([""], names.type)]), iterate_requests)
    request_count, logged_hit_count, model_hit_count, _ = finder.totals.sum(axis=1)
    if not request_count:
        return []
    message = (
        f"The cache that wrote the log has a hit ratio of {logged_hit_count / request_count:.4f}. "
        f"An unlimited cache in the model has {model_hit_count / request_count:.4f}."
    )
    all_urls = np.ones(len(finder.names), bool)
    gaps = sorted(finder.find_gaps(all_urls, 1), key=lambda gap: -gap.difference_count)
    return [
        Diagnostic(DiagnosticCode.LOGGED_HIT_RATIO, message, "cache_status"),
        *map(_describe_gap, gaps[:_MAX_PREFIXES]),
    ]
