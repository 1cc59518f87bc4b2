"""Traffic statistics of each link: busy time, sliding-window peaks and 95th percentiles.

A link's cumulative bytes are sampled every `STEP_NS` after the warm-up. Sampling is lazy: it runs
when a transfer next enters the link, and skips idle time. Memory is one hour of samples for each
link, and a min-heap of the largest 5% of its fixed windows.
"""

import math
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.common.units import NEVER_NS, SECOND
from edgesim.kernel.jit import entry_point
from edgesim.kernel.links import get_remaining_work_ns

STEP_NS = 10 * SECOND
FIVE_MINUTES, ONE_HOUR = range(2)  # Indices of the windows.
WINDOW_STEPS = (30, 360)
_HISTORY_STEPS = WINDOW_STEPS[ONE_HOUR]
_QUANTILE = 0.95

_METER = create_record_dtype(
    drained_bytes=np.float64,  # Transmitted since the start of the run.
    drained_work_ns=np.int64,
    measured_bytes=np.float64,  # Transmitted since the warm-up.
    measured_work_ns=np.int64,  # Busy time between the warm-up and the end.
    peak_bytes=(np.float64, 2),  # The maximum in a sliding window.
    window_index=(np.int64, 2),  # The open fixed window.
    window_bytes=(np.float64, 2),
    history=(np.float64, _HISTORY_STEPS),  # Ring buffer of `measured_bytes` at each step's end.
)
_SETTINGS = create_record_dtype(
    warmup_ns=np.int64,
    end_ns=np.int64,
    window_count=(np.int64, 2),  # Complete fixed windows in the measured span; at least 1.
    heap_start=(np.int64, 3),
)


class Meters(NamedTuple):
    settings: Array
    links: Array
    heaps: Array  # A row for each link, with a min-heap for each window length.


