"""Exceptions that the command line reports without a traceback, and their codes."""

import datetime
import difflib
from collections.abc import Iterable
from enum import StrEnum, auto


class ErrorCode(StrEnum):
    """The cause of an `InputError`. Codes are stable; message text is not."""

    INVALID_VALUE = auto()  # Wrong type, unparsable, or outside its valid range.
    INVALID_UNIT = auto()  # A quantity whose unit is missing, unknown or of another dimension.
    AMBIGUOUS_VALUE = auto()  # More than one reading is possible.
    MISSING_VALUE = auto()  # A required key, argument or field is absent or empty.
    DUPLICATE_VALUE = auto()
    CONFLICTING_SETTINGS = auto()  # Each is valid alone.
    UNKNOWN_KEY = auto()
    UNKNOWN_NAME = auto()  # Of a policy, cell, node, group, metric or other entity.
    LIMIT_EXCEEDED = auto()
    SYNTAX_ERROR = auto()
    FILE_NOT_FOUND = auto()
    UNREADABLE_FILE = auto()  # An operating system error, or corrupt or truncated content.
    INVALID_ENCODING = auto()
    UNSUPPORTED_FORMAT = auto()
    UNSUPPORTED_VERSION = auto()
    MISSING_COLUMN = auto()
    AMBIGUOUS_COLUMN = auto()
    INSUFFICIENT_DATA = auto()
    INVALID_TOPOLOGY = auto()
    UNMET_REQUIREMENT = auto()  # A policy needs something that the workload or network lacks.
    DATA_LEAKAGE = auto()  # Training data overlaps or follows the scored data.
    INVALID_PLUGIN = auto()
    MISSING_DEPENDENCY = auto()  # An optional package or a device.
    OUTPUT_CONFLICT = auto()  # Writing would overwrite other data, or the path is locked.
    UNWRITABLE_OUTPUT = auto()
    CLUSTER_UNAVAILABLE = auto()


class InputError(ValueError):
    """Invalid user input. The message names the location, the value and the fix.

    Attributes:
        code: The cause, for programs to branch on.
        key: The dotted scenario key, parameter or column at fault, if there is one.
        line: The 1-based line or row in the input file, if there is one.
    """

    def __init__(
        self,
        message: str,
        code: ErrorCode = ErrorCode.INVALID_VALUE,
        *,
        key: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.key = key
        self.line = line

    def add_context(
        self, prefix: str, *, key: str | None = None, line: int | None = None
    ) -> InputError:
        """Return a copy whose message starts with `prefix`, with `key` and `line` if given."""
        return InputError(f"{prefix}{self}", self.code, key=key or self.key, line=line or self.line)


class PluginError(Exception):
    """A plug-in raised an exception or violated its contract. Only that run fails."""


def suggest_choice(value: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `value`, or lists all `choices`."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(str(value)[:200].lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Valid choices: {', '.join(choices)}." if choices else "Remove it."


def quote_value(value: object) -> str:
    """Return the repr of `value`, truncated to 70 characters."""
    # YAML parses some unquoted text as a date, which is shown as it was written.
    text = repr(str(value) if isinstance(value, datetime.date) else value)
    return text if len(text) <= 70 else f"{text[:67]}..."
