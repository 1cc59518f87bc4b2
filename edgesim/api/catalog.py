"""`edgesim list`: the built-in plug-ins, workloads and scenarios."""

from pathlib import Path
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config.search_paths import list_bundled_scenarios
from edgesim.config.workload_kinds import WORKLOAD_KINDS
from edgesim.plugins.introspection import SettingDescription, describe_entry
from edgesim.plugins.registry import REGISTRY, PluginKind, RegistryEntry, find_installed_plugins
lazy from edgesim.config import document

# The title of each kind's section, and the noun for one member.
_KIND_LABELS = {
    PluginKind.EVICTION: ("Eviction policies", "eviction policy"),
    PluginKind.ADMISSION: ("Admission policies", "admission policy"),
    PluginKind.PREDICTOR: ("Predictors", "predictor"),
    PluginKind.BOUND: (
        "Offline references (use future requests; not upper bounds)",
        "offline reference",
    ),
    PluginKind.REPLAY: ("Upper bounds (replay only)", "upper bound, for replay only"),
    PluginKind.PLACEMENT: ("Placements", "placement"),
    PluginKind.BITRATE_RULE: ("Bitrate rules", "bitrate rule"),
    PluginKind.INSTALLED: ("Plug-ins from other packages", "plug-in from another package"),
    PluginKind.FORECASTER: ("Forecasters", "forecaster"),
}


class BuiltInDescription(NamedTuple):
    name: str
    kind: str
    text: str  # Paragraphs, separated by blank lines.
    settings: list[SettingDescription] | None  # None for a workload or a scenario.


def _list_plugins() -> list[RegistryEntry]:
    return [*REGISTRY, *find_installed_plugins().values()]


def _list_workloads() -> dict[str, str]:
    return {name: kind.summary for name, kind in WORKLOAD_KINDS.items()}


def _read_title(path: Path) -> str:
    """Return the `title` of the scenario file `path`, or else the comment on its first line."""
    text = document.read_scenario_text(path)
    title = document.parse_yaml(text, path.name).get("title")
    return str(title or text.partition("\n")[0].removeprefix("# "))


def read_bundled_scenarios() -> dict[str, str]:
    """Return the YAML text of each bundled scenario, by name."""
    return {
        name: path.read_text(encoding="utf-8") for name, path in list_bundled_scenarios().items()
    }


def list_built_ins() -> dict[str, dict[str, str]]:
    """Return a one-line summary of each built-in, by section title and name."""
    entries = _list_plugins()
    sections = {
        title: {entry.name: entry.summary for entry in entries if entry.kind == kind}
        for kind, (title, _) in _KIND_LABELS.items()
    }
    sections["Workloads"] = _list_workloads()
    sections["Scenarios"] = {
        name: _read_title(path) for name, path in list_bundled_scenarios().items()
    }
    return {title: rows for title, rows in sections.items() if rows}


def describe_built_in(name: str) -> list[BuiltInDescription]:
    """Return a description of each built-in that is called `name`, in any letter case."""
    entries, workloads, scenarios = _list_plugins(), _list_workloads(), list_bundled_scenarios()
    key = name.lower()
    descriptions = [
        BuiltInDescription(entry.name, _KIND_LABELS[entry.kind][1], *describe_entry(entry))
        for entry in entries
        if entry.name.lower() == key
    ]
    if key in workloads:
        text = f"{workloads[key]}.\n\nSelect it with `workload: {{kind: {key}}}` in a scenario."
        descriptions.append(BuiltInDescription(key, "workload", text, None))
    if key in scenarios:
        text = f"{_read_title(scenarios[key])}\n\n`edgesim new {key}` writes a copy of it."
        descriptions.append(BuiltInDescription(key, "scenario", text, None))
    if not descriptions:
        names = dict.fromkeys([*(entry.name for entry in entries), *workloads, *scenarios])
        raise InputError(
            f"Unknown name {quote_value(name)}. {suggest_choice(name, names)}",
            ErrorCode.UNKNOWN_NAME,
        )
    return descriptions
