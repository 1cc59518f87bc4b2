"""Inserts the users and items that events create into a workload's entity tables."""

from dataclasses import replace

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.workload import RequestStream


class IndexRemapper:
    """Maps provisional indices, where new entities come last, to the order of becoming known.

    The existing entities are those of `table`, and `trailing_count` more that stay at the end.
    """

    def __init__(
        self, table: EntityTable, known_at_ns: Array, id_prefix: str, trailing_count: int = 0
    ) -> None:
        self.table = table
        self._insertion_points = table.known_at_ns.searchsorted(known_at_ns, "right")
        self._final_indices: Array | None = None
        if not len(ordinals := np.arange(len(known_at_ns))):
            return
        if table.ids.dtype == object:
            ids = np.array([f"{id_prefix} {ordinal + 1}" for ordinal in ordinals], object)
        else:
            ids = table.ids.max() + 1 + ordinals
        features, existing_count = table.features, len(table.ids) + trailing_count
        if self._insertion_points[0] < existing_count:
            indices = np.arange(existing_count)
            indices += self._insertion_points.searchsorted(indices, "right")
            new_indices = self._insertion_points + ordinals
            self._final_indices = np.append(indices, new_indices).astype(np.uint32)
            features = replace(features, entity_indices=indices[features.entity_indices])
        known_at_ns = self.insert_values(table.known_at_ns, known_at_ns)
        self.table = EntityTable(self.insert_values(table.ids, ids), known_at_ns, features)

    def insert_values(self, existing_values: Array, new_values: object) -> Array:
        """Return a value for each entity, in the final order."""
        values = np.asarray(new_values, existing_values.dtype)
        return np.insert(existing_values, self._insertion_points, values)

    def remap_indices(self, indices: Array) -> Array:
        return indices if self._final_indices is None else self._final_indices[indices]


def insert_items(
    stream: RequestStream, remapper: IndexRemapper, sizes: list[int], bitrate: float
) -> RequestStream:
    """Return `stream` with new cacheable items of `sizes` bytes. Its requests are not remapped."""
    if not sizes:
        return stream
    content, bitrates = stream.content, stream.bitrates
    if (bitrates != bitrate).any():
        bitrates = remapper.insert_values(np.broadcast_to(bitrates, content.sizes.shape), bitrate)
    cacheable_count = content.cacheable_count + len(sizes)
    return replace(
        stream,
        content=ItemSizes(remapper.insert_values(content.sizes, sizes), cacheable_count),
        bitrates=bitrates if (bitrates != bitrate).any() else bitrates[:1],
        items=remapper.table,
    )
