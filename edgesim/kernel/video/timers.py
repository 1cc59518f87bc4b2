"""The players' timers: a min-heap with four children per node, ordered by time and then by tag.

Rows beyond the heap's length have the time `NEVER_NS`, so the root is always the next timer.
"""

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import NEVER_NS

TIMER = create_record_dtype(due_ns=np.int64, tag=np.int64)
ARITY = 4  # The array needs this many rows beyond the heap's greatest length.


@inline
def is_earlier(timer: Record, due_ns: int, tag: int) -> bool:
    return bool((timer.due_ns < due_ns) | ((timer.due_ns == due_ns) & (timer.tag < tag)))


@inline
def _select_earlier(timers: Array, first: int, second: int) -> int:
    is_second = is_earlier(timers[second], timers[first].due_ns, timers[first].tag)
    return unsigned(first + (second - first) * is_second)


@inline
def _sift_up(timers: Array, node: int, due_ns: int, tag: int) -> None:
    while node and not is_earlier(timers[unsigned((node - 1) >> 2)], due_ns, tag):
        parent = unsigned((node - 1) >> 2)
        timers[node].due_ns, timers[node].tag = timers[parent].due_ns, timers[parent].tag
        node = parent
    timers[node].due_ns, timers[node].tag = due_ns, tag


@inline
def push_timer(timers: Array, state: Record, due_ns: int, tag: int) -> None:
    """Add a timer. `state.timer_count` is the heap's length."""
    state.timer_count += 1
    _sift_up(timers, unsigned(state.timer_count - 1), due_ns, tag)


@inline
def pop_timer(timers: Array, state: Record) -> None:
    """Remove the root: move the gap down to a leaf, and fill it with the last timer."""
    state.timer_count -= 1
    last = timers[unsigned(state.timer_count)]
    due_ns, tag, last.due_ns = last.due_ns, last.tag, NEVER_NS
    node = unsigned(0)
    while ARITY * node + 1 < state.timer_count:
        first = ARITY * node + 1
        left = _select_earlier(timers, unsigned(first), unsigned(first + 1))
        right = _select_earlier(timers, unsigned(first + 2), unsigned(first + 3))
        child = _select_earlier(timers, left, right)
        timers[node].due_ns, timers[node].tag = timers[child].due_ns, timers[child].tag
        node = child
    if state.timer_count:
        _sift_up(timers, node, due_ns, tag)
