"""The `periods` table of one sweep point as dense arrays."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.metrics import METRICS, Ratio
from edgesim.config.initial_span import is_date
from edgesim.report.event_recovery.disturbance import TOLERANCES
from edgesim.report.event_recovery.event_scopes import CellSet, build_event_scopes
from edgesim.report.event_recovery.seasonal_baseline import FloatArray
from edgesim.report.sweep_view import PointView

_MAX_PERIODS = 100_000
_COUNTERS = ["requests", "hits", "backhaul_bytes", "requested_bytes", "latency_s", "failed"]


def get_ratio_counters(
    counters: Mapping[str, FloatArray], metric: str
) -> tuple[FloatArray, FloatArray]:
    """Return the numerator and the denominator of the ratio `metric` from `counters`."""
    ratio = METRICS[metric].value
    assert isinstance(ratio, Ratio)
    return counters[ratio.numerator], counters[ratio.denominator]


class Timeline:
    """The events of `point`, and the per-period counters of its finished policies.

    Attributes:
        metrics: The metrics of `TOLERANCES` that the counters define.
    """

    def __init__(self, point: PointView) -> None:
        scenario = point.results.scenario
        self.period_ns = units.parse_duration(scenario["period"])
        self.events = build_event_scopes(point.results)
        self.policies = point.summary.finished
        self._table = table = point.results.periods
        if is_date(scenario["warmup"]):
            last_period = np.max(table["period"][table["warmup"]].to_numpy(), initial=-1)
            self.warmup_ns = int(last_period + 1) * self.period_ns
        else:
            self.warmup_ns = units.parse_duration(scenario["warmup"])
        self.replication_count = int(point.results["replication"].max()) + 1
        self.period_count = int(table["period"].max()) + 1 if len(table) else 0
        self.end_ns = round(scenario["provenance"]["simulated_s"] * units.SECOND)
        if -(-self.end_ns // self.period_ns) != self.period_count:  # Swept traces differ in length.
            self.end_ns = self.period_count * self.period_ns
        # Without events only the charts read the counters, so adjacent periods can be merged.
        stride = 1 if self.events else self.period_count // _MAX_PERIODS + 1
        self.period_ns *= stride
        self.period_count = -(-self.period_count // stride)
        # The results of version 0.1.0 lack the counters of the other metrics.
        self.metrics = list(TOLERANCES) if "failed" in table else ["hit_ratio"]
        codes, names = pd.factorize(table["policy"])
        policy_indices = pd.Index(self.policies).get_indexer(names)
        policy_indices[policy_indices < 0] = len(self.policies)  # A row that `sum_cells` drops.
        replications = table["replication"].to_numpy()
        run_indices = policy_indices[codes] * self.replication_count + replications
        self._bins = run_indices * self.period_count + table["period"].to_numpy() // stride

    @cached_property
    def _rows_by_cell(self) -> dict[str, Any]:
        return {str(cell): rows for cell, rows in self._table.groupby("cell").indices.items()}

    def sum_cells(
        self, cells: CellSet = None, extra_names: Sequence[str] = ()
    ) -> dict[str, FloatArray]:
        """Return each counter summed over `cells`, with the shape policy × replication × period."""
        rows: Any = slice(None)
        if cells is not None:
            parts = [self._rows_by_cell[name] for name in sorted(cells & self._rows_by_cell.keys())]
            rows = np.concatenate([np.zeros(0, int), *parts])
        shape = len(self.policies) + 1, self.replication_count, self.period_count
        bins = self._bins[rows]
        sums = {
            name: np.bincount(bins, self._table[name].to_numpy()[rows], int(np.prod(shape)))
            .reshape(shape)[:-1]
            .astype(float)
            for name in [*_COUNTERS, *extra_names]
            if name in self._table
        }
        return sums | {"served": sums["requests"] - sums.get("failed", 0)}
