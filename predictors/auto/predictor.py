"""The predictor `auto`: the work between periods, around the compiled `scorer`."""

from typing import Any

import numpy as np
lazy from scipy import sparse

import edgesim
from edgesim.common.arrays import Array
from edgesim.predictors.auto import mlp, replay_buffer, scorer
from edgesim.predictors.auto.candidates import CandidateSets
from edgesim.predictors.auto.period_learner import PeriodLearner, Schedule, ScoringTask
from edgesim.predictors.auto.session_model import SessionModel
from edgesim.predictors.auto.sessions import RequestColumns
from edgesim.predictors.auto.state_tables import StateTables
from edgesim.predictors.auto.volume import VolumeForecaster

_SCHEDULE = Schedule(example_rate=16.0, full_request_count=400.0, replay_ratio=2.0)
_MAX_SAMPLED_UNITS = 8  # Further requests between two scorings add no examples.
# A plan has a high fixed cost, so a new prediction waits for the least of this many requests, this
# share of all beyond the first `_PROMPT_REQUEST_COUNT`, and one request per this many candidates.
_PROMPT_REQUEST_COUNT = 32_768
_MAX_PENDING_REQUESTS, _MAX_PENDING_SHARE, _CANDIDATES_PER_PENDING_REQUEST = 2048, 1 / 64, 0.5
# The residence time of the next item to be fetched or evicted, relative to the mean. It is shorter
# if sessions drive the demand.
_MARGINAL_RESIDENCE, _SESSION_RESIDENCE = 0.15, 0.1
_INITIAL_ADMISSION_RATE, _MIN_ADMISSION_RATE = 0.5, 0.15
_ADMISSION_WINDOW_UNITS = 32
_PREFETCH_PERIODS = 0.5  # Added to a prefetch's residence time, since it waits for the next plan.
_SESSION_CANDIDATE_FACTOR = 4


