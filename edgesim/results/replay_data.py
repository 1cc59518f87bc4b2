"""The table of a trace replay."""

from functools import cached_property

from edgesim.common.diagnostics import Diagnostic
from edgesim.experiment.trace_replay.replay_trace import ReplayTrace
from edgesim.results.result_frame import ResultFrame


class ReplayData(ResultFrame):
    """A DataFrame with a row per policy and capacity."""

    _metadata = ["_trace"]  # noqa: RUF012
    _trace: ReplayTrace

    @cached_property
    def statistics(self) -> dict[str, float]:
        """Properties of the trace, such as its item count, Zipf exponent and maximum hit ratio."""
        return self._trace.compute_statistics()

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:  # type: ignore[override]
        """The non-fatal conditions, such as skipped rows, each with a code."""
        return [*self._trace.diagnostics, *self._trace.compute_further_diagnostics()]

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        """The messages of `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    @property
    def problems(self) -> list[str]:
        """The error message of each policy that failed."""
        return [message for message in self["message"].unique() if message]
