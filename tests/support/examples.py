"""Code examples and command lines in Markdown pages."""

import re
import shlex

import edgesim
from edgesim.cli import main
from edgesim.common.metrics import VIDEO_METRICS
from edgesim.sizing.targets import parse_targets
from tests.support.helpers import REPOSITORY_ROOT, write_file

PAGES = {
    path.relative_to(REPOSITORY_ROOT).as_posix(): path.read_text()
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]
}
TUTORIAL_PAGE = "docs/tutorial.md"  # Its examples depend on each other, so it has its own test.
# Source code -> (page, language). A `python` block defines `runs`, and a `py` block need not.
EXAMPLES = {
    code: (page, language)
    for page, text in PAGES.items()
    if page != TUTORIAL_PAGE
    for language, code in re.findall(r"```(python|py|yaml)\n(.*?)```", text, re.S)
}


def run_example(language, code):
    if language == "yaml":
        assert edgesim.run(write_file("study.yaml", code)).status.eq("ok").all()
    else:
        namespace = {"__name__": "example"}
        exec(code, namespace)  # noqa: S102
        assert language == "py" or namespace["runs"].hit_ratio.between(0, 1).all()


def list_options(command_name):
    parameters = main.commands[command_name].params
    names = [name for each in parameters for name in each.opts + each.secondary_opts]
    return {name for name in names if name.startswith("--")}


def validate_command_line(line):
    """Assert that the command and its options exist, and that its targets parse."""
    _, command_name, *arguments = shlex.split(line, comments=True)
    used_options = {argument for argument in arguments if argument.startswith("--")}
    assert used_options <= list_options(command_name) | {"--help"}
    command = main.commands[command_name]
    context = command.make_context(command_name, arguments, resilient_parsing=True)
    if targets := context.params.get("targets"):
        parse_targets(targets, VIDEO_METRICS)
