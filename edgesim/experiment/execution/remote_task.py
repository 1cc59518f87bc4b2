"""The worker side of running a task on a machine that shares no file system with the client.

The task's input files are written under a temporary directory that mirrors the client's directory
tree, and the paths in the task are rewritten to point there.
"""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from edgesim.common.errors import ErrorCode, InputError
lazy from edgesim.common.storage.locks import create_temporary_directory

# Lazy, because the scheduler imports this module too and needs none of these.
lazy from edgesim.experiment.execution import serialization, software, tasks

if TYPE_CHECKING:
    from edgesim.experiment.execution.tasks import AnyResult
    from edgesim.plugins.loader import PluginSpec

_TASK_LOCK = threading.Lock()  # The working directory and `sys.path` are process-wide.


class RemoteTask(NamedTuple):
    """A serialized task, and the keys of the attachments that are sent with it."""

    payload: bytes
    array_ids: list[int]  # The first attachments are these arrays.
    file_paths: list[str]  # The remaining attachments are the contents of these files.
    working_directory: str  # On the client.


def get_version() -> str:
    return software.hash_source_code()


def validate_version(client_version: str) -> None:
    if get_version() != client_version:
        raise InputError("its source code differs from the client's", ErrorCode.UNSUPPORTED_VERSION)


def _replace_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    if type(value) is dict:
        return {key: _replace_strings(member, replacements) for key, member in value.items()}
    if type(value) is list:
        return [_replace_strings(member, replacements) for member in value]
    return replacements.get(value, value) if isinstance(value, str) else value


@contextlib.contextmanager
def _preserve_import_path() -> Iterator[None]:
    original_path = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = original_path


def run_remote_task(request: RemoteTask, *attachments: Any) -> tuple[AnyResult, bytes | None]:
    """Return the task's result, and the contents of the model file if the task saved one."""
    with _TASK_LOCK, create_temporary_directory(Path(tempfile.gettempdir())) as directory:
        root = os.path.realpath(directory)

        def map_path(client_path: str) -> Path:
            return Path(root, *PurePath(client_path).parts[1:])

        # For plug-in settings that hold the absolute path of a file or of its directory.
        local_paths: dict[str, str] = {}
        file_contents = attachments[len(request.array_ids) :]
        for path, contents in zip(request.file_paths, file_contents, strict=True):
            map_path(path).parent.mkdir(parents=True, exist_ok=True)
            map_path(path).write_bytes(contents)
            local_paths |= {each: str(map_path(each)) for each in (path, os.path.dirname(path))}
        working_directory = map_path(request.working_directory)
        working_directory.mkdir(parents=True, exist_ok=True)

        def localize_settings(spec: PluginSpec) -> PluginSpec:
            return replace(spec, settings=_replace_strings(dict(spec.settings), local_paths))

        arrays = dict(zip(request.array_ids, attachments, strict=False))
        task: tasks.AnyTask = serialization.deserialize(request.payload, arrays, map_path)
        task = task.map_plugin_specs(localize_settings)
        with (
            contextlib.chdir(working_directory),
            _preserve_import_path(),
            tasks.limit_to_one_thread(),
        ):
            result = task.run()
        model = (
            task.model_save_path.read_bytes()
            if task.model_save_path and result.status == "ok" and task.model_save_path.exists()
            else None
        )
    return replace(result, message=result.message.replace(root, "")), model
