"""A scenario as a YAML document: parsing, dumping, setting dotted keys and locating keys."""

import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
lazy import numpy as np
lazy import pandas as pd

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config import yaml_syntax
from edgesim.config.numpy_values import convert_numpy

type KeyPath = Sequence[str | int]

_MAX_BYTES = 1_000_000
# The key that a section's short form sets. For other sections it is `use`.
_SHORT_FORMS = {
    "workload": "kind",
    "movement": "model",
    "radio": "model",
    "neighbours": "count",
    "video": "manifest",
    **dict.fromkeys(("load", "pretrain", "sites", "topology"), "path"),
}
_PLUGIN_KEYS = ("admission", "placement", "policy", "forecaster", "abr")
_NAMED_LISTS = {"policies": "policy", "forecasters": "forecaster"}


def _serialize_yaml(value: Any, *, flow_style: bool, width: int) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = flow_style
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = width
    yaml.dump(value, text)
    return text.getvalue()


def copy_document(document: Any) -> Any:
    """Return a deep copy within the size limits, in which YAML aliases share no objects."""
    value_count = 0

    def copy_node(node: Any, depth: int) -> Any:
        nonlocal value_count
        value_count += 1
        if value_count > yaml_syntax.MAX_VALUES or depth > yaml_syntax.MAX_DEPTH:
            problem = (
                yaml_syntax.DEPTH_MESSAGE
                if depth > yaml_syntax.MAX_DEPTH
                else yaml_syntax.SIZE_MESSAGE
            )
            raise InputError(problem, ErrorCode.LIMIT_EXCEEDED)
        if isinstance(node, Mapping):
            return {key: copy_node(value, depth + 1) for key, value in node.items()}
        return (
            [copy_node(value, depth + 1) for value in node] if type(node) in (list, tuple) else node
        )

    return copy_node(document, 1)


def parse_yaml(text: str, source_name: str) -> Any:
    """Return the document in `text`. `source_name` identifies it in error messages."""
    try:
        return copy_document(yaml_syntax.create_yaml_reader().load(text))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        location = f"{source_name}, line {line}" if line else source_name
        raise InputError(
            f"{location}: invalid YAML: {' '.join(str(error.problem).split()):.200}. "
            + yaml_syntax.get_syntax_hint(error),
            ErrorCode.SYNTAX_ERROR,
            line=line,
        ) from None
    except InputError as error:
        raise error.add_context(f"{source_name}: ") from None
    except (YAMLError, ValueError, TypeError, AssertionError, RecursionError) as error:
        reason = str(error).partition("\n")[0] or "invalid YAML."
        raise InputError(f"{source_name}: {reason}", ErrorCode.SYNTAX_ERROR) from None


def read_scenario_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise InputError(
                f"{path} exceeds the limit of 1 MB for a scenario. If it is a trace, rename it.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        return yaml_syntax.replace_nonbreaking_spaces(text)
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8.", ErrorCode.INVALID_ENCODING
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}.", ErrorCode.UNREADABLE_FILE
        ) from None


def dump_yaml(document: Any) -> str:
    return _serialize_yaml(document, flow_style=False, width=1000)


def dump_inline_yaml(value: Any) -> str:
    return _serialize_yaml(value, flow_style=True, width=sys.maxsize).removesuffix("...\n").strip()


def to_serializable(value: Any) -> Any:
    """Return `value` with a string in place of each object that YAML cannot represent."""
    if isinstance(value, dict):
        return {str(key): to_serializable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_serializable(item) for item in value]
    if isinstance(value, pd.DataFrame):
        return "(a DataFrame)"
    if isinstance(value, np.generic):
        return to_serializable(convert_numpy(value))
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)


def find_key_line(text: str, key: KeyPath) -> int | None:
    """Return the 1-based line of `key`, or of its longest prefix that `text` contains."""
    node, line = yaml_syntax.create_yaml_reader().compose(text), None
    for part in key:
        children = node.value if node is not None and isinstance(node.value, list) else []
        for index, child in enumerate(children):
            label, value = child if isinstance(child, tuple) else (child, child)
            if str(label.value if isinstance(child, tuple) else index) == str(part):
                node, line = value, label.start_mark.line + 1
                break
        else:
            break
    return line


