"""The radio models, against published values and a direct calculation."""

import math

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.geography import RadioConfig, SitesConfig
from edgesim.geography.channel import Channel
from edgesim.geography.coverage import Coverage
from edgesim.geography.outages import OutageInterval, OutageSchedule
from edgesim.geography.position_sampler import sample_covered_area
from edgesim.geography.received_power import GainField
from edgesim.geography.sites import create_grid_sites, read_sites
from edgesim.kernel.requests import Requests
from tests.support.helpers import create_requests, create_trace_scenario, expect_input_error
from tests.support.workloads import are_columns_equal, collect_requests, prepare_workload

NS3_PATH_LOSS_DB = {
    "umi": [[69.8591, 88.4122, 119.3114], [76.7563, 107.9432, 143.1886]],
    "uma": [[72.9380, 86.2362, 109.7252], [82.5131, 106.1356, 144.7641]],
}


def create_coverage(cell_count, outages=(), spacing="500 m", **radio):
    sites = create_grid_sites(SitesConfig(spacing=spacing), list(range(cell_count)))
    return Coverage(
        sites,
        Channel(RadioConfig(**{"model": "umi"} | radio)),
        OutageSchedule(cell_count, outages),
        5,
    )


def sample_losses(points, count, **radio):
    """Return the loss in dB to one site, for `count` samples of LOS state and shadowing."""
    gain_field, anchors, is_up = (
        create_coverage(1, **radio).gain_field,
        np.zeros(len(points), int),
        np.ones(1, bool),
    )
    rows = []
    for key in range(count):
        gain_field._key = key
        rows.append(gain_field.compute_gains(np.array(points, float), anchors, is_up, is_up)[1])
    return -10 * np.log10(rows)


@pytest.mark.parametrize("model", NS3_PATH_LOSS_DB)
def test_path_loss_matches_ns3(model):
    actual = Channel(RadioConfig(model=model, frequency="5 GHz")).compute_path_loss(
        np.array([10, 100, 1000])
    )
    np.testing.assert_allclose(actual.T, NS3_PATH_LOSS_DB[model], atol=0.001, rtol=0)


@pytest.mark.parametrize(
    ("model", "sight", "std_db"),
    [("umi", "always", 4), ("umi", "never", 7.82), ("uma", "always", 4), ("uma", "never", 6)],
)
def test_shadowing_has_standard_deviation_of_model(model, sight, std_db):
    # Both points are 100 m from the site.
    actual = sample_losses(
        [[100, 0], [75, 66.144]], 2000, model=model, sight=sight, frequency="5 GHz"
    )
    assert actual.mean(axis=0) == pytest.approx(
        NS3_PATH_LOSS_DB[model][sight == "never"][1], abs=0.5
    )
    assert actual.std(axis=0) == pytest.approx(std_db, rel=0.05)


def measure_autocorrelations(lags_m, **radio):
    """Return the loss correlation between points `lags_m` apart, on circles around a site."""
    rng, gain_field, is_up = (
        np.random.default_rng(0),
        create_coverage(1, **radio).gain_field,
        np.ones(1, bool),
    )
    radii, angles = rng.uniform(2000, 4000, 20_000), rng.uniform(0, 2 * np.pi, 20_000)
    residuals = []
    for lag in [0, *lags_m]:
        points = radii * np.exp(1j * (angles + lag / radii))
        points = np.column_stack([points.real, points.imag])
        decibels = np.log(
            gain_field.compute_gains(points, np.zeros(len(points), int), is_up, is_up)[1]
        )
        residuals.append(decibels - np.polyval(np.polyfit(radii, decibels, 3), radii))
    return np.corrcoef(residuals)[0, 1:]


@pytest.mark.parametrize(
    ("radio", "distance_m"),
    [
        ({"model": "umi", "sight": "always"}, 10),
        ({"model": "umi", "sight": "never"}, 13),
        ({"model": "uma", "sight": "always"}, 37),
        ({"model": "uma", "sight": "never"}, 50),
        ({"model": "umi", "sight": "never", "correlation": "30 m"}, 30),
    ],
)
def test_shadowing_decorrelates_exponentially(radio, distance_m):
    lags = np.array([0.5, 1, 2, 5])
    actual = measure_autocorrelations(lags * distance_m, **radio)
    assert actual == pytest.approx(np.exp(-lags), abs=0.035)


