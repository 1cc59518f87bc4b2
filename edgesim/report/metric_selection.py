"""The metrics, policies and sweep points that a user selects for a figure or a table."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.metrics import (
    COST_METRICS,
    METRICS,
    VIDEO_METRICS,
    Metric,
    Unit,
    suggest_metric,
)
from edgesim.report.sweep_view import PointView, SweepView
from edgesim.results.forecast_data import ForecastData
from edgesim.results.loader import load_results
from edgesim.results.run_data import RunData
from edgesim.results.summary import compute_half_width

type ResultsSource = RunData | ForecastData | str | os.PathLike[str]
type Names = str | Iterable[str] | None

# The load that each hit ratio is shown with.
LOAD_METRICS = {
    "hit_ratio": "backhaul_load",
    "byte_hit_ratio": "backhaul_load",
    "delayed_hit_ratio": "backhaul_load",
    "neighbour_hit_ratio": "backhaul_load",
    "network_hit_ratio": "origin_load",
}
_FORECAST_METRICS = {
    "nrmse_mean": Metric(None, Unit.RATIO, "RMSE / mean load"),
    "nrmse_range": Metric(None, Unit.RATIO, "RMSE / range"),
}


class Estimate(NamedTuple):
    """A mean and the limits of its 95% confidence interval. Each is NaN if it is undefined."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan


def get_estimate(point: PointView, policy: str, metric: str) -> Estimate:
    row = point.summary.rows.get((policy, metric))
    return Estimate(row.mean, row.low, row.high) if row else Estimate()


def resolve_results(source: ResultsSource) -> RunData | ForecastData:
    """Return `source`, or the results that are saved in it if it is a path."""
    if isinstance(source, str | os.PathLike):
        return load_results(source, None)
    if not isinstance(source, RunData | ForecastData):
        raise InputError(
            f"results has the type {type(source).__name__}. Pass what edgesim.run or edgesim.load "
            "returned, or an output directory, and select rows with policies= and at=.",
            ErrorCode.INVALID_VALUE,
            key="results",
        )
    return source


def list_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else [*dict.fromkeys(() if names is None else names)]


class MetricSelection:
    """Validated metrics and series. A series is a policy, or a forecaster under forecast errors.

    Attributes:
        points: The sweep points that have the swept values `at`.
        metrics: The requested metrics, and each hit ratio's load if `with_load` is true.
        series: The requested names, or else all in the scenario's order.
    """

    def __init__(
        self,
        sweep: SweepView,
        metrics: Sequence[str],
        series: Sequence[str],
        at: Mapping[str, object],
        *,
        with_load: bool,
    ) -> None:
        self.sweep, self.points = sweep, sweep.select_points(at)
        policy_metrics = [
            *METRICS,
            *(VIDEO_METRICS if sweep.results.has_video else ()),
            *sweep.added_metrics,
            *(COST_METRICS if sweep.results.has_costs else ()),
        ]
        choices = [*policy_metrics, *_FORECAST_METRICS]
        for metric in metrics:
            if metric not in choices:
                raise InputError(
                    f"unknown metric {quote_value(metric)}. {suggest_metric(str(metric), choices)}",
                    ErrorCode.UNKNOWN_NAME,
                    key="metrics",
                )
        errors = [metric for metric in metrics if metric not in policy_metrics]
        if 0 < len(errors) < len(metrics):
            raise InputError(
                f"{errors[0]} compares forecasters, and other selected metrics compare policies. "
                "Select them separately.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="metrics",
            )
        self.has_forecasters = bool(errors)
        loads = [LOAD_METRICS[name] for name in metrics if with_load and name in LOAD_METRICS]
        self.metrics = list_names([*metrics, *loads])
        self.series = self._validate_series(series)

    def _list_all_series(self) -> list[str]:
        results = self.sweep.results
        if not self.has_forecasters:
            return list_names(name for point in self.points for name in point.summary.policies)
        return list_names([*results.forecasts.get("model", ()), *results.forecast_problems])

    def _validate_series(self, names: Sequence[str]) -> list[str]:
        choices = self._list_all_series()
        noun = "forecaster" if self.has_forecasters else "policy"
        if not choices:
            raise InputError(
                f"{self.metrics[0]} is a forecast error, and the scenario has no forecasters.",
                ErrorCode.INSUFFICIENT_DATA,
                key="metrics",
            )
        for name in names:
            if name not in choices:
                raise InputError(
                    f"unknown {noun} {quote_value(name)}. {suggest_choice(name, choices)}",
                    ErrorCode.UNKNOWN_NAME,
                    key="policies",
                )
        return list(names) or choices

    def describe_metric(self, metric: str) -> Metric:
        return (_FORECAST_METRICS if self.has_forecasters else METRICS)[metric]

    def get_status(self, point: PointView, name: str) -> str:
        """Return the status of the series `name` at `point`, or "" if it is not run there."""
        if self.has_forecasters:
            return "failed" if name in self.sweep.results.forecast_problems else "ok"
        return point.summary.get_status(name) if name in point.summary.policies else ""

    def get_estimate(self, point: PointView, name: str, metric: str) -> Estimate:
        if not self.has_forecasters:
            return get_estimate(point, name, metric)
        scores = point.results.forecasts
        if scores.empty or self.get_status(point, name) != "ok":
            return Estimate()
        means = scores[scores["model"] == name].groupby("replication")[metric].mean()
        mean = float(means.mean())
        margin = compute_half_width(means.to_numpy()) if len(means) > 1 else math.nan
        return Estimate(mean, max(mean - margin, 0), mean + margin)
