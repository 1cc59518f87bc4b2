"""Starts plug-ins, and attributes their exceptions to a plug-in, a method and a period."""

from collections.abc import Iterable
from typing import Any

from edgesim.common.errors import PluginError
from edgesim.plugins.api.base import Context
from edgesim.plugins.loader import PluginSpec, describe_exception


def create_plugin_error(
    spec: PluginSpec, method_name: str, period_index: int | None, cause: BaseException
) -> PluginError:
    """Return an error that names the plug-in, `cause`, and any method and period."""
    problem = (
        str(cause) if isinstance(cause, PluginError) else f"raised {describe_exception(cause)}"
    )
    location = "" if period_index is None else f", in period {period_index}"
    name = f"{spec.name}.{method_name}" if method_name else spec.name
    return PluginError(f"{name} {problem}{location}.")


class wrap_plugin_errors:
    """A context manager that raises exceptions and `SystemExit` as a `PluginError`.

    It is a class because `contextmanager` is slower, and it is entered three times per period.
    """

    def __init__(self, spec: PluginSpec, method_name: str, period_index: int | None) -> None:
        self._call = spec, method_name, period_index

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and isinstance(error, Exception | SystemExit):
            raise create_plugin_error(*self._call, error) from error


def start_plugins(spec: PluginSpec, contexts: Iterable[Context]) -> list[Any]:
    """Create and start a new instance of the plug-in for each of `contexts`."""
    plugins = []
    with wrap_plugin_errors(spec, "start", 0):
        create_plugin = spec.create_factory()
        for context in contexts:
            plugin = create_plugin()
            plugin.context = context
            plugin.start()
            plugins.append(plugin)
    return plugins
