"""Reduces a finished run's counters to totals, latency quantiles and run-level metrics."""

import math

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.metrics import METRICS, LatencyQuantile
from edgesim.common.units import SECOND
from edgesim.kernel import link_meters
from edgesim.kernel.counters import compute_distribution, get_measured_totals
from edgesim.model.simulation import Simulation
from edgesim.model.video.playback_counters import join_playback_counters

_LATENCY_METRICS = {
    name: metric.value.probability
    for name, metric in METRICS.items()
    if isinstance(metric.value, LatencyQuantile)
}
BACKHAUL_RATES = create_record_dtype(  # One row per cell.
    backhaul_peak_bps=np.float64, backhaul_peak_5min_bps=np.float64, backhaul_p95_bps=np.float64
)
# The probabilities at which latencies are stored: steps of 0.01, and 25 steps per decade of 1 - p
# from 0.9 to 0.99999.
LATENCY_QUANTILES = np.unique(
    np.round([*np.linspace(0, 1, 101), *(1 - np.logspace(-1, -5, 101))], 7)
)


def _get_counters(simulation: Simulation, name: str) -> Array:
    """Return the `totals` or the `periods`, with the fields of any playbacks."""
    counters: Array = getattr(simulation.counters, name)
    if not ((players := simulation.engine.players) and simulation.video):
        return counters
    weights, segment_ns = simulation.video.config.score, players.spec.catalogue.segment_ns[0]
    return join_playback_counters(counters, getattr(players.state, name), weights, segment_ns)


def get_period_counters(simulation: Simulation) -> Array:
    return _get_counters(simulation, "periods")


def _get_measured_rows(simulation: Simulation) -> Array:
    return get_measured_totals(
        simulation.counters._replace(totals=_get_counters(simulation, "totals"))
    )


def sum_totals_by_cell(simulation: Simulation) -> Array:
    """Return the `TOTALS` after the warm-up, as block × cell."""
    counter_rows = _get_measured_rows(simulation)
    totals: Array = np.zeros(counter_rows[:, 0].shape, counter_rows.dtype)
    for name in totals.dtype.names or ():
        totals[name] = counter_rows[name].sum(axis=1)
    return totals


def sum_totals_by_group(simulation: Simulation) -> Array:
    """Return the `TOTALS` of each user group after the warm-up.

    A cell's traffic that belongs to no group, such as prefetches, is allocated in proportion to the
    groups' requested bytes in that cell.
    """
    counter_rows = _get_measured_rows(simulation)
    requested_bytes = counter_rows["requested_bytes"].sum(axis=0, dtype=float)[1:]
    # A cell without requests uses the proportions over all cells.
    requested_bytes = np.where(
        requested_bytes.any(axis=0), requested_bytes, requested_bytes.sum(axis=1, keepdims=True)
    )
    shares = requested_bytes / requested_bytes.sum(axis=0).clip(1)
    totals: Array = np.zeros(len(requested_bytes), counter_rows.dtype)
    for name in totals.dtype.names or ():
        sums = counter_rows[name].sum(axis=0)
        totals[name] = sums[1:].sum(axis=1) + np.rint(shares @ sums[0]).astype(np.int64)
    return totals


def compute_latency_quantiles(
    simulation: Simulation, probabilities: Array = LATENCY_QUANTILES
) -> Array:
    """Return the latency in seconds at each of `probabilities`, or NaN if none was measured."""
    return _compute_quantiles(simulation.counters.latency_bins, probabilities)


def _compute_quantiles(histogram: Array, probabilities: Array) -> Array:
    latencies_ns, counts = compute_distribution(histogram)
    if not len(counts):
        return np.full(len(probabilities), math.nan)
    # The first and last rank in each bin, so that interpolating gives NumPy's default quantile.
    last_ranks = np.cumsum(counts) - 1
    ranks = np.column_stack([last_ranks - counts + 1, last_ranks]).ravel()
    return np.asarray(
        np.interp(probabilities * last_ranks[-1], ranks, latencies_ns.repeat(2)) / SECOND
    )


def compute_backhaul_rates(simulation: Simulation) -> Array:
    """Return a `BACKHAUL_RATES` row for each cell."""
    engine, cell_count = simulation.engine, simulation.engine.cell_count
    hourly_peak, hourly_p95 = engine.compute_link_rates(link_meters.ONE_HOUR)
    short_peak, _ = engine.compute_link_rates(link_meters.FIVE_MINUTES)
    rates = np.zeros(cell_count, BACKHAUL_RATES)
    rates["backhaul_peak_bps"] = hourly_peak[:cell_count]
    rates["backhaul_peak_5min_bps"] = short_peak[:cell_count]
    rates["backhaul_p95_bps"] = hourly_p95[:cell_count]
    return rates


def get_metric_values(simulation: Simulation) -> Array:
    """Return the scenario's `metrics` as metric × period × cell; empty without a predictor."""
    tracker = simulation.prefetch_controller and simulation.prefetch_controller.metric_tracker
    return tracker.values if tracker else np.zeros(0)


def measure_run(simulation: Simulation) -> dict[str, float]:
    """Return each of `RUN_METRICS` for a finished run, and any start-up delay's quantile."""
    quantiles = compute_latency_quantiles(simulation, np.array([*_LATENCY_METRICS.values()]))
    cell_rates = compute_backhaul_rates(simulation)
    controller = simulation.prefetch_controller
    metrics = {
        **dict(zip(_LATENCY_METRICS, quantiles.tolist(), strict=True)),
        **{name: float(cell_rates[name].max()) for name in BACKHAUL_RATES.names or ()},
        "popularity_error": controller.error_tracker.mean_error if controller else math.nan,
        "predictor_seconds": controller.score_source.compute_time_s if controller else 0.0,
        "epsilon": controller.score_source.epsilon if controller else math.nan,
    }
    if players := simulation.engine.players:
        [delay_s] = _compute_quantiles(players.state.startup_bins, np.array([0.95])).tolist()
        metrics["startup_delay_p95_s"] = delay_s
    return metrics
