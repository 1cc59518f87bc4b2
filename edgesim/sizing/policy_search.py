"""The sizing of one policy at one sweep point."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgesim.common import units
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.preparation import Experiment
from edgesim.model.policy_config import PolicyConfig
from edgesim.sizing.search import MinimumSearch
from edgesim.sizing.trials import SizingTrial, build_variant_trials

type CandidateValues = tuple[float, ...]  # One for each search.

_MAX_JOINT_RUNS = 6


@dataclass
class PolicySearch:
    """One search for the whole network, or one search for each cell.

    Per-cell searches run concurrently: each run gives every cell the value that its search
    proposes.
    """

    value_indices: tuple[int, ...]  # They identify the sweep point.
    experiment: Experiment  # With the scenario's own value of the varied key.
    policy_config: PolicyConfig
    searches: list[MinimumSearch]
    metrics: Sequence[str]
    by_cell: bool
    link_kind: str  # "radio" or "backhaul" if that link's rate varies, and otherwise "".
    failure_message: str = ""
    joint_values: CandidateValues | None = None  # The per-cell values of the latest joint run.
    joint_trial: SizingTrial | None = None  # The network-wide metrics of that run.
    _joint_run_count: int = 0
    # For each candidate of the current round, whether each search proposed its value.
    _proposal_masks: dict[CandidateValues, list[bool]] = field(default_factory=dict)

    @property
    def is_confirmed(self) -> bool:
        return not self.by_cell or (
            self.joint_values == self.get_current_values() and self.joint_trial is not None
        )

    def get_current_values(self) -> CandidateValues:
        """Return each search's value for runs in which it proposes none. It must not overload."""

        def get_current_value(search: MinimumSearch) -> float:
            if not math.isnan(minimum := search.find_minimum()):
                return minimum
            return (
                search.range.high
                if search.range.is_rate or not search.trials
                else search.find_closest_value()
            )

        return tuple(map(get_current_value, self.searches))

    def propose_candidates(self) -> list[CandidateValues]:
        """Return the candidates of the next round, or an empty list if the search is finished."""
        self._proposal_masks = {}
        if self.failure_message:
            return []
        proposals = [search.propose_values() for search in self.searches]
        current_values = self.get_current_values()
        for index in range(max(map(len, proposals))):
            values = tuple(
                proposed[index] if index < len(proposed) else current
                for proposed, current in zip(proposals, current_values, strict=True)
            )
            self._proposal_masks[values] = [index < len(proposed) for proposed in proposals]
        if (
            not self._proposal_masks
            and self.by_cell
            and self.joint_values != current_values
            and self._joint_run_count < _MAX_JOINT_RUNS
        ):
            # Cells share the core, so their separate minima must be confirmed in a joint run.
            self.joint_values, self.joint_trial = current_values, None
            self._joint_run_count += 1
            self._proposal_masks[current_values] = [True] * len(current_values)
        return list(self._proposal_masks)

    def reject_invalid_values(
        self, values: CandidateValues, get_error: Callable[[CandidateValues], str]
    ) -> bool:
        """Record each invalid entry of `values` as overloaded, and return whether there is one.

        `get_error` returns the validation error message of a candidate, or "" if it is valid.
        """
        maxima = tuple(search.range.high for search in self.searches)
        has_invalid_value = False
        if get_error(maxima):
            return False
        for index, (search, value) in enumerate(zip(self.searches, values, strict=True)):
            if message := get_error((*maxima[:index], value, *maxima[index + 1 :])):
                search.trials[value] = SizingTrial.from_stopped_run("overloaded", message)
                has_invalid_value = True
        return has_invalid_value

    def record_result(self, values: CandidateValues, point_result: PointResult) -> None:
        is_proposed = self._proposal_masks[values]
        stopped_runs = [run for run in point_result.runs if run.status != "ok"]
        if failed_runs := [run for run in stopped_runs if run.status == "failed"]:
            self.failure_message = failed_runs[0].message
            return
        if stopped_runs:
            # One cell's overload stops the run, but says nothing about the other cells' values.
            overload_messages = {
                run.overloaded_cell: run.message
                for run in stopped_runs
                if self.by_cell and self.link_kind
            }
            if None in overload_messages or not any(
                is_proposed[cell] for cell in overload_messages if cell is not None
            ):
                overload_messages = {}
            for index, (search, value) in enumerate(zip(self.searches, values, strict=True)):
                if is_proposed[index] and (index in overload_messages or not overload_messages):
                    message = overload_messages.get(index, stopped_runs[0].message)
                    search.trials[value] = SizingTrial.from_stopped_run("overloaded", message)
            return
        trials = build_variant_trials(point_result, self.metrics, by_cell=self.by_cell)
        for search, value, trial, was_proposed in zip(
            self.searches, values, trials, is_proposed, strict=True
        ):
            if was_proposed:
                offered_rate = self._compute_offered_rate(trial.without_failures or trial)
                search.trials[value] = trial._replace(means=trial.means | offered_rate)
        if values == self.joint_values:
            self.joint_trial = build_variant_trials(point_result, self.metrics, by_cell=False)[0]

    def _compute_offered_rate(self, trial: SizingTrial) -> dict[str, Any]:
        """Return the mean offered rate of the varied link. Below it, the backlog grows."""
        workload, means = self.experiment.workload, trial.means
        volume_bytes = {
            "radio": means["requested_bytes"],
            "backhaul": means["backhaul_bytes"] - means["prefetch_bytes"],
        }.get(self.link_kind, 0)
        link_count = 1 if self.by_cell else len(workload.cell_names)
        duration_s = (workload.end_ns - self.experiment.scenario.warmup) / units.SECOND
        return {"carried_bps": volume_bytes * 8 / duration_s / link_count}
