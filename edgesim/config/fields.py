"""The value types and base models of scenario keys.

Attribute docstrings of these models are the descriptions in docs/reference/scenario-keys.md.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_serializer,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.search_paths import locate_file, locate_files


@dataclass(frozen=True)
class TypeName:
    """An annotation that names a value type in the reference of scenario keys."""

    name: str


@dataclass(frozen=True)
class Quantity(TypeName):
    """An annotation for a value that is parsed from text with a unit, and saved as such text.

    Attributes:
        parse: Converts the scenario's value to the field's value, or raises `InputError`.
        format: The inverse of `parse`.
        minimum: The lowest valid value, as written in a scenario.
        maximum: The highest valid value, as written in a scenario.
        is_range: Whether the field is a (low, high) pair, for which one value may be written.
    """

    parse: Callable[[object], Any]
    format: Callable[[Any], object]
    minimum: str | None = None
    maximum: str | None = None
    is_range: bool = False

    def __get_pydantic_core_schema__(self, _: Any, _handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            self._validate_range if self.is_range else self._validate_value,
            serialization=core_schema.plain_serializer_function_ser_schema(self._serialize),
        )

    def _serialize(self, value: Any) -> object:
        return list(map(self.format, value)) if self.is_range else self.format(value)

    def _validate_value(self, value: object) -> Any:
        amount = self.parse(value)
        if self.minimum is not None and amount < self.parse(self.minimum):
            raise InputError(f"{quote_value(value)} is below the minimum of {self.minimum}.")
        if self.maximum is not None and amount > self.parse(self.maximum):
            raise InputError(
                f"{quote_value(value)} exceeds the limit of {self.maximum}.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        return amount

    def _validate_range(self, value: object) -> tuple[Any, ...]:
        bounds = value if isinstance(value, list | tuple) else [value, value]
        if len(bounds) != 2:
            raise InputError(f"{quote_value(value)} must be one value or a range [low, high].")
        return tuple(sorted(map(self._validate_value, bounds)))


DURATION = Quantity("duration", units.parse_duration, units.format_duration)
BIT_RATE = Quantity("bit rate", units.parse_bit_rate, units.format_bit_rate)
POSITIVE_DURATION = replace(DURATION, minimum="1 ns")
_PROBABILITY: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, le=1, strict=True)])


def _prepare_integer(value: object) -> object:
    """Reject booleans, which pydantic accepts, and remove thousands separators."""
    if isinstance(value, bool):
        raise InputError(f"{value} is not a number.")
    is_grouped = isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+", value)
    return re.sub("[, ]", "", str(value)) if is_grouped else value


def _prepare_number(value: object) -> object:
    """Convert a percentage to a fraction. `false` means 0, but `true` specifies no amount."""
    if value is True:
        raise InputError(f"{value} is not a number.")
    if isinstance(value, str) and value.strip().endswith("%"):
        try:
            return units.parse_capacity(value).amount / 100
        except InputError:
            raise InputError(
                f"{quote_value(value)} is not a share. Write it like 30% or 0.3."
            ) from None
    return value


def normalize_keyword(value: object) -> object:
    """Return a string in lower case with hyphens between its words, and other values unchanged."""
    return "-".join(value.lower().replace("_", " ").split()) if isinstance(value, str) else value


def _parse_step(value: object) -> int:
    units.validate_series_step(step_ns := units.parse_duration(value))
    return step_ns


def _parse_item_size(value: object) -> int:
    if isinstance(value, float) and value % 1 > 0:
        raise InputError(
            f"{value} is not a whole number of bytes. Add a unit, as in '{value} MB'.",
            ErrorCode.INVALID_UNIT,
        )
    return units.parse_size(value)


def _parse_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"{quote_value(value)} is not a path. If it is a file name, put it in quotes."
        )
    if value == "" or "\0" in str(value):
        raise InputError(f"{quote_value(value)} is not a path. Name a file.")
    return Path(value)


def _get_search_directories(info: ValidationInfo) -> list[Path]:
    return list((info.context or {}).get("search_directories", [Path()]))


def resolve_input_path(value: object, info: ValidationInfo) -> Path:
    """Return the absolute path of the existing file or directory that `value` names."""
    return locate_file(_parse_path(value), _get_search_directories(info))


def _resolve_output_path(value: object, info: ValidationInfo) -> Path:
    return (_get_search_directories(info)[0] / _parse_path(value).expanduser()).absolute()


def _resolve_source(value: object, info: ValidationInfo) -> Path | pd.DataFrame:
    return value if isinstance(value, pd.DataFrame) else resolve_input_path(value, info)


def _resolve_sources(value: object, info: ValidationInfo) -> list[Path] | pd.DataFrame:
    if isinstance(value, pd.DataFrame):
        return value
    names = value if isinstance(value, list | tuple) and value else [value]
    directories = _get_search_directories(info)
    paths = (path for name in names for path in locate_files(_parse_path(name), directories))
    return list(dict.fromkeys(paths))


def _format_source(source: Path | list[Path] | pd.DataFrame) -> str | list[str]:
    if isinstance(source, list):
        return [str(path) for path in source] if len(source) > 1 else str(source[0])
    return "(a DataFrame)" if isinstance(source, pd.DataFrame) else str(source)


def parse_encoding(value: object) -> str:
    """Return `value` if it names a text encoding."""
    try:
        "a".encode(name := str(value).strip())
    except LookupError, ValueError:
        raise InputError(
            f"{quote_value(value)} is not a text encoding. Write one such as utf-8, cp1252, "
            "utf-16 or gb18030.",
            ErrorCode.UNKNOWN_NAME,
            key="encoding",
        ) from None
    return name


def parse_column_reference(value: object) -> str | int:
    """Return a position, a name, or several of them joined by `+`, as a list is."""
    parts = value if isinstance(value, list | tuple) else [value]
    text = "+".join(str(part).strip() for part in parts)
    if text.isdecimal() and not int(text):
        raise InputError("0 is not a column position. The first column is 1.")
    return int(text) if text.isdecimal() else text


def wrap_in_list(value: Any) -> Any:
    """Return a list unchanged, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def _parse_copy_rule(value: object) -> str | float:
    if (keyword := normalize_keyword(value)) in ("everywhere", "down"):
        return str(keyword)
    try:
        return _PROBABILITY.validate_python(_prepare_number(value))
    except ValidationError:
        raise InputError(
            f"{quote_value(value)} must be everywhere, down, or a probability from 0 to 1."
        ) from None


