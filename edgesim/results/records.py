"""The table of the values that plug-ins recorded."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from edgesim.experiment.point_result import PointResult

RECORDS_FILE = "records.parquet"
_DTYPES: dict[str, Any] = {
    "policy": "str",
    "replication": "int32",
    "plugin": "str",
    "cache": "str",
    "name": "str",
    "step": "int64",
    "time": "float64",
    "value": "float64",
}

# A policy or forecaster, a replication, and the `series_indices` and `rows` of its `RunScope`.
type RunRecords = tuple[str, int, Iterable[Sequence[Any]], Any]


def build_records_table(
    runs: Iterable[RunRecords], cache_names: Sequence[Any] = ()
) -> pd.DataFrame:
    """Return a row for each value of `runs`, in the order of recording within each run."""
    parts = [pd.DataFrame(columns=list(_DTYPES)).astype(_DTYPES)]
    for policy, replication, series, rows in runs:
        if len(rows):
            series_indices, times_s, values = np.reshape(rows, (-1, 3)).T
            labels = pd.DataFrame(
                [
                    (role, "" if cache_index < 0 else str(cache_names[cache_index]), name)
                    for role, cache_index, name in series
                ],
                columns=["plugin", "cache", "name"],
            ).take(series_indices.astype(int))
            steps = labels.groupby(level=0).cumcount().to_numpy()
            table = labels.assign(
                policy=policy, replication=replication, step=steps, time=times_s, value=values
            )
            parts.append(table[list(_DTYPES)].astype(_DTYPES))
    return pd.concat(parts, ignore_index=True)


def has_records(point_result: PointResult) -> bool:
    return any(len(run.record_rows) for run in point_result.runs) or any(
        len(forecast.record_rows) for forecast in point_result.forecasts.results.values()
    )


def build_point_records(point_result: PointResult) -> pd.DataFrame:
    """Return the records of one sweep point's runs, finished or not, and of its forecasters."""
    experiment = point_result.experiment
    runs: list[RunRecords] = [
        (run.policy, run.replication, run.record_series, run.record_rows)
        for run in point_result.runs
    ]
    runs += [
        (name, replication, result.record_series, result.record_rows)
        for (name, replication), result in point_result.forecasts.results.items()
    ]
    cache_names = [*experiment.workload.cell_names, *experiment.topology.core.names]
    return build_records_table(runs, cache_names)
