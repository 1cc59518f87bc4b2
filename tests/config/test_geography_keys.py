"""The scenario keys for sites, radio, movement, groups and crowds."""

import pytest

from edgesim.common.errors import ErrorCode
from edgesim.config import document
from edgesim.config.loader import load_scenario
from tests.support.helpers import expect_input_error, write_file
from tests.support.workloads import TOWN_CSV, prepare_workload


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {
            "network": {
                "sites": "hexagonal",
                "radio": {"model": "UMa", "power": "25 W", "frequency": "2.6 GHz"},
            }
        },
        {"network": {"sites": "t.csv"}, "movement": "t.csv"},
        {
            "movement": {
                "kind": "random_waypoint",
                "speed": ["1 km/h", "7 mph"],
                "pause": "1 min",
                "area": 2,
            }
        },
        {
            "groups": {
                "a": "30%",
                "b": {"movement": {"model": "commute", "back": "5:30 pm"}},
                "c": None,
                "d": "age",
            }
        },
        {
            "events": [
                {"kind": "surge", "at": "1 h", "near": [1, -2], "within": "1 mi", "rate": "3/min"}
            ]
        },
        {
            "events": [
                {"kind": "flash-crowd", "at": 0, "for": "1 h", "item": 5, "half_life": "9 min"}
            ]
        },
    ],
)
def test_dumped_scenario_loads_unchanged(keys):
    write_file("t.csv", TOWN_CSV)
    scenario, _ = load_scenario(keys)
    text = document.dump_yaml(scenario.model_dump(include={*keys, "network"}))
    assert load_scenario(write_file("saved.yaml", text))[0] == scenario


@pytest.mark.parametrize(
    ("text", "code", "mentions"),
    [
        (
            "network: {radio: {bandwidth: 20 MHz}}",
            ErrorCode.CONFLICTING_SETTINGS,
            ["bandwidth", "umi"],
        ),
        (
            "network: {radio: {model: umi, frequency: 3.5}}",
            ErrorCode.INVALID_UNIT,
            ["frequency", "'3.5'"],
        ),
        ("network: {sites: {spacing: 1 m}}", ErrorCode.INVALID_VALUE, ["10 m"]),
        ("movement: waypont", ErrorCode.UNKNOWN_NAME, ["'waypoint'"]),
        (
            "movement: {model: commute, pause: 1 s}",
            ErrorCode.CONFLICTING_SETTINGS,
            ["pause", "commute"],
        ),
        ("movement: {speed: 5}", ErrorCode.INVALID_UNIT, ["speed", "'5'"]),
        ("movement: {model: commute, work: 9}", ErrorCode.UNKNOWN_NAME, ["'9'"]),
        ("movement: file", ErrorCode.MISSING_VALUE, ["path"]),
    ],
)
def test_invalid_keys_are_rejected_with_their_line(text, code, mentions):
    with expect_input_error(code, line=2, mentions=["s.yaml", *mentions]):
        prepare_workload(write_file("s.yaml", f"seed: 2\n{text}"))
