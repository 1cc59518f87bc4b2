import errno
import io
import os
import pickle
import subprocess
import sys

import filelock
import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from edgesim.common import compilation
from edgesim.common.background_compilation import ExpectedCall, compile_received_calls
from edgesim.common.compilation import compile_cached
from edgesim.common.jit import inline, outline
from edgesim.kernel.link_meters import Meters
from tests.support.helpers import write_file

SCRIPT = """
import edgesim, edgesim.geography.compiled, edgesim.kernel.engine, edgesim.predictors.auto.predictor
from edgesim.kernel.jit import entry_point
print(entry_point(lambda x: x + 1)(41))
"""


def add_one(value):
    return value + 1


def test_code_compiles_without_a_writable_cache_directory():
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(write_file("file", "") / "cache"),
    }
    command = [sys.executable, write_file("script.py", SCRIPT)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "42\n")
    assert result.stderr.count("Set NUMBA_CACHE_DIR") == 1


def test_full_cache_disk_is_not_an_error(monkeypatch, tmp_path):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail_write)
    assert compile_cached(add_one)(41) == 42


def test_changed_source_hash_invalidates_the_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    hit_counts = []
    for source_hash in ("a", "a", "b"):
        function = compile_cached(add_one, source_hash)
        assert function(41) == 42
        hit_counts.append(function.stats.cache_hits.total())
    assert hit_counts == [0, 1, 0]


def test_entry_point_outside_the_kernel_is_recompiled_after_an_edit():
    template = "from edgesim.kernel.jit import entry_point\nV = {}\nprint(entry_point(lambda: V)())"
    for value in ("1", "2"):
        command = [sys.executable, write_file("script.py", template.format(value))]
        assert subprocess.check_output(command, text=True).strip() == value


@inline
def copy_last_element(meters):
    meters.links[0] = meters.heaps[-1, -1]


@outline
def double_links(meters):
    copy_last_element(meters)
    for index in range(len(meters.links)):
        meters.links[index] *= 2


def test_callees_read_and_write_the_arrays_of_a_kernel_tuple():
    entry = numba.njit(lambda meters: double_links(meters), _nrt=False)
    for row_count in (1, 3):
        meters = Meters(np.zeros(0), np.ones(2, int), np.arange(4 * row_count).reshape(-1, 4))
        entry(meters)
        assert meters.links.tolist() == [2 * (4 * row_count - 1), 2]
    assert not isinstance(numba.typeof(meters), numba.types.BaseTuple)


def test_compilation_waits_for_the_lock_of_another_process(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compilation, "lock_timeout_s", 0)
    function = compile_cached(add_one, str(tmp_path))
    with function.open_cache().lock_signature((numba.int64,)), pytest.raises(filelock.Timeout):
        function(41)
    assert function(41) == 42


def test_helper_compiles_the_calls_that_it_receives_into_the_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compilation, "lock_timeout_s", -1)  # The helper changes it.
    monkeypatch.setitem(globals(), "cached_add_one", compile_cached(add_one, str(tmp_path)))
    signature = (numba.int64,)
    calls = [ExpectedCall(__name__, "cached_add_one", signature)]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pickle.dumps(calls))))
    assert compilation.is_missing_from_cache(compile_cached(add_one, str(tmp_path)), signature)
    compile_received_calls()
    assert not compilation.is_missing_from_cache(compile_cached(add_one, str(tmp_path)), signature)
