"""An intrusive pairing min-heap over records with `key`, `order`, `child` and `sibling` fields.

It has no storage of its own, so any number of heaps can share one array. Row 0 is the null row.
"""

from edgesim.common.arrays import Array
from edgesim.common.jit import inline


@inline
def _meld_trees(rows: Array, first: int, second: int) -> int:
    left, right = rows[first], rows[second]
    if right.key < left.key or (right.key == left.key and right.order < left.order):
        first, second = second, first
    rows[second].sibling = rows[first].child
    rows[first].child = second
    return first


@inline
def push_row(rows: Array, root: int, index: int) -> int:
    """Add `rows[index]` to the heap at `root`, and return the new root."""
    rows[index].child = 0
    return _meld_trees(rows, root, index) if root else index


@inline
def pop_root(rows: Array, root: int) -> int:
    """Remove `root`, and return the new root."""
    unpaired = rows[root].child
    paired = 0
    while unpaired:
        tree = unpaired
        partner = rows[tree].sibling
        unpaired = 0
        if partner:
            unpaired = rows[partner].sibling
            tree = _meld_trees(rows, tree, partner)
        rows[tree].sibling = paired
        paired = tree
    root = paired
    if root:
        paired = rows[root].sibling
        while paired:
            next_tree = rows[paired].sibling
            root = _meld_trees(rows, root, paired)
            paired = next_tree
    return root
