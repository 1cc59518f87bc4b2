"""Properties of the scenario reader, and its handling of alternative syntax and typing errors."""

import copy
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config import document
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from tests.support.helpers import expect_input_error, write_file

FULL_SCENARIO = {
    "duration": "2 h",
    "period": "30 min",
    "network": {
        "cells": 4,
        "cache": "10%",
        "radio": {"rate": "50 Mbit/s"},
        "backhaul": {"delay": "3 ms", "background": "20%"},
        "neighbours": {"count": 2, "within": "2 km"},
        "cell_groups": {"town": {"near": 0, "within": "500 m", "cache": "20%"}},
        "core": {"topology": {"generator": "ring", "nodes": 4, "origin": [0]}},
    },
    "workload": {"kind": "zipf", "items": 40, "users": 20, "exponent": 0.8, "scale": 2},
    "groups": {"young": {"share": 0.3, "activity": 3, "tastes": "own"}},
    "events": [
        {"kind": "link", "at": "1 h", "for": "1 min", "between": [0, 1], "rate": "1 Mbit/s"},
        {"kind": "surge", "at": "1 h", "cell": "town", "factor": 2},
        {"kind": "flash-crowd", "at": "1 h", "rank": 2, "visitors": 9},
    ],
    "policies": ["lru", {"use": "ewma", "name": "slow \N{TURTLE}", "half_life": "1 d"}],
}
ARBITRARY_VALUES = [
    *(None, True, 0, -1, 2.5, 1e30, 10**30, math.nan, math.inf, "", "abc", "a\0", "1,5"),
    *("1 ns", "100 y", "0%", "500%", "1 B", "3 items", "1e99 m", [], [1], [None], {}, {1: 2}),
]


def list_key_paths(node, prefix=()):
    components = (
        node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    )
    for component in components:
        yield (*prefix, component)
        yield from list_key_paths(node[component], (*prefix, component))


def load_keys(source, changes=()):
    return load_scenario(source, changes)[0].model_dump()


@settings(max_examples=150)
@given(st.sampled_from(list(list_key_paths(FULL_SCENARIO))), st.sampled_from(ARBITRARY_VALUES))
def test_arbitrary_value_raises_input_error_or_round_trips(path, value):
    node = keys = copy.deepcopy(FULL_SCENARIO)
    for component in path[:-1]:
        node = node[component]
    node[path[-1]] = value
    try:
        scenario = prepare_experiment(*load_scenario(keys)).scenario
    except edgesim.InputError as error:
        assert str(error).isprintable()  # noqa: PT017
        assert any(str(component) in str(error) for component in (*path, "events", "cell"))  # noqa: PT017
    else:
        saved = document.to_serializable(scenario.model_dump())
        assert document.to_serializable(load_keys(saved)) == saved


@settings(max_examples=15)
@given(
    st.sampled_from(
        [document.dump_yaml, document.dump_inline_yaml, lambda keys: json.dumps(keys, indent="\t")]
    ),
    st.sampled_from(["", "\ufeff", "# A comment\n---\n"]),
    st.sampled_from(["\n", "\r\n", "  \n\n"]),
    st.sampled_from([": ", ":\N{NO-BREAK SPACE}", ":   "]),
    st.permutations(list(FULL_SCENARIO)),
)
def test_scenario_is_independent_of_serialization(dump, prefix, newline, colon, order):
    text = prefix + dump({key: FULL_SCENARIO[key] for key in order})
    path = write_file("s.yaml", text.replace("\n", newline).replace(": ", colon))
    assert load_keys(path) == load_keys(FULL_SCENARIO)


