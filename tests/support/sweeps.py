"""Scenarios and plug-in files for the tests of sweeps and their execution."""

from tests.support.helpers import SMALL_ZIPF_SCENARIO, write_file

TINY_SCENARIO = SMALL_ZIPF_SCENARIO | {
    "duration": "6 min",
    "policies": ["lru", {"use": "ewma", "name": "slow"}],
}
# The predictor depends on a sibling module and on a data file, and logs each run that it starts.
# With `variant` 13 it kills its process, unless the file `crash_disabled` exists.
PLUGIN_SOURCE = """
import os
from pathlib import Path
import edgesim
import tuning

class Custom(edgesim.Predictor):
    def __init__(self, variant=0):
        self.variant = variant
        self.threshold = float((Path(__file__).parent / "threshold.txt").read_text())

    def start(self):
        with open("starts.log", "a") as log:
            print(self.variant, file=log)
        if self.variant == 13 and not os.path.exists("crash_disabled"):
            os.kill(os.getpid(), 9)

    def observe(self, period):
        self.totals = period.totals

    def predict(self):
        return self.totals * (self.totals >= self.threshold + tuning.EXTRA)
"""
SAVING_PLUGIN_SOURCE = f"""{PLUGIN_SOURCE}
    def export(self):
        return {{"totals": self.totals}}, {{}}

    def restore(self, arrays, description):
        self.threshold = arrays["totals"].mean()
"""


def disable_report(monkeypatch):
    """Save an empty report.html, because rendering it would dominate the test's time."""
    monkeypatch.setattr("edgesim.api.results.render_run_page", lambda *_: "")


def create_plugin_scenario(**keys):
    write_file("plugins/custom.py", PLUGIN_SOURCE)
    write_file("plugins/tuning.py", "EXTRA = 0")
    write_file("plugins/threshold.txt", "1")
    return (
        TINY_SCENARIO | {"replications": 1, "policies": ["lru", "plugins/custom.py:Custom"]} | keys
    )
