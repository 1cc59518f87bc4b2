"""Video players for the reference model, with a SimPy process per playback and per download.

It imports nothing from edgesim. An item is a tuple of a video, a segment index and a quality.
"""

import contextlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import simpy

from tests.support.reference_model import REQUEST, Request, TransferLostError, create_timeout

SECOND = 10**9


@dataclass
class PlayerSettings:
    ladder_bps: list
    segment_ns: int
    duration_ns: int
    buffer_ns: int
    timeout_ns: int
    retry_ns: int
    rule: str | int  # An integer is a fixed quality.
    live_segment_count: int = 0  # 0 for videos on demand.
    prefetch_count: int = 0

    @property
    def segment_count(self):
        return math.ceil(self.duration_ns / self.segment_ns)

    def get_segment_ns(self, index):
        remaining_ns = self.duration_ns - index * self.segment_ns
        return self.segment_ns if self.live_segment_count else min(self.segment_ns, remaining_ns)


class SegmentSizes(dict):
    def __init__(self, settings):
        self.settings = settings

    def __missing__(self, item):
        _, index, quality = item
        bits = self.settings.ladder_bps[quality] * self.settings.get_segment_ns(index) / SECOND
        return max(int(bits / 8 + 0.5), 1)


def compute_averages(samples):
    """Return the moving average of (value, seconds) `samples` for each half-life."""
    averages = []
    for half_life_s in (3, 8):
        average = 0
        for value, seconds in samples:
            decay = 0.5 ** (seconds / half_life_s)
            average = decay * average + (1 - decay) * value
        averages.append(average / (1 - 0.5 ** (sum(s for _, s in samples) / half_life_s)))
    return averages


def select_quality(settings, downloads, buffer_s):
    """`downloads` has the quality, the bits, the transfer time and the latency of each segment."""
    if isinstance(settings.rule, int) or not downloads:
        return settings.rule if isinstance(settings.rule, int) else 0
    ladder, p, n = settings.ladder_bps, settings.segment_ns / SECOND, len(downloads)
    throughput = min(compute_averages([(bits / d, d) for _, bits, d, _ in downloads]))
    latency = max(compute_averages([(latency, p) for *_, latency in downloads]))

    def find_sustainable(x):
        return max((q for q, rate in enumerate(ladder) if latency + p * rate / x <= p), default=0)

    if settings.rule == "throughput":
        quality, safety = find_sustainable(0.9 * throughput), max(0.5, 0.9**n)
        while quality and p * ladder[quality] > safety * (buffer_s - latency) * throughput:
            quality -= 1
        return quality
    cap, distance = settings.buffer_ns / SECOND, min(n, settings.segment_count - n)
    if settings.live_segment_count:
        cap, distance = min(cap, settings.live_segment_count * settings.segment_ns / SECOND), n
    utilities = [math.log(rate / ladder[0]) for rate in ladder]
    v = (min(cap, p * max(3, distance / 2)) - p) / (utilities[-1] + 5)
    scores = [(v * (u + 5) - buffer_s) / rate for u, rate in zip(utilities, ladder, strict=True)]
    quality, previous = scores.index(max(scores)), downloads[-1][0]
    if quality > max(previous, find_sustainable(throughput)):
        return max(previous, find_sustainable(throughput) + 1)
    return quality


