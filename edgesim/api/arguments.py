"""Parsing of command-line arguments that use the syntax of scenario files."""

from typing import Any

lazy from edgesim.config import document


def parse_inline_mapping(text: str, option: str) -> Any:
    """Return `text` parsed as a YAML mapping if it starts with "{", and otherwise unchanged.

    `option` is the location in an error message.
    """
    return document.parse_yaml(text, option) if text.startswith("{") else text
