"""The base class of bitrate rules."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from edgesim.plugins.api.base import Plugin


@dataclass(frozen=True, slots=True)
class PlayerState:
    """What a player knows when it requests a segment. A quality is an index into `bitrates_bps`.

    Attributes:
        time: The simulated time, in seconds from the start.
        video: The video's index, as in `Period.catalogue`.
        is_live: Whether the video is a live stream.
        bitrates_bps: The video's nominal bit rates, in ascending order.
        segment: The number of segments that this playback has received.
        segment_count: The video's segments; for a live stream, those of `video.duration`.
        segment_s: The duration of a segment.
        buffer_s: The video in the buffer.
        max_buffer_s: The most that the buffer can hold.
        previous_quality: The quality of the latest segment received.
        last_throughput_bps: That segment's size over its transfer time, without the latency.
        throughput_bps: The estimate that the built-in rules use.
        latency_s: Their estimate of the wait before a transfer. This and the previous three are
            None before the first segment has arrived.
    """

    time: float
    video: int
    is_live: bool
    bitrates_bps: tuple[float, ...]
    segment: int
    segment_count: int
    segment_s: float
    buffer_s: float
    max_buffer_s: float
    previous_quality: int | None
    last_throughput_bps: float | None
    throughput_bps: float | None
    latency_s: float | None
    _compute_sizes: Callable[[int], list[int]] = field(repr=False, compare=False)

    def get_sizes(self, offset: int = 0) -> list[int]:
        """Return the bytes at each quality of the segment `offset` after the one to request."""
        if not 0 <= offset < self.segment_count - self.segment:
            raise IndexError(
                f"offset is {offset}, but {self.segment_count - self.segment} segments remain"
            )
        return self._compute_sizes(self.segment + offset)


class BitrateRule(Plugin):
    """Selects the quality of each segment. Each playback has its own instance.

    Define `select_quality`. `edgesim new abr` writes an example.

    Attributes:
        context: The `Context` of the run, which all playbacks share.
    """

    @abstractmethod
    def select_quality(self, player: PlayerState) -> int:
        """Return an index into `player.bitrates_bps`. A failed request is selected again."""
