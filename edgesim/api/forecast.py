"""`edgesim.forecast`."""

import platform
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from edgesim.api.growth_forecast import GrowthForecast
from edgesim.api.output import OutputPath, expand_path, issue_warnings
from edgesim.api.pretraining_series import read_pretraining_series
from edgesim.api.results import FORECAST_FILES, OPTIONAL_FORECAST_FILES, ForecastResults
from edgesim.common import units
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, PluginError, quote_value
from edgesim.common.progress import ProgressCallback, open_progress_bar
from edgesim.common.storage.locks import lock_directory
from edgesim.common.storage.output_directory import validate_output_directory
from edgesim.common.version import VERSION
from edgesim.config.fields import ColumnReference, Encoding
from edgesim.config.numpy_values import convert_numpy
from edgesim.forecasting import scoring
from edgesim.forecasting.driver import ForecastDriver
from edgesim.forecasting.forecaster_specs import resolve_forecasters
from edgesim.forecasting.horizon_backtest import HorizonBacktest
from edgesim.forecasting.pretraining import select_pretraining_loads
from edgesim.forecasting.scoring import DEFAULT_INTERVAL_LEVEL, ERROR_COLUMNS, Backtest
from edgesim.plugins.api.devices import describe_devices
from edgesim.plugins.api.forecaster import Loads
from edgesim.plugins.api.recording import RunScope
from edgesim.plugins.api.settings import validate_setting
from edgesim.plugins.exit_guard import guard_exit
from edgesim.plugins.loader import PluginSpec
from edgesim.readers.series.capacities import CapacitySource
from edgesim.readers.series.load_series import LoadSeries, SeriesSource, read_series
from edgesim.readers.series.options import SeriesFormat
from edgesim.results.forecast_data import (
    FORECAST_RESULTS_VERSION,
    OPTIONAL_TABLES,
    PREDICTION_COLUMNS,
)
from edgesim.results.records import build_records_table

DEFAULT_MODELS = ("last", "seasonal", "linear", "dmtp", "auto")
_LIBRARIES = ("numpy", "pandas", "torch", "scikit-learn", "statsmodels")

type _IntervalLevel = Annotated[float, Field(ge=0.5, le=0.999)]


def _parse_duration(key: str, value: object, *, is_step: bool = False) -> int:
    """Return the nanoseconds in the argument `key`. With `is_step`, it must divide a day."""
    try:
        duration_ns = units.parse_duration(convert_numpy(value))
        if is_step:
            units.validate_series_step(duration_ns)
    except InputError as error:
        raise error.add_context(f"{key}: ", key=key) from None
    return duration_ns


