"""Measure the load forecasters, and prefetching that is scheduled by a forecast.

Data sets are read from EDGESIM_DATA; a section whose data is missing is skipped. The timed sections
(`command`, `speed`) need an idle machine.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import signal

import edgesim
from edgesim.common import units
from edgesim.config.search_paths import locate_file
from edgesim.forecasting import scoring
from edgesim.forecasting.driver import ForecastDriver
from edgesim.forecasting.forecaster_specs import resolve_forecasters
from edgesim.plugins import load_history
from edgesim.plugins.api.model_files import load_model
from edgesim.predictors.backend import Backend
from edgesim.predictors.forecasters import batched_lstm, lstm_trainer, meta_learner
from edgesim.predictors.forecasters.compiled_lstm import CompiledLstm
from edgesim.predictors.forecasters.dmtp import Dmtp
from edgesim.predictors.forecasters.lstm import PooledLstm
from edgesim.predictors.forecasters.per_cell import MinMaxScale
from edgesim.readers.series.load_series import read_series
from edgesim.readers.series.options import SeriesFormat
from tools.benchmarks.timing import measure_command, time_call
from tools.evaluation.harness import (
    compare_policies,
    create_parser,
    format_gain,
    format_hits_and_load,
    format_mean,
    print_table,
    run_available_sections,
)
from tools.evaluation.measure_gpu import generate_daily_loads
from tools.evaluation.reference_lstm import TorchLstm

PER_CELL_MODELS: list[Any] = [
    *("last", "seasonal", "linear", "arima", "svr", "lstm"),
    {"use": "lstm", "window": 24},
    {"use": "linear", "window": 24, "ridge": 0},
]
POLICIES_WITHOUT_FORECAST: dict[str, dict[str, Any]] = {
    "thrifty": {"use": "ewma", "placement": "thrifty"},
    "thrifty, no prefetching": {"use": "ewma", "placement": "thrifty", "budget": 0},
}
WINDOWS_PER_WEEK = 168 - 12
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
OPTIONS = argparse.Namespace()


def find_milan_file(name: str) -> Path:
    return locate_file(f"milan/{name}.csv", [])


def run_forecast(series: Any, models: Any, **options: Any) -> edgesim.ForecastResults:
    return edgesim.forecast(series, models, seed=OPTIONS.seed, **options)


@cache
def train_meta_learner() -> Path:
    """Train DMTP's meta-learner on Milan's pretrain.csv, once, and return its file."""
    path = Path(TEMPORARY_DIRECTORY.name, "meta.safetensors")
    model = {"use": "dmtp", "save": path}
    run_forecast(find_milan_file("new_cells"), model, pretrain=find_milan_file("pretrain"))
    return path


def create_lstm(**settings: Any) -> dict[str, Any]:
    return {"use": "lstm", **settings}


def create_dmtp(**settings: Any) -> dict[str, Any]:
    return {"use": "dmtp", "load": train_meta_learner(), **settings}


def create_pooled_lstm(**settings: Any) -> PooledLstm:
    """Reuse the meta-learner's pooled weights, which pretraining would compute again."""
    model = PooledLstm(**settings)
    model.pooled_weights, model.is_pretrained = (
        load_model(train_meta_learner(), "dmtp")[0]["pooled"],
        True,
    )
    return model


def compare_forecasters(series: Any) -> None:
    """Score all models on `series`, with one fit and with daily refits."""
    pooled_lstm = {"use": create_pooled_lstm(), "name": "pooled-lstm"}
    models = [*PER_CELL_MODELS, pooled_lstm, create_dmtp(name="dmtp"), "auto"]
    for refit in (None, "1 d"):
        results = run_forecast(series, models, pretrain=find_milan_file("pretrain"), refit=refit)
        from_scratch = run_forecast(
            series, {"use": "auto", "name": "auto, not pretrained"}, refit=refit
        )
        summary = pd.concat([results.summary, from_scratch.summary])
        print(f"refit: {refit}", summary.round(4).to_string(index=False), sep="\n")
        coverage = results["coverage"].dropna()
        print(f"Coverage per cell: {coverage.min():.1%} to {coverage.max():.1%}.")


