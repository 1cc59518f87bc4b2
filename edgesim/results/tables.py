"""The result tables: their file names, and their rows at one sweep point.

`TABLES` defines which tables are collected, exposed as attributes, saved and loaded.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.metrics import (
    TOTAL_METRICS,
    compute_counter_metrics,
    compute_video_metrics,
    sum_counters,
)
from edgesim.common.units import SECOND
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.run_result import RunResult
from edgesim.kernel.counters import PERIOD, TOTALS
from edgesim.model import run_metrics
from edgesim.model.element_metrics import CACHE_COUNTERS, LINK_METRICS, describe_links
from edgesim.results import metric_means, records
from edgesim.results.costs import tables as cost_tables
from edgesim.results.table_parts import Columns, concatenate_parts, count_rows


def _build_per_run_table(
    point_result: PointResult, column_name: str, row_labels: Any, columns: Mapping[str, Any]
) -> Columns:
    """Return a table with a row per measured run and label; `column_name` has the labels."""
    index = pd.Index(row_labels).take(
        np.tile(np.arange(len(row_labels)), len(point_result.measured_runs))
    )
    labels = _build_run_labels(point_result.measured_runs, len(row_labels))
    columns = labels | {column_name: index} | dict(columns)
    if point_result.includes_partial_runs:
        is_partial = np.array([run.is_partial for run in point_result.measured_runs], bool)
        columns["partial"] = is_partial.repeat(len(row_labels))
    return columns


def _select_rows(columns: Columns, is_selected: Array) -> Columns:
    if is_selected.all():
        return columns
    return {name: values[is_selected] for name, values in columns.items()}


def _build_run_labels(runs: Sequence[RunResult], repeat_count: int) -> dict[str, Any]:
    policies = pd.Index([run.policy for run in runs], dtype="str")
    replications = np.array([run.replication for run in runs], np.int32)
    return {
        "policy": policies.repeat(repeat_count),
        "replication": replications.repeat(repeat_count),
    }


def _split_fields(records: Array) -> dict[str, Array]:
    return {name: np.array(records[name]) for name in records.dtype.names or ()}


def _expand_columns(columns: dict[str, Any], has_row: list[bool]) -> dict[str, Any]:
    """Return `columns` with a missing value for each run that they have no row for."""
    if all(has_row):
        return columns
    dtypes = {name: "Int64" for name in TOTAL_METRICS if name in columns}
    table = pd.DataFrame(columns, np.flatnonzero(has_row)).astype(dtypes)
    return {name: table[name].reindex(range(len(has_row))) for name in columns}


def _build_runs_table(whole_result: PointResult) -> Columns:
    point_result = whole_result.with_partial_runs
    runs, policies = (
        point_result.runs,
        {policy.name: policy for policy in point_result.experiment.policy_configs},
    )
    metrics: dict[str, Any] = compute_counter_metrics(sum_counters(point_result.totals, (1, 2)))
    for name in point_result.run_metric_names:
        metrics[name] = np.array([run.metrics[name] for run in point_result.measured_runs], float)
    metrics |= metric_means.compute_means(point_result, (1, 2))
    metrics = _expand_columns(metrics, [run.status == "ok" or run.is_partial for run in runs])
    costs = cost_tables.build_run_columns(whole_result)
    metrics |= _expand_columns(costs, [run.status == "ok" for run in runs])
    return (
        _build_run_labels(runs, 1)
        | {"status": [run.status for run in runs]}
        | metrics
        | {"seed_dependent": [run.is_seed_dependent for run in runs]}
        | {"placement": [policies[run.policy].placement_name for run in runs]}
        | {"bound": [policies[run.policy].bound for run in runs]}
        | {"partial": [run.is_partial for run in runs]}
        | {"overloaded_link": [run.overloaded_link for run in runs]}
        | {"overloaded_at_s": np.array([run.overloaded_at_s for run in runs], float)}
        | {"message": [run.message for run in runs]}
    )


def _build_cells_table(point_result: PointResult) -> Columns:
    metrics = compute_counter_metrics(sum_counters(point_result.totals, 1))
    metrics |= _split_fields(
        point_result.concatenate_field("backhaul_rates", run_metrics.BACKHAUL_RATES)
    )
    metrics |= metric_means.compute_means(point_result, 1)
    return _build_per_run_table(
        point_result, "cell", point_result.experiment.workload.cell_names, metrics
    )


def _build_groups_table(point_result: PointResult) -> Columns:
    metrics = compute_counter_metrics(
        sum_counters(point_result.concatenate_field("groups", TOTALS), ())
    )
    return _build_per_run_table(
        point_result,
        "group",
        pd.Index(list(point_result.experiment.workload.group_names), dtype="str"),
        metrics,
    )


def _build_links_table(point_result: PointResult) -> Columns:
    links = describe_links(point_result.experiment.topology, point_result.experiment.workload)
    has_radio_model = bool(point_result.experiment.scenario.network.radio.model)
    rates = [
        np.nan if has_radio_model and kind == "radio" else config.rate_bps
        for _, kind, config in links
    ]
    background = [
        config.background.share + config.background.bits_per_second / config.rate_bps
        for *_, config in links
    ]
    kinds, rates_bps, background_shares = (
        np.tile(values, len(point_result.measured_runs))
        for values in ([link.kind for link in links], rates, background)
    )
    columns = _split_fields(point_result.concatenate_field("links", LINK_METRICS))
    columns["utilisation"] = background_shares + (1 - background_shares) * columns["utilisation"]
    names = [link.name for link in links]
    return _build_per_run_table(
        point_result, "link", names, {"kind": kinds, "rate_bps": rates_bps} | columns
    )


def _build_caches_table(point_result: PointResult) -> Columns:
    """Return a row per run and cell, and per run and core node that has a cache at any time."""
    cells, nodes = (
        point_result.experiment.workload.cell_names,
        point_result.experiment.topology.core.names,
    )
    rows = point_result.concatenate_field("caches", CACHE_COUNTERS)
    tiers = np.tile(["cell"] * len(cells) + ["core"] * len(nodes), len(point_result.measured_runs))
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "tier": tiers,
            "capacity": rows["capacity"],
            "capacity_unit": np.where(rows["counts_items"], "items", "B"),
            "requests": rows["requests"],
            "hits": rows["hits"],
            "requested_bytes": rows["requested_bytes"],
            "hit_ratio": rows["hits"] / rows["requests"],
            "byte_hit_ratio": rows["hit_bytes"] / rows["requested_bytes"],
            "upstream_load": rows["upstream_bytes"] / rows["requested_bytes"],
        }
    table = _build_per_run_table(point_result, "cache", [*map(str, cells), *nodes], columns)
    is_cache = (tiers == "cell") | (rows["capacity"] > 0) | (rows["requests"] > 0)
    return _select_rows(table, is_cache)


def _build_sites_table(point_result: PointResult) -> pd.DataFrame:
    workload, topology = point_result.experiment.workload, point_result.experiment.topology
    positions = np.zeros((0, 2)) if workload.cells.positions is None else workload.cells.positions
    cells, nodes = workload.cell_names[: len(positions)], topology.cell_nodes[: len(positions)]
    columns = {"cell": cells, "x_m": positions[:, 0], "y_m": positions[:, 1]}
    return pd.DataFrame(columns | {"node": [topology.core.names[node] for node in nodes]})


def _build_event_cells_table(point_result: PointResult) -> pd.DataFrame:
    """Return the cells of each event that does not affect all, with groups and areas resolved."""
    workload, event_numbers, cell_names = point_result.experiment.workload, [], list[int | str]()
    for event_index, event in enumerate(point_result.experiment.topology.events):
        cells = workload.crowd_cells.get(event_index, event.cells)
        if len(cells) < len(workload.cell_names):
            event_numbers += [event_index + 1] * len(cells)
            cell_names += [workload.cell_names[cell] for cell in cells]
    return pd.DataFrame({"event": np.array(event_numbers, int), "cell": cell_names})


def _build_blocks_table(point_result: PointResult) -> Columns:
    block_indices = np.arange(point_result.totals.shape[1])
    columns = sum_counters(point_result.totals, 2) | metric_means.build_block_columns(point_result)
    columns |= cost_tables.build_block_columns(point_result)
    return _build_per_run_table(point_result, "block", block_indices, columns)


def _build_periods_table(point_result: PointResult) -> Columns:
    scenario, workload = point_result.experiment.scenario, point_result.experiment.workload
    period_indices = workload.get_period_indices(scenario.period)
    warmup_period_count = -(-scenario.warmup // scenario.period)
    cell_count, run_count = len(workload.cell_names), len(point_result.measured_runs)
    periods = period_indices.repeat(cell_count)
    cell_names = pd.Index(workload.cell_names).take(
        np.tile(np.arange(cell_count), len(period_indices) * run_count)
    )
    counters = _split_fields(point_result.concatenate_field("periods", PERIOD))
    columns = (
        {"cell": cell_names}
        | counters
        | compute_video_metrics(counters)
        | {"warmup": np.tile(periods < warmup_period_count, run_count)}
        | metric_means.build_period_columns(point_result, len(periods))
    )
    table = _build_per_run_table(point_result, "period", periods, columns)
    if not table["partial"].any():
        return table
    stops_s = np.array([run.overloaded_at_s for run in point_result.measured_runs], float)
    is_unreached = periods * (scenario.period / SECOND) > stops_s[:, None]
    return _select_rows(table, ~is_unreached.ravel())


def _build_latencies_table(point_result: PointResult) -> Columns:
    columns = {"latency_s": point_result.concatenate_field("latencies", float)}
    return _build_per_run_table(point_result, "quantile", run_metrics.LATENCY_QUANTILES, columns)


class TableSpec(NamedTuple):
    file_name: str
    # None for the summary, which is derived from other tables.
    build_rows: Callable[[PointResult], Columns | pd.DataFrame] | None
    has_partial_rows: bool = False  # Whether overloaded runs have rows, marked as `partial`.
    # False where the table is known to be empty, which saves building it for each point.
    may_have_rows: Callable[[PointResult], object] = lambda _point_result: True


def _has_costs(point_result: PointResult) -> bool:
    return bool(point_result.experiment.scenario.costs)


def _has_forecasts(point_result: PointResult) -> bool:
    return bool(point_result.forecasts.results)


TABLES = {
    "runs": TableSpec("runs.csv", _build_runs_table),
    "summary": TableSpec("summary.csv", None),
    "cells": TableSpec("cells.csv", _build_cells_table, has_partial_rows=True),
    "groups": TableSpec(
        "groups.csv",
        _build_groups_table,
        has_partial_rows=True,
        may_have_rows=lambda point_result: len(point_result.experiment.workload.group_names),
    ),
    "links": TableSpec("links.csv", _build_links_table, has_partial_rows=True),
    "caches": TableSpec("caches.csv", _build_caches_table, has_partial_rows=True),
    "costs": TableSpec("costs.csv", cost_tables.build_cost_table, may_have_rows=_has_costs),
    "link_forecast": TableSpec(
        "link_forecast.csv", cost_tables.build_link_forecast_table, may_have_rows=_has_costs
    ),
    "sites": TableSpec(
        "sites.csv",
        _build_sites_table,
        may_have_rows=lambda point_result: (
            point_result.experiment.workload.cells.positions is not None
        ),
    ),
    "event_cells": TableSpec(
        "event_cells.csv",
        _build_event_cells_table,
        may_have_rows=lambda point_result: point_result.experiment.topology.events,
    ),
    "blocks": TableSpec("blocks.csv", _build_blocks_table),
    "periods": TableSpec("periods.parquet", _build_periods_table, has_partial_rows=True),
    "latencies": TableSpec("latencies.parquet", _build_latencies_table, has_partial_rows=True),
    "records": TableSpec(
        records.RECORDS_FILE, records.build_point_records, may_have_rows=records.has_records
    ),
    "forecasts": TableSpec(
        "forecasts.csv",
        lambda point_result: point_result.forecasts.build_score_table(),
        may_have_rows=_has_forecasts,
    ),
    "predictions": TableSpec(
        "predictions.parquet",
        lambda point_result: point_result.forecasts.build_prediction_table(),
        may_have_rows=_has_forecasts,
    ),
}


def build_table(name: str, point_results: Sequence[PointResult]) -> pd.DataFrame:
    """Return the table `name` for all sweep points, with a leading column for each swept key."""
    build_rows = TABLES[name].build_rows
    assert build_rows
    if TABLES[name].has_partial_rows:
        point_results = [point_result.with_partial_runs for point_result in point_results]
    parts = [
        # The first point's part gives an empty table its columns.
        build_rows(point_result) if not index or TABLES[name].may_have_rows(point_result) else {}
        for index, point_result in enumerate(point_results)
    ]
    table = concatenate_parts(parts)
    if (
        len(table) and "cell" in table and table["cell"].dtype == object
    ):  # Mixed integers and strings.
        table["cell"] = table["cell"].astype("str")
    columns = {
        f"sweep.{key}" if key in table else key: pd.Index(
            [point_result.labels[key] for point_result in point_results]
        ).repeat([count_rows(part) for part in parts])
        for key in point_results[0].labels
    }
    return pd.concat([pd.DataFrame(columns), table], axis="columns") if columns else table
