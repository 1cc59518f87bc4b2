"""One run: a network, a policy, and the requests of one replication."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import simpy

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.errors import PluginError
from edgesim.config.schema import Scenario
from edgesim.kernel.counters import Counters, create_counters
from edgesim.kernel.engine import FOREVER_NS, Engine, OverloadError, RequestChunk
from edgesim.kernel.logs import LogSink
from edgesim.kernel.policies import belady
from edgesim.kernel.policies.table import KERNEL_POLICIES
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import create_store
from edgesim.model.network.caches import CacheManager, build_cache_specs
from edgesim.model.network.elements import Cache
from edgesim.model.network.environment import EdgeEnvironment
from edgesim.model.network.event_handlers import run_user_process, schedule_event
from edgesim.model.network.handle import Network
from edgesim.model.network.routes import RouteManager
from edgesim.model.network.spec import build_network_spec
from edgesim.model.plugin_starter import PluginStarter
from edgesim.model.policy_config import PolicyConfig
from edgesim.model.prefetch.backhaul_budget import BackhaulBudget
from edgesim.model.prefetch.controller import PrefetchController
from edgesim.model.prefetch.forecast_controller import ForecastController, LoadForecast
from edgesim.model.prefetch.reference_runs import ReferenceRun
from edgesim.model.prefetch.score_sources import ScoreSource, ScoreSourceInputs, select_score_source
from edgesim.plugins.api.recording import RunScope
from edgesim.plugins.loader import PluginSpec
from edgesim.topology.builder import Topology
from edgesim.workloads.video.demand import VideoDemand
from edgesim.workloads.workload import RequestStream, Workload
lazy from edgesim.model import saved_models
lazy from edgesim.model.video.offline_eviction import FutureSegments, create_offline_policy
lazy from edgesim.model.video.players import build_player_spec, connect_rule
lazy from edgesim.model.video.quality_pilot import measure_quality_shares
lazy from edgesim.model.video.segment_history import iterate_segment_requests
lazy from edgesim.model.warm_start import WarmStart, create_warm_start


def _iterate_chunks(
    demand: RequestStream, end_ns: int, progress: Callable[[float], None] | None, with_users: bool
) -> Iterator[RequestChunk]:
    """Yield the requests in the kernel's format, and report the simulated fraction of the run."""
    without_airtimes = ((requests, np.zeros(0)) for requests in demand.iterate_chunks())
    with_airtimes = demand.iterate_chunks_with_airtimes
    accesses, start = demand.accesses, 0
    for requests, airtimes in with_airtimes() if with_airtimes else without_airtimes:
        times_ns, cells, items, users = requests
        if progress and len(times_ns):
            progress(times_ns[0] / end_ns)
        chunk = RequestChunk(times_ns, cells, items, airtimes_ns_per_byte=airtimes)
        if with_users:
            chunk = chunk._replace(users=np.array(users, np.uint32))
        if not accesses.is_plain:
            codes, start = accesses.codes[start : start + len(items)], start + len(items)
            chunk = chunk._replace(access_codes=np.array(codes), access_table=accesses.table)
        groups = demand.user_groups
        yield chunk if groups is None else chunk._replace(groups=groups[users])


def _index_future_requests(
    demand: RequestStream, cell_count: int, warm_start: WarmStart | None
) -> belady.FutureRequests:
    history = warm_start.iterate_chunks() if warm_start else ()
    requests = Requests.concatenate([*history, *demand.iterate_chunks()])
    cell_starts = np.append(0, np.cumsum(np.bincount(requests.cells, minlength=cell_count)))
    order, item_count = requests.argsort_by_cell(), len(demand.content.sizes)
    return belady.index_future_requests(
        requests.items[order], demand.accesses.select_rows(order), item_count, cell_starts
    )


