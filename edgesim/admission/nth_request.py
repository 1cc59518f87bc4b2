"""The `nth-request` admission policy."""

from collections import Counter

from pydantic import PositiveInt

from edgesim.plugins.api.admission import AdmissionPolicy, Request
from edgesim.plugins.api.settings import validate_settings


class NthRequest(AdmissionPolicy):
    """Admits an item from its n-th request at the cache on.

    The counts are exact, and survive evictions. A write is not a request, so it is admitted once
    the item has had n reads. With n = 1, every miss and every write is admitted.

    Args:
        n: The number of requests that an item needs, including the current one.
    """

    @validate_settings
    def __init__(self, n: PositiveInt = 2) -> None:
        self.n = n
        self._request_counts: Counter[int] = Counter()

    def observe(self, request: Request) -> None:
        self._request_counts[request.item] += 1

    def admit(self, request: Request) -> bool:
        return self.n == 1 or self._request_counts[request.item] >= self.n