class ReferencePlayers:
    """Plays videos over the `ReferenceNetwork` `model`.

    Attributes:
        requests: By playback, each request's time, index, quality, and arrival time or -1.
        totals: Sums over all playbacks.
    """

    def __init__(self, model, settings):
        self.model, self.env, self.settings = model, model.env, settings
        self.links = [*model.radios, *model.backhauls, *model.core.values(), *model.neighbour_links]
        self.requests, self.totals = defaultdict(list), Counter()
        self.abandoned_downloads, self.radio_starts_ns = set(), {}

    def download_segment(self, cell, item):
        """Return the time at which `item` arrives at its viewer, or -1."""
        model, radio, size, sources = (
            self.model,
            self.model.radios[cell],
            self.model.sizes[item],
            [],
        )
        process = self.env.active_process
        with contextlib.suppress(TransferLostError, simpy.Interrupt):
            yield from model.obtain_item(Request(0, cell, {item: size}), item, sources)
            if sources and process not in self.abandoned_downloads:
                self.radio_starts_ns[process] = self.env.now + radio.compute_latency_ns()
                yield from radio.transfer_bytes(size, next(model.sequence_numbers))
                return self.env.now + radio.delay_ns
        return -1

    def prefetch_segment(self, cell, item):
        model, cache = self.model, self.model.caches[cell]
        is_absent = not cache.is_fresh(item, self.env.now) and item not in cache.in_flight
        if is_absent and cache.can_store(item):
            fetch = model.fetch_to_cell(cell, item, model.sizes[item], "prefetch", [])
            yield from model.fetch_into_cache(cache, item, fetch)

    def cancel_download(self, process):
        """Stop the transfer of `process` unless others wait for it. Return whether it was sent."""
        link = next((link for link in self.links if process.target in link.remaining_ns), None)
        radio_start_ns = self.radio_starts_ns.get(process)
        if not link and radio_start_ns is not None and radio_start_ns <= self.env.now:
            return True
        self.abandoned_downloads.add(process)
        fetches = [
            (cache, item)
            for cache in self.model.caches
            for item, (_, _, owner) in cache.in_flight.items()
            if owner is process
        ]
        has_waiters = any(cache.in_flight[item][0].callbacks for cache, item in fetches)
        if link and not has_waiters:
            for cache, item in fetches:
                del cache.in_flight[item]
            link.cancel_transfer(process.target)
            process.interrupt()
        elif radio_start_ns is not None:
            process.interrupt()
        return False

    def list_prefetches(self, first_index, ordinal):
        settings = self.settings
        stop = min(ordinal + 1 + settings.prefetch_count, settings.segment_count)
        if settings.live_segment_count:
            published_count = self.env.now // settings.segment_ns + settings.live_segment_count
            stop = min(stop, published_count - first_index)
        return range(first_index + ordinal + 1, first_index + stop)

    def play_video(self, serial, start_ns, cell, video, watch_ns):
        env, settings, totals = self.env, self.settings, self.totals
        segment_ns, priority = settings.segment_ns, REQUEST + serial / 10**6
        first_index = start_ns // segment_ns if settings.live_segment_count else 0
        downloads, prefetched, ready_ns = [], set(), start_ns
        empty_ns, buffered_ns = start_ns, 0  # The buffer's end in real time, and in the video.
        while (ordinal := len(downloads)) < settings.segment_count:
            is_needed = not ordinal or buffered_ns < watch_ns
            deadline_ns = empty_ns + settings.timeout_ns
            ready_ns = max(ready_ns, empty_ns + segment_ns - settings.buffer_ns)
            if settings.live_segment_count:
                reload_count = ordinal + 1 - settings.live_segment_count
                ready_ns = max(ready_ns, start_ns + reload_count * segment_ns)
            if not is_needed and ready_ns >= empty_ns - (buffered_ns - watch_ns):
                return
            if is_needed and ready_ns >= deadline_ns:
                break
            yield create_timeout(env, ready_ns - env.now, priority)
            quality = select_quality(settings, downloads, max(empty_ns - env.now, 0) / SECOND)
            item, request_ns = (video, first_index + ordinal, quality), env.now
            process = env.process(self.download_segment(cell, item))
            prefetched = {other for other in prefetched if other[2] == quality}
            for index in self.list_prefetches(first_index, ordinal):
                if (video, index, quality) not in prefetched and not self.model.radios[
                    cell
                ].is_down:
                    prefetched.add((video, index, quality))
                    env.process(self.prefetch_segment(cell, (video, index, quality)))
            if is_needed:
                yield process | create_timeout(env, deadline_ns - env.now, priority)
            is_cancelled = is_needed and process.is_alive and not self.cancel_download(process)
            arrival_ns = -1 if is_cancelled else (yield process)
            self.requests[serial].append((request_ns, *item[1:], arrival_ns))
            if is_cancelled or (is_needed and arrival_ns > deadline_ns):
                break
            ready_ns = env.now + settings.retry_ns if arrival_ns < 0 else arrival_ns
            if arrival_ns < 0:
                continue
            latency_ns = sum(link.latencies_ns[process] for link in self.links)
            transfer_s = max(arrival_ns - request_ns - latency_ns, 1) / SECOND
            duration_ns = settings.get_segment_ns(ordinal)
            if is_needed:
                totals["stall_ns" if ordinal else "startup_ns"] += max(arrival_ns - empty_ns, 0)
                played_s = min(watch_ns - buffered_ns, duration_ns) / SECOND
                totals["played_bits"] += played_s * settings.ladder_bps[quality]
                totals["switches"] += bool(downloads) and quality != downloads[-1][0]
                empty_ns = max(empty_ns, arrival_ns)
            downloads.append((quality, 8 * self.model.sizes[item], transfer_s, latency_ns / SECOND))
            empty_ns, buffered_ns = empty_ns + duration_ns, buffered_ns + duration_ns
        else:
            return
        totals["stall_ns" if downloads else "startup_ns"] += settings.timeout_ns
        totals["abandoned"] += 1

    def play_videos(self, playbacks):
        """Run a playback for each (start, cell, video, watch time)."""
        for serial, playback in enumerate(playbacks):
            self.env.process(self.play_video(serial, *playback))
        self.model.run_until_idle()
