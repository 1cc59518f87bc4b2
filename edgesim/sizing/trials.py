"""The mean and the confidence margin of each metric at one candidate value."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edgesim.common.diagnostics import Diagnostic
from edgesim.common.metrics import compute_counter_metrics, sum_counters
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.preparation import Experiment
from edgesim.model import run_metrics
from edgesim.model.video.playback_counters import VIDEO_TOTALS
from edgesim.results import confidence, metric_means

PER_CELL_METRICS = [
    *compute_counter_metrics(sum_counters(np.zeros((1, 1), VIDEO_TOTALS), 1)),
    *(run_metrics.BACKHAUL_RATES.names or ()),
]


class SizingTrial(NamedTuple):
    """The metrics of one policy at one value, for the whole network or for one cell."""

    status: str
    message: str
    means: dict[str, float]
    margins: dict[str, float]  # Half-widths of the 95% intervals, or NaN if there is none.
    diagnostics: Sequence[Diagnostic] = ()
    without_failures: SizingTrial | None = None  # The same runs without link failures.

    @classmethod
    def from_stopped_run(cls, status: str, message: str) -> SizingTrial:
        return cls(status, message, {}, {})

    def get_mean(self, metric: str) -> float:
        return self.means.get(metric, math.nan)


def select_policy_variants(experiment: Experiment, policy_name: str) -> Experiment:
    """Return `experiment` with one policy, and its failure-free variant if a link can fail."""
    config = next(each for each in experiment.policy_configs if each.name == policy_name)
    config = replace(config, save_path=None)
    has_failures = bool(experiment.topology.processes) or any(
        event.new_link_rate == 0 for event in experiment.scenario.events
    )
    variants = [config, replace(config, ignores_failures=True)] if has_failures else [config]
    return replace(experiment, policy_configs=variants)


def build_variant_trials(
    point_result: PointResult, metric_names: Sequence[str], *, by_cell: bool
) -> list[SizingTrial]:
    """Call `build_trials` for the runs of each variant from `select_policy_variants`."""
    trials, *variants = (
        build_trials(replace(point_result, runs=runs), metric_names, by_cell=by_cell)
        for runs in point_result.runs_by_policy
    )
    for variant in variants:
        trials = [
            trial._replace(without_failures=other_trial)
            for trial, other_trial in zip(trials, variant, strict=True)
        ]
    return trials


def build_trials(
    point_result: PointResult, metric_names: Sequence[str], *, by_cell: bool
) -> list[SizingTrial]:
    """Return a trial for each cell if `by_cell`, and otherwise one for the whole network.

    `point_result` must hold only successful runs of one policy.
    """
    run_count, block_count, _ = point_result.totals.shape
    totals = point_result.totals[..., None] if by_cell else point_result.totals[:, :, None]
    counters = {
        name: counts.reshape(run_count, block_count, -1)
        for name, counts in sum_counters(totals, 3).items()
    }
    metrics: dict[str, Any] = compute_counter_metrics(
        {name: counts.sum(1) for name, counts in counters.items()}
    )
    if by_cell:
        rates = point_result.concatenate_field(
            "backhaul_rates", run_metrics.BACKHAUL_RATES
        ).reshape(run_count, -1)
        metrics |= {name: rates[name] for name in rates.dtype.names or ()}
    else:
        metrics |= {
            name: np.array([[run.metrics[name]] for run in point_result.successful_runs])
            for name in point_result.run_metric_names
        }
    added = {  # The scenario's `metrics`: sums and sample counts.
        name: [part if by_cell else part.sum(2, keepdims=True) for part in parts]
        for name, parts in metric_means.sum_by_block(point_result).items()
    }
    for name, (sums, counts) in added.items():
        metrics[name] = metric_means.divide_sums(sums.sum(1), counts.sum(1))
    means = {name: metrics[name].mean(0) for name in metric_names}
    no_margins = np.full(totals.shape[2], math.nan)
    if point_result.experiment.workload.is_trace:
        pseudo_values = confidence.compute_pseudo_values(
            {name: counts.mean(0) for name, counts in counters.items()}
        )
        is_seed_dependent = any(run.is_seed_dependent for run in point_result.successful_runs)
        margins = dict.fromkeys(metric_names, no_margins) | {
            name: confidence.compute_trace_half_widths(
                pseudo_values[name], metrics[name], is_seed_dependent=is_seed_dependent
            )
            for name in metric_names
            if name in pseudo_values
        }
        for name, (sums, counts) in added.items():
            margins[name] = confidence.compute_mean_half_widths(
                confidence.compute_mean_pseudo_values(sums.mean(0), counts.mean(0)),
                metrics[name],
                is_seed_dependent=is_seed_dependent,
            )
    else:
        margins = {name: confidence.compute_t_half_widths(metrics[name]) for name in metric_names}
    diagnostics = list(
        dict.fromkeys(entry for run in point_result.runs for entry in run.diagnostics)
    )
    return [
        SizingTrial(
            "ok",
            "",
            {name: float(values[index]) for name, values in means.items()},
            {name: float(values[index]) for name, values in margins.items()},
            diagnostics,
        )
        for index in range(len(no_margins))
    ]
