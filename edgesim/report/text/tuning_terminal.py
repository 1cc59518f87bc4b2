"""The settings that `tune` selected, for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from edgesim.report.text.formatting import format_count, format_metric
from edgesim.report.text.terminal import create_console


def print_best_settings(trials: pd.DataFrame, best: Mapping[str, Any]) -> None:
    console = create_console()
    for policy, rows in trials.groupby("policy", sort=False):
        row = rows[rows["is_best"]].iloc[0]
        failed_count = int((rows["status"] != "ok").sum())
        failures = f", of which {failed_count} failed" * bool(failed_count)
        hit_ratio, load = (
            format_metric(name, row[name]) for name in ("hit_ratio", "backhaul_load")
        )
        console.print(
            f"{policy}: the best of {format_count(len(rows), 'trial')}{failures}. While tuning, it "
            f"had a hit ratio of {hit_ratio} at a backhaul load of {load}.",
            style="bold",
        )
        for key in best:
            if rows[key].notna().any():
                console.print(f"  {key} = {best[key]}")
    console.print()
