"""Use it with `policies: [lru, THIS_FILE:MyEviction]`, and test it with `edgesim check`."""

from collections import OrderedDict

import edgesim


class MyEviction(edgesim.EvictionPolicy):
    """Least recently used. Without `hit`, it would be first in, first out."""

    def __init__(self) -> None:
        self.sizes: OrderedDict[int, int] = OrderedDict()

    def hit(self, item: int) -> None:
        self.sizes.move_to_end(item)

    def evict(self) -> int:
        return self.sizes.popitem(last=False)[0]

    def insert(self, item: int, size: int) -> None:
        self.sizes[item] = size

    def invalidate(self, item: int) -> bool:
        del self.sizes[item]
        return True
