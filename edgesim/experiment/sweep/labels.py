"""The labels of a sweep's points in tables and messages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from edgesim.config import document

type PointLabel = int | float | str

DESIGN_KEY = "design"  # The designs are an axis of the sweep, whose values are their names.


def get_swept_values(scenario: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the values of each axis of the saved `scenario`, by key."""
    names = list(scenario.get("designs") or ())
    return ({DESIGN_KEY: names} if names else {}) | dict(scenario.get("sweep") or {})


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else document.dump_inline_yaml(value)


def build_labels(values: Sequence[Any]) -> list[PointLabel]:
    """Return the column entry for each value: a number if all are numbers, and otherwise text."""
    values = [document.to_serializable(value) for value in values]
    if all(type(value) in (int, float) for value in values):
        return list(values)
    texts = [_format_value(value) for value in values]
    text_counts = Counter(texts)  # Distinct Python objects can have the same text.
    return [f"{text} #{n}" if text_counts[text] > 1 else text for n, text in enumerate(texts, 1)]


def get_sweep_column(key: str, table: pd.DataFrame) -> str:
    """Return the column of the swept `key`, which is `sweep.KEY` if `table` uses that name too."""
    return f"sweep.{key}" if f"sweep.{key}" in table else key


def format_point(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {label}" for key, label in point.items())
