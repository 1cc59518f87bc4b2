"""An independent implementation of the network model, with a SimPy process per request.

It imports nothing from edgesim. Times are integer nanoseconds.
"""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

import simpy

# SimPy priorities, which break ties. An arrival's priority is its link's index in tie-breaking
# order, which lies between IMMEDIATE and UPSTREAM.
COMPLETION, IMMEDIATE, UPSTREAM, TRACE_STEP = -2, -1, 1000, 1500
EVENT, PLAN, REQUEST = 2000, 3000, 4000


OUTCOMES = ["hit", "delayed_hit", "miss", "rejected"]  # From the best to the worst.
SOURCES = ["cell", "neighbour", "core", "in_flight", "origin"]
CACHE_EVENTS = ["admission", "eviction", "prefetch", "rejection", "deletion", "wipe"]


class Request(NamedTuple):
    """A row of a trace. `parts` has the delivered bytes of each item, or slice, that it needs."""

    time_ns: int
    cell: int
    parts: dict
    operation: str = "read"  # Or "read_only", "write" or "delete".
    ttl_ns: float | None = None


class TransferLostError(Exception):
    pass


def create_timeout(env, delay_ns, priority):
    event = env.event()
    event._ok, event._value = True, None
    env.schedule(event, priority, delay_ns)
    return event


def trigger_event(event, priority, value=True):
    event._ok, event._value = True, value
    event.env.schedule(event, priority)


def get_upstream_priority(sequence_number):
    return UPSTREAM + sequence_number / 10**6


def raise_loss(env, sequence_number):
    yield create_timeout(env, 0, get_upstream_priority(sequence_number))
    raise TransferLostError


