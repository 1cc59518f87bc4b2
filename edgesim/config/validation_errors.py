"""Conversion of pydantic's validation errors to a scenario key and an `InputError`."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config.document import KeyPath
from edgesim.config.network import NetworkConfig
from edgesim.config.schema import FORMAT_VERSION, ZipfConfig

type _SchemaNode = Any  # A node of pydantic's core schema.

_SUGGESTED_SECTIONS: dict[str, type[BaseModel]] = {"network": NetworkConfig, "workload": ZipfConfig}


class _SchemaCursor:
    """Follows an error's location through the core schema's models, lists, mappings and unions."""

    def __init__(self, model: type[BaseModel], location: KeyPath) -> None:
        self._definitions: dict[str, _SchemaNode] = {}
        self.key: list[str | int] = []  # The location without the tags of union members.
        self.valid_keys: list[str] = []  # The valid keys at the level of the last component.
        self.node = self._unwrap_node(model.__pydantic_core_schema__)
        for component in location:
            if component != "[key]":
                self.node = self._unwrap_node(self._enter_component(component))

    def _unwrap_node(self, node: _SchemaNode) -> _SchemaNode:
        self._definitions |= {
            definition["ref"]: definition for definition in node.get("definitions", ())
        }
        inner = self._definitions.get(node.get("schema_ref")) or node.get("schema")
        return self._unwrap_node(inner) if inner else node

    def _enter_component(self, component: str | int) -> _SchemaNode:
        node = self.node
        if node.get("type") == "tagged-union":
            return node["choices"].get(component, {})
        if node.get("type") == "union":
            members = [
                self._unwrap_node(choice[0] if type(choice) is tuple else choice)
                for choice in node["choices"]
            ]
            return next(
                (member for member in members if member.get("model_name", "?") in str(component)),
                {},
            )
        self.key.append(component)
        fields = {
            field.get("validation_alias", name): field
            for name, field in node.get("fields", {}).items()
        }
        self.valid_keys = [str(name) for name in fields]
        return fields.get(component) or node.get("items_schema") or node.get("values_schema") or {}


def _get_discriminator(union: _SchemaNode) -> str:
    key = union.get("discriminator")
    return key if isinstance(key, str) else "kind"


def _suggest_key_fix(key: str, value: object, cursor: _SchemaCursor) -> str:
    if value is None and key[:1].isdecimal():
        return "Within brackets a comma ends a value, so write numbers without commas."
    if ":" in key or "=" in key:
        return "Write `key: value`, with a space after the colon."
    section, dot, inner = key.partition(".")
    if dot and section in cursor.valid_keys:
        return f"Nest it, as in {section}: {{{inner.partition('.')[0]}: ...}}."
    for name, model in _SUGGESTED_SECTIONS.items():
        if name in cursor.valid_keys and key in model.model_fields:
            return f"It belongs under {name}."
    return suggest_choice(key, cursor.valid_keys)


def _format_problem(detail: ErrorDetails, cursor: _SchemaCursor) -> str:
    location, value = detail["loc"], detail["input"]
    kinds = [str(tag) for tag in cursor.node["choices"]] if "discriminator" in cursor.node else []
    match detail["type"]:
        case "extra_forbidden" | "invalid_key":
            return f"unknown key. {_suggest_key_fix(str(location[-1]), value, cursor)}"
        case "value_error":
            return str(detail["ctx"]["error"])
        case "missing":
            return "missing required key. Add it."
        case "union_tag_invalid":
            tag = detail["ctx"]["tag"]
            hint = suggest_choice(tag, kinds)
            return f"unknown {_get_discriminator(cursor.node)} {quote_value(tag)}. {hint}"
        case "union_tag_not_found":
            return f"missing `{_get_discriminator(cursor.node)}`. Add one of: {', '.join(kinds)}."
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"{quote_value(value)} must be a mapping, as in {{key: value}}."
        case "list_type":
            example = "[lru, ewma]" if location == ("policies",) else "[first, second]"
            return f"{quote_value(value)} must be a list, as in {example}."
        case "too_long":
            return f"{len(value):,} entries exceed the limit of {detail['ctx']['max_length']:,}."
        case "too_short" | "string_too_short" if not value:
            return "the value is empty. Set one, or remove the key."
        case "too_short":
            return f"{quote_value(value)} needs {detail['ctx']['min_length']} entries."
        case "int_type" | "int_parsing" | "int_from_float":
            return f"{quote_value(value)} is not an integer. Write only digits, as in 50000."
        case "int_parsing_size":
            return f"{quote_value(value)} is too large."
        case "float_type" | "float_parsing":
            return f"{quote_value(value)} is not a number. Write it like 2 or 0.5."
        case "bool_type" | "bool_parsing":
            return f"{quote_value(value)} is neither true nor false."
        case "literal_error" if location == ("version",):
            return (
                f"this edgesim reads version {FORMAT_VERSION}, not {quote_value(value)}. "
                "Upgrade edgesim."
            )
        case _:
            problem = detail["msg"].removeprefix("Input ")
            return f"{quote_value(value)} {problem}." if problem != detail["msg"] else f"{problem}."


def _get_error_code(detail: ErrorDetails) -> ErrorCode:
    match detail["type"]:
        case "value_error" if isinstance(cause := detail["ctx"]["error"], InputError):
            return cause.code
        case "extra_forbidden" | "invalid_key":
            return ErrorCode.UNKNOWN_KEY
        case "missing" | "union_tag_not_found":
            return ErrorCode.MISSING_VALUE
        case "too_short" | "string_too_short" if not detail["input"]:
            return ErrorCode.MISSING_VALUE
        case "union_tag_invalid":
            return ErrorCode.UNKNOWN_NAME
        case "too_long" | "string_too_long":
            return ErrorCode.LIMIT_EXCEEDED
        case "literal_error" if detail["loc"] == ("version",):
            return ErrorCode.UNSUPPORTED_VERSION
        case _:
            return ErrorCode.INVALID_VALUE


def convert_validation_error(
    model: type[BaseModel], error: ValidationError
) -> tuple[KeyPath, InputError]:
    """Return the key path and the `InputError` of the error that should be fixed first."""
    # The version takes precedence. A missing key is last, as a misspelt key may explain it.
    first_error = min(
        error.errors(),
        key=lambda detail: (detail["loc"] != ("version",), detail["type"] == "missing"),
    )
    cursor = _SchemaCursor(model, first_error["loc"])
    return cursor.key, InputError(
        _format_problem(first_error, cursor), _get_error_code(first_error)
    )
