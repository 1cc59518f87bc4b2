"""Detection of gap markers, and of rows that are not readings, such as units and footers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from edgesim.common.arrays import Array
from edgesim.readers.tables import strings, values

# Huawei writes NIL for a missing counter, and /0 for a ratio whose denominator is 0.
_GAP_PATTERN = (
    values.NULL_NUMBER_PATTERN
    + r"|^(nil|(div)?/0!?|div0|n\.a\.?|\\n|\(null\)|no ?data|missing|[-–—?]+)$"
)
_TIME_PATTERN = (
    r"^\s*([+-]?\d[\d.,' ]*([eE][+-]?\d+)?\s*$|\d{1,4}[-/. ]\w{1,9}[-/. ]\d|\d\d?:\d\d|\d{8}T"
    r"|[A-Za-z]{3,9},? \d\d?,? (\d{4}|[A-Za-z]{3} \d))"
)
_SUMMARY_PATTERN = (
    r"(?i)^\s*((grand |sub-?)?totals?|sum|summary|average|avg|mean|min(imum)?|max(imum)?|count)\b"
)


def match_gaps(text: pa.Array) -> Array:
    """Return a mask of the values in the trimmed `text` that are null or mark a missing load."""
    return strings.match_regex(text, _GAP_PATTERN, missing=True)


def find_annotation_rows(
    times: pa.Array, first_column: pa.Array, loads: Sequence[pa.Array], *, starts_file: bool
) -> Array | None:
    """Return a mask of the rows of units, totals, footers and repeated headers, or None.

    Such a row has no time. It also has no load, or starts with a label such as "Total", or is
    directly below the header, where reports put the numbers of their counters.
    """
    if not strings.is_text(times):
        if not times.null_count:
            return None
        times = times.cast(pa.string())
    codes, texts = values.encode_values(times)
    is_annotation = ~strings.match_regex(texts, _TIME_PATTERN)[codes]
    if not len(indices := np.flatnonzero(is_annotation)):
        return None

    def take_text(column: pa.Array) -> pa.Array:
        return strings.trim_to_null(column.take(indices).cast(pa.string()))

    has_load = values.match_numbers(pa.concat_arrays([take_text(column) for column in loads]))
    is_annotation[indices] = (
        ~has_load.reshape(len(loads), -1).any(axis=0)
        | strings.match_regex(take_text(times), _SUMMARY_PATTERN)
        | strings.match_regex(take_text(first_column), _SUMMARY_PATTERN)
        | ((indices == 0) & starts_file & np.asarray(take_text(times).is_null()))
    )
    return is_annotation if is_annotation.any() else None
