"""`edgesim list`, and the help of the commands."""

import subprocess
import sys

import pytest

from edgesim.api.catalog import list_built_ins
from edgesim.cli import main
from edgesim.common.errors import ErrorCode
from edgesim.plugins.registry import REGISTRY
from tests.support.helpers import assert_cli_error, invoke_cli


def get_list_output(*arguments):
    result = invoke_cli("list", *arguments)
    assert result.exit_code == 0
    return " ".join(result.stdout.split())


def test_list_shows_every_registry_entry():
    output = get_list_output()
    assert [entry for entry in REGISTRY if f"{entry.name} {entry.summary}" not in output] == []


def test_every_listed_name_can_be_described():
    for name in {name for summaries in list_built_ins().values() for name in summaries}:
        assert get_list_output(name).startswith(f"{name} (")


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        ("LRU", ["lru (eviction policy)", "no settings"]),
        ("slru", ["protected (default 0.8): a number > 0 and < 1"]),
        ("last", ["last (predictor)", 'pooling (default "pooled")', "last (forecaster)"]),
        ("federated", ["window (", "min_cohort (default 3): an integer >= 1"]),
        ("shot-noise", ["shot-noise (workload)", "shot-noise (scenario)"]),
    ],
)
def test_description_has_each_kind_and_setting(name, expected_texts):
    output = get_list_output(name)
    assert [text for text in expected_texts if text not in output] == []


def test_numbered_steps_in_a_description_keep_their_own_lines():
    assert "\n  2. " in invoke_cli("list", "dmtp").stdout


def test_unknown_name_gets_a_suggestion():
    assert_cli_error(invoke_cli("list", "ewmaa"), ErrorCode.UNKNOWN_NAME, ["'ewmaa'", "'ewma'"])


@pytest.mark.parametrize("name", main.commands)
def test_command_help_has_an_example_and_describes_each_option(name):
    assert f"edgesim {name}" in invoke_cli(name, "--help").stdout.partition("Example")[2]
    options = [each for each in main.commands[name].params if each.param_type_name == "option"]
    assert all(option.help for option in options)


@pytest.mark.parametrize("arguments", [["run", "--help"], ["list"], ["new", "study"]])
def test_light_command_imports_no_numerical_library(arguments):
    script = (
        "import sys; from edgesim.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "assert not {'numpy', 'pandas', 'numba', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
