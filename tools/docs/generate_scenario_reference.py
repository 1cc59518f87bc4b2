"""Generate docs/reference/scenario-keys.md from the pydantic models of a scenario.

python -m tools.docs.generate_scenario_reference
"""

import inspect
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from edgesim.config import document
from edgesim.config.fields import Quantity, TypeName
from edgesim.config.schema import Scenario
from edgesim.config.workload_kinds import PLUGIN_KIND

REFERENCE_PATH = Path(__file__).parents[2] / "docs" / "reference" / "scenario-keys.md"

_INTRODUCTION = """\
# Scenario keys

<!-- Generated from edgesim/config by `python -m tools.docs.generate_scenario_reference`. -->

A scenario is a YAML or JSON file, or from Python a mapping. An unknown key is an error, and a key
without a value takes its default. Keys are case-sensitive; keywords are not. In headings, `[]`
stands for an entry of a list and `NAME` for a name of your choice. A dash under Default means that
the key is unset, and its description gives the resulting behaviour.

## Value types

| Type | Examples | Notes |
|---|---|---|
| integer | `100000`, `1e5` | Outside brackets, also `100,000` |
| number, share | `0.3`, `30%` | A share is a fraction from 0 to 1 |
| duration | `5 ms`, `10 min`, `1 h`, `30 d`, `2 w`, `1 y` | A year is 365 d; at most 100 y. \
`60` and `1 m` are rejected |
| size | `500 B`, `1 MB` (10⁶), `1 MiB` (2²⁰), `8 Mbit` | A bare number is bytes. `100 Mb` is \
rejected |
| cache size | `2 GB`, `100 items`, `5%` | A percentage is of the catalogue's bytes. A bare number \
other than 0 is rejected |
| bit rate | `100 Mbit/s`, `100 Mbps`, `100 MB/s`, `unlimited` | `100` and `100 MB` are rejected |
| request rate | `50/s`, `3000/min` | Its limits below are per second |
| distance, speed | `500 m`, `1.5 km`; `5 km/h`, `1.4 m/s` | Also miles and feet |
| frequency, power, decibels | `3.5 GHz`; `44 dBm`, `25 W`; `9 dB` | |
| time of day | `8:00`, `17:30`, `5 pm` | |
| range | `[3 km/h, 50 km/h]` | Values are drawn uniformly between the two |
| name, names | `north`, `007`; `[0, 1]` | Leading zeros are kept. One name may stand for a list |
| position | `3`, `{x: 0, y: 500}`, `{latitude: 45.48, longitude: 9.12}`, `[0, 500]` | A cell, a \
cell group, or coordinates. A pair is `[latitude, longitude]` if the sites are in degrees, and \
otherwise `[x, y]` in metres |
| column | `lbn`, `3` | A name in the header, or a position from 1 |
| path, paths | `trace.csv`; `logs/**/*.gz`, `[a.csv, b.csv]` | Relative to the scenario's \
directory, then to `EDGESIM_DATA`. From Python, a table may be a DataFrame |
"""
_SCALAR_NAMES = {int: "integer", float: "number", str: "string", bool: "boolean", Any: "any"}
_CONSTRAINT_TEMPLATES = {
    "ge": "≥ {}",
    "gt": "> {}",
    "le": "≤ {}",
    "min_length": "length ≥ {}",
    "max_length": "length ≤ {}",
}
# Keys that these kinds of event inherit but reject.
_REJECTED_KEYS = {"wipe": "for", "link": "cell"}

type Model = type[BaseModel]


class FieldType(NamedTuple):
    """An annotation without its aliases, `Annotated` wrappers and `None` member."""

    members: tuple[Any, ...]  # More than one for a union.
    metadata: tuple[Any, ...]


def unwrap_annotation(annotation: Any, *metadata: Any) -> FieldType:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return unwrap_annotation(annotation.__value__, *metadata)
    if isinstance(origin, TypeAliasType):  # A generic alias, which only adds validators.
        return unwrap_annotation(arguments[0], *metadata)
    if origin is Annotated:
        return unwrap_annotation(*arguments, *metadata)
    if isinstance(annotation, UnionType):
        parts = [unwrap_annotation(member) for member in arguments if member is not NoneType]
        members = tuple(member for part in parts for member in part.members)
        return FieldType(members, (*(item for part in parts for item in part.metadata), *metadata))
    return FieldType((annotation,), metadata)


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def get_kind(model: Model) -> str | None:
    """Return the value of `kind` that selects `model`, or None if it has no such key."""
    field = model.model_fields.get("kind")
    return next(iter(get_args(field.annotation)), PLUGIN_KIND) if field else None


