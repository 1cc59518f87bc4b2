"""Users' forecasters: the template, the conformance check, loading and listing."""

import importlib
from pathlib import Path

import pytest

import edgesim
from edgesim.plugins.registry import BUILT_IN_FORECASTERS
from tests.support.helpers import invoke_cli, write_file
from tests.support.load_series import make_daily_loads


def test_template_passes_its_check_and_forecasts():
    assert "my_forecaster.py:MyForecaster" in invoke_cli("new", "forecaster").output
    assert invoke_cli("check", "my_forecaster.py:MyForecaster").exit_code == 0
    model = {"use": "my_forecaster.py:MyForecaster", "trust": 1}
    assert edgesim.forecast(make_daily_loads(noise=0), model)["mae"].max() < 1e-9


@pytest.mark.parametrize(
    ("body", "mention"),
    [
        ("return past.values[-1, :1]", "(1,)"),
        ("return past.values[-1] * float('nan')", "nan"),
        ("return past.values[-1] + random.random()", "self.context.rng"),
        ("self.n = getattr(self, 'n', 0) + 1; return past.values[-1] + self.n", "predict"),
        ("return past.values[-24]", "IndexError"),
    ],
)
def test_check_reports_a_contract_violation(body, mention):
    header = "import edgesim, random\nclass A(edgesim.Forecaster):\n  def predict(self, past):"
    result = invoke_cli("check", f"{write_file('a.py', f'{header} {body}')}:A")
    assert result.exit_code == 1
    assert mention in result.output


def test_forecaster_loads_from_an_entry_point_a_module_and_an_object(monkeypatch):
    source = (
        "import edgesim\nclass Five(edgesim.Forecaster):\n  def predict(self, past): return [5]"
    )
    write_file("site/fives.py", source)
    write_file("site/fives-1.dist-info/METADATA", "Name: fives\nVersion: 1")
    write_file("site/fives-1.dist-info/entry_points.txt", "[edgesim.plugins]\nfive = fives:Five")
    monkeypatch.syspath_prepend(Path("site").absolute())
    for model in ("five", "fives:Five", importlib.import_module("fives").Five()):
        assert set(
            edgesim.forecast(make_daily_loads(cells="a"), model).predictions["predicted"]
        ) == {5}


@pytest.mark.parametrize("name", BUILT_IN_FORECASTERS)
def test_built_in_forecaster_is_listed(name):
    assert f"  {name} " in invoke_cli("list").output.partition("Forecasters:")[2]
