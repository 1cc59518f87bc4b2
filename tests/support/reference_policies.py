"""Independent implementations of the eviction policies, following their papers.

Each takes a list of (item, size) and a capacity, and yields whether each request is a hit.
"""

import math
from collections import Counter, OrderedDict


def _create_min_key_policy(compute_key):
    """Return a policy that evicts the item of the lowest `compute_key(entry, item, future)`."""

    def simulate_policy(requests, capacity):
        cached = {}
        for now, (item, size) in enumerate(requests):
            yield item in cached
            if item in cached:
                cached[item] |= {"last_access": now, "count": cached[item]["count"] + 1}
            elif size <= capacity:
                future = requests[now + 1 :]
                while sum(entry["size"] for entry in cached.values()) + size > capacity:
                    del cached[min(cached, key=lambda i: compute_key(cached[i], i, future))]
                cached[item] = {"size": size, "admission": now, "last_access": now, "count": 1}

    return simulate_policy


def _compute_belady_key(entry, item, future):
    distance = next((index for index, (other, _) in enumerate(future) if other == item), math.inf)
    return -distance, entry["last_access"]


def simulate_gdsf(requests, capacity):
    inflation, priorities, counts, sizes = 0, {}, Counter(), dict(requests)
    for now, (item, size) in enumerate(requests):
        yield item in priorities
        if size > capacity:
            continue
        while item not in priorities and sum(sizes[i] for i in priorities) + size > capacity:
            victim = min(priorities, key=priorities.get)
            inflation = priorities.pop(victim)[0]
            del counts[victim]
        counts[item] += 1
        priorities[item] = inflation + counts[item] / size, now


def simulate_sieve(requests, capacity):
    queue, visited, hand, sizes = [], set(), 0, dict(requests)
    for item, size in requests:
        yield item in queue
        if item in queue:
            visited.add(item)
        elif size <= capacity:
            while sum(sizes[i] for i in queue) + size > capacity:
                while queue[hand] in visited:
                    visited.remove(queue[hand])
                    hand = (hand + 1) % len(queue)
                del queue[hand]
                hand = hand if hand < len(queue) else 0
            queue.append(item)


def simulate_slru(requests, capacity):
    probation, protected = {}, {}
    for item, size in requests:
        yield item in probation or item in protected
        if probation.pop(item, None) or protected.pop(item, None):
            protected[item] = size
            while sum(protected.values()) > int(0.8 * capacity):
                oldest = next(iter(protected))
                probation[oldest] = protected.pop(oldest)
        elif size <= capacity:
            while sum(probation.values()) + sum(protected.values()) + size > capacity:
                segment = probation or protected
                del segment[next(iter(segment))]
            probation[item] = size


def simulate_arc(requests, c):
    """Simulate ARC for equal sizes, with the cases and the symbols of the paper."""
    t1, t2, b1, b2, p = [], [], [], [], 0

    def evict_item(is_in_b2):
        if t1 and (len(t1) > p or (is_in_b2 and len(t1) == p)):
            b1.append(t1.pop(0))
        else:
            b2.append(t2.pop(0))

    for item, _ in requests:
        yield item in t1 + t2
        if item in t1 + t2:
            (t1 if item in t1 else t2).remove(item)
        elif item in b1:
            p = min(p + max(len(b2) / len(b1), 1), c)
            evict_item(False)
            b1.remove(item)
        elif item in b2:
            p = max(p - max(len(b1) / len(b2), 1), 0)
            evict_item(True)
            b2.remove(item)
        else:
            if len(t1) == c:
                t1.pop(0)
            elif len(t1 + b1) == c:
                b1.pop(0)
                evict_item(False)
            elif len(t1 + t2 + b1 + b2) >= c:
                if len(t1 + t2 + b1 + b2) == 2 * c:
                    b2.pop(0)
                evict_item(False)
            t1.append(item)
            continue
        t2.append(item)


def simulate_s3fifo(requests, capacity):
    """Simulate S3-FIFO for equal sizes. Until it is full, the small queue overflows to the main."""
    small, main, ghosts, small_capacity = OrderedDict(), OrderedDict(), [], int(0.1 * capacity)
    for item, _ in requests:
        queue = small if item in small else main
        yield item in queue
        if item in queue:
            queue[item] = min(queue[item] + 1, 3)
            continue
        overflows = len(small) >= small_capacity and len(small) + len(main) < capacity
        enters_main = item in ghosts or overflows
        ghosts = [ghost for ghost in ghosts if ghost != item]
        while len(small) + len(main) == capacity:
            if small and len(main) <= capacity - small_capacity:
                oldest, hit_count = small.popitem(last=False)
                if hit_count > 1:
                    main[oldest] = 0
                else:
                    ghosts = [*ghosts, oldest][small_capacity - capacity :]
            else:
                oldest, hit_count = main.popitem(last=False)
                if hit_count:
                    main[oldest] = hit_count - 1
        (main if enters_main else small)[item] = 0


REFERENCE_POLICIES = {
    "none": lambda requests, _capacity: [False] * len(requests),
    "lru": _create_min_key_policy(lambda entry, *_: entry["last_access"]),
    "fifo": _create_min_key_policy(lambda entry, *_: entry["admission"]),
    "lfu": _create_min_key_policy(lambda entry, *_: (entry["count"], entry["last_access"])),
    "belady": _create_min_key_policy(_compute_belady_key),
    "gdsf": simulate_gdsf,
    "sieve": simulate_sieve,
    "slru": simulate_slru,
    "arc": simulate_arc,
    "s3fifo": simulate_s3fifo,
}
EQUAL_SIZE_POLICIES = {"arc", "s3fifo"}  # Their papers do not cover mixed sizes.
