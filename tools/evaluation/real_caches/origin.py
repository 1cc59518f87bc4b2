"""An HTTP origin on loopback that counts the body bytes it sends."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any

from tools.evaluation.real_caches.client import LOOPBACK, TIMEOUT_S
from tools.evaluation.real_caches.workload import KINDS, MAX_OBJECT_BYTES, Content, get_prefix

_BODY = memoryview(bytes(MAX_OBJECT_BYTES))
_DEFAULT_TTL_S = 86_400


class Origin(TCPServer):
    """Serves `contents` by path, and adds each response's body size to `bytes_by_prefix`."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.port = self.server_address[1]
        self.contents: dict[str, Content] = {}
        self.bytes_by_prefix: Counter[str] = Counter()


class _Handler(BaseHTTPRequestHandler):
    server: Origin
    protocol_version = "HTTP/1.1"
    timeout = TIMEOUT_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if (content := self.server.contents.get(path)) is None:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        kind, body = KINDS[get_prefix(path)], _BODY[: content.size]
        if self.headers["If-None-Match"] == content.etag:
            self.send_response(HTTPStatus.NOT_MODIFIED)
            body = body[:0]
        elif match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = int(match[1]), min(int(match[2]), content.size - 1)
            body = body[first : last + 1]
            self.send_response(HTTPStatus.PARTIAL_CONTENT)
            self.send_header("Content-Range", f"bytes {first}-{last}/{content.size}")
        else:
            self.send_response(HTTPStatus.OK)
        if body:
            self.send_header("Content-Length", str(len(body)))
        max_age = f"max-age={kind.ttl_s or _DEFAULT_TTL_S}"
        self.send_header("Cache-Control", max_age if kind.is_cacheable else "no-store")
        self.send_header("ETag", content.etag)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Connection", "close")
        self.end_headers()
        self.server.bytes_by_prefix[get_prefix(path)] += len(body)
        with suppress(ConnectionError):  # A cache may close the connection when its client aborts.
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Disable the request log."""


@contextmanager
def run_origin() -> Iterator[Origin]:
    """Serve requests in a thread until the context exits."""
    with Origin() as origin:
        threading.Thread(target=origin.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield origin
        finally:
            origin.shutdown()
