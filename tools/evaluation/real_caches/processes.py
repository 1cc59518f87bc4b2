"""Private directories, ports and unprivileged processes for the cache servers."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tools.evaluation.real_caches.client import LOOPBACK, TIMEOUT_S

_STOP_TIMEOUT_S = 5
_POLL_INTERVAL_S = 0.004


def find_program(name: str) -> str | None:
    """Return the path of `name`. Debian installs servers outside an ordinary user's `PATH`."""
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class ServerEnvironment(ExitStack):
    """A temporary `directory` and a loopback `port`. On exit, it stops the processes it started.

    If the caller is root, the processes run as `nobody`.
    """

    def __enter__(self) -> ServerEnvironment:
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="edgesim-")))
        self.access_log = self.directory / "access.log"
        self._output_path = self.directory / "output.log"
        self._processes: list[subprocess.Popen[bytes]] = []
        self._credentials: dict[str, Any] = {}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.directory, user.pw_uid, user.pw_gid)
            self._credentials = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = self.bind_socket().getsockname()[1]
        return self

    def bind_socket(self) -> socket.socket:
        """Reserve a free port. Until the socket listens, a server can bind the same port."""
        reservation = self.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((LOOPBACK, 0))
        return reservation

    def write_file(self, name: str, text: str) -> Path:
        """Write a file that the server can read under any umask, and return its path."""
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o644)
        return path

    def start_process(self, program: str, *arguments: object) -> None:
        """Start `program` in its own process group."""
        with self._output_path.open("ab") as output:
            process = subprocess.Popen(
                [find_program(program) or program, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.directory,
                process_group=0,
                **self._credentials,
            )
        self._processes.append(process)
        self.callback(_stop_process_group, process)

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        """Poll `condition`. Raise with the servers' output on a timeout or if a process exits."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            has_exited = any(process.poll() is not None for process in self._processes)
            if has_exited or time.monotonic() > deadline_s:
                cause = "A process exited" if has_exited else f"{TIMEOUT_S} s elapsed"
                output = self._output_path.read_text(errors="replace")[-2000:]
                raise RuntimeError(f"{cause} while waiting for {description}:\n{output}")
            time.sleep(_POLL_INTERVAL_S)

    def wait_for_port(self) -> None:
        """Wait until the server accepts connections on `port`."""

        def is_listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, self.port)) == 0

        self.wait_until(is_listening, f"a listener on port {self.port}")

    def get_log_size(self) -> int:
        """Return the size of `access_log` in bytes, or 0 if it does not exist yet."""
        return self.access_log.stat().st_size if self.access_log.exists() else 0


def _stop_process_group(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_TIMEOUT_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
