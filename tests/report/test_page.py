"""The HTML report as a browser renders it, and the exported figures."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgesim
from edgesim import report
from edgesim.common.errors import ErrorCode
from edgesim.report.figure_export import MissingFontWarning
from edgesim.report.html.page import render_run_page
from edgesim.report.quantities import parse_magnitudes
from edgesim.report.text.event_descriptions import describe_event
from tests.support.helpers import SMALL_ZIPF_SCENARIO, expect_input_error, invoke_cli, write_file
from tests.support.output_files import read_files
from tools.docs import browser

MARKUP_NAME = "<img src=x onerror=document.title=1>$\\x{$ &amp;"
LONG_NAME = "_" + "long" * 45
CACHES = ["40 items", "5 items", "20 items"]
# Loads the report at the widths of a phone and a desktop, and outputs each frame's state as JSON.
PROBE_PAGE = """<body onload="document.body.textContent = JSON.stringify([...document.querySelectorAll('iframe')]
  .map(({contentDocument: page, contentWindow: frame}) => ({
    title: page.title,
    text: page.body.innerText,
    overflow: page.documentElement.scrollWidth - frame.innerWidth,
    images: [...page.images].map(image => [image.naturalWidth, image.width, image.alt]),
    fetched: frame.performance.getEntriesByType('resource').length,
  })))">