class Simulation:
    """Builds the kernel and the SimPy processes of one run, and runs them.

    Args:
        progress: Called with the fraction of the run that has been simulated.
        open_log: Returns the receiver of every request and cache event, given the run's demand.
        forecast: The load forecast that sets the cells' prefetch allowances and capacities.
        sweep_point: The label of each swept key, which plug-ins can read.
        reference_for: The run whose budget this one gives. Such a reference shares that
            run's demand, keeps no counters by period, and has no backlog limit.
        quality_shares: The qualities of a warm start's playbacks. By default, they are measured.

    Attributes:
        scope: The values that the plug-ins have recorded.
        end_ns: The end of the measured span, which `stop` moves forward.
        warmup_occupancy: The used capacity, at the end of the warm-up, of each cache that had
            evicted nothing by then.
    """

    def __init__(
        self,
        scenario: Scenario,
        workload: Workload,
        topology: Topology,
        policy: PolicyConfig,
        replication: int = 0,
        *,
        progress: Callable[[float], None] | None = None,
        open_log: Callable[[RequestStream], LogSink] | None = None,
        forecast: LoadForecast | None = None,
        sweep_point: Mapping[str, Any] | None = None,
        reference_for: Simulation | None = None,
        quality_shares: Array | None = None,
    ) -> None:
        self.scenario, self.workload = scenario, workload
        self.topology, self._policy, self._replication = topology, policy, replication
        cell_count, period_ns = len(workload.cell_names), scenario.period
        self._demand: RequestStream
        self._demand = demand = (
            reference_for._demand if reference_for else workload.create_stream(replication)
        )
        self._sweep_point, self.scope = sweep_point, RunScope(sweep_point)
        if demand.attach_scope and not reference_for:
            demand.attach_scope(self.scope)
        self._starter = PluginStarter(
            scenario.seed,
            replication,
            policy.name,
            cell_count,
            period_ns,
            workload.epoch_s,
            self.scope,
        )
        self.video = video = demand.video
        if video and policy.cell_policy.sees_future:
            self._policy = policy = self._record_future_segments(video)
        content = video.content if video else demand.content
        player_spec = build_player_spec(video, policy) if video else None
        self.cache_specs = specs = build_cache_specs(topology, policy, content)
        self.warm_start = None
        if scenario.warm_start:
            if video and quality_shares is None:
                quality_shares = measure_quality_shares(workload, demand, video, self._run_pilot)
            self.warm_start = create_warm_start(demand, topology, policy, specs, quality_shares)
        self._quality_shares = quality_shares
        self.end_ns = workload.end_ns
        future = belady.NO_FUTURE
        if policy.cell_policy.sees_future:
            future = _index_future_requests(demand, cell_count, self.warm_start)
        self.counters = create_counters(
            cell_count,
            len(workload.group_names),
            period_ns,
            period_indices=workload.get_period_indices(period_ns)[: 1 if reference_for else None],
            block_starts_ns=list(workload.block_starts_ns),
            core_node_count=len(topology.core.names),
        )
        with_users = bool(open_log or policy.admission_specs or policy.observes_requests)
        chunks = _iterate_chunks(demand, workload.end_ns, progress, with_users)
        max_item_size = player_spec.max_segment_size if player_spec else int(content.sizes.max())
        self.engine = engine = Engine(
            requests=video.add_playbacks(chunks) if video else chunks,
            has_radio_model=demand.iterate_chunks_with_airtimes is not None,
            caches=create_store(
                specs,
                content,
                self._starter.create_stream("caches"),
                future,
                demand.accesses,
                video.segments if video else None,
            ),
            counters=self.counters,
            network_spec=build_network_spec(topology, max_item_size, specs[-1].capacity > 0),
            bitrates=demand.bitrates,
            end_ns=workload.end_ns,
            max_backlog_ns=FOREVER_NS if reference_for else scenario.network.max_backlog,
            copy_rule=policy.copy_rule,
            collapses_requests=scenario.network.collapse_requests,
            log_sink=open_log(demand) if open_log else None,
            player_spec=player_spec,
        )
        if policy.placement_spec and demand.accesses.has_expiry:
            for chunk, accesses in demand.iterate_chunks_with_accesses():
                engine.preset_lifetimes(chunk.items, accesses)
        self.env = env = EdgeEnvironment(
            engine, RouteManager(engine, topology), policy.ignores_failures, self.scope
        )
        self._caches = CacheManager(env, policy, specs, content, self._starter)
        rng = seeds.create_rng(scenario.seed, replication, "processes")
        self.network = Network(env, topology, workload, self._caches, rng)
        self._has_random_forecast = bool(forecast and forecast.is_seed_dependent)
        self._forecast_controller: ForecastController | None = None
        if forecast:
            self._forecast_controller = ForecastController(
                env,
                forecast,
                self._caches.base_capacities,
                policy.pool_fraction,
                period_ns,
                workload.end_ns,
            )
        self.prefetch_controller: PrefetchController | None = None
        self._reference_scopes: list[RunScope] = []
        self.warmup_occupancy: dict[Cache, int] = {}

    @property
    def is_seed_dependent(self) -> bool:
        """Whether a plug-in, the forecaster or a user's process has drawn random numbers.

        The kernel's draws do not count: they are independent from one request to the next, so the
        variation between a trace's blocks includes them.
        """
        return (
            self._starter.has_drawn_random_numbers
            or self._has_random_forecast
            or seeds.is_rng_used(self.network.rng)
        )

    @property
    def observed_sweep_point(self) -> str:
        """The `observed_sweep_point` of this run's scope, or of a reference's."""
        return max(scope.observed_sweep_point for scope in (self.scope, *self._reference_scopes))

    @property
    def predictor_diagnostics(self) -> list[Diagnostic]:
        return self.prefetch_controller.score_source.diagnostics if self.prefetch_controller else []

    def run(self) -> None:
        """Simulate the whole run, or raise `PluginError` or `OverloadError`."""
        self.start()
        self.finish()

    def start(self, source_class: type[ScoreSource[Any]] | None = None) -> None:
        """Create the SimPy processes. Their order decides the order of simultaneous events.

        `source_class` replaces the score source that the predictor's class selects.
        """
        env, topology, network = self.env, self.topology, self.network
        self._caches.start_policies(range(len(self.cache_specs)))
        if rule_spec := self._policy.rule_spec:
            context = self._starter.create_context("abr", -1, self.cache_specs[0])
            connect_rule(self.engine, rule_spec, context, self._caches.callback_errors)
        if self.warm_start:
            with self._caches.callback_errors.reraise_plugin_errors():
                chunks = self.warm_start.iterate_chunks()
                if self.video and self._quality_shares is not None:
                    rng = seeds.create_rng(self.scenario.seed, self._replication, "past qualities")
                    chunks = iterate_segment_requests(
                        self.video, self.engine, chunks, self._quality_shares, rng
                    )
                self.engine.serve_history(chunks)
        processes = [schedule_event(event, network, self._caches) for event in topology.events]
        processes.append(env.process(self._record_warmup_occupancy()))
        for spec in topology.processes:
            env.process(run_user_process(spec, network))
        if placement_spec := self._policy.placement_spec:
            source = self._create_score_source(source_class)
            self.prefetch_controller = self._create_prefetch_controller(source, placement_spec)
            processes.append(env.process(self.prefetch_controller.run()))
        if self._forecast_controller:
            processes.append(env.process(self._forecast_controller.run()))
        if topology.processes:  # Users' processes may never terminate.
            env.process(self._close_after(processes))

    def step_until(self, is_done: Callable[[], bool]) -> None:
        """Process SimPy events until `is_done` returns True, or until none is left."""
        with self._caches.callback_errors.reraise_plugin_errors():
            while not is_done() and self.env.peek() < math.inf:
                self.env.step()

    def finish(self) -> None:
        """Simulate a started run until every request has finished, and save any model."""
        with self._caches.callback_errors.reraise_plugin_errors():
            self.env.run()
            self.engine.finish_requests()
        if self.prefetch_controller:
            self.prefetch_controller.score_source.finish_run()
        if self._policy.save_path and self.prefetch_controller and not self._replication:
            predictor = self.prefetch_controller.score_source.predictor
            saved_models.save_predictor(predictor, self._policy, self.workload)

    def stop(self) -> None:
        """End a run after an `OverloadError`. Its requests so far finish on the current network."""
        self.end_ns = min(self.engine.now_ns + 1, self.end_ns)
        with self._caches.callback_errors.reraise_plugin_errors():
            self.engine.stop_requests()

    def compute_budget_bytes(self) -> float:
        """Return the backhaul bytes that the placement's limit allows after the warm-up."""
        if not self.prefetch_controller:
            return math.inf
        return self.prefetch_controller.budget.compute_final_bytes(self.end_ns)

    def _advance_to(self, time_ns: int) -> Counters:
        """Simulate a started run up to `time_ns`, and return its counters."""
        timeout = self.env.wait_until(max(time_ns, int(self.env.now)))
        self.step_until(lambda: timeout.processed)
        return self.counters

    def _close_after(self, processes: list[simpy.Process]) -> Generator[simpy.Event]:
        yield self.env.all_of([*processes, self.env.wait_until(self.workload.end_ns)])
        self.env.close()

    def _record_warmup_occupancy(self) -> Generator[simpy.Event]:
        yield self.env.wait_until(self.scenario.warmup)
        network = self.network
        caches = [*(station.server.cache for station in network.stations), *network.core.caches]
        self.warmup_occupancy = {cache: cache.used for cache in caches if not cache.evictions}

    def _run_pilot(self, workload: Workload, log: LogSink, quality_shares: Array | None) -> None:
        """Run `workload` under LRU without events. It starts warm if `quality_shares` is given."""
        changes = {"warmup": 0, "warm_start": quality_shares is not None}
        pilot = Simulation(
            self.scenario.model_copy(update=changes),
            workload,
            replace(self.topology, events=[], processes=[]),
            self._build_reference_policy("lru"),
            self._replication,
            open_log=lambda _demand: log,
            sweep_point=self._sweep_point,
            quality_shares=quality_shares,
        )
        with contextlib.suppress(PluginError, OverloadError):  # The run itself reports them.
            pilot.run()

    def _build_reference_policy(self, name: str) -> PolicyConfig:
        kernel_policy = KERNEL_POLICIES[name]
        cell_policy = replace(
            self._policy.cell_policy,
            policy_id=kernel_policy.policy_id,
            segment_fraction=(kernel_policy.share_setting or ("", 0.0))[1],
            admission_spec=None,
        )
        return replace(
            self._policy,
            name=name,
            cell_policy=cell_policy,
            placement_spec=None,
            observes_requests=False,
        )

    def _start_reference(self, name: str) -> ReferenceRun:
        """Start the same scenario and replication with the eviction policy `name` in the cells."""
        reference = Simulation(
            self.scenario,
            self.workload,
            self.topology,
            self._build_reference_policy(name),
            self._replication,
            sweep_point=self._sweep_point,
            reference_for=self,
        )
        reference.start()
        self._reference_scopes.append(reference.scope)
        return reference._advance_to

    def _record_future_segments(self, video: VideoDemand) -> PolicyConfig:
        """Run under LRU, and return the offline policy that knows that run's segment requests."""
        policy, future = self._policy, FutureSegments(int(video.catalogue.segment_ns[0]))
        Simulation(
            self.scenario,
            self.workload,
            self.topology,
            replace(
                policy,
                cell_policy=replace(policy.cell_policy, policy_id=KERNEL_POLICIES["lru"].policy_id),
            ),
            self._replication,
            open_log=lambda _: future,
            sweep_point=self._sweep_point,
            reference_for=self,
        ).run()
        return replace(policy, cell_policy=create_offline_policy(policy.cell_policy, future))

    def _create_score_source(self, source_class: type[ScoreSource[Any]] | None) -> ScoreSource[Any]:
        # If capacities differ, the predictor's context has the median of those that are not 0.
        specs = sorted(self.cache_specs[: self.engine.cell_count], key=lambda spec: spec.capacity)
        specs = [spec for spec in specs if spec.capacity] or specs
        predictor_spec = self._policy.cell_policy.plugin_spec
        [predictor] = self._starter.start_instances(
            predictor_spec, "predictor", [0], [specs[len(specs) // 2]]
        )
        if self._policy.load_path:
            saved_models.restore_predictor(predictor, self._policy)
        inputs = ScoreSourceInputs(
            predictor_spec,
            self.scenario,
            self.network,
            self._demand,
            self._caches.callback_errors,
            bool(self._policy.load_path),
        )
        return (source_class or select_score_source(predictor))(predictor, inputs)

    def _create_prefetch_controller(
        self, source: ScoreSource[Any], placement_spec: PluginSpec
    ) -> PrefetchController:
        cells = range(self.engine.cell_count)
        placements = self._starter.start_instances(
            placement_spec,
            "placement",
            cells,
            self.cache_specs,
            default_budget=source.predictor.default_budget,
        )
        budget = BackhaulBudget(
            self.engine, placements[0], self.scenario.warmup, self._start_reference
        )
        return PrefetchController(
            self.env,
            source,
            placement_spec,
            placements,
            scenario=self.scenario,
            workload=self.workload,
            demand=self._demand,
            forecast_controller=self._forecast_controller,
            budget=budget,
            metric_specs=self._policy.metric_specs,
        )
