"""Saves and restores a predictor's trained model, for a policy's `save` and `load` keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.model.policy_config import PolicyConfig
from edgesim.model.training_records import TrainingRecord, Version1Record
from edgesim.plugins.api.model_files import load_model, save_model
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.workloads.workload import Workload

type Record = TrainingRecord | Version1Record

_RECORD_TYPES: Mapping[str, type[Record]] = {"requests": TrainingRecord, "version1": Version1Record}
_RECORD_PREFIX = "edgesim_training."
_VERSION_1_KINDS_WITH_IDS = ("cf", "ctr", "deepcachnet")


def _read_model(path: Path, policy: PolicyConfig) -> tuple[dict[str, Array], Any, list[Record]]:
    """Return the predictor's arrays, its description, and a record for each run that trained it."""
    plugin_spec = policy.cell_policy.plugin_spec
    arrays, description = load_model(path, plugin_spec.name)
    model = description["model"]
    if "training" not in description:
        item_ids = model["items"]["ids"] if plugin_spec.label in _VERSION_1_KINDS_WITH_IDS else []
        record = Version1Record.from_fields(description["source"], description["until"], item_ids)
        return arrays, model, [record]
    records = []
    for entry in description["training"]:
        fields = entry["values"] | {name: arrays.pop(key) for name, key in entry["arrays"].items()}
        records.append(_RECORD_TYPES[entry["type"]](**fields))
    return arrays, model, records


def _serialize_records(records: list[Record]) -> tuple[dict[str, Array], list[Any]]:
    """Return the arrays of `records`, and an entry for each that JSON can hold."""
    type_names = {record_type: name for name, record_type in _RECORD_TYPES.items()}
    arrays: dict[str, Array] = {}
    entries = []
    for index, record in enumerate(records):
        fields = vars(record)
        values = {
            name: value for name, value in fields.items() if not isinstance(value, np.ndarray)
        }
        keys = {name: f"{_RECORD_PREFIX}{index}.{name}" for name in fields if name not in values}
        arrays |= {key: fields[name] for name, key in keys.items()}
        entries.append({"type": type_names[type(record)], "values": values, "arrays": keys})
    return arrays, entries


def save_predictor(predictor: Any, policy: PolicyConfig, workload: Workload) -> None:
    """Write `policy.save_path`, with the training records of any loaded model and of this run."""
    assert policy.save_path
    earlier_records = _read_model(policy.load_path, policy)[2] if policy.load_path else []
    records = [*earlier_records, TrainingRecord.from_workload(workload)]
    record_arrays, entries = _serialize_records(records)
    with wrap_plugin_errors(policy.cell_policy.plugin_spec, "export", None):
        arrays, model = predictor.export()
        description = {"model": model, "training": entries}
        save_model(
            policy.save_path,
            policy.cell_policy.plugin_spec.name,
            {**arrays, **record_arrays},
            description,
        )


def restore_predictor(predictor: Any, policy: PolicyConfig) -> None:
    assert policy.load_path
    arrays, model, _ = _read_model(policy.load_path, policy)
    with wrap_plugin_errors(policy.cell_policy.plugin_spec, "restore", None):
        predictor.restore(arrays, model)


def describe_leak(policy: PolicyConfig, workload: Workload, warmup_ns: int) -> str:
    """Return how the model in `policy.load_path` leaks scored requests, or "" if it does not."""
    assert policy.load_path
    *_, records = _read_model(policy.load_path, policy)
    return next(filter(None, (record.describe_leak(workload, warmup_ns) for record in records)), "")
