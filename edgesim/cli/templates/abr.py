"""Use it with `video: {abr: THIS_FILE:MyAbr}`.

Test it with `edgesim check`.
"""

import edgesim


class MyAbr(edgesim.BitrateRule):
    """Raises the quality linearly with the buffer, once that exceeds `reservoir_s`."""

    def __init__(self, reservoir_s: float = 5) -> None:
        self.reservoir_s = reservoir_s

    def select_quality(self, player: edgesim.PlayerState) -> int:
        """Called before each request. `player` also has estimates and the segments' sizes."""
        cushion_s = player.max_buffer_s - player.segment_s - self.reservoir_s
        fraction = (player.buffer_s - self.reservoir_s) / cushion_s if cushion_s > 0 else 0
        highest_quality = len(player.bitrates_bps) - 1
        return min(max(round(fraction * highest_quality), 0), highest_quality)
