import gc
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from edgesim.experiment.execution.tasks import limit_to_one_thread

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Fewer collections traverse the imported libraries. Hypothesis warns after `gc.freeze`.
gc.set_threshold(50_000)

DATA_DIRECTORY = Path(
    os.environ.get("EDGESIM_DATA") or Path(__file__).parents[2] / "shared/data"
).absolute()


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Give each test its own working directory and import path."""
    monkeypatch.chdir(tmp_path)
    # Otherwise a slow command would start workers, in this process or in a subprocess.
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    monkeypatch.setenv("PYTHON_CPU_COUNT", "1")
    monkeypatch.delenv("EDGESIM_DATA", raising=False)
    monkeypatch.setenv("EDGESIM_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def no_preloaded_modules(monkeypatch):
    """Otherwise each worker process would import torch, because other tests have imported it."""
    target = "edgesim.experiment.execution.process_pool._PRELOADED_MODULE_PATTERN"
    monkeypatch.setattr(target, re.compile("os"))


@pytest.fixture
def single_thread():
    """On small arrays, the threads of torch and OpenBLAS only add overhead."""
    with limit_to_one_thread():
        yield


@pytest.fixture
def public_data():
    """A function that returns the path of a public data file, or skips the test."""

    def find_data_file(name):
        if not (DATA_DIRECTORY / name).exists():
            pytest.skip(f"{name} is not in the directory EDGESIM_DATA")
        return DATA_DIRECTORY / name

    return find_data_file


@pytest.fixture
def short_autoencoder_training(monkeypatch):
    """Shorten the first fit of `deepcachnet`, for tests that do not depend on its accuracy."""
    monkeypatch.setattr("edgesim.predictors.deepcachnet._INITIAL_STEPS", 12)


@pytest.fixture
def short_resident_columns(monkeypatch):
    """Move even a short trace's columns to temporary files, and process them in many chunks."""
    monkeypatch.setattr("edgesim.common.columns.MAX_RESIDENT_ROWS", 100)
    monkeypatch.setattr("edgesim.common.columns.CHUNK_ROWS", 37)
