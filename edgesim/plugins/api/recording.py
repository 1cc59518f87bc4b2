"""The values that plug-ins record during a run, and the run's sweep point."""

from array import array
from collections.abc import Mapping
from typing import Any, NamedTuple

from edgesim.common.errors import PluginError, quote_value

MAX_RECORDED_VALUES = 1_000_000  # In one run.
MAX_RECORDED_NAMES = 100
_MAX_NAME_LENGTH = 100


def convert_scalar(value: Any) -> float | None:
    """Return a number, or a NumPy or torch value with one element, as a float; otherwise None."""
    try:
        number = value.item() if hasattr(value, "item") else value
        return None if isinstance(number, str | bytes) else float(number)
    except TypeError, ValueError, RuntimeError, OverflowError:
        return None


class RecordSource(NamedTuple):
    """The plug-in instance that records a value."""

    role: str  # Such as "predictor" or "placement".
    cache_index: int = -1  # -1 if the instance serves all cells.


class RunScope:
    """The state that the plug-ins of one run share. It has no reference to the simulation.

    Attributes:
        time_s: The simulated time, which the owner of the run keeps current.
        observed_sweep_point: `repr` of the sweep point if a plug-in has read it, and otherwise "".
            The run can then not be shared with other points.
        series_indices: The index of each (role, cache index, name) that has a value.
        rows: The series index, time and value of each record, flattened.
    """

    def __init__(self, sweep_point: Mapping[str, Any] | None = None) -> None:
        self._sweep_point = dict(sweep_point or {})
        self._names: set[str] = set()
        self.time_s, self.observed_sweep_point = 0.0, ""
        self.series_indices: dict[tuple[str, int, str], int] = {}
        self.rows = array("d")

    def read_sweep_point(self) -> dict[str, Any]:
        self.observed_sweep_point = repr(self._sweep_point)
        return dict(self._sweep_point)

    def append_record(
        self, source: RecordSource, name: str, value: Any, time_s: float | None
    ) -> None:
        """Store `value`, or raise `PluginError`. A `time_s` of None is the current time."""
        if not isinstance(name, str) or name not in self._names:
            self._add_name(name)
        if (number := convert_scalar(value)) is None:
            raise PluginError(f"recorded {quote_value(value)} as {name!r}, not a single number")
        if len(self.rows) == 3 * MAX_RECORDED_VALUES:
            raise PluginError(
                f"recorded {name!r} beyond the limit of {MAX_RECORDED_VALUES:,} values in one run; "
                "record a mean for each epoch or period instead"
            )
        index = self.series_indices.setdefault((*source, str(name)), len(self.series_indices))
        self.rows.extend((index, self.time_s if time_s is None else time_s, number))

    def _add_name(self, name: object) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
            raise PluginError(
                f"recorded under the name {quote_value(name)}, which is not text of 1 to "
                f"{_MAX_NAME_LENGTH} printable characters"
            )
        if len(self._names) == MAX_RECORDED_NAMES:
            raise PluginError(
                f"recorded {name!r} beyond the limit of {MAX_RECORDED_NAMES} names in one run; "
                "repeat a name instead, and its steps are counted"
            )
        self._names.add(name)


def is_valid_at(observed_sweep_point: str, sweep_point: Mapping[str, Any]) -> bool:
    """Return whether a result with this `observed_sweep_point` also holds at `sweep_point`."""
    return observed_sweep_point in ("", repr(dict(sweep_point)))
