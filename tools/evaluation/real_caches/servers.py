"""The configurations of nginx and Varnish."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from tools.evaluation.real_caches.client import LOOPBACK, open_request, send_request
from tools.evaluation.real_caches.processes import ServerEnvironment

_NGINX_MANAGER_INTERVAL_S = 10

_NGINX_CONFIG = """\
daemon off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    log_format cache '{log_format}';
    access_log access.log cache;
    proxy_cache_path cache keys_zone=cache:4m max_size={capacity} inactive=1d use_temp_path=off;
    proxy_cache_path timer keys_zone=timer:1m inactive=0s manager_files=1 manager_sleep=20ms;
    server {{
        listen {host}:{port};
        location / {{
            proxy_pass http://{host}:{origin_port};
            proxy_http_version 1.1;
            proxy_cache cache;
            proxy_cache_key $uri$slice_range;
            {directives}
        }}
        location = /timer {{
            proxy_pass http://{host}:{timer_port};
            proxy_cache timer;
            proxy_read_timeout 1d;
            access_log off;
        }}
    }}
}}
"""

_VARNISH_CONFIG = """\
vcl 4.1;
backend origin {{ .host = "{host}"; .port = "{origin_port}"; }}
sub vcl_recv {{
    if (req.method == "PURGE") {{ return (purge); }}
}}
sub vcl_hash {{
    hash_data(regsub(req.url, "\\?.*", ""));
    return (lookup);
}}
"""


@dataclass(frozen=True)
class Nginx:
    """nginx with `proxy_cache`. Its log is the combined format, the cache status and the range."""

    programs: ClassVar = ("nginx",)
    size_variable: str = "$body_bytes_sent"
    slice_bytes: int | None = None
    revalidate: bool = False
    has_fast_manager: bool = False
    """Whether the cache manager enforces `max_size` every 20 ms instead of every 10 s."""

    @property
    def log_format(self) -> str:
        return (
            f'$remote_addr - $remote_user [$time_local] "$request" $status {self.size_variable} '
            '"$http_referer" "$http_user_agent" $upstream_cache_status "$http_range"'
        )

    def start(self, environment: ServerEnvironment, origin_port: int, capacity: int) -> None:
        """Start the server with a cache of `capacity` bytes, and wait until it is ready."""
        directives = ["proxy_cache_revalidate on;"] if self.revalidate else []
        if self.slice_bytes:
            directives += [f"slice {self.slice_bytes};", "proxy_set_header Range $slice_range;"]
        timer_backend = environment.bind_socket()
        timer_backend.listen()
        config = _NGINX_CONFIG.format(
            host=LOOPBACK,
            port=environment.port,
            origin_port=origin_port,
            timer_port=timer_backend.getsockname()[1],
            capacity=capacity,
            log_format=self.log_format,
            directives=" ".join(directives),
        )
        config_path = environment.write_file("nginx.conf", config)
        environment.start_process(
            "nginx", "-e", "stderr", "-p", environment.directory, "-c", config_path
        )
        environment.wait_for_port()
        if self.has_fast_manager:
            # No directive sets the interval, but all zones share one manager. A request that is
            # never answered locks an inactive entry of the zone `timer`, so the manager retries
            # after each `manager_sleep`, once its initial sleep has ended.
            environment.enter_context(open_request(environment.port, "/timer"))
            time.sleep(_NGINX_MANAGER_INTERVAL_S)

    def purge_object(self, environment: ServerEnvironment, path: str) -> None:
        """Delete the cache file of `path`, which must fit in one slice."""
        key = f"{path}bytes=0-{self.slice_bytes - 1}" if self.slice_bytes else path
        name = hashlib.md5(key.encode(), usedforsecurity=False).hexdigest()
        with suppress(FileNotFoundError):
            (environment.directory / "cache" / name).unlink()


@dataclass(frozen=True)
class Varnish:
    """Varnish with `malloc` storage. Its log is varnishncsa's, the handling and the range."""

    programs: ClassVar = ("varnishd", "varnishncsa")
    log_format: ClassVar = (
        '%h %l %u %t "%r" %s %b "%{Referer}i" "%{User-agent}i" %{Varnish:handling}x "%{Range}i"'
    )
    slice_bytes: ClassVar = None
    revalidate: ClassVar = False
    parameters: tuple[str, ...] = ("default_grace=0", "lru_interval=0", "shortlived=0")

    def start(self, environment: ServerEnvironment, origin_port: int, capacity: int) -> None:
        """Start the server with a cache of `capacity` bytes, and wait until it logs requests."""
        config = _VARNISH_CONFIG.format(host=LOOPBACK, origin_port=origin_port)
        state_directory = environment.directory / "state"
        environment.start_process(
            "varnishd",
            *("-F", "-j", "none", "-T", "none", "-n", state_directory),
            *("-a", f"{LOOPBACK}:{environment.port}", "-s", f"malloc,{capacity}"),
            *("-f", environment.write_file("default.vcl", config)),
            *(f"-p{parameter}" for parameter in self.parameters),
        )
        environment.wait_for_port()
        environment.start_process(
            "varnishncsa",
            *("-n", state_directory, "-t", "off", "-F", self.log_format),
            *("-w", environment.access_log),
        )

        def is_logging() -> bool:
            self.purge_object(environment, "/")
            return environment.get_log_size() > 0

        # varnishncsa omits the requests that precede its attachment to the shared memory log.
        environment.wait_until(is_logging, "varnishncsa")

    def purge_object(self, environment: ServerEnvironment, path: str) -> None:
        """Send a PURGE for `path`, which appears in the log."""
        send_request(environment.port, path, method="PURGE")
