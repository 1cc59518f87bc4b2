"""The SimPy process that turns each period's scores into a plan for every cell."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import simpy

from edgesim.common.arrays import Array
from edgesim.config.schema import Scenario
from edgesim.kernel.engine import Scores
from edgesim.model.network.environment import EdgeEnvironment
from edgesim.model.prefetch.backhaul_budget import BackhaulBudget
from edgesim.model.prefetch.error_tracker import ErrorTracker
from edgesim.model.prefetch.forecast_controller import ForecastController
from edgesim.model.prefetch.metric_tracker import MetricTracker
from edgesim.model.prefetch.periods import PeriodReader
from edgesim.model.prefetch.placement_state import PlacementState
from edgesim.model.prefetch.prefetch_audit import PrefetchAudit
from edgesim.model.prefetch.score_sources import ScoreSource
from edgesim.model.prefetch.validation import validate_byte_price, validate_plan
from edgesim.model.prefetch.window_tuner import WindowTuner
from edgesim.plugins.api.base import LRU_PLAN, Placement, Plan
from edgesim.plugins.api.outlook import Outlook
from edgesim.plugins.api.period import Period
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.workload import RequestStream, Workload
lazy from edgesim.model.video.segment_placement import SegmentPlacementState

_PRICE_UPDATE_INTERVAL = 1024  # In requests without a plan.


class PrefetchController:
    """Reads each period, gets scores from `score_source`, and applies the placements' plans.

    `placements` has an instance of `placement_spec` for each cell.
    """

    def __init__(
        self,
        env: EdgeEnvironment,
        score_source: ScoreSource[Any],
        placement_spec: PluginSpec,
        placements: Sequence[Placement],
        *,
        scenario: Scenario,
        workload: Workload,
        demand: RequestStream,
        forecast_controller: ForecastController | None,
        budget: BackhaulBudget,
        metric_specs: Sequence[PluginSpec] = (),
    ) -> None:
        self._env, self.score_source = env, score_source
        self._placement_spec, self._placements = placement_spec, placements
        self._scenario, self._workload = scenario, workload
        self._forecast_controller = forecast_controller
        self.budget = budget
        # A scorer ranks each prefetched item again when it arrives.
        self._audit = None if score_source.request_dispatcher else PrefetchAudit()
        self.period_reader = PeriodReader(demand, len(placements), scenario.period)
        self.error_tracker = ErrorTracker(env.engine, scenario.warmup)
        self.metric_tracker = (
            MetricTracker(metric_specs, scenario, workload) if metric_specs else None
        )
        self._window_tuner: WindowTuner | None = None
        if placements[0].needs_shadow_lru and not (score_source.request_dispatcher or demand.video):
            self._window_tuner = WindowTuner(env.engine, demand.content)
        sizes, context = demand.content.sizes, score_source.predictor.context
        has_equal_sizes = sizes.min() == sizes.max()
        self._common_weight = 1 if context.counts_items else int(sizes[0] * has_equal_sizes)
        self._capacities = [placement.context.capacity for placement in placements]
        self._state: PlacementState | None = None  # The input of the current plans.
        self._schedule_price_update()

    def run(self) -> Generator[simpy.Event, Any]:
        env, source, reader = self._env, self.score_source, self.period_reader
        period_ns, run_end_ns, index = self._scenario.period, self._workload.end_ns, 0
        while (start_ns := index * period_ns) < run_end_ns:
            end_ns = min(start_ns + period_ns, run_end_ns)
            if source.sees_future:
                yield env.wait_until(start_ns)
                needs_truth = "truth" in source.predictor.needs
                period = reader.read_period(index, end_ns, with_expected=needs_truth)
                self._plan_period(period, index)
                self._evaluate_period(period)
            else:
                # A federated round can outlast a truncated last period.
                yield env.wait_until(max(end_ns, int(env.now)))
                period = reader.read_period(index, end_ns)
                self._evaluate_period(period)
                if end_ns < run_end_ns or source.observes_last_period:
                    yield from source.observe_period(period)
                    self._plan_period(period, index + 1)
            index += 1
            # A load forecast can change the capacities in an empty period too.
            can_skip = source.predictor.skips_empty_periods and not self._forecast_controller
            if can_skip and not len(period):
                if (next_request_ns := reader.peek_request_time()) is None:
                    return
                next_index = next_request_ns // period_ns
                is_training = index < source.first_plan_index
                index = min(next_index, source.first_plan_index - 1) if is_training else next_index

    def apply_scores(self, scores: Scores, period: Period, plan_index: int) -> None:
        """Plan period `plan_index` by `scores`, which cover the catalogue of `period`."""
        engine, now_ns = self._env.engine, int(self._env.now)
        engine.set_scores(scores)
        if self.metric_tracker:
            self.metric_tracker.set_scores(scores)
        if self._forecast_controller:
            self._forecast_controller.reallocate_capacities()
        self._update_placement_capacities()
        self._state = (SegmentPlacementState if engine.players else PlacementState)(
            engine,
            scores,
            period_index=plan_index,
            is_measuring=now_ns >= self._scenario.warmup,
            sizes=self.period_reader.get_known_sizes(period, now_ns),
            common_weight=self._common_weight,
            budget=self.budget,
            audit=self._audit,
            now_ns=now_ns,
            window_fraction=self._window_tuner.best_fraction if self._window_tuner else 0.0,
        )
        plans, fetch_lists = self._collect_plans(self._state, len(period.catalogue), now_ns)
        if self._forecast_controller:
            self._forecast_controller.record_plans(fetch_lists)
        worth = self.score_source.new_item_worth
        engine.apply_plans(
            fetch_lists,
            ranks_misses=[plan.ranks_misses for plan in plans],
            acts_as_lru=[plan is LRU_PLAN for plan in plans],
            new_item_requests=[
                plan.newcomer_requests if worth is None else worth for plan in plans
            ],
            byte_prices=[plan.byte_price for plan in plans],
            window_fractions=[plan.window for plan in plans],
            now_ns=now_ns,
        )
        self._schedule_price_update()

    def _schedule_price_update(self) -> None:
        if dispatcher := self.score_source.request_dispatcher:
            dispatcher.start_countdown(_PRICE_UPDATE_INTERVAL, self._update_byte_price)

    def _update_byte_price(self) -> None:
        engine = self._env.engine
        totals = self.budget.compute_totals(engine.now_ns)
        period_index = engine.now_ns // self._scenario.period
        with wrap_plugin_errors(self._placement_spec, "update_byte_price", period_index):
            if (byte_price := self._placements[0].update_byte_price(totals)) is not None:
                validate_byte_price(byte_price)
                engine.set_byte_price(byte_price)
        self._schedule_price_update()

    def _plan_period(self, period: Period, plan_index: int) -> None:
        if plan_index < self.score_source.first_plan_index:
            return
        if (scores := self.score_source.compute_scores(period, plan_index)) is not None:
            self.apply_scores(scores, period, plan_index)

    def _collect_plans(
        self, state: PlacementState, item_count: int, now_ns: int
    ) -> tuple[list[Plan], list[Array]]:
        """Return each cell's plan and validated fetch list. Unopened cells get an empty plan."""
        plans, fetch_lists, opening_times_ns = [], [], self._workload.cells.opening_times_ns
        with wrap_plugin_errors(self._placement_spec, "plan", state.period_index):
            for cell, placement in enumerate(self._placements):
                outlook = Outlook(state, cell)
                is_closed = opening_times_ns and now_ns < opening_times_ns[cell]
                plans.append(Plan(()) if is_closed else placement.plan(outlook))
                fetch_lists.append(validate_plan(plans[-1], outlook, item_count))
        return plans, fetch_lists

    def _evaluate_period(self, period: Period) -> None:
        """Evaluate the current scores and the candidate LRU windows on the requests of `period`."""
        _, cells, items, _ = requests = period._requests
        if not len(cells):
            return
        if self._window_tuner and (cell := self._window_tuner.select_trial_cell(cells)) is not None:
            planned_items = Outlook(self._state, cell).best if self._state else items[:0]
            self._window_tuner.run_trial(cell, planned_items, items[cells == cell])
        if self._audit:
            self._audit.record_requests(cells, items)
        self.score_source.count_requests(cells)
        if self._state:
            self.error_tracker.record_requests(requests)
        if self.metric_tracker:
            self.metric_tracker.evaluate_period(period)

    def _update_placement_capacities(self) -> None:
        capacities = self._env.engine.cell_view.capacities.tolist()
        if capacities != self._capacities:
            self._capacities = capacities
            for placement, capacity in zip(self._placements, capacities, strict=True):
                placement.context = replace(placement.context, capacity=capacity)
