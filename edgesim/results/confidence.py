"""Half-widths of 95% confidence intervals, from replications and from a trace's blocks of time.

Every function takes samples along the first axis, and treats the other axes as separate series.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
lazy from scipy.special import stdtrit

from edgesim.common.arrays import Array
from edgesim.common.metrics import METRICS, TOTAL_METRICS, compute_counter_metrics

_QUANTILE = 0.975
_FIXED_BY_TRACE = [name for name, metric in METRICS.items() if not metric.direction]
# The prior over spectra of a series of blocks: white noise plus an AR(1)-like component. These
# are the component's correlation lengths, in blocks, and its power relative to the white noise at
# a period of `_REFERENCE_PERIOD` blocks. `tools.evaluation.measure_intervals` gives the coverage.
_CORRELATION_LENGTHS = (0.8, 1.6, 3.2, 6.4)
_RELATIVE_POWERS = (0, 1, 4, 16, 64, 256)
_REFERENCE_PERIOD = 20


def compute_t_half_widths(samples: Array) -> Array:
    """Return the half-widths for the means of independent `samples`, by Student's t."""
    sample_count = len(samples)
    if sample_count < 2:
        return np.full(samples.shape[1:], math.nan)
    with np.errstate(invalid="ignore"):
        return np.asarray(
            stdtrit(sample_count - 1, _QUANTILE) * samples.std(0, ddof=1) / math.sqrt(sample_count)
        )


@functools.cache
def _build_spectral_model(block_count: int) -> tuple[Array, Array]:
    """Return the orthonormal cosine basis without its constant row, and the candidate spectra.

    A spectrum is a row of the variances of the cosine coefficients, relative to the variance of
    the constant coefficient.
    """
    frequencies = np.pi * np.arange(block_count) / block_count
    basis = np.cos(np.outer(frequencies[1:], np.arange(block_count) + 0.5))
    reference = 2 * np.pi / _REFERENCE_PERIOD
    spectra = np.array(
        [
            1 + power * (1 + (reference * length) ** 2) / (1 + (frequencies * length) ** 2)
            for length in _CORRELATION_LENGTHS
            for power in _RELATIVE_POWERS
        ]
    )
    return basis * math.sqrt(2 / block_count), spectra[:, 1:] / spectra[:, :1]


def compute_block_half_widths(samples: Array) -> Array:
    """Return the half-widths for the means of consecutive, possibly autocorrelated `samples`.

    The variance of a mean is the series' spectrum at frequency zero, which cannot be observed.
    Each candidate spectrum extrapolates it from the cosine coefficients, and the estimates are
    averaged with the candidates' Whittle likelihoods as weights.
    """
    block_count = len(samples)
    if block_count < 2:
        return np.full(samples.shape[1:], math.nan)
    basis, spectra = _build_spectral_model(block_count)
    with np.errstate(invalid="ignore"):
        powers = (basis @ (samples - samples[0]).reshape(block_count, -1)) ** 2
        variances = (1 / spectra) @ powers / (block_count - 1)  # Spectrum × series.
        log_variances = np.log(np.maximum(variances, np.finfo(float).tiny))
        deviances = np.log(spectra).sum(1, keepdims=True) + (block_count - 1) * log_variances
        weights = np.exp((deviances.min(0) - deviances) / 2)
        variance = (weights * variances).sum(0) / weights.sum(0)
    half_widths = stdtrit(block_count - 1, _QUANTILE) * np.sqrt(variance / block_count)
    return np.asarray(half_widths.reshape(samples.shape[1:]))


def compute_pseudo_values(block_counters: Mapping[str, Array]) -> dict[str, Array]:
    """Return each metric's jackknife pseudo-values, from counters with a row per block.

    They weight each block as the whole run's ratio does. Metrics that are not functions of the
    counters, and those that the trace fixes, are omitted.
    """
    block_count = len(block_counters["requests"])
    totals = {name: values.sum(0) for name, values in block_counters.items()}
    full_metrics = compute_counter_metrics(totals)
    leave_one_out = compute_counter_metrics(
        {name: totals[name] - block_counters[name] for name in totals}
    )
    with np.errstate(invalid="ignore"):
        samples = {
            name: block_count * full_metrics[name] - (block_count - 1) * leave_one_out[name]
            for name in full_metrics
        }
    samples |= {name: block_count * block_counters[name] for name in samples.keys() & TOTAL_METRICS}
    # Under video, a trace fixes the playbacks but not their requests.
    fixed_names = ["playbacks"] if "playbacks" in block_counters else _FIXED_BY_TRACE
    return {name: values for name, values in samples.items() if name not in fixed_names}


def compute_mean_pseudo_values(sums: Array, counts: Array) -> Array:
    """Return the jackknife pseudo-values of a mean, from its `sums` and `counts` by block.

    A block without samples gets NaN, and does not count as a block.
    """
    total, count, block_count = sums.sum(0), counts.sum(0), (counts > 0).sum(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = block_count * total / count - (block_count - 1) * (total - sums) / (count - counts)
    return np.where(counts > 0, values, math.nan)


def compute_mean_half_widths(
    pseudo_values: Array, run_values: Array, *, is_seed_dependent: bool
) -> Array:
    """Apply `compute_trace_half_widths` to each column, without its blocks that are NaN."""
    return np.array(
        [
            compute_trace_half_widths(
                blocks[~np.isnan(blocks)], runs, is_seed_dependent=is_seed_dependent
            )
            for blocks, runs in zip(pseudo_values.T, run_values.T, strict=True)
        ]
    )


def compute_trace_half_widths(
    pseudo_values: Array, run_values: Array, *, is_seed_dependent: bool
) -> Array:
    """Return half-widths that cover both the variation along a trace and that between seeds.

    `pseudo_values` has a row per block, averaged over the replications, and `run_values` a row per
    replication. One seed-dependent run cannot show the variation between seeds, and gives NaN.
    """
    half_widths = compute_block_half_widths(pseudo_values)
    if len(run_values) == 1 and not is_seed_dependent:
        return half_widths
    # Adding the squares keeps the coverage for any ratio of the two variances.
    return np.asarray(np.hypot(half_widths, compute_t_half_widths(run_values)))
