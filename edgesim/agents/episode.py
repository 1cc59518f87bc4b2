"""A run that pauses at the end of each period until it receives the next period's scores."""

from typing import Any, cast

import numpy as np

from edgesim.agents.codec import Observation, ObservationCodec
from edgesim.common.metrics import compute_counter_metrics, sum_counters
from edgesim.experiment.overload import describe_overload
from edgesim.experiment.preparation import Experiment
from edgesim.kernel.counters import TRAFFIC
from edgesim.kernel.engine import OverloadError, Scores
from edgesim.model import run_metrics
from edgesim.model.prefetch.score_sources import ExternalScoreSource
from edgesim.model.simulation import Simulation
from edgesim.plugins.api.period import Period
from edgesim.results.metric_means import divide_sums

# These measure a predictor's calls, and an episode makes none.
_OMITTED_METRICS = ("predictor_seconds", "epsilon")


class Episode:
    """Simulates the first policy of `experiment`. A `column_count` of None selects the default.

    Attributes:
        period: The period that finished last.
    """

    period: Period

    def __init__(self, experiment: Experiment, replication: int, column_count: int | None) -> None:
        self._simulation = Simulation(
            experiment.scenario,
            experiment.workload,
            experiment.topology,
            experiment.policy_configs[0],
            replication,
        )
        self._simulation.start(ExternalScoreSource)
        assert self._simulation.prefetch_controller
        self._controller, self._replication = self._simulation.prefetch_controller, replication
        self._source = cast("ExternalScoreSource", self._controller.score_source)
        self.context = self._source.predictor.context
        self.column_count = column_count or self._source.cache_observer.column_count
        self._codec = ObservationCodec(self.context.cells, self.column_count)
        self._request_count = self._requested_bytes = 0
        self.is_finished = False

    def convert_action(self, action: Any) -> Scores:
        """Return the scores of `action`, or raise `PluginError`. No state changes."""
        return self._source.convert_prediction(self._codec.decode_action(action), self.period)

    def advance(self, scores: Scores | None = None) -> tuple[Observation, dict[str, Any]]:
        """Apply `scores`, and simulate until the next action is due. The first period has none."""
        simulation = self._simulation
        start_ns, final_info = int(simulation.env.now), {}
        self.is_finished = True  # This remains set if a plug-in raises an exception.
        try:
            if self._simulate_period(scores):
                self.is_finished, now_ns = False, int(simulation.env.now)
            else:
                now_ns = simulation.workload.end_ns
                final_info = {"status": "ok", "figures": self._compute_metrics()}
        except OverloadError as error:
            now_ns = min(max(simulation.engine.now_ns, start_ns) + 1, simulation.workload.end_ns)
            final_info = {
                "status": "overloaded",
                "message": describe_overload(simulation, error).message,
            }
        self.period = self._take_period(now_ns)
        feedback = self._source.cache_observer.read_feedback(now_ns)
        info: dict[str, Any] = dict(zip(TRAFFIC, feedback.traffic.sum(1).tolist(), strict=True))
        self._request_count += info["requests"]
        self._requested_bytes += info["requested_bytes"]
        info |= {
            "mean_size": self._compute_mean_size(),
            "period": self.period.index,
            "measuring": start_ns >= simulation.scenario.warmup,
            "replication": self._replication,
            **final_info,
        }
        return self._codec.encode_observation(self.period, feedback), info

    def _simulate_period(self, scores: Scores | None) -> bool:
        """Return whether another action is due. If not, every request has finished."""
        simulation, source = self._simulation, self._source
        if scores:
            self._controller.apply_scores(scores, self.period, self.period.index + 1)
        simulation.step_until(lambda: source.finished_period is not None)
        if source.finished_period is not None and simulation.env.now < simulation.workload.end_ns:
            return True
        simulation.finish()
        return False

    def _take_period(self, now_ns: int) -> Period:
        """Return the finished period, or else the unread requests of a run that ends now."""
        period, self._source.finished_period = self._source.finished_period, None
        if period is not None:
            return period
        index = (now_ns - 1) // self._simulation.scenario.period
        return self._controller.period_reader.read_period(index, now_ns)

    def _compute_mean_size(self) -> float:
        """Return the mean size of the requests so far or, before any, that of the known items."""
        if self._request_count:
            return self._requested_bytes / self._request_count
        sizes = self.period.catalogue.sizes
        return float(sizes.mean()) if len(sizes) else 0.0

    def _compute_metrics(self) -> dict[str, float]:
        """Return the metrics of this run's row in `runs.csv`."""
        counters = sum_counters(run_metrics.sum_totals_by_cell(self._simulation), (0, 1))
        metrics = {name: row.item() for name, row in compute_counter_metrics(counters).items()}
        metrics |= run_metrics.measure_run(self._simulation)
        entries = self._simulation.scenario.metrics
        for entry, values in zip(
            entries, run_metrics.get_metric_values(self._simulation), strict=True
        ):
            metrics[entry.column_name] = float(
                divide_sums(np.nansum(values), (~np.isnan(values)).sum())
            )
        return {name: value for name, value in metrics.items() if name not in _OMITTED_METRICS}
