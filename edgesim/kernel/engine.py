"""The kernel's interface to Python. Only the kernel reads or writes the fields of its records."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import NEVER_NS
from edgesim.kernel import (
    event_loop,
    link_faults,
    link_meters,
    link_rates,
    link_traces,
    logs,
    maintenance,
    network_state,
    prefetch_gains,
    radio,
    request_counts,
    store,
    warm_start,
)
from edgesim.kernel.accesses import NO_TTL, PLAIN_READS, Accesses
from edgesim.kernel.counters import Counters, sum_traffic
from edgesim.kernel.event_queue import ROOT, create_event_queue
from edgesim.kernel.hops import HOP, Route, build_hops
from edgesim.kernel.links import DOWNLOAD, JOB, LINK, MESSAGE
from edgesim.kernel.policies import planned
from edgesim.kernel.policies.callback import CallbackError
from edgesim.kernel.precompilation import precompile_kernel
from edgesim.kernel.requests import NO_REQUESTS, Requests
from edgesim.kernel.segment_keys import decode_key
from edgesim.kernel.store_factory import CacheSpec, ItemSizes
from edgesim.kernel.video import segment_index
from edgesim.kernel.video.pool import NO_VIDEO, PlayerPool, PlayerSpec
from edgesim.kernel.video.state import PLAYBACK, WAYPOINT, VideoState

FOREVER_NS = NEVER_NS - 1

# Requests that wait for a transfer load no link, so their number needs a separate limit.
MAX_UNFINISHED_JOBS = 5_000_000


class LinkSpec(NamedTuple):
    bits_per_second: float  # With a trace, its mean.
    delay_ns: int
    leaves_origin: bool = False
    trace: Array | None = None  # Of `link_traces.STEP`.


class Scores(NamedTuple):
    """Expected requests by item. Each cell has a span of `values`, and cells may share a span."""

    items: Array  # Sorted within each span; or empty, if each span covers items 0, 1, 2, ...
    values: Array
    starts: Array
    stops: Array
    totals: Array  # The sum of each cell's span.
    scales: Array  # The factor that each cell applies to its span.
    # If positive, `values` has three parts of this length: see `policies.planned`.
    prospect_offset: int = 0


class OverloadError(Exception):
    """The backlog of `link_index` exceeded its limit. With too many unfinished jobs it is None."""

    def __init__(self, link_index: int | None) -> None:
        self.link_index = link_index


class CopyRule(NamedTuple):
    """Which of the caches on an item's downstream path are offered a copy."""

    probability: float = 1.0
    is_one_level: bool = False  # Only the cache directly below the source.


class NetworkSpec(NamedTuple):
    backhauls: Sequence[LinkSpec]
    core_links: Sequence[LinkSpec]
    neighbour_links: Sequence[LinkSpec]  # One per cell, or none.
    radios: Sequence[LinkSpec]
    neighbours: Sequence[Array]
    is_origin_fifo: bool  # Whether requests always reach the origin in the order sent.


class RequestChunk(NamedTuple):
    """Requests in the event loop's format. The optional columns are empty if a run lacks them."""

    times_ns: Array
    cells: Array
    items: Array
    users: Array = NO_REQUESTS.users  # The request log, admission and a scorer require them.
    groups: Array = np.zeros(0, np.uint16)
    airtimes_ns_per_byte: Array = np.zeros(0)
    access_codes: Array = PLAIN_READS.codes[:]
    access_table: Array = PLAIN_READS.table
    playbacks: Array = np.zeros(0, PLAYBACK)  # With video, each request starts a playback.
    waypoints: Array = np.zeros((0, 0), WAYPOINT)


class CacheView(NamedTuple):
    """Live, read-only columns with a row per cache. Copy a column to keep its current values."""

    capacities: Array
    used_capacities: Array
    counts_items: Array  # Whether the capacity is in items rather than bytes.
    admission_counts: Array
    eviction_counts: Array
    new_item_counts: Array  # Requested items that had no score,
    repeated_new_item_counts: Array  # and those that were requested again under the same plan.


