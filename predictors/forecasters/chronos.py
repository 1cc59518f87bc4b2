"""The forecaster `chronos`, which uses a pretrained Chronos model."""

import contextlib
import importlib.util
import os
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, WithJsonSchema
lazy import huggingface_hub
lazy import torch
lazy from chronos import BaseChronosPipeline, Chronos2Pipeline
lazy from scipy.interpolate import make_interp_spline
lazy from scipy.special import ndtri
lazy from transformers.utils import logging as transformers_logging

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.plugins.api.devices import DeviceName, compute_reproducibly, resolve_device
from edgesim.plugins.api.settings import validate_settings

# Only these files are downloaded, so neither a pickle nor code comes from the hub.
_MODEL_FILES = ("config.json", "model.safetensors")
_BATCH_CELL_COUNT = 64
_MODEL_HINT = "Use a Chronos-2 or Chronos-Bolt model, such as amazon/chronos-2, or its directory."

type _ModelName = Annotated[
    str | os.PathLike[str],
    BeforeValidator(str),
    WithJsonSchema({"description": "a name on the Hugging Face hub, or a directory"}),
]


def _locate_model(model: str) -> Path:
    """Return the directory of `model`. A model on the hub is downloaded unless it is cached."""
    if (directory := Path(model).expanduser()).is_dir():
        return directory
    cached_paths = [huggingface_hub.try_to_load_from_cache(model, name) for name in _MODEL_FILES]
    if all(isinstance(path, str) for path in cached_paths):
        return Path(str(cached_paths[0])).parent
    return Path(huggingface_hub.snapshot_download(model, allow_patterns=list(_MODEL_FILES)))


@lru_cache(maxsize=1)
def _load_pipeline(model: str, device: torch.device) -> Any:
    try:
        directory = _locate_model(model)
        if missing_names := [name for name in _MODEL_FILES if not (directory / name).is_file()]:
            raise FileNotFoundError(f"it has no {missing_names[0]}")
        if (directory / "adapter_config.json").exists():
            raise ValueError("it has an adapter, whose weights could be a pickle")
        with contextlib.ExitStack() as stack:
            if transformers_logging.is_progress_bar_enabled():
                stack.callback(transformers_logging.enable_progress_bar)
                transformers_logging.disable_progress_bar()
            pipeline = BaseChronosPipeline.from_pretrained(
                directory, use_safetensors=True, trust_remote_code=False, device_map=device
            )
        if not hasattr(pipeline, "quantiles"):
            raise ValueError("it predicts samples instead of quantiles")
    except Exception as error:  # The hub client, transformers and safetensors share no base class.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"model {quote_value(model)} cannot be loaded: {reason}. {_MODEL_HINT}",
            ErrorCode.UNREADABLE_FILE,
            key="model",
        ) from None
    return pipeline


class Chronos(edgesim.Forecaster):
    """A pretrained transformer, which is not fitted. It needs the extra `chronos`.

    The forecast is the model's median. A bound outside the model's quantiles is extrapolated as
    for a normal distribution.

    Args:
        model: A Chronos-2 or Chronos-Bolt model: its name on the Hugging Face hub, or a directory
            with `config.json` and `model.safetensors`.
        window: The number of latest loads that the model reads.
        device: The torch device.
    """

    _forecasts_cells_jointly = False  # Whether Chronos-2 attends across the cells of a batch.

    @validate_settings
    def __init__(
        self,
        model: _ModelName = "amazon/chronos-2",
        window: Annotated[int, Field(ge=1, le=8192)] = 2048,
        device: DeviceName = "cpu",
    ) -> None:
        if not importlib.util.find_spec("chronos"):
            raise InputError(
                "Chronos models require chronos-forecasting. Run: pip install '.[chronos]'",
                ErrorCode.MISSING_DEPENDENCY,
            )
        self.model, self.window, self.device = str(model), window, resolve_device(device)

    def start(self) -> None:
        self._pipeline = _load_pipeline(self.model, self.device)
        self._next_quantiles: tuple[edgesim.Loads, Array] | None = None

    def _predict_quantiles(self, past: edgesim.Loads, step_count: int) -> Array:
        """Return the model's quantiles × steps × cells. Imputed loads are passed as missing."""
        loads = np.where(past.observed[-self.window :], past.values[-self.window :], np.nan)
        quantiles = np.full((len(self._pipeline.quantiles), step_count, past.cells), np.nan)
        minimum, maximum = np.fmin.reduce(loads), np.fmax.reduce(loads)
        quantiles[:] = past.values[-1]  # It remains for a constant cell, or one without loads.
        cells = np.flatnonzero(maximum > minimum)
        is_joint = self._forecasts_cells_jointly and isinstance(self._pipeline, Chronos2Pipeline)
        options = {"cross_learning": True} if is_joint else {}
        # The warning is about horizons that the model covers in several passes.
        with compute_reproducibly(self.device), warnings.catch_warnings(action="ignore"):
            for first_index in range(0, len(cells), _BATCH_CELL_COUNT):
                batch = cells[first_index : first_index + _BATCH_CELL_COUNT]
                offset, span = minimum[batch], maximum[batch] - minimum[batch]
                inputs = torch.tensor(((loads[:, batch] - offset) / span).T, dtype=torch.float32)
                outputs = self._pipeline.predict(
                    list(inputs), prediction_length=step_count, **options
                )
                scaled = torch.stack(list(outputs)).reshape(len(batch), -1, step_count).numpy()
                quantiles[..., batch] = scaled.transpose(1, 2, 0) * span + offset
        return np.sort(quantiles, axis=0)

    def _interpolate_forecast(self, quantiles: Array, level: float) -> Array:
        """Return the median and the bounds of coverage `level`, on the first axis."""
        scores = ndtri(self._pipeline.quantiles)
        spline = make_interp_spline(scores, quantiles - quantiles[0], k=1, check_finite=False)
        return np.asarray(quantiles[0] + spline(ndtri([0.5, (1 - level) / 2, (1 + level) / 2])))

    def _predict_next_step(self, past: edgesim.Loads, level: float) -> Array:
        if not self._next_quantiles or self._next_quantiles[0] is not past:
            self._next_quantiles = past, self._predict_quantiles(past, 1)
        return self._interpolate_forecast(self._next_quantiles[1], level)[:, 0]

    def predict(self, past: edgesim.Loads) -> Array:
        return np.asarray(self._predict_next_step(past, 0)[0])

    def predict_interval(self, past: edgesim.Loads, level: float) -> Array:
        return self._predict_next_step(past, level)[1:]

    def predict_horizon(self, past: edgesim.Loads, times: Array, level: float) -> Array:
        return self._interpolate_forecast(self._predict_quantiles(past, len(times)), level)
