"""Measure the speed and accuracy of the radio model, and the data rates that it gives.

EDGESIM_DATA must name a directory with sites/melbourne.csv and sites/milan_lte.csv.
"""

import itertools
import resource
import time
from typing import Any

import numpy as np

from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.geography.position_sampler import sample_covered_area
from edgesim.geography.received_power import GainField
from edgesim.workloads.transforms.transformed_source import (
    TransformedReplication,
    TransformedSource,
)
from edgesim.workloads.workload import Workload
from tools.evaluation.harness import print_table, run_sections

NETWORKS: dict[str, dict[str, Any]] = {
    "7 on a grid": {"sites": "hexagonal"},
    "2,000 on a grid": {"sites": "hexagonal", "cells": 2000},
    "Melbourne": {"sites": "sites/melbourne.csv"},
    "Milan": {"sites": "sites/milan_lte.csv"},
}
RADIO_MODELS = ("umi", "uma")
MOBILITY_MODELS = ("still", "waypoint", "commute")


def _build_workload(
    network_name: str, radio_model: str, mobility_model: str, requests_per_day: float
) -> Workload:
    scenario = {
        "network": NETWORKS[network_name] | {"radio": radio_model},
        "movement": mobility_model,
        "workload": {"rate": f"{requests_per_day}/d"},
        "policies": ["lru"],
    }
    return prepare_experiment(*load_scenario(scenario)).workload


def _iterate_airtimes(workload: Workload) -> Any:
    """Return an iterator over each chunk's airtimes, in nanoseconds per byte."""
    iterate_chunks = workload.create_stream(0).iterate_chunks_with_airtimes
    assert iterate_chunks
    return (airtimes for _, airtimes in iterate_chunks())


def measure_speed() -> None:
    """Measure the CPU time to prepare and iterate over one day of 100,000 users with `umi`."""
    for mobility_model in MOBILITY_MODELS:  # Compiles the kernels.
        list(_iterate_airtimes(_build_workload("Melbourne", "umi", mobility_model, 1000)))
    rows = []
    for name, request_count in [("Melbourne", 10**6), ("Melbourne", 10**7), ("Milan", 10**7)]:
        rows.append([name, f"{request_count:,}"])
        for mobility_model in MOBILITY_MODELS:
            start_s = time.process_time()
            workload = _build_workload(name, "umi", mobility_model, request_count)
            sum(map(len, _iterate_airtimes(workload)))
            rows[-1].append(f"{time.process_time() - start_s:.1f} s")
    print_table(["Sites", "Requests", *MOBILITY_MODELS], *rows)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB\n")


def measure_rates() -> None:
    """Measure stationary users' data rates in Mbit/s. Cell throughput is their harmonic mean."""
    rows = []
    for name, radio_model in itertools.product(NETWORKS, RADIO_MODELS):
        workload = _build_workload(name, radio_model, "still", 10**5)
        airtimes = np.concatenate(list(_iterate_airtimes(workload)))
        rates_mbps = 8e3 / np.append(np.percentile(airtimes, [95, 50]), airtimes.mean())
        rows.append([name, radio_model, *(f"{rate:.0f}" for rate in rates_mbps)])
    print_table(["Sites", "Model", "5th percentile", "Median", "Cell throughput"], *rows)


def measure_accuracy() -> None:
    """Compare the coverage raster with the signals from all sites, at 15,000 random points."""
    rows = []
    for name, radio_model in itertools.product(NETWORKS, RADIO_MODELS):
        source = _build_workload(name, radio_model, "still", 1).stream_source
        assert isinstance(source, TransformedSource)
        association = TransformedReplication(source, 0).association
        assert association
        raster, channel = association.coverage, association.channel
        assert channel
        sites = np.arange(raster.tree.n)
        points = sample_covered_area(np.random.default_rng(0), raster, sites)[:15_000]
        points = np.rint(points / 5) * 5
        serving_sites, airtimes = raster.find_serving_sites(points)
        all_signals = GainField(raster.tree, channel, raster.key, len(sites), sites[:1])
        is_active = np.ones(len(sites), bool)
        exact_sites, signal, interference = all_signals.compute_gains(
            points, np.zeros(len(points), int), is_active, is_active
        )
        exact_airtimes = channel.compute_airtimes(signal, interference)
        rows.append(
            [
                name,
                radio_model,
                f"{np.mean(serving_sites == exact_sites):.1%}",
                f"{np.median(np.abs(exact_airtimes / airtimes - 1)):.1%}",
                f"{airtimes.mean() / exact_airtimes.mean() - 1:+.1%}",
            ]
        )
    print_table(["Sites", "Model", "Same site", "Median error", "Error of mean airtime"], *rows)


if __name__ == "__main__":
    run_sections(__doc__, speed=measure_speed, rates=measure_rates, accuracy=measure_accuracy)