class ReferenceLink:
    """Processor sharing that tracks each transfer's remaining work, without a virtual time."""

    def __init__(self, env, bits_per_second, delay_ns, priority):
        """`bits_per_second` may be a trace: a list of (duration, rate, latency)."""
        self.trace = bits_per_second if isinstance(bits_per_second, list) else None
        if self.trace:
            durations_ns, rates, _ = zip(*self.trace, strict=True)
            bits_per_second = math.sumprod(durations_ns, rates) / sum(durations_ns)
            self.step_rate = bits_per_second
            env.process(self.follow_trace())
        self.env, self.delay_ns, self.priority = env, delay_ns, priority
        self.base_rate, self.ns_per_byte = bits_per_second, 8e9 / bits_per_second
        self.remaining_ns = {}  # By each transfer's completion event.
        self.bytes_by_label, self.overrides = Counter(), {}
        self.remainder_ns = self.updated_ns = self.timer_version = 0
        self.is_down = self.is_paused = False
        self.active_rates = []
        self.latencies_ns = Counter()  # The round trips and waits of each process.
        self.transfers = {}  # The label and the size of each, by its completion event.

    def follow_trace(self):
        yield create_timeout(self.env, 0, TRACE_STEP)
        for duration_ns, rate, _ in itertools.cycle(self.trace):
            self.step_rate = rate
            if not self.active_rates:
                self.apply_overrides([])
            yield create_timeout(self.env, duration_ns, TRACE_STEP)

    def compute_latency_ns(self):
        """Return the time over which the integral of 1 / latency, from now, is 1."""
        fraction, wait_ns, steps = 1.0, 0, self.trace or [(1, 0, 0)]
        offset_ns = self.env.now % sum(step[0] for step in steps)
        for duration_ns, _, latency_ns in itertools.cycle(steps):
            available_ns, offset_ns = duration_ns - offset_ns, max(offset_ns - duration_ns, 0)
            if available_ns > 0:
                if fraction * latency_ns <= available_ns:
                    return wait_ns + int(fraction * latency_ns + 0.5)
                fraction, wait_ns = fraction - available_ns / latency_ns, wait_ns + available_ns
        raise AssertionError

    def distribute_service(self):
        if self.remaining_ns and not self.is_paused:
            service_ns = self.remainder_ns + self.env.now - self.updated_ns
            share_ns, self.remainder_ns = divmod(service_ns, len(self.remaining_ns))
            self.remaining_ns = {event: ns - share_ns for event, ns in self.remaining_ns.items()}
        self.updated_ns = self.env.now

    def restart_timer(self):
        self.timer_version += 1
        if self.remaining_ns and not self.is_paused:
            delay_ns = min(self.remaining_ns.values()) * len(self.remaining_ns) - self.remainder_ns
            timer = create_timeout(self.env, delay_ns, COMPLETION)
            timer.callbacks.append(lambda _, version=self.timer_version: self.handle_timer(version))

    def handle_timer(self, version):
        if version == self.timer_version:
            self.distribute_service()
            for completion in [event for event, ns in self.remaining_ns.items() if ns == 0]:
                del self.remaining_ns[completion]
                trigger_event(completion, COMPLETION)
            self.restart_timer()

    def transfer_bytes(self, size, sequence_number=0, label=None):
        if latency_ns := self.compute_latency_ns():
            self.latencies_ns[self.env.active_process] += latency_ns
            yield create_timeout(self.env, latency_ns, get_upstream_priority(sequence_number))
        if self.is_down:
            yield from raise_loss(self.env, sequence_number)
        self.bytes_by_label[label] += size
        self.latencies_ns[self.env.active_process] += 2 * self.delay_ns
        if service_ns := int(size * self.ns_per_byte + 0.5):
            self.distribute_service()
            completion = self.env.event()
            self.remaining_ns[completion], self.transfers[completion] = service_ns, (label, size)
            self.restart_timer()
            if (unsent_bytes := (yield completion)) is not True:
                self.bytes_by_label[label] -= min(unsent_bytes, size)
                yield from raise_loss(self.env, sequence_number)
        yield create_timeout(self.env, self.delay_ns, self.priority)

    def cancel_transfer(self, completion):
        self.distribute_service()
        label, size = self.transfers[completion]
        unsent_bytes = int(self.remaining_ns.pop(completion) / self.ns_per_byte + 0.5)
        self.bytes_by_label[label] -= min(unsent_bytes, size)
        self.restart_timer()

    def apply_overrides(self, rates):
        """Apply the `rates` of the active events, oldest first. Any rate of 0 is a failure."""
        was_down, self.is_down = self.is_down, 0 in rates
        rate = [self.step_rate if self.trace else self.base_rate, *rates][-1]
        ns_per_byte = 8e9 / (rate or self.base_rate) if not self.is_down else self.ns_per_byte
        if ns_per_byte == self.ns_per_byte and self.is_down == was_down and not self.trace:
            return
        self.distribute_service()
        self.active_rates, self.is_paused = rates, not rate and not self.is_down
        earliest_first = sorted(self.remaining_ns.items(), key=lambda pair: pair[1])
        self.remaining_ns, self.remainder_ns = {}, 0
        for completion, remaining_ns in earliest_first:
            if self.is_down:
                trigger_event(completion, COMPLETION, int(remaining_ns / ns_per_byte + 0.5))
            elif service_ns := int(remaining_ns * (ns_per_byte / self.ns_per_byte) + 0.5):
                self.remaining_ns[completion] = service_ns
            elif self.priority == IMMEDIATE:  # A radio.
                self.remaining_ns[completion] = 1
            else:
                trigger_event(completion, COMPLETION)
        self.ns_per_byte = ns_per_byte
        self.restart_timer()


