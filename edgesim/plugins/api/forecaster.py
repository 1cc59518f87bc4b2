"""The base class of traffic forecasters, and the load history that they receive."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgesim.common.units import DAY_S, FIRST_MONDAY_S, WEEK_S
from edgesim.plugins.api.base import Plugin


@dataclass(frozen=True)
class Loads:
    """The load history of all cells, up to the current step.

    Attributes:
        values: The loads, with a row per step (oldest first) and a column per cell. They are NaN
            before a cell opens. Later gaps are imputed from earlier loads.
        observed: False where `values` is imputed or NaN.
        ages: The number of steps since each cell opened.
        times: The start of each step, and of the next step, in local seconds since 1970.
        period: The duration of a step, in seconds.
    """

    values: NDArray[np.float64]
    observed: NDArray[np.bool_]
    ages: NDArray[np.int64]
    times: NDArray[np.float64]
    period: float

    def __len__(self) -> int:
        return len(self.values)

    @property
    def cells(self) -> int:
        """The number of cells."""
        return len(self.ages)

    @property
    def day(self) -> int:
        """The number of steps in a day."""
        return max(round(DAY_S / self.period), 1)

    @property
    def week(self) -> int:
        """The number of steps in a week."""
        return max(round(WEEK_S / self.period), 1)

    def compute_week_offsets_s(self, steps: Any = slice(None)) -> NDArray[np.float64]:
        """Return `times[steps]` as seconds since the preceding Monday at midnight."""
        return np.asarray((self.times[steps] - FIRST_MONDAY_S) % WEEK_S)

    def latest(self, steps: int) -> NDArray[np.float64]:
        """Return the last `steps` rows of `values`, padded at the top with NaN if necessary."""
        rows = self.values[max(len(self) - steps, 0) :]
        return np.concatenate([np.full((steps - len(rows), self.cells), np.nan), rows])

    def earlier(self, steps: int) -> NDArray[np.float64]:
        """Return the row `steps` before the next step by the local clock, or NaN if none exists."""
        if steps > len(self):
            return np.full(self.cells, np.nan)
        row_index = len(self) - steps
        clock_change_steps = round((self.times[-1] - self.times[row_index]) / self.period) - steps
        return np.array(self.values[np.clip(row_index + clock_change_steps, 0, len(self) - 1)])


class Forecaster(Plugin):
    """Predicts every cell's load one step ahead, from past loads only.

    Define `predict`, and usually `fit`. One instance serves all cells. `edgesim new forecaster`
    writes an example.

    Attributes:
        context: The `Context` of the run.
    """

    def pretrain(self, others: Loads) -> None:
        """Train on `others`, the loads of other cells. It is called once, first, if any exist."""

    def fit(self, past: Loads, cells: NDArray[np.int64]) -> None:
        """Fit the cell indices `cells` on `past`. It is called whenever cells are due for a fit."""

    @abstractmethod
    def predict(self, past: Loads) -> ArrayLike:
        """Return the next load of each cell, given `past`.

        It must not change any state: for a multi-step outlook, it is also called on a `past` that
        ends with its own forecasts. For a cell with less than a week of history, NaN selects that
        cell's latest load.
        """

    def predict_interval(self, past: Loads, level: float) -> ArrayLike | None:  # noqa: ARG002
        """Return the lower and upper bounds of each next load as two rows, or None.

        The interval has the nominal coverage `level`; NaN means none for that cell. It is called
        after `predict` with the same `past`, and never in an outlook, so it may change state.
        """
        return None

    def predict_horizon(
        self,
        past: Loads,  # noqa: ARG002
        times: NDArray[np.float64],  # noqa: ARG002
        level: float,  # noqa: ARG002
    ) -> ArrayLike | None:
        """Return the loads of the steps after `past` as steps × cells, or None.

        `edgesim forecast --horizon` calls it. `times` are the starts of those steps, on the clock
        of `past.times`. None selects recursive calls of `predict`. To give intervals of the
        nominal coverage `level`, return three such arrays: the loads, the lower bounds and the
        upper bounds. Otherwise, intervals come from the errors of earlier forecasts, for which it
        is also called on earlier parts of `past`.
        """
        return None

    def caveats(self, past: Loads) -> Mapping[int, str]:  # noqa: ARG002
        """Return the name of the fallback that `predict` uses, such as "the mean", by cell."""
        return {}