def _find_entry_index(entries: list[Any], list_key: str | int, part: str) -> int:
    """Return the index of the entry that `part` gives by index, or by a plug-in's name."""
    noun, names = _NAMED_LISTS.get(str(list_key)), []
    if noun:
        plugins = [entry if isinstance(entry, dict) else {"use": entry} for entry in entries]
        references = [plugin.get("name") or plugin.get("use") for plugin in plugins]
        texts = [
            reference
            if isinstance(reference, str | int | float)
            else getattr(reference, "__name__", None)
            for reference in references
        ]
        names = [
            str(text or type(reference).__name__).rpartition(":")[2]
            for text, reference in zip(texts, references, strict=True)
        ]
    if names.count(part) == 1:
        return names.index(part)
    if part.isdecimal() and int(part) < len(entries):
        return int(part)
    if not noun:
        raise InputError(
            f"{list_key} is a list of length {len(entries)}, and has no index "
            f"{quote_value(part)}. Indices start at 0.",
            ErrorCode.UNKNOWN_KEY,
        )
    hint = "Give each a unique `name`." if part in names else suggest_choice(part, names)
    code = ErrorCode.AMBIGUOUS_VALUE if part in names else ErrorCode.UNKNOWN_NAME
    raise InputError(f"no unique {noun} is named {quote_value(part)}. {hint}", code)


def _resolve_component(node: Any, node_key: str | int, part: str) -> Any:
    if isinstance(node, list):
        return _find_entry_index(node, node_key, part)
    keys = node if isinstance(node, dict) else ()
    return next((key for key in keys if str(key) == part), part)  # YAML keys may be numbers.


def resolve_key_path(document: dict[str, Any], key: str) -> tuple[str | int, ...]:
    """Return the components of the dotted `key`, with list entries given by index."""
    path: list[str | int] = []
    node: Any = document
    for part in key.split("."):
        path.append(component := _resolve_component(node, path[-1] if path else "", part))
        node = (
            node[component]
            if isinstance(node, list) or (type(node) is dict and component in node)
            else {}
        )
    return tuple(path)


def expand_group(value: Any) -> dict[str, Any]:
    """Return the keys of a user group whose short form is a share or a column name."""
    is_name = isinstance(value, str) and not value.strip().endswith("%")
    return {"column" if is_name else "share": value}


def _expand_short_form(value: Any, path: KeyPath) -> dict[str, Any]:
    """Return the keys of the section at `path`, which is written as the scalar `value`."""
    component, parent_key = path[-1], path[0] if len(path) == 2 else None
    if parent_key == "groups":
        return expand_group(value)
    if component == "neighbours" and isinstance(value, bool):
        return {} if value else {"count": 0}
    if component == "video" and isinstance(value, bool):
        return {}
    if component == "watch_time":
        return {"mean": value, "distribution": "fixed"}
    if not (
        component in _PLUGIN_KEYS
        or parent_key in (*_NAMED_LISTS, "processes")
        or component in _SHORT_FORMS
    ):
        raise InputError(f"{component} is a scalar, and has no keys.", ErrorCode.UNKNOWN_KEY)
    return {_SHORT_FORMS.get(str(component), "use"): value}


def set_key(document: dict[str, Any], key: str, value: Any) -> None:
    """Set the dotted `key`. A list entry is given by index, or by a plug-in's name."""
    path = resolve_key_path(document, key)
    node: Any = document
    component: Any
    for depth, component in enumerate(path[:-1]):
        child = node[component] if isinstance(node, list) else node.get(component)
        if child is None:
            if component in ("events", *_NAMED_LISTS) and not depth:
                raise InputError(
                    f"the scenario has no {component}. Add them, or set the whole list.",
                    ErrorCode.MISSING_VALUE,
                )
            child = {}
        elif not isinstance(child, dict | list):
            child = _expand_short_form(child, path[: depth + 1])
        node[component] = node = child
    node[path[-1]] = value
