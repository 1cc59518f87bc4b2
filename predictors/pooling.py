"""The `pooling` setting: the weight of all cells' requests in one cell's prediction."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from edgesim.common.errors import ErrorCode, InputError

type Pooling = Literal["pooled", "all", "cell", "per-cell"] | Annotated[float, Field(ge=0, le=1)]

_NAMED_WEIGHTS = {"pooled": 1.0, "all": 1.0, "cell": 0.0, "per-cell": 0.0}
_MAX_DENSE_PAIRS = 100_000_000


def resolve_pooling_weight(pooling: Pooling) -> float:
    """Return the weight of all cells' requests, from 0 to 1."""
    return _NAMED_WEIGHTS[pooling] if isinstance(pooling, str) else pooling


def validate_dense_size(subject: str, cell_count: int, item_count: int) -> None:
    """Raise InputError if a dense cells × items array, which `subject` needs, is too large."""
    if cell_count * item_count > _MAX_DENSE_PAIRS:
        raise InputError(
            f"{subject} is limited to {_MAX_DENSE_PAIRS:,} cells × items, and the run has "
            f"{cell_count:,} cells × {item_count:,} items. Use fewer cells or items",
            ErrorCode.LIMIT_EXCEEDED,
        )


def apply_pooling(cell_counts: Any, weight: float) -> Any:
    """Return (1 − weight)·n_ci + weight·n_c·p_i for the sparse array `cell_counts`.

    n_ci is the count of item i in cell c, n_c the total of cell c, and p_i the share of item i
    over all cells. Each row keeps its total. The result is dense unless `weight` is 0.
    """
    if not weight or not cell_counts.nnz:
        return cell_counts
    validate_dense_size("pooling between 0 ('cell') and 1 ('pooled')", *cell_counts.shape)
    totals = cell_counts.sum(axis=0)
    pooled = np.outer(cell_counts.sum(axis=1), totals * (weight / totals.sum()))
    return (1 - weight) * cell_counts + pooled