type Integer = Annotated[int, BeforeValidator(_prepare_integer)]
type Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_prepare_number)]
type Share = Annotated[
    float,
    Field(ge=0, le=1, allow_inf_nan=False),
    BeforeValidator(_prepare_number),
    TypeName("share"),
]
type Keyword[Choices] = Annotated[Choices, BeforeValidator(normalize_keyword)]
type Duration = Annotated[int, DURATION]
type PositiveDuration = Annotated[int, POSITIVE_DURATION]
type Delay = Annotated[int, replace(DURATION, maximum="30 d")]
type StepDuration = Annotated[int, replace(DURATION, parse=_parse_step)]
type ItemSize = Annotated[
    int,
    Quantity(
        "size", _parse_item_size, units.format_size, "1 B", units.format_size(units.MAX_ITEM_BYTES)
    ),
]
type BitRate = Annotated[float, BIT_RATE]
type TimeOfDay = Annotated[
    int, Quantity("time of day", units.parse_time_of_day, units.format_time_of_day)
]
type RequestRate = Annotated[
    float, Quantity("request rate", units.parse_request_rate, "{!r}/s".format)
]
type CacheSize = Annotated[units.Capacity, Quantity("cache size", units.parse_capacity, str)]
type TableSource = Annotated[
    Path | pd.DataFrame,
    PlainValidator(_resolve_source),
    PlainSerializer(_format_source),
    TypeName("path"),
]
type TableSources = Annotated[
    list[Path] | pd.DataFrame,
    PlainValidator(_resolve_sources),
    PlainSerializer(_format_source),
    TypeName("paths"),
]
type Identifier = Annotated[str, BeforeValidator(str), TypeName("name")]
type Identifiers = Annotated[
    list[Identifier], BeforeValidator(wrap_in_list), Field(min_length=1), TypeName("names")
]
type ColumnReference = Annotated[
    str | int, BeforeValidator(parse_column_reference), TypeName("column")
]
type Encoding = Annotated[str, BeforeValidator(parse_encoding), TypeName("encoding")]
type CopyRule = Annotated[
    str | float,
    PlainValidator(_parse_copy_rule),
    PlainSerializer(lambda rule: rule),
    TypeName("`everywhere`, `down` or a share"),
]


def parse_default(text: object) -> Any:
    """Return a field whose default is `text`, which is validated like a scenario's value."""
    return Field(default=text, validate_default=True)


class Section(BaseModel):
    """A mapping with fixed keys. A key without a value takes its default."""

    model_config = ConfigDict(
        defer_build=True,  # Otherwise each nested section is also built alone, on import.
        extra="forbid",
        frozen=True,
        arbitrary_types_allowed=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {
            key: value
            for key, value in keys.items()
            if value is not None or key not in cls.model_fields
        }


class FilteredSection(Section):
    """A section that is saved without the keys that conflict with its other keys."""

    def _list_omitted_keys(self) -> list[str]:
        return []

    @model_serializer(mode="wrap")
    def _serialize_applicable_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        omitted_keys = self._list_omitted_keys()
        return {key: value for key, value in dump(self).items() if key not in omitted_keys}


class PluginConfig(BaseModel):
    """A plug-in and its settings. A single value is short for `use`.

    Any key that is not listed here is passed to the plug-in as a setting.
    """

    model_config = ConfigDict(extra="allow", frozen=True, use_attribute_docstrings=True)
    use: Annotated[Any, TypeName("plug-in")]
    """The name of a built-in or installed plug-in, `file.py:name`, `package.module:name`, or from
    Python the object itself."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"use": value}

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class AdmissionEntry(PluginConfig):
    """An admission policy. A single value is short for `use`, and other keys are its settings."""


class EvictionConfig(PluginConfig):
    """An eviction policy. A single value is short for `use`, and other keys are its settings."""

    ttl: PositiveDuration | None = None
    """The time after its arrival at which a cached item expires, regardless of hits. By default,
    items do not expire."""
    admission: AdmissionEntry | None = None
    """The admission policy that selects which misses and writes may be cached, such as
    `nth-request`. By default, all may."""


class NamedPluginConfig(PluginConfig):
    """A load forecaster. A single value is short for `use`, and other keys are its settings."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    name: str | None = Field(default=None, min_length=1, max_length=200)
    """The label in results and in dotted keys. By default, it is derived from `use`."""
    load: Annotated[Path, PlainValidator(resolve_input_path), TypeName("path")] | None = None
    """A saved model to start from."""
    save: Annotated[Path, PlainValidator(_resolve_output_path), TypeName("path")] | None = None
    """The file to which the first replication saves its trained model. Only an earlier model is
    overwritten."""
