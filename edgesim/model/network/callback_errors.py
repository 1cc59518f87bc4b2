"""Carries the exceptions of plug-ins past the kernel, through which they cannot propagate."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgesim.kernel.policies import callback
from edgesim.kernel.store import Store
from edgesim.plugins.lifecycle import create_plugin_error
from edgesim.plugins.loader import PluginSpec


class CallbackErrors:
    """The failure of a callback of `store`. `period_ns` is used only to locate it in messages."""

    def __init__(self, store: Store, period_ns: int | None) -> None:
        self._period_ns, self._clock_ns = period_ns, callback.get_clock(store)
        self._error: BaseException | None = None

    def record_error(
        self, error: BaseException, plugin_spec: PluginSpec | None, method_name: str
    ) -> None:
        """Keep `error`, as one of the plug-in `plugin_spec` unless that is None."""
        self._error = error
        if plugin_spec and isinstance(error, Exception | SystemExit):
            period_index = self._clock_ns[0] // self._period_ns if self._period_ns else None
            self._error = create_plugin_error(plugin_spec, method_name, period_index, error)
            self._error.__cause__ = error

    @contextmanager
    def reraise_plugin_errors(self) -> Iterator[None]:
        """Replace the kernel's `CallbackError` with the exception that a plug-in raised."""
        try:
            yield
        except callback.CallbackError:
            # Only an interrupt on entry to a callback escapes its handler.
            error = self._error or KeyboardInterrupt()
            raise error from error.__cause__