def _count_windows(span_ns: int) -> list[int]:
    return [max(span_ns // (steps * STEP_NS), 1) for steps in WINDOW_STEPS]


def _count_top_windows(window_count: int) -> int:
    """Return the number of largest windows whose two smallest enclose the quantile."""
    return window_count - math.floor(_QUANTILE * (window_count - 1))


def shorten_span(meters: Meters, links: Array, end_ns: int) -> None:
    """End the measured span early, at the current time `end_ns` or just after the warm-up."""
    settings = meters.settings[0]
    settings["end_ns"] = end_ns = max(end_ns, int(settings["warmup_ns"]) + 1)
    settings["window_count"] = _count_windows(end_ns - settings["warmup_ns"])
    links["next_sample_ns"] = np.minimum(links["next_sample_ns"], end_ns)


def create_meters(link_count: int, warmup_ns: int, end_ns: int) -> Meters:
    counts = _count_windows(end_ns - warmup_ns)
    heap_sizes = list(map(_count_top_windows, counts))
    settings = np.array([(warmup_ns, end_ns, counts, np.cumsum([0, *heap_sizes]))], _SETTINGS)
    return Meters(settings, np.zeros(link_count, _METER), np.zeros((link_count, sum(heap_sizes))))


@inline
def _replace_minimum(heaps: Array, row: int, start: int, size: int, value: float) -> None:
    """Replace the heap's minimum with `value`, if that is larger."""
    if value <= heaps[row, start]:
        return
    parent, child = 0, 1
    while child < size:
        if child + 1 < size and heaps[row, start + child + 1] < heaps[row, start + child]:
            child += 1
        if heaps[row, start + child] >= value:
            break
        heaps[row, start + parent] = heaps[row, start + child]
        parent, child = child, 2 * child + 1
    heaps[row, start + parent] = value


@outline
def _close_window(meters: Meters, link_index: int, window: int) -> None:
    settings, meter = meters.settings[0], meters.links[link_index]
    if meter.window_index[window] < settings.window_count[window]:
        start = settings.heap_start[window]
        size = settings.heap_start[window + 1] - start
        _replace_minimum(meters.heaps, link_index, start, size, meter.window_bytes[window])
    meter.window_bytes[window] = 0


@inline
def _update_window(
    meters: Meters, link_index: int, window: int, step: int, step_bytes: float
) -> None:
    meter, length = meters.links[link_index], WINDOW_STEPS[window]
    sliding_bytes = meter.measured_bytes - meter.history[(step - length) % _HISTORY_STEPS]
    meter.peak_bytes[window] = max(meter.peak_bytes[window], sliding_bytes)
    if step >= (meter.window_index[window] + 1) * length:
        _close_window(meters, link_index, window)
        meter.window_index[window] = step // length
    meter.window_bytes[window] += step_bytes


@inline
def _close_step(meters: Meters, link_index: int, step: int) -> None:
    meter = meters.links[link_index]
    step_bytes = meter.measured_bytes - meter.history[(step - 1) % _HISTORY_STEPS]
    _update_window(meters, link_index, FIVE_MINUTES, step, step_bytes)
    _update_window(meters, link_index, ONE_HOUR, step, step_bytes)
    meter.history[step % _HISTORY_STEPS] = meter.measured_bytes


@inline
def drain_link(meters: Meters, link: Record, link_index: int, now_ns: int) -> None:
    """Account for the bytes that `link` has transmitted by `now_ns`, in proportion to its work."""
    settings, meter = meters.settings[0], meters.links[link_index]
    pending_ns = link.busy_time_ns - meter.drained_work_ns
    done_ns = pending_ns - get_remaining_work_ns(link, now_ns)
    done_bytes = link.accepted_bytes - meter.drained_bytes
    if done_ns < pending_ns:
        done_bytes *= done_ns / pending_ns
    meter.drained_bytes += done_bytes
    meter.drained_work_ns += done_ns
    if now_ns > settings.warmup_ns:
        meter.measured_bytes += done_bytes
        meter.measured_work_ns += done_ns * (now_ns <= settings.end_ns)


@outline
def take_samples(meters: Meters, link: Record, link_index: int, now_ns: int) -> None:
    """Take the samples of `link` that are due by `now_ns`. They stop an hour after the run."""
    settings, meter = meters.settings[0], meters.links[link_index]
    horizon_ns = settings.end_ns + _HISTORY_STEPS * STEP_NS
    while link.next_sample_ns <= now_ns:
        time_ns = link.next_sample_ns
        drain_link(meters, link, link_index, time_ns)
        step, remainder = divmod(time_ns - settings.warmup_ns, STEP_NS)
        if step and not remainder:
            _close_step(meters, link_index, step - 1)
        if link.busy_until_ns <= time_ns and not remainder:  # The link is idle until `now_ns`.
            time_ns = min(now_ns, horizon_ns)
            idle_steps = (time_ns - settings.warmup_ns) // STEP_NS - step
            slot = step % _HISTORY_STEPS
            for _ in range(min(idle_steps, _HISTORY_STEPS) if meter.measured_bytes else 0):
                meter.history[slot] = meter.measured_bytes
                slot = slot + 1 if slot + 1 < _HISTORY_STEPS else 0
            step += idle_steps
        step_end_ns = settings.warmup_ns + (step + 1) * STEP_NS
        if time_ns < settings.end_ns:
            link.next_sample_ns = min(step_end_ns, settings.end_ns)
        else:
            link.next_sample_ns = step_end_ns if time_ns < horizon_ns else NEVER_NS


@entry_point
def close_meters(meters: Meters, links: Array) -> None:
    """Take the remaining samples, once every transfer has entered its link."""
    for link_index in range(len(links)):
        if links[link_index].accepted_bytes:
            take_samples(meters, links[link_index], unsigned(link_index), NEVER_NS - 1)
            for window in (FIVE_MINUTES, ONE_HOUR):
                _close_window(meters, unsigned(link_index), window)


def compute_rates(meters: Meters, links: Array, window: int) -> tuple[Array, Array]:
    """Return each link's sliding peak, and its 95th percentile over fixed windows, in bit/s.

    A measured span that is shorter than `window` is one window, which lasts until the link's
    transfers end.
    """
    settings = meters.settings[0]
    duration_ns = np.maximum(links["busy_until_ns"], settings["end_ns"]) - settings["warmup_ns"]
    scale = 8e9 / np.minimum(duration_ns, WINDOW_STEPS[window] * STEP_NS)
    heaps = meters.heaps[:, slice(*settings["heap_start"][window : window + 2])]
    top_windows = np.sort(heaps)[:, -_count_top_windows(settings["window_count"][window]) :]
    lower, upper = top_windows[:, 0], top_windows[:, :2][:, -1]
    fraction = _QUANTILE * (settings["window_count"][window] - 1) % 1
    peaks = meters.links["peak_bytes"][:, window]
    return peaks * scale, (lower + fraction * (upper - lower)) * scale
