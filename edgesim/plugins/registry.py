"""The registry of built-in plug-ins. It names classes by import string, and imports none."""

from enum import StrEnum, auto
from typing import NamedTuple
lazy from importlib import metadata

from edgesim.config.workload_kinds import ENTRY_POINT_GROUP
from edgesim.kernel.policies.table import KERNEL_POLICIES


class PluginKind(StrEnum):
    EVICTION = auto()
    PREDICTOR = auto()
    BOUND = auto()  # An offline reference.
    REPLAY = auto()  # An upper bound that only `replay` computes.
    PLACEMENT = auto()
    ADMISSION = auto()
    BITRATE_RULE = auto()
    FORECASTER = auto()
    INSTALLED = auto()  # Another package's entry point, of any kind.


class RegistryEntry(NamedTuple):
    name: str
    kind: PluginKind
    target: str | None  # "module:Class". None for a policy in the kernel, and for pfoo.
    summary: str


def _create_entries(
    kind: PluginKind, package: str, rows: dict[str, tuple[str, str]]
) -> list[RegistryEntry]:
    """Return an entry for each `name: ("module:Class", summary)`, with modules in `package`."""
    return [
        RegistryEntry(name, kind, f"{package}.{target}", summary)
        for name, (target, summary) in rows.items()
    ]


REGISTRY = (
    *(
        RegistryEntry(
            name, PluginKind.BOUND if row.is_offline else PluginKind.EVICTION, None, row.summary
        )
        for name, row in KERNEL_POLICIES.items()
    ),
    RegistryEntry(
        "pfoo",
        PluginKind.REPLAY,
        None,
        "PFOO-L: an upper bound on any eviction policy's hits and bytes hit",
    ),
    *_create_entries(
        PluginKind.PREDICTOR,
        "edgesim.predictors",
        {
            "auto": (
                "auto.predictor:AutoPredictor",
                "Learns online, and scores items at every request",
            ),
            "last": ("last:Last", "Predicts the previous period's request counts"),
            "ewma": ("ewma:Ewma", "Moving average of request counts, with a tuned half-life"),
            "deepcachnet": (
                "deepcachnet:DeepCachNet",
                "SVDFeature over autoencoded user and item features",
            ),
            "cf": (
                "deepcachnet:CollaborativeFiltering",
                "Collaborative filtering: deepcachnet without features",
            ),
            "cosine": ("cosine:Cosine", "Ranks items by feature similarity to the requested items"),
            "ctr": ("ctr:Ctr", "Click-through model with crossed embeddings and Key-Value Memory"),
            "federated": (
                "federated:FederatedPopularity",
                "Devices train on their own requests; servers receive only sums",
            ),
            "centralized": (
                "federated:Centralized",
                "The model of federated, trained on uploaded request records",
            ),
        },
    ),
    *_create_entries(
        PluginKind.BOUND,
        "edgesim.predictors",
        {
            "ideal": ("oracle:Ideal", "Uses the true popularity of a synthetic workload"),
            "oracle": ("oracle:NextPeriod", "Uses each cell's requests in the next period"),
        },
    ),
    *_create_entries(
        PluginKind.PLACEMENT,
        "edgesim.placements",
        {
            "top": ("top:Top", "Caches the items with the most predicted requests per size"),
            "joint": ("joint:Joint", "Plans neighbouring cells jointly, to avoid duplicate items"),
            "thrifty": ("thrifty:Thrifty", "Prefetches by gain per byte, within a backhaul budget"),
        },
    ),
    *_create_entries(
        PluginKind.ADMISSION,
        "edgesim.admission",
        {"nth-request": ("nth_request:NthRequest", "Admits an item from its n-th request on")},
    ),
    *_create_entries(
        PluginKind.BITRATE_RULE,
        "edgesim.plugins",
        {
            "throughput": ("kernel_rules:ThroughputRule", "Follows the estimated throughput"),
            "bola": ("kernel_rules:Bola", "Raises the quality with the buffer level"),
            "fixed": ("kernel_rules:FixedQuality", "Requests one quality throughout"),
        },
    ),
    *_create_entries(
        PluginKind.FORECASTER,
        "edgesim.predictors.forecasters",
        {
            "auto": ("auto:AutoForecaster", "Daily patterns pooled over all cells, with intervals"),
            "last": ("naive:LastLoad", "Predicts the latest load"),
            "seasonal": ("naive:Seasonal", "Predicts the load at the same time one week earlier"),
            "linear": ("lag_regression:Linear", "Ridge regression on the last day's loads"),
            "arima": ("arima:Arima", "ARIMA with a daily season"),
            "svr": ("lag_regression:Svr", "Support vector regression on the last day's loads"),
            "lstm": ("lstm:Lstm", "A small LSTM per cell, trained from scratch"),
            "pooled-lstm": ("lstm:PooledLstm", "One LSTM for all cells, fine-tuned per cell"),
            "dmtp": ("dmtp:Dmtp", "A meta-learner initialises each cell's LSTM from its spectrum"),
            "chronos": ("chronos:Chronos", "A pretrained transformer; needs the extra chronos"),
            "ensemble": ("ensemble:Ensemble", "The mean of auto and chronos"),
        },
    ),
)

# Forecasters have their own namespace: `last` and `auto` also name predictors.
BUILT_IN_FORECASTERS = {
    entry.name: entry for entry in REGISTRY if entry.kind == PluginKind.FORECASTER
}
BUILT_IN_RULES = {entry.name: entry for entry in REGISTRY if entry.kind == PluginKind.BITRATE_RULE}
BUILT_IN_POLICIES = {
    entry.name: entry
    for entry in REGISTRY
    if entry.kind not in (PluginKind.FORECASTER, PluginKind.BITRATE_RULE)
}


def find_installed_plugins() -> dict[str, RegistryEntry]:
    """Return the plug-ins that other packages register as entry points, by name."""
    return {
        point.name: RegistryEntry(point.name, PluginKind.INSTALLED, point.value, point.value)
        for point in metadata.entry_points(group=ENTRY_POINT_GROUP)
        if point.name not in BUILT_IN_POLICIES
    }
