"""Mobility models, and failover during outages."""

import itertools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special

import edgesim
from edgesim.common import units
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.kernel.requests import Requests
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    write_file,
)
from tests.support.workloads import (
    SMALL_SCENARIO,
    are_columns_equal,
    collect_requests,
    create_locator,
    prepare_scenario,
    prepare_workload,
    select_interval,
)

USERS = np.arange(2000)
HOUR_S = 3600
LINEAR_SITES = pd.DataFrame({"site": ["west", "mid", "east"], "x": [0, 400, 800], "y": 0})


def find_nearest_sites(points, sites):
    return np.linalg.norm(points[:, None] - sites, axis=2).argmin(axis=1)


def test_waypoint_has_stationary_density_from_the_start():
    """In a disc, the density at r is proportional to (1 - r²) E(r²), an elliptic integral."""
    workload = prepare_workload(
        movement="waypoint", network={"cells": 1, "sites": {"radius": "100 m"}}
    )
    edges = np.linspace(0, 1, 6)
    rings = [
        integrate.quad(lambda r: r * (1 - r * r) * special.ellipe(r * r), *ring)[0]
        for ring in itertools.pairwise(edges)
    ]
    for time_s in (0, 10**8):
        radii = np.hypot(*create_locator(workload)(np.arange(20_000), time_s)[1].T) / 100
        shares = np.histogram(radii, edges)[0] / len(radii)
        assert shares == pytest.approx(np.divide(rings, sum(rings)), abs=0.012)


def test_waypoint_respects_speed_and_pause_ranges():
    keys = {"speed": ["2 m/s", "4 m/s"], "pause": "30 s"}
    workload = prepare_workload(movement=keys, network={"cells": 1, "sites": {"radius": "100 m"}})
    times_s = np.arange(30_000)  # Several tours.
    points = create_locator(workload)(USERS[:10, None], times_s)[1].reshape(10, -1, 2)
    steps = np.linalg.norm(np.diff(points, axis=1), axis=2)
    travel_s = 100 * 128 / (45 * np.pi) * np.log(2) / 2  # A disc's mean chord, at the mean 1/speed.
    assert steps.max() <= 4
    assert np.mean(steps == 0) == pytest.approx(29 / (30 + travel_s), abs=0.015)
    assert steps.mean() == pytest.approx(travel_s / (30 + travel_s) * 2 / np.log(2), rel=0.03)


@pytest.mark.parametrize("movement", ["waypoint", "commute"])
def test_position_is_independent_of_query_order(movement):
    workload, rng = prepare_workload(movement=movement), np.random.default_rng(1)
    users, times_s = rng.integers(20, size=3000), np.sort(rng.integers(10**6, size=3000))
    order = rng.permutation(3000)
    in_order, shuffled = (
        create_locator(workload)(users, times_s),
        create_locator(workload)(users[order], times_s[order]),
    )
    assert are_columns_equal((each[order] for each in in_order), shuffled)


def test_movement_changes_only_cells_and_selects_nearest_site():
    workload, stationary = (
        prepare_workload(movement="waypoint"),
        collect_requests(prepare_workload()),
    )
    moved = collect_requests(workload)
    assert are_columns_equal(moved._replace(cells=stationary.cells), stationary)
    points = create_locator(workload)(moved.users, moved.times_ns / units.SECOND)[1]
    nearest_sites = find_nearest_sites(points, workload.cells.positions)
    assert np.mean(moved.cells == nearest_sites) > 0.99  # Pixels are 5 m wide.
    assert are_columns_equal(moved, collect_requests(pickle.loads(pickle.dumps(workload))))  # noqa: S301
    replications = [collect_requests(workload, 1), moved]
    assert not np.array_equal(
        *(pd.Series(r.cells).groupby(r.users).first()[:99] for r in replications)
    )


def test_waypoint_stays_within_area():
    workload = prepare_workload(movement={"area": ["west", "mid"]}, network__sites=LINEAR_SITES)
    assert np.count_nonzero(collect_requests(workload).cells == 2) < 100  # Border pixels.
    assert create_locator(workload)(USERS, 0)[1][:, 0].max() == pytest.approx(590, abs=10)