class AutoPredictor(edgesim.RequestPredictor):
    """Learns online when each cell will next request each item. It has no settings.

    An item's prior p is its share of requests, from decayed counts that every request updates. One
    neural network f for all cells corrects it:

        rate_s = p·exp(f_s(x))

    s is the next period, or one of five spans of the cell's future requests. x has the item's
    counts, idle times, age, size and features, and its affinity to the features of the cell's
    users. f is trained by maximum likelihood on the outcomes of past predictions. The rates give
    each item's worth: the odds that it is requested before it would be evicted. Caches evict by
    the worth at each miss, and prefetch by the worth between periods.

    The default placement is `thrifty`, within the backhaul load of the best eviction policy. If the
    period is shorter than users' sessions, a second network reads those too.
    """

    skips_empty_periods = True

    def start(self) -> None:
        context = self.context
        self._tables = StateTables(context)
        self._learner = PeriodLearner(
            self._tables.state.network,
            replay_buffer.create_buffer(scorer.SESSION_COLUMN, context.cells, context.rng),
            _SCHEDULE,
        )
        self._sessions = SessionModel(context)
        self._sets = CandidateSets(context)
        self._volume = VolumeForecaster(context.cells)
        self._pending_requests: list[RequestColumns] = []  # Since the latest prediction.
        self._pending_count = 0
        self._unsampled_counts = np.zeros(context.cells)  # Each cell's requests since its scoring.
        self._capacities = np.full(context.cells, context.capacity)
        self._last_admission_count = self._last_request_count = 0
        self._set_admission_rate(_INITIAL_ADMISSION_RATE)

    def get_compiled_scorer(self, item_count: int, user_count: int) -> edgesim.CompiledScorer:
        self._tables.reserve_rows(item_count, user_count)
        state = self._tables.state
        return edgesim.CompiledScorer(scorer.observe_request, scorer.score_items, state)

    def observe(self, period: edgesim.Period) -> None:
        tables, requests = (
            self._tables,
            (period.column("cell"), period.column("item"), period.column("user")),
        )
        self._item_count = len(period.catalogue)
        tables.reserve_rows(len(period.catalogue), len(period.users))
        request_counts = np.bincount(requests[0], minlength=period.cells)
        self._volume.add_period(period.index, request_counts)
        self._unsampled_counts += request_counts
        if len(period.users) > 1:
            self._sessions.add_period(period, requests, tables.state)
        self._pending_requests.append(requests)
        self._pending_count += len(period)
        min_count = min(
            _MAX_PENDING_REQUESTS,
            _MAX_PENDING_SHARE * (tables.totals["clock"].item() - _PROMPT_REQUEST_COUNT),
            len(self._sets.candidates.items) / _CANDIDATES_PER_PENDING_REQUEST,
        )
        if (
            self._pending_count >= min_count
            or self._sessions.is_predictive
            or (tables.items.has_features and tables.count_releases(period.catalogue))
        ):
            cells, items, users = map(np.concatenate, zip(*self._pending_requests, strict=True))
            self._pending_requests, self._pending_count = [], 0
            self._update_candidates(period, (cells, items, users))

    def predict(self) -> sparse.csr_array | None:
        if self._pending_requests:
            return None
        items, shares, _, bounds = self._sets.candidates
        expected = shares * self._volume.forecast.repeat(bounds[1:] - bounds[:-1])
        return sparse.csr_array((expected, items, bounds), (len(bounds) - 1, self._item_count))

    def prospects(self, capacities: Array, admitted: Array) -> edgesim.Prospects:
        totals, self._capacities = self._tables.totals, capacities
        request_count, admission_count = totals["clock"].item(), admitted.sum().item()
        if new_count := request_count - self._last_request_count:
            window = _ADMISSION_WINDOW_UNITS * len(capacities) * totals["time_unit"].item()
            error = (
                admission_count - self._last_admission_count
            ) / new_count - self._admission_rate
            weight = new_count / (new_count + min(request_count, window))
            self._set_admission_rate(self._admission_rate + weight * error)
            self._last_admission_count, self._last_request_count = admission_count, request_count
        # A cell that was not rescored has worths of 0, so it prefetches nothing on stale scores.
        return edgesim.Prospects(self._sets.candidates.worths, self._sets.candidates.worths)

    def _set_admission_rate(self, admission_rate: float) -> None:
        """Set the admissions per request, which give the residence time by Little's law."""
        self._admission_rate = admission_rate
        factor = _SESSION_RESIDENCE if self._sessions.is_predictive else _MARGINAL_RESIDENCE
        residence_time = factor * max(admission_rate, _MIN_ADMISSION_RATE) ** -1.5
        self._tables.totals["residence_time"] = residence_time

    def _update_candidates(self, period: edgesim.Period, requests: RequestColumns) -> None:
        """Learn from `requests`, which end with `period`, and rescore the cells that are due."""
        tables, sets, sessions, (cells, items, _) = (
            self._tables,
            self._sets,
            self._sessions,
            requests,
        )
        tables.update_features(period, requests)
        state = tables.state
        self._learner.train_network(state, cells, items)
        described_count = tables.items.encoded_count * tables.items.has_features
        is_due = sets.add_requests(state.demand, cells, items, described_count)
        if sessions.is_predictive:
            is_due |= sessions.mark_stale_cells(cells)
        if not is_due.any():
            return
        task = self._create_scoring_task(is_due, period.end)
        if sessions.is_predictive:
            session_inputs = sessions.add_candidates(state, sets, task, requests)
        self._learner.score_candidates(state, sets.candidates, task)
        if sessions.is_predictive:
            sessions.correct_scores(state, sets, task, session_inputs)
        extra_factor = _SESSION_CANDIDATE_FACTOR if sessions.is_predictive else 1
        sets.retain_best(state.demand, self._capacities, is_due, extra_factor)

    def _create_scoring_task(self, is_due: Array, time_s: float) -> ScoringTask:
        totals = self._tables.totals
        period_units = self._volume.nonempty_means / totals["time_unit"]
        residence_times = totals["residence_time"] + _PREFETCH_PERIODS * period_units
        request_counts = np.minimum(
            self._unsampled_counts, _MAX_SAMPLED_UNITS * totals["time_unit"]
        )
        self._unsampled_counts[is_due] = 0
        return ScoringTask(is_due.nonzero()[0], time_s, residence_times, request_counts)

    def export(self) -> tuple[dict[str, Array], Any]:
        """Return both networks and the tokens' vectors. Nothing describes a cell, item or user."""
        tables, totals = self._tables, self._tables.totals
        elapsed_units = totals["clock"] / (totals["time_unit"] * self.context.cells)
        description: Any = {"trained_units": float(totals["pretraining_units"] + elapsed_units)}
        parts = {name: mlp.export_network(networks) for name, networks in self._list_networks()}
        for name, table in (("items", tables.items), ("users", tables.users)):
            parts[name], description[name] = table.export_state()
        arrays = {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}
        return arrays, description

    def restore(self, arrays: dict[str, Array], description: Any) -> None:
        self._tables.totals["pretraining_units"] = description["trained_units"]
        parts: dict[str, dict[str, Array]] = {}
        for key, values in arrays.items():
            part, _, name = key.partition(".")
            parts.setdefault(part, {})[name] = values
        for name, networks in self._list_networks():
            mlp.restore_network(networks, parts[name])
        for name, table in (("items", self._tables.items), ("users", self._tables.users)):
            table.restore_state(parts[name], description[name])

    def _list_networks(self) -> list[tuple[str, Array]]:
        return [("network", self._learner.networks), ("sessions", self._sessions.learner.networks)]