def test_shadowing_of_two_sites_is_independent():
    gain_field = create_coverage(2, spacing="10 m", sight="never").gain_field
    angles, anchors = np.linspace(0, 2 * np.pi, 5000), np.zeros(5000, int)
    points = 5000 * np.column_stack([np.cos(angles), np.sin(angles)])
    gains = [
        gain_field.compute_gains(points, anchors, is_selected, is_selected)[1]
        for is_selected in np.eye(2, dtype=bool)
    ]
    assert abs(np.corrcoef(np.log(gains))[0, 1]) < 0.1


def simulate_mean_airtime(points, positions, channel):
    """Return the mean airtime from all sites, with NumPy's draws of LOS state and shadowing."""
    rng = np.random.default_rng(1)
    distances = np.linalg.norm(points[:, None] - positions, axis=2)
    is_nlos = (rng.random(distances.shape) > channel.compute_los_probability(distances)).astype(int)
    decibels = np.take_along_axis(channel.compute_path_loss(distances), is_nlos[..., None], 2)[
        ..., 0
    ]
    gains = 10 ** (-rng.normal(decibels, channel.shadowing_std_db[is_nlos]) / 10)
    return channel.compute_airtimes(gains.max(axis=1), gains.sum(axis=1) - gains.max(axis=1)).mean()


def test_mean_airtime_matches_independent_simulation():
    coverage = create_coverage(
        400, spacing="100 m", model="uma", frequency="28 GHz", power="70 dBm"
    )
    positions = coverage.sites.site_positions
    points = sample_covered_area(np.random.default_rng(0), coverage, np.arange(400))[:6000]
    expected = simulate_mean_airtime(points, positions, coverage.gain_field.channel)
    assert coverage.find_serving_sites(points)[1].mean() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("city", "model"), [("melbourne", "umi"), ("melbourne", "uma"), ("milan_lte", "uma")]
)
def test_mean_airtime_on_public_sites_matches_exact_calculation(public_data, city, model):
    table = pd.read_csv(path := public_data(f"sites/{city}.csv"))
    # The cost is quadratic in the site count. The densest part still needs every approximation.
    distances_m = np.hypot(*read_sites(SitesConfig(path=path)).cell_positions.T)
    sites = read_sites(SitesConfig(path=table.iloc[np.sort(distances_m.argsort()[:1500])]))
    channel, site_indices = Channel(RadioConfig(model=model)), np.arange(len(sites.site_positions))
    coverage, is_up = (
        Coverage(sites, channel, OutageSchedule(len(sites.cell_names), ()), 5),
        site_indices >= 0,
    )
    points = (
        np.rint(sample_covered_area(np.random.default_rng(0), coverage, site_indices)[:3000] / 5)
        * 5
    )
    exact = GainField(coverage.tree, channel, coverage.key, len(site_indices), site_indices[:1])
    expected = channel.compute_airtimes(
        *exact.compute_gains(points, np.zeros(3000, int), is_up, is_up)[1:]
    )
    assert coverage.find_serving_sites(points)[1].mean() == pytest.approx(expected.mean(), rel=0.01)


@pytest.mark.parametrize(("model", "decay"), [("umi", 36), ("uma", 63)])
def test_los_probability_matches_formula(model, decay):
    actual = sample_losses([[15, 0], [40, 0], [60, 80]], 2000, model=model, shadowing=False)
    probabilities = [18 / r + math.exp(-r / decay) * (1 - 18 / r) for r in (40, 100)]
    assert (actual == actual.min(axis=0)).mean(axis=0) == pytest.approx(
        [1, *probabilities], abs=0.035
    )


def compute_reference_rates(points, positions):
    """Return the best site and its rate under UMi NLOS without shadowing, from all sites."""
    distances = np.hypot(np.linalg.norm(points[:, None] - positions, axis=2), 10 - 1.5)
    milliwatts = 10 ** ((44 - 22.4 - 35.3 * np.log10(distances) - 21.3 * math.log10(3.5)) / 10)
    serving, noise = milliwatts.max(axis=1), 10 ** ((-174 + 80 + 9) / 10)
    sinr = serving / (noise + 0.25 * (milliwatts.sum(axis=1) - serving))
    return milliwatts.argmax(axis=1), 1e8 * np.log2(1 + sinr.clip(0.1, 1000))


