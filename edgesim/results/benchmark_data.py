"""The tables of a benchmark."""

from pathlib import Path
from typing import Any

import pandas as pd

from edgesim.results.result_frame import ResultFrame


class BenchmarkData(ResultFrame):
    """The rows of `leaderboard.csv`: one per data set and policy.

    Attributes:
        tuning: A row for each candidate that was compared on a tuning span.
        settings: The protocol of each data set, with versions and input hashes under `provenance`.
        named_policies: The policies that the caller named.
        omitted_policies: The slow predictors that have no stored runs, and so no rows.
        reused_run_count: The number of runs that were loaded from `cache_directory`.
        cache_directory: Where the baselines' runs are stored.
    """

    _metadata = [  # noqa: RUF012
        *ResultFrame._metadata,
        *("tuning", "settings", "named_policies", "omitted_policies", "reused_run_count"),
        "cache_directory",
    ]

    tuning: pd.DataFrame
    settings: dict[str, Any]
    named_policies: list[str]
    omitted_policies: list[str]
    reused_run_count: int
    cache_directory: Path

    @property
    def problems(self) -> list[str]:
        """A message for each distinct failure of a policy, with its data sets."""
        failures = self[~self["status"].isin(["ok", "unsupported"])]
        groups = failures.groupby(["policy", "status", "message"], sort=False)["dataset"]
        return [
            f"{policy}: {status} on {', '.join(datasets)}. {message}"
            for (policy, status, message), datasets in groups
        ]
