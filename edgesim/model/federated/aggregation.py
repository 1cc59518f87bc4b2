"""Simulates secure aggregation: sums over a cohort, with optional clipping and noise."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError, quote_value
from edgesim.plugins.api.federated import Federated, Sums, round_stochastically

BYTES_PER_NUMBER = 4


def _convert_table(values: Any) -> Any:
    convert: Any = sparse.csr_array if sparse.issparse(values) else np.asarray
    return convert(values, dtype=float)


def _expand_rows(table: sparse.csr_array) -> Array:
    """Return the row of each stored value. Using it avoids the slow checks of SciPy's sums."""
    return np.arange(table.shape[0]).repeat(np.diff(table.indptr))


def _sum_squares(table: Any) -> Any:
    if isinstance(table, np.ndarray):
        return (table * table).sum(axis=1)
    table.sum_duplicates()
    return np.bincount(_expand_rows(table), table.data**2, table.shape[0])


def _sum_rows(table: Any, rows: Array, weights: Array) -> Any:
    """Return the sum of `rows` of `table`, each multiplied by its entry in `weights`."""
    if isinstance(table, np.ndarray):
        return weights @ table[rows]
    value_weights = np.bincount(rows, weights, table.shape[0])[_expand_rows(table)]
    is_used = value_weights != 0  # The other rows may hold NaN.
    values = table.data[is_used] * value_weights[is_used]
    return np.bincount(table.indices[is_used], values, table.shape[1]).astype(float, copy=False)


def _has_integer_values(table: Any) -> bool:
    values = table if isinstance(table, np.ndarray) else table.data
    return np.array_equal(values, np.floor(values), equal_nan=True)


class Uploads:
    """The validated tables that `Clients.update` returned, with a row per device."""

    def __init__(self, tables: Any, device_count: int) -> None:
        if not isinstance(tables, Mapping) or not tables:
            raise PluginError(f"returned {quote_value(tables)}, not a mapping of names to tables")
        self._tables = {name: _convert_table(table) for name, table in tables.items()}
        for name, table in self._tables.items():
            if table.ndim != 2 or table.shape[0] != device_count:
                raise PluginError(
                    f"returned {name!r} of shape {table.shape}, not ({device_count}, n)"
                )
        with np.errstate(over="ignore"):
            self._norms = np.sqrt([_sum_squares(table) for table in self._tables.values()])
        self.is_finite = np.isfinite(self._norms).all(axis=0)
        # Secure aggregation masks every entry, so a sparse table is uploaded dense.
        self.bytes_per_device = BYTES_PER_NUMBER * sum(
            table.shape[1] for table in self._tables.values()
        )

    def aggregate_rows(self, members: Array, protocol: Federated, rng: np.random.Generator) -> Sums:
        """Return the sum of the rows `members` of each table, clipped and noised by `protocol`."""
        arrays, clip = {}, protocol.clip
        for (name, table), norms in zip(self._tables.items(), self._norms, strict=True):
            weights = clip / np.maximum(norms[members], clip) if clip else np.ones(len(members))
            # All-zero rows add no anonymity, so they do not count towards `min_cohort`. With noise,
            # privacy rests on the noise alone, as the accountant assumes.
            if not protocol.noise and np.count_nonzero(norms[members]) < protocol.min_cohort:
                weights[:] = 0
            arrays[name] = _sum_rows(table, members, weights)
            if clip and protocol.noise:
                deviation = protocol.compute_noise_deviation(len(self._tables))
                arrays[name] += rng.normal(0, deviation, table.shape[1])
            elif clip and _has_integer_values(table):
                # Each device's clipping factor would otherwise mark its entries in the sum.
                arrays[name] = round_stochastically(arrays[name], rng)
        return Sums(len(members), arrays)


class SparseSums(NamedTuple):
    """`Sums` in transit. Dense sums for all cells would take cells × items of memory.

    Attributes:
        members: The number of devices in the sum.
        arrays: By name, the length of a sum, the indices of its nonzero values, and those.
    """

    members: int
    arrays: dict[str, tuple[int, Array, Array]]

    @staticmethod
    def from_dense(sums: Sums) -> SparseSums:
        arrays = {}
        for name, values in sums.arrays.items():
            indices = np.flatnonzero(values != 0)
            arrays[name] = len(values), indices, values[indices]
        return SparseSums(sums.members, arrays)

    def count_bytes(self) -> int:
        """Return the size on a backhaul, where an unmasked array travels sparse if that is less."""
        counts = (min(length, 2 * len(indices)) for length, indices, _ in self.arrays.values())
        return BYTES_PER_NUMBER * sum(counts)


def combine_sums(parts: Sequence[SparseSums]) -> Sums:
    """Return the total of `parts` in new, dense arrays."""
    lengths = [{name: array[0] for name, array in part.arrays.items()} for part in parts]
    if any(part_lengths != lengths[0] for part_lengths in lengths):
        raise PluginError("returned tables whose names or shapes differ between cells")
    arrays = {name: np.zeros(length) for name, length in lengths[0].items()}
    for part in parts:
        for name, (_, indices, values) in part.arrays.items():
            arrays[name][indices] += values
    return Sums(sum(part.members for part in parts), arrays)


def compute_epsilon(protocol: Federated, round_count: int) -> float:
    """Return the privacy loss of a device in `round_count` rounds, or NaN without noise."""
    if not protocol.noise:
        return math.nan
    from opacus.accountants import RDPAccountant  # An optional dependency.

    accountant = RDPAccountant()
    # The server knows the participants, so there is no amplification by sampling.
    accountant.history = [(protocol.noise, 1.0, round_count)] * bool(round_count)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # The bound holds at any order.
        orders = (1 + np.geomspace(1e-3, 1e4, 300)).tolist()
        return float(accountant.get_epsilon(protocol.delta, alphas=orders))
