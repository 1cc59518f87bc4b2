"""Replays a trace through one cache without a network, for several policies and capacities."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from edgesim.common import seeds, units
from edgesim.common.errors import ErrorCode, InputError, PluginError, quote_value
from edgesim.common.progress import ProgressCallback, open_progress_bar
from edgesim.config import schema
from edgesim.config.initial_span import is_date
from edgesim.config.loader import ConfigSource, validate_keys
from edgesim.config.network import NetworkConfig
from edgesim.config.numpy_values import convert_numpy
from edgesim.experiment.execution.executor_factory import validate_jobs
from edgesim.experiment.execution.resources import count_usable_cpus
from edgesim.experiment.policy_builder import PFOO, build_policy_configs
from edgesim.experiment.trace_replay import dense_caches, lru_curve
from edgesim.experiment.trace_replay.replay_trace import (
    ReplayTotals,
    ReplayTrace,
    prepare_replay_trace,
)
from edgesim.kernel import replay
from edgesim.kernel.policies import belady
from edgesim.kernel.policies.table import PYTHON
from edgesim.kernel.store_factory import CacheSpec, create_store
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.model.network.python_admission import PythonAdmission
from edgesim.model.network.python_eviction import PythonEviction
from edgesim.model.policy_config import PolicyConfig, resolve_capacity
from edgesim.plugins.api.base import Context
from edgesim.plugins.exit_guard import guard_exit
from edgesim.plugins.lifecycle import start_plugins
from edgesim.readers.traces import movielens
from edgesim.readers.traces.sources import build_trace_input
from edgesim.readers.traces.timeline import compute_time_until
from edgesim.readers.traces.trace_reader import read_trace
lazy from edgesim.experiment.trace_replay import pfoo

DEFAULT_POLICIES = ("lru", "lfu", "arc", "sieve", "s3fifo", "wtinylfu")
REPLAY_COLUMNS = [
    *("policy", "capacity", "requests", "hit_ratio", "byte_hit_ratio", "backhaul_load", "hits"),
    *(
        "room",
        "room_unit",
        "bound",
        "message",
        "requested_bytes",
        "backhaul_bytes",
        "logged_hit_ratio",
    ),
]
_MAX_DEFAULT_THREADS = 8  # Each holds a cache in memory.
_REQUEST_COUNT_PATTERN = re.compile(r"(\d[\d,_]*)\s*(requests?)?")


class _Task(NamedTuple):
    """Computes the totals of some of one policy's capacities."""

    config: PolicyConfig
    capacity_indices: Sequence[int]
    compute_totals: Callable[[], list[ReplayTotals]]

    @property
    def needs_main_thread(self) -> bool:
        """Whether it runs a plug-in, which need not be thread-safe, or needs much memory."""
        policy = self.config.cell_policy
        return policy.policy_id in (PYTHON, PFOO) or policy.admission_spec is not None


def _parse_warmup(value: object) -> tuple[int, int]:
    """Return the warm-up as a request count and as nanoseconds. At most one is non-zero.

    For a date, both are 0.
    """
    if is_date(value):
        return 0, 0
    if match := _REQUEST_COUNT_PATTERN.fullmatch(str(value).strip()):
        return int(re.sub("[,_]", "", match[1])), 0
    try:
        return 0, units.parse_duration(value)
    except InputError:
        raise InputError(
            f"warmup: {quote_value(value)} is neither a request count such as '1000 requests' nor "
            "a duration such as '1 d', nor a date.",
            ErrorCode.INVALID_VALUE,
            key="warmup",
        ) from None


