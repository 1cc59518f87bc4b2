"""Conversion of NumPy and pandas values in settings to the types that YAML yields."""

from collections.abc import Mapping
from typing import Any

lazy import numpy as np
lazy import pandas as pd


def convert_numpy(value: Any, *, keep_arrays: bool = False) -> Any:
    """Return `value` with NumPy scalars as Python scalars, and arrays and ranges as lists.

    Arrays in a plug-in's settings (a mapping with the key `use`) are kept, because a user's class
    may require them. `plugins.loader` converts those of built-in plug-ins.
    """
    if isinstance(value, Mapping):
        keep_arrays = keep_arrays or "use" in value
        return {
            convert_numpy(key): convert_numpy(item, keep_arrays=keep_arrays)
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(convert_numpy(item, keep_arrays=keep_arrays) for item in value)
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.generic):
        return _convert_scalar(value)
    array_types = range | np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    if isinstance(value, array_types) and not keep_arrays:
        return [convert_numpy(item) for item in value]
    return value


def _convert_scalar(value: np.generic) -> Any:
    if isinstance(value, np.timedelta64):  # `item` would return bare nanoseconds.
        return pd.Timedelta(value)
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.floating):  # `item` would turn float32(0.1) into 0.10000000149.
        return float(str(value))
    return value.item()
