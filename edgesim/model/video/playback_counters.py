"""Joins the counters of a run's playbacks to those of its requests."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import SECOND
from edgesim.config.video import QualityScoreConfig
from edgesim.kernel.counters import TOTALS
from edgesim.kernel.video.state import PLAYBACK_TOTALS

_MEGABIT = 1e6


def _join_dtype(request_dtype: np.dtype) -> np.dtype:
    fields = [
        (name, dtype[name])
        for dtype in (request_dtype, PLAYBACK_TOTALS)
        for name in dtype.names or ()
    ]
    return np.dtype([*fields, ("quality_points", np.float64)])


VIDEO_TOTALS = _join_dtype(TOTALS)
PLAYBACK_COUNTERS = (VIDEO_TOTALS.names or ())[len(TOTALS.names or ()) :]


def join_playback_counters(
    request_counters: Array, playbacks: Array, weights: QualityScoreConfig, segment_ns: int
) -> Array:
    """Return the fields of both arrays, and `quality_points`: the score × the segment duration."""
    joined = np.empty(playbacks.shape, _join_dtype(request_counters.dtype))
    for counters in (request_counters, playbacks):
        for name in counters.dtype.names or ():
            joined[name] = counters[name]
    penalties = (
        weights.switch * playbacks["switched_bps"] / _MEGABIT
        + weights.rebuffer * playbacks["stall_s"]
        + weights.startup * playbacks["startup_s"]
    )
    joined["quality_points"] = playbacks["played_bits"] / _MEGABIT - penalties * segment_ns / SECOND
    return joined
