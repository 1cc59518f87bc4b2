"""Results split by sweep point. Results without a sweep have a single point."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import pandas as pd

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.metrics import METRICS, Direction, validate_objective
from edgesim.config import document
from edgesim.experiment.sweep.labels import (
    DESIGN_KEY,
    PointLabel,
    build_labels,
    format_point,
    get_sweep_column,
    get_swept_values,
)
from edgesim.report.quantities import sort_labels, sort_rows
from edgesim.report.summary_index import CELL_METRICS, NETWORK_METRICS, SummaryIndex
from edgesim.results.run_data import RunData
from edgesim.results.tables import TABLES

# The top-level scenario keys whose swept values the report needs at each point.
_REPORTED_SECTIONS = (
    *("duration", "warmup", "period", "events", "network", "workload", "forecast", "costs"),
    "video",
)
_PLACEMENT_KEY_PATTERN = re.compile(r"policies(\.[^.]+|\..+\.(use|placement))?")


def _normalise_value(value: object) -> object:
    """Return `value` without spaces, and as a float if it is a number."""
    text = str(value).replace(" ", "")
    try:
        return float(text)
    except ValueError:
        return text


def _find_absolute_paths(value: object) -> list[PurePath]:
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [path for child in children for path in _find_absolute_paths(child)]
    return [PurePath(value)] if isinstance(value, str) and PurePath(value).is_absolute() else []


def _build_display_names(values: Mapping[PointLabel, object]) -> dict[PointLabel, str]:
    """Return each label without its paths' common directory, since reports are shared."""
    directories = [path.parent for path in _find_absolute_paths(list(values.values()))]
    prefix = os.path.join(os.path.commonpath(directories), "") if directories else ""
    prefix_pattern = re.compile(rf"(?<![^\s'\"\[]){re.escape(prefix)}")
    return {label: prefix_pattern.sub("", str(label)) for label in sort_labels(values)}


class SweepView:
    """The sweep points of `results`, and the metrics that all of them are reported by.

    A label is the content of a swept key's column in the result tables.

    Attributes:
        keys: The swept dotted keys.
        raw_values: For each key, the value in the scenario by label.
        display_names: For each key, the text that the report shows by label, in numeric order.
        points: The points, in that order. The last key varies fastest.
    """

    def __init__(self, results: RunData) -> None:
        self.results, self.keys = results, list[str](results.swept_keys)
        self.raw_values = {
            key: dict(zip(build_labels(values), values, strict=True))
            for key, values in get_swept_values(results.scenario).items()
        }
        self.display_names: dict[str, dict[PointLabel, str]] = {
            key: _build_display_names(values) for key, values in self.raw_values.items()
        }
        self._indexed_tables: dict[str, tuple[pd.DataFrame, Any]] = {}  # With each point's rows.
        distinct_rows = sort_rows(results.runs[self.keys].drop_duplicates(), self.keys)
        rows = distinct_rows.to_dict("records") if self.keys else [{}]
        self.points = [PointView(self, {str(key): row[key] for key in row}) for row in rows]

    @cached_property
    def core_metrics(self) -> tuple[str, ...]:
        """The metrics that show what caches in the core save. Empty without such caches."""
        summaries = [point.summary for point in self.points if point.summary.has_core_caches]
        if any(summary.get_mean(summary.finished[0], "origin_load") >= 0 for summary in summaries):
            return NETWORK_METRICS
        return ("origin_bytes",) if summaries else ()  # Version 0.2.0 has no network metrics.

    @cached_property
    def _has_core_only_point(self) -> bool:
        return any(point.summary.has_only_core_caches for point in self.points)

    @cached_property
    def primary_metrics(self) -> tuple[str, str]:
        """The hit ratio and the load that tables and charts show first."""
        is_network_wide = self._has_core_only_point and self.core_metrics == NETWORK_METRICS
        return NETWORK_METRICS if is_network_wide else CELL_METRICS

    @cached_property
    def added_metrics(self) -> dict[str, Direction]:
        """The direction of each column that the scenario's `metrics` adds, by name."""
        return self.results.added_metrics

    def get_direction(self, metric: str) -> Direction:
        return self.added_metrics.get(metric, METRICS[metric].direction)

    @cached_property
    def objective(self) -> str:
        """The metric that ranks the policies at every point."""
        has_costs, has_video = self.results.has_costs, self.results.has_video
        if objective := self.results.scenario.get("objective"):
            return validate_objective(
                str(objective), self.added_metrics, has_costs=has_costs, has_video=has_video
            )
        if has_costs:
            return "cost"
        if has_video and all(
            point.summary.has_nonzero("playbacks")
            for point in self.points
            if point.summary.finished
        ):
            return "qoe_score"
        compares_tiers = self._has_core_only_point or (
            DESIGN_KEY in self.keys and self.core_metrics
        )
        return self.core_metrics[0] if compares_tiers else "hit_ratio"

    def select_rows(self, table_name: str, point_labels: Mapping[str, PointLabel]) -> pd.DataFrame:
        """Return one point's rows of a table, without the swept keys' columns."""
        if table_name not in self._indexed_tables:
            table = self.results.get_table(table_name)
            if table.empty:
                return table
            columns = [get_sweep_column(key, table) for key in self.keys]
            row_indices = table.groupby(columns, sort=False).indices
            self._indexed_tables[table_name] = table.drop(columns=columns), row_indices
        table, row_indices = self._indexed_tables[table_name]
        group = tuple(point_labels.values())
        rows = table.take(row_indices.get(group if len(group) > 1 else group[0], []))
        rows.index = pd.RangeIndex(len(rows))
        return rows

    def validate_key(self, key: str) -> str:
        """Return `key`, or raise `InputError` if it is not swept."""
        if key not in self.keys:
            hint = suggest_choice(key, self.keys) if self.keys else "These results have no sweep."
            raise InputError(
                f"{quote_value(key)} is not a swept key. {hint}", ErrorCode.UNKNOWN_KEY, key=key
            )
        return key

    def _find_label(self, key: str, value: object) -> PointLabel:
        names = self.display_names[self.validate_key(key)]
        for label, name in names.items():
            if _normalise_value(value) in (_normalise_value(label), _normalise_value(name)):
                return label
        hint = suggest_choice(value, names.values())
        raise InputError(
            f"{quote_value(value)} is not a swept value of {key}. {hint}",
            ErrorCode.UNKNOWN_NAME,
            key=key,
        )

    def select_points(self, at: Mapping[str, object]) -> list[PointView]:
        """Return the points with the swept values `at`."""
        required = {key: self._find_label(key, value) for key, value in at.items()}
        return [point for point in self.points if required.items() <= point.labels.items()]

    def select_point(self, at: Mapping[str, object]) -> PointView:
        """Return the point to show in detail, among those with the swept values `at`.

        It has the most finished policies, and then is nearest to the centre of the grid.
        """
        centre_offsets = {
            (key, label): abs(index - (len(names) - 1) / 2)
            for key, names in self.display_names.items()
            for index, label in enumerate(names)
        }

        def get_sort_key(point: PointView) -> tuple[int, float]:
            distance = sum(centre_offsets[pair] for pair in point.labels.items())
            return -len(point.summary.finished), distance

        return min(self.select_points(at), key=get_sort_key)

    def replace_labels(self, text: str) -> str:
        """Return `text` with each label replaced by its display name."""
        for names in self.display_names.values():
            for label, name in names.items():
                text = text if name == str(label) else text.replace(str(label), name)
        return text

    def format_labels(self, point_labels: Mapping[str, PointLabel]) -> str:
        """Return, for example, "network.cache = 5%, seed = 1"."""
        return format_point(
            {key: self.display_names[key][label] for key, label in point_labels.items()}
        )


