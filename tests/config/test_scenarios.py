"""Validation of scenario keys, overrides, and path resolution."""

import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from tests.support.helpers import expect_input_error, invoke_cli, write_file

ALIAS_BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefghij", "bcdefghijk", strict=True)
)


@pytest.mark.parametrize(
    ("text", "code", "key", "mentions"),
    [
        ("seed: 1\nnetwork:\n  cashe: 5%", ErrorCode.UNKNOWN_KEY, "network.cashe", ["s.yaml, line 3", "'cache'"]),
        ("workload: {kind: zipf, exponnt: 1}", ErrorCode.UNKNOWN_KEY, "workload.exponnt", "'exponent'"),
        ("workload: {kind: trace, pth: a}", ErrorCode.UNKNOWN_KEY, "workload.pth", "'path'"),
        ("Seed: 1", ErrorCode.UNKNOWN_KEY, "Seed", "'seed'"),
        ("workload: {kind: zipff}", ErrorCode.UNKNOWN_NAME, "workload", "'zipf'"),
        ("workload: {kind: trace}", ErrorCode.MISSING_VALUE, "workload.path", []),
        ("workload: {kind: trace, path: absent.csv}", ErrorCode.FILE_NOT_FOUND, "workload.path", "absent.csv"),
        ("network: {backhaul: {rate: 100}}", ErrorCode.INVALID_UNIT, "network.backhaul.rate", "100"),
        ("network: {cells: 0}", ErrorCode.INVALID_VALUE, "network.cells", " 0 "),
        ("network: {cells: true}", ErrorCode.INVALID_VALUE, "network.cells", "True"),
        ("network: 5", ErrorCode.INVALID_VALUE, "network", "{key: value}"),
        ("workload: {exponent: .nan}", ErrorCode.INVALID_VALUE, "workload.exponent", "nan"),
        ("policies:\n  - lru\n  - ewmma", ErrorCode.UNKNOWN_NAME, "policies.1", ["line 3", "'ewmma'", "'ewma'"]),
        ("policies: [{use: ewma, halflife: 1 d}]", ErrorCode.UNKNOWN_KEY, "policies.0", "'half_life'"),
        ("policies: [{use: ewma, half_life: 30}]", ErrorCode.INVALID_UNIT, "policies.0", "'30'"),
        ("policies: [{use: ewma, pooling: 2}]", ErrorCode.INVALID_VALUE, "policies.0", ["pooling", "2"]),
        ("policies: [{use: ewma, budget: 1}]", ErrorCode.CONFLICTING_SETTINGS, "policies.0", "placement: thrifty"),
        ("policies: [{use: ewma, placement: thrifty, budget: lots}]", ErrorCode.INVALID_VALUE, "policies.0", ["budget", "lots"]),
        ("policies: [{use: ewma, placement: lru}]", ErrorCode.INVALID_VALUE, "policies.0", ["placement", "lru"]),
        ("policies: [{use: lru, placement: top}]", ErrorCode.CONFLICTING_SETTINGS, "policies.0", ["placement", "lru"]),
        ("policies: [thrifty]", ErrorCode.INVALID_VALUE, "policies.0", ["thrifty", "placement"]),
        ("policies: [lru, lru]", ErrorCode.DUPLICATE_VALUE, "policies.1", "'lru'"),
        ("policies: [{name: x}]", ErrorCode.MISSING_VALUE, "policies.0.use", []),
        ("policies: []", ErrorCode.MISSING_VALUE, "policies", []),
        ("network: {core: {policy: ewma}}", ErrorCode.INVALID_VALUE, "network.core.policy", "ewma"),
        ("warmup: 2 d", ErrorCode.CONFLICTING_SETTINGS, "warmup", "2 d"),
        ("period: 0", ErrorCode.INVALID_VALUE, "period", []),
        ("period: 1 ns", ErrorCode.LIMIT_EXCEEDED, "period", []),
        ("workload: {rate: 1e6/s}\nduration: 10 d", ErrorCode.LIMIT_EXCEEDED, None, []),
        ("network: {radio: {rate: 1 bit/s}}", ErrorCode.LIMIT_EXCEEDED, "network.radio.rate", []),
        ("version: 2\nfuture: 1", ErrorCode.UNSUPPORTED_VERSION, "version", " 2"),
        ("seed: 1\nseed: 2", ErrorCode.SYNTAX_ERROR, None, "line 2"),
        ("network: {cells: 1", ErrorCode.SYNTAX_ERROR, None, "YAML"),
        ("seed: !!python/object/apply:os.getpid []", ErrorCode.SYNTAX_ERROR, None, "YAML"),
        ("just words", ErrorCode.SYNTAX_ERROR, None, "edgesim new"),
        pytest.param(ALIAS_BOMB, ErrorCode.LIMIT_EXCEEDED, None, "100,000 ", id="alias-expansion"),
        ("a: &a [*a]", ErrorCode.LIMIT_EXCEEDED, None, " 100 "),
    ],
)  # fmt: skip
def test_invalid_scenario_raises_single_line_error(text, code, key, mentions):
    path = write_file("s.yaml", text).name
    with expect_input_error(code, key=key, mentions=mentions) as caught:
        edgesim.run(path)
    result = invoke_cli("run", path)
    assert result.exit_code == 2
    assert str(caught.value) in result.stderr
    assert len(result.output.splitlines()) == 1


