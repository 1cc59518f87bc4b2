"""Compares the engine with an independent model, request by request."""

import functools
import itertools
import math
import os
import random
from collections import defaultdict
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.kernel.segment_keys import decode_key
from edgesim.model.element_metrics import measure_caches, measure_links
from tests.support.cache_checks import assert_capacities_respected, assert_nothing_in_flight
from tests.support.helpers import (
    RecordedLog,
    create_requests,
    create_simulation,
    create_trace_scenario,
)
from tests.support.reference_model import CACHE_EVENTS, OUTCOMES, SOURCES, ReferenceNetwork, Request
from tests.support.reference_players import PlayerSettings, ReferencePlayers, SegmentSizes

MS = 10**6
EXAMPLE_COUNT = int(os.environ.get("EDGESIM_EXAMPLES", "50"))

# Round values produce many simultaneous events, and the others produce remainders.
RATES = [8_000, 80_000, 777_777, 8_000_000, math.inf]
DELAYS_NS = [0, 0, 5 * MS, 10 * MS, 1_234_567]
LINKS = st.tuples(st.sampled_from(RATES), st.sampled_from(DELAYS_NS))
CAPACITIES = st.tuples(st.integers(0, 6), st.just("items")) | st.tuples(
    st.sampled_from([10, 100, 250, 1000]), st.just("B")
)
BASE_PARAMETERS = {
    "seed": st.integers(0, 10**6),
    "cell_count": st.integers(1, 4),
    "item_count": st.integers(1, 20),
    "request_count": st.integers(1, 150),
    "tick_ns": st.sampled_from([10 * MS, 10 * MS, 50 * MS, 3_333_331]),
    "sizes": st.sampled_from([[100], [10, 50, 100], [0, 1, 37, 100, 240, 999]]),
    "links": st.fixed_dictionaries({"radio": LINKS, "backhaul": LINKS, "core": LINKS}),
    "capacity": CAPACITIES,
    "core_capacity": st.just((0, "B")) | CAPACITIES,
    "core_policy": st.sampled_from(["lru", "lfu"]),
    "period_ns": st.sampled_from([40 * MS, 100 * MS, 500 * MS]),
}
FAILURE_PARAMETERS = BASE_PARAMETERS | {
    "node_count": st.integers(1, 5),
    "event_count": st.integers(0, 12),
    "neighbour_link": st.none() | LINKS,
    "core_capacity": CAPACITIES,
}
ACCESS_PARAMETERS = FAILURE_PARAMETERS | {
    "protocol": st.sampled_from(["http", "key-value"]),
    "slice_bytes": st.sampled_from([0, 40, 300]),
    "revalidates": st.booleans(),
    "collapses": st.booleans(),
    "event_count": st.integers(0, 4),
}
TRACE_STEPS = st.tuples(
    st.sampled_from([10 * MS, 50 * MS, 23_456_789]),
    st.sampled_from([0, 8_000, 80_000, 777_777]),
    st.sampled_from(DELAYS_NS),
)
TRACES = st.lists(TRACE_STEPS, min_size=1, max_size=4).filter(lambda s: any(r for _, r, _ in s))
TRACED_LINKS = LINKS | st.tuples(TRACES, st.sampled_from(DELAYS_NS))
TRACE_PARAMETERS = {
    "links": st.fixed_dictionaries(dict.fromkeys(["radio", "backhaul", "core"], TRACED_LINKS))
}
# The n of `nth-request` in the cells and in the core. 0 is no admission policy.
ADMISSION_PARAMETERS = {"min_requests": st.sampled_from([(2, 0), (0, 2), (2, 2), (3, 2), (2, 4)])}
VIDEO_PARAMETERS = {
    "request_count": st.integers(1, 25),
    "item_count": st.integers(1, 4),
    "watch_times_ms": st.sampled_from([[5000], [0, 100, 250, 630, 5000]]),
    "player": st.builds(
        PlayerSettings,
        ladder_bps=st.just([3_100, 9_700, 30_100, 71_300]),
        segment_ns=st.sampled_from([100 * MS, 150 * MS]),
        duration_ns=st.sampled_from([80 * MS, 600 * MS, 1230 * MS]),
        buffer_ns=st.sampled_from([150 * MS, 400 * MS, 777 * MS]),
        timeout_ns=st.sampled_from([30 * MS, 200 * MS, 2000 * MS]),
        retry_ns=st.sampled_from([10 * MS, 100 * MS]),
        rule=st.sampled_from(["throughput", "bola", 1]),
        live_segment_count=st.sampled_from([0, 0, 1, 3]),
        prefetch_count=st.sampled_from([0, 0, 2]),
    ),
}


