"""Workload plug-ins: `workload: {kind: file.py:Class}`."""

from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim import ErrorCode, InputError
from edgesim.cli.templates import write_template
from edgesim.common.units import HOUR, SECOND
from edgesim.experiment.execution.serialization import deserialize, serialize
from edgesim.workloads.builder import map_workload_plugin
from tests.support.helpers import write_file
from tests.support.workloads import TOWN_CSV, are_columns_equal, collect_requests, prepare_workload

TEMPLATE = "my_workload.py:MyWorkload"
COLUMNS = ["policy", "requests", "hit_ratio", "backhaul_load"]
BASE = {"duration": "3 h", "replications": 1, "policies": ["lru"], "network": {"cells": 3}}


class Zipf(edgesim.WorkloadGenerator):
    item_count, user_count = 100, 30

    def __init__(self, rate=1.0):
        self.rate, self.popularity = rate, edgesim.zipf_popularity(100, 0.8)

    def generate_requests(self, start, end):
        rng = self.context.rng
        count = rng.poisson(self.rate * (end - start))
        times = np.sort(rng.uniform(start, end, count))
        return {"time": times, "item": rng.choice(100, count, p=self.popularity)}


class KnownZipf(Zipf):
    def compute_expected_requests(self, start, end):
        return self.popularity * self.rate * (end - start)


class Rotating(edgesim.WorkloadGenerator):
    """Each cell requests one item, which changes with every span. Item i has i + 1 bytes."""

    item_count, span, sizes = 60, 600, np.arange(1, 61)

    def start(self):
        self.span_count = 0

    def generate_requests(self, start, end):
        self.span_count += 1
        self.record("span_count", self.span_count)
        cells = self.context.rng.integers(self.context.cells, size=int(end - start))
        times = np.arange(len(cells)) + start
        return pd.DataFrame({"time": times, "cell": cells, "item": 3 * self.span_count + cells})

    def compute_expected_requests(self, start, end):
        return (
            np.eye(self.context.cells, 60, 3 * self.span_count) * (end - start) / self.context.cells
        )


def derive_class(base=Zipf, **members):
    return type("Custom", (base,), members)


def create_fixed_class(output, **members):
    return derive_class(generate_requests=lambda *_: output, **members)


def prepare_plugin(kind, **overrides):
    return prepare_workload(BASE | {"workload": {"kind": kind}}, **overrides)


@pytest.fixture
def template():
    write_template("workload", None)


@pytest.mark.usefixtures("template")
def test_lru_matches_che_and_ideal_matches_the_static_optimum():
    scenario = {
        "duration": "5 h",
        "warmup": "1 h",
        "replications": 1,
        "network": {"cells": 1, "cache": "100 items"},
        "workload": {
            "kind": TEMPLATE,
            "rate": "10/s",
            "exponent": 0.9,
            "items": 1e3,
            "size": "1 kB",
        },
        "policies": ["lru", "ideal"],
    }
    runs = edgesim.run(scenario, jobs=1)
    popularity = edgesim.zipf_popularity(1000, 0.9)
    expected = [edgesim.che_hit_ratio(popularity, 100), popularity[:100].sum()]
    assert list(runs["hit_ratio"]) == pytest.approx(expected, abs=0.005)
    assert runs["requests"].nunique() == 1


