"""Saved models: the label for training on scored requests, hashed text, and format version 1."""

import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.units import SECOND
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.model.training_records import LATER_REQUESTS, SAME_REQUESTS, TrainingRecord
from edgesim.plugins.api.model_files import load_model
from edgesim.predictors.forecasters import meta_learner
from tests.support.helpers import (
    REPOSITORY_ROOT,
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    find_diagnostics,
)
from tests.support.load_series import SMALL_FORECASTERS, make_daily_loads

VERSION_1 = REPOSITORY_ROOT / "tests/data/0.2.0/model"
VERSION_1_POLICY = {"use": "ctr", "factors": 1, "load": VERSION_1 / "ctr.safetensors"}
VERSION_1_TRACE = [VERSION_1 / "first.csv", VERSION_1 / "second.csv"]
EPOCH_S = 1_700_000_000
DMTP = SMALL_FORECASTERS["dmtp"]


@pytest.fixture(autouse=True)
def short_meta_training(monkeypatch):
    """No test here depends on the accuracy of `dmtp`."""
    monkeypatch.setattr(meta_learner, "_MIN_STEPS", 2)


class StorablePredictor(edgesim.Predictor):
    def observe(self, period):
        self.totals = period.totals

    def predict(self):
        return self.totals

    def export(self):
        return {"weights": np.ones(1)}, {}

    def restore(self, arrays, description):
        assert (list(arrays), description) == (["weights"], {})


def create_trace(seed=0, request_count=3000, item_count=50, start_s=EPOCH_S):
    """Return Zipf requests over 1,000 s with whole seconds, so that unrelated traces coincide."""
    rng = np.random.default_rng(seed)
    items = rng.choice(item_count, request_count, p=edgesim.zipf_popularity(item_count, 1))
    times = start_s + np.sort(rng.integers(1000, size=request_count))
    return create_requests(
        [f"/{item}" for item in items], time=times, user=rng.integers(9, size=request_count)
    )


def create_scenario(trace, **config):
    return create_trace_scenario(trace, period="100 s") | config


def train_model(config, **files):
    edgesim.run(config | {"policies": [{"use": StorablePredictor, "save": "model"} | files]})


def get_leak_label(config, **policy):
    policies = [{"use": StorablePredictor, "load": "model"} | policy]
    experiment = prepare_experiment(*load_scenario(config | {"policies": policies}))
    return experiment.policy_configs[0].bound.partition(",")[0]


TRACE = create_trace()
FIRST_HALF, SECOND_HALF = TRACE[:1500], TRACE[1500:]
MIDDLE = TRACE[1000:2000]
CASES = {
    "the same trace": (TRACE, TRACE, 0, SAME_REQUESTS),
    "the second half": (TRACE, SECOND_HALF, 0, SAME_REQUESTS),
    "overlapping spans": (FIRST_HALF, TRACE[1400:], 0, SAME_REQUESTS),
    "ten requests": (TRACE, TRACE[::300], 0, SAME_REQUESTS),
    "one user": (TRACE, TRACE[TRACE.user == 3], 0, SAME_REQUESTS),
    "trained on one user": (TRACE[TRACE.user == 3], TRACE, 0, SAME_REQUESTS),
    "overlapping users": (TRACE[TRACE.user < 6], TRACE[TRACE.user > 2], 0, SAME_REQUESTS),
    "no user column": (TRACE, TRACE[["time", "item"]], 0, SAME_REQUESTS),
    "shuffled rows": (TRACE, TRACE.sample(frac=1, random_state=0), 0, SAME_REQUESTS),
    "another time zone": (TRACE, TRACE.assign(time=TRACE.time - 3600), 0, SAME_REQUESTS),
    "no times": (TRACE, TRACE[["item"]][700:], 0, SAME_REQUESTS),
    "trained without times": (TRACE[["item"]], create_trace(start_s=10**6), 0, SAME_REQUESTS),
    "repeated a day later": (TRACE, create_trace(start_s=EPOCH_S + 86_400), 0, ""),
    "beyond the warm-up": (FIRST_HALF, TRACE, 450, SAME_REQUESTS),
    "only the warm-up": (TRACE[TRACE.time < EPOCH_S + 500], TRACE, 500, ""),
    "only the warm-up, no times": (FIRST_HALF[["item"]], TRACE[["item"]], 1500, ""),
    "the preceding file": (FIRST_HALF, SECOND_HALF, 0, ""),
    "other users": (TRACE[TRACE.user < 4], TRACE[TRACE.user >= 4], 0, ""),
    "the following file": (SECOND_HALF, FIRST_HALF, 0, LATER_REQUESTS),
    "the surrounding files": (TRACE.drop(MIDDLE.index), MIDDLE[20:-20], 0, LATER_REQUESTS),
    "later, other items": (SECOND_HALF.assign(item=SECOND_HALF.item + "x"), FIRST_HALF, 0, ""),
    "another clock": (create_trace(1), create_trace(start_s=0), 0, ""),
    "a periodic warm-up": (create_requests("ABCDE" * 40), create_requests("ABCDE" * 80), 200, ""),
}