def measure_held_out() -> None:
    """Score the validation split: pretrain on half of pretrain.csv's cells, and score the rest."""
    loads = pd.read_csv(find_milan_file("pretrain"), index_col="time")
    models = [*PER_CELL_MODELS, "pooled-lstm", "dmtp", "auto"]
    halves = [
        run_forecast(loads.iloc[168:, half::2], models, pretrain=loads.iloc[:336, 1 - half :: 2])
        for half in (0, 1)
    ]
    print(pd.concat(halves).groupby("model", sort=False)["nrmse_mean"].mean().round(4).to_string())


def measure_milan() -> None:
    compare_forecasters(find_milan_file("new_cells"))


def measure_barcelona() -> None:
    paths = [locate_file(f"barcelona/PobleSec{suffix}.csv", []) for suffix in ("", "_test")]
    loads = pd.concat(pd.read_csv(path, index_col="time", parse_dates=True) for path in paths)
    compare_forecasters(loads["down"].resample("h").sum())


def generate_irregular_series() -> dict[str, tuple[Any, str]]:
    """Return loads and their period by name: ten cells, three weeks, a drifting daily profile."""
    rng = np.random.default_rng(OPTIONS.seed)

    def generate_means(steps_per_day: int) -> Any:
        days = np.arange(21 * steps_per_day)[:, None] / steps_per_day
        autocorrelation = 0.9 ** (24 / steps_per_day)
        shocks = rng.normal(0, 0.15 * (1 - autocorrelation**2) ** 0.5, (len(days), 10))
        profile = 0.7 * np.sin(2 * np.pi * (days + rng.random(10) / 5)) - 0.35 * (days % 7 >= 5)
        return np.exp(profile + signal.lfilter([1], [1, -autocorrelation], shocks, axis=0))

    surges = np.where(rng.random((63, 10)) < 0.05, 3, 1).repeat(8, axis=0)
    surges[:168] = 1
    return {
        "Counts every 10 min": (rng.poisson(20 * generate_means(144)), "10min"),
        "Mostly zeros": (rng.poisson(0.5 * generate_means(24)), "1h"),
        "20% missing": (np.where(rng.random((504, 10)) < 0.2, np.nan, generate_means(24)), "1h"),
        "Spikes": (generate_means(24) * np.where(rng.random((504, 10)) < 0.01, 8, 1), "1h"),
        "Surges, none in the history": (rng.poisson(200 * generate_means(24) * surges), "1h"),
        "Random walk": (100 + rng.normal(0, 1, (504, 10)).cumsum(axis=0), "1h"),
    }


def measure_irregular_series() -> None:
    """Score models without pretraining, on synthetic series and on Beijing's."""
    rows, models = [], ["last", "linear", "svr", "auto"]

    def add_row(label: str, scores: pd.DataFrame) -> None:
        errors = scores.groupby("model")["nrmse_mean"].mean()[models]
        coverage = f"{scores['coverage'].mean():.1%}"
        rows.append([label, *(f"{error:.4f}" for error in errors), coverage])

    # Beijing's series is one week long, which is too short for `edgesim.forecast`.
    series_format, scores = SeriesFormat(time_format="steps"), []
    series = read_series("beijing/load_hourly.csv", units.parse_duration("1 h"), series_format, [])
    backtest = scoring.Backtest(series, 96)
    for name, spec in resolve_forecasters(models, []).items():
        driver = ForecastDriver(
            spec, len(series.cells), series.local_starts_s[0], 3600, seed=OPTIONS.seed
        )
        output = backtest.run_forecaster(driver, scoring.DEFAULT_INTERVAL_LEVEL, lambda _: None)
        scores.append(scoring.compute_scores(output.predictions).assign(model=name))
    add_row("Beijing, after four days", pd.concat(scores))
    for label, (loads, period) in generate_irregular_series().items():
        times = pd.date_range("2024-01-01", periods=len(loads), freq=period)
        add_row(label, run_forecast(pd.DataFrame(loads, times), models, period=period))
    print_table(["", *models, "Coverage"], *rows)