def _replay_cache(
    trace: ReplayTrace, config: PolicyConfig, spec: CacheSpec, seed: int
) -> ReplayTotals:
    policy = config.cell_policy
    if policy.policy_id == PFOO:
        return pfoo.compute_hit_bounds(trace, spec.capacity, counts_items=spec.counts_items)
    if not policy.admission_spec and dense_caches.is_supported(trace, spec):
        return dense_caches.replay_trace(trace, spec)
    rng = seeds.create_rng(seed, 0, f"arm/{config.name}/caches")
    future = trace.future if policy.sees_future else belady.NO_FUTURE
    store = create_store([spec], trace.content, rng, future, trace.accesses)
    errors = CallbackErrors(store, None)
    evictions, admissions = PythonEviction(store, errors), PythonAdmission(store, errors)
    context = Context(
        1, math.inf, trace.epoch_s, spec.capacity, spec.counts_items, rng, config.name
    )
    if policy.policy_id == PYTHON:
        [plugin] = start_plugins(policy.plugin_spec, [context])
        evictions.register_policy(0, plugin, policy.plugin_spec)
    requesters = replay.NO_REQUESTERS
    if policy.admission_spec:
        requesters = trace.requesters
        rng = seeds.create_rng(seed, 0, f"arm/{config.name}/admission/0")
        context = replace(context, cells=int(requesters["cell"].max()) + 1, rng=rng)
        [plugin] = start_plugins(policy.admission_spec, [context])
        admissions.register_policy(0, plugin, policy.admission_spec)
    rows = trace.times_ns, replay.ONE_CACHE, trace.items, trace.accesses
    with errors.reraise_plugin_errors():
        counts = replay.replay_with_warmup(store, *rows, trace.warmup_count, requesters=requesters)
    return trace.collect_totals(counts)


def _create_tasks(
    trace: ReplayTrace, config: PolicyConfig, arguments: schema.ReplayArguments
) -> Iterator[_Task]:
    """Yield tasks that cover each capacity once. Some of LRU's capacities can share a pass."""
    policy = config.cell_policy
    specs = [policy.build_spec(capacity, trace.content) for capacity in arguments.capacities]
    if policy.sees_future:
        _ = trace.future  # Otherwise each thread would compute it.
    groups = [] if policy.admission_spec else lru_curve.group_capacities(trace, specs)
    for group in groups:
        yield _Task(
            config, group, partial(lru_curve.replay_curve, trace, [specs[i] for i in group])
        )

    def replay_cache(spec: CacheSpec) -> list[ReplayTotals]:
        return [_replay_cache(trace, config, spec, arguments.seed)]

    for index in sorted(set(range(len(specs))).difference(*groups)):
        yield _Task(config, [index], partial(replay_cache, specs[index]))


def _compute_metrics(trace: ReplayTrace, totals: ReplayTotals) -> dict[str, Any]:
    requested_bytes = trace.requested_bytes or math.nan
    return {
        "hit_ratio": totals.hits / trace.request_count,
        "byte_hit_ratio": totals.hit_bytes / requested_bytes,
        "backhaul_load": totals.fetched_bytes / requested_bytes,
        "hits": totals.hits,
        "backhaul_bytes": totals.fetched_bytes,
    }


def _select_offline_reference(trace: ReplayTrace) -> str:
    """Return the tightest offline reference that none of `DEFAULT_POLICIES` can beat on `trace`.

    Belady's rule is optimal among policies that admit every miss, which the default policies do
    if all sizes are equal. It maximises the hits of a whole trace of plain reads, not those after a
    warm-up.
    """
    sizes = trace.content.sizes[: trace.content.cacheable_count]
    is_optimal = trace.accesses.is_plain and not trace.warmup_count and (sizes == sizes[:1]).all()
    return "belady" if is_optimal else "pfoo"


