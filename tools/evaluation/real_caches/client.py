"""A minimal HTTP client for loopback that can abort a download."""

import socket
from collections.abc import Sequence

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 60
_BUFFER_BYTES = 1 << 18


def open_request(
    port: int, target: str, headers: Sequence[str] = (), method: str = "GET", is_slow: bool = False
) -> socket.socket:
    """Send a request to `port` on loopback, and return the connection.

    With `is_slow`, the connection has Ethernet's segment size and a small window. Otherwise the
    kernel buffers megabytes, and the server logs an aborted download as complete.
    """
    connection = socket.socket()
    try:
        connection.settimeout(TIMEOUT_S)
        if is_slow:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
        connection.connect((LOOPBACK, port))
        lines = [f"{method} {target} HTTP/1.1", "Host: cache.test", "Connection: close", *headers]
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
    except OSError:
        connection.close()
        raise
    return connection


def send_request(
    port: int,
    target: str,
    headers: Sequence[str] = (),
    method: str = "GET",
    abort_after_bytes: int | None = None,
) -> None:
    """Send a request, and discard the response up to its end or to `abort_after_bytes`."""
    is_aborted = abort_after_bytes is not None
    with (
        open_request(port, target, headers, method, is_slow=is_aborted) as connection,
        connection.makefile("rb") as response,
    ):
        status_line = response.readline()
        if not status_line.startswith((b"HTTP/1.1 20", b"HTTP/1.1 304")):
            raise RuntimeError(f"{method} {target} on port {port} returned {status_line!r}.")
        if is_aborted:
            response.read(abort_after_bytes)
        else:
            while response.read1(_BUFFER_BYTES):
                pass
