"""The sources of the scores that placements plan by: one class for each kind of predictor."""

import inspect
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from typing import Any, ClassVar, NamedTuple, cast, override

import numpy as np
import simpy

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.config.schema import Scenario
from edgesim.kernel import request_counts
from edgesim.kernel.engine import Scores
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.model.network.handle import Network
from edgesim.model.prefetch.cache_observer import CacheObserver
from edgesim.model.prefetch.validation import append_prospects, build_scores
from edgesim.plugins.api.base import Oracle, Predictor, PredictorBase
from edgesim.plugins.api.federated import Federated
from edgesim.plugins.api.feedback import FeedbackPredictor
from edgesim.plugins.api.history import join_periods
from edgesim.plugins.api.period import Period
from edgesim.plugins.api.request_predictor import RequestPredictor
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.workload import RequestStream
lazy from edgesim.model.federated.coordinator import FederatedCoordinator
lazy from edgesim.model.prefetch.request_dispatcher import RequestDispatcher


class ScoreSourceInputs(NamedTuple):
    """The parts of a run that a score source needs, apart from its predictor."""

    spec: PluginSpec
    scenario: Scenario
    network: Network
    demand: RequestStream
    callback_errors: CallbackErrors
    is_pretrained: bool = False  # Whether the predictor has loaded a saved model.


class ScoreSource[P: PredictorBase](ABC):
    """Calls a predictor, times it, and converts its results to `Scores`.

    Attributes:
        predictor: The started plug-in.
        compute_time_s: The predictor's wall-clock time in `fit` and for the measured periods.
        first_plan_index: The first period that it can plan. The caches run LRU until then.
        new_item_worth: If not None, it overrides `Plan.newcomer_requests` for the latest scores.
        request_dispatcher: The caller of a predictor that scores at every request, or None.
    """

    # Whether `compute_scores` receives the period that is being planned, and not the previous one.
    sees_future: ClassVar[bool] = False
    # Whether it also observes the run's last period, which no plan follows.
    observes_last_period: ClassVar[bool] = False

    def __init__(self, predictor: P, inputs: ScoreSourceInputs) -> None:
        self.predictor, self._spec, self._env = predictor, inputs.spec, inputs.network.env
        self._period_ns, self._warmup_ns = inputs.scenario.period, inputs.scenario.warmup
        cell_count = predictor.context.cells
        self._request_counts = np.ones(cell_count, np.int64)  # From 1, so that no share is 0.
        self._cell_shares = np.full(cell_count, 1 / cell_count)
        self.compute_time_s, self.first_plan_index = 0.0, 0
        self.new_item_worth: float | None = None
        self.request_dispatcher: RequestDispatcher | None = None

    @property
    def epsilon(self) -> float:
        """The differential privacy loss so far, or NaN if the predictor adds no noise."""
        return math.nan

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return []

    def observe_period(self, period: Period) -> Iterable[simpy.Event]:  # noqa: ARG002
        """Process a finished `period`. The controller waits for each returned event in turn."""
        return ()

    @abstractmethod
    def compute_scores(self, period: Period, plan_index: int) -> Scores | None:
        """Return the scores for period `plan_index`, or None to make no new plan."""

    def finish_run(self) -> None:  # noqa: B027
        """Complete `compute_time_s`, after the last request."""

    def count_requests(self, cells: Array) -> None:
        """Update the cells' shares of all requests, which divide a single-row prediction."""
        request_counts.update_cell_shares(cells, self._request_counts, self._cell_shares)

    def convert_prediction(self, prediction: Any, period: Period) -> Scores:
        """Validate `prediction` against the catalogue of `period`, or raise `PluginError`."""
        return build_scores(prediction, len(period.catalogue), self._cell_shares)

    def _add_compute_time(self, duration_s: float, plan_index: int) -> None:
        if (plan_index + 1) * self._period_ns > self._warmup_ns:
            self.compute_time_s += duration_s