@dataclass(eq=False)
class PointView:
    """One point of `sweep`, with the label of each swept key in `labels`."""

    sweep: SweepView
    labels: dict[str, PointLabel]

    @property
    def description(self) -> str:
        return self.sweep.format_labels(self.labels)

    @property
    def display_names(self) -> list[str]:
        return [self.sweep.display_names[key][label] for key, label in self.labels.items()]

    def _build_scenario(self) -> dict[str, Any]:
        """Return the saved scenario with this point's values in `_REPORTED_SECTIONS`."""
        scenario: dict[str, Any] = self.sweep.results.scenario | {"sweep": {}, "designs": {}}
        changes = {key: self.sweep.raw_values[key][label] for key, label in self.labels.items()}
        if DESIGN_KEY in changes:
            changes |= self.sweep.results.scenario["designs"][changes.pop(DESIGN_KEY)]
        for key in sorted(changes, key=lambda key: key.count(".")):
            if (section := key.partition(".")[0]) in _REPORTED_SECTIONS:
                section_copy = document.copy_document({section: scenario[section]})
                document.set_key(section_copy, key, document.copy_document(changes[key]))
                scenario |= section_copy
        if any(_PLACEMENT_KEY_PATTERN.fullmatch(key) for key in changes):
            # The saved scenario has only the first point's placements.
            entries = scenario["policies"] or ()
            scenario["policies"] = [entry and entry | {"placement": None} for entry in entries]
        if "duration" in self.labels and scenario["duration"]:
            duration_s = units.seconds(scenario["duration"])
            scenario["provenance"] = scenario["provenance"] | {"simulated_s": duration_s}
        return scenario

    @cached_property
    def results(self) -> RunData:
        """The results as if this point had been run without a sweep."""
        all_results = self.sweep.results
        if not self.labels:
            return all_results
        tables = {name: partial(self.sweep.select_rows, name, self.labels) for name in TABLES}
        scenario = self._build_scenario()
        return RunData.from_tables(tables, scenario, (), all_results.forecast_problems)

    @cached_property
    def summary(self) -> SummaryIndex:
        return SummaryIndex(self.results)
