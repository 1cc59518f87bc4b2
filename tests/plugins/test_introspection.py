"""The descriptions and settings that are read from plug-in classes."""

import inspect

import pytest

from edgesim.plugins.introspection import SettingDescription, describe_class, describe_entry
from edgesim.plugins.registry import REGISTRY


class BasePlugin:
    """A base class.

    Args:
        rate: The base meaning.
        seed: The inherited meaning.
    """

    def __init__(self, rate: float = 0.1, seed: int = 0):
        pass


class ForwardingPlugin(BasePlugin):
    """The summary.

    A second paragraph.

    Args:
        size: A meaning that
            continues: on the next line.
        rate: The overriding meaning.

    Attributes:
        label: Not an argument's meaning.
    """

    def __init__(self, size: int, rate: float = 0.5, label=None, **others):
        pass


class NonForwardingPlugin(BasePlugin):
    def __init__(self, seed: int = 2):
        pass


def test_settings_include_those_that_keyword_arguments_forward():
    assert describe_class(ForwardingPlugin) == (
        "The summary.\n\nA second paragraph.",
        [
            (
                "size",
                "an integer",
                inspect.Parameter.empty,
                "A meaning that continues: on the next line.",
            ),
            ("rate", "a number", 0.5, "The overriding meaning."),
            ("label", "any value", None, ""),
            ("seed", "an integer", 0, "The inherited meaning."),
        ],
    )


def test_settings_exclude_base_parameters_that_are_not_forwarded():
    setting = SettingDescription("seed", "an integer", 2, "The inherited meaning.")
    assert describe_class(NonForwardingPlugin) == ("", [setting])


@pytest.mark.parametrize("entry", REGISTRY, ids=lambda entry: f"{entry.kind}-{entry.name}")
def test_built_in_documents_every_setting(entry):
    _, settings = describe_entry(entry)
    assert [setting.name for setting in settings if not setting.meaning] == []
    assert [setting.name for setting in settings if setting.allowed_values == "any value"] == []
