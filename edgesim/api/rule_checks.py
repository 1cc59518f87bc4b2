"""The conformance checks of a bitrate rule."""

from typing import Any

import numpy as np
import pandas as pd

from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.experiment.run_result import RunResult, simulate_run

_FAILURE = {"kind": "outage", "cell": 0, "at": "20 s", "for": "15 s"}
_LADDERS = ["1 Mbit/s", "1 Mbit/s; 2 Mbit/s", "0.2 Mbit/s; 0.5 Mbit/s; 1 Mbit/s; 3 Mbit/s"]
_SHARED_LINK = "viewers who share a link"
# The keys under `video` and at the top level of each check's scenario.
_CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    _SHARED_LINK: ({}, {}),
    "an unlimited network": ({}, {"network": {"cells": 1, "radio": {"rate": "unlimited"}}}),
    "stalls and abandonment": (
        {"stall_timeout": "10 s"},
        {"network": {"cells": 1, "radio": {"rate": "1 Mbit/s"}}},
    ),
    "failed requests": ({}, {"events": [_FAILURE]}),
    "a live stream": ({"live": True}, {}),
    "a video of one segment": ({"duration": "1 s"}, {}),
    "a buffer of one segment": ({"buffer": "4 s"}, {}),
    "ladders of one, two and four qualities": ({"columns": {"ladder": "rates"}}, {}),
}


def _simulate_case(rule: dict[str, Any], name: str) -> RunResult:
    video_keys, keys = _CASES[name]
    scenario = {
        "network": {"cells": 1, "radio": {"rate": "15 Mbit/s"}},
        "workload": {
            "path": pd.DataFrame({"time": 7.0 * np.arange(9), "item": np.arange(9) % 3}),
            "items": pd.DataFrame({"item": range(3), "rates": _LADDERS}),
        },
        "video": {"abr": rule, "duration": "90 s"} | video_keys,
        "policies": ["lru"],
    }
    experiment = prepare_experiment(*load_scenario(scenario | keys))
    return simulate_run(experiment, experiment.policy_configs[0], 0)


def check_bitrate_rule(rule: dict[str, Any]) -> dict[str, str]:
    """Return the failure message of each check, or "" if it passed. `rule` is a value of `abr`."""
    results = {name: _simulate_case(rule, name) for name in _CASES}
    messages = {name: result.message for name, result in results.items()}
    if (first := results[_SHARED_LINK]).status == "ok":
        is_repeated = np.array_equal(first.periods, _simulate_case(rule, _SHARED_LINK).periods)
        hint = "Draw random numbers from self.context.rng, and keep all state on self."
        messages["a rerun repeats the result"] = (
            "" if is_repeated else f"The results differ. {hint}"
        )
    return messages
