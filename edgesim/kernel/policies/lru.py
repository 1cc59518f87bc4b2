"""LRU: FIFO in which a hit moves the entry to the newest end of the queue."""

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import fifo, queues
from edgesim.kernel.store import Store


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    queues.unlink_entry(store, entry)
    fifo.append_entry(store, cache, entry)


ALGORITHM = fifo.ALGORITHM._replace(on_hit=on_hit)
