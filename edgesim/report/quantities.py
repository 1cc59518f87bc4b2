"""The magnitudes and the numeric order of swept values, such as "200 MB" and "1 GB"."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import pandas as pd

from edgesim.common import units
from edgesim.experiment.sweep.labels import PointLabel

type _QuantityParser = Callable[[object], tuple[float, str]]  # Returns a magnitude and its unit.


def _parse_share(value: object) -> float:
    text = str(value).strip()
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _parse_date(value: object) -> float:
    return pd.to_datetime(str(value), format="ISO8601", utc=True).timestamp()


def _wrap_scalar_parser(parse: Callable[[object], float]) -> _QuantityParser:
    return lambda value: (parse(value), "")


_PARSERS: list[_QuantityParser] = [
    _wrap_scalar_parser(lambda value: float(str(value))),
    units.parse_capacity,
    *map(
        _wrap_scalar_parser,
        (
            *(_parse_share, units.parse_size, units.parse_duration, units.parse_bit_rate),
            *(units.parse_request_rate, units.parse_coordinate, units.parse_speed),
            *(units.parse_frequency, units.parse_power, units.parse_decibels),
            *(units.parse_time_of_day, _parse_date),
        ),
    ),
]


def _parse_quantities(labels: Sequence[PointLabel]) -> dict[PointLabel, tuple[float, str]]:
    """Return the magnitude and unit by label, from the first parser that accepts the most."""
    best: dict[PointLabel, tuple[float, str]] = {}
    for parse in _PARSERS:
        quantities = {}
        for label in labels if len(best) < len(labels) else ():
            with suppress(ValueError):
                if not math.isnan((quantity := parse(label))[0]):
                    quantities[label] = quantity
        best = max(best, quantities, key=len)
    return best


def parse_magnitudes(labels: Sequence[PointLabel]) -> dict[PointLabel, float] | None:
    """Return each label's magnitude if all are distinct, finite quantities of one dimension."""
    quantities = _parse_quantities(labels)
    magnitudes = {label: float(magnitude) for label, (magnitude, _) in quantities.items()}
    is_numeric = (
        len({unit for magnitude, unit in quantities.values() if magnitude}) <= 1
        and len(set(magnitudes.values())) == len(labels)
        and all(map(math.isfinite, magnitudes.values()))
    )
    return magnitudes if is_numeric else None


def sort_labels(labels: Iterable[PointLabel]) -> list[PointLabel]:
    """Return the distinct `labels`: quantities ascending within each dimension, then the others."""
    distinct = list(dict.fromkeys(labels))
    if not (quantities := _parse_quantities(distinct)):
        return distinct
    unit_order = list(dict.fromkeys(unit for magnitude, unit in quantities.values() if magnitude))

    def get_sort_key(label: PointLabel) -> tuple[int, float]:
        magnitude, unit = quantities[label]
        return unit_order.index(unit) if magnitude else 0, magnitude

    others = (label for label in distinct if label not in quantities)
    return [*sorted(quantities, key=get_sort_key), *sort_labels(others)]


def sort_rows(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return `table` stably sorted by the labels in the columns `keys`, as by `sort_labels`."""

    def rank_labels(labels: pd.Series) -> pd.Series:
        return labels.map({label: rank for rank, label in enumerate(sort_labels(labels))})

    return table.sort_values(list(keys), key=rank_labels, kind="stable")
