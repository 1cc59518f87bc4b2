"""The policies of a benchmark: the caller's, and the built-in baselines."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgesim.benchmarking.protocol import BASELINE_GRIDS, FAST_PREDICTORS, SettingGrid
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.loader import ConfigSource, validate_keys
from edgesim.config.numpy_values import convert_numpy
from edgesim.config.schema import Scenario
from edgesim.experiment.policy_builder import build_policy_configs
from edgesim.model.policy_config import PolicyConfig
from edgesim.plugins.registry import BUILT_IN_POLICIES, PluginKind

_GRID_KEY = "tune"
_MAX_CANDIDATES = 1000
_RESERVED_KEYS = ("placement", "budget", "forecaster", "pool", "save")
_BASELINE_KINDS = {
    name: entry.kind
    for name, entry in BUILT_IN_POLICIES.items()
    if entry.kind in (PluginKind.EVICTION, PluginKind.PREDICTOR, PluginKind.BOUND)
    and name != "none"
}


@dataclass(frozen=True, eq=False)
class BenchmarkPolicy:
    """A policy with a row for each data set.

    Attributes:
        config: Its name, requirements and kind.
        keys: Its entry in a scenario's `policies`, without the placement and tuned settings.
        candidates: The settings to compare on the tuning span. There is at least one.
        is_baseline: Whether it is a built-in with the protocol's settings.
        is_named: Whether the caller named it.
        is_slow: Whether it is a baseline predictor that is not in `FAST_PREDICTORS`.
        needs_stored_runs: Whether it is omitted unless an earlier call has stored its runs.
    """

    config: PolicyConfig
    keys: Mapping[str, Any]
    candidates: Sequence[Mapping[str, Any]]
    is_baseline: bool
    is_named: bool
    is_slow: bool
    needs_stored_runs: bool

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def is_predictor(self) -> bool:
        return self.config.placement_spec is not None

    @property
    def is_reactive_baseline(self) -> bool:
        return self.is_baseline and _BASELINE_KINDS[self.name] is PluginKind.EVICTION

    def build_entry(self, settings: Mapping[str, Any], budget: float | None) -> dict[str, Any]:
        """Return its scenario entry with `settings`. A predictor is limited to `budget`."""
        placement = {"placement": "thrifty", "budget": budget} if self.is_predictor else {}
        return {**self.keys, **settings, "name": self.name, **placement}


def _expand_grid(grid: SettingGrid) -> list[dict[str, Any]]:
    combinations = itertools.islice(itertools.product(*grid.values()), _MAX_CANDIDATES + 1)
    candidates = [dict(zip(grid, values, strict=True)) for values in combinations]
    if len(candidates) > _MAX_CANDIDATES:
        raise InputError(
            f"{_GRID_KEY} exceeds the limit of {_MAX_CANDIDATES:,} combinations. Remove values.",
            ErrorCode.LIMIT_EXCEEDED,
            key=_GRID_KEY,
        )
    return candidates


def _parse_argument(argument: Any) -> tuple[dict[str, Any], SettingGrid]:
    """Return the scenario entry of one policy, and its grid of settings."""
    keys = dict(argument) if isinstance(argument, Mapping) else {"use": argument}
    grid = convert_numpy(keys.pop(_GRID_KEY, {}))
    if not isinstance(grid, dict) or not all(
        isinstance(values, list) and values for values in grid.values()
    ):
        raise InputError(
            f"{_GRID_KEY} is {quote_value(grid)}. Give a list of values for each setting, as in "
            f"{_GRID_KEY}: {{alpha: [0.1, 0.5]}}.",
            key=_GRID_KEY,
        )
    for key in _RESERVED_KEYS:
        if key in keys or key in grid:
            raise InputError(
                f"The benchmark's protocol does not accept a policy's {key}. Remove it, or use "
                "`edgesim run`.",
                ErrorCode.CONFLICTING_SETTINGS,
                key=key,
            )
    return keys, grid


def _build_configs(entries: Sequence[Mapping[str, Any]]) -> list[PolicyConfig]:
    source = ConfigSource("the benchmark", search_directories=(Path.cwd(),))
    scenario = validate_keys(Scenario, {"policies": list(entries)}, source)
    return build_policy_configs(scenario.policies, scenario.network, source)


def resolve_policies(arguments: Sequence[Any], *, includes_slow: bool) -> list[BenchmarkPolicy]:
    """Return the policies that `arguments` name, then the baselines. Names are unique.

    A built-in's name without settings selects its baseline. Unless `includes_slow`, the other
    slow predictors need stored runs.
    """
    named_baselines, entries = set(), []
    for keys, grid in map(_parse_argument, arguments):
        name = keys["use"].lower() if isinstance(keys.get("use"), str) else None
        if name in _BASELINE_KINDS and len(keys) == 1 and not grid:
            named_baselines.add(name)
        else:
            entries.append((keys, _expand_grid(grid)))
    own_count = len(entries)
    entries += [
        ({"use": name}, _expand_grid(BASELINE_GRIDS.get(name, {}))) for name in _BASELINE_KINDS
    ]
    # Settings distinguish equal names, so a tuned policy is named before they are selected.
    naming_entries = [
        keys | candidates[0] | ({"name": _name_tuned_policy(keys)} if candidates[0] else {})
        for keys, candidates in entries[:own_count]
    ]
    configs = _build_configs([*naming_entries, *({"use": name} for name in _BASELINE_KINDS)])
    policies = []
    for index, (config, (keys, candidates)) in enumerate(zip(configs, entries, strict=True)):
        is_baseline = index >= own_count
        is_named = not is_baseline or config.name in named_baselines
        is_slow = _BASELINE_KINDS.get(config.name) is PluginKind.PREDICTOR
        is_slow &= config.name not in FAST_PREDICTORS
        for settings in () if is_baseline else candidates[1:]:
            _build_configs([keys | settings])  # An invalid value must not end a long benchmark.
        needs_stored_runs = is_slow and not (includes_slow or is_named)
        policies.append(
            BenchmarkPolicy(
                config, keys, candidates, is_baseline, is_named, is_slow, needs_stored_runs
            )
        )
    return policies


def _name_tuned_policy(keys: Mapping[str, Any]) -> str:
    use = keys.get("use")
    name = use.rpartition(":")[2] if isinstance(use, str) else getattr(use, "__name__", "policy")
    return str(keys.get("name") or f"{name} (tuned)")
