"""The traffic and the equipment that are priced, as samples from which intervals follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.metrics import compute_counter_metrics, sum_counters
from edgesim.config.costs import TIERS, Tier
from edgesim.experiment.cost_validation import list_cache_tiers
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.run_result import RunResult
from edgesim.model.element_metrics import LinkDescription, describe_links
from edgesim.results import confidence
from edgesim.topology.builder import Topology


class Interval(NamedTuple):
    """Means and the limits of their 95% confidence intervals, which are NaN if there are none."""

    mean: Array
    low: Array
    high: Array


class SampleLayout(NamedTuple):
    """The first axis of an array of samples: each replication, and then each block of a trace."""

    run_count: int
    block_count: int = 0
    is_seed_dependent: bool = False

    def add_block_samples(self, run_values: Array) -> Array:
        """Return `run_values`, followed by their mean for each block."""
        shape = (self.block_count, *run_values.shape[1:])
        return np.concatenate([run_values, np.broadcast_to(run_values.mean(0), shape)])

    def compute_interval(self, samples: Array, minimum: float = -math.inf) -> Interval:
        """Return the means over the replications, with limits of at least `minimum`."""
        run_values, block_values = samples[: self.run_count], samples[self.run_count :]
        margins = (
            confidence.compute_trace_half_widths(
                block_values, run_values, is_seed_dependent=self.is_seed_dependent
            )
            if self.block_count
            else confidence.compute_t_half_widths(run_values)
        )
        means = run_values.mean(0)
        return Interval(means, np.maximum(means - margins, minimum), means + margins)


@dataclass(frozen=True)
class NetworkUsage:
    """What one policy uses in month 1. Each array's first axis has the samples of `layout`.

    Attributes:
        links: The wired links. A core link is represented by its busier direction.
        bytes_per_s: The mean rate of each link.
        p95_bps: The 95th percentile of the 5-minute rates of each link.
        capacity_bytes: The total capacity of each tier.
        site_counts: The number of caches in each tier.
    """

    layout: SampleLayout
    links: Sequence[LinkDescription]
    bytes_per_s: Array
    p95_bps: Array
    capacity_bytes: dict[Tier, Array]
    site_counts: dict[Tier, Array]

    @property
    def rates_bps(self) -> Array:
        return np.array([link.config.rate_bps for link in self.links])

    @property
    def loads_bps(self) -> Array:
        """`p95_bps` plus the background traffic, which an unlimited link does not have."""
        background_bps = [
            config.rate_bps - config.available_rate_bps if math.isfinite(config.rate_bps) else 0
            for *_, config in self.links
        ]
        return np.asarray(self.p95_bps + background_bps)

    def select_links(self, kind: str) -> Array:
        """Return the mask of the links of `kind`."""
        return np.array([link.kind == kind for link in self.links], bool)


def _merge_directions(links: Sequence[LinkDescription], p95_bps: Array) -> list[list[int]]:
    """Return the indices into `links` of each wired link, with its busier direction first."""
    indices: dict[object, list[int]] = {}
    for index, link in enumerate(links):
        if link.kind != "radio":
            key = frozenset(link.name.split(" -> ")) if link.kind == "core" else index
            indices.setdefault(key, []).append(index)
    return [sorted(each, key=lambda index: -p95_bps[index]) for each in indices.values()]


def _sum_caches(
    topology: Topology, capacities: Array, layout: SampleLayout
) -> tuple[dict[Tier, Array], dict[Tier, Array]]:
    """Return each tier's capacity and number of caches. `capacities` is replication × cache."""
    tiers = np.array(list_cache_tiers(topology))
    by_tier = {tier: capacities[:, tiers == tier].astype(float) for tier in TIERS}
    return (
        {tier: layout.add_block_samples(values.sum(1)) for tier, values in by_tier.items()},
        {tier: layout.add_block_samples((values > 0).sum(1)) for tier, values in by_tier.items()},
    )


def build_idle_usage(topology: Topology) -> NetworkUsage:
    """Return the usage of the caches of `topology` that are sized in bytes, without any link."""
    capacities = np.array([[amount * (unit == "bytes") for amount, unit in topology.capacities]])
    layout, no_links = SampleLayout(1), np.zeros((1, 0))
    return NetworkUsage(layout, [], no_links, no_links, *_sum_caches(topology, capacities, layout))


def measure_usage(
    experiment: Experiment, runs: Sequence[RunResult], layout: SampleLayout
) -> NetworkUsage:
    """Return the usage of the successful `runs` of one policy. It is the same in every block."""
    links = describe_links(experiment.topology, experiment.workload)
    link_rows, cache_rows = (
        np.stack([run.links for run in runs]),
        np.stack([run.caches for run in runs]),
    )
    directions = _merge_directions(links, link_rows["p95_5min_bps"].mean(0))
    busier, other = np.array([(each[0], each[-1]) for each in directions]).T
    byte_counts = link_rows["bytes"][:, busier] + link_rows["bytes"][:, other] * (other != busier)
    span_s = (experiment.workload.end_ns - experiment.scenario.warmup) / units.SECOND
    add_samples = layout.add_block_samples
    return NetworkUsage(
        layout,
        [links[index] for index in busier],
        add_samples(byte_counts / span_s),
        add_samples(link_rows["p95_5min_bps"][:, busier]),
        *_sum_caches(experiment.topology, cache_rows["capacity"], layout),
    )


def vary_blocks(usage: NetworkUsage, runs: Sequence[RunResult]) -> NetworkUsage:
    """Scale each block's traffic by the jackknife pseudo-value of the load that the caches leave.

    The origin's links follow `origin_load`, and all others `backhaul_load`.
    """
    if usage.layout.block_count < 2:
        return usage
    counters = {
        name: values.reshape(len(runs), -1).mean(0)
        for name, values in sum_counters(np.stack([run.totals for run in runs]), 2).items()
    }
    means = compute_counter_metrics({name: values.sum() for name, values in counters.items()})
    pseudo_values = confidence.compute_pseudo_values(counters)
    factors, is_origin = np.ones(usage.p95_bps.shape), usage.select_links("origin")
    for metric, mask in (("origin_load", is_origin), ("backhaul_load", ~is_origin)):
        if means[metric] > 0:
            factors[len(runs) :, mask] = (pseudo_values[metric] / means[metric])[:, None]
    return replace(usage, bytes_per_s=usage.bytes_per_s * factors, p95_bps=usage.p95_bps * factors)
