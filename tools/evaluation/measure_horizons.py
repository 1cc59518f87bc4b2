"""Measure forecasts of a day and of a week, and the dates on which loads pass a threshold.

Data sets are read from EDGESIM_DATA; a section whose data is missing is skipped. The models
`chronos` and `ensemble` need the extra `chronos`, and download amazon/chronos-2.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import edgesim
from edgesim.config.search_paths import locate_file
from tools.evaluation.harness import create_parser, run_available_sections

DEFAULT_MODELS = ["auto", "chronos", "ensemble", "seasonal", "linear"]
# The history and the horizon: each day after the first week, and each week after the first two.
PROTOCOLS = {"day": ("7 d", "24 h"), "week": ("14 d", "7 d")}
_TIMED_MODELS = ("auto", "chronos", "ensemble")  # A first call excludes their imports and loading.
OPTIONS = argparse.Namespace()


def compare_models(series: Any) -> None:
    """Print each model's error, coverage and CPU time, including that of reading `series`."""
    rows = []
    for model in OPTIONS.models:
        if model in _TIMED_MODELS:
            hours = pd.date_range("2024-01-01", periods=170, freq="h")
            edgesim.forecast(pd.Series(np.arange(170.0) % 24, hours), model, horizon="1 h")
        for protocol, (history, horizon) in PROTOCOLS.items():
            start_s = time.process_time()
            results = edgesim.forecast(series, model, history, horizon=horizon)
            cpu_s = time.process_time() - start_s
            summary = results.summary.iloc[0][["model", "nrmse_mean", "coverage", "width"]]
            rows.append({"protocol": protocol, **summary.to_dict(), "cpu_s": cpu_s})
    table = pd.DataFrame(rows).sort_values("protocol", kind="stable")
    print(table.round(4).to_string(index=False), flush=True)


def measure_new_cells() -> None:
    compare_models(locate_file("milan/new_cells.csv", []))


def measure_validation_cells() -> None:
    compare_models(locate_file("milan/pretrain.csv", []))


def measure_barcelona() -> None:
    paths = [locate_file(f"barcelona/PobleSec{suffix}.csv", []) for suffix in ("", "_test")]
    loads = pd.concat(pd.read_csv(path, index_col="time", parse_dates=True) for path in paths)
    compare_models(loads["down"].resample("h").sum().iloc[1:-1])  # The end hours are partial.


def measure_threshold_dates() -> None:
    """Grow 1,000 cells by 30% a year, and compare the dates with those of the simulated future."""
    rng, cell_count, future_day_count = np.random.default_rng(1), 1000, 3650
    for week_count, walk_deviation in [(w, d) for d in (0, 0.005) for w in (4, 13, 52)]:
        days = np.arange(1 - 7 * week_count, future_day_count)
        walks = rng.normal(0, walk_deviation, (len(days), cell_count)).cumsum(axis=0)
        levels = 1.3 ** (days[:, None] / 365.25) * np.exp(walks - walks[days == 0])
        loads = levels[days <= 0] * rng.lognormal(0, 0.1, (7 * week_count, cell_count))
        times = pd.date_range(end="2024-12-29", periods=len(loads), freq="D")
        results = edgesim.forecast(
            pd.DataFrame(loads, times).add_prefix("cell "),
            "last",
            period="1 d",
            capacity=1.3 / 0.8,
        )
        table = results.thresholds.set_index("cell").loc[results.growth["cell"]]
        true_dates = times[-1] + pd.to_timedelta((levels[days >= 0] >= 1.3).argmax(axis=0), "D")
        is_covered = (table["earliest"] <= true_dates) & ~(table["latest"] < true_dates)
        errors = (table["date"] - true_dates).dt.days.abs().fillna(np.inf)
        print(
            f"{week_count} weeks, random walk of {walk_deviation:.1%} a day: coverage "
            f"{is_covered.mean():.1%}, median error {errors.median():.0f} days, status expected "
            f"for {table['status'].eq('expected').mean():.0%}"
        )


SECTIONS: dict[str, Callable[[], None]] = {
    "milan": measure_new_cells,
    "validation": measure_validation_cells,
    "barcelona": measure_barcelona,
    "dates": measure_threshold_dates,
}


def main() -> None:
    parser = create_parser(__doc__, SECTIONS)
    parser.add_argument("--models", nargs="+", default=DEFAULT_MODELS)
    run_available_sections(SECTIONS, parser.parse_args(namespace=OPTIONS).sections)


if __name__ == "__main__":
    main()
