"""Compare the models that take a `device` on a GPU and on the CPU, with synthetic data."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import edgesim
from edgesim.common.arrays import Array
from edgesim.kernel.requests import Requests
from edgesim.plugins import load_history
from edgesim.predictors.backend import create_backend
from edgesim.predictors.ctr import Ctr
from edgesim.predictors.deepcachnet import CollaborativeFiltering, DeepCachNet
from edgesim.predictors.forecasters import batched_lstm, lstm_trainer, meta_learner
from edgesim.predictors.forecasters.dmtp import Dmtp
from edgesim.predictors.forecasters.lstm import Lstm
from edgesim.predictors.forecasters.per_cell import MinMaxScale
from tools.evaluation.harness import create_parser

HOUR_S, CELL_COUNT, TOPIC_COUNT = 3600, 7, 12


def start_plugin(plugin: Any, cell_count: int) -> Any:
    plugin.context = edgesim.Context(cell_count, HOUR_S, 0, 100, True, np.random.default_rng(1))
    plugin.start()
    return plugin


def compare_devices(
    label: str, evaluate: Callable[[str], tuple[Array, float]], device: str
) -> None:
    """Time `evaluate`, which returns predictions and their error, on the CPU and on `device`.

    It runs twice on `device`. The first run is a warm-up, and checks reproducibility.
    """
    results, times_s = [], []
    for run_device in ("cpu", device, device):
        start_s = time.perf_counter()
        results.append(evaluate(run_device))
        times_s.append(time.perf_counter() - start_s)
    (cpu, cpu_error), (warmup, _), (gpu, gpu_error) = results
    cpu_distance, rerun_distance = (
        np.abs(gpu - other).sum() / np.abs(other).sum() for other in (cpu, warmup)
    )
    print(
        f"{label}: {times_s[0]:.2f} s on the CPU, {times_s[2]:.2f} s on {device}; errors "
        f"{cpu_error:.5f} and {gpu_error:.5f}; relative difference {cpu_distance:.0e} between "
        f"devices and {rerun_distance:.0e} between runs",
        flush=True,
    )


def generate_daily_loads(cell_count: int, step_count: int) -> Array:
    """Return hourly loads, steps × cells, with a sinusoidal daily profile and log-normal noise."""
    rng, hours = np.random.default_rng(cell_count), np.arange(step_count)[:, None]
    profile = np.sin(2 * np.pi * (hours / 24 + rng.random(cell_count) / 4))
    return np.asarray(np.exp(profile + rng.normal(0, 0.1, profile.shape)))


def build_loads(values: Array) -> edgesim.Loads:
    return load_history.build_loads(values, HOUR_S * np.arange(len(values) + 1.0), HOUR_S)


def evaluate_forecaster(model_class: Any, cell_count: int, device: str) -> tuple[Array, float]:
    """Fit on one week, and return the forecasts for the next two days with their NRMSE."""
    model = start_plugin(model_class(device=device), cell_count)
    values = generate_daily_loads(cell_count, 216)
    model.pretrain(build_loads(generate_daily_loads(29, 672)))
    model.fit(build_loads(values[:168]), np.arange(cell_count))
    forecasts = np.array([model.predict(build_loads(values[:step])) for step in range(168, 216)])
    return forecasts, float(np.sqrt(np.mean((forecasts - values[168:]) ** 2)) / values.mean())


def measure_forecasters(device: str) -> None:
    for model_class, cell_count in ((Lstm, 14), (Lstm, 1000), (Dmtp, 14)):
        evaluate = partial(evaluate_forecaster, model_class, cell_count)
        compare_devices(f"{model_class.__name__}, {cell_count} cells", evaluate, device)


def measure_paper_scale(device: str) -> None:
    """Time DMTP's search at the scale of its paper: 8,000 cells × 22 window lengths."""
    values = generate_daily_loads(8000, 672)
    initial_weights = batched_lstm.create_random_weights(np.random.default_rng(0))
    start_s = time.perf_counter()
    samples = lstm_trainer.WindowDataset(
        build_loads(values),
        np.arange(8000),
        MinMaxScale.from_values(values),
        create_backend(device),
    )
    meta_learner.search_window_lengths(
        samples, 8000, initial_weights, step_count=200, learning_rate=0.003, seed=1
    )
    elapsed_s = time.perf_counter() - start_s
    print(f"176,000 fits of 200 steps: {elapsed_s:.0f} s on {device}", flush=True)


def generate_periods(entity_count: int, request_count: int) -> list[edgesim.Period]:
    """Return 12 periods in which each user requests items of one topic, with Zipf popularity.

    There are `entity_count` users and as many items, and `request_count` requests per period.
    """
    rng, indices = np.random.default_rng(0), np.arange(entity_count)
    features = np.array([[f"topic{i % TOPIC_COUNT}", float(i)] for i in indices], object)
    columns = indices, np.zeros(entity_count), indices, features, ["topic", "number"], ()
    roster = edgesim.Roster(*columns)
    catalogue = edgesim.Catalogue(*columns, np.ones(entity_count, int))
    popularity, periods = edgesim.zipf_popularity(entity_count // TOPIC_COUNT, 0.8), []
    hour_ns = HOUR_S * 10**9
    for index in range(12):
        users = rng.integers(entity_count, size=request_count)
        ranks = rng.choice(len(popularity), request_count, p=popularity)
        items = ranks * TOPIC_COUNT + users % TOPIC_COUNT
        times_ns = np.sort(index * hour_ns + rng.integers(hour_ns, size=request_count))
        requests = Requests(
            times_ns, *(column.astype(np.uint32) for column in (users % CELL_COUNT, items, users))
        )
        span_s = index * HOUR_S, (index + 1) * HOUR_S
        periods.append(edgesim.Period(index, *span_s, CELL_COUNT, catalogue, roster, requests, {}))
    return periods


def evaluate_predictor(
    model_class: Any, periods: list[edgesim.Period], device: str
) -> tuple[Array, float]:
    """Return the prediction of the last period, with its total variation distance."""
    *history, last = periods
    model = start_plugin(model_class(device=device), CELL_COUNT)
    for period in history:
        model.observe(period)
    arrays, metadata = model.export()
    start_plugin(model_class(device=device), CELL_COUNT).restore(arrays, metadata)
    predicted = model.predict().sum(axis=0)
    residuals = predicted / predicted.sum() - last.totals / len(last)
    return predicted, float(np.abs(residuals).sum() / 2)


def measure_predictors(device: str) -> None:
    for entity_count, request_count in ((3000, 1000), (100_000, 8000)):
        periods = generate_periods(entity_count, request_count)
        for model_class in (CollaborativeFiltering, DeepCachNet, Ctr):
            label = f"{model_class.__name__}, {entity_count:,} users and items"
            compare_devices(label, partial(evaluate_predictor, model_class, periods), device)


def main() -> None:
    sections = {
        "forecasters": measure_forecasters,
        "predictors": measure_predictors,
        "paper": measure_paper_scale,
    }
    parser = create_parser(__doc__, sections)
    parser.add_argument("--device", default="cuda", help="Default: cuda.")
    options = parser.parse_args()
    print(f"torch {torch.__version__}, with {torch.get_num_threads()} threads on the CPU")
    for name in options.sections:
        sections[name](options.device)


if __name__ == "__main__":
    main()
