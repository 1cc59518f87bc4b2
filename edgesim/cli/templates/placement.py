"""Use it with `{use: ewma, placement: THIS_FILE:MyPlacement}`, and test it with `edgesim check`."""

import edgesim


class MyPlacement(edgesim.Placement):
    """Caches the items of the best set that have at least `least_requests` expected requests."""

    def __init__(self, least_requests: float = 1.0) -> None:
        self.least_requests = least_requests

    def plan(self, outlook: edgesim.Outlook) -> edgesim.Plan:
        best = outlook.best
        return edgesim.Plan(best[outlook.expected(best) >= self.least_requests])
