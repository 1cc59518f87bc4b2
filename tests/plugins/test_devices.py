"""Device selection, and results that do not depend on the machine's GPU or thread count."""

import numpy as np
import pytest
import threadpoolctl
import torch

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.plugins.api.devices import compute_reproducibly, describe_devices, resolve_device
from edgesim.plugins.loader import PluginSpec
from edgesim.predictors.backend import Backend
from edgesim.predictors.forecasters import batched_lstm, lstm_trainer, meta_learner
from edgesim.predictors.forecasters.per_cell import MinMaxScale
from tests.support.helpers import create_requests, expect_input_error, run_trace

CPU = torch.device("cpu")
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")


def run_cf(**settings):
    return run_trace(create_requests("ABACABAD" * 8), [{"use": "cf", **settings}], period="8 s")


@pytest.mark.parametrize("settings", [{}, {"device": "auto"}])
def test_available_gpu_is_unused_by_default(settings, monkeypatch):
    expected = run_cf(device="cpu").popularity_error.item()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    results = run_cf(**settings)
    assert results.popularity_error.item() == expected
    assert results.scenario["provenance"]["device"] == "cpu"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("meta", ErrorCode.UNKNOWN_NAME),
        (0, ErrorCode.UNKNOWN_NAME),
        ("cuda:99", ErrorCode.MISSING_DEPENDENCY),
    ],
)
def test_unusable_device_is_rejected(name, code):
    with expect_input_error(code, key="device"):
        resolve_device(name)


def test_deterministic_algorithms_are_enabled_only_inside_a_cuda_block():
    with compute_reproducibly(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_provenance_names_each_selected_gpu_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Model X")
    monkeypatch.setattr(
        "edgesim.plugins.api.devices.resolve_device", lambda _: torch.device("cuda:0")
    )
    specs = [PluginSpec("cf", {"device": name}) for name in ("cuda", "cuda:0", "cpu")]
    assert describe_devices(spec.device_name for spec in specs) == "cuda:0 (Model X)"


@requires_gpu
def test_cuda_run_is_reproducible():
    first, second = run_cf(device="cuda"), run_cf(device="cuda")
    assert first.popularity_error.item() == second.popularity_error.item()
    assert first.scenario["provenance"]["device"].startswith("cuda:0 (")


def test_dmtp_training_does_not_depend_on_the_thread_count():
    rng, cell_count = np.random.default_rng(0), 14
    values = rng.random((168, cell_count))
    ages, times = np.full(cell_count, 168), np.arange(169) * 3600.0
    loads = edgesim.Loads(values, np.ones(values.shape, bool), ages, times, 3600)
    samples = lstm_trainer.WindowDataset(
        loads, np.arange(cell_count), MinMaxScale.from_values(values), Backend()
    )
    initial_weights, features = (
        batched_lstm.create_random_weights(rng),
        meta_learner.compute_meta_features(loads, np.arange(cell_count)),
    )

    def propose_weights(thread_count):
        with threadpoolctl.threadpool_limits(thread_count):
            labels = meta_learner.search_window_lengths(
                samples, cell_count, initial_weights, step_count=2, learning_rate=0.01, seed=1
            )
            parameters = meta_learner.train_meta_learner(features, *labels, 1, Backend())
            assert Backend().count_threads() == thread_count
            return meta_learner.predict_initial_networks(parameters, features)[1]

    np.testing.assert_array_equal(propose_weights(7), propose_weights(1))
