"""Figures of any metric against any swept key, their styles, and the user's `rcParams`."""

import io
import math
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import edgesim
from edgesim import report
from edgesim.common.errors import ErrorCode
from edgesim.plugins.registry import BUILT_IN_FORECASTERS, BUILT_IN_POLICIES, PluginKind
from edgesim.report.charts.line_styles import assign_styles
from edgesim.report.quantities import sort_labels
from tests.support.helpers import SMALL_ZIPF_SCENARIO, expect_input_error, invoke_cli
from tests.support.result_factories import build_results, build_sweep_results

T_QUANTILE = 12.7062  # Student's t for 95% and one degree of freedom.
HIT_RATIOS = {
    "1 GB": {"lru": [0.60, 0.61], "mine": [0.70, 0.71]},
    "10 MB": {"lru": [0.20, 0.21], "mine": [0.30, None]},
    "100 MB": {"lru": [0.40, 0.41], "mine": [0.50, 0.51]},
}


@pytest.fixture(scope="module")
def results():
    return build_sweep_results(HIT_RATIOS, satisfaction={"lru": [0.8, 0.81], "mine": 0.9})


def get_curves(axes):
    return {line.get_label(): line for line in axes.lines if line.get_label()[0] != "_"}


def get_texts(texts):
    return [text.get_text().replace("\n", " ") for text in texts]


def test_hit_ratio_has_intervals_a_load_panel_and_gaps_for_failed_runs(results):
    figure = report.plot_metric(results, "hit_ratio")
    hits, loads = figure.axes
    assert get_texts(loads.get_xticklabels()) == ["10 MB", "100 MB", "1 GB"]
    assert list(get_curves(hits)["lru"].get_xdata()) == [1e7, 1e8, 1e9]
    assert get_curves(loads)["lru"].get_ydata() == pytest.approx([0.795, 0.595, 0.395])
    expected = [math.nan, 0.505, 0.705]
    assert get_curves(hits)["mine"].get_ydata() == pytest.approx(expected, nan_ok=True)
    margin = T_QUANTILE * 0.005
    assert hits.lines[1].get_ydata()[:2] == pytest.approx([0.205 - margin, 0.205 + margin], 1e-4)
    assert get_texts(figure.legends[0].texts) == ["lru", "mine (failed at 1 of 3 points)"]
    assert (hits.get_xscale(), hits.get_ylim()[0]) == ("log", 0)
    assert len(report.plot_metric(results, "hit_ratio", with_load=False).axes) == 1


def test_other_swept_keys_get_panels_from_saved_results(monkeypatch):
    monkeypatch.setattr("edgesim.report.charts.chart.render_svg_panels", lambda _chart: [])
    sweep = {"network.cache": ["10%", "2%"], "workload.exponent": [1.2, 0.5]}
    settings = {"policies": ["lru", "ewma"], "metrics": ["ndcg@5"], "sweep": sweep}
    runs = edgesim.run(SMALL_ZIPF_SCENARIO | settings | {"duration": "8 min"}, out="out")
    means = runs.groupby(["policy", *sweep])["ndcg@5"].mean()["ewma"]
    figure = report.plot_metric("out", "ndcg@5", along="workload.exponent")
    for axes, cache in zip(figure.axes, ["2%", "10%"], strict=True):
        assert axes.get_title("left") == f"network.cache = {cache}"
        ((name, curve),) = get_curves(axes).items()
        assert (name, list(curve.get_xdata())) == ("ewma", [0.5, 1.2])
        assert curve.get_ydata() == pytest.approx(means[cache].to_numpy())
    (axes,) = report.plot_metric(runs, "ndcg@5", at={"workload.exponent": 0.5}).axes
    expected = [means["2%", 0.5], means["10%", 0.5]]
    assert get_curves(axes)["ewma"].get_ydata() == pytest.approx(expected)
    options = ["--metric", "ndcg@5", "--at", "network.cache=2%", "--table", "markdown"]
    assert invoke_cli("report", "out", *options).exit_code == 0
    assert Path("out/figures/ndcg-5-vs-workload-exponent.pdf").exists()
    expected_table = report.format_table(runs, "ndcg@5", at={"network.cache": "2%"})
    assert Path("out/figures/table.md").read_text() == expected_table


def test_forecast_errors_are_plotted_by_forecaster():
    settings = {"policies": ["lru"], "forecasters": ["last"], "forecast": {"interval": "2 min"}}
    runs = edgesim.run(SMALL_ZIPF_SCENARIO | settings)
    (axes,) = report.plot_metric(runs, "nrmse_mean").axes
    mean = runs.forecasts["nrmse_mean"].mean()
    assert get_curves(axes)["last"].get_ydata() == pytest.approx([mean])
    assert f"| last | {mean:.4f} " in report.format_table(runs, "nrmse_mean")


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_existing_axes_keep_their_scales_and_state_the_load(results, scale):
    axes = Figure().subplots()
    axes.set(xscale=scale, yscale=scale, ylim=(0.1, 0.9))
    assert report.plot_metric(results, "hit_ratio", policies="lru", ax=axes) is axes.figure
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_ylim()) == (scale, scale, (0.1, 0.9))
    assert get_texts(axes.get_legend().texts) == ["lru (backhaul load 0.395 to 0.795)"]


