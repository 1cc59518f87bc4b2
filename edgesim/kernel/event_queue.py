"""The event queue: a tournament tree with a leaf for each link, keyed by its next arrival."""

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import inline, unsigned
from edgesim.common.units import NEVER_NS

ROOT = 1  # The index of the node with the earliest event.

_NODE = create_record_dtype(due_ns=np.int64, link_index=np.int64)


def create_event_queue(link_count: int) -> Array:
    leaf_count = 1 << (link_count - 1).bit_length()
    nodes = np.zeros(2 * leaf_count, _NODE)
    nodes["due_ns"] = NEVER_NS
    nodes["link_index"][leaf_count:] = np.arange(leaf_count)
    return nodes


@inline
def schedule_link(nodes: Array, link_index: int, due_ns: int) -> None:
    """Set the time of a link's next event. The lower `link_index` wins a tie."""
    node = unsigned((len(nodes) >> 1) + link_index)
    nodes[node].due_ns = due_ns
    while node > ROOT:
        sibling = nodes[node ^ unsigned(1)]
        sibling_due_ns, sibling_link_index = sibling.due_ns, sibling.link_index
        # A mask replaces a branch that the CPU could not predict.
        sibling_wins = -int(sibling_due_ns < due_ns + int(node & 1))
        link_index ^= (link_index ^ sibling_link_index) & sibling_wins
        due_ns = min(due_ns, sibling_due_ns)
        node = unsigned(node >> 1)
        nodes[node].due_ns = due_ns
        nodes[node].link_index = link_index
