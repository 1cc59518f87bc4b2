"""Measures a scenario's `metrics` for each period and cell of one run."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError, quote_value
from edgesim.common.metrics import parse_built_in_metric
from edgesim.config.schema import Scenario
from edgesim.kernel.engine import Scores
from edgesim.kernel.request_counts import count_pairs
from edgesim.model.prefetch.prediction_metrics import PeriodComparison
from edgesim.plugins.api.period import Period
from edgesim.plugins.api.recording import convert_scalar
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.workload import Workload


def _convert_result(result: Any) -> float:
    if (value := convert_scalar(result)) is None:
        raise PluginError(f"returned {quote_value(result)}, not a number")
    return value


class MetricTracker:
    """Evaluates the metrics of `specs` on the whole periods after the warm-up.

    The first period is excluded for every policy, because only an oracle predicts it.

    Attributes:
        values: Indexed by metric, row of the periods table and cell. NaN where not evaluated.
    """

    def __init__(self, specs: Sequence[PluginSpec], scenario: Scenario, workload: Workload) -> None:
        self._specs = specs
        self._built_ins = {
            index: built_in
            for index, spec in enumerate(specs)
            if spec.target is None and (built_in := parse_built_in_metric(spec.label))
        }
        self._max_cutoff = max((cutoff for _, cutoff in self._built_ins.values()), default=0)
        self._functions: dict[int, Callable[[Array, Array], Any]] = {
            index: functools.partial(spec.load_target(), **spec.settings)
            for index, spec in enumerate(specs)
            if spec.target is not None
        }
        period_ns = scenario.period
        self._evaluated_indices = range(
            max(-(-scenario.warmup // period_ns), 1), workload.end_ns // period_ns
        )
        self._period_indices = workload.get_period_indices(period_ns)
        shape = len(specs), len(self._period_indices), len(workload.cell_names)
        self.values = np.full(shape, math.nan)
        self._scores: Scores | None = None

    def set_scores(self, scores: Scores) -> None:
        # A single row's scales are updated in place, with the requests that are being predicted.
        self._scores = scores._replace(scales=scores.scales.copy())

    def evaluate_period(self, period: Period) -> None:
        """Compare the latest scores with the requests of `period`, which must not be empty."""
        if self._scores is None or period.index not in self._evaluated_indices:
            return
        _, cells, items, _ = period._requests
        item_count = len(period.catalogue)
        pairs = count_pairs(cells, items, period.cells, item_count)
        comparison = PeriodComparison(self._scores, pairs, item_count, self._max_cutoff)
        values = self.values[:, self._period_indices.searchsorted(period.index)]
        for index, built_in in self._built_ins.items():
            values[index, comparison.cells] = comparison.compute_built_in(*built_in)
        for index, function in self._functions.items():
            with wrap_plugin_errors(self._specs[index], "", period.index):
                values[index, comparison.cells] = [
                    _convert_result(function(*rows)) for rows in comparison.iterate_dense_rows()
                ]
