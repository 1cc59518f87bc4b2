"""The tables of a benchmark."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from edgesim.benchmarking.protocol import PROTOCOL_VERSION, RANKING_METRIC, REPLICATION_COUNT
from edgesim.benchmarking.runner import (
    Trial,
    is_within_budget,
    select_best_reactive,
    select_best_trial,
)
from edgesim.config.document import to_serializable
from edgesim.experiment.point_result import PointResult
from edgesim.results.summary import build_summary
from edgesim.results.tables import build_table

_INTERVAL_METRICS = ("hit_ratio", "backhaul_load", RANKING_METRIC)
# For each column, the metric and the column of the summary that it is copied from.
_SUMMARY_COLUMNS = {
    **{metric: (metric, "mean") for metric in ("requests", "byte_hit_ratio", "predictor_seconds")},
    **{metric: (metric, "mean") for metric in _INTERVAL_METRICS},
    **{f"{metric}_{end}": (metric, end) for metric in _INTERVAL_METRICS for end in ("low", "high")},
    **{
        f"hit_ratio_difference{suffix}": ("hit_ratio", f"difference{suffix}")
        for suffix in ("", "_low", "_high")
    },
}
_LEADERBOARD_COLUMNS = (
    *("dataset", "rank", "policy", "status"),
    *("hit_ratio", "hit_ratio_low", "hit_ratio_high"),
    *("backhaul_load", "backhaul_load_low", "backhaul_load_high", "budget", "within_budget"),
    *("baseline", "hit_ratio_difference", "hit_ratio_difference_low", "hit_ratio_difference_high"),
    *(RANKING_METRIC, f"{RANKING_METRIC}_low", f"{RANKING_METRIC}_high", "byte_hit_ratio"),
    *("cpu_seconds", "predictor_seconds", "requests", "replications", "placement", "settings"),
    *("bound", "message", "protocol"),
)


def _format_settings(settings: Mapping[str, Any]) -> str:
    return json.dumps(to_serializable(dict(settings))) if settings else ""


def _repeat_single_run(result: PointResult) -> PointResult:
    """Copy a single run to every replication, so that it pairs with each seed of other policies.

    Its intervals then cover the variation along the trace, and none between seeds.
    """
    if len(result.runs) > 1:
        return result
    runs = [replace(result.runs[0], replication=index) for index in range(REPLICATION_COUNT)]
    return replace(result, runs=runs)


def _summarise_trials(trials: Sequence[Trial], baseline: Trial) -> dict[Any, dict[Any, Any]]:
    """Return the summary's row for each successful policy and metric."""
    results = [
        _repeat_single_run(trial.result)
        for trial in trials
        if trial.result and trial.status == "ok"
    ]
    summary = build_summary(
        build_table("runs", results),
        build_table("blocks", results),
        by_blocks=baseline.dataset.is_trace,
        baseline=baseline.policy.name,
    )
    return summary.set_index(["policy", "metric"]).to_dict("index")


def _build_dataset_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return the ranked rows of one data set, then the offline references and unfinished rows."""
    baseline = select_best_reactive(trials, trials[0].dataset)
    budget, summary = baseline.means["backhaul_load"], _summarise_trials(trials, baseline)
    rows = []
    for trial in trials:
        name, result = trial.policy.name, trial.result
        config = result.experiment.policy_configs[0] if result else trial.policy.config
        row: dict[str, Any] = {
            "dataset": trial.dataset.name,
            "policy": name,
            "status": trial.status,
            "budget": budget,
            "baseline": baseline.policy.name,
            "placement": config.placement_name if result else "",
            "settings": _format_settings(trial.settings),
            "bound": config.bound,
            "message": trial.message,
            "protocol": PROTOCOL_VERSION,
        }
        if result and trial.status == "ok":
            row |= {
                column: summary[name, metric][source_column]
                for column, (metric, source_column) in _SUMMARY_COLUMNS.items()
            }
            row["within_budget"] = is_within_budget(row["backhaul_load"], budget)
            # The median omits compilation, which only a process's first run includes.
            row["cpu_seconds"] = statistics.median(run.cpu_time_s for run in result.runs)
            row["replications"] = len(result.runs)
        rows.append(((trial.status != "ok", bool(config.bound)), trial.build_sort_key(budget), row))
    rows.sort(key=lambda entry: entry[:2])
    sort_keys = [sort_key for _, sort_key, _ in rows]
    return [
        row | ({} if any(exclusions) else {"rank": sort_keys.index(sort_key) + 1})
        for exclusions, sort_key, row in rows
    ]


def build_leaderboard(test_trials: Sequence[Trial]) -> pd.DataFrame:
    """Return a row for each data set and policy. Equal results share a rank."""
    rows = [
        row
        for dataset in dict.fromkeys(trial.dataset for trial in test_trials)
        for row in _build_dataset_rows([each for each in test_trials if each.dataset is dataset])
    ]
    table = pd.DataFrame(rows, columns=list(_LEADERBOARD_COLUMNS))
    return table.astype({"rank": "Int64", "replications": "Int64", "within_budget": "boolean"})


def build_tuning_table(tuning_trials: Sequence[Trial]) -> pd.DataFrame:
    """Return a row for each data set, policy and candidate."""
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in tuning_trials:
        groups.setdefault((trial.dataset.name, trial.policy.name), []).append(trial)
    return pd.DataFrame(
        {
            "dataset": dataset_name,
            "policy": policy_name,
            "settings": _format_settings(trial.settings),
            "selected": trial is select_best_trial(trials),
            "status": trial.status,
            **(trial.means.to_dict() if trial.status == "ok" else {}),
            "budget": trial.budget,
            "message": trial.message,
        }
        for (dataset_name, policy_name), trials in groups.items()
        for trial in trials
    )
