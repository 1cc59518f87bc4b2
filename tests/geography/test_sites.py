"""Reading sites and tracks."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from edgesim import InputError
from edgesim.common.errors import ErrorCode
from edgesim.config.geography import SitesConfig
from edgesim.geography.coordinates import SWAPPED_HINT
from edgesim.geography.geometry import create_hexagonal_grid
from edgesim.geography.sites import read_sites
from tests.support.helpers import expect_input_error, write_file
from tests.support.workloads import (
    TOWN_CSV,
    create_locator,
    prepare_workload,
)


def read_sites_from_text(text, **keys):
    return read_sites(SitesConfig(path=write_file("sites.csv", text), **keys))


def test_grid_fills_rings_in_order():
    sites = create_hexagonal_grid(19, 500)
    assert np.hypot(*sites.T) == pytest.approx([0, *[500] * 6, *[1000, 500 * 3**0.5] * 6])
    assert np.count_nonzero(pdist(sites) < 501) == 42
    assert pdist(sites).min() == pytest.approx(500)
    assert np.array_equal(create_hexagonal_grid(5, 500), sites[:5])


def test_degrees_are_projected_to_metres():
    sites = read_sites_from_text(TOWN_CSV)
    assert sites.cell_names == ["quay", "mill", "park"]
    # At this latitude a degree is 110,993 m long and 88,060 m wide.
    np.testing.assert_allclose(sites.cell_positions, [[0, 0], [0, 1109.9], [880.6, 0]], atol=0.2)
    assert read_sites_from_text("id,x,y\n7.0,\N{MINUS SIGN}50,0\n8.0,0,0\n").cell_names == [7, 8]
    across_the_date_line = read_sites_from_text("lat,lon\n0,179.995\n0,-179.995\n").cell_positions
    assert pdist(across_the_date_line) == pytest.approx(1113.2, abs=0.1)


@pytest.mark.parametrize(
    ("name", "cell_count", "first_name"), [("melbourne", 125, 10003026), ("milan_lte", 5840, "1")]
)
def test_public_sites_load_unmodified(public_data, name, cell_count, first_name):
    workload = prepare_workload(
        network__sites=public_data(f"sites/{name}.csv"), workload__users=10_000
    )
    assert (len(set(workload.cell_names)), workload.cell_names[0]) == (cell_count, first_name)
    assert workload.cells.positions.shape == (cell_count, 2)


@pytest.mark.parametrize(
    ("text", "code", "line", "mentions"),
    [
        (
            TOWN_CSV.replace("lat,lon", "lon,lat"),
            ErrorCode.INVALID_VALUE,
            2,
            ["latitude '144.96'", SWAPPED_HINT],
        ),
        ("lat,lon\n45.4,9.1\n45.5,9.2\n9.15,45.45\n", ErrorCode.INVALID_VALUE, 4, SWAPPED_HINT),
        (TOWN_CSV + "null,0,0\n", ErrorCode.LIMIT_EXCEEDED, 5, "0, 0"),
        (TOWN_CSV + "quay,-37.82,144.96\n", ErrorCode.INVALID_VALUE, 5, ["'quay'", "line 2"]),
        (TOWN_CSV + "pier,,144.96\n", ErrorCode.MISSING_VALUE, 5, "latitude"),
        (TOWN_CSV + "pier,south,144.96\n", ErrorCode.INVALID_VALUE, 5, "latitude 'south'"),
        (TOWN_CSV.replace("lat,lon", "y,x"), ErrorCode.INVALID_UNIT, None, "latitude"),
        ("lat,lon\n5812000,320000\n", ErrorCode.INVALID_VALUE, 2, "x and y"),
        ("x,y\n0,inf\n", ErrorCode.INVALID_VALUE, 2, "y 'inf'"),
        ("name,lat\na,1\n", ErrorCode.MISSING_COLUMN, None, "longitude"),
        ("lat,lon\n", ErrorCode.INSUFFICIENT_DATA, None, "sites.csv"),
        ("site,x,y\na,0,0\nb,50,0\nTotal,50,0\n", ErrorCode.INVALID_VALUE, 4, "'Total'"),
        pytest.param(
            "x,y\n" + "1,1\n" * 50_001, ErrorCode.LIMIT_EXCEEDED, None, "50,000", id="too many"
        ),
    ],
)
def test_invalid_sites_are_rejected_with_their_line(text, code, line, mentions):
    with expect_input_error(code, line=line, mentions=mentions):
        read_sites_from_text(text)


CSV_DIALECTS = st.tuples(
    st.sampled_from([",.", ";,", ";.", "\t."]),
    st.sampled_from(["", "Masts in 2026\n\n", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from([str.upper, str.title, " {} ".format]),
)


def write_in_dialect(frame, dialect):
    (separator, decimal_mark), title, line_ending, format_header = dialect
    text = frame.rename(columns=format_header).to_csv(
        index=False, sep=separator, decimal=decimal_mark, float_format="%.6f"
    )
    return write_file("saved.csv", title + text.replace("\n", line_ending))


@settings(max_examples=25)
@given(
    CSV_DIALECTS,
    st.permutations(["site", "lat", "lon"]),
    st.floats(-70, 70),
    st.floats(-179, 179),
    st.integers(0, 99),
)
def test_site_distances_are_independent_of_csv_dialect(dialect, order, latitude, longitude, seed):
    degrees = np.round(
        np.array([latitude, longitude]) + np.random.default_rng(seed).uniform(-0.1, 0.1, (4, 2)), 6
    )
    frame = pd.DataFrame({"site": list("abcd"), "lat": degrees[:, 0], "lon": degrees[:, 1]})
    sites = read_sites(SitesConfig(path=write_in_dialect(frame[order], dialect)))

    def compute_haversine(start, end):
        latitude_term, longitude_term = np.sin((start - end) / 2) ** 2
        haversine = latitude_term + math.cos(start[0]) * math.cos(end[0]) * longitude_term
        return 2 * 6_371_000 * math.asin(math.sqrt(haversine))

    assert sites.cell_names == list("abcd")
    assert pdist(sites.cell_positions) == pytest.approx(
        pdist(np.radians(degrees), compute_haversine), rel=0.006
    )


@settings(max_examples=10)
@given(CSV_DIALECTS, st.integers(0, 99))
def test_tracks_are_interpolated_in_any_dialect_and_order(dialect, seed):
    rng = np.random.default_rng(seed)
    times, (x, y) = rng.permutation(1000)[:8], rng.uniform(-500, 500, (2, 8)).round(6)
    frame = pd.DataFrame({"time": times, "user": [0, 1] * 4, "x": x, "y": y})
    workload, track = (
        prepare_workload(movement=write_in_dialect(frame, dialect)),
        frame[1::2].sort_values("time"),
    )
    times_s = np.arange(0, 1100, 50)
    expected = [np.interp(times_s, track["time"], track[axis]) for axis in "xy"]
    np.testing.assert_allclose(create_locator(workload)(1, times_s)[1].T, expected, atol=1e-6)


@settings(max_examples=100)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["1", "-45.5", "9,25", "200", "1e99", "nan", "", "a", '"']), max_size=4
        ),
        max_size=4,
    )
)
def test_arbitrary_rows_give_sites_or_input_error(rows):
    try:
        sites = read_sites_from_text("\n".join(["id,lat,lon", *map(",".join, rows)]))
    except InputError as error:
        sites, message = None, str(error)
    assert np.isfinite(sites.cell_positions).all() if sites else "sites.csv" in message
