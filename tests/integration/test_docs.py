"""The examples, commands, links and paths in the documentation are valid."""

import importlib.util
import re
from pathlib import Path

import pytest

from edgesim.cli import main
from edgesim.common.metrics import (
    METRICS,
)
from edgesim.config.search_paths import list_bundled_scenarios
from edgesim.experiment.sweep.points import Sweep
from edgesim.plugins.registry import REGISTRY
from tests.support.examples import (
    EXAMPLES,
    PAGES,
    list_options,
    run_example,
    validate_command_line,
)
from tests.support.helpers import REPOSITORY_ROOT


@pytest.mark.usefixtures("single_thread")
@pytest.mark.parametrize("code", EXAMPLES, ids=lambda code: EXAMPLES[code][0])
def test_example_runs(code):
    run_example(EXAMPLES[code][1], code)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(page):
    text = PAGES[page]
    shell_blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.S))
    inline_commands = re.findall(r"`(edgesim [a-z][^`]*)`", text)
    for line in re.findall(r"^edgesim .*", shell_blocks, re.M) + inline_commands:
        validate_command_line(line)
    for module in re.findall(r"python -m (tools[\w.]+)", text):
        assert importlib.util.find_spec(module), module


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve(page):
    path = REPOSITORY_ROOT / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target_path = path.parent / (target or path.name)
        assert target_path.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text().lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, target


def test_readme_links_every_page():
    assert [page for page in PAGES if f"({page})" not in PAGES["README.md"]] == ["README.md"]


def test_architecture_page_names_existing_files():
    paths = re.findall(r"`([\w/]+/\w+\.py)`", PAGES["docs/design/architecture.md"])
    assert paths
    assert [
        p
        for p in paths
        if not ((REPOSITORY_ROOT / p).exists() or (REPOSITORY_ROOT / "edgesim" / p).exists())
    ] == []


def test_reference_lists_every_metric_built_in_scenario_and_option():
    options = {option for name in main.commands for option in list_options(name)}
    for page, names in {
        "results": METRICS,
        "built-ins": [entry.name for entry in REGISTRY],
        "scenarios": list_bundled_scenarios(),
        "command-line": options,
    }.items():
        text = PAGES[f"docs/reference/{page}.md"]
        assert [name for name in names if not re.search(rf"`{name}[` ]", text)] == []


@pytest.mark.parametrize("name", list_bundled_scenarios())
def test_bundled_scenario_is_valid_at_every_point(name):
    Path("movielens-small").mkdir()  # Validation checks only that the directory exists.
    assert all(point.scenario.policies for point in Sweep.from_scenario(name).build_points())
