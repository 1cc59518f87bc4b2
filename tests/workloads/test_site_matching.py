"""Matching a workload's cells to sites, and selecting cells by area."""

import numpy as np
import pandas as pd
import pytest

from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.common.memo_cache import MemoCache
from edgesim.config.areas import AreaConfig
from edgesim.config.loader import load_scenario
from edgesim.experiment.execution.fingerprints import Fingerprinter
from edgesim.geography.coordinates import SWAPPED_HINT
from edgesim.workloads.builder import build_workload
from edgesim.workloads.transforms.cell_selection import select_area
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    write_file,
)
from tests.support.workloads import (
    SMALL_SCENARIO,
    TOWN_CSV,
    are_columns_equal,
    collect_requests,
    prepare_scenario,
    prepare_workload,
    select_interval,
)


def test_colocated_cells_share_users_and_fail_over():
    path = write_file("sites.csv", "id,x,y\n7,0,0\n7,0,0\n8,500,0\n")
    outage = {"kind": "outage", "at": "30 min", "cell": 7}
    workload = prepare_workload(network__sites=path, movement="waypoint", events=[outage])
    assert workload.cell_names == ["7", "7-2", "8"]
    for span, shares in {
        ("0 s", "30 min"): [0.25, 0.25, 0.5],
        ("30 min", "1 h"): [0, 0.5, 0.5],
    }.items():
        cells = select_interval(collect_requests(workload), *span).cells
        assert np.bincount(cells) / len(cells) == pytest.approx(shares, abs=0.04)


def test_trace_keeps_its_recorded_cells():
    trace, network = (
        create_requests("abc", cell=["park", "quay", "park"]),
        {"sites": write_file("t.csv", TOWN_CSV)},
    )
    prepared = prepare_scenario(create_trace_scenario(trace, network=network))
    workload = prepared.workload
    assert [workload.cell_names[cell] for cell in collect_requests(workload).cells] == [
        "park",
        "quay",
        "park",
    ]
    assert not find_diagnostics(prepared, DiagnosticCode.CELL_COUNT_UNUSED)
    assert prepare_workload(create_trace_scenario(trace, network={"radio": "umi"})).cell_names == [
        "park",
        "quay",
    ]
    with expect_input_error(ErrorCode.UNKNOWN_NAME, key="network.sites", mentions="'pier'"):
        prepare_workload(
            create_trace_scenario(create_requests("ab", cell=["park", "pier"]), network=network)
        )


@pytest.mark.parametrize(("names", "busiest_cell"), [(["park", "quay"], 2), (list("abcd"), 0)])
def test_load_series_matches_sites_by_name_or_order(names, busiest_cell):
    loads = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=3, freq="h")})
    loads[names] = [9, *[1] * (len(names) - 1)]
    workload = prepare_workload(network__sites=write_file("t.csv", TOWN_CSV), workload__load=loads)
    assert workload.cell_names == ["quay", "mill", "park"]
    assert np.bincount(collect_requests(workload).cells).argmax() == busiest_cell


def test_transforms_leave_shared_base_workload_unchanged():
    cache = MemoCache(Fingerprinter(hashes_contents=False))
    base, _ = build_workload(*load_scenario(SMALL_SCENARIO), cache)
    expected = collect_requests(base)
    keys = {"movement": "waypoint", "groups": {"busy": {"share": 0.5, "activity": 3}}}
    transformed, _ = build_workload(*load_scenario(SMALL_SCENARIO | keys), cache)
    assert transformed.stream_source.base is base.stream_source
    assert not are_columns_equal(collect_requests(transformed), expected)
    assert are_columns_equal(collect_requests(base), expected)
    rebuilt, diagnostics = build_workload(*load_scenario(SMALL_SCENARIO), cache)
    assert rebuilt is base
    assert (diagnostics, base.cells.positions, base.group_names) == ((), None, ())


@pytest.mark.parametrize(
    ("area", "expected"),
    [
        ({"near": "quay", "within": "1 km"}, [0, 2]),
        ({"near": {"lat": -37.801, "lng": 144.96}}, [1]),
        ({"near": [-37.81, 144.97], "within": "10 m", "cells": "mill"}, [1, 2]),
        ({"near": [144.97, -37.81]}, (ErrorCode.INVALID_VALUE, SWAPPED_HINT)),
        ({"near": [37.81, 144.97]}, (ErrorCode.INVALID_VALUE, "37.81")),
        (
            {"near": {"x": -300, "y": 0}, "within": "100 m"},
            (ErrorCode.INVALID_VALUE, ["quay", "300 m"]),
        ),
        ({"cells": ["Mil"]}, (ErrorCode.UNKNOWN_NAME, ["'Mil'", "'mill'"])),
    ],
)
def test_area_selects_cells(area, expected):
    workload, area = (
        prepare_workload(network__sites=write_file("t.csv", TOWN_CSV)),
        AreaConfig(**area),
    )
    if isinstance(expected, tuple):
        with expect_input_error(expected[0], mentions=expected[1]):
            select_area(area.cells, area, workload.stream_source.geography.sites, workload.cells)
    else:
        assert (
            select_area(area.cells, area, workload.stream_source.geography.sites, workload.cells)
            == expected
        )


@pytest.mark.parametrize("network", [{}, {"sites": "hexagonal"}])
def test_cell_groups_resolve_with_or_without_sites(network):
    groups = {"east": {"near": 1, "within": "500 m"}, "pair": {"cells": [3, 4]}}
    workload = prepare_workload(network=network | {"cell_groups": groups})
    assert workload.cells.select(["east", "5"]) == [0, 1, 2, 5, 6]
    with expect_input_error(ErrorCode.DUPLICATE_VALUE, key="network.cell_groups.3"):
        prepare_workload(network=network | {"cell_groups": {"3": {"cells": 1}}})
