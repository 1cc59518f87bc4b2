"""The conformance checks of a workload plug-in."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import InputError
from edgesim.config import schema
from edgesim.config.loader import load_scenario
from edgesim.kernel.requests import Requests
from edgesim.workloads.plugin.generator_pass import (
    GeneratorFactory,
    GeneratorPass,
    PluginReplication,
    validate_repeatability,
)
from edgesim.workloads.plugin.plugin_builder import create_generator_factory, defines_truth

_SAMPLE_REQUESTS = 2_000_000
_BIN_COUNT = 10
# A bin may deviate by this many Poisson standard deviations, plus a fraction of its mean.
_MAX_DEVIATIONS, _RELATIVE_TOLERANCE = 5, 0.05


def _create_factory(
    workload: Mapping[str, Any], cell_count: int, duration: str
) -> GeneratorFactory:
    keys = {"duration": duration, "network": {"cells": cell_count}, "workload": dict(workload)}
    scenario, origin = load_scenario(keys)
    assert isinstance(scenario.workload, schema.PluginWorkloadConfig)
    return create_generator_factory(scenario, scenario.workload, origin)


def _collect_sample(factory: GeneratorFactory, replication_index: int) -> list[Array]:
    """Return the times and the plug-in's own item indices."""
    replication = PluginReplication(factory, replication_index)
    requests = Requests.concatenate(GeneratorPass(replication).iterate_sample(_SAMPLE_REQUESTS))
    return [requests.times_ns, replication.item_order[requests.items]]


def _check_output(factory: GeneratorFactory) -> str:
    _collect_sample(factory, 0)
    return ""


def _check_repeatability(factory: GeneratorFactory) -> str:
    validate_repeatability(PluginReplication(factory, 0), _SAMPLE_REQUESTS)
    return ""


def _check_replications_differ(factory: GeneratorFactory) -> str:
    first, second = _collect_sample(factory, 0), _collect_sample(factory, 1)
    if all(map(np.array_equal, first, second, strict=True)):
        return (
            f"Replications 0 and 1 have the same {len(first[0]):,} requests, so confidence "
            "intervals would have no width. Draw random numbers from self.context.rng."
        )
    return ""


def _sum_by_bin(keys: Array, counts: Array, means: Array) -> Array:
    """Return the sums of `counts` and `means` in bins of equal mean, by descending `keys`."""
    order = np.argsort(-keys, stable=True)
    preceding_shares = (means[order].cumsum() - means[order]) / (means.sum() or 1)
    bins = (preceding_shares * _BIN_COUNT).astype(int).clip(0, _BIN_COUNT - 1)
    return np.array([np.bincount(bins, values[order], _BIN_COUNT) for values in (counts, means)])


def _check_popularity(factory: GeneratorFactory) -> str:
    """Compare counts with means, in bins by popularity and by the error of the earlier spans."""
    replication = PluginReplication(factory, 0)
    generator_pass, item_count = GeneratorPass(replication), replication.dimensions.item_count
    sums, residuals = np.zeros((2, 2, _BIN_COUNT)), dict[int, Array]()
    for requests in generator_pass.iterate_sample(_SAMPLE_REQUESTS):
        [(*_, means)] = generator_pass.iterate_means(
            generator_pass.start_ns, generator_pass.stop_ns
        )
        pairs = requests.items + (means.ndim - 1) * item_count * requests.cells.astype(np.int64)
        means = means.ravel()
        counts = np.bincount(pairs, minlength=len(means))
        if len(impossible := pairs[means[pairs] == 0]):
            item = replication.item_order[impossible[0] % item_count]
            return f"Item {item} is requested in a span in which its expected count is 0."
        errors = residuals.setdefault(len(means), np.zeros(len(means)))
        sums += [_sum_by_bin(keys, counts, means) for keys in (means, errors)]
        errors += counts - means
    totals = sums[0].sum(axis=1, keepdims=True)
    for subject, (counts, means) in {
        "All items": totals,
        "Items of similar expected popularity": sums[0],
        "Items with similar errors in earlier spans": sums[1],
    }.items():
        excess = abs(counts - means) - _MAX_DEVIATIONS * (means + 1) ** 0.5
        if (excess := excess - _RELATIVE_TOLERANCE * means).max() > 0:
            return (
                f"{subject} have {counts[excess.argmax()]:,.0f} requests, but "
                f"compute_expected_requests gives {means[excess.argmax()]:,.1f}. It must return "
                "each item's mean request count from start to end."
            )
    return ""


def check_workload(plugin: Any, settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the failure message of each check, or "" if it passed."""
    create_factory = partial(_create_factory, {**settings, "kind": plugin})
    factory = create_factory(3, "1 d")
    checks: dict[str, Callable[[], str]] = {
        "one cell": partial(_check_output, create_factory(1, "1 d")),
        "three cells": partial(_check_output, factory),
        "a run that ends within a span": partial(_check_output, create_factory(3, "3600.5 s")),
        "a rerun repeats the result": partial(_check_repeatability, factory),
        "replications differ": partial(_check_replications_differ, factory),
    }
    if defines_truth(factory.spec):
        checks["the true popularity matches the requests"] = partial(_check_popularity, factory)
    messages = {}
    for name, run_check in checks.items():
        try:
            messages[name] = run_check()
        except InputError as error:
            messages[name] = str(error)
    return messages