@pytest.mark.parametrize(("cell_count", "tolerance"), [(7, 0.003), (127, 0.025)])
def test_rates_match_direct_calculation(cell_count, tolerance):
    coverage = create_coverage(
        cell_count, [OutageInterval(0, 1, [0, 2])], "200 m", sight="never", shadowing=False
    )
    points = np.random.default_rng(0).integers(-50, 50, (500, 2)) * 5.0
    for state, up_sites in enumerate(
        [np.arange(cell_count), np.delete(np.arange(cell_count), [0, 2])]
    ):
        serving_sites, airtimes = coverage.find_serving_sites(points, state)
        best, rates = compute_reference_rates(points, coverage.sites.site_positions[up_sites])
        assert np.mean(serving_sites == up_sites[best]) > 0.96  # The rest are ties.
        np.testing.assert_allclose(8e9 / airtimes, rates, rtol=tolerance)


def test_pixel_cache_collisions_change_no_result():
    points = np.array([[100.0, 50], [100 + 5 * 1024, 50], [100, 50 - 5 * 1024]])  # One slot.
    shared, expected = (
        create_coverage(7),
        [create_coverage(7).find_serving_sites(point[None])[1][0] for point in points],
    )
    for _ in range(2):
        assert shared.find_serving_sites(points)[1].tolist() == expected


@pytest.mark.parametrize("model", ["umi", "uma"])
def test_stationary_users_keep_their_cells_and_rates(model):
    workload = prepare_workload(network__radio=model)
    chunks, airtimes = zip(*workload.create_stream(0).iterate_chunks_with_airtimes(), strict=True)
    actual, rates = Requests.concatenate(chunks), 8e9 / np.concatenate(airtimes)
    assert are_columns_equal(actual, collect_requests(prepare_workload()))
    assert (pd.Series(rates).groupby(actual.users).nunique() == 1).all()
    assert 1e8 * math.log2(1.1) * 0.999 < rates.min() < rates.max() < 1e8 * math.log2(1001) * 1.001
    assert (
        prepare_workload(movement="waypoint").create_stream(0).iterate_chunks_with_airtimes is None
    )


@pytest.mark.parametrize("model", ["umi", "uma"])
@pytest.mark.parametrize("movement", ["still", "waypoint", "commute"])
def test_default_workload_does_not_saturate_airtime(model, movement):
    keys = {"network": {"radio": model}, "duration": "10 min", "movement": movement}
    if movement == "commute":  # Everyone is at work.
        keys["movement"] = {"model": "commute", "leave": "20:00", "back": "4:00", "days": 7}
    busy_ns = sum(
        np.bincount(r.cells, airtimes * 1e6, 7)
        for r, airtimes in prepare_workload(keys).create_stream(0).iterate_chunks_with_airtimes()
    )
    assert 0.05 < busy_ns.max() / 600e9 < 0.7


def test_item_too_large_for_slowest_user_is_rejected():
    with expect_input_error(
        ErrorCode.LIMIT_EXCEEDED, key="network.radio", mentions=["30 d", "10 TB"]
    ):
        prepare_workload(network__radio="umi", workload__size="10 TB").create_stream(0)


def test_run_shares_airtime_between_near_and_far_user():
    points = np.array([[100, 0], [300, 0]])
    tracks = pd.DataFrame({"time": 0, "user": [0, 1], "x": points[:, 0], "y": 0})
    network = {"cells": 1, "radio": {"model": "umi", "sight": "never", "shadowing": False}}
    keys = create_trace_scenario(
        create_requests("ab", time=0, user=[0, 1]), network=network, movement=tracks
    )
    near_s, far_s = 8e6 / compute_reference_rates(points, np.zeros((1, 2)))[1]
    assert edgesim.run(keys).latency_mean_s.item() == pytest.approx(
        (2 * near_s + near_s + far_s) / 2, rel=0.002
    )
