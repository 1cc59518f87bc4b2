"""Validation of plug-ins' settings against their type annotations, with pydantic."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)
from pydantic.json_schema import GenerateJsonSchema

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.numpy_values import convert_numpy

_CONFIG = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
_TYPE_NAMES = {
    "integer": "an integer",
    "number": "a number",
    "string": "a string",
    "boolean": "true or false",
    "null": "null",
}
_BOUND_OPERATORS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}


def _validate_positive_duration(value: object) -> object:
    if units.parse_duration(value) <= 0:
        raise InputError(f"{quote_value(value)} must be a duration > 0, such as '2 h'.")
    return value


# Metadata for a `Literal` of lower-case strings. None matches "none".
CaseInsensitive = BeforeValidator(lambda value: str(value).lower())

# The `share_setting` of a policy in the kernel.
type SegmentShare = Annotated[float, Field(gt=0, lt=1)]

# The value is not converted, so that a subclass can pass it on to be validated again.
type PositiveDuration = Annotated[
    Any,
    AfterValidator(_validate_positive_duration),
    WithJsonSchema({"description": "a duration > 0, such as '2 h'"}),
]


class _LenientSchemaGenerator(GenerateJsonSchema):
    """Allows annotations that JSON cannot represent, such as `np.ndarray`."""

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> dict[str, Any]:  # noqa: ARG002
        return {"description": "a Python object"}


def describe_type(annotation: Any) -> str:
    """Return the values that `annotation` allows, such as "an integer >= 1 and <= 100"."""
    schema = TypeAdapter(annotation, config=_CONFIG).json_schema(
        schema_generator=_LenientSchemaGenerator
    )
    return _describe_schema(schema, schema.get("$defs", {}))


def _describe_schema(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> str:
    match schema:
        case {"$ref": reference}:
            return _describe_schema(definitions[reference.rpartition("/")[2]], definitions)
        case {"description": description}:
            return str(description)
        case {"const": value}:
            return repr(value)
        case {"enum": values}:
            return f"one of {', '.join(map(repr, values))}"
        case {"anyOf": members}:
            return ", or ".join(_describe_schema(member, definitions) for member in members)
        case {"type": "array", "items": item}:
            length = schema.get("minItems")
            count = f"{length} " if length and length == schema.get("maxItems") else ""
            return f"a list of {count}values, each {_describe_schema(item, definitions)}"
        case {"type": name} if name in _TYPE_NAMES:
            bounds = (
                f"{operator} {schema[key]:.10g}"
                for key, operator in _BOUND_OPERATORS.items()
                if key in schema
            )
            return f"{_TYPE_NAMES[name]} {' and '.join(bounds)}".rstrip()
    return "any value"


def _create_validator(name: str, annotation: Any) -> Callable[[object], Any]:
    adapter = TypeAdapter(annotation, config=_CONFIG)

    def validate_value(value: object) -> Any:
        value = convert_numpy(list(value) if isinstance(value, tuple) else value)
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            for detail in error.errors():
                if isinstance(cause := detail.get("ctx", {}).get("error"), InputError):
                    raise cause.add_context(f"{name}: ", key=name) from None
            raise InputError(
                f"{name} is {quote_value(value)}, but must be {describe_type(annotation)}.",
                ErrorCode.INVALID_VALUE,
                key=name,
            ) from None

    return validate_value


def validate_setting(name: str, value: object, annotation: Any) -> Any:
    """Return `value` validated against `annotation`, or raise `InputError` with the key `name`.

    Validation is strict: a bool is not a number, a float is not an integer, and a float must be
    finite. NumPy scalars are first converted to Python scalars, and arrays and tuples to lists.
    """
    return _create_validator(name, annotation)(value)


def validate_settings[**P](init: Callable[P, None]) -> Callable[P, None]:
    """Decorate an `__init__`, to apply `validate_setting` to each given, annotated argument."""
    signature = inspect.signature(init, eval_str=True)
    annotations = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if parameter.annotation is not parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }

    @functools.cache
    def get_validator(name: str) -> Callable[[object], Any]:
        return _create_validator(name, annotations[name])

    @functools.wraps(init)
    def validated_init(*args: P.args, **kwargs: P.kwargs) -> None:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if name in annotations:
                bound.arguments[name] = get_validator(name)(value)
        init(*bound.args, **bound.kwargs)

    return validated_init