@pytest.mark.parametrize(
    ("variant", "canonical"),
    [
        ("workload:\n  items: 100,000", "workload: {items: 100000}"),
        ("workload: {kind: Shot Noise, daily: 30%}", "workload: {kind: shot-noise, daily: 0.3}"),
        ("network: {copies: Down}", "network: {copies: down}"),
        ("network: {copies: 50%}", "network: {copies: 0.5}"),
        ("network: {core: {topology: Ring}}", "network: {core: {topology: ring}}"),
        ("groups: {a: {tastes: OWN}}", "groups: {a: {tastes: own}}"),
        ("groups: {a: {column: zip, values: 0213}}", "groups: {a: {column: zip, values: '0213'}}"),
        ("seed: 010", "seed: 10"),
        (
            "network: {backhaul: &link {delay: 1 s}, core: {<<: *link, cache: 1%}}",
            "network: {backhaul: {delay: 1 s}, core: {delay: 1 s, cache: 1%}}",
        ),
    ],
)
def test_alternative_syntax_yields_same_keys(variant, canonical):
    assert load_keys(write_file("typed.yaml", variant)) == load_keys(
        write_file("clean.yaml", canonical)
    )


@pytest.mark.parametrize(
    ("short_form", "change", "long_form"),
    [
        ("radio: umi", "radio.power=30 dBm", "radio: {model: umi, power: 30 dBm}"),
        ("neighbours: 3", "neighbours.delay=1 s", "neighbours: {count: 3, delay: 1 s}"),
        ("neighbours: true", "neighbours.delay=1 s", "neighbours: {delay: 1 s}"),
        ("core: {topology: ring}", "core.topology.generator=star", "core: {topology: star}"),
    ],
)
def test_override_expands_short_form(short_form, change, long_form):
    changed = load_keys(
        write_file("short.yaml", f"network: {{{short_form}}}"), [f"network.{change}"]
    )
    assert changed == load_keys(write_file("full.yaml", f"network: {{{long_form}}}"))


def test_override_expands_group_short_form():
    group = load_keys({"groups": {"young": "30%"}}, ["groups.young.activity=2"])["groups"]["young"]
    assert (group["share"], group["activity"]) == (0.3, 2)


@pytest.mark.parametrize(
    ("text", "code", "key", "line", "hint"),
    [
        ("workload: {items: 100,000}", ErrorCode.UNKNOWN_KEY, "workload.000", 1, "comma"),
        ("network: {cache:5%}", ErrorCode.UNKNOWN_KEY, "network.cache:5%", 1, "key: value"),
        ("network.cache: 5%", ErrorCode.UNKNOWN_KEY, "network.cache", 1, "network: {cache"),
        ("cache: 5%", ErrorCode.UNKNOWN_KEY, "cache", 1, "network"),
        ("workload: {size: 1.5}", ErrorCode.INVALID_UNIT, "workload.size", 1, "'1.5 MB'"),
        ("workload: {kind: preference, drift: true}", ErrorCode.INVALID_VALUE, "workload.drift", 1, "True"),
        ("workload: {kind: shot-noise, lifetime: 6 y}", ErrorCode.LIMIT_EXCEEDED, "workload.lifetime", 1, "5 y"),
        ("workload: {items: 10k}", ErrorCode.INVALID_VALUE, "workload.items", 1, "'10k'"),
        ("workload:\n  path: *.csv", ErrorCode.SYNTAX_ERROR, None, 2, "*, % or @"),
        ('workload:\n  path: "C:\\Users\\a.csv"', ErrorCode.SYNTAX_ERROR, None, 2, "single quotes"),
        ("workload:\n  from: 2026-13-45", ErrorCode.SYNTAX_ERROR, None, 2, "'2026-13-45'"),
        ("seed: 1\nseed: 2", ErrorCode.SYNTAX_ERROR, None, 2, "each key once"),
        ("network: {sites: s.yaml}", ErrorCode.MISSING_COLUMN, None, None, "latitude"),
    ],
)  # fmt: skip
def test_common_mistake_error_includes_hint(text, code, key, line, hint):
    with expect_input_error(code, key=key, line=line, mentions=hint):
        prepare_experiment(*load_scenario(write_file("s.yaml", text)))
