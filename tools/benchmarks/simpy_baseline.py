"""The benchmark's baseline: a conventional SimPy model with a process per request.

Its links are first-come, first-served `simpy.Resource`s. They need fewer events than edgesim's
processor-sharing links, so the comparison favours the baseline.
"""

from collections import OrderedDict
from collections.abc import Generator

import numpy as np
import simpy

type Process = Generator[simpy.Event]

SIZE_BITS = 8e6
RADIO_BPS, BACKHAUL_BPS, CORE_BPS = 200e6, 1e9, 10e9
BACKHAUL_DELAY_S, CORE_DELAY_S = 0.005, 0.02


def simulate_network(
    cell_count: int, item_count: int, capacity: int, rate: float, request_count: int
) -> dict[str, float]:
    """Simulate LRU caches with `capacity` entries at `rate` requests per second."""
    env = simpy.Environment()
    core = simpy.Resource(env)
    backhauls = [simpy.Resource(env) for _ in range(cell_count)]
    radios = [simpy.Resource(env) for _ in range(cell_count)]
    caches: list[OrderedDict[int, None]] = [OrderedDict() for _ in range(cell_count)]
    fetches: list[dict[int, simpy.Event]] = [{} for _ in range(cell_count)]
    latencies_s: list[float] = []
    hit_count = miss_count = 0

    def transmit_item(link: simpy.Resource, bits_per_second: float) -> Process:
        with link.request() as reservation:
            yield reservation
            yield env.timeout(SIZE_BITS / bits_per_second)

    def serve_request(cell: int, item: int) -> Process:
        nonlocal hit_count, miss_count
        request_time_s, cache = env.now, caches[cell]
        if item in cache:
            hit_count += 1
            cache.move_to_end(item)
        elif item in fetches[cell]:
            yield fetches[cell][item]
        else:
            miss_count += 1
            fetches[cell][item] = env.event()
            yield env.timeout(BACKHAUL_DELAY_S + CORE_DELAY_S)
            yield from transmit_item(core, CORE_BPS)
            yield env.timeout(CORE_DELAY_S)
            yield from transmit_item(backhauls[cell], BACKHAUL_BPS)
            yield env.timeout(BACKHAUL_DELAY_S)
            cache[item] = None
            if len(cache) > capacity:
                cache.popitem(last=False)
            fetches[cell].pop(item).succeed()
        yield from transmit_item(radios[cell], RADIO_BPS)
        latencies_s.append(env.now - request_time_s)

    def generate_requests() -> Process:
        rng = np.random.default_rng(1)
        popularity = np.arange(1, item_count + 1) ** -0.8
        gaps_s = rng.exponential(1 / rate, request_count).tolist()
        cells = rng.integers(cell_count, size=request_count).tolist()
        items = rng.choice(item_count, request_count, p=popularity / popularity.sum()).tolist()
        for gap_s, cell, item in zip(gaps_s, cells, items, strict=True):
            yield env.timeout(gap_s)
            env.process(serve_request(cell, item))

    env.process(generate_requests())
    env.run()
    return {
        "requests": request_count,
        "hit_ratio": hit_count / request_count,
        "backhaul_load": miss_count / request_count,
        "latency_mean_s": float(np.mean(latencies_s)),
        "latency_p95_s": float(np.quantile(latencies_s, 0.95)),
    }
