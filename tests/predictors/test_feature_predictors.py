"""The predictors `deepcachnet`, `ctr`, `cf` and `cosine` in a simulation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.predictors.learning import online
from tests.support.helpers import (
    assert_cli_error,
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    invoke_cli,
    run_trace,
    write_file,
)

ITEMS_PER_PERIOD = 12


def build_cold_start_scenario(period_count=30, start_s=0, prefix="a"):
    """Return a scenario whose items are released just before a period, and requested only in it.

    Of each period's twelve items, cell 0 requests the two comedies and cell 1 the two dramas.
    """
    rng, items, rows = np.random.default_rng(0), [], []
    for period_index in range(period_count):
        genres = rng.permutation(["comedy", "drama", *["unrequested"] * 4] * 2)
        for index, genre in enumerate(genres):
            item, time_s = f"{prefix}{period_index}-{index}", start_s + 100 * period_index
            items.append({"item": item, "genre": genre, "release": time_s - 1})
            for user in {"comedy": range(0, 40, 2), "drama": range(1, 40, 2)}.get(genre, ()):
                rows.append({"time": time_s + user, "item": item, "user": user, "cell": user % 2})
    users = pd.DataFrame({"user": range(40), "segment": ["light", "heavy"] * 20})
    workload = {"items": pd.DataFrame(items), "users": users}
    return create_trace_scenario(
        pd.DataFrame(rows), cache="2 items", workload=workload, period="100 s"
    )


def measure_cold_start_hit_ratio(policy, period_count=60, warmup="5000 s"):
    config = build_cold_start_scenario(period_count) | {"policies": [policy], "warmup": warmup}
    return edgesim.run(config).hit_ratio.item()


@pytest.mark.parametrize(
    "policy",
    [
        {"use": "deepcachnet", "encoder": "none"},
        *({"use": "ctr", "dense": name} for name in ("bucket", "scaled", "concat")),
    ],
    ids=str,
)
def test_features_predict_unrequested_items(policy):
    assert measure_cold_start_hit_ratio(policy) > 0.9


@pytest.mark.parametrize("name", ["deepcachnet", "ctr"])
def test_default_settings_learn_features_and_a_saved_model_needs_no_retraining(name):
    assert measure_cold_start_hit_ratio({"use": name, "save": "model.safetensors"}) > 0.9
    later = build_cold_start_scenario(4, start_s=9000, prefix="b") | {"warmup": "100 s"}
    results = edgesim.run(later | {"policies": [name, {"use": name, "load": "model.safetensors"}]})
    untrained, loaded = results.hit_ratio
    assert untrained < 0.7 < 0.9 < loaded
    assert results.bound.tolist() == ["", ""]
    assert str(Path("model.safetensors").absolute()) in results.scenario["provenance"]["sha256"]


def test_ranking_loss_finds_the_new_items_that_any_cell_requests():
    policy = {"use": "deepcachnet", "encoder": "none", "loss": "ranking"}
    assert measure_cold_start_hit_ratio(policy) >= 2 / 4


def test_predictors_without_features_cannot_rank_new_items():
    chance_level = 2 / ITEMS_PER_PERIOD
    assert measure_cold_start_hit_ratio("cf", 60, "3000 s") == pytest.approx(chance_level, abs=0.12)
    assert measure_cold_start_hit_ratio("ewma", 30, "1000 s") == 0


def test_new_items_enter_a_candidate_set_that_is_smaller_than_the_catalogue(monkeypatch):
    monkeypatch.setattr(online, "_MIN_CANDIDATES", 10)
    assert measure_cold_start_hit_ratio("ctr") > 0.9


def test_cosine_ranks_by_similarity_to_past_requests():
    items = pd.DataFrame({"item": list("ABCDEF"), "release": 0})
    items["genre"] = ["war|drama", "war|drama", "war|epic", "song|epic", "song|live", "song|live"]
    trace = create_requests("ABCDEF", time=[0, 10, 11, 12, 13, 14])
    periods = run_trace(trace, ["cosine"], "3 items", {"items": items}, period="10 s").periods
    assert periods.hits.tolist() == [0, 2]
    assert periods.prefetch_bytes.sum() == 2_000_000


@pytest.mark.parametrize("name", ["deepcachnet", "ctr", "cosine"])
def test_catalogue_without_features_is_rejected(name):
    result = invoke_cli("run", "--set", "workload={kind: zipf}", "--set", f"policies=[lru, {name}]")
    assert_cli_error(result, ErrorCode.UNMET_REQUIREMENT, [name, "workload.items"])


@pytest.mark.parametrize(
    ("policy", "code", "mentions"),
    [
        ({"use": "ctr", "dense": "memry"}, ErrorCode.INVALID_VALUE, ["memry", "memory", "bucket"]),
        ({"use": "ctr", "temperature": 0}, ErrorCode.INVALID_VALUE, "temperature"),
        ({"use": "cf", "factors": 2.5}, ErrorCode.INVALID_VALUE, ["factors", "2.5"]),
        ({"use": "cf", "device": "abacus"}, ErrorCode.UNKNOWN_NAME, ["abacus", "cpu", "cuda"]),
        ({"use": "cf", "loss": "rating"}, ErrorCode.UNMET_REQUIREMENT, "rating"),
        ({"use": "ewma", "save": "model"}, ErrorCode.CONFLICTING_SETTINGS, ["ewma", "save"]),
        ({"use": "cf", "load": "absent"}, ErrorCode.FILE_NOT_FOUND, "absent"),
    ],
)
def test_invalid_setting_is_rejected(policy, code, mentions):
    with expect_input_error(code, mentions=mentions):
        run_trace(create_requests("ABC"), [policy])


def test_rating_loss_prefers_the_item_with_the_higher_rating():
    items = np.tile(["good", "bad"], 600)
    trace = create_requests(
        items,
        user=np.arange(1200) % 7,
        rating=np.where(items == "good", 5, 1),
        size=np.where(items == "good", 3, 1),
    )
    policies, timing = [{"use": "cf", "loss": "rating"}], {"period": "20 s", "warmup": "800 s"}
    runs = run_trace(trace, policies, "1 item", network={"cells": 1}, **timing)
    assert runs.byte_hit_ratio.item() == 0.75


def test_context_columns_reach_predictors_unchanged():
    text = "Time;Item;Device;hour;mood;next_use\n3;C;;7;x;0\n0;A;phone;1,5;y;9\n1;B;tv;;z;9\n20;A;watch;2;z;0\n"
    path = write_file("log.csv", text)
    table = collect_periods(create_trace_scenario(path, period="10 s"))[0].requests
    assert table.device.fillna("").tolist() == ["phone", "tv", ""]
    np.testing.assert_equal(table.hour.to_numpy(), [1.5, np.nan, 7])
    assert not {"mood", "next_use"} & set(table)
    selected = collect_periods(
        create_trace_scenario(path, workload={"context": ["mood"]}, period="10 s")
    )[0].requests
    assert selected.mood.tolist() == ["y", "z", "x"]
    with expect_input_error(ErrorCode.MISSING_COLUMN, mentions="wether"):
        run_trace(path, workload={"context": ["wether"]})


@pytest.mark.usefixtures("short_autoencoder_training")
@pytest.mark.parametrize("name", ["deepcachnet", "ctr", "cosine"])
def test_irregular_features_and_a_trace_without_users_are_supported(name):
    items = pd.DataFrame({"item": list("ABC"), "as_of": [0, 15, 25], "blank": None})
    items["tags"] = [["x", "y"], [], ["x"]]
    items["mixed"] = [1, "two", None]
    items["huge"] = [np.inf, -1e300, 0]
    trace = create_requests(
        "ABCD" * 15,
        device=[1, "tv", None] * 20,
        location=[{"x": 1}, None] * 30,
        activity=[["a", "b"]] * 60,
    )
    for table in (trace, trace[["time", "item"]]):
        runs = run_trace(table, [name], "2 items", {"items": items}, period="10 s")
        assert runs.hit_ratio.item() > 0.2


def test_save_and_load_reject_other_files_and_models():
    config, user_file = build_cold_start_scenario(3), write_file("notes.txt", "user data")
    edgesim.run(config | {"policies": [{"use": "cf", "save": "model"}]})
    for policy, code in [
        ({"use": "cf", "save": user_file}, ErrorCode.OUTPUT_CONFLICT),
        ({"use": "cf", "load": user_file}, ErrorCode.UNREADABLE_FILE),
        ({"use": "ctr", "load": "model"}, ErrorCode.UNSUPPORTED_FORMAT),
        ({"use": "cf", "load": "model", "save": "model"}, ErrorCode.OUTPUT_CONFLICT),
    ]:
        with expect_input_error(code):
            edgesim.run(config | {"policies": [policy]})
    assert user_file.read_text() == "user data"
    with pytest.warns(UserWarning, match="'factors': 16.*'factors': 4"):
        edgesim.run(config | {"policies": [{"use": "cf", "load": "model", "factors": 4}]})


def test_results_are_independent_of_the_job_count():
    config = build_cold_start_scenario(8) | {"policies": ["ctr", "federated"]}
    parallel, serial = edgesim.run(config, jobs=2), edgesim.run(config)
    pd.testing.assert_frame_equal(get_metrics(parallel), get_metrics(serial))


@pytest.mark.parametrize("name", ["deepcachnet", "ctr"])
def test_hit_ratio_on_movielens_is_within_three_percent_of_ewma(public_data, name):
    overrides = {"workload.path": public_data("ml-100k"), "network.cache": "100 items"}
    overrides |= {"period": "1 d", "warmup": "30 d", "policies": [name]}
    assert edgesim.run("movielens", set=overrides).hit_ratio.item() > 0.97 * 0.297
