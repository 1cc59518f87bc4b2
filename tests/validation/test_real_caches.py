"""A short version of `tools.evaluation.measure_real_caches`, against a real nginx."""

import os
from contextlib import suppress

import pytest

from tools.evaluation.real_caches.cases import LARGE_CAPACITY, Case
from tools.evaluation.real_caches.comparison import compare_recording
from tools.evaluation.real_caches.origin import run_origin
from tools.evaluation.real_caches.processes import ServerEnvironment, find_program
from tools.evaluation.real_caches.recording import record_case
from tools.evaluation.real_caches.servers import Nginx
from tools.evaluation.real_caches.workload import generate_requests, get_prefix

pytestmark = pytest.mark.skipif(not find_program("nginx"), reason="nginx is not installed")


def test_error_stops_nginx_and_deletes_its_directory():
    with suppress(KeyboardInterrupt), run_origin() as origin, ServerEnvironment() as environment:
        Nginx().start(environment, origin.port, 1 << 20)
        pid_path = environment.directory / "nginx.pid"
        environment.wait_until(lambda: pid_path.exists() and pid_path.read_text(), "nginx.pid")
        pid = int(pid_path.read_text())
        raise KeyboardInterrupt
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert not environment.directory.exists()


def test_rejected_configuration_is_reported_with_the_output_of_nginx():
    with (
        run_origin() as origin,
        ServerEnvironment() as environment,
        pytest.raises(RuntimeError, match="no_such_variable"),
    ):
        Nginx(size_variable="$no_such_variable").start(environment, origin.port, 1 << 20)


def test_edgesim_matches_nginx_on_its_own_log(tmp_path):
    # The run lasts over 3 s, so that objects with max-age=2 can expire.
    case, requests = Case(Nginx(), LARGE_CAPACITY, request_rate=300), generate_requests(1000, 1)
    record_case(case, requests, tmp_path)
    table = compare_recording(case, tmp_path)

    # These kinds depend neither on the clock nor on how much a socket buffers.
    for prefix in ("seg", "range", "cond", "tok"):
        sizes = {r.path: r.content.size for r in requests if get_prefix(r.path) == prefix}
        row = table.loc[prefix]
        assert row["model_hits"] == row["server_hits"] == row["requests"] - len(sizes)
        assert row["server_bytes"] == sum(sizes.values())
    exact = table.loc[["seg", "tok", "api"]]
    assert exact["model_bytes"].tolist() == exact["server_bytes"].tolist()
    assert table.loc["api", "model_hits"] == table.loc["api", "server_hits"] == 0

    totals = table.sum()
    assert totals["model_hits"] == pytest.approx(totals["server_hits"], abs=0.02 * len(requests))
    assert totals["model_bytes"] == pytest.approx(totals["server_bytes"], rel=0.2)
