"""User groups, surges and flash crowds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesim.common import units
from edgesim.common.errors import ErrorCode
from edgesim.kernel.requests import Requests
from edgesim.workloads.transforms.stream_merge import merge_streams
from tests.support.helpers import create_requests, create_trace_scenario, expect_input_error
from tests.support.workloads import (
    SMALL_SCENARIO,
    are_columns_equal,
    collect_requests,
    prepare_workload,
    select_interval,
)

SURGE = {"kind": "surge", "at": "10 min", "for": "20 min", "cell": [1, 2]}
FLASH = {"kind": "flash-crowd", "at": "20 min", "for": "20 min", "rate": "4/s"}
KINDS = ["zipf", "preference", "shot-noise"]


def approximate_count(count):
    return pytest.approx(count, abs=4 * count**0.5)


def tabulate_requests(workload):
    """Return the requests by user and item id, which inserted entities do not change."""
    stream = workload.create_stream(0)
    times, cells, items, users = Requests.concatenate(stream.iterate_chunks())
    assert (np.diff(times) >= 0).all()
    item_ids = np.append(
        stream.items.ids, np.full(len(stream.content.sizes) - len(stream.items.ids), -1)
    )
    columns = {
        "time": times,
        "cell": cells,
        "item": item_ids[items],
        "user": stream.users.ids[users],
    }
    return pd.DataFrame(columns | {"size": stream.content.sizes[items]} | dict(stream.context))


def collect_added_requests(keys, *events, other_events=()):
    """Return the requests that `events` add, and assert that all others are unchanged."""
    before, after = (
        tabulate_requests(prepare_workload(keys, events=[*subset, *other_events]))
        for subset in ([], events)
    )
    merged = after.merge(before.drop_duplicates(), how="left", indicator=True)
    is_new = (merged["_merge"] == "left_only").to_numpy()
    pd.testing.assert_frame_equal(after[~is_new].reset_index(drop=True), before)
    return after[is_new]


def build_synthetic_scenario(kind):
    return SMALL_SCENARIO | {"workload": SMALL_SCENARIO["workload"] | {"kind": kind}}


def build_trace_scenario(**keys):
    """Return a scenario with a one-hour trace in which new users and items keep appearing."""
    rng, times_s = np.random.default_rng(0), np.arange(7200) / 2
    users, items = (rng.integers(times_s // 20 + 1) for _ in range(2))
    trace = create_requests(
        [f"v{item}" for item in items], time=times_s, user=users, size=1000 + items
    )
    trace = trace.assign(
        rating=items % 5, device=np.where(users % 2, "phone", "tv"), plan=users % 3
    )
    return create_trace_scenario(trace.assign(cacheable=(items != 3).astype(int)), **keys)


@pytest.mark.parametrize(
    "keys",
    [
        *map(build_synthetic_scenario, KINDS),
        build_trace_scenario(),
        SMALL_SCENARIO | {"movement": "waypoint"},
    ],
)
def test_surge_multiplies_requests_in_its_cells(keys):
    baseline = select_interval(collect_requests(prepare_workload(keys)), "10 min", "30 min")
    extra = collect_added_requests(keys, SURGE | {"factor": 4})
    assert len(extra) == pytest.approx(3 * np.isin(baseline.cells, [1, 2]).sum(), rel=0.12)
    assert set(extra["cell"]) == {1, 2}
    assert extra["time"].between(600e9, 1800e9 - 1).all()


def test_surge_with_rate_adds_visitors_with_base_popularity():
    keys = SMALL_SCENARIO | {"groups": {"locals": 1}}
    surge = SURGE | {"rate": "20/s", "visitors": 50, "cell": None, "near": 0, "within": "500 m"}
    extra = collect_added_requests(keys, surge)
    assert (len(extra), set(extra["user"])) == (approximate_count(24_000), set(range(2000, 2050)))
    assert set(extra["cell"]) == set(range(7))
    assert extra["item"].mode()[0] == tabulate_requests(prepare_workload())["item"].mode()[0]
    assert extra["item"].value_counts().max() == approximate_count(
        24_000 / (np.arange(1, 201) ** -0.8).sum()
    )
    workload = prepare_workload(keys, events=[surge])
    assert workload.group_names == ["locals", "visitors"]
    assert workload.create_stream(0).user_groups.tolist() == [0] * 2000 + [1] * 50


@pytest.mark.parametrize("keys", [*map(build_synthetic_scenario, KINDS), build_trace_scenario()])
def test_flash_crowd_creates_item_at_its_start(keys):
    event = FLASH | {"cell": 3, "size": "7 MB"}
    extra, stream = (
        collect_added_requests(keys, event, other_events=[SURGE]),
        prepare_workload(keys, events=[event]).create_stream(0),
    )
    assert (len(extra), set(extra["cell"]), set(extra["size"])) == (
        approximate_count(4800),
        {3},
        {7_000_000},
    )
    (item_index,) = np.flatnonzero(stream.items.ids == extra["item"].iloc[0])
    assert stream.items.known_at_ns[item_index] == units.parse_duration("20 min")
    assert stream.content.cacheable_count == len(stream.items.ids)
    assert len(stream.bitrates) in (1, len(stream.content.sizes))
    assert item_index not in stream.items.features.entity_indices


def test_crowds_leak_no_future_user_or_item_of_a_trace():
    events = [FLASH, SURGE, SURGE | {"rate": "2/s"}, FLASH | {"at": "5 min", "item": "v1"}]
    workload = prepare_workload(build_trace_scenario(), events=events)
    stream, actual = workload.create_stream(0), collect_requests(workload)
    is_cacheable = actual.items < stream.content.cacheable_count
    for entities, indices, times in (
        (stream.users, actual.users, actual.times_ns),
        (stream.items, actual.items[is_cacheable], actual.times_ns[is_cacheable]),
    ):
        assert (np.diff(entities.known_at_ns) >= 0).all()
        assert (entities.known_at_ns[indices] <= times + 1).all()
    assert (
        collect_added_requests(build_trace_scenario(), *events)[["rating", "device"]]
        .isna()
        .all(axis=None)
    )
    assert are_columns_equal(actual, collect_requests(workload, 1))


@pytest.mark.parametrize("keys", [SMALL_SCENARIO, build_trace_scenario()])
def test_flash_crowd_by_rank_decays_with_half_life(keys):
    extra = collect_added_requests(keys, FLASH | {"rank": 1, "half_life": "5 min"})
    baseline = tabulate_requests(prepare_workload(keys)).query("time <= 1200e9")
    assert set(extra["item"]) == {baseline["item"].mode()[0]}
    counts = np.bincount((extra["time"] - 1200 * units.SECOND) // (300 * units.SECOND))
    assert counts.tolist() == [approximate_count(4 * 300 / np.log(2) / 2**n) for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("kind", KINDS)
def test_expected_counts_match_sampled_counts(kind):
    tastes = "shared" if kind == "shot-noise" else "own"
    groups = {
        "fans": {
            "share": 0.3,
            "activity": 4,
            "tastes": tastes,
            "movement": {"model": "still", "home": 5},
        }
    }
    events = [SURGE, FLASH, SURGE | {"rate": "9/s"}, {"kind": "outage", "at": "25 min", "cell": 2}]
    workload = prepare_workload(
        build_synthetic_scenario(kind),
        workload__rate="30/s",
        workload__opens={6: "15 min"},
        movement="waypoint",
        groups=groups,
        events=events,
    )
    expected, actual = (
        workload.create_stream(0).compute_means(0, workload.end_ns),
        collect_requests(workload),
    )
    counts = np.zeros_like(expected)
    np.add.at(counts, (actual.cells, actual.items), 1)
    assert counts.sum() == approximate_count(expected.sum())
    assert counts.sum(axis=1) == pytest.approx(expected.sum(axis=1), rel=0.06)
    is_large = expected > 20
    assert np.mean((counts - expected)[is_large] ** 2 / expected[is_large]) < 1.6


@given(st.lists(st.lists(st.lists(st.integers(0, 2), max_size=3), max_size=4), max_size=4))
def test_merge_streams_is_a_stable_sort_for_any_chunking(gaps):
    streams, rows = [], []
    for start, stream_gaps in enumerate(gaps):
        times = start + np.cumsum([gap for chunk in stream_gaps for gap in chunk], dtype=int)
        chunks = np.split(times, np.cumsum([len(chunk) for chunk in stream_gaps], dtype=int))
        streams.append((start, iter([(chunk, np.full(len(chunk), start)) for chunk in chunks])))
        rows += [(time, start) for time in times]
    assert [row for chunk in merge_streams(streams) for row in zip(*chunk, strict=True)] == sorted(
        rows
    )


def test_groups_get_their_shares_and_change_no_request():
    workload = prepare_workload(groups={"a": "25%", "b": None, "c": {}})
    assert np.bincount(workload.create_stream(0).user_groups).tolist() == [500, 750, 750]
    assert are_columns_equal(collect_requests(workload), collect_requests(prepare_workload()))
    assert prepare_workload(groups={"a": 0.25}).group_names == ["a", "others"]


@pytest.mark.parametrize("kind", KINDS)
def test_group_activity_redistributes_a_constant_total(kind):
    keys = build_synthetic_scenario(kind) | {"groups": {"busy": {"share": 0.5, "activity": 3}}}
    workload = prepare_workload(keys, **{"workload__activity_spread": 0} if kind != "zipf" else {})
    actual = collect_requests(workload)
    assert np.mean(workload.create_stream(0).user_groups[actual.users] == 0) == pytest.approx(
        0.75, abs=0.02
    )
    assert len(actual.times_ns) == pytest.approx(
        len(collect_requests(prepare_workload(build_synthetic_scenario(kind))).times_ns), rel=0.04
    )


def test_groups_have_independent_tastes_and_movement():
    workload = prepare_workload(
        groups={"fans": {"tastes": "own", "movement": "waypoint"}, "rest": {}}
    )
    actual = tabulate_requests(workload)
    fans, others = (
        actual[workload.create_stream(0).user_groups[actual["user"]] == group] for group in (0, 1)
    )
    assert fans["item"].mode()[0] != others["item"].mode()[0]
    assert fans["item"].value_counts().max() == pytest.approx(
        others["item"].value_counts().max(), rel=0.15
    )
    assert (others["cell"] == others["user"] % 7).all()
    assert np.mean(fans["cell"] == fans["user"] % 7) < 0.2


@pytest.mark.parametrize(
    ("groups", "names", "compute_expected_group"),
    [
        ({"by": "Device"}, ["phone", "tv"], lambda user: 1 - user % 2),
        (
            {"paid": {"column": "plan", "values": [1, 2]}},
            ["paid", "others"],
            lambda user: user % 3 == 0,
        ),
        ({"by": {"column": "tier"}}, ["Gold", "others"], lambda user: user > 1),
    ],
)
def test_trace_groups_come_from_a_column(groups, names, compute_expected_group):
    users = pd.DataFrame({"user": [0, 1, 2], "tier": ["Gold", "gold", None]})
    workload = prepare_workload(build_trace_scenario(workload={"users": users}), groups=groups)
    stream = workload.create_stream(0)
    assert workload.group_names == names
    assert (stream.user_groups == compute_expected_group(stream.users.ids.astype(int))).all()
    assert set(stream.context) == {"device", "rating"}


@pytest.mark.parametrize(
    ("keys", "code", "key", "mentions"),
    [
        (
            SMALL_SCENARIO | {"groups": {"a": 0.7, "b": 0.6}},
            ErrorCode.INVALID_VALUE,
            "groups",
            "1.3",
        ),
        (
            SMALL_SCENARIO | {"groups": {"a": "age"}},
            ErrorCode.CONFLICTING_SETTINGS,
            "groups.a",
            "share",
        ),
        (
            build_synthetic_scenario("shot-noise") | {"groups": {"a": {"tastes": "own"}}},
            ErrorCode.CONFLICTING_SETTINGS,
            "groups.a",
            ["tastes", "zipf"],
        ),
        (
            build_trace_scenario(groups={"a": {"activity": 2}}),
            ErrorCode.CONFLICTING_SETTINGS,
            "groups.a",
            "activity",
        ),
        (
            build_trace_scenario(groups={"a": "devise"}),
            ErrorCode.UNKNOWN_NAME,
            "groups.a",
            "'device'",
        ),
        (
            build_trace_scenario(groups={"a": {"column": "device", "values": "fone"}}),
            ErrorCode.UNKNOWN_NAME,
            "groups.a",
            "'phone'",
        ),
        (
            create_trace_scenario(create_requests("ab"), groups={"a": 0.5}),
            ErrorCode.MISSING_COLUMN,
            "groups",
            "user",
        ),
        (
            SMALL_SCENARIO | {"events": [SURGE, SURGE | {"cell": 7}]},
            ErrorCode.UNKNOWN_NAME,
            "events.1.cell",
            "'7'",
        ),
        (
            SMALL_SCENARIO | {"events": [SURGE | {"factor": 2, "rate": "1/s"}]},
            ErrorCode.CONFLICTING_SETTINGS,
            "events.0",
            ["factor", "rate"],
        ),
        (
            SMALL_SCENARIO | {"events": [SURGE | {"rate": "1e7/s"}]},
            ErrorCode.LIMIT_EXCEEDED,
            "events.0",
            "1,000,000,000",
        ),
        (
            SMALL_SCENARIO | {"events": [FLASH | {"item": 200}]},
            ErrorCode.UNKNOWN_NAME,
            "events.0",
            "199",
        ),
        (
            build_trace_scenario(events=[FLASH | {"item": "v100"}]),
            ErrorCode.INVALID_VALUE,
            "events.0",
            "'v100'",
        ),
        (
            build_trace_scenario(events=[FLASH | {"item": "film"}]),
            ErrorCode.UNKNOWN_NAME,
            "events.0",
            "'film'",
        ),
    ],
)
def test_invalid_groups_and_crowds_are_rejected(keys, code, key, mentions):
    with expect_input_error(code, key=key, mentions=mentions):
        prepare_workload(keys)
