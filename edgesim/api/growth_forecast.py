"""The busy hours, growth trends and threshold dates of `edgesim.forecast`."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.fields import Number
from edgesim.forecasting.busy_hour_growth import DEFAULT_THRESHOLD, MIN_GROWTH_WEEKS, BusyHourGrowth
from edgesim.forecasting.busy_hours import find_busy_hours
from edgesim.forecasting.scoring import format_cells
from edgesim.plugins.api.settings import validate_setting
from edgesim.readers.series.capacities import CapacitySource, parse_load_unit, read_capacities
from edgesim.readers.series.load_series import LoadSeries

type _Threshold = Annotated[Number, Field(gt=0, le=1)]
type _YearlyGrowth = Annotated[Number, Field(gt=-1, le=3)]


class GrowthForecast:
    """Validates the arguments about growth and capacity, and builds their tables.

    Attributes:
        tables: The result tables by attribute name.
        settings: The resolved arguments.
    """

    def __init__(
        self, capacity: CapacitySource | None, unit: str | None, threshold: object, growth: object
    ) -> None:
        for key, value in {"unit": unit, "threshold": threshold}.items():
            if capacity is None and value is not None:
                raise InputError(
                    f"{key} applies only to link capacities. Set --capacity, or remove --{key}.",
                    ErrorCode.CONFLICTING_SETTINGS,
                    key=key,
                )
        self._capacity = capacity
        self._unit = None if unit is None else parse_load_unit(str(unit))
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        self._threshold = validate_setting("threshold", threshold, _Threshold)
        self._growth = validate_setting("growth", growth, _YearlyGrowth | None)
        self.tables: dict[str, pd.DataFrame] = {}
        self.diagnostics: list[Diagnostic] = []
        self.input_hashes: dict[str, str] = {}
        self.settings: dict[str, Any] = {
            key: value
            for key, value in {"unit": unit, "growth": self._growth}.items()
            if value is not None
        }

    def _report_missing(
        self, series: LoadSeries, values: Array, code: DiagnosticCode, problem: str
    ) -> None:
        if names := [series.cells[index] for index in np.flatnonzero(np.isnan(values))]:
            message = f"{problem}: {format_cells(names)}."
            self.diagnostics.append(Diagnostic(code, message, series.name))

    def build_tables(self, series: LoadSeries, level: float, encoding: str | None) -> None:
        """Analyse `series`, with intervals of coverage `level`. `encoding` is that of files."""
        busy_hours = find_busy_hours(series)
        trends = BusyHourGrowth(busy_hours, series.cells, level, self._growth)
        self.tables["busy_hours"] = busy_hours.build_table(series)
        self.tables["growth"] = trends.build_growth_table()
        problem = "No growth trend, which needs busy hours in the last week"
        if self._growth is None:
            problem += f", and either {MIN_GROWTH_WEEKS} weeks of them or --growth"
        self._report_missing(series, trends.loads, DiagnosticCode.CELLS_WITHOUT_TREND, problem)
        if self._capacity is not None:
            capacities = read_capacities(self._capacity, series, self._unit, encoding)
            self.tables["thresholds"] = trends.build_threshold_table(capacities, self._threshold)
            self.settings |= {"capacity": capacities.description, "threshold": self._threshold}
            self.input_hashes = capacities.input_hashes
            code = DiagnosticCode.CELLS_WITHOUT_CAPACITY
            self._report_missing(series, capacities.loads, code, "No capacity is given")
