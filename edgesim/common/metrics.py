"""The table of metrics: each one's value, unit, title and direction of improvement."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.units import SECOND


class Unit(Enum):
    """Determines how a metric is parsed and formatted, and its range."""

    FRACTION = auto()  # At most 1. The other units have no upper limit.
    RATIO = auto()
    NUMBER = auto()
    COUNT = auto()
    BYTES = auto()
    SECONDS = auto()
    BIT_RATE = auto()
    ERROR = auto()  # Of any magnitude, so it is formatted by significant digits.
    SCORE = auto()  # The result of a user's function.
    MONEY = auto()

    @property
    def is_signed(self) -> bool:
        return self in (Unit.SCORE, Unit.MONEY)


class Direction(IntEnum):
    """The sign of an improvement."""

    MINIMISE = -1
    NEUTRAL = 0  # It cannot rank policies: the workload sets it, or its direction is unknown.
    MAXIMISE = 1


class Total(NamedTuple):
    """One counter of `sum_counters`."""

    counter: str


class Ratio(NamedTuple):
    """The quotient of two counters of `sum_counters`."""

    numerator: str
    denominator: str


class LatencyQuantile(NamedTuple):
    """A quantile of the latencies of the served requests."""

    probability: float


class Metric(NamedTuple):
    """A result column.

    Attributes:
        value: How it is computed. A `Total` or a `Ratio` also exists for each cell, user group and
            block of time. None means that `model.run_metrics.measure_run` provides the value.
        unit: The unit of the stored value.
        title: The heading in tables and charts.
        direction: Whether higher or lower values are better.
        term: The name within a sentence, if it is not the lower-case title.
    """

    value: Total | Ratio | LatencyQuantile | None
    unit: Unit
    title: str
    direction: Direction = Direction.MINIMISE
    term: str = ""


# The suffix of the column of blocks.csv that counts the values in a prediction metric's mean.
SAMPLE_COUNT_SUFFIX = "_sample_count"
_BUILT_IN_PATTERN = re.compile(r"(mse|mae)|(precision|recall|ndcg)@([1-9][0-9]{0,17})")


def parse_built_in_metric(name: str) -> tuple[str, int] | None:
    """Return the kind and the cutoff, or 0, of a built-in prediction metric; otherwise None."""
    match = _BUILT_IN_PATTERN.fullmatch(name)
    return (match[1] or match[2], int(match[3] or 0)) if match else None


# The columns that `video` adds.
VIDEO_METRICS = {
    "playbacks": Metric(Total("playbacks"), Unit.COUNT, "Playbacks", Direction.NEUTRAL),
    "qoe_score": Metric(
        Ratio("quality_points", "intended_s"), Unit.SCORE, "Quality score", Direction.MAXIMISE
    ),
    "startup_delay_mean_s": Metric(
        Ratio("startup_s", "playbacks"), Unit.SECONDS, "Mean start-up delay"
    ),
    "rebuffer_s": Metric(Ratio("stall_s", "playbacks"), Unit.SECONDS, "Rebuffering per playback"),
    "rebuffer_ratio": Metric(Ratio("stall_s", "viewing_s"), Unit.FRACTION, "Rebuffering ratio"),
    "stalls_per_playback": Metric(Ratio("stalls", "playbacks"), Unit.NUMBER, "Stalls per playback"),
    "bitrate_mean_bps": Metric(
        Ratio("played_bits", "played_s"), Unit.BIT_RATE, "Mean bit rate", Direction.MAXIMISE
    ),
    "switches_per_playback": Metric(
        Ratio("switches", "playbacks"), Unit.NUMBER, "Switches per playback"
    ),
    "abandoned_ratio": Metric(
        Ratio("abandoned", "playbacks"), Unit.FRACTION, "Abandoned share", term="abandonment"
    ),
    "unwatched_bytes": Metric(Total("unwatched_bytes"), Unit.BYTES, "Unwatched traffic"),
    "unwatched_ratio": Metric(
        Ratio("unwatched_bytes", "requested_bytes"), Unit.FRACTION, "Unwatched share"
    ),
    "startup_delay_p95_s": Metric(None, Unit.SECONDS, "p95 start-up delay"),
}

# The columns that `costs` adds to runs.csv.
COST_METRICS = {
    "cost": Metric(None, Unit.MONEY, "Cost"),
    "net_present_value": Metric(None, Unit.MONEY, "Net present value", Direction.MAXIMISE),
}


class _MetricTable(dict[str, Metric]):
    """Contains the metrics of every run. Indexing also describes the columns of some scenarios."""

    def __missing__(self, name: str) -> Metric:
        if metric := COST_METRICS.get(name) or VIDEO_METRICS.get(name):
            return metric
        match parse_built_in_metric(name):
            case (_, 0):
                return Metric(None, Unit.ERROR, name.upper(), term=name.upper())
            case (kind, cutoff):
                title = f"{'NDCG' if kind == 'ndcg' else kind.title()}@{cutoff}"
                term = title if kind == "ndcg" else name
                return Metric(None, Unit.FRACTION, title, Direction.MAXIMISE, term)
        direction = Direction.NEUTRAL  # Unless the name follows scikit-learn's convention.
        if name.endswith("_score"):
            direction = Direction.MAXIMISE
        elif name.endswith(("_error", "_loss")):
            direction = Direction.MINIMISE
        return Metric(None, Unit.SCORE, name, direction, name)


# In the order of the columns of runs.csv.
_FIXED_METRICS = {
    "requests": Metric(Total("requests"), Unit.COUNT, "Requests", Direction.NEUTRAL),
    "hit_ratio": Metric(Ratio("hits", "requests"), Unit.FRACTION, "Hit ratio", Direction.MAXIMISE),
    "backhaul_load": Metric(
        Ratio("backhaul_bytes", "requested_bytes"), Unit.RATIO, "Backhaul load"
    ),
    "byte_hit_ratio": Metric(
        Ratio("hit_bytes", "requested_bytes"), Unit.FRACTION, "Byte hit ratio", Direction.MAXIMISE
    ),
    "delayed_hit_ratio": Metric(
        Ratio("delayed_hits", "requests"), Unit.FRACTION, "Delayed hit ratio"
    ),
    "neighbour_hit_ratio": Metric(
        Ratio("neighbour_hits", "requests"),
        Unit.FRACTION,
        "Neighbour hit ratio",
        Direction.MAXIMISE,
    ),
    "network_hit_ratio": Metric(
        Ratio("network_hits", "requests"), Unit.FRACTION, "Network hit ratio", Direction.MAXIMISE
    ),
    "origin_load": Metric(Ratio("origin_bytes", "requested_bytes"), Unit.RATIO, "Origin load"),
    "failed_ratio": Metric(
        Ratio("failed", "requests"), Unit.FRACTION, "Failed share", term="failure ratio"
    ),
    "latency_mean_s": Metric(Ratio("latency_s", "served"), Unit.SECONDS, "Mean latency"),
    "satisfaction": Metric(
        Ratio("satisfied", "requests"), Unit.FRACTION, "Satisfaction", Direction.MAXIMISE
    ),
    "requested_bytes": Metric(
        Total("requested_bytes"), Unit.BYTES, "Requested traffic", Direction.NEUTRAL
    ),
    "backhaul_bytes": Metric(Total("backhaul_bytes"), Unit.BYTES, "Backhaul traffic"),
    "prefetch_bytes": Metric(
        Total("prefetch_bytes"), Unit.BYTES, "Of which prefetched", term="prefetch traffic"
    ),
    "learning_bytes": Metric(
        Total("learning_bytes"), Unit.BYTES, "Of which for learning", term="learning traffic"
    ),
    "upload_bytes": Metric(
        Total("upload_bytes"), Unit.BYTES, "Uploaded by devices", term="upload traffic"
    ),
    "broadcast_bytes": Metric(
        Total("broadcast_bytes"), Unit.BYTES, "Broadcast to devices", term="broadcast traffic"
    ),
    "origin_bytes": Metric(Total("origin_bytes"), Unit.BYTES, "Origin traffic"),
    "neighbour_bytes": Metric(Total("neighbour_bytes"), Unit.BYTES, "Traffic from neighbours"),
    "latency_p50_s": Metric(LatencyQuantile(0.5), Unit.SECONDS, "p50 latency"),
    "latency_p95_s": Metric(LatencyQuantile(0.95), Unit.SECONDS, "p95 latency"),
    "latency_p99_s": Metric(LatencyQuantile(0.99), Unit.SECONDS, "p99 latency"),
    "backhaul_peak_bps": Metric(
        None, Unit.BIT_RATE, "Busiest backhaul, peak hour", term="one-hour backhaul peak"
    ),
    "backhaul_peak_5min_bps": Metric(
        None, Unit.BIT_RATE, "Busiest backhaul, peak 5 minutes", term="5-minute backhaul peak"
    ),
    "backhaul_p95_bps": Metric(
        None, Unit.BIT_RATE, "Busiest backhaul, p95 hour", term="p95 hourly backhaul rate"
    ),
    "popularity_error": Metric(None, Unit.FRACTION, "Popularity error"),
    "predictor_seconds": Metric(
        None, Unit.SECONDS, "Predictor's compute time", term="predictor compute time"
    ),
    "epsilon": Metric(None, Unit.NUMBER, "Privacy spent, ε", term="privacy loss"),
}
METRICS = _MetricTable(_FIXED_METRICS)

# The metrics that are sums over cells and blocks of time.
TOTAL_METRICS = [
    name for name, metric in (METRICS | VIDEO_METRICS).items() if isinstance(metric.value, Total)
]
# The metrics that cannot be computed from the counters.
RUN_METRICS = [
    name for name, metric in METRICS.items() if not isinstance(metric.value, Total | Ratio)
]


def sum_counters(totals: Array, axis: int | tuple[int, ...]) -> dict[str, Array]:
    """Sum the kernel's `totals` along `axis`, and add the counters that are derived from them.

    Each returned array is flat, with one value for each index of the remaining axes.
    """
    sums = {name: totals[name].sum(axis).ravel() for name in totals.dtype.names or ()}
    sums["latency_s"] = sums.pop("latency_ns") / SECOND
    sums["network_hits"] = sums["hits"] + sums["neighbour_hits"] + sums.pop("core_hits")
    return sums | {"failed": sums["requests"] - sums["served"]}


def _evaluate_metrics(
    metrics: Mapping[str, Metric], counters: Mapping[str, Any]
) -> dict[str, Array]:
    values = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, metric in metrics.items():
            match metric.value:
                case Total(counter):
                    values[name] = counters[counter]
                case Ratio(numerator, denominator):
                    values[name] = counters[numerator] / counters[denominator]
    return values


def compute_video_metrics(counters: Mapping[str, Any]) -> dict[str, Array]:
    """Return those of `VIDEO_METRICS` that are functions of `counters`; none without playbacks."""
    if "playbacks" not in counters:
        return {}
    sums = {
        "viewing_s": counters["played_s"] + counters["stall_s"],
        "intended_s": counters["played_s"] + counters["unplayed_s"],
    }
    values = _evaluate_metrics(VIDEO_METRICS, {**counters, **sums})
    # A cell or a period can have stalls but no start, and a delay but no watch time.
    return {
        name: array if name in TOTAL_METRICS else np.where(np.isinf(array), np.nan, array)
        for name, array in values.items()
    }


def compute_counter_metrics(counters: Mapping[str, Any]) -> dict[str, Array]:
    """Return every `Total` and `Ratio` metric of `counters`. A ratio of 0 to 0 is NaN."""
    return _evaluate_metrics(METRICS, counters) | compute_video_metrics(counters)


def suggest_metric(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that tells how to fix `name`, which is not among the metrics `choices`."""
    if parse_built_in_metric(name):
        return f"Add it to the scenario, as in metrics: [{name}]."
    if name in VIDEO_METRICS and VIDEO_METRICS[name].direction:
        return "It requires the section `video` in the scenario."
    if name in COST_METRICS:
        return "It is computed by `run`, for a scenario that has `costs`."
    return suggest_choice(name, choices)


def validate_objective(
    column: str,
    added: Mapping[str, Direction] | None = None,
    *,
    has_costs: bool = False,
    has_video: bool = False,
) -> str:
    """Return `column`, or raise `InputError` if it cannot rank policies.

    `added` has the direction of each column that the scenario's `metrics` adds.
    """
    added = added or {}
    if added.get(column) is Direction.NEUTRAL:
        raise InputError(
            f"the metric {column} has no direction. Set it under metrics, as in "
            f"{{use: file.py:{column}, direction: maximise}}, or minimise.",
            ErrorCode.MISSING_VALUE,
        )
    objectives = [*(name for name, metric in METRICS.items() if metric.direction), *added]
    objectives += COST_METRICS if has_costs else ()
    objectives += [name for name, metric in VIDEO_METRICS.items() if has_video and metric.direction]
    if column not in objectives:
        raise InputError(
            f"{quote_value(column)} is not a result column that can rank policies. "
            f"{suggest_metric(column, objectives)}",
            ErrorCode.UNKNOWN_NAME,
        )
    return column
