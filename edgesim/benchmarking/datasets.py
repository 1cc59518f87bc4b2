"""Selects the data sets of a benchmark, and loads those whose files are present."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgesim.benchmarking.discovery import FileIndex
from edgesim.benchmarking.loaders import WorkloadKeys
from edgesim.benchmarking.protocol import DATASETS, Dataset, PublishedData, Span
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.hashing import hash_file
from edgesim.common.units import parse_duration
from edgesim.config.loader import load_scenario
from edgesim.config.search_paths import DATA_VARIABLE
from edgesim.experiment.sweep.points import SweepPoint


@dataclass(frozen=True, eq=False)
class LoadedDataset:
    spec: Dataset
    workload_keys: WorkloadKeys
    file_hashes: dict[str, str]  # SHA-256 by path.

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_trace(self) -> bool:
        return isinstance(self.spec.source, PublishedData)

    def build_point(
        self, span: Span, policy_entry: Mapping[str, Any], replication_count: int
    ) -> SweepPoint:
        """Return the scenario that scores one policy on `span`."""
        keys = self.spec.build_scenario_keys(span) | {
            "workload": self.workload_keys,
            "policies": [policy_entry],
            "replications": replication_count,
        }
        return SweepPoint({}, *load_scenario(keys))


def _select_datasets(names: Sequence[str]) -> list[Dataset]:
    """Return the data sets in `names`, or all if it is empty, in the protocol's order."""
    aliases = {dataset.name: dataset.name for dataset in DATASETS}
    aliases |= dict.fromkeys(["movielens", "ml-100k"], "movielens-100k")
    for name in names:
        if str(name).lower() not in aliases:
            raise InputError(
                f"Unknown data set {quote_value(name)}. {suggest_choice(name, aliases)}",
                ErrorCode.UNKNOWN_NAME,
                key="datasets",
            )
    selected_names = {aliases[name.lower()] for name in names}
    return [dataset for dataset in DATASETS if not names or dataset.name in selected_names]


def _describe_missing_files(
    name: str, source: PublishedData, missing_names: Sequence[str], directory: Path | None
) -> Diagnostic:
    files = missing_names[0] + f" and {len(missing_names) - 1} more" * (len(missing_names) > 1)
    reason = f"{directory} lacks {files}" if directory else f"{DATA_VARIABLE} is not set"
    message = f"{name} is missing: {reason}. Get {source.publisher}"
    return Diagnostic(DiagnosticCode.DATASET_MISSING, message, name)


def explain_invalid_dataset(name: str, error: InputError) -> InputError:
    """Return `error`, which the files of the data set `name` caused, with a fix."""
    return InputError(
        f"The data set {name} is invalid: {str(error).rstrip('.')}. Replace its files with the "
        "published ones, or select the other data sets with --dataset.",
        error.code,
        key="datasets",
        line=error.line,
    )


def load_datasets(
    names: Sequence[str], directory: Path | None
) -> tuple[list[LoadedDataset], list[Diagnostic]]:
    """Return the selected data sets that `directory` has, and a diagnostic for each other one."""
    specs, index = _select_datasets(names), FileIndex(directory)
    datasets, diagnostics = [], []
    for spec in specs:
        if not isinstance(source := spec.source, PublishedData):
            datasets.append(LoadedDataset(spec, source, {}))
            continue
        files = {
            name: path
            for group in source.file_groups
            for name, path in index.find_files(group).items()
        }
        if missing := [name for group in source.file_groups for name in group if name not in files]:
            diagnostics.append(_describe_missing_files(spec.name, source, missing, directory))
            continue
        try:
            keys = source.load(files, parse_duration(spec.boundaries[-1]))
        except InputError as error:
            raise explain_invalid_dataset(spec.name, error) from None
        hashes = {str(path): hash_file(path) for path in files.values() if path.stat().st_size}
        datasets.append(LoadedDataset(spec, keys, hashes))
    if not datasets:
        message = "\n".join(diagnostic.message for diagnostic in diagnostics)
        raise InputError(message, ErrorCode.FILE_NOT_FOUND, key="datasets")
    return datasets, diagnostics
