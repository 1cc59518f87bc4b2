"""A link's rate, delay and background traffic."""

from dataclasses import dataclass, field, replace
from typing import Any

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.bandwidth_traces import BandwidthTraceConfig
from edgesim.config.network import BackgroundLoad
lazy from edgesim.readers.bandwidth_traces import BandwidthTrace, read_bandwidth_trace
lazy from edgesim.readers.tables.reader import hash_inputs

_NO_BACKGROUND = BackgroundLoad()


type _Trace = BandwidthTrace  # An alias, so that `dataclass` does not import it.


@dataclass(frozen=True)
class LinkConfig:
    rate_bps: float
    delay_ns: int
    background: BackgroundLoad = _NO_BACKGROUND
    trace: _Trace | None = None  # If set, `rate_bps` is its mean.

    def __post_init__(self) -> None:
        if not self.available_rate_bps > 0:
            raise InputError(
                f"the background traffic of {self.background} saturates the rate of "
                f"{units.format_bit_rate(self.rate_bps)}. Lower it, or raise the rate.",
                ErrorCode.CONFLICTING_SETTINGS,
            )

    @property
    def available_rate_bps(self) -> float:
        """The rate minus the background traffic.

        Under processor sharing, Poisson background traffic would give the same mean delay.
        """
        return self.subtract_background(self.rate_bps)

    def subtract_background[Rate: (float, Array)](self, rate_bps: Rate) -> Rate:
        return rate_bps * (1 - self.background.share) - self.background.bits_per_second


@dataclass
class LinkBuilder:
    """Converts the settings of links, and reads each of their traces once.

    Attributes:
        diagnostics: Receives the notes on how the traces were read.
        inputs: The SHA-256 of each trace, by file.
    """

    diagnostics: list[Diagnostic]
    inputs: dict[str, str] = field(default_factory=dict)
    _traces: dict[int, _Trace] = field(default_factory=dict)  # By the id of the settings.

    def _load_trace(self, settings: BandwidthTraceConfig, key: str) -> BandwidthTrace:
        if id(settings) not in self._traces:
            self._traces[id(settings)], diagnostics = read_bandwidth_trace(settings, key)
            self.diagnostics += [note for note in diagnostics if note not in self.diagnostics]
            self.inputs |= hash_inputs(settings.path, key)
        return self._traces[id(settings)]

    def build_link(self, settings: Any, key: str, base: LinkConfig | None = None) -> LinkConfig:
        """Return the link of the section `key`. What `settings` omits comes from `base`."""
        values = {
            "rate_bps": settings.rate,
            "delay_ns": settings.delay,
            "background": getattr(settings, "background", None),
        }
        values = {name: value for name, value in values.items() if value is not None}
        if trace_settings := getattr(settings, "trace", None):
            trace = self._load_trace(trace_settings, f"{key}.trace")
            values |= {"rate_bps": trace.mean_rate_bps, "trace": trace}
        elif settings.rate:
            values["trace"] = None
        return replace(base, **values) if base else LinkConfig(**values)
