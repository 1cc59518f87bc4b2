"""Both LSTM implementations against `torch.nn.LSTM`, its training, and DMTP's meta-learner."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim.adam import adam

from edgesim.predictors.backend import Backend, TorchBackend
from edgesim.predictors.forecasters import batched_lstm, lstm_trainer, meta_learner
from edgesim.predictors.forecasters.adam import ScheduledAdam
from edgesim.predictors.forecasters.batched_lstm import BatchedLstm, create_random_weights
from edgesim.predictors.forecasters.compiled_lstm import CompiledLstm
from edgesim.predictors.forecasters.lstm_trainer import WindowDataset, train_networks
from edgesim.predictors.forecasters.per_cell import MinMaxScale
from tests.support.load_series import MONDAY, make_daily_loads, to_loads
from tools.evaluation.reference_lstm import TorchLstm

pytestmark = pytest.mark.usefixtures("single_thread")

CPU, TORCH = Backend(), TorchBackend(torch.device("cpu"))


def build_dataset(frame, backend=CPU):
    loads = to_loads(frame)
    return WindowDataset(
        loads, np.arange(loads.cells), MinMaxScale.from_values(loads.values), backend
    )


@pytest.mark.parametrize("window_count", [1, 7, 37])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_outputs_and_gradients_match_torch_for_mixed_window_lengths(is_compiled, window_count):
    rng, lengths = np.random.default_rng(0), np.array([24, 3, 11, 1, 23])
    weights = torch.tensor(rng.normal(0, 0.6, (5, 428)))
    weights[2, ::9] *= 200  # Saturates gates.
    inputs = torch.tensor(rng.normal(size=(5, window_count, 25, 3)))
    targets = torch.tensor(rng.random((5, window_count)))
    lstm = CompiledLstm(lengths) if is_compiled else BatchedLstm(lengths, window_count, weights)
    # The compiled loop computes in float32, and the saturating weights amplify its tanh error.
    tolerances = {"rtol": 1e-3, "atol": 1e-5} if is_compiled else {"rtol": 1e-9, "atol": 1e-12}
    arguments = [part.numpy() if is_compiled else part for part in (weights, inputs, targets)]
    lstm.compute_gradients(*(part + 1 for part in arguments))  # Must leave no state behind.
    outputs = torch.as_tensor(lstm.forward(*arguments[:2])).double()
    gradients = torch.as_tensor(lstm.compute_gradients(*arguments)).double()
    for index, length in enumerate(lengths):
        reference = TorchLstm(weights[index])
        expected = reference(inputs[index, :, 24 - length : 24])
        (expected - targets[index]).square().mean().backward()
        torch.testing.assert_close(outputs[index], expected.detach(), **tolerances)
        torch.testing.assert_close(gradients[index], reference.get_gradient(), **tolerances)
    assert batched_lstm.WEIGHT_COUNT == 180 + 220 + 28


def test_training_is_independent_of_the_batch(monkeypatch):
    dataset = build_dataset(make_daily_loads(7, "abc"))
    initial = create_random_weights(np.random.default_rng(0))

    def train_cells(cells, lengths):
        jobs = dataset.create_jobs(np.array(cells), np.array(lengths))
        return train_networks(dataset, jobs, np.tile(initial, (len(cells), 1)), 8, 0.01, seed=1)

    batched = train_cells([0, 1, 2, 1], [24, 5, 12, 20])
    assert abs(batched[1] - initial).max() > 0.01
    np.testing.assert_allclose(train_cells([1], [5])[0], batched[1], atol=1e-4)
    monkeypatch.setattr(batched_lstm, "_CPU_BATCH_LIMIT", 3000)
    np.testing.assert_allclose(train_cells([0, 1, 2, 1], [24, 5, 12, 20]), batched, atol=1e-4)


def test_optimiser_matches_torch_adam():
    gradients, actual = np.random.default_rng(0).normal(size=(20, 3)) * [1, 1e-8, 0], np.ones(3)
    expected, optimiser = torch.tensor(actual), ScheduledAdam(actual, 0.1, 20)
    state = [torch.zeros_like(expected)], [torch.zeros_like(expected)], [], [torch.tensor(0.0)]
    options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
    rates = 0.1 * np.interp(np.arange(20) + 0.5, [0, 2, 10, 20], [0, 1, 1, 0])
    for gradient, rate in zip(gradients, rates, strict=True):
        optimiser.apply_gradients(gradient)
        adam(
            [expected],
            [torch.tensor(gradient)],
            *state,
            lr=rate,
            amsgrad=False,
            maximize=False,
            **options,
        )
    np.testing.assert_allclose(actual, expected)


def test_code_for_a_gpu_gives_the_results_of_the_compiled_code(monkeypatch):
    monkeypatch.setattr(meta_learner, "_MIN_STEPS", 2)
    monkeypatch.setattr(batched_lstm, "_MIN_UNPADDED_BATCH", 3000)
    frame, results = make_daily_loads(7, "ab"), []
    loads, cells = to_loads(frame), np.arange(2)
    for backend in (CPU, TORCH):
        dataset = build_dataset(frame, backend)
        dataset.zero_weekdays(np.array([False, True]))
        weights = create_random_weights(np.random.default_rng(0))
        weights = lstm_trainer.train_pooled_network(dataset, weights, 3, seed=1)
        labels = meta_learner.search_window_lengths(dataset, 2, weights, 2, 0.01, seed=1)
        features = meta_learner.compute_meta_features(loads, cells)
        parameters = meta_learner.train_meta_learner(features, *labels, 1, backend)
        _, weights = meta_learner.predict_initial_networks(parameters, features)
        scale = MinMaxScale.from_values(loads.values)
        results.append(lstm_trainer.predict_loads(loads, cells, scale, labels[0], weights, backend))
    np.testing.assert_allclose(*results, rtol=1e-3)


def test_imputed_load_is_not_a_target():
    frame = make_daily_loads(7, "ab")
    frame.iloc[[30, 100], 1] = np.nan
    dataset = build_dataset(frame)
    jobs = dataset.create_jobs(np.array([0, 1]), np.array([12, 24]))
    assert jobs.target_counts.tolist() == [156, 142]
    assert not {168 + 30, 168 + 100} & set(dataset.targets.tolist())


@pytest.mark.parametrize(
    ("spread", "expected_hours"), [(True, {12, 51, 90, 129}), (False, {164, 165, 166, 167})]
)
def test_training_with_limited_targets_reads_only_those(spread, expected_hours, monkeypatch):
    dataset, hours = build_dataset(make_daily_loads(7, "a")), set()
    gather_windows = dataset.gather_windows

    def record_targets(target_indices, length):
        hours.update(dataset.targets[target_indices].flatten().tolist())
        return gather_windows(target_indices, length)

    monkeypatch.setattr(dataset, "gather_windows", record_targets)
    jobs = dataset.create_jobs(np.array([0]), np.array([12])).limit_targets(4, spread=spread)
    train_networks(dataset, jobs, np.zeros((1, 428)), 3, 0.01, seed=1)
    assert hours == expected_hours


@pytest.mark.parametrize("hours_after_monday", [0, 61])
def test_meta_features_equal_the_fft_of_a_week_from_monday(hours_after_monday):
    week = np.random.default_rng(0).random(168)
    frame = make_daily_loads(7, "a", MONDAY + pd.Timedelta(hours=hours_after_monday))
    frame["a"] = 5 + 9 * np.roll(week, -hours_after_monday)
    expected = np.fft.fft((week - week.min()) / np.ptp(week))[[1, 7, 14, 21, 28]] / 168
    actual = meta_learner.compute_meta_features(to_loads(frame), np.array([0]))
    np.testing.assert_allclose(actual[0], [*expected.real, *expected.imag], atol=1e-12)


def test_search_selects_the_length_with_the_lowest_validation_error():
    dataset = build_dataset(make_daily_loads(7, "ab"))
    weights = 3 * create_random_weights(np.random.default_rng(1))
    lengths, _ = meta_learner.search_window_lengths(dataset, 2, weights, 0, 0.01, seed=1)
    reference = TorchLstm(torch.tensor(weights))
    for cell, features in enumerate(torch.tensor(dataset.features).view(2, 168, 3)):
        targets = features[-15:, 0] * lstm_trainer.OUTPUT_GAIN / lstm_trainer.INPUT_GAIN
        errors = {}
        for length in range(3, 25):
            ends = range(168 - 15, 168)  # A tenth of the 144 windows of 24 steps.
            outputs = reference(torch.stack([features[end - length : end] for end in ends]))
            errors[length] = float((outputs.detach() - targets).square().mean())
        assert errors[lengths[cell]] == pytest.approx(min(errors.values()), rel=1e-5)
        assert max(errors.values()) > 1.001 * min(errors.values())


def test_meta_learner_gradients_match_autograd():
    rng = np.random.default_rng(0)
    parameters = {
        name: rng.normal(0, 0.1, shape) for name, shape in meta_learner.PARAMETER_SHAPES.items()
    }
    features, labels = rng.normal(size=(4, 10)), rng.normal(size=(4, 429))
    tensors = [torch.tensor(values, requires_grad=True) for values in parameters.values()]
    outputs = torch.tensor(features) @ tensors[0] + tensors[1]
    for weight, bias in zip(tensors[2::2], tensors[3::2], strict=True):
        outputs = outputs.relu() @ weight + bias
    torch.nn.functional.mse_loss(outputs, torch.tensor(labels)).backward()
    gradients = meta_learner.compute_mlp_gradients(parameters, features, labels)
    for name, tensor in zip(parameters, tensors, strict=True):
        np.testing.assert_allclose(gradients[name], tensor.grad, atol=1e-12)


def test_meta_learner_separates_two_groups_of_cells():
    features = np.repeat([np.full(10, 0.1), np.full(10, -0.1)], 5, axis=0)
    weights = np.repeat([np.linspace(-0.2, 0.2, 428), np.linspace(0.2, 0, 428)], 5, axis=0)
    parameters = meta_learner.train_meta_learner(features, np.repeat([5, 20], 5), weights, 1, CPU)
    lengths, actual = meta_learner.predict_initial_networks(parameters, features[[0, -1]])
    assert [parameters[f"{layer}.weight"].shape[1] for layer in range(4)] == [300, 300, 400, 429]
    assert lengths.tolist() == [5, 20]
    np.testing.assert_allclose(actual, weights[[0, -1]], atol=0.02)