def has_fit_hook(predictor: object) -> bool:
    """Return whether `predictor` defines `fit(history)`, and not a `fit` for its own use."""
    if not isinstance(predictor, Predictor) or type(predictor).fit is Predictor.fit:
        return False
    fit = predictor.fit
    return callable(fit) and list(inspect.signature(fit).parameters)[:1] == ["history"]


class PredictorScoreSource(ScoreSource[Predictor]):
    """Calls `observe` and `predict`, and `fit`, `observe_feedback` and `prospects` if defined."""

    def __init__(self, predictor: Predictor, inputs: ScoreSourceInputs) -> None:
        super().__init__(predictor, inputs)
        self._has_prospects = type(predictor).prospects is not Predictor.prospects
        self._cache_observer: CacheObserver | None = None
        if isinstance(predictor, FeedbackPredictor):
            self._cache_observer = CacheObserver(self._env.engine, inputs.demand)
        self._training_periods: list[Period] | None = None  # None unless `fit` is pending.
        self._diagnostics: list[Diagnostic] = []
        if type(predictor).fit is not Predictor.fit and not inputs.is_pretrained:
            self._schedule_fit(inputs.scenario)

    @property
    @override
    def diagnostics(self) -> list[Diagnostic]:
        return self._diagnostics

    def _schedule_fit(self, scenario: Scenario) -> None:
        if not has_fit_hook(self.predictor):
            message = "fit was not called, because its parameter is not named history"
            self._diagnostics.append(Diagnostic(DiagnosticCode.FIT_NOT_CALLED, message))
            return
        training_ns = scenario.warmup if scenario.training is None else scenario.training
        self.first_plan_index, self._training_periods = max(training_ns // self._period_ns, 1), []
        if self._period_ns > self._warmup_ns:
            message = "fit received only the first period. Set warmup to give it a training span"
            self._diagnostics.append(Diagnostic(DiagnosticCode.FIT_AFTER_WARMUP, message))

    def _fit_predictor(self, periods: list[Period]) -> None:
        start_s = time.perf_counter()
        with wrap_plugin_errors(self._spec, "fit", None):
            self.predictor.fit(join_periods(periods))
        self.compute_time_s += time.perf_counter() - start_s
        self._training_periods = None
        for period in periods:
            self.observe_period(period)

    @override
    def observe_period(self, period: Period) -> Iterable[simpy.Event]:
        if self._training_periods is not None:
            self._training_periods.append(period)
            if period.index + 1 >= self.first_plan_index:
                self._fit_predictor(self._training_periods)
            return ()
        start_s = time.perf_counter()
        with wrap_plugin_errors(self._spec, "observe", period.index):
            if self._cache_observer:
                feedback = self._cache_observer.read_feedback(int(self._env.now))
                cast("FeedbackPredictor", self.predictor).observe_feedback(feedback)
            self.predictor.observe(period)
        self._add_compute_time(time.perf_counter() - start_s, period.index + 1)
        return ()

    @override
    def compute_scores(self, period: Period, plan_index: int) -> Scores | None:
        with wrap_plugin_errors(self._spec, "predict", plan_index):
            start_s = time.perf_counter()
            prediction = self.predictor.predict()
            self._add_compute_time(time.perf_counter() - start_s, plan_index)
            if prediction is None and self.request_dispatcher:
                return None
            scores = self.convert_prediction(prediction, period)
        if self._has_prospects:
            return self._add_prospects(scores, prediction, plan_index)
        return scores

    def _add_prospects(self, scores: Scores, prediction: Any, plan_index: int) -> Scores:
        caches, self.new_item_worth = self._env.engine.cell_view, None
        with wrap_plugin_errors(self._spec, "prospects", plan_index):
            start_s = time.perf_counter()
            prospects = self.predictor.prospects(
                caches.capacities.copy(), caches.admission_counts.copy()
            )
            self._add_compute_time(time.perf_counter() - start_s, plan_index)
            if prospects is None:
                return scores
            scores = append_prospects(scores, prediction, prospects)
        if len(scores.values):
            self.new_item_worth = prospects.newcomer
        return scores


class RequestScoreSource(PredictorScoreSource):
    """Also lets the kernel call a `RequestPredictor` for each request and each miss."""

    request_dispatcher: RequestDispatcher

    def __init__(self, predictor: RequestPredictor, inputs: ScoreSourceInputs) -> None:
        super().__init__(predictor, inputs)
        engine = self._env.engine
        self.request_dispatcher = RequestDispatcher(
            engine, predictor, inputs.spec, inputs.callback_errors
        )
        engine.enable_scorer(ranks_misses=not self.first_plan_index)

    @override
    def compute_scores(self, period: Period, plan_index: int) -> Scores | None:
        self._add_compute_time(self.request_dispatcher.pop_elapsed_s(), plan_index - 1)
        scores = super().compute_scores(period, plan_index)
        with wrap_plugin_errors(self._spec, "get_compiled_scorer", plan_index):
            self.request_dispatcher.refresh_scorer(len(period.catalogue), len(period.users))
        return scores

    @override
    def finish_run(self) -> None:
        self.compute_time_s += self.request_dispatcher.pop_elapsed_s()


class OracleScoreSource(ScoreSource[Oracle]):
    sees_future = True

    @override
    def compute_scores(self, period: Period, plan_index: int) -> Scores:
        with wrap_plugin_errors(self._spec, "foresee", plan_index):
            start_s = time.perf_counter()
            prediction = self.predictor.foresee(period)
            self._add_compute_time(time.perf_counter() - start_s, plan_index)
            return self.convert_prediction(prediction, period)


class FederatedScoreSource(ScoreSource[Federated]):
    """Runs a federated round after each period. The round takes simulated time."""

    def __init__(self, predictor: Federated, inputs: ScoreSourceInputs) -> None:
        super().__init__(predictor, inputs)
        stations, nominal_size = inputs.network.stations, inputs.scenario.workload.size
        self._coordinator = FederatedCoordinator(
            predictor, inputs.spec, stations, self._period_ns, nominal_size
        )

    @property
    @override
    def epsilon(self) -> float:
        return self._coordinator.epsilon

    @property
    @override
    def diagnostics(self) -> list[Diagnostic]:
        return sorted(self._coordinator.diagnostics)

    @override
    def observe_period(self, period: Period) -> Generator[simpy.Event, Any]:
        duration_s = yield from self._coordinator.run_round(period)
        self._add_compute_time(duration_s, period.index + 1)

    @override
    def compute_scores(self, period: Period, plan_index: int) -> Scores:
        with wrap_plugin_errors(self._spec, "predict", plan_index):
            start_s = time.perf_counter()
            prediction = self._coordinator.predict()
            self._add_compute_time(time.perf_counter() - start_s, plan_index)
            return self.convert_prediction(prediction, period)


class ExternalScoreSource(ScoreSource[Predictor]):
    """Leaves the scores to the code that steps the simulation. The predictor is never called.

    That code stops when `finished_period` is set, and calls `PrefetchController.apply_scores`
    before SimPy's next step. Pausing on a SimPy event instead would reorder simultaneous events,
    and an agent would get other results in its environment than in a run.
    """

    observes_last_period = True

    def __init__(self, predictor: Predictor, inputs: ScoreSourceInputs) -> None:
        super().__init__(predictor, inputs)
        self.cache_observer = CacheObserver(self._env.engine, inputs.demand)
        self.finished_period: Period | None = None

    @override
    def observe_period(self, period: Period) -> Iterable[simpy.Event]:
        self.finished_period = period
        return ()

    @override
    def compute_scores(self, period: Period, plan_index: int) -> None:
        return None


# By the plug-in's base class.
SCORE_SOURCES: dict[type[PredictorBase], type[ScoreSource[Any]]] = {
    Federated: FederatedScoreSource,
    Oracle: OracleScoreSource,
    RequestPredictor: RequestScoreSource,
    Predictor: PredictorScoreSource,
}


def select_score_source(predictor: PredictorBase) -> type[ScoreSource[Any]]:
    return next(source for base, source in SCORE_SOURCES.items() if isinstance(predictor, base))
