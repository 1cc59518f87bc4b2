"""The offline references `oracle` and `ideal`, which see the next period."""

from typing import Any

import numpy as np
lazy from scipy import sparse

import edgesim


class NextPeriod(edgesim.Oracle):
    """Predicts each cell's actual request counts in the next period.

    The cache holds one fixed set per period, so this is an offline reference and not an upper
    bound. It has no settings.
    """

    bound = (
        "it knows the next period's requests and holds one fixed set per period. A policy that "
        "adapts within a period can beat it"
    )
    skips_empty_periods = True

    def foresee(self, period: edgesim.Period) -> Any:
        return period.counts


class Ideal(edgesim.Oracle):
    """Predicts a generated workload's expected request counts in the next period.

    Items that are released after the start of the period get 0. It has no settings.
    """

    bound = (
        "it knows the true popularity, but not the requests that are drawn from it. A policy that "
        "adapts within a period can beat it"
    )
    needs = ("truth",)

    def foresee(self, period: edgesim.Period) -> Any:
        assert period.expected is not None
        expected = np.atleast_2d(period.expected)
        # The result is sparse, since most items are unreleased or no longer requested.
        items = np.flatnonzero(
            expected.any(axis=0) & (period.catalogue.known_since <= period.start)
        )
        row_count = len(expected)
        structure = np.tile(items, row_count), np.arange(row_count + 1) * len(items)
        return sparse.csr_array((expected.take(items, axis=1).ravel(), *structure), expected.shape)
