"""Compares the player with the results of the simulator Sabre, without download abandonment."""

import pytest

import edgesim
from tests.support.helpers import create_requests, create_trace_scenario


@pytest.mark.parametrize(
    ("trace_name", "rule", "bitrate_sum_kbps", "rebuffer_s", "session_s"),
    [
        (None, "throughput", 407_318, 0, 597.395453),
        (None, "bola", 556_410, 0, 597.395453),
        ("1003CEST", "throughput", 202_986, 0, 597.789774),
        ("1003CEST", "bola", 271_365, 0, 597.789774),
        ("1046CEST", "throughput", 112_003, 251.840955, 849.494930),
        ("1046CEST", "bola", 159_703, 264.271198, 861.925173),
    ],
)
def test_player_matches_sabre(
    public_data, trace_name, rule, bitrate_sum_kbps, rebuffer_s, session_s
):
    radio = {"rate": "3 Mbit/s", "delay": "50 ms"}
    if trace_name:
        radio = {"trace": public_data(f"video/report.2010-09-13_{trace_name}.json"), "delay": 0}
    video = {"manifest": public_data("video/bbb.json"), "abr": rule, "buffer": "25 s"}
    scenario = create_trace_scenario(create_requests("a"), network={"radio": radio}, video=video)
    run = edgesim.run(scenario).iloc[0]
    assert run["bitrate_mean_bps"] * 199 / 1000 == pytest.approx(bitrate_sum_kbps, abs=1e-6)
    assert run["rebuffer_s"] == pytest.approx(rebuffer_s, abs=1e-6)
    assert run["startup_delay_mean_s"] + 597 + run["rebuffer_s"] == pytest.approx(
        session_s, abs=1e-6
    )