def _count_history_steps(history: object, period_ns: int) -> int:
    history_ns = _parse_duration("history", history)
    if history_ns < units.WEEK_S * units.SECOND:
        raise InputError(
            f"history is {quote_value(history)}, but the models need a full week to learn the "
            "weekly pattern. Use 7d or more.",
            ErrorCode.INVALID_VALUE,
            key="history",
        )
    return -(-history_ns // period_ns)


def _count_steps(key: str, duration: object, period_ns: int) -> int | None:
    """Return the steps that cover the optional argument `duration`, and at least 1."""
    if duration is None:
        return None
    return max(-(-_parse_duration(key, duration) // period_ns), 1)


def _count_horizon_steps(horizon: object, period_ns: int) -> int | None:
    if horizon is not None and not _parse_duration("horizon", horizon):
        message = f"horizon is {quote_value(horizon)}. Use a positive duration, such as 24h."
        raise InputError(message, key="horizon")
    return _count_steps("horizon", horizon, period_ns)


def _concatenate_tables(tables: Mapping[str, pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    return scoring.concatenate_tables(
        (table.assign(model=name) for name, table in tables.items()), columns
    )


def _score_models(
    specs: Mapping[str, PluginSpec],
    series: LoadSeries,
    backtest: Backtest,
    pretraining_loads: Loads | None,
    *,
    seed: int,
    level: float,
    report_progress: ProgressCallback,
    growth_tables: dict[str, pd.DataFrame],
) -> ForecastResults:
    """Run `backtest` for each of `specs`. The result has only the diagnostics of the scoring."""
    diagnostics, problems, durations_s, predictions, futures = [], [], {}, {}, {}
    shape = len(series.cells), float(series.local_starts_s[0]), series.period_s
    scopes = {name: RunScope() for name in specs}
    for model_index, (name, spec) in enumerate(specs.items()):

        def report_fraction(fraction: float, index: int = model_index, name: str = name) -> None:
            report_progress(name, (index + fraction) / len(specs))

        report_fraction(0)
        start_s = time.perf_counter()
        try:
            driver = ForecastDriver(
                spec, *shape, pretrain=pretraining_loads, seed=seed, name=name, scope=scopes[name]
            )
            output = backtest.run_forecaster(driver, level, report_fraction)
        except PluginError as error:
            problems.append(str(error))
            continue
        durations_s[name] = time.perf_counter() - start_s
        diagnostics += output.fallbacks.build_diagnostics(name, series.cells)
        predictions[name] = output.predictions
        if output.future is not None:
            futures[name] = output.future
    scores = {name: scoring.compute_scores(table) for name, table in predictions.items()}
    results = ForecastResults(_concatenate_tables(scores, ["model", "cell", *ERROR_COLUMNS]))
    if cells := list(results.loc[results[ERROR_COLUMNS].isna().any(axis=1), "cell"].unique()):
        message = (
            f"The scored loads of {scoring.format_cells(cells)} have a range or a mean of zero. "
            "Errors normalised by it are undefined, and are excluded from the means."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.UNDEFINED_ERROR_RATIO, message, series.name))
    results.predictions = _concatenate_tables(predictions, PREDICTION_COLUMNS)
    future = _concatenate_tables(futures, OPTIONAL_TABLES["future"].columns)
    results.set_optional_tables({"future": future} | growth_tables)
    results.records = build_records_table(
        (name, 0, scope.series_indices, scope.rows) for name, scope in scopes.items()
    )
    results.problems, results.seconds = problems, durations_s
    results.set_diagnostics(diagnostics)
    return results


def _build_provenance(
    specs: Mapping[str, PluginSpec], sources: Sequence[LoadSeries | GrowthForecast]
) -> dict[str, Any]:
    return {
        "models": [
            {"name": name, "use": spec.label}
            | {key: str(value) for key, value in spec.settings.items()}
            for name, spec in specs.items()
        ],
        "results_version": FORECAST_RESULTS_VERSION,
        "versions": {"edgesim": VERSION, "python": platform.python_version()}
        | {library: metadata.version(library) for library in _LIBRARIES},
        "device": describe_devices(spec.device_name for spec in specs.values()),
        "sha256": {
            name: digest for source in sources for name, digest in source.input_hashes.items()
        },
    }


def forecast(
    series: SeriesSource,
    models: Any = DEFAULT_MODELS,
    history: object = "7 d",
    pretrain: SeriesSource | Mapping[str, Any] | None = None,
    *,
    period: object = "1 h",
    columns: Mapping[str, str | int] | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    cell_from: str | None = None,
    encoding: str | None = None,
    seed: int = 1,
    level: float = DEFAULT_INTERVAL_LEVEL,
    refit: object = None,
    horizon: object = None,
    capacity: CapacitySource | None = None,
    unit: str | None = None,
    threshold: float | str | None = None,
    growth: float | str | None = None,
    out: OutputPath | None = None,
    progress: bool = False,
) -> ForecastResults:
    """Backtest forecasters on load series, and forecast the time after the data's end.

    Models are fitted on `history`, and then predict one step at a time, or `horizon` from each
    midnight. A model that fails has no rows, and issues a `UserWarning`.

    Args:
        series: The loads of one or more cells: a file, a glob pattern, a list of them, a DataFrame
            or a Series.
        models: One or more forecasters: a name, "file.py:Class", a class, an object, or a mapping
            such as `{"use": "lstm", "name": "long", "window": 24}`.
        history: The initial duration of each cell that is fitted and not scored; a week or more.
        pretrain: Other cells' loads to learn from, given like `series`. `columns` applies to it if
            it has those columns, and `time_format` if its times match. A mapping such as
            `{"path": "other.csv", "time_format": "ms"}` states its own format instead.
        period: The duration of a step, over which readings are summed. It must divide a day.
        columns: The name or 1-based position of the "time", "cell", "value" or "part" column.
            "a+b" joins two columns, or sums them for "value".
        time_format: "s", "ms", "us", "ns", "steps" or a `strptime` pattern. None detects it.
        timezone: The zone for hours and weekdays, such as "Europe/Rome", if times are in UTC.
        cell_from: "file" or "folder" takes each cell from the name of its file or directory. None
            does so only if files have different loads at the same times.
        encoding: The encoding of the text files, such as "cp1252". None is UTF-8.
        seed: The seed for randomised models.
        level: The nominal coverage of prediction intervals, from 0.5 to 0.999.
        refit: The interval between refits, such as "1 d". None fits once.
        horizon: The duration to forecast, such as "24 h", in the backtest and after the data's
            end. None backtests one step, and forecasts no future.
        capacity: The capacity of each cell's link, for threshold dates: a rate such as "1 Gbit/s",
            or a number in the unit of the readings. For capacities by cell, a mapping, a Series,
            or a file or DataFrame with the columns `cell` and `capacity`.
        unit: The unit of the readings, such as "B", "MB" or "Mbit/s". A rate capacity needs it.
        threshold: The share of `capacity` that the busy hour may reach. None is 80%.
        growth: The yearly growth to assume for threshold dates, such as "30%". None estimates it.
        out: The directory for the tables and `report.html`. None saves nothing.
        progress: Whether to show a progress bar on standard error.

    Returns:
        `ForecastResults`: a DataFrame of errors with a row per model and cell, whose `predictions`
        has every scored step. See also its `future`, `busy_hours`, `growth` and `thresholds`.

    Raises:
        InputError: An argument or a series is invalid, or `out` cannot be written.

    Example:
        >>> edgesim.forecast("loads.csv", ["seasonal", "auto"]).summary
        >>> edgesim.forecast("loads.csv", "auto", horizon="7 d").future
    """
    models, columns, seed = convert_numpy((models, columns, seed))
    growth_forecast = GrowthForecast(capacity, unit, *convert_numpy((threshold, growth)))
    choices = list(models) if isinstance(models, list | tuple) else [models]
    encoding = validate_setting("encoding", encoding, Encoding | None)
    columns = validate_setting("columns", dict(columns or {}), dict[str, ColumnReference])
    series_format = SeriesFormat(columns, time_format, timezone, cell_from, encoding)
    directory = expand_path(out)
    with lock_directory(directory), guard_exit():
        if directory:  # Before the backtest, whose results could otherwise not be saved.
            validate_output_directory(directory, FORECAST_FILES, OPTIONAL_FORECAST_FILES)
        period_ns = _parse_duration("period", period, is_step=True)
        history_step_count = _count_history_steps(history, period_ns)
        level = validate_setting("level", level, _IntervalLevel)
        refit_step_count = _count_steps("refit", refit, period_ns)
        horizon_step_count = _count_horizon_steps(horizon, period_ns)
        specs = resolve_forecasters(choices or DEFAULT_MODELS, [Path.cwd()])
        with open_progress_bar(progress) as report_progress:
            report_progress("Reading", 0)
            scored = read_series(series, period_ns, series_format, [Path.cwd()])
            backtest = (
                HorizonBacktest(scored, history_step_count, refit_step_count, horizon_step_count)
                if horizon_step_count
                else Backtest(scored, history_step_count, refit_step_count)
            )
            if any(argument is not None for argument in (horizon, capacity, growth)):
                growth_forecast.build_tables(scored, level, encoding)
            sources, pretraining_loads = {"series": scored}, None
            diagnostics = [*scored.diagnostics, *backtest.diagnostics, *growth_forecast.diagnostics]
            if pretrain is not None:
                sources["pretrain"] = read_pretraining_series(pretrain, period_ns, series_format)
                diagnostics += sources["pretrain"].diagnostics
                scored_span = scored.starts_ns[[backtest.first_step, -1]]
                pretraining_loads = select_pretraining_loads(
                    sources["pretrain"], scored.name, scored.calendar, scored_span, diagnostics
                )
            results = _score_models(
                specs,
                scored,
                backtest,
                pretraining_loads,
                seed=seed,
                level=level,
                report_progress=report_progress,
                growth_tables=growth_forecast.tables,
            )
        results.set_diagnostics([*diagnostics, *results.diagnostics])
        options = {
            "columns": series_format.columns,
            "time_format": time_format,
            "timezone": timezone,
            "cell_from": cell_from,
            "encoding": encoding,
        }
        step_counts = {"refit": refit_step_count, "horizon": horizon_step_count}
        results.settings = {
            **{key: source.name for key, source in sources.items()},
            "history": units.format_duration(history_step_count * period_ns),
            "period": units.format_duration(period_ns),
            **{key: value for key, value in options.items() if value},
            "seed": seed,
            "level": level,
            **{
                key: units.format_duration(step_count * period_ns)
                for key, step_count in step_counts.items()
                if step_count
            },
            **growth_forecast.settings,
            **_build_provenance(specs, [*sources.values(), growth_forecast]),
        }
        results.output_directory = directory and results.save(directory)
    issue_warnings(results.diagnostics, results.problems, directory, results.output_directory)
    return results
