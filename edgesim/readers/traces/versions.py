"""Resolves a trace's responses into the item versions that caches store, and the accesses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.columns import Column, build_columns, is_lazy, iterate_chunks, iterate_slices
from edgesim.common.compilation import compile_cached
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import quote_value
from edgesim.config.cache_rules import CacheRule
from edgesim.config.schema import TraceConfig
from edgesim.kernel import accesses
from edgesim.kernel.request_counts import count_items
from edgesim.readers.tables import values
from edgesim.readers.tables.values import NO_SIZE
from edgesim.readers.traces import object_sizes, urls
from edgesim.readers.traces.column_builders import IdKeys
from edgesim.readers.traces.interning import PairInterner
from edgesim.readers.traces.object_sizes import ABORTED, HEADER_TOLERANCE_BYTES
from edgesim.readers.traces.responses import HTTP_KINDS, NO_OFFSET, RowKind

_CURRENT = ABORTED  # In place of a size: the response belongs to its id's current version.


class ItemVersions(NamedTuple):
    """The distinct pairs of id and size. An uncacheable version has a size but no id."""

    keys: Array
    id_keys: IdKeys
    sizes: Array  # NO_SIZE where the trace gives none.
    is_uncacheable: Array
    bitrates: Array  # In bit/s; 0 where the trace gives none.
    is_estimated: Array  # Whether no response had the whole object.

    @classmethod
    def create_empty(cls) -> ItemVersions:
        no_values = np.zeros(0)
        return cls(no_values, IdKeys(is_single_source=True), *[no_values] * 4)


class CacheSettings(NamedTuple):
    """The keys of a trace that say how caches treat it."""

    rules: Sequence[CacheRule] = ()
    revalidate: bool = False
    slice_bytes: int | None = None
    size_includes_headers: bool | None = None
    has_default_size: bool = False  # Whether the user has set `size`.

    @classmethod
    def from_config(cls, config: TraceConfig) -> CacheSettings:
        return cls(
            config.rules,
            config.revalidate,
            config.slice,
            config.size_includes_headers,
            "size" in config.model_fields_set,
        )

    @property
    def affects_items(self) -> bool:
        return bool(self.rules or self.revalidate or self.slice_bytes)


@partial(compile_cached, nogil=True)
def _find_first_versions(codes: Array, id_indices: Array, versions: Array, found: Array) -> None:
    """Write the first version that a row shows of each id to `found`."""
    for code in codes[::-1]:
        if versions[code] >= 0:
            found[id_indices[code]] = versions[code]


@partial(compile_cached, nogil=True)
def _assign_versions(
    codes: Array,
    id_indices: Array,
    versions: Array,
    required_sizes: Array,
    version_sizes: Array,
    largest_versions: Array,
    current_versions: Array,
    items: Array,
    previous_items: Array,
) -> None:
    """Write each row's version to `items`, and its id's version before it to `previous_items`.

    The three arrays after `codes` are by code. A negative version means the id's entry in
    `current_versions`, which is updated. If that is below the required size, it is the largest.
    """
    for row, code in enumerate(codes):
        id_index, version = id_indices[code], versions[code]
        previous_items[row] = current_versions[id_index]
        if version >= 0:
            current_versions[id_index] = version
        elif version_sizes[current_versions[id_index]] < required_sizes[code]:
            version = largest_versions[id_index]
        else:
            version = current_versions[id_index]
        items[row] = version


@dataclass
class VersionResolver:
    """Resolves `responses`, the distinct `RESPONSE` records of a trace, which it modifies.

    Attributes:
        codes: An index into `responses` for each row, in time order.
        bitrates: By response.
        logged_keys: By response: the key before any rule, which is valid where `has_logged_key`.
        items: After `resolve_versions`: the version of each row.
        previous_items: Likewise: the version that the row's id had before it. It is None unless
            the trace has key-value operations.
    """

    responses: Array
    codes: Column
    id_keys: IdKeys
    bitrates: Array
    settings: CacheSettings
    diagnostics: list[Diagnostic]

    def __post_init__(self) -> None:
        self._request_counts = count_items(self.codes, len(self.responses))
        self._rule_indices = np.zeros(len(self.responses), np.intp)
        self.logged_keys = self.responses["key"].copy()
        self.has_logged_key = self.responses["kind"] != RowKind.UNCACHEABLE
        if self.settings.rules:
            self._apply_rules()
        is_uncacheable = self.responses["kind"] == RowKind.UNCACHEABLE
        # Uncacheable requests have no id, so only their size and bit rate distinguish them.
        self.responses["key"][is_uncacheable] = self.bitrates[is_uncacheable].view(np.int64)
        ids = PairInterner()
        id_indices = ids.intern_pairs(self.responses["key"].copy(), is_uncacheable.astype(np.int64))
        self._id_indices, self._ids = id_indices.astype(np.int64), ids.distinct_pairs
        self.items: Column
        self.previous_items: Column | None = None

    def _report(self, code: DiagnosticCode, message: str, source: str = "") -> None:
        self.diagnostics.append(Diagnostic(code, message, source))

    def _apply_rules(self) -> None:
        rules, keys, kinds = self.settings.rules, self.responses["key"], self.responses["kind"]
        rows = np.flatnonzero(kinds != RowKind.UNCACHEABLE)
        url_indices, url_keys = pd.factorize(keys[rows])
        names = self.id_keys.decode_keys(url_keys)
        rule_indices = urls.match_rules(names, rules)
        for index, rule in enumerate(rules):
            if not len(matches := np.flatnonzero(rule_indices == index)):
                self._report(
                    DiagnosticCode.RULE_UNUSED,
                    f"The rule for {quote_value(rule.match)} applies to no request.",
                    "workload.rules",
                )
            elif rule.query != "keep" and not self.id_keys.has_integer_ids:
                kept_parameters = () if rule.query == "drop" else rule.query
                cache_keys = urls.filter_query(names.take(matches), kept_parameters)
                url_keys[matches] = self.id_keys.encode_strings(cache_keys)
        keys[rows] = url_keys[url_indices]
        self._rule_indices[:] = len(rules)
        self._rule_indices[rows] = rule_indices[url_indices]
        is_excluded = ~self._select_by_rule("cacheable", True)
        # A write to an uncacheable key is still no request.
        kinds[is_excluded & (kinds < RowKind.WRITE)] = RowKind.UNCACHEABLE
        kinds[is_excluded & (kinds == RowKind.WRITE)] = RowKind.DELETE

    def _select_by_rule(self, key: str, default: int) -> Array:
        """Return each response's value of a rule's `key`, or `default` if it has none."""
        stated_values = (getattr(rule, key) for rule in self.settings.rules)
        choices = [default if value is None else value for value in stated_values]
        return np.asarray(np.array([*choices, default])[self._rule_indices])

    def _select_header_tolerance(self, evidence: object_sizes.SizeEvidence, rows: Array) -> int:
        includes_headers = self.settings.size_includes_headers
        is_bodiless = self.responses["kind"] == RowKind.NOT_MODIFIED
        if includes_headers is None and is_bodiless.any():
            has_bytes = self.responses["size"][is_bodiless] > 0
            includes_headers = (
                np.average(has_bytes, weights=self._request_counts[is_bodiless]) > 0.5
            )
        elif includes_headers is None:
            includes_headers = object_sizes.has_varying_headers(
                evidence, self._request_counts[rows]
            )
        if includes_headers and self.settings.size_includes_headers is None:
            self._report(
                DiagnosticCode.SIZES_INCLUDE_HEADERS,
                "The sizes appear to include headers, so those of one URL that differ by up to "
                f"{HEADER_TOLERANCE_BYTES} B are one item. If they do not, set "
                "size_includes_headers to false.",
                "size",
            )
        return HEADER_TOLERANCE_BYTES if includes_headers else 0

    def _find_version_sizes(self) -> tuple[Array, int]:
        """Return each response's version size or `_CURRENT`, and the tolerance for headers."""
        sizes, kinds, stated_sizes = (
            self.responses[key] for key in ("size", "kind", "object_size")
        )
        is_stated = (stated_sizes != NO_SIZE) & (kinds != RowKind.UNCACHEABLE)
        has_value = ((kinds == RowKind.READ) | (kinds == RowKind.WRITE)) & (sizes > 0)
        version_sizes = np.where((kinds <= RowKind.UNCACHEABLE) | has_value, sizes, _CURRENT)
        version_sizes[is_stated] = stated_sizes[is_stated]
        is_delivered = (kinds == RowKind.FULL) & (sizes != NO_SIZE) & ~is_stated
        if not is_delivered.any():
            return version_sizes, HEADER_TOLERANCE_BYTES
        rows = np.flatnonzero(is_delivered | is_stated)
        evidence = object_sizes.SizeEvidence(
            self._id_indices[rows], np.where(is_stated, stated_sizes, sizes)[rows], is_stated[rows]
        )
        evidence_by_code = np.full(len(sizes), -1)
        evidence_by_code[rows] = np.arange(len(rows))
        tolerance_bytes = self._select_header_tolerance(evidence, rows)
        version_sizes[rows] = object_sizes.infer_object_sizes(
            evidence, evidence_by_code, self.codes, tolerance_bytes
        )
        if aborted_count := int(self._request_counts[rows][version_sizes[rows] == ABORTED].sum()):
            self._report(
                DiagnosticCode.DOWNLOADS_ABORTED,
                f"{aborted_count:,} response{'s' * (aborted_count > 1)} with status 200 and fewer "
                "bytes than the object counted as aborted.",
                "size",
            )
        return version_sizes, tolerance_bytes

    def _estimate_unknown_sizes(self, id_sizes: Array) -> int:
        """Give each id without a size the mean of its directory. Return their count."""
        is_cacheable = self._ids["tag"] == 0
        sizes = pd.Series(id_sizes[is_cacheable], dtype=float).replace(NO_SIZE, np.nan)
        if self.settings.has_default_size or sizes.count() in (0, len(sizes)):
            return 0
        names = self.id_keys.decode_keys(self._ids["key"][is_cacheable])
        directories = values.encode_values(urls.get_directories(names)).codes
        means = sizes.groupby(directories).transform("mean").fillna(sizes.mean())
        id_sizes[is_cacheable] = sizes.fillna(means).round()
        return int(len(sizes) - sizes.count())

    def _report_estimates(self, lower_bound_count: int, unknown_count: int) -> None:
        if lower_bound_count:
            self._report(
                DiagnosticCode.SIZES_ESTIMATED,
                f"{lower_bound_count:,} objects are larger than any complete response. Each is "
                "taken to end at its highest logged byte, which can understate the fetched bytes. "
                "To make them exact, log Content-Range.",
                "size",
            )
        if unknown_count:
            self._report(
                DiagnosticCode.SIZES_ESTIMATED,
                f"{unknown_count:,} objects have no response that shows their size, such as only "
                "304s. Each is given the mean size in its directory.",
                "size",
            )

    def _assign_rows(
        self, versions: Array, required_sizes: Array, version_sizes: Array, largest_versions: Array
    ) -> None:
        """Set `items` and `previous_items`. Before its first row, an id has its first version."""
        current_versions = largest_versions.copy()
        for rows in reversed(list(iterate_slices(len(self.codes)))):
            _find_first_versions(self.codes[rows], self._id_indices, versions, current_versions)
        tables = versions, required_sizes, version_sizes, largest_versions, current_versions
        has_operations = bool((self.responses["kind"] >= RowKind.READ).any())

        def assign_chunks() -> Iterator[list[Array]]:
            for [codes] in iterate_chunks(self.codes):
                items, previous_items = np.empty_like(codes), np.empty_like(codes)
                _assign_versions(codes, self._id_indices, *tables, items, previous_items)
                yield [items, previous_items] if has_operations else [items]

        columns = build_columns(assign_chunks(), may_spill=is_lazy(self.codes))
        self.items, self.previous_items = columns[0], columns[1] if has_operations else None

    def resolve_versions(self) -> ItemVersions:
        """Return the versions, and fill `items` and `previous_items`."""
        sizes, kinds, offsets = (self.responses[key] for key in ("size", "kind", "offset"))
        id_indices, id_count = self._id_indices, len(self._ids)
        version_sizes, tolerance_bytes = self._find_version_sizes()
        has_version = version_sizes != _CURRENT
        ends = np.where(kinds == RowKind.NOT_MODIFIED, NO_SIZE, sizes + offsets.clip(0))
        ends[has_version | (sizes == NO_SIZE)] = NO_SIZE

        # An id's largest version must reach the end of each of its ranges.
        max_sizes, max_ends = np.full(id_count, _CURRENT), np.full(id_count, NO_SIZE)
        np.maximum.at(max_sizes, id_indices, version_sizes)
        np.maximum.at(max_ends, id_indices, ends)
        is_stated, is_http, has_range = np.zeros((3, id_count), bool)
        is_stated[id_indices[self.responses["object_size"] != NO_SIZE]] = True
        is_http[id_indices[np.isin(kinds, HTTP_KINDS)]] = True
        has_range[id_indices[kinds == RowKind.RANGE]] = True
        is_exceeded = has_range & ~is_stated & (max_ends > max_sizes + tolerance_bytes)
        is_estimated = (max_sizes == _CURRENT) | is_exceeded
        id_sizes = np.where(is_estimated, max_ends, max_sizes)
        lower_bound_count = np.count_nonzero(is_estimated & has_range & (id_sizes != NO_SIZE))
        unknown_count = self._estimate_unknown_sizes(id_sizes) if is_http.any() else 0
        self._report_estimates(int(lower_bound_count), unknown_count)
        is_largest = has_version & (version_sizes == max_sizes[id_indices])
        version_sizes[is_largest] = id_sizes[id_indices[is_largest]]

        interner = PairInterner()  # The largest version of the id with index i gets the code i.
        largest_versions = interner.intern_pairs(np.arange(id_count), id_sizes).astype(np.int64)
        versions = np.full(len(sizes), -1)
        versions[has_version] = interner.intern_pairs(
            id_indices[has_version], version_sizes[has_version]
        )
        pairs = interner.distinct_pairs
        self._assign_rows(versions, ends - tolerance_bytes, pairs["tag"].copy(), largest_versions)
        self._is_whole = has_version & (sizes == version_sizes) & (kinds != RowKind.RANGE)
        bitrates, rated = np.zeros(len(pairs)), np.flatnonzero(self.bitrates)
        bitrates[np.where(has_version, versions, id_indices)[rated]] = self.bitrates[rated]
        ids = self._ids[pairs["key"]]
        return ItemVersions(
            ids["key"].copy(),
            self.id_keys,
            pairs["tag"].copy(),
            ids["tag"] != 0,
            bitrates,
            np.pad(is_estimated, (0, len(pairs) - id_count)),
        )

    def build_access_table(self) -> Array:
        """Return the `ACCESS` record of each response. `resolve_versions` must have run."""
        sizes, kinds, offsets = (self.responses[key] for key in ("size", "kind", "offset"))
        table, settings = accesses.create_access_table(len(sizes)), self.settings
        table["is_conditional"] = is_conditional = kinds == RowKind.NOT_MODIFIED
        is_whole = self._is_whole | (sizes == NO_SIZE) | (kinds >= RowKind.READ)
        table["delivered_bytes"] = np.where(is_whole, accesses.WHOLE_ITEM, sizes)
        table["delivered_bytes"][is_conditional] = sizes[is_conditional].clip(0)
        table["offset"] = np.where(offsets == NO_OFFSET, 0, offsets)
        # A key-value store logs the size 0 for a read that found no value.
        table["operation"] = np.select(
            [
                (kinds == RowKind.READ) & (sizes == 0),
                kinds == RowKind.WRITE,
                kinds == RowKind.DELETE,
            ],
            [accesses.READ_ONLY, accesses.WRITE, accesses.DELETE],
            accesses.READ,
        )
        rule_ttls_ns = self._select_by_rule("ttl", accesses.NO_TTL).clip(max=units.MAX_TIME_NS)
        has_rule_ttl = rule_ttls_ns != accesses.NO_TTL
        table["ttl_ns"] = np.where(has_rule_ttl, rule_ttls_ns, self.responses["ttl_ns"])
        table["revalidates"] = self._select_by_rule("revalidate", settings.revalidate)
        table["slice_bytes"] = self._select_by_rule("slice", settings.slice_bytes or 0)
        table[kinds == RowKind.UNCACHEABLE] = accesses.PLAIN_READS.table[0]
        return table
