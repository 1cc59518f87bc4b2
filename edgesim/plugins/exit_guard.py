"""Keeps a plug-in's `sys.exit` or `os._exit` from ending a command as if it had succeeded."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NoReturn

from edgesim.common.errors import ErrorCode, InputError
from edgesim.plugins.loader import describe_exception

_exit_process = os._exit
_guarded_pid: ContextVar[int | None] = ContextVar("guarded_pid", default=None)
_active_guards: list[int] = []  # A process id for each `guard_exit` block, in any thread.


def _raise_system_exit(status: int) -> NoReturn:
    if _guarded_pid.get() == os.getpid():
        raise SystemExit(f"os._exit({status})")
    # Another thread cannot fail the run, but must not report success. A forked child may.
    _exit_process(status or int(os.getpid() in _active_guards))


@contextlib.contextmanager
def guard_exit() -> Iterator[None]:
    """Make `os._exit` raise `SystemExit`, which fails the plug-in's run like any exception.

    A `SystemExit` that is raised outside a run becomes an `InputError`.
    """
    _active_guards.append(os.getpid())
    os._exit = _raise_system_exit
    try:
        with _guarded_pid.set(os.getpid()):
            yield
    except SystemExit as error:
        raise InputError(
            f"A plug-in tried to end the process: {describe_exception(error)}.",
            ErrorCode.INVALID_PLUGIN,
        ) from error
    finally:
        _active_guards.pop()
        if not _active_guards:
            os._exit = _exit_process
