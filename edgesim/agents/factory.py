"""`edgesim.make_env`, which can be imported without Gymnasium."""

from importlib.util import find_spec
from typing import Any, cast

lazy import gymnasium

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.loader import ScenarioSource
lazy from edgesim.agents.env import ENV_ID, EdgeCacheEnv


def make_env(scenario: ScenarioSource = None, **settings: Any) -> EdgeCacheEnv:
    """Create a Gymnasium environment in which an agent plans the cells' caches for each period.

    The agent replaces the scenario's policies. An observation describes each cell's recent demand
    and cached items, and an action is a score for each cell and observed item.

    Args:
        scenario: A scenario file, bundled name, trace or mapping, as in `edgesim.run`.
        **settings: Any of the following.
            set: Scenario overrides, as in `edgesim.run`.
            columns: The number of items in each cell's observation. By default it is derived
                from the cache capacity and the catalogue.
            backhaul_price: The default reward is hits plus this factor (default 1) times the
                backhaul bytes saved, in items of the mean size.
            reward: A function of a step's `info` that replaces the default reward.
            skips_empty_periods: If True, only the first of consecutive empty periods is a step.
                The default is False.
            name, placement, budget, ttl: The keys of the agent's entry in `policies`.

    Returns:
        The environment, without wrappers.

    Raises:
        InputError: The scenario or a setting is invalid, or Gymnasium is not installed.
    """
    if not find_spec("gymnasium"):
        raise InputError(
            "make_env needs Gymnasium. Run: pip install '.[agents]'", ErrorCode.MISSING_DEPENDENCY
        )
    env = gymnasium.make(ENV_ID, disable_env_checker=True, scenario=scenario, **settings)
    return cast("EdgeCacheEnv", env.unwrapped)
