"""The forecasters `chronos` and `ensemble`."""

import importlib.util

import numpy as np
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.forecasting.forecaster_specs import resolve_forecaster
from tests.support.load_series import make_daily_loads

TINY_MODEL = "amazon/chronos-bolt-tiny"
needs_chronos = pytest.mark.skipif(
    not importlib.util.find_spec("chronos"), reason="The extra chronos is not installed."
)


@needs_chronos
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
@pytest.mark.usefixtures("single_thread")
def test_pretrained_model_forecasts_like_its_pipeline():
    hub = pytest.importorskip("huggingface_hub")
    try:
        directory = hub.snapshot_download(
            TINY_MODEL, allow_patterns=["config.json", "*.safetensors"]
        )
    except Exception as error:
        pytest.skip(f"{TINY_MODEL} cannot be downloaded: {error}")
    torch, chronos = pytest.importorskip("torch"), pytest.importorskip("chronos")
    loads = make_daily_loads(days=7.125).assign(constant=3.0)
    models = [
        {"use": "chronos", "name": "chronos", "model": TINY_MODEL},
        {"use": "ensemble", "name": "ensemble", "model": directory},
        "auto",
    ]
    future = edgesim.forecast(loads, models, horizon="1 d", level=0.8).future
    of_chronos, of_ensemble, of_auto = (
        future[["low", "predicted", "high"]].to_numpy().reshape(3, 3, 24, 3)
    )
    expected, _ = chronos.BaseChronosPipeline.from_pretrained(directory).predict_quantiles(
        torch.tensor(loads[["a", "b"]].to_numpy().T), 24, [0.1, 0.5, 0.9]
    )
    np.testing.assert_allclose(of_chronos[:2], expected, rtol=1e-4)
    assert (of_chronos[2] == 3).all()
    np.testing.assert_allclose(of_ensemble, (2 * of_chronos + of_auto) / 3)

    steps = edgesim.forecast(loads, models[1], level=0.99).predictions.query("cell != 'constant'")
    assert steps["actual"].between(steps["low"], steps["high"]).tolist() == [True] * 6


@needs_chronos
def test_directory_without_safetensors_is_rejected(tmp_path):
    for name in ("config.json", "pytorch_model.bin"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(edgesim.InputError, match=r"model\.safetensors") as error:
        edgesim.forecast(make_daily_loads(), {"use": "chronos", "model": tmp_path})
    assert error.value.code == ErrorCode.UNREADABLE_FILE


@needs_chronos
def test_model_directory_is_relative_to_the_scenario(tmp_path):
    (directory := tmp_path / "study" / "weights").mkdir(parents=True)
    name, spec = resolve_forecaster({"use": "chronos", "model": "weights"}, [directory.parent])
    assert (name, spec.settings["model"]) == ("chronos(model=weights)", str(directory))
    _, spec = resolve_forecaster({"use": "chronos", "model": TINY_MODEL}, [directory.parent])
    assert spec.settings["model"] == TINY_MODEL


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _name: None)
    with pytest.raises(edgesim.InputError) as error:
        edgesim.forecast(make_daily_loads(), "chronos")
    assert error.value.code == ErrorCode.MISSING_DEPENDENCY
