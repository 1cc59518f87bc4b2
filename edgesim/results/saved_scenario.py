"""Merges the resolved scenarios of a sweep's points into the saved `scenario.yaml`."""

from collections.abc import Collection, Sequence
from typing import Any

from edgesim.config.demand import RATE_KEYS
from edgesim.config.document import KeyPath, to_serializable
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.sweep.points import Sweep
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.results.provenance import build_resolved_scenario


def _merge_values(variants: Sequence[Any], path: KeyPath, swept_paths: Collection[KeyPath]) -> Any:
    """Merge the value at `path` across sweep points.

    A swept key gets its first value. Any other value that differs was a default, and becomes None.
    """
    first = variants[0]
    if path in swept_paths or all(variant == first for variant in variants):
        return first
    if all(type(variant) is dict for variant in variants):
        # Each workload kind has its own keys, and ignores those of the others. So do the rates.
        takes_all_keys = path == ("workload",) and any(
            (*path, key) in swept_paths for key in ("kind", *RATE_KEYS)
        )
        keys = {
            key: None for variant in variants[: None if takes_all_keys else 1] for key in variant
        }
        merged = {
            key: _merge_values(
                [variant[key] for variant in variants if key in variant], (*path, key), swept_paths
            )
            for key in keys
            if takes_all_keys
            or (*path, key) in swept_paths
            or all(key in variant for variant in variants)
        }
        return {key: value for key, value in merged.items() if value is not None or not path[1:]}
    if all(type(variant) is list and len(variant) == len(first) for variant in variants):
        columns = enumerate(zip(*variants, strict=True))
        return [_merge_values(column, (*path, index), swept_paths) for index, column in columns]
    return None


def build_saved_scenario(
    sweep: Sweep, experiments: Sequence[Experiment], runner: SweepRunner
) -> dict[str, Any]:
    """Return one scenario that reproduces all points of `sweep` when it is run."""
    first_indices = (0,) * len(sweep.axes)
    if sweep.designs:  # A key that a design sets is saved with its value outside that design.
        experiments = [runner.prepare_point(sweep.build_point(first_indices)), *experiments]
    variants = [build_resolved_scenario(experiment) for experiment in experiments]
    if not sweep.axes and not sweep.designs:
        return variants[0]
    # A trace can determine the cell count, which then differs between points.
    if len({len(experiment.workload.cell_names) for experiment in experiments}) > 1:
        for variant, experiment in zip(variants, experiments, strict=True):
            variant["network"]["cells"] = experiment.scenario.network.cells
    provenances = [variant.pop("provenance") for variant in variants]
    provenance = provenances[0] | {
        "sha256": {
            file: digest for entry in provenances for file, digest in entry["sha256"].items()
        },
        "device": ", ".join(dict.fromkeys(entry["device"] for entry in provenances)),
        "sweep_folders": [
            str(directory) for directory in dict.fromkeys(sweep.source.search_directories)
        ],
    }
    _, source = sweep.build_point_keys(first_indices)
    design_sources = [
        sweep.build_point_keys((*first_indices, index))[1] for index in range(len(sweep.designs))
    ]
    swept_paths = {
        path for each in (source, *design_sources) for path, _ in each.swept_keys.values()
    }
    scenario: dict[str, Any] = _merge_values(variants, (), swept_paths)
    if "workload.kind" in source.swept_keys and any(
        each.workload.plugin_spec for each in experiments
    ):
        # Otherwise a plug-in would receive the defaults of the built-in kinds as its settings.
        scenario["workload"] = to_serializable(sweep.keys.get("workload"))
    # A policy's forecaster is added to this list again when the scenario is loaded.
    listed_count = len(experiments[0].scenario.forecasters)
    if not scenario["forecasters"]:
        scenario["forecasters"] = variants[0]["forecasters"][:listed_count]
    values = {axis.key: to_serializable(axis.values) for axis in sweep.axes}
    if sweep.designs:
        scenario["designs"] = {
            name: {change.key: to_serializable(change.value) for change in changes}
            for name, changes in sweep.designs.items()
        }
    return scenario | {"sweep": values, "provenance": provenance}
