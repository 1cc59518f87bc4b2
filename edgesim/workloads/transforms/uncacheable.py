"""Redirects a share of a generated workload's requests to copies that bypass every cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.history import DemandHistory
from edgesim.workloads.workload import RequestStream, StreamSource


@dataclass(frozen=True)
class UncacheableSource:
    """Of n items, the item i has the uncacheable copy n + i, with the same size and bit rate."""

    base: StreamSource
    share: float
    seed: int

    def create_stream(self, replication: int) -> RequestStream:
        base = self.base.create_stream(replication)
        item_count, share = base.content.cacheable_count, self.share

        def create_redirector(stream_name: str) -> Callable[[Requests], Requests]:
            rng = seeds.create_rng(self.seed, replication, f"workload/{stream_name}")

            def redirect_requests(chunk: Requests) -> Requests:
                is_uncacheable = rng.random(len(chunk.items)) < share
                return chunk._replace(items=chunk.items + is_uncacheable * np.uint32(item_count))

            return redirect_requests

        def iterate_with_airtimes() -> Iterator[tuple[Requests, Array]]:
            assert base.iterate_chunks_with_airtimes
            redirect = create_redirector("uncacheable")
            for chunk, airtimes in base.iterate_chunks_with_airtimes():
                yield redirect(chunk), airtimes

        def compute_means(start_ns: int, stop_ns: int) -> Array:
            assert base.compute_means
            return base.compute_means(start_ns, stop_ns) * (1 - share)

        def transform_history(history: DemandHistory) -> DemandHistory:
            return replace(
                history.transform_chunks(lambda chunks, _: map(create_redirector("past"), chunks)),
                compute_popularity=lambda: history.compute_popularity() * (1 - share),
            )

        return replace(
            base,
            history=base.history and transform_history(base.history),
            content=ItemSizes(np.tile(base.content.sizes, 2), item_count),
            bitrates=np.tile(base.bitrates, 2 if len(base.bitrates) > 1 else 1),
            iterate_chunks=lambda: map(create_redirector("uncacheable"), base.iterate_chunks()),
            iterate_chunks_with_airtimes=base.iterate_chunks_with_airtimes
            and iterate_with_airtimes,
            compute_means=base.compute_means and compute_means,
        )