def test_passes_over_a_stateful_generator_are_equal_and_replications_differ():
    workload = prepare_plugin(Rotating)
    stream = workload.create_stream(0)
    for first, second in zip(stream.iterate_chunks(), stream.iterate_chunks(), strict=True):
        assert are_columns_equal(first, second)
    requests = collect_requests(workload)
    own_items = stream.content.sizes[requests.items] - 1
    assert np.array_equal(own_items, 3 * (requests.times_ns // (600 * SECOND) + 1) + requests.cells)
    assert np.array_equal(requests.users % 3, requests.cells)
    assert not np.array_equal(requests.cells, collect_requests(workload, 1).cells)


def test_ideal_follows_a_stateful_generator_and_values_are_recorded_once():
    keys = {"workload": Rotating, "period": "5 min", "policies": ["ideal"]}
    runs = edgesim.run(BASE | keys, set={"network.cache": "1 item"}, jobs=1)
    assert runs["hit_ratio"].item() > 1 - 20 / 10_800  # Only a span's first request can miss.
    assert list(runs.records["value"]) == list(range(1, 19))


def test_catalogue_reveals_neither_ranks_nor_unreleased_items():
    seen = []

    class Observer(edgesim.Predictor):
        def observe(self, period):
            seen.append(period.catalogue)

        def predict(self):
            return np.zeros(len(seen[-1]))

    kind = derive_class(
        Rotating,
        release_times=np.where(np.arange(60) < 30, 0, 5000),
        item_features={"own_index": np.arange(60)},
    )
    edgesim.run(BASE | {"workload": kind, "policies": [Observer]}, jobs=1)
    own_indices = seen[0].features["own_index"].to_numpy()
    assert sorted(own_indices) == list(range(30)) != list(own_indices)
    assert np.array_equal(seen[0].sizes, own_indices + 1)
    assert np.array_equal(seen[0].ids, np.arange(30))
    assert len(seen[1]) == 60


@pytest.mark.parametrize(
    ("kind", "fragment"),
    [
        (create_fixed_class({"time": [2, 1], "item": [0, 0]}), "time[1] = 1"),
        (create_fixed_class({"time": [3601], "item": [0]}), "time[0] = 3601"),
        (create_fixed_class({"time": [np.nan], "item": [0]}), "time[0] = nan"),
        (create_fixed_class({"time": [1], "item": [100]}), "item[0] = 100"),
        (create_fixed_class({"time": [1], "item": [-1]}), "item[0] = -1"),
        (create_fixed_class({"time": [1], "item": [0.5]}), "item[0] = 0.5"),
        (create_fixed_class({"time": [1], "item": ["a"]}), "item[0] = 'a'"),
        (create_fixed_class({"time": [1], "item": [2**70]}), "item[0]"),
        (create_fixed_class({"time": [1], "item": [0, 1]}), "(2,)"),
        (create_fixed_class({"time": [1], "item": [0], "cell": [3]}), "cell[0] = 3"),
        (create_fixed_class({"time": [1], "item": [0], "user": [30]}), "user[0] = 30"),
        (
            create_fixed_class({"time": [1], "item": [0], "user": [0]}, user_count=None),
            "user_count",
        ),
        (create_fixed_class({"time": [1], "items": [0]}), "'items'"),
        (create_fixed_class({"time": np.broadcast_to(0, 10**9), "item": [0]}), "1,000,000,000"),
        (create_fixed_class(None), "NoneType"),
        (derive_class(item_count=10**12), "item_count = 1000000000000"),
        (derive_class(sizes=np.full(100, -1)), "sizes[0] = -1"),
        (derive_class(sizes=[1, 2]), "(100,)"),
        (derive_class(span=0), "span = 0"),
        (derive_class(release_times=np.full(100, 60)), "release_times"),
        (derive_class(item_features={"genre": ["a"]}), "item_features"),
        (derive_class(start=lambda _: 1 / 0), "ZeroDivisionError"),
        (derive_class(start=lambda self: self.context.sweep_point), "sweep_point"),
        (derive_class(__init__=lambda self, size=1: setattr(self, "item_count", size)), "`size`"),
        (
            derive_class(
                generate_requests=lambda *_: {
                    "time": [np.random.default_rng().random()],
                    "item": [0],
                }
            ),
            "self.context.rng",
        ),
    ],
)
def test_invalid_output_is_rejected_before_any_run(kind, fragment):
    with pytest.raises(InputError) as error:
        prepare_plugin(kind)
    assert (error.value.code, error.value.key) == (ErrorCode.INVALID_PLUGIN, "workload.kind")
    assert "Custom" in str(error.value)
    assert fragment in str(error.value)


def test_invalid_later_span_does_not_reach_the_kernel():
    kind = create_fixed_class({"time": np.ones(100_001), "item": np.zeros(100_001)})
    workload = prepare_plugin(kind)  # Its validation ends after 100,000 requests.
    with pytest.raises(InputError, match=r"Custom.generate_requests\(3600, 7200\)"):
        collect_requests(workload)


@pytest.mark.parametrize(
    ("kind", "overrides", "code", "key"),
    [
        (Zipf, {"workload__rte": 1}, ErrorCode.UNKNOWN_KEY, "workload.rte"),
        (Rotating, {"workload__rate": "1/s"}, ErrorCode.UNKNOWN_KEY, "workload.rate"),
        (Rotating, {"workload__scale": 2}, ErrorCode.UNMET_REQUIREMENT, "workload.scale"),
        (dict, {}, ErrorCode.INVALID_PLUGIN, "workload.kind"),
        ("missing.py:Zipf", {}, ErrorCode.FILE_NOT_FOUND, "workload.kind"),
        ("zipf", {"policies": [Zipf]}, ErrorCode.INVALID_VALUE, "policies.0"),
        ("mine.py", {}, ErrorCode.INVALID_VALUE, "workload.kind"),
        ("zipff", {}, ErrorCode.UNKNOWN_NAME, "workload"),
        (Zipf, {"policies": ["ideal"]}, ErrorCode.UNMET_REQUIREMENT, "policies.0"),
        (
            Zipf,
            {"events": [{"kind": "surge", "at": "1 h"}]},
            ErrorCode.UNMET_REQUIREMENT,
            "events.0",
        ),
        (Zipf, {"groups": {"a": {"activity": 2}}}, ErrorCode.CONFLICTING_SETTINGS, "groups.a"),
        (Rotating, {"movement": "waypoint"}, ErrorCode.CONFLICTING_SETTINGS, "movement"),
    ],
)
def test_unsupported_keys_are_rejected(kind, overrides, code, key):
    with pytest.raises(InputError) as error:
        prepare_plugin(kind, **overrides)
    assert (error.value.code, error.value.key) == (code, key)


@pytest.mark.parametrize(
    ("overrides", "rate"),
    [
        ({"workload__rate": "120/min"}, 2),
        ({"workload__scale": 3}, 3),
        ({"workload__rate_per_user": "1/min", "workload__scale": 0.5}, 0.25),
    ],
)
def test_rate_keys_determine_the_rate_setting(overrides, rate):
    assert prepare_plugin(Zipf, **overrides).plugin_spec.settings == {"rate": pytest.approx(rate)}


@pytest.mark.parametrize(("kind", "movement"), [(KnownZipf, "waypoint"), (Rotating, None)])
def test_transforms_add_requests_that_the_true_popularity_includes(kind, movement):
    events = [
        {"kind": "surge", "at": "10 min", "for": "30 min", "factor": 3},
        {"kind": "surge", "at": "10 min", "for": "1000 s", "rate": "1/s"},
        {"kind": "flash-crowd", "at": "20 min", "for": "1000 s", "rate": "1/s", "rank": 1},
        {"kind": "flash-crowd", "at": "20 min", "for": "1000 s", "rate": "1/s"},
    ]
    workload = prepare_plugin(
        derive_class(kind, user_count=30),
        duration="1 h",
        network__sites=write_file("town.csv", TOWN_CSV),
        movement=movement,
        groups={"a": 0.5},
        events=events,
    )
    workload = map_workload_plugin(workload, lambda spec: spec)
    assert workload.cell_names == ["quay", "mill", "park"]
    counts = np.bincount(collect_requests(workload).items, minlength=workload.item_count)
    means = workload.create_stream(0).compute_means(0, HOUR).sum(axis=0)
    assert means.sum() == pytest.approx(3600 + 2 * 1800 + 3000)
    assert (abs(counts - means) <= 5 * means**0.5).all()


def test_file_is_relative_to_the_scenario_and_a_sweep_reruns():
    write_template("study/Mine.py", "workload")
    path = write_file(
        "study/study.yaml",
        "{duration: 1 h, replications: 2, policies: [lru], sweep: {workload.users: [100, 400]},"
        " workload: {kind: 'Mine.py:MyWorkload', rate_per_user: 10/h}}",
    )
    runs = edgesim.run(path, jobs=1)
    assert list(runs["requests"]) == pytest.approx([1000, 1000, 4000, 4000], rel=0.1)
    assert str(Path("study/Mine.py").absolute()) in runs.scenario["provenance"]["sha256"]
    rerun = edgesim.run(runs.scenario, jobs=1)
    pd.testing.assert_frame_equal(rerun[COLUMNS], runs[COLUMNS])


@pytest.mark.usefixtures("template")
def test_sweep_of_plugin_and_built_in_kinds_reruns():
    workload = {"kind": "zipf", "rate": "0.1/s", "size_spread": 1}
    scenario = BASE | {"workload": workload, "sweep": {"workload.kind": [TEMPLATE, "zipf"]}}
    runs = edgesim.run(scenario, jobs=1)
    rerun = edgesim.run(runs.scenario, jobs=1)
    pd.testing.assert_frame_equal(rerun[COLUMNS], runs[COLUMNS])


@pytest.mark.usefixtures("template")
def test_checkpoint_is_not_reused_after_the_source_changes():
    scenario, path = BASE | {"workload": TEMPLATE}, Path("my_workload.py")
    first = edgesim.run(scenario, out="results", jobs=1)
    path.write_text(path.read_text().replace("poisson(self.rate", "poisson(2 * self.rate"))
    second = edgesim.run(scenario, out="results", resume=True, jobs=1)
    assert second["requests"].item() == pytest.approx(2 * first["requests"].item(), rel=0.05)


@pytest.mark.usefixtures("template")
@pytest.mark.parametrize("kind", [TEMPLATE, derive_class()])
def test_serialized_workload_has_the_same_requests_without_its_file(kind):
    workload = prepare_plugin(kind)
    expected, (payload, arrays, _) = collect_requests(workload), serialize(workload)
    Path("my_workload.py").unlink()
    assert are_columns_equal(collect_requests(deserialize(payload, arrays)), expected)


def test_kind_is_a_module_or_an_entry_point(monkeypatch):
    point = metadata.EntryPoint("My_Zipf", f"{__name__}:Zipf", "edgesim.plugins")
    monkeypatch.setattr(metadata, "entry_points", metadata.EntryPoints([point]).select)
    expected = collect_requests(prepare_plugin(Zipf))
    for kind in ("My_Zipf", f"{__name__}:Zipf", Zipf()):
        assert are_columns_equal(collect_requests(prepare_plugin(kind)), expected)


def generate_with_fixed_seed(_self, start, _end):
    return {"time": [start], "item": np.random.default_rng(0).integers(100, size=1)}


def derive_wrong_truth(means_per_second):
    return derive_class(
        compute_expected_requests=lambda _, start, end: means_per_second * (end - start)
    )


@pytest.mark.usefixtures("template")
@pytest.mark.parametrize(
    ("kind", "failed_indices"),
    [
        (TEMPLATE, []),
        (derive_class(Rotating, span=7200), []),
        (
            derive_class(
                start=lambda self: setattr(
                    self, "sizes", np.random.default_rng().integers(1, 9, 100)
                )
            ),
            [3],
        ),
        (derive_class(generate_requests=generate_with_fixed_seed), [4]),
        (derive_wrong_truth(edgesim.zipf_popularity(100, 0.8) * 2), [5]),
        (derive_wrong_truth(edgesim.zipf_popularity(100, 0.9)), [5]),
        (derive_wrong_truth(np.full(100, 0.01)), [5]),
    ],
)
def test_check_reports_each_fault(kind, failed_indices):
    results = edgesim.check(kind)
    assert list(results.index[~results["passed"]]) == failed_indices