def test_handover_estimate_matches_exhaustive_count():
    prepared = prepare_scenario(movement="waypoint")
    workload = prepared.workload
    cells = create_locator(workload)(USERS[:300, None], np.arange(0, HOUR_S + 1, 10))[0].reshape(
        300, -1
    )
    [diagnostic] = find_diagnostics(prepared, DiagnosticCode.HANDOVER_RATE)
    reported_rate = float(re.search(r"([0-9.]+) ±", diagnostic.message)[1])
    assert reported_rate == pytest.approx(np.count_nonzero(np.diff(cells)) / 300, rel=0.1)


def test_commuters_are_at_work_only_in_weekday_hours():
    locate_users = create_locator(prepare_workload(movement={"model": "commute", "work": [3, 4]}))
    for hour in (3, 6.9, 19, 5 * 24 + 12, 6 * 24 + 12):
        assert (locate_users(USERS, hour * HOUR_S)[0] == USERS % 7).all()
    at_work = locate_users(USERS, 9.2 * HOUR_S)
    assert np.bincount(at_work[0], minlength=7) / 2000 == pytest.approx(
        [0, 0, 0, 0.5, 0.5, 0, 0], abs=0.04
    )
    assert are_columns_equal(at_work, locate_users(USERS, (4 * 24 + 15.9) * HOUR_S))
    has_left = (locate_users(USERS, 7.5 * HOUR_S)[1] != locate_users(USERS, 0)[1]).any(axis=1)
    assert has_left.mean() == pytest.approx(0.25, abs=0.03)


def test_night_shift_commutes_at_configured_speed():
    keys = {"leave": "10 pm", "back": "6:00", "spread": 0, "speed": "36 km/h", "home": 1, "work": 4}
    locate_users = create_locator(prepare_workload(movement={"model": "commute"} | keys))
    assert [set(locate_users(USERS, hour * HOUR_S)[0]) for hour in (3, 21, 27, 31)] == [
        {1},
        {1},
        {4},
        {1},
    ]
    displacements = locate_users(USERS, 22 * HOUR_S + 20)[1] - locate_users(USERS, 22 * HOUR_S)[1]
    assert np.hypot(*displacements.T) == pytest.approx(200)


def test_dated_trace_sets_commute_weekday():
    # Friday, Saturday and Monday.
    noons = pd.to_datetime(["2024-03-01 12:00", "2024-03-02 12:00", "2024-03-04 12:00"])
    keys = create_trace_scenario(
        create_requests("abc", user=7, time=noons), movement={"model": "commute", "work": 3}
    )
    workload = prepare_workload(keys)
    assert collect_requests(workload).cells.tolist() == [3, 0, 3]
    assert workload.is_trace


def test_users_follow_recorded_tracks():
    write_file("walks.csv", "time;user;x;y\n1080;ann;800;0\n1000;ann;0;0\n1000;eve;0;0\n")
    trace = create_requests(
        "abcdef", time=[990, 1010, 1030, 1070, 1200, 1200], user=[*["ann"] * 5, "4"]
    )
    prepared = prepare_scenario(
        create_trace_scenario(trace, network={"sites": LINEAR_SITES}, movement="walks.csv")
    )
    workload = prepared.workload
    assert collect_requests(workload).cells.tolist() == [0, 0, 1, 2, 2, 4 % 3]
    [diagnostic] = find_diagnostics(prepared, DiagnosticCode.USERS_WITHOUT_TRACK)
    assert (diagnostic.source, re.findall("[0-9]+", diagnostic.message)) == ("walks.csv", ["1"])
    assert [name for name in workload.inputs if name.endswith("walks.csv")]


def test_track_times_default_to_trace_unit():
    tracks = pd.DataFrame({"time": [0, 8000], "user": "ann", "x": [0, 800], "y": 0})
    trace = create_requests("abc", time=[0, 4000, 8000], user="ann")
    keys = create_trace_scenario(
        trace, workload={"time_format": "ms"}, network={"sites": LINEAR_SITES}, movement=tracks
    )
    assert collect_requests(prepare_workload(keys)).cells.tolist() == [0, 1, 2]


def test_synthetic_users_get_tracks_round_robin():
    samples = {
        "user": [1, 2, 10],
        "lat": 45.0,
        "lon": [8.994, 9, 9.006],
        "time": "2024-03-01 08:00",
    }
    actual = collect_requests(prepare_workload(movement=pd.DataFrame(samples)))
    assert (actual.cells == np.array([4, 0, 1])[actual.users % 3]).all()