def list_keys(model: Model) -> dict[str, FieldInfo]:
    """Return the fields of `model` by scenario key, except `kind`, which its heading gives."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    omitted_keys = ("kind", _REJECTED_KEYS.get(get_kind(model) or ""))
    return {key: field for key, field in fields.items() if key not in omitted_keys}


def find_nested_models(annotation: Any, path: str) -> Iterator[tuple[Model, str]]:
    """Yield each model in the annotation of the key at `path`, with the model's own path."""
    for member in unwrap_annotation(annotation).members:
        if is_model(member):
            yield member, path
        elif get_origin(member) is list:
            yield from find_nested_models(get_args(member)[0], f"{path}[]")
        elif get_origin(member) is dict:
            yield from find_nested_models(get_args(member)[1], f"{path}.NAME")


def find_model_paths() -> dict[Model, str]:
    """Return the shortest key path of every model of a scenario, in depth-first order."""
    paths: dict[Model, str] = {Scenario: ""}
    children: dict[Model, list[Model]] = {}
    queue = deque[Model]([Scenario])
    while queue:
        parent = queue.popleft()
        for key, field in list_keys(parent).items():
            for model, path in find_nested_models(field.annotation, f"{paths[parent]}.{key}"):
                if model not in paths:
                    paths[model] = path.removeprefix(".")
                    children.setdefault(parent, []).append(model)
                    queue.append(model)

    def walk_tree(model: Model) -> Iterator[Model]:
        yield model
        for child in children.get(model, []):
            yield from walk_tree(child)

    return {model: paths[model] for model in walk_tree(Scenario)}


def format_heading(model: Model, path: str) -> str:
    """Return a heading that depends on scenario keys only, so that links survive class renames."""
    if not path:
        return "Top level"
    return f"`{path}`: `{kind}`" if (kind := get_kind(model)) else f"`{path}`"


def format_type(field_type: FieldType, headings: dict[Model, str]) -> str:
    if label := next((item for item in field_type.metadata if isinstance(item, TypeName)), None):
        is_range = isinstance(label, Quantity) and label.is_range
        return f"{label.name} or range" if is_range else label.name
    return ", ".join(format_member(member, headings) for member in field_type.members)


def format_member(member: Any, headings: dict[Model, str]) -> str:
    origin, arguments = get_origin(member), get_args(member)
    if is_model(member):
        anchor = re.sub(r"[^\w -]", "", headings[member].lower()).replace(" ", "-")
        return f"[{get_kind(member) or 'section'}](#{anchor})"
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (list, dict):
        parts = [format_type(unwrap_annotation(argument), headings) for argument in arguments]
        return f"list of {parts[0]}" if origin is list else f"mapping of {parts[0]} to {parts[1]}"
    return _SCALAR_NAMES[member]


def format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, BaseModel):
        return f"`{kind}`" if (kind := get_kind(type(field.default))) else "its defaults"
    if field.default in (None, [], {}):
        return "–"
    if isinstance(field.default, float):
        return f"`{field.default:g}`"
    return f"`{document.dump_inline_yaml(field.default)}`"


def format_limits(field_type: FieldType) -> str:
    limits: list[str] = []
    for item in field_type.metadata:
        if isinstance(item, Quantity):
            bounds = {"≥": item.minimum, "≤": item.maximum}
            limits += [f"{sign} {bound}" for sign, bound in bounds.items() if bound]
        for constraint in item.metadata if isinstance(item, FieldInfo) else [item]:
            limits += [
                template.format(f"{value:,.15g}")
                for name, template in _CONSTRAINT_TEMPLATES.items()
                if (value := getattr(constraint, name, None)) is not None
            ]
    text = ", ".join(limit for limit in limits if limit != "length ≥ 1")
    return re.sub(r"length ≥ (\d+), length ≤ \1\b", r"length \1", text)


def render_section(model: Model, headings: dict[Model, str]) -> str:
    lines = [f"## {headings[model]}", "", inspect.getdoc(model) or "", ""]
    lines += ["| Key | Type | Default | Limits | Description |", "|---|---|---|---|---|"]
    for key, field in list_keys(model).items():
        field_type = unwrap_annotation(field.annotation, *field.metadata)
        cells = [
            f"`{key}`",
            format_type(field_type, headings),
            format_default(field),
            format_limits(field_type),
            " ".join((field.description or "").split()),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def render_reference() -> str:
    headings = {model: format_heading(model, path) for model, path in find_model_paths().items()}
    return "\n".join([_INTRODUCTION, *(render_section(model, headings) for model in headings)])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