class ReferenceCache:
    def __init__(self, env, policy, capacity, weights, min_requests=0):
        """`min_requests` is the n of an admission policy that admits on the n-th request."""
        self.env, self.policy, self.weights = env, policy, weights
        self.min_requests, self.read_counts, self.events = min_requests, Counter(), []
        self.capacity = self.base_capacity = 0 if policy == "none" else capacity
        self.overrides, self.prefetch_queue, self.is_prefetching = {}, [], False
        self.read_times_ns = defaultdict(list)
        self.use_counts = {}  # Of the cached items, least recently used first.
        self.in_flight, self.outcome_counts = {}, Counter()
        self.fresh_until_ns = {}  # Inclusive. None marks a deleted item that is still stored.
        self.scores, self.plan, self.requests_since_plan = {}, [], Counter()
        self.new_item_requests = None  # A number if the plan ranks misses.
        # Under a scorer: its function of (item, time), and the cached items in scanning order.
        self.compute_worth, self.scan_order, self.revalidates = None, [], False
        self.screening_count, self.screening_priority = 0, 0

    def record_event(self, kind, item):
        self.events.append((self.env.now, kind, item))

    def remove_item(self, item, kind="eviction"):
        del self.use_counts[item]
        self.scan_order.remove(item)
        self.record_event(kind, item)

    def passes_admission(self, item):
        """Return whether a miss or a write of `item` may be stored, and record a rejection."""
        if not self.can_store(item):
            return False
        if item in self.use_counts or self.read_counts[item] >= self.min_requests:
            return True
        self.record_event("rejection", item)
        return False

    def can_store(self, item):
        return self.capacity > 0 and self.weights[item] <= self.capacity

    def sum_weights(self, items):
        return sum(self.weights[item] for item in items)

    def compute_priority(self, item):
        if self.policy == "lfu":
            return self.use_counts[item]
        score = self.scores.get(item, 0)
        if self.new_item_requests is None and item in self.plan:
            return float("inf")
        if self.new_item_requests is not None and not score and self.requests_since_plan[item]:
            score = self.requests_since_plan[item] - 1 + self.new_item_requests
        return score / max(self.weights[item], 1)

    def is_fresh(self, item, now_ns):
        until_ns = self.fresh_until_ns[item] if item in self.use_counts else None
        return until_ns is not None and now_ns <= until_ns

    def delete_item(self, item):
        if item in self.use_counts and item not in self.in_flight:
            self.fresh_until_ns[item] = None
            if self.policy in ("lru", "lfu", "python"):
                self.remove_item(item, "deletion")

    def look_up_item(self, item, now_ns, is_read=True):
        self.read_counts[item] += is_read
        self.read_times_ns[item] += [now_ns] * is_read
        self.requests_since_plan[item] += 1
        if item in self.use_counts:
            self.use_counts[item] = self.use_counts.pop(item) + 1
        if self.is_fresh(item, now_ns):
            return "hit"
        return "delayed_hit" if item in self.in_flight else "miss"

    def compute_scored_priority(self, item):
        is_expired = item in self.use_counts and not self.is_fresh(item, self.env.now)
        if is_expired and item not in self.in_flight and not self.revalidates:
            return 0
        return self.compute_worth(item, self.env.now) / max(self.weights[item], 1)

    def select_scored_victims(self, item):
        """Return the victims of `item`, or None if it is rejected, scanning 15 items at a time."""
        victims, priority = [], self.compute_scored_priority(item)

        def fits():
            return (
                self.sum_weights([*self.use_counts, item]) - self.sum_weights(victims)
                <= self.capacity
            )

        if self.screening_count and not fits():
            self.screening_count -= 1
            if priority < self.screening_priority:
                return None
        while True:
            remaining = [other for other in self.scan_order if other not in victims]
            ranked, new_count = sorted(remaining[:15], key=self.compute_scored_priority), 0
            self.screening_priority = min(map(self.compute_scored_priority, ranked), default=0)
            while ranked and new_count < 4 and not fits():
                if self.compute_scored_priority(ranked[0]) > priority:
                    break
                victims.append(ranked.pop(0))
                new_count += 1
            front = [other for other in remaining[:15] if other in ranked[:4]]
            back = [other for other in remaining[:15] if other in ranked[4:]]
            self.scan_order = victims + front + remaining[15:] + back
            if fits():
                return victims
            if not new_count:
                self.screening_count = 7 * (len(self.use_counts) > 15)
                return None

    def select_victims(self, item):
        """Return the victims of `item`, or None if it is rejected."""
        victims, survivors = [], sorted(self.use_counts, key=self.compute_priority)
        while self.sum_weights([*survivors, item]) > self.capacity:
            victims.append(survivors.pop(0))
        if self.new_item_requests is not None:
            priority = self.compute_priority(item)
            if any(self.compute_priority(victim) > priority for victim in victims):
                return None
        elif item not in self.plan and self.sum_weights([*self.plan, item]) > self.capacity:
            return None
        return victims

    def offer_item(self, item, fresh_until_ns):
        self.fresh_until_ns[item] = fresh_until_ns
        if item in self.use_counts:
            return
        victims = (
            self.select_scored_victims(item) if self.compute_worth else self.select_victims(item)
        )
        if victims is None:
            return
        for victim in victims:
            self.remove_item(victim)
        self.use_counts[item] = 1
        self.scan_order.append(item)
        self.record_event("admission", item)

    def apply_overrides(self, capacities):
        self.capacity = 0 if self.policy == "none" else [self.base_capacity, *capacities][-1]
        while self.new_item_requests is None and self.sum_weights(self.plan) > self.capacity:
            dropped_item = self.plan.pop()
            self.prefetch_queue = [item for item in self.prefetch_queue if item != dropped_item]
        while self.sum_weights(self.use_counts) > self.capacity:
            self.remove_item(min(self.use_counts, key=self.compute_priority))

    def select_best_items(self):
        selected = []
        candidates = [item for item, score in self.scores.items() if score]
        for item in sorted(candidates, key=lambda i: -self.scores[i] / max(self.weights[i], 1)):
            if self.capacity and self.sum_weights([*selected, item]) <= self.capacity:
                selected.append(item)
        return selected