<iframe src="out/report.html" width=360></iframe><iframe src="out/report.html" width=1200></iframe>"""


@pytest.fixture(scope="module")
def sweep_results():
    policies = [{"use": "lru", "name": MARKUP_NAME}, {"use": "lfu", "name": LONG_NAME}, "oracle"]
    return edgesim.run(
        SMALL_ZIPF_SCENARIO | {"policies": policies, "sweep": {"network.cache": CACHES}}
    )


@pytest.fixture(scope="module")
def lru_results():
    return edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": ["lru"]})


@pytest.mark.skipif(not browser.CHROMIUM, reason="Chromium is not installed")
def test_page_renders_in_chromium_at_narrow_and_wide_widths(sweep_results):
    sweep_results.save("out")
    dom = browser.run_chromium(
        write_file("probe.html", PROBE_PAGE), "--allow-file-access-from-files", "--dump-dom"
    )
    frames = json.loads(html.unescape(re.search(r">(\[\{.*\}\])", dom, re.S)[1]))
    assert len(frames) == 2
    for frame in frames:
        assert (frame["title"], frame["fetched"]) == ("edgesim report", 0)
        assert frame["overflow"] <= 0
        assert frame["text"].split("\n")[2].startswith(f"{LONG_NAME} has the highest hit ratio at")
        assert MARKUP_NAME in frame["text"]
        assert len(frame["images"]) >= 9
        for natural_width, displayed_width, alt_text in frame["images"]:
            assert 0 < 0.9 * natural_width <= displayed_width  # So its text stays legible.
            assert alt_text


def test_figures_plot_summary_values_and_escape_names(sweep_results):
    figures = report.figures(sweep_results, at={"network.cache": "5items"})
    summary = sweep_results.summary.set_index(["metric", "policy", "network.cache"]).sort_index()
    for axes, metric in zip(figures["sweep"].axes, ["hit_ratio", "backhaul_load"], strict=True):
        curve, bars = axes.lines[:2]
        rows = summary.loc[metric, MARKUP_NAME].loc[["5 items", "20 items", "40 items"]]
        assert curve.get_xydata().T.tolist() == [[5, 20, 40], rows["mean"].tolist()]
        assert (
            np.reshape(bars.get_ydata(), (3, 3))[:, :2].tolist()
            == rows[["low", "high"]].to_numpy().tolist()
        )
    marker = figures["trade-off"].axes[0].lines[1].get_xydata().tolist()
    assert marker == [
        [summary["mean"][m, MARKUP_NAME, "5 items"] for m in ("backhaul_load", "hit_ratio")]
    ]
    figure = figures["latency"]
    figure.savefig("custom.pdf")
    assert b"/FontFile2" in Path("custom.pdf").read_bytes()
    (legend,) = figure.legends
    assert legend.texts[0].get_text().replace("\n", " ") == MARKUP_NAME
    assert 0 <= legend.get_window_extent().x0 < legend.get_window_extent().x1 <= figure.bbox.x1
    styles = {
        (line.get_color(), (line.get_marker(), line.get_mfc() == "white"))
        for line in legend.legend_handles
    }
    assert [len(set(parts)) for parts in zip(*styles, strict=True)] == [
        3,
        3,
    ]  # Distinct in greyscale.


def test_exported_figures_have_column_width_and_truetype_fonts_and_keep_edited_files(lru_results):
    lru_results.save("out")
    assert invoke_cli("report", "out", "--figures").exit_code == 0
    for name in ("trade-off", "over-time", "latency"):
        pdf = Path(f"out/figures/{name}.pdf").read_bytes()
        assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)
        assert b"/MediaBox [ 0 0 244.8 " in pdf  # 3.4 inches.
        with Image.open(f"out/figures/{name}.png") as image:
            assert image.width == 3.4 * 300
    write_file("out/figures/latency.pdf", "edited")
    before = read_files("out/figures")
    with expect_input_error(ErrorCode.OUTPUT_CONFLICT, mentions="latency.pdf"):
        report.save_figures(lru_results, "out/figures", width=7)
    assert read_files("out/figures") == before


def test_events_map_and_groups_match_their_tables():
    settings = {
        "network": {
            "cells": 19,
            "sites": "hexagonal",
            "cache": "20 items",
            "cell_groups": {"hub": {"near": 0}},
        },
        "groups": {"007": {"share": 0.5}, MARKUP_NAME: {"share": 0.5}},
        "events": [
            {"kind": "outage", "at": "12 min", "for": "4 min", "cell": "hub"},
            {"kind": "wipe", "at": "14 min"},
        ],
        "policies": ["lru"],
    }
    edgesim.run(SMALL_ZIPF_SCENARIO | settings, out="out")
    page, results = Path("out/report.html").read_text(), edgesim.load("out")
    assert "Event 1: from 12 min for 4 min, cell 0 is down" in page
    assert "Measured in the affected cell and 6 nearby" in page
    assert re.findall("concurrent events: (.)", page) == ["2"]
    hits = results.groups.groupby("group")["hit_ratio"].mean()
    assert re.search(rf"<th>007</th>.*<td>{hits['007']:.4f}</td>", page)
    assert "<img src=x" not in page
    figures = report.figures(results)
    others, _halo, highlighted = figures["map"].axes[0].collections
    assert highlighted.get_offsets().tolist() == [[0, 0]]
    cells = (
        results.cells.groupby("cell")["hit_ratio"]
        .mean()
        .to_frame()
        .join(results.sites.set_index("cell"))
    )
    plotted = np.vstack(
        [
            np.column_stack([markers.get_offsets() * 1000, markers.get_array()])
            for markers in (others, highlighted)
        ]
    )
    assert np.array(sorted(plotted.tolist(), key=lambda row: row[2])) == pytest.approx(
        cells.sort_values("hit_ratio")[["x_m", "y_m", "hit_ratio"]].to_numpy()
    )
    (band,) = figures["over-time"].axes[0].patches
    assert (band.get_x(), band.get_width()) == (12, 4)


def test_page_size_is_bounded_with_many_periods_and_points():
    sweep = {"network.cache": [f"{count} items" for count in range(1, 4)], "seed": list(range(5))}
    results = edgesim.run(
        SMALL_ZIPF_SCENARIO
        | {"period": "200 ms", "replications": 1, "policies": ["lru"], "sweep": sweep}
    )
    page = render_run_page(results)
    assert "3 of 5 combinations of the other keys are shown" in page
    assert len(page) < 200_000


def test_missing_glyph_raises_a_warning():
    results = edgesim.run(
        SMALL_ZIPF_SCENARIO | {"policies": [{"use": "lru", "name": "кэш \U00013460"}]}
    )
    with pytest.warns(MissingFontWarning, match="\U00013460"):
        report.figures(results)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["0", "1 kB", "1 KiB"], [0, 1000, 1024]),
        (["1 min", "1 s"], [60e9, 1e9]),
        ([0.5, -1], [0.5, -1]),
        (["1%", "5 items"], None),
        (["1 Gbit/s", "unlimited"], None),
        (["lru", "lfu"], None),
    ],
)
def test_sweep_axis_is_numeric_only_for_quantities_of_one_dimension(labels, expected):
    assert parse_magnitudes(labels) == (expected and dict(zip(labels, expected, strict=True)))


@pytest.mark.parametrize(
    ("settings", "cells", "expected"),
    [
        ({"kind": "link", "between": [0, 1], "rate": "0 bit/s"}, [], "from 1 h onwards, the link between 0 and 1 fails"),
        ({"kind": "backhaul", "cell": 3, "rate": "5 Mbit/s", "for": "2 h"}, ["3"], "from 1 h for 2 h, the backhaul of cell 3 runs at 5 Mbit/s"),
        ({"kind": "wipe", "node": ["DE"], "cell": None}, [], "at 1 h, the cache is wiped at node DE"),
        ({"kind": "resize", "cache": "1%"}, [], "from 1 h onwards, the cache is resized to 1% in every cell"),
        ({"kind": "surge", "cell": ["park"]}, ["0", "1"], "from 1 h onwards, the request rate is multiplied by 3 in the 2 cells of park"),
        ({"kind": "flash-crowd", "near": 0, "rank": 2, "rate": "9/s"}, ["0", "1"], "from 1 h onwards, a flash crowd in cells 0 and 1 requests the item of rank 2 at 9/s"),
    ],
)  # fmt: skip
def test_event_description_states_time_location_and_effect(settings, cells, expected):
    assert describe_event(settings | {"at": "1 h"}, cells) == expected


def test_page_omits_directories_of_swept_paths_and_errors():
    code = (
        "import edgesim\nclass P(edgesim.Predictor):\n  def observe(self, p): open(__file__ + 'x')"
    )
    plugin = write_file("the secret/p.py", code + "\n  def predict(self): ...")
    paths = [write_file(f"the secret/{name}.csv", "time,item\n0,A\n9,A") for name in "ab"]
    sweep = {"workload": [{"kind": "trace", "path": str(path)} for path in paths]}
    with pytest.warns(UserWarning, match="the secret"):
        edgesim.run({"period": "2 s", "policies": [f"{plugin}:P"], "sweep": sweep}, out="out")
    page = Path("out/report.html").read_text()
    assert ("p.pyx" in page, "b.csv" in page, "secret" in page) == (True, True, False)