@functools.cache
def compute_score(now_ns, cell, item):
    rng = random.Random(f"{now_ns}/{cell}/{item}")
    return 3 * rng.random() if rng.random() < 0.6 else 0


class PseudorandomPredictor(edgesim.Predictor):
    def __init__(self, layout):
        self.layout = layout

    def observe(self, period):
        now_ns, ids = round(period.end * 1e9), period.catalogue.ids
        self.scores = np.array(
            [[compute_score(now_ns, cell, item) for item in ids] for cell in range(period.cells)]
        )

    def predict(self):
        scores = self.scores
        return {"dense": scores, "sparse": sparse.coo_array(scores), "row": scores[0]}[self.layout]


def compute_worth(cell, read_times_s, time_s):
    """Return a pseudorandom worth, which often ties, from the times of an item's reads in `cell`.

    Most of it is constant, so that cached items come to outrank most arrivals.
    """
    constant = random.Random(f"{cell}/{read_times_s[:1]}").randrange(16)
    return constant + random.Random(f"{cell}/{read_times_s}/{time_s}").randrange(4)


class PseudorandomScorer(edgesim.RequestPredictor):
    def start(self):
        self.read_times_s = defaultdict(list)

    def observe_request(self, request):
        self.read_times_s[request.cell, request.item].append(request.time)

    def score_items(self, cell, items, time):
        return [compute_worth(cell, self.read_times_s[cell, item], time) for item in items]


class MissRankingPlacement(edgesim.Placement):
    def plan(self, outlook):
        return edgesim.Plan(list(outlook.best), ranks_misses=True, newcomer_requests=0.5)


RANKED = {"use": PseudorandomPredictor, "placement": MissRankingPlacement}
POLICIES = {
    "none": "none",
    "lru": "lru",
    "lfu": "lfu",
    "python": MyEviction,
    "top-dense": {"use": PseudorandomPredictor, "layout": "dense"},
    "top-sparse": {"use": PseudorandomPredictor, "layout": "sparse"},
    "top-row": {"use": PseudorandomPredictor, "layout": "row"},
    "ranked-dense": RANKED | {"layout": "dense"},
    "ranked-sparse": RANKED | {"layout": "sparse"},
    "scored": {"use": PseudorandomScorer, "placement": MissRankingPlacement},
}


def draw_requests(case):
    """Return a list of (time, cell, item), and each item's size."""
    rng = random.Random(case["seed"])
    sizes = {str(item): rng.choice(case["sizes"]) for item in range(case["item_count"])}
    now_ns, rows = 0, []
    for index in range(case["request_count"]):
        cell = index if index < case["cell_count"] else rng.randrange(case["cell_count"])
        rows.append((now_ns, cell, str(int(case["item_count"] * rng.random() ** 2))))
        now_ns += case["tick_ns"] * rng.choice([0, 0, 1, 1, 2, 5])
    return rows, sizes