def measure_forecast_command() -> None:
    elapsed_s, peak_mb = measure_command(
        *("forecast", str(find_milan_file("new_cells")), "--model", "dmtp"),
        *("--pretrain", str(find_milan_file("pretrain")), "--out", TEMPORARY_DIRECTORY.name),
    )
    print(f"The command took {elapsed_s:.0f} s and {peak_mb:.0f} MB.")


def measure_cpu_time(function: Callable[[], Any]) -> tuple[str, Any]:
    """Return the formatted CPU seconds that `function` takes, and its result."""
    start_s = time.process_time()
    result = function()
    return f"{time.process_time() - start_s:.1f}", result


def measure_scaling() -> None:
    """Measure the CPU seconds of each model, and of saving, on synthetic wide-format files."""
    models = ["last", "linear", "auto", {"use": "dmtp", "pooled_steps": 1, "search_steps": 1}]
    path, rows = Path(TEMPORARY_DIRECTORY.name, "loads.csv"), []
    for cell_count, week_count in ((3, 2), (100, 3), (1000, 3), (100, 30)):  # The first warms up.
        times = pd.date_range("2024-01-01", periods=168 * week_count, freq="h", name="time")
        loads = pd.DataFrame(generate_daily_loads(cell_count, len(times)).round(4), times)
        loads.add_prefix("c").to_csv(path)
        model_times, results = zip(
            *(measure_cpu_time(partial(run_forecast, path, model)) for model in models), strict=True
        )
        save_time, _ = measure_cpu_time(partial(results[2].save, path.with_name("out")))
        rows.append([f"{cell_count:,} cells, {week_count} weeks", *model_times, save_time])
    print_table(["", "last", "linear", "auto", "dmtp, pretrained", "--out"], *rows[1:])


def check_causality() -> None:
    """Count the forecasts that change, up to and after time T, when the loads from T change.

    Nothing is pretrained, so pooled training and meta-learning are checked too.
    """
    loads = pd.read_csv(find_milan_file("new_cells"), index_col="time", parse_dates=True)
    loads = loads.iloc[:240, :3]
    change_time, perturbed = loads.index[200], loads.copy()
    perturbed.iloc[200:] *= 10
    models = [*PER_CELL_MODELS, "pooled-lstm", "dmtp", "auto"]
    before, after = (run_forecast(series, models).predictions for series in (loads, perturbed))
    is_changed = before["predicted"] != after["predicted"]
    interval = np.where(before["time"] <= change_time, "changed up to T", "changed after T")
    print(pd.crosstab(before["model"], interval, is_changed, aggfunc="sum").to_string())


def compute_error(model: Any) -> float:
    """Return the mean `nrmse_mean` of `model` on Milan's new cells."""
    return float(run_forecast(find_milan_file("new_cells"), model)["nrmse_mean"].mean())


def compute_epoch_curves() -> pd.DataFrame:
    """Train anew for each point, because the learning rate decays over a training's length."""
    factories: dict[str, Callable[..., Any]] = {
        "lstm": create_lstm,
        "pooled-lstm": create_pooled_lstm,
        "dmtp": create_dmtp,
    }
    step_counts = [0, 3, 6, 12, 25, 50, 100, 150, 200, 300, 400, 800]
    errors = {
        name: [compute_error(factory(steps=count)) for count in step_counts]
        for name, factory in factories.items()
    }
    epochs = np.array(step_counts) * lstm_trainer.BATCH_SIZE / WINDOWS_PER_WEEK
    return pd.DataFrame(errors, pd.Index(epochs, name="epochs"))


