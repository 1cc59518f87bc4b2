"""The scenarios on public request traces. Their files are found under EDGESIM_DATA."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgesim.benchmarking import loaders
from edgesim.benchmarking.discovery import FileIndex
from edgesim.benchmarking.protocol import FAST_LINKS
from edgesim.common.units import parse_duration
from edgesim.config.search_paths import DATA_VARIABLE

_BLOCK_TRACE_FILE = "cloudPhysicsIO.oracleGeneral.bin"
_GLOBO_CLICK_FILES = [f"clicks_hour_{hour:03}.csv" for hour in range(3 * 24 + 1)]


class RealTrace(NamedTuple):
    file_groups: Sequence[Sequence[str]]
    load: Callable[[loaders.DatasetFiles, int], loaders.WorkloadKeys]
    span: str
    cell_count: int | None  # None if the trace has its own cells.
    cache: str
    warmup: str
    period: str = "10 min"

    def build_scenario(self) -> dict[str, Any]:
        index = FileIndex(Path(os.environ[DATA_VARIABLE]))
        files = {
            name: path
            for group in self.file_groups
            for name, path in index.find_files(group).items()
        }
        return {
            "replications": 1,
            "warmup": self.warmup,
            "period": self.period,
            "network": FAST_LINKS | {"cells": self.cell_count, "cache": self.cache},
            "workload": self.load(files, parse_duration(self.span)),
        }


def _load_block_trace(files: loaders.DatasetFiles, _duration_ns: int) -> loaders.WorkloadKeys:
    return {"path": files[_BLOCK_TRACE_FILE]}


REAL_TRACES = {
    "iqiyi": RealTrace([loaders.IQIYI_FILES], loaders.load_iqiyi, "14 d", None, "100 items", "2 d"),
    "kuairand": RealTrace(
        [loaders.KUAIRAND_FILES], loaders.load_kuairand, "5 d", 7, "100 items", "2 d"
    ),
    "globo": RealTrace(
        [_GLOBO_CLICK_FILES, [loaders.GLOBO_ARTICLE_FILE]],
        loaders.load_globo,
        "3 d",
        None,
        "20 items",
        "1 d",
    ),
    "nasa": RealTrace([[loaders.NASA_FILE]], loaders.load_nasa, "8 d", 7, "5 MB", "2 d"),
    "twitter": RealTrace(
        [[loaders.TWITTER_FILE]], loaders.load_twitter, "15 min", 1, "1 MB", "2 min", "10 s"
    ),
    "cloudphysics": RealTrace(
        [[_BLOCK_TRACE_FILE]], _load_block_trace, "2 h", 1, "10%", "0 s", "1 min"
    ),
}
