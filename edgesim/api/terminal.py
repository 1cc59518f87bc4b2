"""Printing results in the terminal."""

from edgesim.api.results import TuneResults
from edgesim.results.benchmark_data import BenchmarkData
from edgesim.results.forecast_data import ForecastData
from edgesim.results.plan_data import PlanData
from edgesim.results.replay_data import ReplayData
from edgesim.results.run_data import RunData
lazy from edgesim.report.text.benchmark_terminal import print_benchmark_results
lazy from edgesim.report.text.plan_terminal import print_plan_results
lazy from edgesim.report.text.terminal import (
    print_forecast_results,
    print_replay_results,
    print_run_results,
)
lazy from edgesim.report.text.tuning_terminal import print_best_settings


def print_results(results: RunData | PlanData | ForecastData | ReplayData | BenchmarkData) -> None:
    """Print the table, conclusion and notes of `results`, and their problems to standard error."""
    match results:
        case TuneResults():
            print_best_settings(results.trials, results.best)
            print_run_results(results)
        case RunData():
            print_run_results(results)
        case PlanData():
            print_plan_results(results)
        case ForecastData():
            print_forecast_results(results)
        case BenchmarkData():
            print_benchmark_results(results)
        case ReplayData():
            print_replay_results(results)