class ReferenceNetwork:
    """A network in which a link is given as (rate, delay), and a cache as its constructor's args.

    Args:
        sizes: The bytes of each item.
        stations: For each cell, its radio link, its backhaul link and its core node.
        core: A link for each connected pair of nodes. The highest node is the origin.
        caches: The cells' caches, followed by the core nodes'.
        neighbours: The link from neighbours, and each cell's list of neighbours; or None.

    Attributes:
        ttls_ns: The latest TTL of each item that has one.
        revalidates: Whether an expired copy is renewed without its body.
        collapses: Whether a request waits for a fetch in flight.
    """

    def __init__(self, sizes, stations, core, caches, neighbours=None):
        self.env = env = simpy.Environment()
        self.sizes, self.cell_count = sizes, len(stations)
        self.caches = [ReferenceCache(env, *cache) for cache in caches]
        self.origin = len(caches) - self.cell_count
        priorities = itertools.count(2)
        self.radios = [ReferenceLink(env, *radio, IMMEDIATE) for radio, _, _ in stations]
        self.backhauls = [ReferenceLink(env, *link, next(priorities)) for _, link, _ in stations]
        self.nodes = [node for _, _, node in stations]
        edges = core | {(b, a): link for (a, b), link in core.items() if b != self.origin}
        self.core = {
            edge: ReferenceLink(env, *edges[edge], next(priorities)) for edge in sorted(edges)
        }
        link, self.neighbours = neighbours or (None, [[]] * self.cell_count)
        self.neighbour_links = [
            ReferenceLink(env, *link, next(priorities)) for _ in stations if link
        ]
        self.sequence_numbers, self.end_ns = itertools.count(), 0
        self.initial_next_hops = self.compute_next_hops()
        self.neighbour_hit_count = self.core_hit_count = 0
        self.ttls_ns, self.revalidates, self.collapses, self.hit_bytes = {}, False, True, 0
        self.core_sources = {}  # By sequence number, for a fetch that ends at a core cache.

    def compute_next_hops(self):
        best = {self.origin: (0, 0, None)}  # The delay, the hop count and the next hop.
        for _ in range(self.origin):
            for (node, upstream), link in self.core.items():
                if upstream in best and not link.is_down:
                    candidate = best[upstream][0] + link.delay_ns, best[upstream][1] + 1, upstream
                    best[node] = min(best.get(node, candidate), candidate)
        return {node: upstream for node, (_, _, upstream) in best.items()}

    def get_routing_state(self):
        """Return which core links are down, and which core nodes have a cache."""
        has_cache = [cache.capacity > 0 for cache in self.caches[self.cell_count :]]
        return [link.is_down for link in self.core.values()], has_cache

    def compute_path(self, cell):
        path, next_hops = [self.nodes[cell]], self.compute_next_hops()
        if path[0] not in next_hops:
            next_hops = self.initial_next_hops
        while path[-1] != self.origin and not self.core[path[-1], next_hops[path[-1]]].is_down:
            path.append(next_hops[path[-1]])
        return path

    def get_fetch_bytes(self, cache, item):
        is_expired = item in cache.use_counts and cache.fresh_until_ns[item] is not None
        return 0 if is_expired and self.revalidates else self.sizes[item]

    def store_item(self, cache, item):
        if cache.can_store(item):
            ttl_ns = self.ttls_ns.get(item, math.inf)
            cache.offer_item(item, self.env.now + ttl_ns if ttl_ns else -1)

    def fetch_into_cache(self, cache, item, fetch, routing=None):
        """Run the process `fetch`, offer `item` to `cache`, and return whether it arrived."""
        is_tracked, has_arrived, process = cache.can_store(item), True, self.env.active_process
        latencies_ns = {link: link.latencies_ns[process] for link in self.core.values()}
        if is_tracked:
            cache.in_flight[item] = self.env.event(), routing, process
        try:
            yield from fetch
        except TransferLostError:
            has_arrived = False
            for link, latency_ns in latencies_ns.items() if routing else ():
                link.latencies_ns[process] = latency_ns  # A core cache reports only its success.
        if is_tracked:
            if has_arrived:
                self.store_item(cache, item)
            trigger_event(cache.in_flight.pop(item)[0], IMMEDIATE, has_arrived)
        return has_arrived

    def fetch_to_node(self, path, item, size, sequence_number, routing, delay_ns):
        """Wait until `size` bytes of `item` are at `path[0]`, reached after `delay_ns`."""
        priority = get_upstream_priority(sequence_number)

        def fetch_from_upstream(delay_ns, size=size):
            if len(path) == 1:
                yield create_timeout(self.env, delay_ns, priority)
                if path != [self.origin]:
                    raise TransferLostError
                return
            link = self.core[path[0], path[1]]
            delay_ns += link.delay_ns
            yield from self.fetch_to_node(path[1:], item, size, sequence_number, routing, delay_ns)
            yield from link.transfer_bytes(size, sequence_number)

        if path[0] == self.origin or not routing[1][path[0]]:
            return (yield from fetch_from_upstream(delay_ns))
        yield create_timeout(self.env, delay_ns, priority)
        cache = self.caches[self.cell_count + path[0]]
        outcome = cache.look_up_item(item, self.env.now)
        if outcome == "hit":
            self.core_sources[sequence_number] = "core"
        cache.outcome_counts[outcome] += 1
        if outcome == "delayed_hit" and self.collapses and cache.in_flight[item][1] == routing:
            self.core_sources[sequence_number] = "in_flight"
            has_arrived = yield cache.in_flight[item][0]
        elif outcome == "miss" and cache.passes_admission(item):
            fetch = fetch_from_upstream(0, self.get_fetch_bytes(cache, item))
            has_arrived = yield from self.fetch_into_cache(cache, item, fetch, routing)
        else:
            return None if outcome == "hit" else (yield from fetch_from_upstream(0))
        return None if has_arrived else (yield from raise_loss(self.env, sequence_number))

    def fetch_to_cell(self, cell, item, size, label, sources):
        """Fetch `size` bytes of `item`. If they arrive, append their source to `sources`."""
        sequence_number, backhaul = next(self.sequence_numbers), self.backhauls[cell]
        reachable = [other for other in self.neighbours[cell] if not self.radios[other].is_down]
        if any(self.caches[other].is_fresh(item, self.env.now) for other in reachable):
            link = self.neighbour_links[cell]
            yield create_timeout(self.env, link.delay_ns, get_upstream_priority(sequence_number))
            with contextlib.suppress(TransferLostError):
                yield from link.transfer_bytes(size, sequence_number)
                sources.append("neighbour")
                return
        while True:
            routing = self.get_routing_state()
            self.core_sources.pop(sequence_number, None)
            try:
                if backhaul.is_down:
                    yield from raise_loss(self.env, sequence_number)
                yield from self.fetch_to_node(
                    self.compute_path(cell), item, size, sequence_number, routing, backhaul.delay_ns
                )
                yield from backhaul.transfer_bytes(size, sequence_number, label)
                sources.append(self.core_sources.get(sequence_number, "origin"))
                return
            except TransferLostError:
                if routing == self.get_routing_state():
                    raise

    def start_row(self, request, item):
        yield create_timeout(self.env, request.time_ns, REQUEST)
        if request.ttl_ns is not None:
            self.ttls_ns[item] = request.ttl_ns

    def update_item(self, request):
        [item], cache = request.parts, self.caches[request.cell]
        yield from self.start_row(request, item)
        is_stored = request.operation == "write" and not self.radios[request.cell].is_down
        for other in self.caches:
            if not (is_stored and other is cache):
                other.delete_item(item)
        outcome = is_stored and cache.look_up_item(item, self.env.now, is_read=False)
        if outcome in ("hit", "miss") and cache.passes_admission(item):
            self.store_item(cache, item)

    def obtain_item(self, request, item, sources):
        """Wait until `item` is at the request's cell, append its source, and return the outcome."""
        cell, cache = request.cell, self.caches[request.cell]
        if self.radios[cell].is_down:
            return "rejected"
        outcome = cache.look_up_item(item, self.env.now)
        if outcome == "hit":
            self.hit_bytes += request.parts[item]
            sources.append("cell")
            return outcome
        if outcome == "delayed_hit" and self.collapses:
            if (yield cache.in_flight[item][0]):
                sources.append("in_flight")
            return outcome
        is_cached_on_arrival = outcome == "miss" and request.operation == "read"
        if is_cached_on_arrival:
            is_storable = is_cached_on_arrival = cache.passes_admission(item)
        else:
            is_storable = outcome == "delayed_hit" or cache.can_store(item)
        size = self.get_fetch_bytes(cache, item) if is_storable else request.parts[item]
        fetch = self.fetch_to_cell(cell, item, size, "miss", sources)
        if is_cached_on_arrival:
            yield from self.fetch_into_cache(cache, item, fetch)
        else:
            with contextlib.suppress(TransferLostError):
                yield from fetch
        return "miss"

    def serve_part(self, request, item, outcomes, sources):
        """Obtain one part. The last to finish sends the response, and returns the result."""
        yield from self.start_row(request, item)
        outcome = yield from self.obtain_item(request, item, sources)
        outcomes.append(outcome)
        if len(outcomes) < len(request.parts):
            return None
        outcome, radio = max(outcomes, key=OUTCOMES.index), self.radios[request.cell]
        if len(sources) == len(request.parts):
            source = max(sources, key=SOURCES.index)
            self.neighbour_hit_count += source == "neighbour"
            self.core_hit_count += source == "core"
            with contextlib.suppress(TransferLostError):
                sequence_number = next(self.sequence_numbers) if radio.compute_latency_ns() else 0
                yield from radio.transfer_bytes(sum(request.parts.values()), sequence_number)
                return outcome, self.env.now + radio.delay_ns, source
        return outcome, -1, None

    def prefetch_items(self, cell):
        cache = self.caches[cell]
        while cache.prefetch_queue and self.env.now < self.end_ns:
            item = cache.prefetch_queue.pop(0)
            is_absent = not cache.is_fresh(item, self.env.now) and item not in cache.in_flight
            if is_absent and cache.can_store(item):
                cache.record_event("prefetch", item)
                fetch = self.fetch_to_cell(
                    cell, item, self.get_fetch_bytes(cache, item), "prefetch", []
                )
                yield from self.fetch_into_cache(cache, item, fetch)
        cache.is_prefetching = False

    def restart_plans(self, cells):
        for cell in sorted(cells):
            cache = self.caches[cell]
            cache.prefetch_queue = list(cache.plan)
            if not cache.is_prefetching:
                cache.is_prefetching = True
                self.env.process(self.prefetch_items(cell))

    def plan_periods(self, period_ns, end_ns, compute_scores, new_item_requests):
        self.end_ns = end_ns
        for now_ns in range(period_ns, end_ns, period_ns):
            yield create_timeout(self.env, period_ns, PLAN)
            for cell, cache in enumerate(self.caches[: self.cell_count]):
                cache.scores, cache.requests_since_plan = compute_scores(now_ns, cell), Counter()
                cache.new_item_requests = new_item_requests
                cache.plan = cache.select_best_items()
            self.restart_plans(range(self.cell_count))

    def set_override(self, targets, event_index, value):
        """Start an event on the links or caches in `targets`, or end it if `value` is None."""
        cells = range(self.cell_count)
        disconnected = {cell for cell in cells if self.compute_path(cell)[-1] != self.origin}
        without_backhaul = {cell for cell in cells if self.backhauls[cell].is_down}
        if any(target in self.caches[: self.cell_count] for target in targets):
            for cache in self.caches:
                cache.requests_since_plan, cache.screening_count = Counter(), 0
        for target in targets:
            target.overrides[event_index] = value
            target.apply_overrides([v for v in target.overrides.values() if v is not None])
        self.restart_plans(
            {cell for cell in disconnected if self.compute_path(cell)[-1] == self.origin}
            | {cell for cell in without_backhaul if not self.backhauls[cell].is_down}
        )

    def run_event(self, event_index, kind, start_ns, duration_ns, indices, value):
        """Run one event. `indices` are caches or cells, or the two nodes of a link."""
        yield create_timeout(self.env, start_ns, EVENT + event_index / 1000)
        if kind == "wipe":
            for index in indices:
                for item in list(self.caches[index].use_counts):
                    self.caches[index].remove_item(item, "wipe")
                self.caches[index].read_counts, self.caches[index].screening_count = Counter(), 0
                self.caches[index].requests_since_plan = Counter()
            self.restart_plans(index for index in indices if index < self.cell_count)
            return
        if kind == "link":
            targets = [link for edge, link in self.core.items() if set(edge) == set(indices)]
        else:
            groups = {
                "backhaul": [self.backhauls],
                "resize": [self.caches],
                "outage": [self.backhauls, self.radios, self.neighbour_links],
            }[kind]
            targets = [group[index] for index in indices for group in groups if group]
        self.set_override(targets, event_index, value)
        if duration_ns:
            yield create_timeout(self.env, duration_ns, EVENT + event_index / 1000)
            self.set_override(targets, event_index, None)

    def run_until_idle(self):
        """Run until only the traces, which never end, have events left."""
        links = [*self.radios, *self.backhauls, *self.core.values()]
        trace_count = sum(bool(link.trace) for link in links)
        while len(self.env._queue) > trace_count or any(link.remaining_ns for link in links):
            self.env.step()

    def serve_requests(self, requests):
        """Return the outcome, finish time and source of each read. A failure has -1 and None."""
        processes_by_read = []
        for request in requests:
            if request.operation in ("write", "delete"):
                self.env.process(self.update_item(request))
                continue
            outcomes, sources = [], []
            parts = (self.serve_part(request, item, outcomes, sources) for item in request.parts)
            processes_by_read.append(list(map(self.env.process, parts)))
        self.run_until_idle()
        return [next(p.value for p in processes if p.value) for processes in processes_by_read]
