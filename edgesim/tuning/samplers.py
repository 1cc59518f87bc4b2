"""The order in which `tune` tries settings: a whole grid, or Optuna's TPE."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

lazy import optuna

from edgesim.common.errors import ErrorCode, InputError
from edgesim.experiment.sweep.points import MAX_POINTS
from edgesim.tuning.search_space import SearchSpace, ValueRange

DEFAULT_TRIAL_COUNT = 32
# Trials that run together. It is fixed, so that the result does not depend on the worker count.
_BATCH_SIZE = 4
_RANDOM_TRIAL_COUNT = 8

type Settings = dict[str, Any]
# Returns each trial's score, of which higher is better, and by how much it misses the targets.
type Evaluator = Callable[[Sequence[Settings]], list[tuple[float, float]]]


def _suggest_value(trial: optuna.Trial, key: str, candidates: list[Any] | ValueRange) -> Any:
    if isinstance(candidates, list):  # By index, since Optuna accepts only scalars.
        return candidates[trial.suggest_categorical(key, range(len(candidates)))]
    low, high, is_log, _ = candidates
    if isinstance(low, int) and isinstance(high, int) and high - low > 1:
        return candidates.format_value(trial.suggest_int(key, low, high, log=is_log))
    return candidates.format_value(float(f"{trial.suggest_float(key, low, high, log=is_log):.4g}"))


def _search_with_optuna(
    space: SearchSpace, trial_count: int, seed: int, evaluate: Evaluator
) -> None:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=_RANDOM_TRIAL_COUNT
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for start in range(0, trial_count, _BATCH_SIZE):
            trials = [study.ask() for _ in range(min(_BATCH_SIZE, trial_count - start))]
            batch = [
                {key: _suggest_value(trial, key, space[key]) for key in space} for trial in trials
            ]
            for trial, (score, violation) in zip(trials, evaluate(batch), strict=True):
                if math.isnan(score):
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
                else:
                    trial.set_constraint("targets", violation)
                    study.tell(trial, score)
    finally:
        optuna.logging.set_verbosity(verbosity)


def run_search(space: SearchSpace, trial_count: int | None, seed: int, evaluate: Evaluator) -> None:
    """Evaluate the whole grid if `space` is one of at most `trial_count` points, else use TPE."""
    lists = [candidates for candidates in space.values() if isinstance(candidates, list)]
    point_count = math.prod(map(len, lists)) if len(lists) == len(space) else math.inf
    is_grid = point_count <= trial_count if trial_count else math.isfinite(point_count)
    trial_count = int(point_count) if is_grid else trial_count or DEFAULT_TRIAL_COUNT
    if trial_count > MAX_POINTS:
        raise InputError(
            f"{trial_count:,} trials exceed the limit of {MAX_POINTS:,}. Set --trials to fewer.",
            ErrorCode.LIMIT_EXCEEDED,
            key="trials",
        )
    if is_grid:
        evaluate([dict(zip(space, values, strict=True)) for values in itertools.product(*lists)])
    else:
        _search_with_optuna(space, trial_count, seed, evaluate)
