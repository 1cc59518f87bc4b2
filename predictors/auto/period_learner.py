"""Scores the candidates between periods, and learns from the outcomes of those scores."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline
from edgesim.predictors.auto import replay_buffer, scorer
from edgesim.predictors.auto.candidates import Candidates
from edgesim.predictors.auto.jit import entry_point
from edgesim.predictors.auto.mlp import BATCH_SIZE
from edgesim.predictors.auto.replay_buffer import SHARE_OUTPUT, ReplayBuffer
from edgesim.predictors.auto.scorer import SESSION_COLUMN, State
from edgesim.predictors.auto.valuation import compute_hit_odds

_NO_SESSION_INPUTS = np.zeros((0, 0), np.float32)


class Schedule(NamedTuple):
    """The amount of training. The first two are the arguments of `compute_example_rate`."""

    example_rate: float
    full_request_count: float
    replay_ratio: float  # The mean number of times that an example is trained on.


class ScoringTask(NamedTuple):
    """The cells whose candidates are scored at `time_s`. Other arrays have a row for every cell."""

    cells: Array
    time_s: float
    residence_times: Array  # Of a prefetched item, in time units.
    request_counts: Array  # Since the cell's previous task. They limit its new examples.


@inline
def _sample_examples(
    totals: Record, network: Record, buffer: ReplayBuffer, cell: int, items: Array, fraction: float
) -> None:
    """Add about `fraction` of the scored `items` to `buffer`, biased to high rates."""
    cursor = buffer.cursor[0]
    for row, item in enumerate(items):
        if replay_buffer.draw_uniform(cursor) < 3 * fraction * np.sqrt(
            min(totals.rates[1, row], 1)
        ):
            inputs = network.inputs[row:]
            replay_buffer.add_example(
                buffer, (cell, item), totals.priors[0, row], totals.time_unit, inputs
            )
            cursor.pending_sample_count += 1


@entry_point
def _score_candidates(
    state: State,
    networks: Array,
    buffer: ReplayBuffer,
    candidates: Candidates,
    task: ScoringTask,
    schedule: Schedule,
    session_inputs: Array,
) -> None:
    network, totals, session_row = networks[0], state.demand.totals[0], 0
    example_rate = scorer.compute_example_rate(
        state, schedule.example_rate, schedule.full_request_count
    )
    for cell in task.cells:
        first, stop = candidates.bounds[cell], candidates.bounds[cell + 1]
        for start in range(first, stop, BATCH_SIZE):
            items = candidates.items[start : min(start + BATCH_SIZE, stop)]
            for row in range(len(items) if len(session_inputs) else 0):
                for column, value in enumerate(session_inputs[session_row]):
                    network.inputs[row, SESSION_COLUMN + column] = value
                session_row += 1
            scorer.predict_rates(state, network, cell, items, task.time_s)
            compute_hit_odds(totals.rates, len(items), task.residence_times[cell], totals.worths)
            for row in range(len(items)):
                share = totals.rates[SHARE_OUTPUT, row] / totals.time_unit
                candidates.shares[start + row] = min(share, 1)
                candidates.worths[start + row] = totals.worths[0, row]
            fraction = example_rate * task.request_counts[cell] / (stop - first)
            _sample_examples(totals, network, buffer, cell, items, fraction)


@entry_point
def _train_network(
    state: State, networks: Array, buffer: ReplayBuffer, cells: Array, items: Array, ratio: float
) -> None:
    replay_buffer.record_period(buffer, cells, items)
    while buffer.cursor[0].pending_sample_count * ratio >= BATCH_SIZE:
        buffer.cursor[0].pending_sample_count -= BATCH_SIZE / ratio
        scorer.train_network(networks[0], buffer, state.content.items)


class PeriodLearner:
    """Trains the network in `networks` on its own scores of candidates, which `buffer` keeps."""

    def __init__(self, networks: Array, buffer: ReplayBuffer, schedule: Schedule) -> None:
        self.networks, self._buffer, self._schedule = networks, buffer, schedule

    def train_network(self, state: State, cells: Array, items: Array) -> None:
        """Label the examples with all requests since the previous call, and train on them."""
        _train_network(
            state, self.networks, self._buffer, cells, items, self._schedule.replay_ratio
        )

    def score_candidates(
        self,
        state: State,
        candidates: Candidates,
        task: ScoringTask,
        session_inputs: Array = _NO_SESSION_INPUTS,
    ) -> None:
        """Set the shares and worths of the candidates in `task`, which `session_inputs` matches."""
        _score_candidates(
            state, self.networks, self._buffer, candidates, task, self._schedule, session_inputs
        )
