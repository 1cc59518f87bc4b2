"""Runs the trials of one policy, and selects its best settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.metrics import METRICS, Direction
from edgesim.config.document import dump_inline_yaml
from edgesim.config.metrics import get_directions
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.sweep.points import Sweep, SweepPoint
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.results.tables import build_table
from edgesim.sizing.targets import SizingTarget
from edgesim.tuning.samplers import Settings
from edgesim.tuning.spans import TuningSpans


@dataclass
class PolicyTuner:
    """Tunes the policy at `policy_index` of `sweep`, which has no axes.

    Attributes:
        rows: A row of `trials.csv` for each trial so far.
    """

    sweep: Sweep
    runner: SweepRunner
    spans: TuningSpans
    targets: Sequence[SizingTarget]
    policy_index: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    _settings: list[Settings] = field(default_factory=list)
    _scores: list[tuple[float, float]] = field(default_factory=list)

    def _build_point(self, settings: Settings) -> SweepPoint:
        point = self.sweep.build_point((), settings)
        labels = {
            key: value if isinstance(value, str | int | float) else dump_inline_yaml(value)
            for key, value in settings.items()
        }
        scenario = self.spans.build_trial_scenario(point.scenario, self.policy_index)
        return SweepPoint(labels, scenario, point.source)

    def _record_trial(self, result: PointResult) -> tuple[float, float]:
        scenario, runs = result.experiment.scenario, build_table("runs", [result])
        objective = scenario.objective or "hit_ratio"
        metrics = [objective, "hit_ratio", "backhaul_load", *(t.metric for t in self.targets)]
        means = {metric: runs[metric].astype(float).mean(skipna=False) for metric in metrics}
        run = next((run for run in result.runs if run.status != "ok"), result.runs[0])
        slacks = [target.compute_slack(means[target.metric]) for target in self.targets]
        violation = sum(max(-slack, 0) if math.isfinite(slack) else math.inf for slack in slacks)
        outcome = {"status": run.status, "message": run.message, "meets_targets": not violation}
        self.rows.append(
            {"policy": run.policy, "trial": len(self.rows), **result.labels, **means, **outcome}
        )
        direction: Direction = get_directions(scenario.metrics).get(
            objective, METRICS[objective].direction
        )
        return direction * means[objective], violation

    def evaluate_settings(self, batch: Sequence[Settings]) -> list[tuple[float, float]]:
        """Return each trial's signed objective, or NaN, and its relative shortfall of targets."""
        points = [self._build_point(settings) for settings in batch]
        experiments = self.runner.prepare_points(points)
        results = self.runner.run_points(points, experiments, isolates_errors=True)
        scores = [self._record_trial(result) for result in results]
        self._settings += batch
        self._scores += scores
        return scores

    def select_best(self) -> Settings:
        """Mark and return the best trial that meets the targets, or else the nearest to them."""
        ranks = {
            index: (violation, -score)
            for index, (score, violation) in enumerate(self._scores)
            if not math.isnan(score)
        }
        if not ranks:
            first = self.rows[0]
            reason = first["message"] or "It has no value of the objective."
            raise InputError(
                f"No trial of {first['policy']} succeeded. {reason}", ErrorCode.UNMET_REQUIREMENT
            )
        best_index = min(ranks, key=ranks.__getitem__)
        for index, row in enumerate(self.rows):
            row["is_best"] = index == best_index
        return self._settings[best_index]
