"""The tables of a capacity search."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from edgesim.experiment.sweep.labels import get_swept_values
from edgesim.results.result_frame import ResultFrame

# The suffix of a target metric's column for the runs without link failures.
WITHOUT_FAILURES_SUFFIX = "_without_failures"


class PlanData(ResultFrame):
    """The rows of `plan.csv`: one per sweep point and policy, and per cell if `is_per_cell`.

    Attributes:
        varied_key: The dotted scenario key whose minimum was searched for.
        cost_keys: If the cost was minimised, the varied keys, each of which has a column.
        is_per_cell: Whether each cell was sized separately.
        targets: The metric of each target, by the target's text.
        metrics: The metrics that have a column.
        trials: A row for each value that was simulated.
        together: If `is_per_cell`, the metrics of the network with every cell at its minimum.
        scenario: The resolved scenario, with its `provenance`.
        sized: The YAML text of a scenario that is set to one policy's minimum.
        sized_description: A description of that policy and value.
        run_count: The number of runs in the search.
        reused_run_count: The number of those runs that were loaded from checkpoints.
    """

    _metadata = [  # noqa: RUF012
        *ResultFrame._metadata,
        *("varied_key", "is_per_cell", "targets", "metrics", "trials", "together", "scenario"),
        *("sized", "sized_description", "run_count", "reused_run_count", "cost_keys"),
    ]

    varied_key: str
    cost_keys: Sequence[str] = ()
    is_per_cell: bool
    targets: dict[str, str]
    metrics: list[str]
    trials: pd.DataFrame
    together: pd.DataFrame
    scenario: dict[str, Any]
    sized: str
    sized_description: str
    run_count: int
    reused_run_count: int

    @property
    def swept_keys(self) -> list[str]:
        """The dotted keys of the sweep, after "design" if the scenario has designs."""
        return list(get_swept_values(self.scenario))

    @property
    def problems(self) -> list[str]:
        """A message for each policy that failed."""
        failed_rows = self[self["status"] == "failed"].drop_duplicates("policy")
        return [f"{row.policy}: failed. {row.message}" for row in failed_rows.itertuples()]