@pytest.mark.parametrize(("trained", "scored", "warmup_s", "expected"), CASES.values(), ids=CASES)
def test_leak_label_depends_on_the_overlap_of_requests(trained, scored, warmup_s, expected):
    train_model(create_scenario(trained))
    assert get_leak_label(create_scenario(scored, warmup=f"{warmup_s} s")) == expected


def test_leak_label_is_independent_of_files_and_formats():
    FIRST_HALF.to_csv("a.csv", index=False)
    SECOND_HALF.to_csv("b.csv", index=False)
    SECOND_HALF.to_csv("b.csv.gz", index=False)
    SECOND_HALF.assign(time=pd.to_datetime(SECOND_HALF.time, unit="s")).to_parquet("b.parquet")
    train_model(create_scenario(["a.csv", "b.csv"]))
    for path in ("b.csv", "b.csv.gz", "b.parquet"):
        config = create_scenario(
            path, policies=["lru", {"use": StorablePredictor, "load": "model"}]
        )
        assert [SAME_REQUESTS in label for label in edgesim.run(config).bound] == [False, True]


def create_workload(trace):
    return prepare_experiment(*load_scenario(create_scenario(trace))).workload


@pytest.mark.parametrize(("request_count", "item_count"), [(300, 3), (3000, 50), (30_000, 5)])
def test_coincidences_between_independent_traces_are_not_labelled(request_count, item_count):
    workloads = [
        create_workload(create_trace(seed, request_count, item_count)) for seed in range(5)
    ]
    for trained in workloads:
        record = TrainingRecord.from_workload(trained)
        leaks = [bool(record.describe_leak(scored, 0)) for scored in workloads]
        assert leaks == [scored is trained for scored in workloads]


def test_bounded_sample_detects_one_percent_of_a_long_trace():
    workload = create_workload(create_trace(request_count=400_000, item_count=20_000))
    record = TrainingRecord.from_workload(workload)
    assert len(record.request_keys) == 2**17
    assert record.describe_leak(workload, 990 * SECOND) == SAME_REQUESTS


def test_further_training_keeps_the_earlier_records():
    train_model(create_scenario(FIRST_HALF), save="earlier")
    train_model(create_scenario(create_trace(1, start_s=EPOCH_S - 5000)), load="earlier")
    assert get_leak_label(create_scenario(FIRST_HALF)) == SAME_REQUESTS
    assert get_leak_label(create_scenario(SECOND_HALF)) == ""


def test_generated_workload_is_labelled_for_the_same_seed_after_the_warm_up():
    train_model(SMALL_ZIPF_SCENARIO | {"duration": "10 min"})
    assert get_leak_label(SMALL_ZIPF_SCENARIO) == SAME_REQUESTS
    lower_rate = {"workload": {"items": 300, "rate": "2/s"}}
    assert get_leak_label(SMALL_ZIPF_SCENARIO | lower_rate) == SAME_REQUESTS
    assert get_leak_label(SMALL_ZIPF_SCENARIO | {"warmup": "10 min"}) == ""
    assert get_leak_label(SMALL_ZIPF_SCENARIO | {"seed": 2}) == ""


@pytest.mark.parametrize("groups", [{}, {"all": {"share": 1}}])
def test_policy_is_labelled_when_its_forecaster_trained_on_the_scored_loads(groups):
    config = {"duration": "170 h", "replications": 1, "period": "1 d", "groups": groups}
    config["workload"] = {"items": 20, "users": 10, "rate": "0.02/s"}
    edgesim.run(config | {"policies": ["lru"], "forecasters": [DMTP | {"save": "model"}]})
    policy = {"load": None, "forecaster": DMTP | {"load": "model"}}
    assert "dmtp" in get_leak_label(config, **policy)
    assert get_leak_label(config | {"warmup": "168 h"}, **policy) == ""
    assert get_leak_label(config | {"seed": 2}, **policy) == ""
    results = edgesim.run(config | {"policies": ["lru"], "forecasters": [policy["forecaster"]]})
    assert any(
        "later times" in fallback.message
        for fallback in find_diagnostics(results, DiagnosticCode.FORECAST_FALLBACK)
    )