@guard_exit()
def run_replay(
    keys: Mapping[str, Any], warmup: object, jobs: int | None, progress: bool
) -> tuple[pd.DataFrame, ReplayTrace]:
    """Return a row for each policy and capacity, and the prepared trace."""
    validate_jobs(jobs)
    thread_count = int(jobs or min(count_usable_cpus(), _MAX_DEFAULT_THREADS))
    source = ConfigSource("replay", search_directories=(Path.cwd(),))
    arguments = validate_keys(schema.ReplayArguments, keys, source)

    def build_configs(entries: Sequence[schema.PolicyEntry]) -> list[PolicyConfig]:
        return build_policy_configs(entries, NetworkConfig(), source, is_replay=True)

    configs = build_configs(arguments.policies)
    for config in configs:
        if config.placement_spec or config.prefetch_segments:
            raise InputError(
                f"{config.name} prefetches, which requires a network. Use `edgesim run`.",
                ErrorCode.UNMET_REQUIREMENT,
            )
    settings, (warmup_count, warmup_ns) = arguments.workload, _parse_warmup(convert_numpy(warmup))
    needs_times = (
        bool(warmup_ns) or is_date(warmup) or any(config.cell_policy.ttl_ns for config in configs)
    )
    if isinstance(settings, schema.TraceConfig):
        needs_times |= any(rule.ttl for rule in settings.rules)
    has_admission = any(config.admission_specs for config in configs)
    has_python_policy = has_admission or any(
        config.cell_policy.policy_id == PYTHON for config in configs
    )
    with open_progress_bar(progress) as report_progress:
        trace_input = (
            build_trace_input(settings, ["user", "cell"] if has_admission else [])
            if isinstance(settings, schema.TraceConfig)
            else movielens.MovieLensDirectory(settings).build_trace_input()
        )
        raw_trace = read_trace(
            trace_input, keep_times=needs_times or has_python_policy, may_spill=False
        )
        if needs_times and raw_trace.times_ns is None:
            raise InputError(
                f"{raw_trace.source} has no time column, which ttl and a warmup duration require.",
                ErrorCode.MISSING_COLUMN,
                key="time",
            )
        if not (needs_times or has_python_policy or raw_trace.is_time_dependent):
            raw_trace.times_ns = None
        if is_date(warmup):
            with source.locate_errors(["warmup"]):
                time_format = getattr(settings, "time_format", None)
                warmup_ns = compute_time_until(str(warmup), raw_trace.start_ns, time_format)
        trace = prepare_replay_trace(raw_trace, settings, warmup_count, warmup_ns)
        if not configs:
            names = [*DEFAULT_POLICIES, _select_offline_reference(trace)]
            configs = build_configs([schema.PolicyEntry(use=name) for name in names])
        tasks = [task for config in configs for task in _create_tasks(trace, config, arguments)]
        outcomes = _run_tasks(trace, tasks, thread_count, report_progress)
        return _build_table(trace, configs, arguments, outcomes), trace


def _run_tasks(
    trace: ReplayTrace, tasks: Sequence[_Task], thread_count: int, report_progress: ProgressCallback
) -> dict[tuple[str, int], dict[str, Any]]:
    """Return the metrics or the error message of each policy's name and capacity index."""
    outcomes: dict[tuple[str, int], dict[str, Any]] = {}
    executor = ThreadPoolExecutor(thread_count)
    is_parallel = thread_count > 1 and len(tasks) > 1
    try:
        getters = [
            executor.submit(task.compute_totals).result
            if is_parallel and not task.needs_main_thread
            else task.compute_totals
            for task in tasks
        ]
        for index, (task, get_totals) in enumerate(zip(tasks, getters, strict=True)):
            report_progress(task.config.name, index / len(tasks))
            keys = [(task.config.name, capacity_index) for capacity_index in task.capacity_indices]
            try:
                rows = [_compute_metrics(trace, totals) for totals in get_totals()]
                outcomes.update(zip(keys, rows, strict=True))
            except PluginError as error:
                outcomes |= {key: {"message": str(error)} for key in keys}
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # An interrupt must not wait for them.
    return outcomes


def _build_table(
    trace: ReplayTrace,
    configs: Sequence[PolicyConfig],
    arguments: schema.ReplayArguments,
    outcomes: Mapping[tuple[str, int], dict[str, Any]],
) -> pd.DataFrame:
    rows = [
        {
            "policy": config.name,
            "capacity": arguments.labels[index],
            "requests": trace.request_count,
            "requested_bytes": trace.requested_bytes,
            "logged_hit_ratio": trace.logged_hit_ratio,
            "room": resolve_capacity(capacity, trace.content),
            "room_unit": "items" if capacity.unit == "items" else "bytes",
            "bound": config.bound,
            "message": "",
        }
        | outcomes[config.name, index]
        for config in configs
        for index, capacity in enumerate(arguments.capacities)
    ]
    return pd.DataFrame(rows, columns=REPLAY_COLUMNS)
