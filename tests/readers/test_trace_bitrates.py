"""A trace's `bitrate` column, and its columns that have a meaning only in other tables."""

import numpy as np
import pandas as pd
import pytest

from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    run_trace,
    write_file,
)


def read_bitrates(trace, **workload):
    """Return each request's bit rate in Mbit/s."""
    trace_source = prepare_experiment(
        *load_scenario(create_trace_scenario(trace, workload=workload))
    ).workload.stream_source
    rates = np.broadcast_to(trace_source.items.bitrates, trace_source.items.content.sizes.shape)
    return (rates[trace_source.requests.items] / 1e6).tolist()


def test_trace_bitrate_determines_satisfaction():
    # 1 MB takes 0.8 s at 10 Mbit/s, which satisfies bit rates of up to 10 Mbit/s.
    trace = create_requests("ABCD", bitrate=["1 Mbit/s", "9 Mbit/s", "11 Mbit/s", None])
    network = {"radio": {"rate": "10 Mbit/s", "delay": 0}}
    results = run_trace(trace, network=network, workload={"bitrate": "20 Mbit/s"})
    assert results.satisfaction.item() == 0.5


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("bitrate", "800 kbit/s", "2.5 Mbit/s"),
        ("Bit rate", "800kbps", "2.5Mbps"),
        ("bitrate", "800000", "2.5e6"),
        ("bitrate", "800000", "2.5 Mbit/s"),
        ("bitrate_kbps", "800", '"2,500"'),
        ("Bitrate (Mbit/s)", "0.8", "2.5"),
        ("bitrate [Mb/s]", '"0,8"', '"2,5"'),
    ],
)
@pytest.mark.parametrize("blank", ["", "-", "0"])
def test_bitrates_are_read_with_their_units(header, first, second, blank):
    rows = f"{header}\n0,A,{first}\n1,B,{second}\n2,C,{blank}\n3,A,{blank}\n"
    assert read_bitrates(write_file("trace.csv", f"time,item,{rows}")) == [0.8, 2.5, 5, 0.8]
    items = write_file("items.csv", f"item,{header}\nA,{first}\nB,{second}\nC,{blank}\n")
    assert read_bitrates(create_requests("ABC"), items=items) == [0.8, 2.5, 5]


@pytest.mark.parametrize(("column", "value"), [("quality", "3 Mbit/s"), ("bitrate_kbps", 3000)])
def test_bitrate_column_can_be_renamed(column, value):
    trace = create_requests("A", **{column: value})
    assert read_bitrates(trace, columns={"bitrate": column}) == [3]


def test_trace_bitrate_overrides_item_table():
    items = pd.DataFrame({"item": ["A", "B"], "bitrate": "2 Mbit/s"})
    trace = create_requests("ABC", bitrate=[1e6, None, None])
    assert read_bitrates(trace, items=items) == [1, 2, 5]


def test_each_size_and_each_uncacheable_request_has_its_own_bitrate():
    columns = {"size": [1, 2, 3, 3, 1], "cacheable": [1, 1, 0, 0, 1], "time": [9, 3, 2, 1, 0]}
    trace = create_requests("AAAAB", bitrate_Mbps=[1, 2, 3, 4, 6], **columns)
    assert read_bitrates(trace) == [6, 4, 3, 2, 1]
    assert read_bitrates(trace, **{"from": 2}) == [3, 2, 1]


@pytest.mark.parametrize(
    ("rate", "code"),
    [
        ("2500", ErrorCode.INVALID_UNIT),
        ("-1", ErrorCode.INVALID_VALUE),
        ("fast", ErrorCode.INVALID_VALUE),
        ("2 Mbit/s", ErrorCode.DUPLICATE_VALUE),
    ],
)
def test_invalid_bitrate_is_rejected(rate, code):
    with expect_input_error(code, key="bitrate", line=3, mentions=repr(rate)):
        read_bitrates(write_file("trace.csv", f"time,item,bitrate\n0,A,1 Mbit/s\n1,A,{rate}\n"))


@pytest.mark.parametrize("column", ["bitrate", "bitrate_kbps", "Bitrate"])
def test_bitrate_listed_as_context_does_not_set_item_bitrate(column):
    assert read_bitrates(create_requests("AA", **{column: [1, 2]}), context=[column]) == [5, 5]


def test_columns_of_other_tables_are_reported():
    trace = create_requests("AB", release=0, lat=45.0, x=1)
    experiment = prepare_experiment(
        *load_scenario(create_trace_scenario(trace, workload={"context": ["x"]}))
    )
    unused = find_diagnostics(experiment, DiagnosticCode.COLUMN_UNUSED)
    assert [diagnostic.source for diagnostic in unused] == ["latitude", "release"]