def compute_sample_curves(sampling: str) -> pd.DataFrame:
    """The pretrained models keep their default epoch count, and `lstm` gets its best one."""
    rows = {}
    for sample_count in (6, 12, 18, 24, 29, 48, 72, 108, WINDOWS_PER_WEEK):
        settings: dict[str, Any] = {"samples": sample_count, "sampling": sampling}
        step_count = 100 * sample_count // WINDOWS_PER_WEEK
        lstms = (create_lstm(steps=count, **settings) for count in (50, 100, 200, 400))
        rows[sample_count] = {
            "lstm": min(map(compute_error, lstms)),
            "pooled-lstm": compute_error(create_pooled_lstm(steps=step_count, **settings)),
            "dmtp": compute_error(create_dmtp(steps=step_count, **settings)),
        }
    return pd.DataFrame(rows).T.rename_axis(f"samples ({sampling})")


def measure_learning_curves() -> None:
    figure = Figure(figsize=(9, 3), layout="constrained")
    colours = {"lstm": "#d55e00", "pooled-lstm": "#009e73", "dmtp": "#0072b2"}
    curves = compute_epoch_curves(), *map(compute_sample_curves, ("spread", "latest"))
    for axes, curve in zip(figure.subplots(1, 3, sharey=True), curves, strict=True):
        print(curve.round(4).to_string())
        min_error, lstm_budget = curve["lstm"].min(), curve["lstm"].idxmin()
        unit = curve.index.name
        for name in ("dmtp", "pooled-lstm"):
            budget = curve.index[curve[name] <= min_error].min()
            print(
                f"{name} reaches lstm's lowest error, {min_error:.4f}, with {budget:.1f} {unit} "
                f"instead of {lstm_budget:.1f}: {1 - budget / lstm_budget:.0%} fewer."
            )
        for name, colour in colours.items():
            axes.plot(curve[name], marker="o", markersize=3, color=colour, label=name)
        axes.axhline(min_error, color="grey", linestyle=":", label="lstm's minimum")
        axes.set(xlabel=f"Training {unit}", ylim=(0.12, 0.3))
    left, middle, _ = figure.axes
    left.set_xscale("symlog", linthresh=1, linscale=0.3)
    left.set(ylabel="RMSE / mean load", xlim=(0, None))
    figure.legend(*middle.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    if OPTIONS.plot:
        figure.savefig(OPTIONS.plot, dpi=110)


def generate_samples(cell_count: int, step_count: int) -> lstm_trainer.WindowDataset:
    values = np.random.default_rng(0).random((step_count, cell_count))
    loads = load_history.build_loads(values, 3600 * np.arange(step_count + 1.0), 3600)
    return lstm_trainer.WindowDataset(
        loads, np.arange(cell_count), MinMaxScale.from_values(values), Backend()
    )


def measure_step_rate(function: Callable[[], object], step_count: int) -> float:
    """Return the training steps per second in the fastest of three calls of `function`."""
    return step_count / min(time_call(function)[0] for _ in range(3))


def measure_speed() -> None:
    """Compare the batched LSTM with `torch.nn.LSTM`, on batches of 64 windows of 14 hours."""
    cell_count, window_length, step_count, rng = 256, 14, 40, np.random.default_rng(0)
    samples, initial_weights = (
        generate_samples(cell_count, 168),
        batched_lstm.create_random_weights(rng),
    )
    jobs = samples.create_jobs(np.arange(cell_count), np.full(cell_count, window_length))
    window_ends = np.arange(window_length, window_length + lstm_trainer.BATCH_SIZE)
    windows = torch.tensor(samples.gather_windows(window_ends, window_length))
    inputs, targets = windows[:, :-1].contiguous(), windows[:, -1, 0]

    def compute_loss(model: TorchLstm) -> torch.Tensor:
        return torch.nn.functional.mse_loss(model(inputs), targets)

    def train_reference() -> None:  # Reuses one batch, so its time excludes sampling.
        for _ in range(10):
            model = TorchLstm(torch.tensor(initial_weights))
            optimiser = torch.optim.Adam(itertools.chain(*model.trainable_parameters), fused=True)
            for _ in range(step_count):
                optimiser.zero_grad()
                torch.autograd.backward(compute_loss(model))
                optimiser.step()

    reference = TorchLstm(torch.tensor(initial_weights))
    torch.autograd.backward(compute_loss(reference))
    weights = initial_weights[None]
    batched = CompiledLstm(np.array([window_length]))
    gradient = torch.tensor(
        batched.compute_gradients(weights, inputs[None].numpy(), targets[None].numpy())[0]
    )
    expected = reference.get_gradient()
    relative_error = (gradient - expected).norm() / expected.norm()
    print(f"Relative difference of the float32 gradients: {relative_error:.0e}.")

    all_weights = np.tile(initial_weights, (cell_count, 1))
    train_batched = partial(
        lstm_trainer.train_networks, samples, jobs, all_weights, step_count, 0.01, 1
    )
    batched_rate = measure_step_rate(train_batched, cell_count * step_count)
    reference_rates, default_thread_count = {}, torch.get_num_threads()
    for thread_count in {1, default_thread_count}:
        torch.set_num_threads(thread_count)
        reference_rates[thread_count] = round(measure_step_rate(train_reference, 10 * step_count))
    torch.set_num_threads(default_thread_count)
    print(f"Batched, on {default_thread_count} threads: {batched_rate:,.0f} steps per second.")
    print(f"torch.nn.LSTM, by thread count: {reference_rates}.")
    print(f"Speedup over its fastest: {batched_rate / max(reference_rates.values()):.1f}.")


def compare_peaks(policies: dict[str, Any], overrides: dict[str, Any]) -> None:
    """Run `policies` on the scenario `daily-peak`, and compare each with the first."""
    results = compare_policies("daily-peak", policies, overrides | {"seed": OPTIONS.seed})
    baseline, peak = next(iter(results.values())), "backhaul_peak_bps"
    print_table(
        ["Policy", "Hit ratio at load", "Peak, Mbit/s", "Change in peak", "In hit ratio, points"],
        *(
            [
                name,
                format_hits_and_load(runs),
                f"{runs[peak].mean() / 1e6:.0f}",
                format_gain(runs[peak], baseline[peak]),
                format_mean(100 * (runs["hit_ratio"].to_numpy() - baseline["hit_ratio"]), "+.2f"),
            ]
            for name, runs in results.items()
        ),
    )


def measure_forecast_control() -> None:
    """Compare prefetching with and without a forecast on the bundled scenario."""
    policies = {
        "ewma": "ewma",
        **{name: {"use": "ewma", "forecaster": name} for name in ("auto", "seasonal", "last")},
        "auto, no pool": {"use": "ewma", "forecaster": "auto", "pool": 0},
        **POLICIES_WITHOUT_FORECAST,
        "thrifty and auto": POLICIES_WITHOUT_FORECAST["thrifty"] | {"forecaster": "auto"},
        "lru": "lru",
    }
    compare_peaks(policies, {})


def measure_long_warmup() -> None:
    """Warm up for eight days, so that `dmtp` fits each cell and `seasonal` has a full week."""
    dmtp = {"use": "dmtp", "name": "dmtp", "pooled_steps": 500, "search_steps": 30}
    names = ("auto", "dmtp", "seasonal")
    policies = {"ewma": "ewma", **{name: {"use": "ewma", "forecaster": name} for name in names}}
    compare_peaks(
        policies,
        {"duration": "12 d", "warmup": "8 d", "workload.items": 50_000, "forecasters": [dmtp]},
    )


def measure_other_workloads() -> None:
    """Repeat the comparison with short-lived items at a low rate, and with Milan's traffic."""
    policies = {"ewma": "ewma", "ewma and auto": {"use": "ewma", "forecaster": "auto"}}
    short_lived = {
        "workload.lifetime": "6 h",
        "workload.rate": "0.25/s",
        "network.cache": "12.5 GB",
    }
    recorded_load = {"workload.load": find_milan_file("new_cells"), "workload.rate": "0.5/s"}
    for overrides in (short_lived, recorded_load):
        print(overrides)
        compare_peaks(policies | POLICIES_WITHOUT_FORECAST, overrides)


class ReassignedDmtp(Dmtp):
    """Rotates the cells' proposals by `offset`, or gives all cells the mean if that is None."""

    offset: int | None = 0

    def create_initial_networks(self, past: edgesim.Loads, cells: Any) -> tuple[Any, Any]:
        lengths, weights = super().create_initial_networks(past, cells)
        if self.offset is None:
            self.window = round(lengths.mean())
            return self.repeat_network(weights.mean(axis=0), cells)
        return np.roll(lengths, self.offset), np.roll(weights, self.offset, axis=0)


def measure_proposals() -> None:
    """Measure how much DMTP's window lengths and initial weights vary by cell, and the gain."""
    layers, path = load_model(train_meta_learner(), "dmtp")[0], find_milan_file("new_cells")
    series = read_series(path, units.parse_duration("1 h"), SeriesFormat({}, None, None), [])
    features = meta_learner.compute_meta_features(
        load_history.build_loads(series.values[:168], series.local_starts_s, series.period_s),
        np.arange(len(series.cells)),
    )
    lengths, weights = meta_learner.predict_initial_networks(layers, features)
    mean_weights = weights.mean(axis=0)
    spread = np.sqrt(np.square(weights - mean_weights).sum(axis=1).mean())
    print(f"Window lengths: {sorted(lengths.tolist())}")
    for name, vector in (("its norm", 0), ("its distance from pooled", layers["pooled"])):
        distance = np.linalg.norm(mean_weights - vector)
        print(f"RMS distance of the weights from their mean: {spread / distance:.1%} of {name}")
    for step_count in (0, 100):
        errors = {}
        for offset in (0, None, 3, 7, 11):
            model = ReassignedDmtp(load=train_meta_learner(), steps=step_count)
            model.offset = offset
            errors[offset] = run_forecast(path, model)["nrmse_mean"].to_numpy()
        matched, averaged = errors.pop(0), errors.pop(None)
        rotated = np.mean(list(errors.values()), axis=0)
        print(
            f"{step_count} steps: the cell's proposal {matched.mean():.4f}, "
            f"the mean {format_mean(averaged - matched, '+.4f')}, "
            f"another cell's {format_mean(rotated - matched, '+.4f')}"
        )


SECTIONS: dict[str, Callable[[], None]] = {
    "held-out": measure_held_out,
    "milan": measure_milan,
    "barcelona": measure_barcelona,
    "awkward": measure_irregular_series,
    "causality": check_causality,
    "learning": measure_learning_curves,
    "proposals": measure_proposals,
    "acting": measure_forecast_control,
    "after-a-week": measure_long_warmup,
    "elsewhere": measure_other_workloads,
    "command": measure_forecast_command,
    "speed": measure_speed,
    "scale": measure_scaling,
}


def main() -> None:
    parser = create_parser(__doc__, SECTIONS)
    parser.add_argument("--plot", type=Path, help="Save the learning curves to this image file.")
    parser.add_argument("--seed", type=int, default=1)
    run_available_sections(SECTIONS, parser.parse_args(namespace=OPTIONS).sections)


if __name__ == "__main__":
    with TEMPORARY_DIRECTORY:
        main()
