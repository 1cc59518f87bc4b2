"""Migration of version 1 forecast results, which have no `forecast.yaml`.

edgesim 0.2.0 stored a forecast's settings, notes, failures and timings only in `report.html`. The
patterns here match that version's markup, and are independent of the current templates.
"""

import html
import re
from pathlib import Path
from typing import Any

from edgesim.config import document
from edgesim.results.forecast_data import FORECAST_SETTINGS_FILE

VERSION_1_PAGE = "report.html"
_SETTINGS_PATTERN = re.compile(r"<pre>([^<]*^results_version: 1$[^<]*)</pre>", re.MULTILINE)
_NOTE_PATTERN = re.compile(r"<li>([^<]*)</li>")
_PROBLEM_PATTERN = re.compile(r'<p class="problem">([^<]*)</p>')
# A table row starts with the model's name, and ends with its time in seconds.
_TIMING_PATTERN = re.compile(r"<tr><th[^>]*>([^<]*)</th>.*>([\d.]+)</td></tr>")


def read_version_1_details(directory: Path) -> dict[str, Any] | None:
    """Return the keys of `forecast.yaml` for the forecast results in `directory`.

    Return None if the directory has that file, or has no page of version 1.
    """
    path = directory / VERSION_1_PAGE
    if (directory / FORECAST_SETTINGS_FILE).exists() or not path.is_file():
        return None
    page = path.read_text("utf-8", "replace")
    if not (settings := _SETTINGS_PATTERN.search(page)):
        return None
    return {
        "provenance": document.parse_yaml(html.unescape(settings[1]), str(path)),
        "notes": list(map(html.unescape, _NOTE_PATTERN.findall(page))),
        "problems": list(map(html.unescape, _PROBLEM_PATTERN.findall(page))),
        "seconds": {
            html.unescape(model): float(time_s) for model, time_s in _TIMING_PATTERN.findall(page)
        },
    }


def build_migrated_files(directory: Path) -> dict[str, bytes]:
    """Return the files to write to a forecast's `directory` when its page is replaced."""
    details = read_version_1_details(directory)
    return {FORECAST_SETTINGS_FILE: document.dump_yaml(details).encode()} if details else {}
