"""Small scenarios with video, whose results can be calculated by hand."""

import edgesim
from tests.support.helpers import create_requests, create_trace_scenario

# A segment has 0.5 MB at the lower quality and 1 MB at the higher.
VIDEO = {"ladder": ["1 Mbit/s", "2 Mbit/s"], "segment": "4 s", "duration": "20 s", "abr": "fixed"}


def create_video_scenario(trace=None, video=None, policies=("lru",), cache="1 GB", **keys):
    """Return a scenario on instant links. By default it has one playback of 5 segments."""
    trace = create_requests("a") if trace is None else trace
    return create_trace_scenario(trace, policies, cache, video=VIDEO | (video or {}), **keys)


def run_video(*arguments, **keys):
    return edgesim.run(create_video_scenario(*arguments, **keys))


def create_link(rate, delay=0):
    return {"rate": rate, "delay": delay}
