"""A stable k-way merge of chunked request streams, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import NEVER_NS

type ColumnChunk = tuple[Array, ...]  # The first column holds the times, in order.


class _StreamBuffer:
    def __init__(self, chunks: Iterator[ColumnChunk]) -> None:
        self._chunks = chunks
        self._buffered: list[ColumnChunk] = []
        self.watermark_ns = -1  # Every row before this time has been read.

    def read_chunk(self) -> None:
        chunk = next((chunk for chunk in self._chunks if len(chunk[0])), None)
        self._buffered += [chunk] if chunk else []
        self.watermark_ns = int(chunk[0][-1]) if chunk else NEVER_NS

    def pop_before(self, time_ns: int) -> list[ColumnChunk]:
        cuts = [(chunk, int(chunk[0].searchsorted(time_ns))) for chunk in self._buffered]
        self._buffered = [
            tuple(column[cut:] for column in chunk) for chunk, cut in cuts if cut < len(chunk[0])
        ]
        return [tuple(column[:cut] for column in chunk) for chunk, cut in cuts if cut]

    @property
    def is_exhausted(self) -> bool:
        return self.watermark_ns == NEVER_NS and not self._buffered


def merge_streams(streams: Iterable[tuple[int, Iterator[ColumnChunk]]]) -> Iterator[ColumnChunk]:
    """Merge pairs of a start time and a stream, sorted by start. Earlier streams win ties."""
    pending, active = deque(streams), list[_StreamBuffer]()
    while pending or active:
        slowest = min(active, key=lambda buffer: buffer.watermark_ns, default=None)
        if pending and (not slowest or pending[0][0] <= slowest.watermark_ns):
            active.append(_StreamBuffer(pending.popleft()[1]))
        elif slowest:
            chunks = [each for buffer in active for each in buffer.pop_before(slowest.watermark_ns)]
            if chunks:
                columns = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
                order = np.argsort(columns[0], stable=True) if len(active) > 1 else slice(None)
                yield tuple(column[order] for column in columns)
            slowest.read_chunk()
            active = [buffer for buffer in active if not buffer.is_exhausted]
