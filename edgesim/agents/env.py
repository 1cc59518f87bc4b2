"""The Gymnasium environment. Importing this module registers it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat

from edgesim.agents.agent import Agent
from edgesim.agents.codec import Observation, validate_column_count
from edgesim.agents.column_selection import NO_ITEM
from edgesim.agents.episode import Episode
from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, PluginError, quote_value, suggest_choice
from edgesim.common.memo_cache import MemoCache
from edgesim.config.loader import (
    ConfigSource,
    Overrides,
    ScenarioSource,
    load_scenario,
    validate_keys,
)
from edgesim.config.network import NetworkConfig
from edgesim.config.schema import PolicyEntry
from edgesim.experiment.execution.fingerprints import Fingerprinter
from edgesim.experiment.policy_builder import build_policy_configs
from edgesim.experiment.preparation import Experiment, prepare_experiment
from edgesim.experiment.validation import validate_scaling
from edgesim.kernel.counters import TRAFFIC
from edgesim.plugins.api.base import Context
from edgesim.plugins.api.period import Period
from edgesim.plugins.api.settings import validate_setting

ENV_ID = "EdgeCache-v0"

# The bounds are the same for every scenario, because a tight bound would leak the future.
_MAX_VALUE = 2**62
_MAX_SCORE = 1e9
# Training episodes use higher replication indices than `edgesim.run` can score.
_MIN_TRAINING_REPLICATION = 2**32
_POLICY_KEYS = ("name", "placement", "budget", "ttl")
_NO_TRAINING_SPAN = (
    "This episode uses the requests that edgesim.run scores, because the trace's warmup is not "
    "longer than one period. Set warmup to the span to train on. If another trace or span is "
    "scored, pass the span to train on as make_env(..., set={'duration': ...})."
)

type _Replication = Annotated[int, Field(ge=0, le=_MAX_VALUE)]
type Info = dict[str, Any]


class _PlaceholderAgent(Agent):
    """Provides the agent's policy entry and context. Its methods are never called."""

    def act(self, observation: Observation) -> Any:
        raise NotImplementedError


class _SkippingPlaceholderAgent(_PlaceholderAgent):
    skips_empty_periods = True


