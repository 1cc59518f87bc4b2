"""The names and settings of the bitrate rules that `kernel.video.rules` implements."""

from edgesim.plugins.api.base import Plugin
from edgesim.plugins.api.settings import validate_settings


class KernelRule(Plugin):
    """A bitrate rule that the kernel runs."""


class ThroughputRule(KernelRule):
    """Selects the highest quality that 90% of the estimated throughput sustains.

    It selects a lower one if the download could empty the buffer.
    """


class Bola(KernelRule):
    """BOLA: raises the quality with the buffer level, by a logarithmic utility of the bit rate.

    An upward switch is limited to one quality above what the estimated throughput sustains.
    """


class FixedQuality(KernelRule):
    """Requests every segment at one quality.

    Args:
        quality: An index into the ladder: 0 is the lowest, and -1 the highest.
    """

    @validate_settings
    def __init__(self, quality: int = -1) -> None:
        self.quality = quality
