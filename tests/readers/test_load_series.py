"""Properties of the load series reader, and its limits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.readers.series import options
from tests.support.helpers import expect_input_error, write_file
from tests.support.load_series import MONDAY, make_daily_loads, read_loads, to_frame

shared_directory_settings = settings(
    max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
CELL_NAMES = st.from_regex(r'c[a-z0-9é ,;"=]{0,4}\d', fullmatch=True)
DATE_FORMATS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]


@st.composite
def draw_load_frames(draw):
    """Draw hourly loads in multiples of 0.25, with gaps after the first two rows and before the last."""
    cells, step_count = (
        draw(st.lists(CELL_NAMES, min_size=1, max_size=4, unique=True)),
        draw(st.integers(4, 30)),
    )
    loads = draw(arrays(int, (step_count, len(cells)), elements=st.integers(0, 4 * 10**6))) / 4
    loads[2:-1][draw(arrays(bool, (step_count - 3, len(cells))))] = np.nan
    start = pd.Timestamp("2024-02-13") + pd.Timedelta(hours=draw(st.integers(0, 300)))
    return pd.DataFrame(
        loads, pd.date_range(start, periods=step_count, freq="h", name="time"), cells
    )


@shared_directory_settings
@given(
    draw_load_frames(),
    st.booleans(),
    st.sampled_from([",.", ";,", "\t.", "\t,", "|."]),
    st.sampled_from(DATE_FORMATS),
    st.sampled_from(["", "\ufeff", "Load by hour\n\n"]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 99),
)
def test_series_is_independent_of_dialect_and_row_order(
    frame, is_long, separators, date_format, preamble, newline, seed
):
    table = frame.melt(var_name="cell", ignore_index=False) if is_long else frame
    table = pd.concat([table, table[:1]]).sample(frac=1, random_state=seed)
    text = table.to_csv(
        sep=separators[0], decimal=separators[1], date_format=date_format, lineterminator=newline
    )
    actual = to_frame(read_loads(write_file("load.csv", preamble + text)))
    np.testing.assert_array_equal(actual[frame.columns], frame)
    assert list(actual.index.tz_localize(None)) == list(frame.index)


@shared_directory_settings
@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 3), st.sampled_from(
    [*',;\t"\n\r -:.e0/\x00', "", "1e999", "time", "cell", "2262", "+01:00", "\ufeff"]
)), min_size=1, max_size=4), st.booleans())  # fmt: skip
def test_corrupted_file_is_read_or_raises_input_error(edits, is_long):
    frame = make_daily_loads(0.25)
    text = (frame.melt(var_name="cell", ignore_index=False) if is_long else frame).to_csv()
    for offset, length, replacement in edits:
        text = text[: offset % len(text)] + replacement + text[offset % len(text) + length :]
    try:
        series = read_loads(write_file("load.csv", text))
    except edgesim.InputError as error:
        message = str(error)
    else:
        assert series.values.shape == (len(series.starts_ns) - 1, len(series.cells))
        assert not np.isinf(series.values).any()
        return
    assert "load.csv" in message
    assert "\n" not in message


@shared_directory_settings
@given(st.sampled_from([5, 15, 30, 60]), st.integers(0, 10), st.integers(0, 99))
def test_jittered_readings_sum_like_exact_ones(minutes, seconds, seed):
    rng, times = (
        np.random.default_rng(seed),
        pd.date_range(MONDAY, periods=480, freq=f"{minutes}min"),
    )
    loads = pd.Series(rng.integers(100, size=len(times)), times, float)
    jitter = pd.to_timedelta(rng.integers(-seconds, seconds + 1, len(times)), "s")
    series = read_loads(loads.set_axis(times + jitter))
    np.testing.assert_array_equal(series.values[:, 0], loads.resample("h").sum())
    assert series.is_measured.all()


def test_readings_at_period_end_are_not_shifted():
    frame = make_daily_loads(1)
    assert to_frame(read_loads(frame.shift(freq="3599s"))).index[0] == MONDAY


def test_daily_readings_stay_separate_across_dst_change():
    days = pd.date_range("2024-03-20", periods=20, tz="Europe/Rome")
    series = read_loads(pd.Series(np.arange(20.0), days), "1 d")
    assert series.values[:, 0].tolist() == list(range(20))


LONG_FRAME = make_daily_loads(1, ["north", "b"]).melt(var_name="cell", ignore_index=False)


@pytest.mark.parametrize(
    ("text", "code", "line", "mentions"),
    [
        (pd.DataFrame({"a": 1}, pd.date_range(MONDAY, periods=9, freq="40min")).to_csv(), ErrorCode.CONFLICTING_SETTINGS, None, ["40 min", "1 h", "--period"]),
        (LONG_FRAME.to_csv().replace("north", "NORTH", 1), ErrorCode.AMBIGUOUS_VALUE, None, ["'NORTH'", "'north'"]),
        ("time,a\n2024-01-01 00:00,about 3\n2024-01-01 01:00,4\n", ErrorCode.INVALID_VALUE, 2, ["cell a", "'about 3'"]),
        ("time,a\nsoon,3\n", ErrorCode.INVALID_VALUE, 2, ["'soon'", "--time-format"]),
        ("time,a\ntime_format,3\n", ErrorCode.INVALID_VALUE, 2, ["'time_format'", "--time-format"]),
    ],
    ids=["uneven-interval", "cell-spelling", "text-load", "text-time", "value-like-a-key"],
)  # fmt: skip
def test_invalid_series_raises_error_with_cause(text, code, line, mentions):
    with expect_input_error(code, line=line, mentions=mentions):
        read_loads(write_file("load.csv", text))


def test_case_variant_cells_with_concurrent_loads_are_distinct():
    assert read_loads(make_daily_loads(1, "aA")).cells == ["a", "A"]


@pytest.mark.parametrize("table", [make_daily_loads(1), LONG_FRAME], ids=["wide", "long"])
@pytest.mark.parametrize(("limit", "maximum"), [("MAX_CELLS", 2), ("MAX_VALUES", 48)])
def test_series_limits_are_inclusive(table, limit, maximum, monkeypatch):
    path = write_file("load.csv", table.to_csv())
    monkeypatch.setattr(options, limit, maximum)
    assert read_loads(path).values.shape == (24, 2)
    monkeypatch.setattr(options, limit, maximum - 1)
    with expect_input_error(ErrorCode.LIMIT_EXCEEDED, mentions=f" {maximum - 1}"):
        read_loads(path)
