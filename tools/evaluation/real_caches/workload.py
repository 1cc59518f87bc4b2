"""The seeded request mix that is sent to each cache server."""

import math
import random
from dataclasses import dataclass, replace

RANGE_BYTES = 200_000
MAX_OBJECT_BYTES = 4_000_000
MAX_REQUEST_COUNT = 20_000
_ZIPF_EXPONENT = 0.9
_SIZE_SIGMA = 0.5
_CHANGE_SIGMA = 0.2
_CONDITIONAL_PROBABILITY = 0.6
_ABORT_PROBABILITY = 0.5


@dataclass(frozen=True)
class RequestKind:
    """The objects under one URL prefix, and their share of the requests."""

    label: str
    share: float
    object_count: int
    median_bytes: int
    ttl_s: int | None = None
    """`max-age`, if it is short enough to elapse during a run."""
    is_cacheable: bool = True
    change_probability: float = 0
    """The probability that an object's content changes before a request for it."""


KINDS = {
    "seg": RequestKind("Plain", 0.34, 400, 100_000),
    "range": RequestKind("Range", 0.14, 30, 900_000),
    "cond": RequestKind("Conditional", 0.09, 100, 60_000),
    "abort": RequestKind("Aborted", 0.05, 20, 600_000),
    "tok": RequestKind("Token in the query", 0.14, 150, 100_000),
    "live": RequestKind("`max-age=2`", 0.08, 20, 35_000, ttl_s=2),
    "api": RequestKind("`no-store`", 0.06, 50, 30_000, is_cacheable=False),
    "feed": RequestKind("Changed, `max-age=5`", 0.05, 15, 40_000, ttl_s=5, change_probability=0.1),
    "page": RequestKind("Changed and purged", 0.05, 15, 60_000, change_probability=0.1),
}


@dataclass(frozen=True)
class Content:
    """One version of an object."""

    size: int
    version: int = 0

    @property
    def etag(self) -> str:
        return f'"v{self.version}"'


@dataclass(frozen=True)
class Request:
    """A GET, with the `content` that the origin has for `path` when it is sent."""

    path: str
    content: Content
    query: str = ""
    headers: tuple[str, ...] = ()
    abort_after_bytes: int | None = None
    is_purged: bool = False
    """Whether `path` is purged from the cache before this request."""


def get_prefix(url: str) -> str:
    """Return the key in `KINDS` for `url`, which may be absolute."""
    return url.split("/")[-2]


def generate_requests(request_count: int, seed: int) -> list[Request]:
    """Return `request_count` independent requests, with Zipf popularity within each kind."""
    if not 1 <= request_count <= MAX_REQUEST_COUNT:
        raise ValueError(f"request_count is {request_count}; expected 1 to {MAX_REQUEST_COUNT}.")
    rng = random.Random(seed)
    contents, weights = {}, []
    for prefix, kind in KINDS.items():
        popularity = [rank**-_ZIPF_EXPONENT for rank in range(1, kind.object_count + 1)]
        scale = kind.share / sum(popularity)
        for index, weight in enumerate(popularity):
            size = rng.lognormvariate(math.log(kind.median_bytes), _SIZE_SIGMA)
            contents[f"/{prefix}/{index}"] = Content(min(int(size), MAX_OBJECT_BYTES))
            weights.append(weight * scale)

    requests = []
    for path in rng.choices(list(contents), weights, k=request_count):
        kind, content = KINDS[get_prefix(path)], contents[path]
        is_changed = rng.random() < kind.change_probability
        if is_changed:
            size = min(int(content.size * rng.lognormvariate(0, _CHANGE_SIGMA)), MAX_OBJECT_BYTES)
            content = contents[path] = Content(size, content.version + 1)
        request = Request(path, content, is_purged=is_changed and kind.ttl_s is None)
        requests.append(_apply_client_behavior(request, rng))
    return requests


def _apply_client_behavior(request: Request, rng: random.Random) -> Request:
    size = request.content.size
    match get_prefix(request.path):
        case "range":
            start = rng.randrange(0, size, RANGE_BYTES)
            return replace(request, headers=(f"Range: bytes={start}-{start + RANGE_BYTES - 1}",))
        case "cond" if rng.random() < _CONDITIONAL_PROBABILITY:
            return replace(request, headers=(f"If-None-Match: {request.content.etag}",))
        case "abort" if rng.random() < _ABORT_PROBABILITY:
            return replace(request, abort_after_bytes=rng.randrange(1, size // 2))
        case "tok":
            return replace(request, query=f"?token={rng.randrange(200):04x}")
    return request
