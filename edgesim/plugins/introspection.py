"""The description and settings of a built-in plug-in, from its signature and docstring."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from edgesim.kernel.policies.table import KERNEL_POLICIES
from edgesim.plugins.registry import RegistryEntry
lazy from edgesim.plugins.api.settings import SegmentShare, describe_type
lazy from edgesim.plugins.loader import PluginSpec

_SECTION_HEADING = re.compile(r"^([A-Z]\w+):\n", re.MULTILINE)
_ARGUMENT_NAME = re.compile(r"^    (\w+): ", re.MULTILINE)


class SettingDescription(NamedTuple):
    name: str
    allowed_values: str
    default: Any  # `inspect.Parameter.empty` if the setting is required.
    meaning: str  # Empty if it is undocumented.


def _split_at(pattern: re.Pattern[str], text: str) -> tuple[str, dict[str, str]]:
    """Return the text before the first match of `pattern`, and the text after each, by group 1."""
    head, *parts = pattern.split(text)
    return head, dict(zip(parts[::2], parts[1::2], strict=True))


def _parse_docstring(plugin_class: type) -> tuple[str, dict[str, str]]:
    """Return the leading paragraphs and the `Args:` entries of a Google-style class docstring."""
    description, sections = _split_at(
        _SECTION_HEADING, inspect.cleandoc(plugin_class.__doc__ or "")
    )
    _, arguments = _split_at(_ARGUMENT_NAME, sections.get("Args", ""))
    return description.strip(), {name: " ".join(text.split()) for name, text in arguments.items()}


def _iterate_parameters(plugin_class: type) -> Iterator[inspect.Parameter]:
    """Yield the constructor's parameters, and those of the bases that `**kwargs` reaches."""
    for base in plugin_class.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = inspect.signature(base, eval_str=True).parameters.values()
            yield from (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
                return


def describe_class(plugin_class: type) -> tuple[str, list[SettingDescription]]:
    """Return the description and the settings of `plugin_class`, including inherited ones."""
    meanings: dict[str, str] = {}
    for base in reversed(plugin_class.__mro__):
        meanings |= _parse_docstring(base)[1]
    settings: dict[str, SettingDescription] = {}
    for parameter in _iterate_parameters(plugin_class):
        name, annotation = parameter.name, parameter.annotation
        allowed_values = describe_type(Any if annotation is parameter.empty else annotation)
        setting = SettingDescription(
            name, allowed_values, parameter.default, meanings.get(name, "")
        )
        settings.setdefault(name, setting)
    return _parse_docstring(plugin_class)[0], list(settings.values())


def describe_entry(entry: RegistryEntry) -> tuple[str, list[SettingDescription]]:
    """Return the description and the settings of the plug-in that `entry` registers."""
    if entry.target:
        description, settings = describe_class(
            PluginSpec(entry.name, target=entry.target).load_class()
        )
        return description or f"{entry.summary}.", settings
    settings = []
    if (policy := KERNEL_POLICIES.get(entry.name)) and policy.share_setting:
        name, default = policy.share_setting
        meaning = f"The fraction of the cache's capacity that the {name} segment has."
        settings.append(SettingDescription(name, describe_type(SegmentShare), default, meaning))
    return f"{entry.summary}.", settings
