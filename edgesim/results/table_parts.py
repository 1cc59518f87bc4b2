"""Joins the rows of many sweep points without a DataFrame for each, which takes milliseconds."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

type Columns = dict[str, Any]  # Each is a list, an array, an Index or a Series.
type Part = Columns | pd.DataFrame


def count_rows(part: Part) -> int:
    return len(part) if isinstance(part, pd.DataFrame) else len(next(iter(part.values()), ()))


def _get_layout(part: Part) -> object:
    """Return a value that is equal for parts whose columns can be concatenated directly."""
    if isinstance(part, pd.DataFrame) or any(isinstance(each, pd.Series) for each in part.values()):
        return id(part)
    return [(name, type(values), getattr(values, "dtype", None)) for name, values in part.items()]


def _concatenate_values(first: Any, *others: Any) -> Any:
    if isinstance(first, pd.Index):
        return first.append(list(others))
    if isinstance(first, list):
        return list(itertools.chain(first, *others))
    return np.concatenate([first, *others])


def _build_frame(parts: Sequence[Any]) -> pd.DataFrame:
    if len(parts) == 1:
        return pd.DataFrame(parts[0], copy=False)
    columns = {name: _concatenate_values(*(part[name] for part in parts)) for name in parts[0]}
    return pd.DataFrame(columns, copy=False)


def concatenate_parts(parts: Sequence[Part]) -> pd.DataFrame:
    """Return the rows of all `parts`. If there are none, the first part gives the columns."""
    nonempty_parts = [part for part in parts if count_rows(part)] or parts[:1]
    frames = [
        _build_frame(list(group)) for _, group in itertools.groupby(nonempty_parts, _get_layout)
    ]
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
