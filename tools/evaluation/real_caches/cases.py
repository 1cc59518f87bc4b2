"""The cache configurations that are compared with edgesim."""

from dataclasses import dataclass

from tools.evaluation.real_caches.servers import Nginx, Varnish

MIB = 1 << 20
LARGE_CAPACITY = 1024 * MIB
SMALL_CAPACITY = 20 * MIB


@dataclass(frozen=True)
class Case:
    """A server's configuration, its capacity in bytes, and the requests per second it receives."""

    server: Nginx | Varnish
    capacity: int
    request_rate: float = 35


CASES = {
    "nginx-large": Case(Nginx(), LARGE_CAPACITY),
    "nginx-large-bytes-sent": Case(Nginx(size_variable="$bytes_sent"), LARGE_CAPACITY),
    "nginx-large-revalidate": Case(Nginx(revalidate=True), LARGE_CAPACITY),
    "nginx-large-slice": Case(Nginx(slice_bytes=MIB), LARGE_CAPACITY),
    "nginx-small": Case(Nginx(), SMALL_CAPACITY),
    "nginx-small-low-rate": Case(Nginx(), SMALL_CAPACITY, request_rate=3.5),
    "nginx-small-fast-manager": Case(Nginx(has_fast_manager=True), SMALL_CAPACITY),
    "nginx-small-fast-manager-slice": Case(
        Nginx(slice_bytes=MIB, has_fast_manager=True), SMALL_CAPACITY
    ),
    "varnish-large": Case(Varnish(), LARGE_CAPACITY),
    "varnish-small": Case(Varnish(), SMALL_CAPACITY),
    "varnish-small-defaults": Case(Varnish(parameters=()), SMALL_CAPACITY),
}
