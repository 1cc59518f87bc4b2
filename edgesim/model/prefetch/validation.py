"""Validates the results of predictors and placements, and converts them for the kernel."""

import functools
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse

from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError, quote_value
from edgesim.kernel.engine import Scores
from edgesim.kernel.request_counts import are_valid_counts
from edgesim.plugins.api.base import Plan, Prospects
from edgesim.plugins.api.outlook import Outlook

_ALL_ITEMS = _NO_ITEMS = np.zeros(0, np.uint32)


def convert_table(prediction: Any) -> Any:
    """Return a sparse `prediction` unchanged, and any other as a new array of floats."""
    if not isinstance(prediction, np.ndarray):
        if sparse.issparse(prediction):
            return prediction
        if isinstance(prediction, pd.Series | pd.DataFrame) and not all(
            axis.equals(pd.RangeIndex(len(axis))) for axis in prediction.axes
        ):
            raise PluginError("returned a table whose labels are not 0, 1, 2, ...; reindex it")
    try:
        if prediction is not None:
            return np.array(prediction, float, order="C")
    except TypeError, ValueError:
        pass
    raise PluginError(f"returned {quote_value(prediction)}, not an array of expected requests")


def validate_counts(values: Array) -> None:
    """Raise `PluginError` unless all `values` are finite and non-negative."""
    if not are_valid_counts(values.ravel()):
        if np.isnan(values).any():
            raise PluginError("returned NaN")
        if np.isinf(values).any():
            raise PluginError("returned infinity")
        raise PluginError("returned a negative number of requests")


def _convert_to_csr(table: Any, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Return the CSR columns, values and row offsets, with sorted, distinct columns per row."""
    if table.format != "csr" or table.shape != shape or not table.has_canonical_format:
        table = sparse.csr_array(table.reshape(shape), dtype=float, copy=True)
        table.sum_duplicates()
    return table.indices.astype(np.uint32), table.data.astype(float), table.indptr.astype(np.intp)


@functools.lru_cache(maxsize=1)
def _get_cell_constants(cell_count: int) -> tuple[Array, Array, Array]:
    return np.zeros(cell_count, np.intp), np.ones(cell_count), np.arange(cell_count + 1)


def build_scores(prediction: Any, item_count: int, cell_shares: Array) -> Scores:
    """Validate and convert `prediction`. A single row is divided by `cell_shares`."""
    cell_count = len(cell_shares)
    table = convert_table(prediction)
    if table.shape not in ((item_count,), (1, item_count), (cell_count, item_count)):
        is_too_narrow = table.ndim and table.shape[-1] < item_count
        hint = "; the catalogue grows, and edgesim.widen adds the columns" if is_too_narrow else ""
        raise PluginError(
            f"returned shape {table.shape}, not ({cell_count}, {item_count}) or "
            f"({item_count},){hint}"
        )
    row_count = 1 if table.ndim == 1 else table.shape[0]
    zeros, ones, row_indices = _get_cell_constants(cell_count)
    if isinstance(table, np.ndarray):
        columns, values, bounds = _ALL_ITEMS, table.ravel(), row_indices * item_count
        validate_counts(values)
        totals = np.add.reduce(table.reshape(row_count, item_count), axis=1)
    else:
        columns, values, bounds = _convert_to_csr(table, (row_count, item_count))
        validate_counts(values)
        totals = np.zeros(row_count)
        nonempty_rows = (bounds[:-1] != bounds[1:]).nonzero()[0]
        totals[nonempty_rows] = np.add.reduceat(values, bounds[nonempty_rows])
    validate_counts(totals)
    if row_count == cell_count:
        return Scores(columns, values, bounds[:-1], bounds[1:], totals, ones)
    return Scores(
        columns,
        values,
        zeros,
        bounds[1:2].repeat(cell_count),
        totals.repeat(cell_count),
        cell_shares,
    )


def append_prospects(scores: Scores, prediction: Any, prospects: Prospects) -> Scores:
    """Validate `prospects`, and append `worth` and `once_asked` to the values of `scores`."""
    if not isinstance(prospects, Prospects):
        raise PluginError(f"returned {quote_value(prospects)}, not an edgesim.Prospects")
    storage_format = getattr(prediction, "format", None) if sparse.issparse(prediction) else "dense"
    if storage_format != "dense" and not (
        storage_format == "csr" and prediction.has_canonical_format
    ):
        raise PluginError("needs a dense prediction, or a csr_array with sorted, distinct columns")
    parts = [np.asarray(part, float).ravel() for part in (prospects.worth, prospects.once_asked)]
    for part in parts:
        if len(part) != len(scores.values):
            raise PluginError(
                f"returned {len(part)} values, but the prediction has {len(scores.values)}"
            )
    values = np.concatenate([scores.values, *parts])
    validate_counts(values)
    validate_counts(np.array([prospects.newcomer], float))
    return scores._replace(values=values, prospect_offset=len(scores.values))


def validate_byte_price(byte_price: float) -> None:
    if not 0 <= byte_price < np.inf:
        raise PluginError(f"returned byte_price={byte_price}, not a finite number >= 0")


def validate_plan(plan: Plan, outlook: Outlook, item_count: int) -> Array:
    """Return `plan.fetch` as uint32 item indices, or raise `PluginError` for an invalid plan."""
    if not isinstance(plan, Plan):
        raise PluginError(f"returned {quote_value(plan)}, not an edgesim.Plan")
    if not 0 <= plan.newcomer_requests < np.inf:
        raise PluginError(
            f"returned newcomer_requests={plan.newcomer_requests}, not a finite number >= 0"
        )
    validate_byte_price(plan.byte_price)
    if not 0 <= plan.window <= 1:
        raise PluginError(f"returned window={plan.window}, not a fraction from 0 to 1")
    if not plan.ranks_misses and plan.fetch is (best := outlook.best):
        return best
    fetch = np.asarray(plan.fetch)
    if not fetch.size:
        return _NO_ITEMS
    if fetch.ndim != 1 or fetch.dtype.kind not in "iu":
        raise PluginError("returned a fetch that is not a list of item indices")
    sorted_items = np.sort(fetch)
    if outlook.video:
        outlook.video.describe_segments(fetch)  # It rejects an item that is not a segment.
    elif sorted_items[0] < 0 or sorted_items[-1] >= item_count:
        raise PluginError(f"planned an item outside the catalogue's indices 0 to {item_count - 1}")
    if (sorted_items[1:] == sorted_items[:-1]).any():
        raise PluginError("planned an item twice")
    if not plan.ranks_misses and outlook.weights(fetch).sum() > outlook.capacity:
        raise PluginError(f"planned more than the cache capacity of {outlook.capacity}")
    return fetch.astype(np.uint32)
