"""Use it with `policies: [lru, {use: lru, admission: THIS_FILE:MyAdmission}]`.

Test it with `edgesim check`.
"""

import edgesim


class MyAdmission(edgesim.AdmissionPolicy):
    """Admits a small item at once, and a large one if it was requested recently."""

    def __init__(self, small_bytes: int = 100_000, window_s: float = 3600) -> None:
        self.small_bytes, self.window_s = small_bytes, window_s
        self.latest_times: dict[int, float] = {}
        self.is_recent = False

    def observe(self, request: edgesim.Request) -> None:
        """Called for every read, including hits, and before `admit`."""
        latest_time = self.latest_times.get(request.item)
        self.is_recent = latest_time is not None and request.time - latest_time <= self.window_s
        self.latest_times[request.item] = request.time

    def admit(self, request: edgesim.Request) -> bool:
        """Called for a miss or a write. `request` also has `user` and `cell`."""
        return request.size <= self.small_bytes or request.is_write or self.is_recent
