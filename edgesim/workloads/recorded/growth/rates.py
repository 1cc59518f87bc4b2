"""Empirical Bayes estimates of the request rates of a trace's items, and of unobserved items."""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from edgesim.common.arrays import Array

_MAX_FITTED_COUNT = 40  # Above this visit count, the prior has no effect on the posterior.
_RATE_GRID = np.geomspace(0.005, 2 * _MAX_FITTED_COUNT, 90)


class ItemRates(NamedTuple):
    """Arrays over the trace's items, followed by the items that only new visits reach."""

    rates: Array  # Expected visits in a trace of the recorded volume.
    new_visit_counts: Array


def fit_mixture(likelihoods: Array, row_weights: Array, iteration_count: int) -> Array:
    """Return the maximum-likelihood weights of the columns of `likelihoods`, fitted by EM."""
    prior = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    row_shares = row_weights / max(row_weights.sum(), 1)
    for _ in range(iteration_count if row_weights.any() else 0):
        prior *= row_shares / (likelihoods @ prior + 1e-300) @ likelihoods
    return prior


def sample_rates(rng: np.random.Generator, visit_counts: Array, volume: float) -> ItemRates:
    """Draw posterior rates, and the visit counts of `volume` times the recorded traffic.

    `visit_counts` is modelled as a zero-truncated Poisson mixture with a nonparametric prior.
    """
    counts = np.arange(1, _MAX_FITTED_COUNT + 1)[:, None]
    pmf = np.exp(counts * np.log(_RATE_GRID) - _RATE_GRID - special.gammaln(counts + 1))
    fitted_probability = pmf.sum(axis=0)
    histogram = np.bincount(visit_counts, minlength=len(counts) + 1)[1 : len(counts) + 1]
    prior = fit_mixture(pmf / fitted_probability, histogram, 2000)
    population = prior / fitted_probability * histogram.sum()  # Includes unobserved items.
    rates = rng.gamma(visit_counts)
    for count in np.flatnonzero(histogram) + 1:
        posterior, has_count = population * pmf[count - 1], visit_counts == count
        rates[has_count] = rng.choice(
            _RATE_GRID, histogram[count - 1], p=posterior / posterior.sum()
        )
    discovered = population * np.exp(-_RATE_GRID) * -np.expm1(-volume * _RATE_GRID)
    new_rates = _RATE_GRID.repeat(rng.poisson(discovered))
    # Zero-truncated Poisson: draw the first arrival, then the arrivals in the remaining interval.
    means = volume * new_rates
    remaining = np.maximum(means + np.log1p(rng.random(len(means)) * np.expm1(-means)), 0)
    return ItemRates(
        np.append(rates, new_rates),
        np.append(rng.poisson(volume * rates), 1 + rng.poisson(remaining)),
    )
