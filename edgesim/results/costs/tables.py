"""The rows of costs.csv and link_forecast.csv, and the cost columns of runs.csv and blocks.csv."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.metrics import COST_METRICS, SAMPLE_COUNT_SUFFIX
from edgesim.config.costs import CostsConfig
from edgesim.experiment.point_result import PointResult
from edgesim.results.costs.evaluation import TOTAL_KIND, PolicyCosts, evaluate_costs
from edgesim.results.costs.pricing import compute_threshold_months
from edgesim.results.costs.usage import NetworkUsage

NO_CACHE_PREFIX = "no_cache_"
_COST_COLUMNS = ["policy", "metric", "kind", "year", "mean", "low", "high"]
_FORECAST_COLUMNS = ["load_bps", "threshold_month", "threshold_month_low", "threshold_month_high"]
_LINK_COLUMNS = [
    *("policy", "link", "kind", "rate_bps", *_FORECAST_COLUMNS),
    *(NO_CACHE_PREFIX + name for name in _FORECAST_COLUMNS),
]


def _sum_by_year(payments: Array) -> Array:
    """Return sample × year. Year 0 is the initial purchase."""
    return np.asarray(np.add.reduceat(payments, [0, *range(1, payments.shape[1], 12)], axis=1))


def _generate_cost_rows(costs: PolicyCosts) -> Iterator[tuple[Any, ...]]:
    """Yield the values of `_COST_COLUMNS` after the first."""
    compute_interval = costs.layout.compute_interval
    for kind in costs.kinds:
        yield "net_present_value", kind, None, *compute_interval(costs.compute_savings(kind).sum(1))
    yield "payback_months", TOTAL_KIND, None, *costs.compute_payback_months()
    for prefix in ("", NO_CACHE_PREFIX):
        payments = {kind: costs.get_payments(kind, no_cache=bool(prefix)) for kind in costs.kinds}
        for kind, values in payments.items():
            present_values = costs.discount_payments(values).sum(1)
            yield f"{prefix}cost", kind, None, *compute_interval(present_values, 0)
        for kind, values in payments.items():
            for year, interval in enumerate(
                np.transpose(compute_interval(_sum_by_year(values), 0))
            ):
                yield f"{prefix}yearly_cost", kind, year, *interval


def build_cost_table(point_result: PointResult) -> pd.DataFrame:
    rows = [
        (costs.policy, *row)
        for costs in evaluate_costs(point_result)
        for row in _generate_cost_rows(costs)
    ]
    dtypes: dict[str, Any] = {"year": "Int64", "mean": float, "low": float, "high": float}
    return pd.DataFrame(rows, columns=_COST_COLUMNS).astype(dtypes)


def _forecast_links(usage: NetworkUsage, costs: CostsConfig) -> pd.DataFrame:
    """Return `_FORECAST_COLUMNS` by link name."""
    loads = usage.layout.compute_interval(usage.loads_bps, 0)
    months = (
        compute_threshold_months(loads_bps, usage.rates_bps, costs)
        for loads_bps in (loads.mean, loads.high, loads.low)
    )
    columns = dict(zip(_FORECAST_COLUMNS, [loads.mean, *months], strict=True))
    return pd.DataFrame(columns, pd.Index([link.name for link in usage.links], name="link"))


def build_link_forecast_table(point_result: PointResult) -> pd.DataFrame:
    parts = []
    for costs in evaluate_costs(point_result):
        usage = costs.cached.usage
        table = _forecast_links(usage, costs.costs).assign(
            policy=costs.policy, kind=[link.kind for link in usage.links], rate_bps=usage.rates_bps
        )
        if costs.no_cache:
            no_cache_table = _forecast_links(costs.no_cache.usage, costs.costs)
            table = table.join(no_cache_table.add_prefix(NO_CACHE_PREFIX))
        parts.append(table.reset_index())
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    return table.reindex(columns=_LINK_COLUMNS)


def _collect_samples(point_result: PointResult) -> dict[str, list[tuple[float, Array]]]:
    """Return each metric's value, and its blocks' values on a trace, for each successful run."""
    if not point_result.cost_basis:
        return {}
    metrics = {costs.policy: costs.compute_metrics() for costs in evaluate_costs(point_result)}
    run_count = point_result.experiment.replication_count
    return {
        name: [
            (metrics[run.policy][name][run.replication], metrics[run.policy][name][run_count:])
            if run.policy in metrics
            else (math.nan, np.zeros(0))
            for run in point_result.successful_runs
        ]
        for name in COST_METRICS
    }


def build_run_columns(point_result: PointResult) -> dict[str, Array]:
    """Return `COST_METRICS` for each successful run, if the scenario has `costs`."""
    samples = _collect_samples(point_result)
    return {name: np.array([value for value, _ in runs], float) for name, runs in samples.items()}


def build_block_columns(point_result: PointResult) -> dict[str, Array]:
    """Return each block's estimate of `COST_METRICS`, with a row per successful run and block."""
    block_count, columns = point_result.totals.shape[1], {}
    for name, runs in _collect_samples(point_result).items():
        rows = [blocks if len(blocks) else np.full(block_count, value) for value, blocks in runs]
        columns[name] = np.array(rows, float).ravel()
        columns[name + SAMPLE_COUNT_SUFFIX] = np.isfinite(columns[name]).astype(int)
    return columns
