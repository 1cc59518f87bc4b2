"""Overlapping of the stages of a reader."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_batches[T](batches: Iterator[T]) -> Iterator[T]:
    """Produce each next batch on another thread. Arrow, NumPy and Numba release the GIL."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch
