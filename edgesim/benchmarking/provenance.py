"""What a leaderboard was computed from: the protocol, the software and the files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from edgesim.benchmarking.datasets import LoadedDataset
from edgesim.benchmarking.policies import BenchmarkPolicy
from edgesim.benchmarking.protocol import PROTOCOL_VERSION, Dataset, PublishedData
from edgesim.benchmarking.runner import Trial
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.config.document import to_serializable
from edgesim.experiment.execution.software import hash_source_code
from edgesim.results.provenance import build_resolved_scenario


def _describe_dataset(spec: Dataset, cell_count: int) -> dict[str, Any]:
    description = {
        "cells": cell_count,
        "cache": spec.cache,
        "period": spec.period,
        "tuning_span": list(spec.boundaries[:2]),
        "test_span": list(spec.boundaries[1:]),
    }
    is_trace = isinstance(spec.source, PublishedData)
    return description if is_trace else description | {"workload": spec.source}


def build_settings(
    datasets: Sequence[LoadedDataset], policies: Sequence[BenchmarkPolicy], trials: Sequence[Trial]
) -> dict[str, Any]:
    """Return the contents of `benchmark.yaml`, from the `trials` on the test spans."""
    experiments = {trial: trial.result.experiment for trial in trials if trial.result}
    cell_counts = {trial.dataset: each.workload.cell_count for trial, each in experiments.items()}
    scenarios = {
        policy: build_resolved_scenario(experiment)
        for policy, experiment in {
            trial.policy: experiment for trial, experiment in experiments.items()
        }.items()
    }
    hashes = {path: digest for each in datasets for path, digest in each.file_hashes.items()}
    for scenario in scenarios.values():  # A DataFrame is listed under its key, not under a path.
        listed_hashes = scenario["provenance"]["sha256"].items()
        hashes |= {key: digest for key, digest in listed_hashes if not key.startswith("workload.")}
    return {
        "protocol": PROTOCOL_VERSION,
        "datasets": {
            each.name: _describe_dataset(each.spec, cell_counts[each]) for each in datasets
        },
        "policies": {
            policy.name: to_serializable(
                {**policy.keys, "use": policy.config.cell_policy.plugin_spec.label}
            )
            for policy in policies
            if not policy.is_baseline
        },
        "provenance": {
            "versions": next(iter(scenarios.values()))["provenance"]["versions"],
            "source_sha256": hash_source_code(),
            "sha256": hashes,
        },
    }


def diagnose_modified_datasets(
    datasets: Sequence[LoadedDataset], leaderboard: pd.DataFrame
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each trace whose test span differs from the published one's length."""
    request_counts = leaderboard.groupby("dataset")["requests"].max()
    for dataset in datasets:
        source, count = dataset.spec.source, int(request_counts[dataset.name])
        if isinstance(source, PublishedData) and count != source.request_count:
            message = (
                f"The test span of {dataset.name} has {count:,} requests instead of the published "
                f"{source.request_count:,}, so its rows are not comparable with other leaderboards."
            )
            yield Diagnostic(DiagnosticCode.DATASET_MODIFIED, message, dataset.name)
