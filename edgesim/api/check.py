"""`edgesim.check`: runs a plug-in on small inputs that have the edge cases of real data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgesim.api.rule_checks import check_bitrate_rule
from edgesim.api.workload_checks import check_workload
from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError
from edgesim.config.loader import Overrides, load_scenario, parse_overrides
from edgesim.experiment.preparation import prepare_experiment
from edgesim.experiment.run_result import RunResult, simulate_run
from edgesim.forecasting import forecaster_specs
from edgesim.forecasting.driver import ForecastDriver
from edgesim.forecasting.scoring import DEFAULT_INTERVAL_LEVEL
from edgesim.model.prefetch.score_sources import has_fit_hook
from edgesim.plugins import load_history, loader
from edgesim.plugins.api.admission import AdmissionPolicy
from edgesim.plugins.api.base import Placement
from edgesim.plugins.api.bitrate_rule import BitrateRule
from edgesim.plugins.api.forecaster import Forecaster, Loads
from edgesim.plugins.api.workload import WorkloadGenerator
from edgesim.plugins.exit_guard import guard_exit
from edgesim.plugins.kernel_rules import KernelRule
from edgesim.plugins.loader import PluginSpec
from edgesim.plugins.registry import BUILT_IN_FORECASTERS, BUILT_IN_POLICIES, BUILT_IN_RULES

_TRACE_PERIOD_S = 60
_TRACE_PERIOD_COUNT = 12
_TRAINING_KEYS = {"period": "10 s", "warmup": "300 s"}  # `fit` receives 30 periods.
_SERIES_STEP_S = 3600
_SERIES_STEP_COUNT = 8 * 24
_REPEATABILITY_CHECK = "a rerun repeats the result"


def _generate_trace(cell_count: int) -> pd.DataFrame:
    rng, request_count = np.random.default_rng(0), 1500
    times_s = np.sort(rng.random(request_count)) * _TRACE_PERIOD_S * _TRACE_PERIOD_COUNT
    users = rng.integers(30, size=request_count)
    items = rng.zipf(1.3, request_count) % 150 + (times_s // _TRACE_PERIOD_S * 3).astype(int)
    return pd.DataFrame(
        {"time": times_s - times_s[0], "user": users, "cell": users % cell_count, "item": items}
    )


def _build_trace_cases() -> dict[str, tuple[pd.DataFrame, str]]:
    """Return a trace and a cache size for each check."""
    trace = _generate_trace(3)
    sized_trace = trace.assign(size=(trace["item"] % 7) ** 4 * 100)
    return {
        "one cell, with a growing catalogue": (_generate_trace(1), "20 items"),
        "three cells": (trace, "20 items"),
        "periods with no requests": (trace[~trace["time"].between(170, 370)], "20 items"),
        "a cell that starts late": (trace[(trace["cell"] > 0) | (trace["time"] > 400)], "20 items"),
        "sizes from 0 B to more than the cache": (sized_trace, "100 kB"),
        "capacity for one item": (trace, "1 item"),
        "capacity for every item": (trace, "1000 items"),
    }


def _simulate_case(policy: dict[str, Any], trace: pd.DataFrame, cache_size: str) -> RunResult:
    items, users = np.arange(trace["item"].max() + 1), np.arange(trace["user"].max() + 1)
    scenario = {
        "period": f"{_TRACE_PERIOD_S} s",
        "network": {"cache": cache_size},
        "workload": {
            "path": trace,
            "items": pd.DataFrame({"item": items, "genre": [f"genre{item % 4}" for item in items]}),
            "users": pd.DataFrame({"user": users, "age": 18 + users}),
        },
        "policies": [policy],
    }
    experiment = prepare_experiment(*load_scenario(scenario))
    config = experiment.policy_configs[0]
    if config.placement_spec and has_fit_hook(
        config.cell_policy.plugin_spec.create_validated_instance()
    ):
        experiment = prepare_experiment(*load_scenario(scenario | _TRAINING_KEYS))
    return simulate_run(experiment, experiment.policy_configs[0], 0)


def _check_policy(policy: dict[str, Any]) -> dict[str, str]:
    """Return the failure message of each check, or "" if it passed."""
    cases = _build_trace_cases()
    results = {name: _simulate_case(policy, *case) for name, case in cases.items()}
    messages = {name: result.message for name, result in results.items()}
    if (first := results["three cells"]).status == "ok":
        second = _simulate_case(policy, *cases["three cells"])
        is_repeated = np.array_equal(first.periods, second.periods) and np.array_equal(
            first.metrics["popularity_error"], second.metrics["popularity_error"], equal_nan=True
        )
        hint = "Draw random numbers from self.context.rng, and keep all state on self."
        messages[_REPEATABILITY_CHECK] = "" if is_repeated else f"The results differ. {hint}"
    return messages


def _generate_loads(cell_count: int) -> Array:
    rng, hours = np.random.default_rng(cell_count), np.arange(_SERIES_STEP_COUNT)[:, None]
    wave = np.sin(2 * np.pi * (hours / 24 + rng.random(cell_count)))
    return np.asarray(100 + 50 * wave + rng.normal(0, 5, wave.shape))


def _build_series_cases() -> dict[str, tuple[Array, Loads | None]]:
    """Return the loads and any pretraining loads for each check."""
    with_gaps, constant, opening_late = (_generate_loads(3) for _ in range(3))
    with_gaps[5::17], with_gaps[100:130, 0] = np.nan, np.nan
    constant[:, 0], constant[:, 1] = 0, 7
    opening_late[:100, 1], opening_late[:, 2] = np.nan, np.nan
    earlier_times_s = np.arange(-_SERIES_STEP_COUNT, 1.0) * _SERIES_STEP_S
    pretraining_loads = load_history.build_loads(
        _generate_loads(2), earlier_times_s, _SERIES_STEP_S
    )
    return {
        "one cell": (_generate_loads(1), None),
        "three cells, after pretraining on two": (_generate_loads(3), pretraining_loads),
        "gaps": (with_gaps, None),
        "a constant and an all-zero cell": (constant, None),
        "a cell that opens late, and one that never does": (opening_late, None),
    }


def _forecast_case(
    spec: PluginSpec, loads: Array, pretraining_loads: Loads | None, *, with_outlooks: bool = False
) -> Array:
    """Return the one-step forecasts of `loads`, calling every method of the forecaster."""
    driver = ForecastDriver(spec, loads.shape[1], 0, _SERIES_STEP_S, pretrain=pretraining_loads)
    forecasts = []
    for step_index, row in enumerate(loads):
        driver.fit_cells(driver.get_due_cells())
        if with_outlooks and step_index % 10 == 0:
            driver.predict_horizon(3)
        forecasts.append(driver.predict_loads())
        driver.predict_interval(DEFAULT_INTERVAL_LEVEL)
        driver.get_fallbacks()
        driver.append_observation(row)
    return np.array(forecasts)


def _check_forecaster(spec: PluginSpec) -> dict[str, str]:
    """Return the failure message of each check, or "" if it passed."""
    cases, messages, forecasts = _build_series_cases(), {}, {}
    for name, case in cases.items():
        try:
            forecasts[name], messages[name] = _forecast_case(spec, *case), ""
        except PluginError as error:
            messages[name] = str(error)
    if "one cell" not in forecasts:
        return messages
    for name, with_outlooks, hint in [
        (_REPEATABILITY_CHECK, False, "Draw random numbers from self.context.rng."),
        ("an outlook changes no later forecast", True, "Do not change state in predict."),
    ]:
        try:
            repeated = _forecast_case(spec, *cases["one cell"], with_outlooks=with_outlooks)
            is_equal = np.array_equal(repeated, forecasts["one cell"], equal_nan=True)
            messages[name] = "" if is_equal else f"The forecasts differ. {hint}"
        except PluginError as error:
            messages[name] = str(error)
    return messages


def _check_plugin(plugin: Any, settings: Mapping[str, Any]) -> dict[str, str]:
    directories = [Path.cwd()]
    # A name in both namespaces refers to the policy.
    spec = loader.resolve_plugin(
        plugin, settings, directories, BUILT_IN_RULES | BUILT_IN_FORECASTERS | BUILT_IN_POLICIES
    )
    if issubclass(spec.load_class(), BitrateRule | KernelRule):
        return check_bitrate_rule({"use": plugin, **settings})
    if issubclass(spec.load_class(), WorkloadGenerator):
        return check_workload(plugin, settings)
    if issubclass(spec.load_class(), Forecaster):
        return _check_forecaster(forecaster_specs.find_forecaster(plugin, settings, directories))
    policy = {"use": plugin, **settings}
    if spec.target is not None and isinstance(spec.create_validated_instance(), Placement):
        policy = {"use": "ewma", "placement": policy}
    elif issubclass(spec.load_class(), AdmissionPolicy):
        policy = {"use": "lru", "admission": policy}
    return _check_policy(policy)


def check(plugin: Any, *, set: Overrides = ()) -> pd.DataFrame:  # noqa: A002
    """Run the conformance checks on a plug-in of any kind.

    The checks use small inputs with edge cases, such as a growing catalogue, empty periods and
    gaps, and verify that a second run gives the same result.

    Args:
        plugin: The name of a built-in, "file.py:Class", "module:Class", a class or an object.
        set: The settings for its constructor, such as `{"half_life": "2 h"}`.

    Returns:
        A DataFrame with a row per check, and the columns `check`, `passed` and `message`.

    Raises:
        InputError: The plug-in cannot be loaded, or a setting is invalid.

    Example:
        >>> assert edgesim.check("my_predictor.py:MyPredictor").passed.all()
    """
    with guard_exit():
        messages = _check_plugin(plugin, parse_overrides(set))
    rows = [(name, not message, message) for name, message in messages.items()]
    return pd.DataFrame(rows, columns=["check", "passed", "message"])
