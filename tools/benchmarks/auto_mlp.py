"""Compare the CPU time of the network of the predictor `auto` with the same network in torch.

Run `python -m tools.benchmarks.auto_mlp`. Both use one thread.
"""

import itertools
import time
from collections.abc import Callable

import numba
import numpy as np
import torch

from edgesim.common.arrays import Array
from edgesim.predictors.auto import mlp
from tools.evaluation.harness import print_table

WIDTHS = 48, 32, 32, 16
_SCORED_ROW_COUNT, _CALL_COUNT = 16, 2000


@numba.njit  # type: ignore[untyped-decorator]
def run_network(networks: Array, row_count: int, should_train: bool, call_count: int) -> None:
    """Compute the outputs for the network's `inputs`, and optionally step along its `gradients`."""
    for _ in range(call_count):
        mlp.compute_outputs(networks[0], mlp.TRAINED, row_count)
        if should_train:
            mlp.backpropagate(networks[0], 0, networks[0].widths[0])
            mlp.apply_adam_step(networks[0])


def convert_to_torch(networks: Array) -> torch.nn.Sequential:
    """Return a copy of the trained network, without the standardisation of its inputs."""
    layers: list[torch.nn.Module] = []
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(networks["widths"][0].tolist())):
        weights = torch.tensor(networks["parameters"][0, mlp.TRAINED, layer, :, :fan_out])
        linear = torch.nn.Linear(fan_in, fan_out)
        linear.load_state_dict({"weight": weights[:fan_in].T, "bias": weights[mlp.BIAS_ROW]})
        layers += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


def _measure_us(run_calls: Callable[[], object]) -> float:
    run_calls()
    start_s = time.thread_time()
    run_calls()
    return (time.thread_time() - start_s) / _CALL_COUNT * 1e6


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    networks = mlp.create_network(WIDTHS, 0.05, rng)
    for name in ("inputs", "gradients"):
        networks[name] = rng.normal(size=networks[name].shape)
    model = convert_to_torch(networks)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    inputs, gradient = (torch.randn(mlp.BATCH_SIZE, WIDTHS[index]) for index in (0, -1))

    @torch.inference_mode()
    def score_in_torch() -> None:
        for _ in range(_CALL_COUNT):
            model(inputs[:_SCORED_ROW_COUNT])

    def train_in_torch() -> None:
        for _ in range(_CALL_COUNT):
            optimiser.zero_grad()
            model(inputs).backward(gradient)
            optimiser.step()

    rows = []
    for label, row_count, run_torch in (
        ("Score", _SCORED_ROW_COUNT, score_in_torch),
        ("Train", mlp.BATCH_SIZE, train_in_torch),
    ):
        arguments = networks, row_count, label == "Train", _CALL_COUNT
        times_us = _measure_us(lambda a=arguments: run_network(*a)), _measure_us(run_torch)  # type: ignore[misc]
        rows.append([f"{label} {row_count} rows", *(f"{time_us:.1f}" for time_us in times_us)])
    print_table(["µs per call", "Numba", "torch"], *rows)


if __name__ == "__main__":
    main()
