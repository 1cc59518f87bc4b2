"""The table of workload kinds. It is apart from `schema`, so `edgesim list` needs no pydantic."""

from typing import NamedTuple
lazy from importlib import metadata

ENTRY_POINT_GROUP = "edgesim.plugins"
PLUGIN_KIND = "file.py:Class"  # Stands for every plug-in, in messages and in the reference.


class WorkloadKind(NamedTuple):
    # "module:function". The function takes the scenario, its workload settings and a `MemoCache`,
    # and returns a `BaseWorkload`. It is a name because `workloads` is a higher layer.
    builder: str
    summary: str  # For `edgesim list`.


WORKLOAD_KINDS = {
    "zipf": WorkloadKind(
        "edgesim.workloads.synthetic.zipf:ZipfSource.build_workload",
        "Poisson requests with constant Zipf popularity",
    ),
    "shot-noise": WorkloadKind(
        "edgesim.workloads.synthetic.shot_noise:ShotNoiseSource.build_workload",
        "Items with features whose popularity peaks after release, and users with preferences",
    ),
    "preference": WorkloadKind(
        "edgesim.workloads.synthetic.preference:PreferenceSource.build_workload",
        "Drifting Zipf popularity, from users with unequal activity and preferences",
    ),
    "trace": WorkloadKind(
        "edgesim.workloads.recorded.trace_builder:build_trace_workload",
        "Recorded requests, from tables, access logs or a DataFrame",
    ),
    "movielens": WorkloadKind(
        "edgesim.workloads.recorded.trace_builder:build_movielens_workload",
        "Film ratings as requests: the 100K, 1M and latest layouts",
    ),
}


def is_plugin_kind(kind: object) -> bool:
    """Return whether `kind` is a class, a generator, a reference to one, or an entry point."""
    if not isinstance(kind, str):
        return isinstance(kind, type) or hasattr(kind, "generate_requests")
    if kind.lower() in WORKLOAD_KINDS:
        return False
    is_reference = ":" in kind or kind.endswith(".py")
    return is_reference or bool(metadata.entry_points(group=ENTRY_POINT_GROUP, name=kind))
