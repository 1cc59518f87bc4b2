"""A scenario's `metrics`, compared with scikit-learn's and with hand calculations."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as sklearn_metrics

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.report.html.page_tables import build_prediction_table
from edgesim.report.sweep_view import SweepView
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    write_file,
)

BUILT_INS = ["mse", "mae", "precision@3", "recall@3", "ndcg@3", "ndcg@500"]
CELL_COUNT, PERIOD_S, PERIOD_COUNT = 3, 10, 8


def create_growing_trace():
    """Return requests whose catalogue grows, with an idle cell and an empty period."""
    rng = np.random.default_rng(0)
    times = np.append(0, np.sort(rng.integers(0, PERIOD_S * PERIOD_COUNT + 3, 200)))
    trace = pd.DataFrame({"time": times, "cell": rng.integers(0, CELL_COUNT, len(times))})
    trace["item"] = rng.integers(0, 4 + times // 4)
    periods = times // PERIOD_S
    return trace[(periods != 4) & ((periods != 2) | (trace["cell"] != 1))]


def create_scenario(policies, metrics, **settings):
    settings = {"period": f"{PERIOD_S} s", "metrics": metrics} | settings
    return create_trace_scenario(create_growing_trace(), policies, **settings)


def compute_expected_metrics(actual, predicted):
    # With a constant discount, scikit-learn's tie-averaged DCG counts the relevant items.
    top_count = sklearn_metrics._ranking._tie_averaged_dcg(
        actual > 0, predicted, np.cumsum(np.arange(len(actual)) < 3)
    )
    return [
        sklearn_metrics.mean_squared_error(actual, predicted),
        sklearn_metrics.mean_absolute_error(actual, predicted),
        top_count / 3,
        top_count / np.count_nonzero(actual),
        *(sklearn_metrics.ndcg_score([actual], [predicted], k=k) for k in (3, 500)),
    ]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_shared", [False, True])
def test_built_in_metrics_match_scikit_learn(convert, is_shared):
    counts, predictions = [], []

    class TiedPredictor(edgesim.Predictor):
        def observe(self, period):
            counts.append(period.counts.toarray())

        def predict(self):
            shape = 1 if is_shared else CELL_COUNT, counts[-1].shape[1]
            predictions.append(self.context.rng.choice([0, 0, 0, 0.5, 1, 2.5], shape))
            predictions[-1][0] *= len(counts) != 3  # One row is all zero.
            return convert(predictions[-1])

    policy = {"use": TiedPredictor, "placement": "thrifty"}
    results = edgesim.run(create_scenario([policy], BUILT_INS, warmup="15 s"))
    # The last period is truncated, and period 1 starts within the warm-up.
    expected = np.full((PERIOD_COUNT + 1, CELL_COUNT, len(BUILT_INS)), np.nan)
    for index in range(2, PERIOD_COUNT):
        predicted = edgesim.widen(predictions[index - 1], counts[index].shape[1])
        if is_shared:
            past_requests = 1 + sum(past.sum(1, keepdims=True) for past in counts[:index])
            predicted = predicted * past_requests / past_requests.sum()
        for cell in np.flatnonzero(counts[index].any(1)):
            expected[index, cell] = compute_expected_metrics(counts[index][cell], predicted[cell])
    assert np.isnan(expected[2:PERIOD_COUNT, :, 0]).sum() == CELL_COUNT + 1
    np.testing.assert_allclose(results.periods[BUILT_INS], expected.reshape(-1, len(BUILT_INS)))
    np.testing.assert_allclose(results.cells[BUILT_INS], np.nanmean(expected, 0))
    np.testing.assert_allclose(results[BUILT_INS].iloc[0], np.nanmean(expected, (0, 1)))


def test_new_items_and_ties_match_a_hand_calculation():
    class LastCounts(edgesim.Predictor):
        def observe(self, period):
            self.counts = period.totals

        def predict(self):
            return self.counts

    # Predicted: a 2, b 1, c 1, and the new d 0. Requested: a 1, b 1, d 2.
    trace = create_requests("aabcabddx")
    metrics = ["mse", "mae", "precision@2", "recall@2", "precision@10"]
    results = edgesim.run(create_trace_scenario(trace, [LastCounts], period="4 s", metrics=metrics))
    assert results[metrics].iloc[0].tolist() == [6 / 4, 4 / 4, 1.5 / 2, 1.5 / 3, 3 / 10]


def test_a_run_without_a_whole_predicted_period_has_a_note():
    results = edgesim.run(create_scenario(["oracle"], ["mse"], period="1 min"))
    assert results["mse"].isna().all()
    assert find_diagnostics(results, DiagnosticCode.NO_SCORED_PERIOD)


def test_every_kind_of_policy_agrees_with_a_scikit_learn_function():
    class EchoAgent(edgesim.Agent):
        def act(self, observation):
            return observation["demand"]

    class ExactOracle(edgesim.Oracle):
        def foresee(self, period):
            return period.counts

    policies = ["lru", ExactOracle, "ewma", "federated", EchoAgent]
    metrics = ["mae", "ndcg@5", "sklearn.metrics:mean_absolute_error"]
    scenario = SMALL_ZIPF_SCENARIO | {"duration": "6 min", "replications": 1, "metrics": metrics}
    results = edgesim.run(scenario | {"policies": policies})
    np.testing.assert_allclose(results["mae"], results["mean_absolute_error"])
    np.testing.assert_allclose(results[["mae", "ndcg@5"]][:2], [[np.nan, np.nan], [0, 1]])
    assert results["mae"][2:].gt(0).all()
    environment, is_finished = edgesim.make_env(scenario), False
    observation, _ = environment.reset(options={"replication": 0})
    while not is_finished:
        observation, _, _, is_finished, info = environment.step(observation["demand"])
    assert info["figures"]["ndcg@5"] == pytest.approx(results["ndcg@5"].iloc[-1])


def test_intervals_come_from_replications_or_from_blocks():
    def negative(actual, predicted):
        return -np.abs(actual - predicted).mean()

    policies, metrics = ["ewma", "oracle"], ["mae", negative]
    results = edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": policies, "metrics": metrics})
    rows = results.summary.set_index(["policy", "metric"])
    first, second = results["negative"][:2]
    # Student's t for one degree of freedom.
    expected_low = (first + second) / 2 - 12.7062047 * abs(first - second) / 2
    assert rows.loc[("ewma", "negative"), "low"] == pytest.approx(expected_low)
    results = edgesim.run(create_scenario(policies, metrics))
    blocks = results.blocks.query("policy == 'ewma'").dropna()
    mean = np.average(blocks["mae"], weights=blocks["mae_sample_count"])
    row = results.summary.set_index(["policy", "metric"]).loc["ewma", "mae"]
    assert row["mean"] == pytest.approx(mean)
    assert row["low"] < mean < row["high"]
    row = results.summary.set_index(["policy", "metric"]).loc["oracle", "mae"]
    assert row["difference_low"] < row["difference"] < row["difference_high"]


def test_a_function_is_an_objective_and_survives_saving():
    source = (
        "def fit(actual, predicted, offset):\n    return offset - abs(actual - predicted).sum()"
    )
    write_file("mine.py", source)
    write_file(
        "scenario.yaml",
        "duration: 6 min\nperiod: 2 min\nreplications: 2\nworkload: {items: 50, rate: 1/s}\n"
        "policies: [lru, ewma, {use: ewma, name: other, half_life: 1 s}]\nobjective: fit\n"
        "metrics: [NDCG@10, {use: 'mine.py:fit', offset: 0, direction: maximize}]\n"
        "sweep: {network.cache: [5%, 10%]}",
    )
    output = invoke_cli("run", "scenario.yaml", "--out", "out", "--jobs", 1).output
    assert "highest fit" in output, output
    assert "NDCG@10" in output
    loaded = edgesim.load("out")
    assert {"fit", "ndcg@10"} < set(loaded.compute_summary("ewma")["metric"])
    table = build_prediction_table(SweepView(loaded))
    assert (table.titles, [row.policy for row in table.rows]) == (
        ["NDCG@10", "fit"],
        ["ewma", "other"] * 2,
    )
    resumed = edgesim.run("out/scenario.yaml", jobs=1)
    np.testing.assert_allclose(resumed["fit"], loaded["fit"])
    write_file("mine.py", source + " + 1")
    edited = edgesim.run("scenario.yaml", out="out", resume=True, jobs=1)
    assert edited.reused_run_count == 4  # Those of lru.
    np.testing.assert_allclose(edited["fit"], loaded["fit"] + 1)


@pytest.mark.parametrize("by", [None, "cell"])
def test_a_metric_is_a_plan_target(by):
    scenario = create_scenario(["ewma", "lru"], ["ndcg@3"])
    plan = edgesim.plan(scenario, targets="ndcg@3>=1%", between=["3 items", "4 items"], by=by)
    results = edgesim.run(scenario)
    np.testing.assert_allclose(plan["ndcg@3"], (results.cells if by else results)["ndcg@3"])
    assert plan["status"].iloc[[0, -1]].tolist() == ["met", "unmet"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda actual, _: actual, "array(")],
)
def test_a_failing_function_fails_the_runs_of_predictors(function, cause):
    with pytest.warns(match="lambda"):
        results = edgesim.run(create_scenario(["lru", "ewma"], [function]))
    assert results["status"].tolist() == ["ok", "failed"]
    assert cause in results["message"][1]


@pytest.mark.parametrize(
    ("settings", "code", "key"),
    [
        ({"metrics": ["ndcg"]}, ErrorCode.UNKNOWN_NAME, "metrics.0"),
        ({"metrics": ["ndcg@0"]}, ErrorCode.UNKNOWN_NAME, "metrics.0"),
        ({"metrics": ["mse", "MSE"]}, ErrorCode.DUPLICATE_VALUE, "metrics"),
        ({"metrics": [{"use": max, "name": "hits"}]}, ErrorCode.DUPLICATE_VALUE, "metrics.0"),
        ({"metrics": [lambda actual: actual]}, ErrorCode.INVALID_PLUGIN, "metrics.0"),
        ({"metrics": ["math:pi"]}, ErrorCode.INVALID_PLUGIN, "metrics.0"),
        ({"metrics": [np.dot], "objective": "dot"}, ErrorCode.MISSING_VALUE, "objective"),
        ({"objective": "mse"}, ErrorCode.UNKNOWN_NAME, "objective"),
    ],
)
def test_invalid_metrics_are_rejected(settings, code, key):
    with expect_input_error(code, key=key):
        edgesim.run(SMALL_ZIPF_SCENARIO | settings)