def test_overrides_are_applied_and_validated():
    path = write_file(
        "s.yaml", "policies: [lru, {use: ewma, name: slow}, last]\nworkload: {items: 1e6}"
    )
    changes = [
        "network.cache=10%",
        "policies.slow.half_life=30 d",
        "policies.last.placement=thrifty",
    ]
    scenario, _ = load_scenario(path, changes)
    assert (scenario.network.cache, scenario.workload.items) == ((10, "%"), 10**6)
    assert scenario.policies[1].settings == {"half_life": "30 d"}
    assert scenario.policies[2].placement.use == "thrifty"
    for invalid_override, code, key in [
        ("network.cashe=1%", ErrorCode.UNKNOWN_KEY, "network.cashe"),
        ("policies.fast.x=1", ErrorCode.UNKNOWN_NAME, "policies.fast.x"),
        ("seed", ErrorCode.SYNTAX_ERROR, None),
        ("seed=[", ErrorCode.SYNTAX_ERROR, "seed"),
        ("seed.x=1", ErrorCode.UNKNOWN_KEY, "seed.x"),
    ]:
        with expect_input_error(code, key=key, mentions="--set"):
            load_scenario(path, ["seed=1", invalid_override])


def test_changing_workload_kind_drops_previous_keys():
    trace = write_file("t.csv", "time,item\n0,a\n")
    scenario, _ = load_scenario(None, ["workload.kind=trace", "workload.path=t.csv"])
    assert scenario.workload.path == [trace]


def test_scenario_directory_precedes_data_directory(monkeypatch):
    path = write_file("project/s.json", '{"workload": {"kind": "trace", "path": "t.csv"}}')
    write_file("t.csv", "not this one")
    data_path = write_file("data/t.csv", "")
    monkeypatch.setenv("EDGESIM_DATA", "data")
    assert load_scenario(path)[0].workload.path == [data_path]
    sibling_path = write_file("project/t.csv", "")
    assert load_scenario(path)[0].workload.path == [sibling_path]


def test_unnamed_duplicate_policies_are_labelled_by_settings():
    policies = [
        "ewma",
        {"use": "ewma", "half_life": "1 d"},
        {"use": "ewma", "placement": "thrifty"},
    ]
    experiment = prepare_experiment(*load_scenario({"policies": policies}))
    names = [policy.name for policy in experiment.policy_configs]
    assert names == ["ewma", "ewma (half_life=1 d)", "ewma (placement=thrifty)"]
