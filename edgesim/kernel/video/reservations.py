"""The request timers of players in a steady state, which need no heap.

A player whose buffer is full, or who is at a live stream's edge, makes its next request exactly one
segment duration after the current one, unless the download is late. It reserves that time when it
requests, so reservations form a sorted ring. The arrival then confirms the reservation, or else
uses the heap. The ring also tells which memory the next requests will need.
"""

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel.video.timers import is_earlier


@inline
def get_reservation(ring: Array, state: Record, offset: int) -> int:
    """Return the row of `ring`, whose length is a power of two, at `offset` from its head."""
    return unsigned((state.ring_head + offset) & (len(ring) - 1))


@inline
def reserve_timer(ring: Array, state: Record, due_ns: int, tag: int) -> bool:
    """Append a timer, unless the ring is full or has a later one. Return whether it did."""
    last = ring[get_reservation(ring, state, state.ring_count - 1)]
    if state.ring_count == len(ring) or (state.ring_count and not is_earlier(last, due_ns, tag)):
        return False
    timer = ring[get_reservation(ring, state, state.ring_count)]
    timer.due_ns, timer.tag = due_ns, tag
    state.ring_count += 1
    return True


@inline
def pop_reservation(ring: Array, state: Record) -> None:
    ring[state.ring_head].due_ns = NEVER_NS
    state.ring_head = get_reservation(ring, state, 1)
    state.ring_count -= 1