def _prepare_experiments(
    source: ScenarioSource, overrides: Overrides, policy: Mapping[str, Any]
) -> tuple[Experiment, Experiment | None]:
    """Return the scenario with the agent as its only policy, and the experiment to train on.

    A trace has the same requests in every replication, so training is limited to its warm-up,
    unless `overrides` sets the duration. The second result is None if no unscored span is known.
    """
    scenario, config_source = load_scenario(source, overrides)
    if scenario.sweep:
        warnings.warn(
            f"An environment has one configuration, so the sweep of {config_source.name} is "
            "ignored. Select the values with `set`, and include sweep=None in it.",
            stacklevel=2,
        )
    config_source = replace(
        config_source, search_directories=(*config_source.search_directories, Path.cwd())
    )
    # Validate the policy separately first, so that its errors name make_env and not the file.
    caller_source = ConfigSource("make_env", search_directories=config_source.search_directories)
    policies = [validate_keys(PolicyEntry, policy, caller_source)]
    build_policy_configs(policies, NetworkConfig(), caller_source)
    scenario = scenario.model_copy(update={"policies": policies, "forecasters": []})
    experiment = prepare_experiment(
        scenario, config_source, memo_cache := MemoCache(Fingerprinter(hashes_contents=False))
    )
    validate_scaling(experiment)
    scenario = experiment.scenario  # Its warm-up is resolved, if that is a date.
    if experiment.workload.end_ns <= scenario.period:
        raise config_source.build_error(
            ["period"],
            f"the run lasts {units.format_approximate_duration(experiment.workload.end_ns)}, but "
            "an agent first acts after one period. Shorten the period.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    if not experiment.workload.is_trace or "duration" in config_source.overridden_keys:
        return experiment, experiment
    if scenario.warmup <= scenario.period:
        return experiment, None
    events = [event for event in scenario.events if event.at < scenario.warmup]
    warmup_only = {
        "duration": int(scenario.warmup),
        "warmup": 0,
        "training": None,
        "events": events,
    }
    return experiment, prepare_experiment(
        scenario.model_copy(update=warmup_only), config_source, memo_cache
    )


def _build_observation_space(cell_count: int, column_count: int) -> spaces.Space[Any]:
    def create_count_space(*shape: int) -> spaces.Box:
        return spaces.Box(0, _MAX_VALUE, shape, np.int64)

    parts = {
        "items": spaces.Box(NO_ITEM, np.iinfo(np.uint32).max, (cell_count, column_count), np.int64),
        "sizes": create_count_space(cell_count, column_count),
        "demand": create_count_space(cell_count, column_count),
        "recent": spaces.Box(0, _MAX_VALUE, (cell_count, column_count), np.float32),
        "cached": spaces.MultiBinary((cell_count, column_count)),
        **{name: create_count_space(cell_count) for name in (*TRAFFIC, "capacity", "used")},
        "time": spaces.Box(0, _MAX_VALUE, (1,), np.float64),
    }
    return spaces.Dict(parts)


class EdgeCacheEnv(gymnasium.Env[Observation, Array]):
    """A scenario in which each step is one period. See `edgesim.make_env` for the arguments."""

    def __init__(
        self,
        scenario: ScenarioSource = None,
        *,
        set: Overrides = (),  # noqa: A002
        columns: int | None = None,
        backhaul_price: float = 1.0,
        reward: Callable[[Info], float] | None = None,
        skips_empty_periods: bool = False,
        render_mode: None = None,
        **policy: Any,
    ) -> None:
        for key in policy.keys() - _POLICY_KEYS:
            valid_keys = [*_POLICY_KEYS, *(EdgeCacheEnv.__init__.__kwdefaults__ or ())]
            raise InputError(
                f"make_env has no setting {quote_value(key)}. {suggest_choice(key, valid_keys)}",
                ErrorCode.UNKNOWN_KEY,
                key=key,
            )
        if render_mode is not None:
            raise InputError(
                "This environment does not support rendering. Remove render_mode.",
                ErrorCode.INVALID_VALUE,
                key="render_mode",
            )
        if reward is not None and not callable(reward):
            raise InputError(
                f"reward {quote_value(reward)} must be a function of a step's info.",
                ErrorCode.INVALID_VALUE,
                key="reward",
            )
        self._backhaul_price = validate_setting("backhaul_price", backhaul_price, NonNegativeFloat)
        self._reward = reward or self._compute_default_reward
        placeholder = _SkippingPlaceholderAgent if skips_empty_periods else _PlaceholderAgent
        agent = {"use": placeholder, "name": "agent"} | policy
        self._experiment, self._training_experiment = _prepare_experiments(scenario, set, agent)
        cell_count = len(self._experiment.workload.cell_names)
        if columns is None:
            columns = Episode(self._experiment, 0, None).column_count
        self.columns = validate_column_count(columns, cell_count)
        self.observation_space = _build_observation_space(cell_count, self.columns)
        self.action_space = spaces.Box(0, _MAX_SCORE, (cell_count, self.columns), np.float64)
        self._episode: Episode | None = None

    @property
    def period(self) -> Period:
        """The period that has just finished, as `Predictor.observe` would receive it."""
        return self._get_episode().period

    @property
    def context(self) -> Context:
        """The `Context` that a predictor with the agent's policy name would receive."""
        return self._get_episode().context

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Run the first period of a training episode, which `edgesim.run` does not score.

        `options={"replication": n}` runs the scored replication `n` instead, for evaluation.
        """
        options = options or {}
        for key in options.keys() - {"replication"}:
            raise InputError(
                f"reset has no option {quote_value(key)}, only 'replication'. "
                "Change the scenario with make_env's set.",
                ErrorCode.UNKNOWN_KEY,
                key=key,
            )
        super().reset(seed=seed)
        if "replication" in options:
            experiment = self._experiment
            replication = validate_setting("replication", options["replication"], _Replication)
        else:
            experiment = self._training_experiment or self._experiment
            replication = int(self.np_random.integers(_MIN_TRAINING_REPLICATION, _MAX_VALUE))
            if not self._training_experiment:
                warnings.warn(_NO_TRAINING_SPAN, stacklevel=2)
        self._episode = Episode(experiment, replication, self.columns)
        observation, info = self._episode.advance()
        if "message" in info:
            raise InputError(
                f"The network is overloaded before the agent acts. {info['message']}",
                ErrorCode.LIMIT_EXCEEDED,
            )
        return observation, info

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Plan and simulate one period with the scores in `action`.

        An overload terminates the episode, and the end of the scenario truncates it. An invalid
        action raises `InputError` and changes no state.
        """
        episode = self._get_episode()
        if episode.is_finished:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset.")
        try:
            scores = episode.convert_action(action)
        except PluginError as error:
            raise InputError(
                f"The agent {error}, after period {episode.period.index}.",
                ErrorCode.INVALID_VALUE,
                key="action",
            ) from None
        observation, info = episode.advance(scores)
        status = info.get("status")
        return observation, float(self._reward(info)), status == "overloaded", status == "ok", info

    def close(self) -> None:
        self._episode = None

    def __getstate__(self) -> dict[str, Any]:
        """Omit the episode, which cannot be copied. Trained models often refer to their env."""
        return vars(self) | {"_episode": None}

    def _get_episode(self) -> Episode:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("No episode has started. Call reset.")
        return self._episode

    def _compute_default_reward(self, info: Info) -> float:
        saved_items = (info["requested_bytes"] - info["backhaul_bytes"]) / max(info["mean_size"], 1)
        return float(info["hits"] + self._backhaul_price * saved_items)


gymnasium.register(ENV_ID, f"{__name__}:{EdgeCacheEnv.__name__}")
