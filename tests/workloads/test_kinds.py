"""Every row of `WORKLOAD_KINDS` is complete, and every settings model has a row."""

import dataclasses
import pkgutil

import numpy as np
import pytest

from edgesim.config import schema
from edgesim.config.workload_kinds import WORKLOAD_KINDS
from tests.support.helpers import create_requests, write_file
from tests.support.workloads import SMALL_SCENARIO, collect_requests, prepare_workload


def find_leaf_classes(base):
    subclasses = base.__subclasses__()
    return {leaf for each in subclasses for leaf in find_leaf_classes(each)} or {base}


def build_settings(kind):
    """Return the smallest `workload` section of `kind` that has users."""
    if issubclass(schema.WORKLOAD_MODELS[kind], schema.SyntheticWorkloadConfig):
        return SMALL_SCENARIO["workload"] | {"kind": kind}
    indices = np.arange(3600)
    if kind == "movielens":
        rows = "".join(f"{index % 50},{index % 30},4.0,{10**9 + index}\n" for index in indices)
        write_file("films/movies.csv", "movieId,title,genres\n0,Film (1999),Drama\n")
        path = write_file("films/ratings.csv", f"userId,movieId,rating,timestamp\n{rows}").parent
        return {"kind": kind, "path": path}
    return {"kind": kind, "path": create_requests(indices % 30, user=indices % 50)}


def test_table_has_a_row_for_every_settings_model():
    models = {
        model.model_fields["kind"].default: model
        for model in find_leaf_classes(schema.WorkloadConfig) - {schema.PluginWorkloadConfig}
    }
    assert models == schema.WORKLOAD_MODELS
    assert models.keys() == WORKLOAD_KINDS.keys()


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_row_has_builder_summary_and_valid_data_keys(kind):
    row, model = WORKLOAD_KINDS[kind], schema.WORKLOAD_MODELS[kind]
    assert callable(pkgutil.resolve_name(row.builder))
    assert row.summary
    assert set(model.data_keys) <= set(model.model_fields)


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_kind_supports_every_transform(kind):
    keys = {"duration": "1 h", "workload": build_settings(kind)}
    base_count = len(collect_requests(prepare_workload(keys)).times_ns)
    events = [
        {"kind": "surge", "at": "10 min", "for": "30 min", "factor": 3},
        {"kind": "surge", "at": "10 min", "for": "1000 s", "rate": "1/s"},
        {"kind": "flash-crowd", "at": "20 min", "for": "1000 s", "rate": "1/s", "rank": 1},
        {"kind": "flash-crowd", "at": "20 min", "for": "1000 s", "rate": "1/s"},
    ]
    workload = prepare_workload(keys, movement="waypoint", groups={"a": 0.5}, events=events)
    assert workload.group_names == ["a", "others", "visitors"]
    assert workload.item_count == workload.create_stream(0).content.cacheable_count
    # Tripling the rate for half of the run doubles the count.
    assert len(collect_requests(workload).times_ns) == pytest.approx(2 * base_count + 3000, rel=0.1)


def test_workload_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        prepare_workload().cells = None
