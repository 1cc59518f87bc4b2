"""The position of each link in its bandwidth trace, which is a repeating list of steps."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, outline

# A step in which the link transmits nothing has an `ns_per_byte` of 0.
STEP = create_record_dtype(duration_ns=np.int64, ns_per_byte=np.float64, latency_ns=np.int64)

_CURSOR = create_record_dtype(
    link_index=np.int64,
    first_step=np.int64,
    last_step=np.int64,
    step=np.int64,
    step_end_ns=np.int64,
    mean_ns_per_byte=np.float64,
    is_overridden=np.bool_,  # Whether an event has set the link's rate.
)


class LinkTraces(NamedTuple):
    steps: Array  # Of all traces.
    cursors: Array  # One for each link with a trace.


def create_link_traces(steps_by_link: Mapping[int, Array], links: Array) -> LinkTraces:
    """Return cursors whose first step starts at time 0, and refer to them in `links`.

    Links that are given the same array of steps share its memory.
    """
    distinct_steps = {id(steps): steps for steps in steps_by_link.values()}
    starts = np.cumsum([0, *map(len, distinct_steps.values())])
    start_by_id = dict(zip(distinct_steps, starts, strict=False))
    cursors = np.zeros(len(steps_by_link), _CURSOR)
    for index, (link_index, steps) in enumerate(steps_by_link.items()):
        first, link = start_by_id[id(steps)], links[link_index]
        last = first + len(steps) - 1
        cursors[index] = link_index, first, last, last, 0, link["ns_per_byte"], False
        link["trace_cursor"], link["has_latency"] = index, steps["latency_ns"].any()
    all_steps = np.concatenate([np.zeros(0, STEP), *distinct_steps.values()], dtype=STEP)
    return LinkTraces(all_steps, cursors)


@inline
def get_next_step(cursor: Record, step: int) -> int:
    return int(cursor.first_step if step == cursor.last_step else step + 1)


@outline
def compute_latency_ns(traces: LinkTraces, link: Record, now_ns: int) -> int:
    """Return the wait of a transfer that reaches `link`, which `has_latency`, at `now_ns`.

    A wait that spans steps takes the same total fraction of their latencies, which is 1.
    """
    cursor = traces.cursors[link.trace_cursor]
    step, step_end_ns, time_ns, fraction = cursor.step, cursor.step_end_ns, now_ns, 1.0
    while (
        time_ns == step_end_ns or fraction * traces.steps[step].latency_ns > step_end_ns - time_ns
    ):
        fraction -= (step_end_ns - time_ns) / max(traces.steps[step].latency_ns, 1)
        step, time_ns = get_next_step(cursor, step), step_end_ns
        step_end_ns += traces.steps[step].duration_ns
    return time_ns - now_ns + int(fraction * traces.steps[step].latency_ns + 0.5)
