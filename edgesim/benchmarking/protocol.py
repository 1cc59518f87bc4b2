"""The data sets, spans, caches and baselines of the benchmark.

Increase `PROTOCOL_VERSION` with any change here or in `loaders.py` that can change a result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from edgesim.benchmarking import loaders
from edgesim.common.units import format_duration, parse_duration

PROTOCOL_VERSION = 1
# For a generated workload, and on a trace for a policy that draws random numbers, unless it is a
# slow baseline.
REPLICATION_COUNT = 3
RANKING_METRIC = "ndcg@10"
# The predictors that every call computes. The others take most of the time of a full benchmark.
FAST_PREDICTORS = ("last", "ewma")
# `fit` gets this much of the warm-up. In the rest, the trained predictor fills the caches.
_TRAINING_PERCENTAGE = 90
# Fast links without delay, so that a result depends only on what is cached.
FAST_LINKS = {
    "radio": {"rate": "100 Gbit/s"},
    "backhaul": {"rate": "100 Gbit/s", "delay": "0 s"},
    "core": {"rate": "100 Gbit/s", "delay": "0 s"},
}

type SettingGrid = Mapping[str, Sequence[Any]]


class Periods(NamedTuple):
    """A duration in a grid of settings, as a multiple of each data set's period."""

    factor: float


_POOLING: dict[str, Sequence[Any]] = {"pooling": ["pooled", 0.5, "cell"]}
# The settings that are compared on each tuning span. The first values are the defaults.
BASELINE_GRIDS: dict[str, SettingGrid] = {
    "slru": {"protected": [0.8, 0.5, 0.95]},
    "s3fifo": {"small": [0.1, 0.03, 0.3]},
    "wtinylfu": {"window": [0.01, 0.1, 0.3, 0.6]},
    "last": _POOLING,
    "ewma": {"half_life": [None, Periods(0.5), Periods(2), Periods(16)]} | _POOLING,
}


class Span(StrEnum):
    TUNING = auto()
    TEST = auto()


@dataclass(frozen=True)
class PublishedData:
    """The files of a public data set.

    Attributes:
        file_groups: The file names. The files of one group are in one directory.
        load: Returns the workload's keys, given the files and the duration in nanoseconds.
        publisher: Where the files are offered.
        request_count: The number of requests in the test span of the published files.
    """

    file_groups: Sequence[Sequence[str]]
    load: Callable[[loaders.DatasetFiles, int], loaders.WorkloadKeys]
    publisher: str
    request_count: int


@dataclass(frozen=True)
class Dataset:
    """A workload with its network and spans.

    Attributes:
        name: The value of the `dataset` column.
        source: The keys of a generated workload, or the files of a trace.
        cell_count: None if the trace has its own cells.
        cache: The capacity of each cell.
        period: The interval between predictions.
        boundaries: The times after the first request at which the tuning span starts, the test
            span starts, and the test span ends.
    """

    name: str
    source: loaders.WorkloadKeys | PublishedData
    cell_count: int | None
    cache: str
    period: str
    boundaries: tuple[str, str, str]

    def resolve_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` with a duration in place of each `Periods`."""
        period_ns = parse_duration(self.period)
        return {
            name: format_duration(round(value.factor * period_ns))
            if type(value) is Periods
            else value
            for name, value in settings.items()
        }

    def build_scenario_keys(self, span: Span) -> dict[str, Any]:
        """Return all keys but the workload and policies. The time before `span` is the warm-up."""
        start, end = self.boundaries[:2] if span is Span.TUNING else self.boundaries[1:]
        network = {"cells": self.cell_count, "cache": self.cache} | FAST_LINKS
        keys = {"seed": 1, "warmup": start, "duration": end, "period": self.period}
        keys["training"] = format_duration(parse_duration(start) * _TRAINING_PERCENTAGE // 100)
        return keys | {"network": network, "metrics": [RANKING_METRIC] * (span is Span.TEST)}


DATASETS = (
    Dataset(
        "zipf",
        {"kind": "zipf", "items": 10_000, "users": 1000, "rate": "0.5/s"},
        *(7, "100 items", "1 h", ("12 h", "1 d", "2 d")),
    ),
    Dataset(
        "shot-noise",
        {"kind": "shot-noise", "items": 20_000, "users": 1000, "rate": "0.5/s"},
        *(7, "100 MB", "1 h", ("12 h", "36 h", "3 d")),
    ),
    Dataset(
        "preference",
        {"kind": "preference", "items": 10_000, "users": 1000, "rate": "0.5/s"},
        *(7, "100 items", "1 h", ("12 h", "1 d", "2 d")),
    ),
    Dataset(
        "movielens-100k",
        PublishedData(
            [loaders.MOVIELENS_FILES],
            loaders.load_movielens,
            "ml-100k.zip at https://grouplens.org/datasets/movielens/100k/",
            request_count=51_435,
        ),
        *(7, "100 items", "3 d", ("30 d", "90 d", "216 d")),
    ),
    Dataset(
        "iqiyi",
        PublishedData(
            [loaders.IQIYI_FILES],
            loaders.load_iqiyi,
            "asserts/data/iqiyi_pois in https://github.com/hopexn/PyCacheEmulator",
            request_count=116_036,
        ),
        *(None, "100 items", "1 h", ("1 d", "3 d", "6 d")),
    ),
    Dataset(
        "globo",
        PublishedData(
            [loaders.GLOBO_CLICK_FILES, [loaders.GLOBO_ARTICLE_FILE]],
            loaders.load_globo,
            "https://www.kaggle.com/datasets/gspmoreira/news-portal-user-interactions-by-globocom",
            request_count=318_452,
        ),
        *(None, "20 items", "30 min", ("12 h", "1 d", "2 d")),
    ),
    Dataset(
        "kuairand",
        PublishedData(
            [loaders.KUAIRAND_FILES],
            loaders.load_kuairand,
            "KuaiRand-Pure at https://kuairand.com/",
            request_count=256_314,
        ),
        *(7, "100 items", "1 h", ("1 d", "2 d", "3 d")),
    ),
    Dataset(
        "nasa",
        PublishedData(
            [[loaders.NASA_FILE]],
            loaders.load_nasa,
            "https://ita.ee.lbl.gov/html/contrib/NASA-HTTP.html",
            request_count=159_142,
        ),
        *(7, "5 MB", "1 h", ("1 d", "2 d", "4 d")),
    ),
    Dataset(
        "twitter",
        PublishedData(
            [[loaders.TWITTER_FILE]],
            loaders.load_twitter,
            "data/twitter_cluster52_10m.csv.zst in https://github.com/1a1a11a/libCacheSim",
            request_count=354_110,
        ),
        *(1, "200 kB", "5 s", ("1 min", "2 min", "5 min")),
    ),
)
