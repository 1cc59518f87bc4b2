"""Encodes observations and decodes actions, for both the environment and `Agent`."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
lazy from scipy import sparse

from edgesim.agents.column_selection import NO_ITEM, ColumnSelector, ObservationRows
from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError
from edgesim.kernel.counters import TRAFFIC
from edgesim.model.prefetch.cache_observer import MAX_OBSERVATION_SIZE
from edgesim.model.prefetch.validation import convert_table, validate_counts
from edgesim.plugins.api.feedback import CacheFeedback
from edgesim.plugins.api.period import Period
from edgesim.plugins.api.settings import validate_setting

type Observation = dict[str, Array]

HALF_LIFE_PERIODS = 10  # The half-life of the moving average `recent`.
_DECAY = 0.5 ** (1 / HALF_LIFE_PERIODS)
_MIN_AVERAGE = 1e-20  # Smaller averages are flushed to 0, because subnormal numbers are slow.
_FLUSH_INTERVAL_STEPS = 256


def validate_column_count(column_count: object, cell_count: int) -> int:
    return int(
        validate_setting(
            "columns",
            column_count,
            Annotated[int, Field(ge=1, le=MAX_OBSERVATION_SIZE // cell_count)],
        )
    )


class ObservationCodec:
    """Maps a catalogue of any size to a fixed number of columns per cell.

    Column n holds item n until the catalogue has more items than there are columns. From then on, a
    cell's columns hold its cached items and the items with the highest recent demand. An item does
    not move while it has a column.
    """

    def __init__(self, cell_count: int, column_count: int) -> None:
        self._shape = cell_count, column_count
        self._items = np.full(self._shape, NO_ITEM)
        self._sizes = np.zeros(self._shape, np.int64)
        self._recent = np.zeros(self._shape, np.float32)
        self._column_selector = ColumnSelector(column_count, 1 - _DECAY)
        self._item_count = self._period_count = self._step_count = 0

    def encode_observation(self, period: Period, feedback: CacheFeedback) -> Observation:
        decay = _DECAY ** (period.index + 1 - self._period_count)
        self._period_count, self._step_count = period.index + 1, self._step_count + 1
        self._recent *= decay
        if not self._step_count % _FLUSH_INTERVAL_STEPS:
            self._recent[self._recent < _MIN_AVERAGE] = 0
        self._add_items(period.catalogue.sizes)
        demand, cached = np.zeros(self._shape, np.int64), np.zeros(self._shape, np.int8)
        if self._item_count <= self._shape[1]:
            np.add.at(demand, (period._requests.cells, period._requests.items), 1)
            cached[feedback.cached_pairs[0], feedback.cached_pairs[1]] = 1
        else:
            rows = ObservationRows(self._items, self._recent, demand, cached)
            self._column_selector.update_columns(rows, period, feedback.cached_pairs, decay)
            self._sizes = period.catalogue.sizes[self._items]
        self._recent += demand.astype(np.float32) * (1 - _DECAY)
        return {
            "items": self._items.copy(),
            "sizes": self._sizes.copy(),
            "demand": demand,
            "recent": self._recent.copy(),
            "cached": cached,
            **dict(zip(TRAFFIC, feedback.traffic, strict=True)),
            "capacity": feedback.capacities,
            "used": feedback.used_capacities,
            "time": np.array([period.end]),
        }

    def decode_action(self, action: Any) -> Any:
        """Return `action` as a prediction with a column per known item, or raise `PluginError`."""
        table, item_count = convert_table(action), self._item_count
        cell_count, column_count = self._shape
        leading_shapes = {(), (1,), (cell_count,)}
        if table.ndim and table.shape[-1] == item_count and table.shape[:-1] in leading_shapes:
            return table
        if item_count > column_count and cell_count > 1:
            leading_shapes = {(cell_count,)}  # The columns hold different items in each cell.
        if not (
            table.ndim and table.shape[-1] == column_count and table.shape[:-1] in leading_shapes
        ):
            raise PluginError(
                f"returned shape {table.shape}, not {self._shape} with a score for each cell and "
                f"column, or ({cell_count}, {item_count}) or ({item_count},) with one for each "
                "known item"
            )
        scores = table if isinstance(table, np.ndarray) else convert_table(table.toarray())
        validate_counts(scores)
        if item_count < column_count:
            return scores[..., :item_count]
        is_scored = (scores := scores.reshape(self._shape)) > 0
        starts = np.append(0, is_scored.sum(axis=1).cumsum())
        return sparse.csr_array(
            (scores[is_scored], self._items[is_scored], starts), (cell_count, item_count)
        )

    def _add_items(self, sizes: Array) -> None:
        start, stop = self._item_count, min(len(sizes), self._shape[1])
        if start < stop:
            self._items[:, start:stop] = np.arange(start, stop)
            self._sizes[:, start:stop] = sizes[start:stop]
        self._item_count = len(sizes)
