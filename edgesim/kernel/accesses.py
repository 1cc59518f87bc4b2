"""What a recorded request does with its item, if it is not a plain read of the whole item."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.columns import Column, slice_column
from edgesim.common.jit import Record, inline

# The operations. Only the first two count as requests. A miss of READ_ONLY caches nothing.
READ, READ_ONLY, WRITE, DELETE = range(4)
WHOLE_ITEM = NO_TTL = -1

ACCESS = create_record_dtype(
    delivered_bytes=np.int64,  # To the user, or WHOLE_ITEM.
    offset=np.int64,  # Of the first delivered byte. If negative, it counts from the item's end.
    slice_bytes=np.int64,  # The size of the parts in which its item is cached, or 0.
    ttl_ns=np.int64,  # Applies to the item from this request on. NO_TTL keeps its current value.
    operation=np.uint8,
    revalidates=np.bool_,  # Whether an expired copy of its item is renewed without its body.
    is_conditional=np.bool_,  # Whether the response confirms the user's own copy of the item.
    is_continued=np.bool_,  # Whether the next row is another slice of the same request.
)


def create_access_table(row_count: int) -> Array:
    """Return `row_count` plain reads."""
    table = np.zeros(row_count, ACCESS)
    table["delivered_bytes"], table["ttl_ns"] = WHOLE_ITEM, NO_TTL
    return table


class Accesses(NamedTuple):
    """The access of each row of a request stream.

    Attributes:
        codes: An index into `table` for each row; or empty, if all rows are plain reads.
        table: `ACCESS` records. Row 0 is a plain read.
        clock_tick_ns: The resolution of the clock on which an item's age is compared with its TTL.
    """

    codes: Column
    table: Array
    clock_tick_ns: int = 1

    @property
    def is_plain(self) -> bool:
        return not len(self.codes)

    @property
    def has_writes(self) -> bool:
        """Whether any row is a write or a delete."""
        return bool((self.table["operation"] >= WRITE).any())

    @property
    def has_expiry(self) -> bool:
        """Whether any item has a TTL, is revalidated or is invalidated."""
        table = self.table
        return self.has_writes or bool(((table["ttl_ns"] != NO_TTL) | table["revalidates"]).any())

    def select_rows(self, rows: Array | slice) -> Accesses:
        """Return the accesses of `rows`, with their codes in memory."""
        return self if self.is_plain else self._replace(codes=self.codes[rows])

    def slice_rows(self, rows: slice) -> Accesses:
        """Return the accesses of consecutive `rows`, without reading their codes."""
        return self._replace(codes=slice_column(self.codes, rows))

    def mark_reads(self) -> Array:
        """Return a mask of the rows that are neither writes nor deletes."""
        return np.asarray(self.table["operation"][self.codes[:]] < WRITE)

    def mark_requests(self) -> Array:
        """Return a mask with one row of each request."""
        return np.asarray(self.mark_reads() & ~self.table["is_continued"][self.codes[:]])

    def compute_delivered_bytes(self, item_sizes: Array) -> Array:
        """Return the bytes that each row delivers, given the size of each row's item."""
        if self.is_plain:
            return item_sizes
        delivered_bytes = self.table["delivered_bytes"][self.codes[:]]
        delivered_bytes = np.where(delivered_bytes == WHOLE_ITEM, item_sizes, delivered_bytes)
        return np.asarray(delivered_bytes * self.mark_reads())


PLAIN_READS = Accesses(np.zeros(0, np.uint32), create_access_table(1))


@inline
def get_delivered_bytes(access: Record, item_size: int) -> int:
    return item_size if access.delivered_bytes == WHOLE_ITEM else int(access.delivered_bytes)
