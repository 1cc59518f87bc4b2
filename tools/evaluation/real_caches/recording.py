"""Sends the request mix through a cache server, and stores its log and the origin's counts."""

import json
import shutil
import threading
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path

from tools.evaluation.real_caches.cases import Case
from tools.evaluation.real_caches.client import send_request
from tools.evaluation.real_caches.origin import run_origin
from tools.evaluation.real_caches.processes import ServerEnvironment
from tools.evaluation.real_caches.workload import Request, generate_requests

ACCESS_LOG = "access.log"
ORIGIN_BYTES = "origin_bytes.json"
_MAX_CONCURRENT_RUNS = 10


def record_case(
    case: Case,
    requests: list[Request],
    output_directory: Path,
    stop_event: threading.Event | None = None,
) -> None:
    """Write `ACCESS_LOG` and `ORIGIN_BYTES` to `output_directory`, unless `stop_event` is set.

    A request is sent only after the previous one is logged, so the log has the cache's order.
    """
    stop_event = stop_event or threading.Event()
    with run_origin() as origin, ServerEnvironment() as environment:
        case.server.start(environment, origin.port, case.capacity)
        environment.wait_until(environment.access_log.exists, "the access log")
        with environment.access_log.open("rb") as log:
            unread = bytearray()

            def consume_log_entry() -> bool:
                unread.extend(log.read())
                if is_logged := b'"GET ' in unread and unread.endswith(b"\n"):
                    unread.clear()
                return is_logged

            start_s = time.monotonic()
            for index, request in enumerate(requests):
                if stop_event.wait(start_s + index / case.request_rate - time.monotonic()):
                    raise CancelledError
                origin.contents[request.path] = request.content
                if request.is_purged:
                    case.server.purge_object(environment, request.path)
                send_request(
                    environment.port,
                    request.path + request.query,
                    request.headers,
                    abort_after_bytes=request.abort_after_bytes,
                )
                environment.wait_until(consume_log_entry, f"the log entry of {request.path}")
        output_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(environment.access_log, output_directory / ACCESS_LOG)
    (output_directory / ORIGIN_BYTES).write_text(json.dumps(origin.bytes_by_prefix))


def record_cases(runs: Mapping[Path, tuple[Case, int]], request_count: int) -> None:
    """Record `runs`, which maps an output directory to a case and a seed, in parallel.

    An error or an interrupt stops every server.
    """
    stop_event = threading.Event()
    with ThreadPoolExecutor(_MAX_CONCURRENT_RUNS) as executor:
        try:
            futures = [
                executor.submit(
                    record_case, case, generate_requests(request_count, seed), path, stop_event
                )
                for path, (case, seed) in sorted(
                    runs.items(), key=lambda run: run[1][0].request_rate
                )
            ]
            for future in as_completed(futures):
                future.result()
        finally:
            stop_event.set()
            executor.shutdown(cancel_futures=True)
