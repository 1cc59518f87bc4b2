"""The Gymnasium environment, and agents as policies."""

import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from scipy import sparse

import edgesim
from edgesim.common.errors import ErrorCode, PluginError
from edgesim.experiment.preparation import MAX_RUN_CELLS
from edgesim.predictors.ewma import Ewma
from tests.support.helpers import (
    INSTANT_LINKS,
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    invoke_cli,
    write_file,
)
from tests.support.runs import REPAIR_PROCESS, create_event

ENV_ID = "edgesim.agents.env:EdgeCache-v0"
PLACEMENTS = ["top", "thrifty", {"use": "thrifty", "budget": 1.5}]


def create_growing_trace(seed=0, count=1500):
    """Return a trace with 3 cells, a growing catalogue, unequal sizes and a 5-minute gap."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.random(count)) * 1200
    items = rng.zipf(1.3, count) % 60 + (times // 20).astype(int)
    columns = {"cell": rng.integers(3, size=count), "size": (1 + items % 5) * 10**5}
    trace = create_requests(items, time=times - times[0], **columns)
    return trace[~trace.time.between(400, 700)]


SCENARIOS = {
    "zipf": SMALL_ZIPF_SCENARIO | {"warmup": "5 min"},
    "shot-noise": SMALL_ZIPF_SCENARIO
    | {"workload": {"kind": "shot-noise", "items": 400, "users": 30, "lifetime": "5 min"}}
    | {"network": {"cells": 2, "cache": "5%", "core": {"cache": "10%"}}},
    "trace": {
        "period": "1 min",
        "warmup": "150 s",
        "network": {"cache": "3 MB", "backhaul": {"rate": "2 Mbit/s"}},
        "workload": {"kind": "trace", "path": create_growing_trace()},
    },
}


class FullObservationAgent(edgesim.Agent):
    """Uses every array of the observation, so that any difference changes the results."""

    def __init__(self, columns=None):
        self.columns = columns

    def act(self, observation):
        noise = sum(int(values.sum()) for values in observation.values()) % 7
        scores = observation["recent"] + observation["demand"] * noise
        return scores * (1 + observation["cached"]) + observation["items"] % 3 * 0.01


def run_episode(env, act, replication=0, seed=None):
    """Return the observations, rewards and infos of `replication`, or of a training episode."""
    options = {"replication": replication} if seed is None else None
    observation, info = env.reset(seed=seed, options=options)
    observations, rewards, infos = [observation], [], [info]
    is_finished = False
    while not is_finished:
        observation, reward, terminated, truncated, info = env.step(act(observation))
        assert observation in env.observation_space
        observations.append(observation), rewards.append(reward), infos.append(info)
        is_finished = terminated or truncated
    return observations, rewards, infos


def create_zero_action(observation):
    return np.zeros(observation["demand"].shape)


def assert_same_as_run(metrics, config, policy, replication):
    row = edgesim.run(config, set={"policies": [policy]}).runs.iloc[replication]
    assert {"hit_ratio", "backhaul_load", "latency_p99_s", "popularity_error"} < metrics.keys()
    np.testing.assert_equal(metrics, {name: row[name] for name in metrics})
    # `thrifty` may find no profitable fetch.
    assert metrics["prefetch_bytes"] > 0 or policy["placement"] == "thrifty"


@pytest.mark.parametrize("columns", [None, 25])
@pytest.mark.parametrize("name", SCENARIOS)
def test_env_passes_gymnasium_check_without_warnings(name, columns):
    with warnings.catch_warnings(action="error"):
        check_env(edgesim.make_env(SCENARIOS[name], columns=columns))


@pytest.mark.parametrize(("pooling", "columns"), [("all", None), ("cell", 25)])
@pytest.mark.parametrize("placement", PLACEMENTS, ids=["top", "thrifty", "budget"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_env_with_predictor_actions_matches_predictor_run(name, placement, pooling, columns):
    config, replication = SCENARIOS[name], int(name != "trace")
    env = edgesim.make_env(config, placement=placement, columns=columns, skips_empty_periods=True)
    predictor = Ewma(pooling=pooling)

    def act(_observation):
        if not env.period.index:
            predictor.context = env.context
            predictor.start()
        predictor.observe(env.period)
        return predictor.predict()

    metrics = run_episode(env, act, replication)[2][-1]["figures"]
    policy = {"use": "ewma", "pooling": pooling, "placement": placement}
    assert_same_as_run(metrics, config, policy, replication)


@pytest.mark.parametrize("columns", [None, 25])
@pytest.mark.parametrize("placement", PLACEMENTS, ids=["top", "thrifty", "budget"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_agent_run_matches_its_episode(name, placement, columns):
    config, replication, agent = (
        SCENARIOS[name],
        int(name != "trace"),
        FullObservationAgent(columns),
    )
    env = edgesim.make_env(config, placement=placement, columns=columns)
    metrics = run_episode(env, agent.act, replication)[2][-1]["figures"]
    assert_same_as_run(metrics, config, {"use": agent, "placement": placement}, replication)


def test_episode_matches_hand_calculation():
    trace = create_requests("AABBBCAA", time=[0, 1, 2, 11, 12, 13, 21, 22], size=10)
    config = create_trace_scenario(trace, cache="1 item", period="10 s", warmup="20 s")
    env = edgesim.make_env(config, columns=4)

    def get_columns(observation):
        return [observation[name][0].tolist() for name in ("items", "demand", "cached")]

    observation, info = env.reset(options={"replication": 0})
    assert get_columns(observation) == [[0, 1, -1, -1], [2, 1, 0, 0], [0, 1, 0, 0]]
    assert (info["hits"], info["backhaul_bytes"]) == (1, 20)
    # B hits twice and C is not admitted: 2 hits, and the backhaul of 2 items saved.
    observation, reward, *end_flags, info = env.step([[0, 1, 0, 5]])
    assert get_columns(observation) == [[0, 1, 2, -1], [0, 2, 1, 0], [0, 1, 0, 0]]
    assert (reward, end_flags, info["measuring"]) == (4, [False, False], False)
    assert observation["sizes"].tolist() == [[10, 10, 10, 0]]
    decay = 0.5**0.1
    assert observation["recent"][0] / (1 - decay) == pytest.approx([2 * decay, decay + 2, 1, 0])
    # C is prefetched but not requested, and A misses twice: no hit, and 1 extra transfer.
    observation, reward, *end_flags, info = env.step([[False, False, True, False]])
    assert (reward, end_flags, info["measuring"]) == (-1, [False, True], True)
    assert observation["prefetch_bytes"].tolist() == [10]
    assert (info["figures"]["requests"], info["figures"]["backhaul_load"]) == (2, 1.5)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([[0, 0, 0, 0]])


def test_observation_omits_expired_items():
    config = create_trace_scenario(create_requests("ABC", time=[0, 8, 15]), period="10 s")
    observation, _ = edgesim.make_env(config, columns=2, ttl="5 s").reset(
        options={"replication": 0}
    )
    assert observation["cached"].tolist() == [[0, 1]]


def test_step_counters_match_periods_table():
    config = SCENARIOS["trace"]
    observations, _, infos = run_episode(edgesim.make_env(config), FullObservationAgent().act)
    periods = edgesim.run(config, set={"policies": [FullObservationAgent]}).periods
    for name in ("requests", "hits", "backhaul_bytes", "prefetch_bytes"):
        table = periods.pivot_table(name, "period", "cell", "sum", fill_value=0).to_numpy()
        np.testing.assert_array_equal([observation[name] for observation in observations], table)
        assert [info[name] for info in infos] == table.sum(axis=1).tolist()


def test_reward_penalises_useless_prefetches_and_is_configurable():
    config = SMALL_ZIPF_SCENARIO | {"workload": {"items": 300, "rate": "0.2/s"}}

    def sum_rewards_and_hits(act, **settings):
        _, rewards, infos = run_episode(edgesim.make_env(config, **settings), act)
        return sum(rewards), sum(info["hits"] for info in infos[1:])

    def score_by_last_demand(observation):
        return np.broadcast_to(observation["demand"].sum(axis=0), observation["demand"].shape)

    assert (
        sum_rewards_and_hits(score_by_last_demand)[0]
        < 0
        < sum_rewards_and_hits(create_zero_action)[0]
    )
    reward, hits = sum_rewards_and_hits(score_by_last_demand, backhaul_price=0)
    assert reward == hits > 0
    assert sum_rewards_and_hits(score_by_last_demand, reward=lambda info: -info["hits"])[0] == -hits


def test_narrow_observation_keeps_cached_and_popular_items_in_stable_columns():
    config, retained_count = SCENARIOS["trace"], 0
    wide = run_episode(edgesim.make_env(config), create_zero_action)[0]
    narrow = run_episode(edgesim.make_env(config, columns=30), create_zero_action)[0]
    assert wide[-1]["items"].max() > 90
    for full, partial, previous in zip(wide[1:], narrow[1:], narrow, strict=False):
        for name in ("sizes", "demand", "cached"):
            expected = np.take_along_axis(full[name], partial["items"], 1)
            np.testing.assert_array_equal(partial[name], expected)
        assert partial["cached"].sum() == full["cached"].sum()
        assert partial["demand"].max() == full["demand"].max()
        for items, previous_items in zip(partial["items"], previous["items"], strict=True):
            is_retained = np.isin(items, previous_items)
            assert len(set(items)) == 30
            assert (items[is_retained] == previous_items[is_retained]).all()
            retained_count += is_retained.sum()
    assert retained_count > 1000


def test_column_score_prefetches_the_column_item():
    trace = create_requests("ABCDDDEEC", time=[0, 1, 2, 3, 4, 5, 6, 7, 15])
    env = edgesim.make_env(create_trace_scenario(trace, cache="1 item", period="10 s"), columns=2)
    observation, _ = env.reset(options={"replication": 0})
    assert sorted(observation["items"][0]) == [3, 4]
    observation, *_ = env.step(sparse.csr_array(observation["items"] == 3))
    assert observation["items"][observation["cached"] == 1].tolist() == [3]


def test_large_catalogue_gets_bounded_column_count():
    env = edgesim.make_env(SMALL_ZIPF_SCENARIO | {"workload": {"items": 200_000, "rate": "3/s"}})
    observations = run_episode(env, FullObservationAgent().act)[0]
    assert env.action_space.shape == (3, 2048)
    assert observations[-1]["cached"].sum(axis=1).tolist() == [20, 20, 20]
    assert edgesim.make_env(SMALL_ZIPF_SCENARIO).action_space.shape == (3, 300)


@pytest.mark.parametrize("columns", [None, 25])
def test_spaces_and_observations_do_not_depend_on_future_requests(columns):
    past_requests, future_requests = (
        create_growing_trace().query("time < 840"),
        create_growing_trace(1, 6000).query("time >= 840"),
    )
    futures = [
        past_requests.tail(1).assign(time=900),
        future_requests.assign(
            item=np.arange(len(future_requests)) + 1000, size=10**5 + future_requests["item"]
        ),
    ]
    config = SCENARIOS["trace"] | {"network": {"cache": "10 items"}}
    envs = [
        edgesim.make_env(
            config, set={"workload.path": pd.concat([past_requests, future])}, columns=columns
        )
        for future in futures
    ]
    assert envs[0].observation_space == envs[1].observation_space
    first, second = (run_episode(env, FullObservationAgent().act) for env in envs)
    for index, count in enumerate((14, 13, 14)):
        assert data_equivalence(first[index][:count], second[index][:count], exact=True)


def test_seeded_episodes_are_reproducible_and_differ_from_scored_replications():
    env = edgesim.make_env(SMALL_ZIPF_SCENARIO)
    resets = [env.reset(seed=seed) for seed in (0, None, None, 0, None)]
    demands = [observation["demand"].tobytes() for observation, _ in resets]
    assert demands[3:] == demands[:2]
    assert len(set(demands)) == 3
    assert min(info["replication"] for _, info in resets) > MAX_RUN_CELLS
    scored = [env.reset(options={"replication": index})[0]["demand"] for index in range(5)]
    assert not {demand.tobytes() for demand in scored} & set(demands)


def test_training_episode_on_trace_ends_with_warmup():
    trace = create_requests("AB" * 50, cell=0)
    events = [{"kind": "outage", "cell": 0, "at": "50 s", "for": "5 s"}]
    config = create_trace_scenario(trace, period="10 s", warmup="40 s", events=events)

    def count_requests(env, **episode):
        return sum(info["requests"] for info in run_episode(env, create_zero_action, **episode)[2])

    assert count_requests(edgesim.make_env(config), seed=0) == 40
    assert count_requests(edgesim.make_env(config), replication=0) == 100
    assert count_requests(edgesim.make_env(config, set={"duration": "60 s"}), seed=0) == 60
    with pytest.warns(UserWarning, match="warmup"):
        assert count_requests(edgesim.make_env(config | {"warmup": 0}), seed=0) == 100


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"replicate": 0}, ErrorCode.UNKNOWN_KEY),
        ({"replication": -1}, ErrorCode.INVALID_VALUE),
        ({"replication": "0"}, ErrorCode.INVALID_VALUE),
    ],
)
def test_invalid_reset_options_are_rejected(options, code):
    with expect_input_error(code, mentions=list(options)):
        edgesim.make_env(SMALL_ZIPF_SCENARIO).reset(options=options)


def test_skipped_periods_produce_no_steps():
    config = create_trace_scenario(
        create_requests("AAAB", time=[0, 1, 55, 200]), period="10 s", duration="100 s"
    )
    infos = run_episode(edgesim.make_env(config, skips_empty_periods=True), create_zero_action)[2]
    assert [info["period"] for info in infos] == [0, 1, 5, 6, 9]
    assert [info["hits"] for info in infos] == [1, 0, 1, 0, 0]
    assert len(run_episode(edgesim.make_env(config), create_zero_action)[2]) == 10


def test_overload_terminates_episode_with_message():
    times = np.append(np.arange(10), 25 + np.arange(3000) / 1000)
    network = INSTANT_LINKS | {"backhaul": {"rate": "1 Mbit/s"}}
    config = create_trace_scenario(
        create_requests(range(3010), time=times), network=network, period="20 s"
    )
    env = edgesim.make_env(config)
    observation, _ = env.reset(options={"replication": 0})
    observation, _, terminated, truncated, info = env.step(create_zero_action(observation))
    assert (terminated, truncated, info["status"]) == (True, False, "overloaded")
    assert "network.backhaul.rate" in info["message"]
    assert observation in env.observation_space
    with expect_input_error(ErrorCode.LIMIT_EXCEEDED, mentions="network.backhaul.rate"):
        edgesim.make_env(config | {"period": "27 s"}).reset(options={"replication": 0})


@pytest.mark.parametrize("columns", [400, 25])
def test_invalid_action_is_rejected_without_state_change(columns):
    env = edgesim.make_env(SMALL_ZIPF_SCENARIO, columns=columns)
    valid_action = np.ones((3, columns))
    env.reset(seed=0)
    expected = env.step(valid_action)
    env.reset(seed=0)
    for action, mentions in [
        (valid_action.T, [f"({columns}, 3)", f"(3, {columns})"]),
        (3, "()"),
        (valid_action * np.nan, "NaN"),
        (valid_action * np.inf, "infinity"),
        (-valid_action, "negative"),
        (-np.ones(300), "negative"),
        (None, "None"),
        ("top", "'top'"),
    ]:
        with expect_input_error(ErrorCode.INVALID_VALUE, key="action", mentions=mentions):
            env.step(action)
    assert data_equivalence(env.step(valid_action), expected, exact=True)


@pytest.mark.parametrize(
    ("settings", "code", "mentions"),
    [
        ({"colums": 5}, ErrorCode.UNKNOWN_KEY, ["'colums'", "'columns'"]),
        ({"columns": 0}, ErrorCode.INVALID_VALUE, ["columns", "0"]),
        ({"columns": 10**9}, ErrorCode.INVALID_VALUE, ["columns", "1000000000"]),
        ({"placement": "thrify"}, ErrorCode.UNKNOWN_NAME, "'thrifty'"),
        ({"budget": 1}, ErrorCode.CONFLICTING_SETTINGS, ["top", "budget"]),
        ({"backhaul_price": -1}, ErrorCode.INVALID_VALUE, ["backhaul_price", "-1"]),
        ({"reward": "hits"}, ErrorCode.INVALID_VALUE, ["reward", "'hits'"]),
        ({"set": {"period": "1 h"}}, ErrorCode.CONFLICTING_SETTINGS, "period"),
    ],
)
def test_invalid_settings_are_rejected(settings, code, mentions):
    with expect_input_error(code, mentions=mentions):
        edgesim.make_env(SMALL_ZIPF_SCENARIO, **settings)


def test_core_eviction_error_names_the_plugin():
    class FailingEviction(edgesim.EvictionPolicy):
        def insert(self, item, size):
            raise KeyError(item, size)

        def evict(self):
            return 0

    core = {"cache": "5 items", "policy": FailingEviction}
    env = edgesim.make_env(SMALL_ZIPF_SCENARIO, set={"network.core": core})
    with pytest.raises(PluginError, match=r"FailingEviction\.insert.*KeyError"):
        env.reset()


def test_vector_env_matches_single_env_and_autoresets():
    with warnings.catch_warnings(action="error"):
        envs = gymnasium.make_vec(ENV_ID, 2, scenario=SMALL_ZIPF_SCENARIO)
        single = run_episode(
            gymnasium.make(ENV_ID, scenario=SMALL_ZIPF_SCENARIO),
            lambda observation: observation["recent"],
            seed=1,
        )
    observations, _ = envs.reset(seed=0)
    for reward in single[1]:
        observations, rewards, _, truncated, infos = envs.step(observations["recent"])
        assert rewards[1] == reward
    assert truncated.all()
    assert infos["figures"]["hit_ratio"][1] == single[2][-1]["figures"]["hit_ratio"]
    assert envs.step(observations["recent"])[4]["period"].tolist() == [0, 0]


def test_agent_with_env_reference_runs_as_policy():
    agent = FullObservationAgent()
    agent.env = edgesim.make_env(SMALL_ZIPF_SCENARIO)
    metrics = run_episode(agent.env, agent.act)[2][-1]["figures"]
    assert_same_as_run(metrics, SMALL_ZIPF_SCENARIO, {"use": agent, "placement": "top"}, 0)


def test_agent_template_passes_check():
    assert invoke_cli("new", "agent").exit_code == 0
    assert edgesim.check("my_agent.py:MyAgent").passed.all()


def test_make_env_without_gymnasium_names_the_extra():
    code = (
        "import sys; sys.modules['gymnasium'] = None\n"
        "import edgesim; edgesim.Agent.act; edgesim.make_env()"
    )
    process = subprocess.run(
        [sys.executable, write_file("bare.py", code)], capture_output=True, text=True
    )
    assert "pip install '.[agents]'" in process.stderr.splitlines()[-1]


def test_episode_with_events_and_processes_matches_run():
    write_file("mine.py", REPAIR_PROCESS)
    config = SMALL_ZIPF_SCENARIO | {"events": [create_event("resize", 500, 300, cache="4 items")]}
    config |= {
        "processes": [{"use": "mine.py:fail_and_repair", "cell": 2}],
        "groups": {"a": 0.5, "b": 0.5},
    }
    env = edgesim.make_env(config)
    (observation, info), is_finished = env.reset(options={"replication": 0}), False
    while not is_finished:
        observation, _, *end_flags, info = env.step(np.zeros_like(observation["demand"]))
        is_finished = any(end_flags)
    run = edgesim.run(config | {"policies": ["lru"]}).iloc[0]  # With no plan, a cache is LRU.
    for metric in ("hit_ratio", "backhaul_load", "failed_ratio"):
        assert info["figures"][metric] == run[metric] > 0
