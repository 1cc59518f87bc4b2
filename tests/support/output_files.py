"""Inspection of output directories, and a plug-in that makes runs fail."""

import base64
import re
from pathlib import Path

FAILING_PREDICTOR = """
import edgesim
class Broken(edgesim.Predictor):
    def observe(self, period): raise RuntimeError("injected failure")
    def predict(self): pass
"""


def read_files(directory):
    """Return the content of each file in `directory` by name, without subdirectories."""
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def extract_svg_images(page):
    return [base64.b64decode(data).decode() for data in re.findall(r"base64,([^\"]+)", page)]


def disable_chart_rendering(monkeypatch):
    """Omit the images from HTML reports, which take most of the time to save small results."""
    monkeypatch.setattr("edgesim.report.charts.chart.render_svg_panels", lambda _chart: [])
