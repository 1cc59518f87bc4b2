"""Compiles functions that this process will soon call into the disk cache, on another core.

The helper process skips each function that another process is compiling. This process waits for
one that the helper is compiling.
"""

import atexit
import contextlib
import importlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

lazy import filelock

from edgesim.common import compilation
from edgesim.common.deferred_calls import resolve_address


class ExpectedCall(NamedTuple):
    """A top-level function that is either cached or deferred, and its arguments' Numba types."""

    module: str
    name: str
    argument_types: tuple[Any, ...]
    is_deferred: bool = False

    def compile_function(self) -> None:
        if self.is_deferred:
            resolve_address(f"{self.module}.{self.name}", self.argument_types)
        else:
            getattr(importlib.import_module(self.module), self.name).compile(self.argument_types)


def start_helper(module: str, list_calls: Callable[[], Sequence[ExpectedCall]]) -> None:
    """Compile the calls in order, in a process that imports `module` and ends with this one.

    It has no effect with one CPU, or in a worker process, whose peers occupy the other CPUs.
    """
    if (os.process_cpu_count() or 1) < 2 or multiprocessing.parent_process():
        return
    program = f"import {module}, {__name__} as helper; helper.compile_received_calls()"
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:  # It is only a speed-up.
        pickle.dump(list_calls(), file)
        file.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(process.wait)
        atexit.register(process.kill)  # Handlers run in reverse order.


def compile_received_calls() -> None:
    """Run the helper process."""
    compilation.lock_timeout_s = 0
    for call in pickle.load(sys.stdin.buffer):  # noqa: S301
        with contextlib.suppress(filelock.Timeout):
            call.compile_function()