def split_range(item, size, start, length, slice_bytes):
    """Return the bytes that a range takes from each slice, by counting them one by one."""
    slices = [offset // (slice_bytes or size) for offset in range(start, start + length)] or [0]
    return {
        item + f"#{index}" * (index > 0): slices.count(index) * (length > 0)
        for index in dict.fromkeys(slices)
    }


def draw_accesses(case, rows, sizes):
    """Return a `Request` for each of `rows`, and the columns that say the same in a trace."""
    rng, requests, columns = random.Random(case["seed"]), [], []
    for index, (time_ns, cell, item) in enumerate(rows):
        size, ttl_ns = sizes[item], rng.choice([None, None, 0, case["tick_ns"], 200 * MS])
        row = {"size": size, "ttl": None if ttl_ns is None else f"{ttl_ns} ns"}
        if case["protocol"] == "http":
            start = rng.choice([0, 0, rng.randrange(size)])
            length = rng.choice([size - start, rng.randint(start > 0, size - start)])
            row |= {"object_size": size, "size": length, "range": f"bytes={start}-"}
            parts = split_range(item, size, start, length, case["slice_bytes"])
            requests.append(Request(time_ns, cell, parts, "read", ttl_ns))
        else:
            is_known = any(item == earlier for _, _, earlier in rows[:index])
            operation = rng.choice(["read", "read", "read_only", "write", "delete"])
            operation = operation if is_known else "read"
            row["operation"] = {"write": "set", "delete": "delete"}.get(operation, "get")
            row["size"] *= operation != "read_only"
            if ttl_ns == 0:
                ttl_ns = math.inf if operation == "write" else None
            requests.append(Request(time_ns, cell, {item: size}, operation, ttl_ns))
        columns.append(row)
    return requests, {name: [row[name] for row in columns] for name in columns[0]}


def draw_link(rng):
    return rng.choice(RATES), rng.choice(DELAYS_NS)


def draw_capacity(rng, unit):
    return rng.choice([0, 1, 3, 8] if unit == "items" else [0, 40, 300, 2000]), unit


def format_rate(rate):
    return "unlimited" if rate == math.inf else f"{rate} bit/s"


def build_link_keys(rate, delay_ns):
    if isinstance(rate, list):
        rows = [(duration_ns / MS, rate, latency_ns / MS) for duration_ns, rate, latency_ns in rate]
        trace = pd.DataFrame(rows, columns=["duration_ms", "rate_bps", "latency_ms"])
        return {"trace": trace, "delay": f"{delay_ns} ns"}
    return {"rate": format_rate(rate), "delay": f"{delay_ns} ns"}


class RandomScenario:
    """A scenario drawn from `case`, from which both the simulation and the reference are built."""

    def __init__(self, case):
        self.case, rng = case, random.Random(case["seed"])
        self.rows, self.sizes = draw_requests(case)
        self.min_requests = case.get("min_requests", (0, 0))
        self.requests = [Request(t, cell, {item: self.sizes[item]}) for t, cell, item in self.rows]
        self.columns = {"size": [self.sizes[item] for _, _, item in self.rows]}
        self.slice_bytes = case["slice_bytes"] if case.get("protocol") == "http" else 0
        if "protocol" in case:
            self.sizes = {item: size or 1 for item, size in self.sizes.items()}
            self.requests, self.columns = draw_accesses(case, self.rows, self.sizes)
        self.slices_by_item = {
            item: split_range(item, size, 0, size, self.slice_bytes)
            for item, size in self.sizes.items()
        }
        self.sizes = dict(pair for parts in self.slices_by_item.values() for pair in parts.items())
        self.cell_count = min(case["cell_count"], len(self.rows))
        self.end_ns = self.rows[-1][0] + 1
        self.origin = node_count = case.get("node_count", 1)
        radio, backhaul, core = (case["links"][key] for key in ("radio", "backhaul", "core"))
        self.core = {(0, self.origin): core}
        self.stations = [(radio, backhaul, 0)] * self.cell_count
        self.capacities = [case["capacity"]] * self.cell_count
        self.capacities += [case["core_capacity"]] * node_count
        self.neighbour_link, self.events = case.get("neighbour_link"), []
        if "node_count" not in case:
            return
        edges = [(rng.randrange(node), node) for node in range(1, node_count)]
        edges += [e for e in itertools.combinations(range(node_count), 2) if rng.random() < 0.5]
        self.core |= {edge: draw_link(rng) for edge in edges}
        self.core |= {(node_count - 1, self.origin): core} if rng.random() < 0.3 else {}
        self.stations = [
            (
                rng.choice([radio, draw_link(rng)]),
                rng.choice([backhaul, draw_link(rng)]),
                rng.randrange(node_count),
            )
            for _ in range(self.cell_count)
        ]
        self.capacities = [
            rng.choice([capacity, capacity, draw_capacity(rng, capacity[1])])
            for capacity in self.capacities
        ]
        self.events = [self.draw_event(rng) for _ in range(case["event_count"])]

    def draw_event(self, rng):
        kind = rng.choice(["link", "link", "link", "backhaul", "outage", "wipe", "resize"])
        tick_ns = self.case["tick_ns"]
        start_ns = rng.randrange(self.end_ns // tick_ns + 1) * tick_ns + rng.choice([0, 0, 777])
        durations_ns = [None, tick_ns, 3 * tick_ns, 10 * tick_ns, 12_345_678]
        duration_ns = None if kind == "wipe" else rng.choice(durations_ns)
        indices = sorted(rng.sample(range(self.cell_count), rng.randint(1, self.cell_count)))
        value = 0 if kind == "outage" or rng.random() < 0.6 else rng.choice(RATES)
        if kind == "link":
            indices = rng.choice(list(self.core))
        if kind in ("wipe", "resize") and rng.random() < 0.4:
            indices = [self.cell_count + rng.randrange(self.origin)]
        if kind == "resize":
            value = draw_capacity(rng, self.capacities[indices[0]][1])[0]
        return kind, min(start_ns, self.end_ns - 1), duration_ns, indices, value

    def build_event_keys(self, kind, start_ns, duration_ns, indices, value):
        keys = {"kind": kind, "at": f"{start_ns} ns", "for": duration_ns and f"{duration_ns} ns"}
        if kind == "link":
            keys["between"] = ["origin" if node == self.origin else node for node in indices]
        elif indices[0] < self.cell_count:
            keys["cell"] = indices
        else:
            keys["node"] = indices[0] - self.cell_count
        if kind == "resize":
            keys["cache"] = f"{value} {self.capacities[indices[0]][1]}"
        return keys | ({"rate": format_rate(value)} if kind in ("link", "backhaul") else {})

    def build_policy_keys(self, policy, tier):
        keys, n = policy if isinstance(policy, dict) else {"use": policy}, self.min_requests[tier]
        return keys | ({"admission": {"use": "nth-request", "n": n}} if n else {})

    def build_simulation(self, policy, log, video=None):
        case, capacities = self.case, [f"{amount} {unit}" for amount, unit in self.capacities]
        network = {name: build_link_keys(*link) for name, link in case["links"].items()}
        network["core"] |= {
            "cache": capacities[-1],
            "policy": self.build_policy_keys(case["core_policy"], 1),
        }
        if "node_count" in case:
            graph = nx.empty_graph(self.origin)
            graph.add_edges_from(
                (*edge, build_link_keys(*link))
                for edge, link in self.core.items()
                if edge[1] in graph
            )
            gateways = [node for node, upstream in self.core if upstream == self.origin]
            network["core"]["topology"] = {"path": graph, "origin": gateways}
            network["core"]["caches"] = dict(enumerate(capacities[self.cell_count :]))
            network["cell_groups"] = {
                f"only {cell}": {"cells": cell, "cache": capacities[cell], "node": node}
                | {"radio": build_link_keys(*radio), "backhaul": build_link_keys(*backhaul)}
                for cell, (radio, backhaul, node) in enumerate(self.stations)
            }
        if self.neighbour_link:
            network["neighbours"] = build_link_keys(*self.neighbour_link)
        times, cells, items = zip(*self.rows, strict=True)
        # The offset keeps the times from being whole seconds, which would be spread.
        trace = create_requests(items, time=np.add(times, 1), cell=cells, **self.columns)
        workload = {"time_format": "ns", "slice": self.slice_bytes or None}
        workload["revalidate"] = case.get("revalidates", False)
        network["collapse_requests"] = case.get("collapses", True)
        keys = create_trace_scenario(
            trace, [self.build_policy_keys(POLICIES[policy], 0)], capacities[0], workload, network
        )
        keys["period"] = f"{case['period_ns']} ns"
        keys["events"] = [self.build_event_keys(*event) for event in self.events]
        return create_simulation(keys | {"video": video}, log)

    def build_reference(self, policy):
        def describe_cache(index, amount, unit):
            weights = self.sizes if unit == "B" else defaultdict(lambda: 1)
            tier = index >= self.cell_count
            name = self.case["core_policy"] if tier else policy
            return name, amount, weights, self.min_requests[tier]

        def compute_scores(now_ns, cell):
            row = 0 if policy == "top-row" else cell
            known_objects = [item for time_ns, _, item in self.rows if time_ns < now_ns]
            known_items = [part for item in known_objects for part in self.slices_by_item[item]]
            return {item: compute_score(now_ns, row, item) for item in known_items}

        # On the hexagonal grid, cell 0 is adjacent to all, and the others to their ring neighbours.
        adjacent_cells = [
            [
                other
                for other in range(self.cell_count)
                if other != cell and (cell * other == 0 or abs(cell - other) == 1)
            ]
            for cell in range(self.cell_count)
        ]
        caches = [describe_cache(index, *pair) for index, pair in enumerate(self.capacities)]
        neighbours = self.neighbour_link and (self.neighbour_link, adjacent_cells)
        model = ReferenceNetwork(self.sizes, self.stations, self.core, caches, neighbours)
        model.revalidates = self.case.get("revalidates", False)
        model.collapses = self.case.get("collapses", True)
        for index, event in enumerate(self.events):
            model.env.process(model.run_event(index, *event))
        for cell, cache in enumerate(model.caches[: self.cell_count * (policy == "scored")]):
            cache.revalidates = model.revalidates
            cache.compute_worth = lambda item, now_ns, cell=cell, cache=cache: compute_worth(
                cell, [time_ns / 10**9 for time_ns in cache.read_times_ns[item]], now_ns / 10**9
            )
        if isinstance(POLICIES[policy], dict):
            new_item_requests = 0.5 if "placement" in POLICIES[policy] else None
            period_ns = self.case["period_ns"]
            for request in reversed(self.requests):  # A prefetch may precede the first TTL.
                if request.ttl_ns is not None:
                    model.ttls_ns |= dict.fromkeys(request.parts, request.ttl_ns)
            if policy != "scored":
                model.env.process(
                    model.plan_periods(period_ns, self.end_ns, compute_scores, new_item_requests)
                )
        return model


def monitor_capacities(run, times_ns):
    for time_ns in times_ns:
        yield run.env.wait_until(time_ns)
        assert_capacities_respected(run.engine)


def sum_link_bytes(links, *labels):
    return sum(link.bytes_by_label[k] for link in links for k in labels or link.bytes_by_label)


def assert_engine_matches_reference(policy, case):
    drawn = RandomScenario(case)
    log, rows = RecordedLog(), drawn.rows
    model, run = drawn.build_reference(policy), drawn.build_simulation(policy, log)
    expected = model.serve_requests(drawn.requests)
    if case["seed"] % 2:  # This also checks that extra SimPy events change no result.
        run.env.process(monitor_capacities(run, [time_ns for time_ns, _, _ in rows]))
    run.run()
    if case["seed"] % 4 == 0:  # Without a log, the event loop takes a shorter path.
        unlogged_run = drawn.build_simulation(policy, None)
        unlogged_run.run()
        assert all(map(np.array_equal, unlogged_run.counters, run.counters, strict=True))

    reads = [request for request in drawn.requests if request.operation.startswith("read")]
    logged = zip(log.requests, log.finish_times_ns.tolist(), strict=True)
    assert expected == [
        (OUTCOMES[row["outcome"]], time_ns, SOURCES[row["source"]] if time_ns >= 0 else None)
        for row, time_ns in logged
    ]
    expected = [(outcome, time_ns) for outcome, time_ns, _ in expected]
    assert log.requests["serial"].tolist() == list(range(len(reads)))
    ids = run.workload.create_stream(0).items.ids
    contents = [set(ids[items]) for items in run.engine.list_contents()]
    assert contents == [set(cache.use_counts) for cache in model.caches]
    events = [[] for _ in model.caches]
    event_rows = log.cache_events[["time_ns", "item", "cache_index", "kind"]].tolist()
    for time_ns, item, cache_index, kind in event_rows:
        events[cache_index].append((time_ns, CACHE_EVENTS[kind], ids[item]))
    # Simultaneous events are sorted, since a wipe has no order.
    assert [*map(sorted, events)] == [sorted(cache.events) for cache in model.caches]
    assert_nothing_in_flight(run.engine)

    totals = {name: run.counters.totals[name].sum() for name in run.counters.totals.dtype.names}
    periods, failed_count = run.counters.periods, sum(time_ns < 0 for _, time_ns in expected)
    sizes = [sum(request.parts.values()) for request in reads]
    assert totals["served"] + failed_count == totals["requests"] == len(reads)
    assert totals["hits"] == sum(outcome == "hit" for outcome, _ in expected)
    assert periods["failed"].sum() == failed_count
    assert totals["requested_bytes"] == periods["requested_bytes"].sum() == sum(sizes)
    assert totals["hit_bytes"] == model.hit_bytes
    assert totals["latency_ns"] / 1e9 == pytest.approx(periods["latency_s"].sum())
    assert totals["prefetch_bytes"] == sum_link_bytes(model.backhauls, "prefetch")
    backhaul_bytes = sum_link_bytes(model.backhauls)
    assert totals["backhaul_bytes"] == periods["backhaul_bytes"].sum() == backhaul_bytes
    assert totals["core_hits"] == model.core_hit_count
    assert totals["neighbour_bytes"] == sum_link_bytes(model.neighbour_links)
    assert totals["neighbour_hits"] == model.neighbour_hit_count
    origin_links = [link for edge, link in model.core.items() if drawn.origin in edge]
    assert totals["origin_bytes"] == sum_link_bytes(origin_links)

    model_links = [*model.backhauls, *model.core.values(), *model.neighbour_links, *model.radios]
    link_bytes = measure_links(run)["bytes"]
    assert link_bytes.tolist() == [sum_link_bytes([link]) for link in model_links]
    tolerance = 1e-3 + failed_count + 20 * len(drawn.events)  # Lost bytes are rounded to integers.
    metered_bytes = run.engine.net.meters.links["measured_bytes"].sum()
    assert metered_bytes == pytest.approx(link_bytes.sum(), abs=tolerance)
    lookups = measure_caches(run)[["requests", "hits"]][drawn.cell_count :].tolist()
    outcome_counts = [cache.outcome_counts for cache in model.caches[drawn.cell_count :]]
    assert lookups == [(counts.total(), counts["hit"]) for counts in outcome_counts]


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=EXAMPLE_COUNT)
@given(case=st.fixed_dictionaries(BASE_PARAMETERS))
def test_engine_matches_reference_without_events(policy, case):
    assert_engine_matches_reference(policy, case)


@pytest.mark.parametrize("policy", ["none", "lru", "lfu", "python", "top-dense", "ranked-sparse"])
@settings(max_examples=EXAMPLE_COUNT)
@given(case=st.fixed_dictionaries(FAILURE_PARAMETERS))
def test_engine_matches_reference_with_failures_in_multi_tier_core(policy, case):
    assert_engine_matches_reference(policy, case)


@pytest.mark.parametrize("policy", ["lru", "top-row"])
@settings(max_examples=EXAMPLE_COUNT // 2)
@given(
    case=st.fixed_dictionaries(
        FAILURE_PARAMETERS | {"node_count": st.just(1), "core_capacity": st.just((0, "B"))}
    )
)
def test_engine_matches_reference_with_failures_below_one_core_node(policy, case):
    assert_engine_matches_reference(policy, case)


@pytest.mark.parametrize("policy", ["lru", "lfu", "python", "ranked-sparse"])
@settings(max_examples=EXAMPLE_COUNT * 4 // 5)
@given(case=st.fixed_dictionaries(ACCESS_PARAMETERS))
def test_engine_matches_reference_with_ranges_expiry_and_writes(policy, case):
    assert_engine_matches_reference(policy, case)


@pytest.mark.parametrize("policy", ["lru", "python", "ranked-sparse"])
@settings(max_examples=EXAMPLE_COUNT // 4)
@given(
    case=st.fixed_dictionaries(FAILURE_PARAMETERS | ADMISSION_PARAMETERS)
    | st.fixed_dictionaries(ACCESS_PARAMETERS | ADMISSION_PARAMETERS)
)
def test_engine_matches_reference_with_admission_policies(policy, case):
    assert_engine_matches_reference(policy, case)


@pytest.mark.parametrize("policy", ["lru", "top-row"])
@settings(max_examples=EXAMPLE_COUNT // 2)
@given(
    case=st.fixed_dictionaries(BASE_PARAMETERS | TRACE_PARAMETERS)
    | st.fixed_dictionaries(ACCESS_PARAMETERS | TRACE_PARAMETERS)
)
def test_engine_matches_reference_with_bandwidth_traces(policy, case):
    assert_engine_matches_reference(policy, case)


def build_video_keys(player):
    names = ("segment", "duration", "buffer", "retry")
    keys = {name: f"{getattr(player, f'{name}_ns')} ns" for name in names}
    return keys | {
        "stall_timeout": f"{player.timeout_ns} ns",
        "ladder": [*map(format_rate, player.ladder_bps)],
        "abr": {"use": "fixed", "quality": 1} if player.rule == 1 else player.rule,
        "live": player.live_segment_count > 0,
        "live_delay": f"{max(player.live_segment_count, 1) * player.segment_ns} ns",
        "prefetch_segments": player.prefetch_count,
    }


@pytest.mark.parametrize("policy", ["lru", "python"])
@settings(max_examples=EXAMPLE_COUNT // 2)
@given(
    case=st.fixed_dictionaries(BASE_PARAMETERS | VIDEO_PARAMETERS)
    | st.fixed_dictionaries(FAILURE_PARAMETERS | VIDEO_PARAMETERS)
    | st.fixed_dictionaries(BASE_PARAMETERS | TRACE_PARAMETERS | VIDEO_PARAMETERS)
)
def test_engine_matches_reference_with_video(policy, case):
    drawn, player, rng = RandomScenario(case), case["player"], random.Random(case["seed"])
    watch_times_ms = rng.choices(case["watch_times_ms"], k=len(drawn.rows))
    drawn.sizes, drawn.columns = SegmentSizes(player), {"watch_time_ms": watch_times_ms}
    model = drawn.build_reference(policy)
    players = ReferencePlayers(model, player)
    players.play_videos(
        (*row, min(watch_ms * MS, player.duration_ns))
        for row, watch_ms in zip(drawn.rows, watch_times_ms, strict=True)
    )
    run = drawn.build_simulation(policy, log := RecordedLog(), build_video_keys(player))
    run.run()

    requests, rows = defaultdict(list), log.requests
    columns = rows["time_ns"], *decode_key(rows["segment_key"])[1:], log.finish_times_ns
    for playback, *request in np.array([rows["playback"], *columns]).T.tolist():
        requests[playback].append(tuple(request))
    assert requests == players.requests
    assert_nothing_in_flight(run.engine)
    model_links = [*model.backhauls, *model.core.values(), *model.neighbour_links, *model.radios]
    assert measure_links(run)["bytes"].tolist() == [sum_link_bytes([each]) for each in model_links]
    assert run.counters.totals["backhaul_bytes"].sum() == sum_link_bytes(model.backhauls)
    assert run.counters.totals["prefetch_bytes"].sum() == sum_link_bytes(
        model.backhauls, "prefetch"
    )
    totals = run.engine.players.state.totals
    assert totals["playbacks"].sum() == len(drawn.rows)
    for name in ("abandoned", "switches", "played_bits"):
        assert totals[name].sum() == pytest.approx(players.totals[name])
    for name in ("startup", "stall"):
        assert totals[f"{name}_s"].sum() == pytest.approx(players.totals[f"{name}_ns"] / 1e9)


LARGE_CACHE_PARAMETERS = {  # More cached items than one batch of the scorer holds.
    "cell_count": st.integers(1, 2),
    "item_count": st.just(120),
    "request_count": st.just(150),
    "capacity": st.sampled_from([(18, "items"), (1500, "B")]),
}


@settings(max_examples=EXAMPLE_COUNT // 2)
@given(
    case=st.fixed_dictionaries(FAILURE_PARAMETERS | LARGE_CACHE_PARAMETERS)
    | st.fixed_dictionaries(ACCESS_PARAMETERS)
)
def test_engine_matches_reference_with_a_scorer(case):
    assert_engine_matches_reference("scored", case)


def compute_exact_finish_times(arrivals_ns, services_ns):
    """Return the finish times under ideal processor sharing, computed in exact fractions."""
    now_ns, remaining_ns, finish_ns, pending = Fraction(0), {}, {}, list(enumerate(arrivals_ns))
    while remaining_ns or pending:
        job_count = len(remaining_ns)
        completion_ns = now_ns + min(remaining_ns.values()) * job_count if job_count else math.inf
        next_ns = min(completion_ns, pending[0][1] if pending else math.inf)
        remaining_ns = {j: ns - (next_ns - now_ns) / job_count for j, ns in remaining_ns.items()}
        now_ns = Fraction(next_ns)
        finish_ns |= {job: now_ns for job, ns in remaining_ns.items() if not ns}
        remaining_ns = {job: ns for job, ns in remaining_ns.items() if ns}
        if pending and pending[0][1] == now_ns:
            job = pending.pop(0)[0]
            remaining_ns[job] = Fraction(services_ns[job])
    return [float(finish_ns[job]) for job in range(len(services_ns))]


def test_integer_time_stays_within_100_ns_of_ideal_processor_sharing():
    rng = np.random.default_rng(0)
    times_ns = np.cumsum([0, *rng.integers(2 * MS, size=199)]).tolist()
    sizes = rng.integers(1, 2000, size=200).tolist()
    trace = create_requests(range(200), time=times_ns, size=sizes)
    network = {"radio": {"rate": "8 Mbit/s"}}
    run = create_simulation(
        create_trace_scenario(trace, ["none"], 0, {"time_format": "ns"}, network),
        log := RecordedLog(),
    )
    run.run()
    expected_ns = compute_exact_finish_times(times_ns, [size * 1000 for size in sizes])
    assert np.abs(log.finish_times_ns - expected_ns).max() < 100