class LinkView(NamedTuple):
    """Live, read-only columns with a row per link index."""

    ns_per_byte: Array
    delays_ns: Array
    busy_until_ns: Array
    busy_times_ns: Array  # The service time of all transfers so far.


_END_OF_REQUESTS = RequestChunk(np.array([NEVER_NS]), *[np.zeros(1, np.uint32)] * 2)
_UPSTREAM_QUEUE_SPEC = LinkSpec(math.inf, 0)


def _view_columns(rows: Array, *fields: str) -> list[Array]:
    view = rows.view()
    view.flags.writeable = False
    return [view[field] for field in fields]


def _view_caches(caches: Array) -> CacheView:
    sizes = _view_columns(caches, "capacity", "used_capacity", "counts_items")
    counts = _view_columns(
        caches, "admission_count", "eviction_count", "new_item_count", "repeated_new_item_count"
    )
    return CacheView(*sizes, *counts)


def _build_neighbour_table(neighbours: Sequence[Array], cell_count: int) -> Array:
    table = np.empty((cell_count, max(map(len, neighbours), default=0)), np.uint32)
    table[:] = np.arange(cell_count)[:, None]
    for row, cells in zip(table, neighbours, strict=False):
        row[: len(cells)] = cells
    return table


class Engine:
    """Builds the kernel's state, feeds it requests, and grows its pools.

    The cells have no routes until `add_routes` and `set_routes` are called. A `log_sink` receives
    every request and cache event by the end of `finish_requests`. With a `player_spec`, each
    request starts a playback, and the caches' items are segments.

    Attributes:
        cache_view: The state of all caches: the cells' first, and then the core's.
        cell_view: The same for the cells' caches alone.
        link_view: The state of the links.
        players: None in a run without video.
    """

    def __init__(
        self,
        *,
        requests: Iterator[RequestChunk],
        has_radio_model: bool,
        caches: store.Store,
        counters: Counters,
        network_spec: NetworkSpec,
        bitrates: Array,
        end_ns: int,
        max_backlog_ns: int,
        copy_rule: CopyRule,
        collapses_requests: bool,
        log_sink: logs.LogSink | None = None,
        player_spec: PlayerSpec | None = None,
    ) -> None:
        self.cell_count = cell_count = len(network_spec.backhauls)
        self.neighbours = network_spec.neighbours or [np.zeros(0, np.intp)] * cell_count
        self.counters, self.item_sizes = counters, caches.sizes
        self.players = player_spec and PlayerPool(player_spec, counters)
        specs = [*network_spec.backhauls, *network_spec.core_links, *network_spec.neighbour_links]
        self._upstream_queue = len(specs)
        specs += [_UPSTREAM_QUEUE_SPEC, *network_spec.radios]
        links = np.zeros(len(specs), LINK)
        links["ns_per_byte"] = [8e9 / spec.bits_per_second for spec in specs]
        links["delay_ns"] = [spec.delay_ns for spec in specs]
        links["leaves_origin"] = [spec.leaves_origin for spec in specs]
        links["next_completion_ns"], links["backlog_scale"] = NEVER_NS, 1
        traces = {index: spec.trace for index, spec in enumerate(specs) if spec.trace is not None}
        links["next_sample_ns"] = warmup_ns = int(counters.block_ends_ns[0])
        state = np.zeros(1, network_state.STATE)
        state["cell_count"], state["upstream_queue"] = cell_count, self._upstream_queue
        state["end_ns"], state["max_backlog_ns"] = end_ns, max_backlog_ns
        state["copy_probability"], state["copies_one_level"] = copy_rule
        state["collapses_requests"] = collapses_requests
        state["has_radio_model"] = has_radio_model
        state["is_origin_fifo"] = network_spec.is_origin_fifo
        state["next_trace_step_ns"] = 0 if traces else NEVER_NS
        state["min_free_count"] = event_loop.MAX_ALLOCATIONS_PER_EVENT
        if player_spec:
            state["max_backlog_ns"] = FOREVER_NS  # Viewers who give up limit the backlog.
            lead_ns = 2 * links["delay_ns"][: self._upstream_queue].max()
            state["is_origin_fifo"] &= lead_ns < player_spec.timeout_ns
            self._video.pool["timeout_lead_ns"] = lead_ns * state["is_origin_fifo"]
            bitrates = np.array([8e9])  # See `video.downloads.create_request`.
        # Each leaf slows the event queue, so the upstream queue and the radios get one on demand.
        needs_upstream_queue = bool(
            not network_spec.is_origin_fifo
            or network_spec.neighbours
            or caches.caches[-1]["capacity"]
        )
        self.net = network_state.NetworkState(
            state=state,
            event_queue=create_event_queue(self._upstream_queue + needs_upstream_queue),
            links=links,
            jobs=np.zeros(1, JOB),
            downloads=np.zeros(int(bool(player_spec)), DOWNLOAD),
            hops=np.zeros(1, HOP),
            first_hops=np.zeros(cell_count, np.uint32),
            deadline_ns_per_byte=8e9 / bitrates,
            counters=counters,
            meters=link_meters.create_meters(len(links), warmup_ns, end_ns),
            traces=link_traces.create_link_traces(traces, links),
            request_log=np.zeros(0, logs.LOGGED_REQUEST),
        )
        self.store = caches._replace(
            neighbours=_build_neighbour_table(network_spec.neighbours, cell_count)
        )
        self._cell_caches = caches.caches[:cell_count]
        self.cache_view = _view_caches(caches.caches)
        self.cell_view = _view_caches(self._cell_caches)
        self.link_view = LinkView(
            *_view_columns(links, "ns_per_byte", "delay_ns", "busy_until_ns", "busy_time_ns")
        )
        self._chunks = requests
        self._chunk = RequestChunk(*NO_REQUESTS[:3])
        self._log_sink = log_sink
        if self.players:
            state["min_free_count"] += self.players.spec.prefetch_count
            caches.pool["transient_ns"] = self.players.transient_ns
            links["message_count"][self._upstream_queue + 1 :] = 1  # See `radio`.
            self._grow_event_queue(len(links))
            self.update_segment_shares()
        self._max_job_count: float = MAX_UNFINISHED_JOBS
        self._reserve_logs()
        precompile_kernel(self.net, self.store, self._video, *_END_OF_REQUESTS, 0)

    @property
    def _video(self) -> VideoState:
        return self.players.state if self.players else NO_VIDEO

    @property
    def now_ns(self) -> int:
        """The time of the kernel's latest event, in nanoseconds."""
        return int(self.store.pool["now_ns"][0])

    @cached_property
    def max_item_size(self) -> int:
        return self.players.spec.max_segment_size if self.players else int(self.item_sizes.max())

    # The event loop.

    def run_until(self, until_ns: int) -> int | None:
        """Run until `until_ns`, or stop early and return the serial of a delivered message."""
        state = self.net.state
        while True:
            if self._log_sink:
                self._drain_logs(logs.BATCH_LENGTH)
            arguments = self.net, self.store, self._video, *self._chunk, until_ns
            match status := event_loop.run_events(*arguments):
                case network_state.TIME_REACHED:
                    return None
                case network_state.NEEDS_REQUESTS:
                    self._chunk = next(self._chunks, _END_OF_REQUESTS)
                    state["chunk_index"] = 0
                case network_state.POOL_EXHAUSTED:
                    self._grow_pools(int(state["min_free_count"][0]))
                case network_state.NEEDS_WAYPOINTS if self.players:
                    self.players.extend_waypoints(self.now_ns)
                case network_state.LOG_FULL:
                    pass
                case network_state.DELIVERED:
                    return int(state["status_detail"][0])
                case network_state.OVERLOADED:
                    raise OverloadError(int(state["status_detail"][0]))
                case network_state.POLICY_FAILED:
                    raise CallbackError
                case _:
                    raise AssertionError(f"Unhandled event loop status {status}.")

    def has_due_events(self, until_ns: int) -> bool:
        """Return whether a second `run_until(until_ns)` may have anything to do."""
        is_due = self.net.event_queue["due_ns"][ROOT] <= until_ns
        return bool(is_due or self.players or self.store.pool["needs_python"][0])

    def finish_requests(self) -> None:
        """Run until every request has finished."""
        while self.run_until(FOREVER_NS) is not None:
            pass
        radio.complete_all_transfers(self.net, FOREVER_NS)
        self._drain_logs()
        link_meters.close_meters(self.net.meters, self.net.links)

    def stop_requests(self) -> None:
        """End the run at `now_ns` after an `OverloadError`, and finish the requests so far."""
        state, end_ns = self.net.state, self.now_ns + 1
        self._chunks, self._chunk, state["chunk_index"] = iter(()), _END_OF_REQUESTS, 0
        self._max_job_count, state["max_backlog_ns"] = math.inf, FOREVER_NS
        if end_ns < state["end_ns"][0]:
            state["end_ns"] = end_ns
            link_meters.shorten_span(self.net.meters, self.net.links, end_ns)
        self.finish_requests()

    def send_message(self, kind: int, cell: int, size: int, serial: int, now_ns: int) -> None:
        """Start a transfer without an item. `advance` returns `serial` when it arrives."""
        if kind != MESSAGE:
            self._grow_event_queue(len(self.net.links))
        self._grow_pools(1)
        event_loop.send_message(self.net, kind, cell, size, serial, now_ns)

    def sum_traffic(self, *, warmup_only: bool = False) -> Array:
        """Return the counters so far: a row per name in `TRAFFIC`, and a column per cell."""
        totals = self.counters.totals
        return sum_traffic(totals[: self.counters.warmup_row_count] if warmup_only else totals)

    def _grow_event_queue(self, link_count: int) -> None:
        if len(self.net.event_queue) < 2 * link_count:
            self.net = self.net._replace(event_queue=create_event_queue(link_count))
            event_loop.fill_event_queue(self.net)

    def _grow_pools(self, free_count: int) -> None:
        """Ensure that at least `free_count` entries and as many jobs are free."""
        while self.store.pool["free_count"][0] < free_count:
            store.grow_store(self.store)
        while self.net.state["free_count"][0] < free_count:
            if len(self.net.jobs) > self._max_job_count:
                raise OverloadError(None)
            store.extend_free_list(self.net.jobs, "sibling", self.net.state)
        if self.players:
            if len(self._video.players) > self._max_job_count:
                raise OverloadError(None)
            self.net.downloads.resize(len(self.net.jobs), refcheck=False)
            self.players.reserve_player()
            self._reserve_segments(free_count)
        self._reserve_logs()

    def _reserve_segments(self, free_count: int, *, may_collect: bool = True) -> None:
        if self.players and self._video.segment_index.cursor["free_count"][0] < free_count:
            if may_collect:
                self._drain_logs()  # Their rows refer to the current item indices.
                segment_index.collect_garbage(self.store, self.net.jobs)
            self.players.rebuild_segment_index(self.store, len(self.net.jobs), free_count)

    def _reserve_logs(self) -> None:
        """Enlarge the logs' buffers to the lengths that the pools' sizes require."""
        if not self._log_sink:
            return
        request_count = logs.BATCH_LENGTH + len(self.net.jobs)
        # Twice, because an entry can be both evicted and prefetched between two drains.
        event_count = logs.BATCH_LENGTH + 2 * len(self.store.entries)
        if len(self.net.request_log) < request_count or len(self.store.cache_log) < event_count:
            self._drain_logs()
            self.net = self.net._replace(request_log=np.empty(request_count, logs.LOGGED_REQUEST))
            self.store = self.store._replace(cache_log=np.empty(event_count, logs.CACHE_EVENT))

    def _drain_logs(self, min_length: int = 1) -> None:
        """Pass each log that has at least `min_length` rows to the sink, and empty its buffer."""
        state, pool, sink = self.net.state, self.store.pool, self._log_sink
        if sink and state["log_length"][0] >= min_length:
            # Otherwise an idle radio would retain its last request, and the sink all later ones.
            radio.complete_all_transfers(self.net, self.now_ns)
            sink.add_requests(self._name_videos(self.net.request_log[: state["log_length"][0]]))
            state["log_length"] = 0
        if sink and pool["log_length"][0] >= min_length:
            events = self.store.cache_log[: pool["log_length"][0]]
            events["size"] = self.item_sizes[events["item"]]
            sink.add_cache_events(self._name_videos(events))
            pool["log_length"], pool["needs_python"] = 0, pool["has_failed"]

    def _name_videos(self, rows: Array) -> Array:
        """Return a log's `rows`, in which each segment's item index is replaced with its video."""
        if self.players:
            rows["segment_key"] = self.store.segment_keys[rows["item"]]
            rows["item"] = decode_key(rows["segment_key"])[0]
        return rows

    # Links and routes.

    def get_radio_index(self, cell: int) -> int:
        return self._upstream_queue + 1 + cell

    def get_neighbour_link_index(self, cell: int) -> int:
        return self._upstream_queue - self.cell_count + cell

    def add_routes(self, routes: Sequence[Route], routing_id: int) -> list[int]:
        """Store `routes`, which skip caches that now have no capacity. Return their first hops."""
        capacities, delays_ns = self.cache_view.capacities, self.link_view.delays_ns
        parts, first_hops = [self.net.hops], [len(self.net.hops)]
        for route in routes:
            parts.append(build_hops(route, capacities, delays_ns, first_hops[-1], routing_id))
            first_hops.append(first_hops[-1] + len(parts[-1]))
        self.net = self.net._replace(hops=np.concatenate(parts, dtype=HOP))
        return first_hops[:-1]

    def set_routes(self, first_hops: Array) -> None:
        """Select each cell's route for future fetches, by a result of `add_routes`."""
        self.net.first_hops[:] = first_hops

    def set_link_rate(self, link_index: int, bits_per_second: float, now_ns: int) -> None:
        """Set a constant rate, which suspends the link's trace."""
        link_rates.set_link_rate(self.net, link_index, 8e9 / bits_per_second, now_ns)

    def resume_trace(self, link_index: int, now_ns: int) -> None:
        link_rates.set_link_rate(self.net, link_index, link_rates.FOLLOWS_TRACE, now_ns)

    def fail_link(self, link_index: int, now_ns: int) -> None:
        self._grow_event_queue(self._upstream_queue + 1)
        self.store.pool["now_ns"] = now_ns  # From which players count the time to their retry.
        link_faults.fail_link(self.net, link_index, now_ns)

    def restore_link(self, link_index: int) -> None:
        self.net.links["is_down"][link_index] = False

    def measure_links(self) -> tuple[Array, Array]:
        """Return each physical link's bytes and busy nanoseconds after the warm-up."""
        links, meters = self.net.links, self.net.meters.links
        byte_counts = links["accepted_bytes"] - links["warmup_bytes"]
        return self._select_physical(byte_counts), self._select_physical(meters["measured_work_ns"])

    def compute_link_rates(self, window: int) -> tuple[Array, Array]:
        """Return each physical link's peak and 95th percentile over `window`, in bit/s."""
        peaks, percentiles = link_meters.compute_rates(self.net.meters, self.net.links, window)
        return self._select_physical(peaks), self._select_physical(percentiles)

    def _select_physical(self, values_by_link: Array) -> Array:
        return np.delete(values_by_link, self._upstream_queue)

    # Caches.

    def is_cached(self, cache_index: int, items: Array) -> Array:
        """Return a mask of the `items` that the cache has, whether expired or not."""
        mask = np.empty(len(items), bool)
        store.mark_cached_items(self.store, cache_index, items, mask)
        return mask

    def list_contents(self) -> list[Array]:
        """Return the items in each cache, in no particular order."""
        return store.list_contents(self.store)

    def list_fresh_items(self, now_ns: int) -> Array:
        """Return a (cell, item) column for each unexpired item in a cell, or for its video."""
        pairs = np.empty((2, len(self.store.entries)), np.intp)
        pair_count = store.collect_fresh_items(self.store, self.cell_count, now_ns, pairs)
        if not self.players:
            return pairs[:, :pair_count].copy()
        videos, _, _ = decode_key(self.get_segment_keys(pairs[1, :pair_count]))
        return np.unique([pairs[0, :pair_count], videos], axis=1)

    def preset_lifetimes(self, items: Array, accesses: Accesses) -> None:
        """Give each item without a TTL that of its first row, in case it is prefetched earlier."""
        lifetimes, table, codes = self.store.lifetimes, accesses.table, accesses.codes[:]
        is_new = (table["ttl_ns"][codes] != NO_TTL) & (lifetimes["ttl_ns"][items] == NO_TTL)
        rows = np.flatnonzero(is_new)[::-1]
        for field in ("ttl_ns", "revalidates"):  # The earliest row is assigned last.
            lifetimes[field][items[rows]] = table[field][codes[rows]]

    def serve_history(self, chunks: Iterable[Requests]) -> None:
        """Fill the caches from requests before time 0. The routes must be set."""
        warm_start.serve_history(self.net, self.store, chunks)
        self._reserve_logs()

    def wipe_caches(self, cache_indices: Sequence[int], now_ns: int) -> None:
        self.store.pool["now_ns"] = now_ns
        maintenance.wipe_caches(self.store, list(cache_indices))

    def resize_caches(self, specs: Mapping[int, CacheSpec], now_ns: int) -> None:
        """Apply `specs` by cache index. Each policy evicts what no longer fits."""
        self.store.pool["now_ns"] = now_ns
        if self.players:
            items = self.players.spec.segments
        else:
            items = ItemSizes(
                self.item_sizes, self.store.pool["cacheable_key_limit"][0]
            ).size_counts
        self.store = maintenance.resize_caches(self.store, specs, items)

    # Segments, in a run with video.

    def index_segments(self, keys: Array, *, keeps_indices: bool) -> Array:
        """Return an item index for each of the segment `keys`.

        An absent segment keeps it until the next event, or call without `keeps_indices`.
        """
        self._reserve_segments(len(keys), may_collect=not keeps_indices)
        sizes = self._video.catalogue.compute_sizes(keys)
        return segment_index.intern_keys(self._video.segment_index, self.store, keys, sizes)

    def get_segment_keys(self, items: Array) -> Array:
        """Return the key of each of `items`, which is negative for an unused index."""
        return np.asarray(self.store.segment_keys[items])

    def update_segment_shares(self) -> Array:
        """Give planned caches the latest requests per playback, by segment index and quality."""
        assert self.players
        self.store = self.store._replace(segment_shares=self.players.estimate_shares())
        return self.store.segment_shares

    # Scores and plans, for cells with planned caches.

    def set_scores(self, scores: Scores) -> None:
        self.store = self.store._replace(score_items=scores.items, scores=scores.values)
        caches = self._cell_caches
        caches["score_start"], caches["score_stop"] = scores.starts, scores.stops
        caches["score_total"], caches["score_scale"] = scores.totals, scores.scales
        caches["prospect_offset"] = scores.prospect_offset

    def get_expected_requests(self, cell: int, items: Array) -> Array:
        expected = np.empty(len(items))
        request_counts.fill_expected_requests(self.store, cell, items, expected)
        return expected

    def compute_prediction_error(self, cells: Array, items: Array) -> float:
        """Return the sum over cells of requests × total variation distance from the scores."""
        return self._scorer.compute_error(self.store, cells, items)

    @cached_property
    def _scorer(self) -> request_counts.PredictionScorer:
        item_count = self.players.spec.video_count if self.players else len(self.item_sizes)
        return request_counts.PredictionScorer(self.cell_count, item_count)

    def find_profitable_fetches(
        self, byte_price: float, score_multipliers: Array, shortlist: Array, *spans: Array
    ) -> tuple[Array, Array, Array]:
        """Return the cell, the item and the merit of each fetch. See `prefetch_gains`."""
        parameters = prefetch_gains.GainParameters(byte_price, score_multipliers, shortlist, *spans)
        rows = prefetch_gains.find_profitable_fetches(self.store, parameters)
        return rows["cell"], rows["item"], rows["merit"]

    def apply_plans(
        self,
        fetch_lists: Sequence[Array],
        *,
        ranks_misses: Sequence[bool],
        acts_as_lru: Sequence[bool],
        new_item_requests: Sequence[float],
        byte_prices: Sequence[float],
        window_fractions: Sequence[float],
        now_ns: int,
    ) -> None:
        """Replace each cell's plan, and start prefetching. Each sequence has a value per cell.

        Cells that are given the same array share its memory. `byte_prices` and `window_fractions`
        take effect only if any cell ranks misses.
        """
        distinct_lists = {id(items): items for items in fetch_lists}
        start_by_id, length = {}, 0
        for key, items in distinct_lists.items():
            start_by_id[key], length = length, length + len(items)
        self.store = self.store._replace(
            plan_items=np.concatenate(list(distinct_lists.values())),
            sorted_plan_items=np.concatenate([np.sort(items) for items in distinct_lists.values()]),
        )
        caches = self._cell_caches
        caches["plan_start"] = [start_by_id[id(items)] for items in fetch_lists]
        caches["plan_stop"] = [start_by_id[id(items)] + len(items) for items in fetch_lists]
        caches["ranks_misses"], caches["acts_as_lru"] = ranks_misses, acts_as_lru
        caches["new_item_requests"] = new_item_requests
        if any(ranks_misses):
            caches["byte_price"] = byte_prices
            caches["window_capacity"] = planned.compute_window_capacities(
                np.array(window_fractions) * ~caches["has_scorer"], caches["capacity"]
            )
        self.store.pool["now_ns"] = now_ns
        planned.rebuild_priorities(self.store)
        self.restart_plans(now_ns)

    def enable_scorer(self, *, ranks_misses: bool) -> None:
        """Report the cells' requests to the scorer. It evicts before any plan if `ranks_misses`."""
        self._cell_caches["has_scorer"], self._cell_caches["ranks_misses"] = True, ranks_misses

    def set_byte_price(self, byte_price: float) -> None:
        """Change the price in all cells between two plans. Only a scorer's caches support this."""
        self._cell_caches["byte_price"] = byte_price

    def set_cell_capacities(self, capacities: Array) -> None:
        """Set the cells' capacities. `apply_plans` must follow, and evicts what no longer fits."""
        self._cell_caches["capacity"] = capacities

    def set_prefetch_allowances(self, allowances_bytes: Array) -> None:
        """Set the number of bytes that each cell may prefetch from now on."""
        self._cell_caches["prefetch_allowance_bytes"] = allowances_bytes

    def restart_plans(self, now_ns: int, cells: list[int] | slice = slice(None)) -> None:
        """Prefetch the absent items of these cells' plans, from the first item on."""
        self.store.caches["plan_index"][cells] = self.store.caches["plan_start"][cells]
        self._grow_pools(self.cell_count)
        event_loop.start_prefetching(self.net, self.store, now_ns)