@pytest.mark.parametrize(
    ("text", "code", "mentions"),
    [
        ("time,user,x,y\n0,bob,0,0\n", ErrorCode.UNKNOWN_NAME, ["'bob'", "'ann'"]),
        ("time,user,x,y\n2024-01-01,ann,0,0\n", ErrorCode.CONFLICTING_SETTINGS, "2024-01-01"),
        ("time,user,lat,lon\n0,ann,45,9\n", ErrorCode.INVALID_UNIT, ["degrees", "metres"]),
        ("time,user,x,y\n0,ann,90000,0\n", ErrorCode.INVALID_VALUE, "89,200 m"),
        ("time,user,x,y\n0,ann,0,0\n,ann,0,0\n", ErrorCode.MISSING_VALUE, ["line 3", "time"]),
        ("user,x,y\nann,0,0\n", ErrorCode.MISSING_COLUMN, "'time'"),
    ],
)
def test_invalid_tracks_are_rejected(text, code, mentions):
    keys = create_trace_scenario(create_requests("ab", user="ann"), network={"sites": LINEAR_SITES})
    with expect_input_error(code, key="movement", mentions=mentions):
        prepare_workload(keys | {"movement": write_file("walks.csv", text)})


@pytest.mark.parametrize(
    ("columns", "code"),
    [({"user": 1, "cell": "mid"}, ErrorCode.CONFLICTING_SETTINGS), ({}, ErrorCode.MISSING_COLUMN)],
)
def test_movement_is_rejected_with_cell_column_or_without_users(columns, code):
    with expect_input_error(code, key="movement"):
        prepare_workload(
            create_trace_scenario(
                create_requests("ab", **columns),
                network={"sites": LINEAR_SITES},
                movement="waypoint",
            )
        )


OUTAGE = {"kind": "outage", "at": "10 min", "for": "20 min", "cell": [0, 1]}


@pytest.mark.parametrize("radio", [{}, {"model": "umi"}])
@pytest.mark.parametrize("movement", ["still", "waypoint"])
def test_outage_moves_only_users_of_failed_cells(radio, movement):
    keys = SMALL_SCENARIO | {"network": {"radio": radio}, "movement": movement}
    workload = prepare_workload(keys, events=[OUTAGE])
    before, after = collect_requests(prepare_workload(keys)), collect_requests(workload)
    is_during_outage = (before.times_ns >= 600e9) & (before.times_ns < 1800e9)
    assert ((before.cells != after.cells) == (is_during_outage & (before.cells <= 1))).all()
    assert select_interval(after, "10 min", "30 min").cells.min() == 2
    assert are_columns_equal(after._replace(cells=before.cells), before)
    if radio:
        assert are_columns_equal(
            after,
            Requests.concatenate(
                chunk for chunk, _ in workload.create_stream(0).iterate_chunks_with_airtimes()
            ),
        )
    elif movement == "waypoint":
        points = create_locator(workload)(
            after.users[is_during_outage], after.times_ns[is_during_outage] / units.SECOND
        )[1]
        nearest_sites = 2 + find_nearest_sites(points, workload.cells.positions[2:])
        assert np.mean(after.cells[is_during_outage] == nearest_sites) > 0.99


@pytest.mark.parametrize(
    "keys",
    [
        {"events": [OUTAGE]},
        {"events": [OUTAGE | {"cell": None}], "network": {"radio": "umi"}},
        {"events": [OUTAGE], "network": {"sites": {"spacing": "9 km", "radius": "1 km"}}},
    ],
    ids=["no sites", "all fail", "out of reach"],
)
def test_requests_stay_in_failed_cell_without_alternative(keys):
    assert are_columns_equal(
        collect_requests(prepare_workload(SMALL_SCENARIO | keys)),
        collect_requests(prepare_workload()),
    )


def test_cell_serves_no_moving_user_before_opening():
    actual = collect_requests(
        prepare_workload(
            movement="waypoint", workload__opens={"east": "30 min"}, network__sites=LINEAR_SITES
        )
    )
    assert actual.times_ns[actual.cells == 2].min() // (60 * units.SECOND) == 30


def test_outage_fails_only_requests_without_alternative_cell():
    trace = create_requests("abcdef", cell=["west", "mid", "east"] * 2)
    keys = create_trace_scenario(
        trace, events=[{"kind": "outage", "at": "1 s", "for": "3 s", "cell": "mid"}]
    )
    assert edgesim.run(keys).failed_ratio.item() == pytest.approx(1 / 6)
    with_sites = edgesim.run(keys, set={"network.sites": LINEAR_SITES})
    assert (with_sites.failed_ratio.item(), with_sites.requests.item()) == (0, 6)