def create_version_1_scenario(paths=VERSION_1_TRACE, **config):
    workload, network = {"items": VERSION_1 / "items.csv"}, {"cells": 1}
    return create_trace_scenario(paths, workload=workload, network=network, period="20 s", **config)


def test_version_1_model_predicts_what_it_did_in_version_0_2_0():
    results = edgesim.run(create_version_1_scenario(policies=[VERSION_1_POLICY]))
    assert results.popularity_error.item() == pytest.approx(0.415777, abs=1e-4)


def test_version_1_model_is_labelled_on_any_copy_of_its_requests():
    Path("copy.csv.gz").write_bytes(gzip.compress(VERSION_1_TRACE[1].read_bytes()))
    for paths in (VERSION_1_TRACE, VERSION_1_TRACE[1], "copy.csv.gz"):
        assert get_leak_label(create_version_1_scenario(paths), **VERSION_1_POLICY) == SAME_REQUESTS
    trace = pd.concat(map(pd.read_csv, VERSION_1_TRACE))
    trace.assign(time=trace.time + 600).to_csv("next.csv", index=False)
    longer = create_version_1_scenario([*VERSION_1_TRACE, "next.csv"], warmup="600 s")
    assert get_leak_label(longer, **VERSION_1_POLICY) == ""
    unrelated = trace.assign(item=trace.item.to_numpy()[::-1])[:500]
    assert get_leak_label(create_version_1_scenario(unrelated), **VERSION_1_POLICY) == ""


def test_saving_a_version_1_model_again_hashes_its_text_and_keeps_its_label():
    text = re.compile(rb"203\.0\.113|secret|alice|owner")
    assert len(set(text.findall(VERSION_1_POLICY["load"].read_bytes()))) == 4
    config = create_version_1_scenario(VERSION_1_TRACE[0], duration="60 s")
    edgesim.run(config | {"policies": [VERSION_1_POLICY | {"save": "model"}]})
    assert not text.search(Path("model").read_bytes())
    scored = create_version_1_scenario(VERSION_1_TRACE[1])
    assert get_leak_label(scored, **VERSION_1_POLICY | {"load": "model"}) == SAME_REQUESTS


@pytest.mark.usefixtures("short_autoencoder_training")
@pytest.mark.parametrize("name", ["cf", "deepcachnet", "ctr"])
def test_saved_model_contains_no_text_or_exact_number_from_its_data(name):
    trace = create_trace(request_count=200).assign(cell="privatecell", device="privatephone")
    trace["item"], trace["user"] = "/privateurl?q=" + trace.item, "10.9.8." + trace.user.astype(str)
    users = pd.DataFrame({"user": trace.user.unique(), "privatecolumn": 3232235777})
    items = pd.DataFrame({"item": trace.item.unique(), "title": "privateword"})
    trace.to_csv("privatefile.csv", index=False)
    config = create_trace_scenario(
        "privatefile.csv", workload={"users": users, "items": items}, period="300 s"
    )
    edgesim.run(config | {"policies": [{"use": name, "save": "model"}]})
    contents = Path("model").read_bytes()
    assert not re.search(rb"private|10\.9\.8", contents)
    assert np.float64(3232235777).tobytes() not in contents


def test_each_model_has_a_distinct_salt_and_the_same_results():
    hashes, errors = [], []
    for path in ("first", "second"):
        edgesim.run(create_scenario(FIRST_HALF, policies=[{"use": "cf", "save": path}]))
        hashes.append(set(load_model(Path(path), "cf")[1]["model"]["users"]["ids"]))
        policies = ["cf", {"use": "cf", "load": path, "name": "loaded"}]
        errors.append(edgesim.run(create_scenario(FIRST_HALF, policies=policies)).popularity_error)
    assert (len(hashes[0]), len(hashes[0] & hashes[1])) == (9, 0)
    assert errors[0].tolist() == errors[1].tolist()
    assert errors[0][1] != errors[0][0]


def test_save_and_load_expand_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    train_model(create_scenario(TRACE), save="~/predictor")
    assert get_leak_label(create_scenario(TRACE), load="~/predictor") == SAME_REQUESTS
    edgesim.forecast(make_daily_loads(), DMTP | {"save": "~/forecaster"})
    assert len(edgesim.forecast(make_daily_loads(), DMTP | {"load": "~/forecaster"})) == 2
    config = {"duration": "3 h", "workload": {"items": 20, "rate": "0.1/s"}, "policies": ["lru"]}
    forecasters = [DMTP | {"load": "~/forecaster"}]
    assert not edgesim.run(config | {"forecasters": forecasters}).problems
    assert {path.name for path in (tmp_path / "home").iterdir()} == {"forecaster", "predictor"}
    assert not Path("~").exists()