def test_scale_applies_as_an_argument_and_afterwards(results):
    (axes,) = report.plot_metric(results, "satisfaction", xscale="linear", yscale="log").axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("linear", "log")
    axes = report.plot_metric(results, "hit_ratio").axes[0]
    axes.set_yscale("log")
    assert 0.1 < axes.get_ylim()[0] < 0.205
    assert all(label.get_parse_math() for label in axes.get_yticklabels())


def test_rc_params_apply_and_are_not_modified(results):
    colours = ["#111111", "#ff0000", "#00ff00"]
    settings = {"font.family": "serif", "font.size": 13, "figure.figsize": (5, 4)}
    settings |= {"lines.linewidth": 3, "axes.prop_cycle": matplotlib.cycler(color=colours)}
    with matplotlib.rc_context(settings):
        before = matplotlib.rcParams.copy()
        figure = report.plot_metric(results, "satisfaction")
        figure.savefig(io.BytesIO(), format="svg")
        assert matplotlib.rcParams.copy() == before
    (axes,) = figure.axes
    assert list(figure.get_size_inches()) == [5, 4]
    for text in (axes.yaxis.label, axes.get_xticklabels()[0], figure.legends[0].texts[0]):
        assert (text.get_fontsize(), text.get_fontfamily()) == (13, ["serif"])
    curves = get_curves(axes).values()
    assert len({curve.get_color() for curve in curves} & set(colours)) == 2
    assert [curve.get_linewidth() for curve in curves] == pytest.approx([3, 3])


def test_names_are_escaped_for_usetex():
    with matplotlib.rc_context({"text.usetex": True}):
        figure = report.plot_metric(build_sweep_results({"5%": {"a_b": [0.5]}}), "backhaul_load")
    assert get_texts(figure.legends[0].texts) == [r"a\_b"]
    assert get_texts(figure.axes[0].get_xticklabels()) == [r"5\%"]


def test_policy_keeps_its_style_in_other_scenarios(results):
    other = build_results({"lfu": [0.1], "mine": [0.2], "gru": [0.3], "lru": [0.4]})
    first, second = (get_curves(report.plot_metric(each).axes[0]) for each in (results, other))
    for name in ("lru", "mine"):
        assert first[name].get_color() == second[name].get_color()
        assert first[name].get_marker() == second[name].get_marker()
    assert len({curve.get_color() for curve in second.values()}) == 4


def test_styles_are_distinct_and_colours_depend_only_on_the_name():
    policies = [
        name for name, entry in BUILT_IN_POLICIES.items() if entry.kind != PluginKind.PLACEMENT
    ]
    for names in (policies, BUILT_IN_FORECASTERS, [f"model-{index}" for index in range(20)]):
        styles = assign_styles(names)
        assert len({style.colour for style in styles.values()}) == len(names)
        assert len({(style.marker, style.dashes) for style in styles.values()}) == len(names)
        for name, style in styles.items():
            alone = assign_styles([name])[name]
            assert style.colour == alone.colour
            assert name.startswith("model") or style.marker == alone.marker, name


@pytest.mark.parametrize(
    "expected",
    [
        ["0", "200 MB", "1 GB", "1 GiB"],
        ["0.5%", "2%", "10%"],
        ["90 items", "500 items", "1,000 items"],
        ["30 min", "2 h", "1 d"],
        ["100 Mbit/s", "1 Gbit/s", "unlimited"],
        ["30/min", "2/s"],
        ["500 m", "2 km"],
        ["5%", "0.1", "50%"],
        [-1, 0.5, 2, 10],
        ["0", "0.5", "10", "pooled"],
        ["2020-02-01", "2020-10-01 12:00"],
    ],
)
def test_quantities_sort_numerically(expected):
    assert sort_labels(reversed(expected)) == expected


def test_dimensions_are_grouped_and_other_values_keep_their_order():
    labels = ["z", "10%", "1 GB", "a", "2%", "5 MB"]
    assert sort_labels(labels) == ["2%", "10%", "5 MB", "1 GB", "z", "a"]


@pytest.mark.parametrize(
    ("options", "code", "key"),
    [
        ({"metrics": "ndcg@10"}, ErrorCode.UNKNOWN_NAME, "metrics"),
        ({"metrics": "epsilon"}, ErrorCode.INSUFFICIENT_DATA, "metrics"),
        ({"metrics": "nrmse_mean"}, ErrorCode.INSUFFICIENT_DATA, "metrics"),
        ({"metrics": ["nrmse_mean", "hit_ratio"]}, ErrorCode.CONFLICTING_SETTINGS, "metrics"),
        ({"policies": ["lfu"]}, ErrorCode.UNKNOWN_NAME, "policies"),
        ({"along": "seed"}, ErrorCode.UNKNOWN_KEY, "seed"),
        ({"yscale": "logarithmic"}, ErrorCode.INVALID_VALUE, "yscale"),
        ({"at": {"network.cache": "1 GB"}, "xscale": "log"}, ErrorCode.CONFLICTING_SETTINGS, "xscale"),
        ({"ax": np.array(Figure().subplots(3))}, ErrorCode.CONFLICTING_SETTINGS, "ax"),
    ],
)  # fmt: skip
def test_invalid_selection_gives_one_error(results, options, code, key):
    with expect_input_error(code, key=key):
        report.plot_metric(results, **options)
