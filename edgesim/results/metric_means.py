"""The means of a scenario's `metrics` over periods and cells, for each result table."""

import math

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.metrics import SAMPLE_COUNT_SUFFIX
from edgesim.experiment.point_result import PointResult


def _get_names(point_result: PointResult) -> list[str]:
    return [entry.column_name for entry in point_result.experiment.scenario.metrics]


def divide_sums(sums: Array, counts: Array) -> Array:
    """Return `sums` over `counts`, which is NaN where the count is 0."""
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / counts)


def sum_by_block(point_result: PointResult) -> dict[str, tuple[Array, Array]]:
    """Return each metric's sums and sample counts, indexed by measured run, block and cell.

    A period belongs to the block in which it starts.
    """
    if not (names := _get_names(point_result)):
        return {}
    period_ns, workload = point_result.experiment.scenario.period, point_result.experiment.workload
    period_starts_ns = workload.get_period_indices(period_ns).astype(np.int64) * period_ns
    boundaries = period_starts_ns.searchsorted(np.array(workload.block_starts_ns[1:], np.int64))
    shape = len(names), *point_result.totals.shape
    sums, counts = np.zeros(shape), np.zeros(shape, np.int64)
    for run_index, run in enumerate(point_result.measured_runs):
        blocks = np.split(run.metric_values, boundaries, 1) if run.metric_values.size else []
        for block_index, values in enumerate(blocks):
            sums[:, run_index, block_index] = np.nansum(values, 1)
            counts[:, run_index, block_index] = (~np.isnan(values)).sum(1)
    return dict(zip(names, zip(sums, counts, strict=True), strict=True))


def compute_means(point_result: PointResult, axis: int | tuple[int, ...]) -> dict[str, Array]:
    """Return each metric's flattened means along `axis` of measured run × block × cell."""
    return {
        name: divide_sums(sums.sum(axis), counts.sum(axis)).ravel()
        for name, (sums, counts) in sum_by_block(point_result).items()
    }


def build_block_columns(point_result: PointResult) -> dict[str, Array]:
    """Return each metric's means and sample counts, with a row per measured run and block."""
    columns = {}
    for name, (sums, counts) in sum_by_block(point_result).items():
        columns[name] = divide_sums(sums.sum(2), counts.sum(2)).ravel()
        columns[name + SAMPLE_COUNT_SUFFIX] = counts.sum(2).ravel()
    return columns


def build_period_columns(point_result: PointResult, rows_per_run: int) -> dict[str, Array]:
    """Return each metric's values, with a row per measured run, period and cell."""
    names, runs = _get_names(point_result), point_result.measured_runs
    values = np.full((len(names), len(runs), rows_per_run), math.nan)
    for run_index, run in enumerate(runs):
        if run.metric_values.size:
            values[:, run_index] = run.metric_values.reshape(len(names), -1)
    return {name: rows.ravel() for name, rows in zip(names, values, strict=True)}
