"""The `rules` of a trace: how a cache treats the URLs that match a pattern."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from edgesim.config import document
from edgesim.config.fields import (
    Duration,
    Identifier,
    ItemSize,
    Section,
    TypeName,
    normalize_keyword,
    resolve_input_path,
    wrap_in_list,
)

MAX_RULES = 1000


def _parse_query_rule(value: Any) -> Any:
    """Return `keep`, `drop`, or the list of parameters to keep."""
    if isinstance(value, dict) and list(value) == ["keep"]:
        value = wrap_in_list(value["keep"])
    if isinstance(value, list | tuple):
        return [str(name) for name in value] or "drop"
    return normalize_keyword(value)


class CacheRule(Section):
    """How caches treat the items whose URL matches a pattern. The first match applies."""

    match: Annotated[Identifier, Field(min_length=1, max_length=2000)]
    """The pattern, in which `*` stands for any text. With a leading `/` it matches the path, and
    otherwise the host and the path. It includes the query only if it has a `?`."""
    query: Annotated[
        Literal["keep", "drop"] | list[str],
        BeforeValidator(_parse_query_rule),
        TypeName("`keep`, `drop` or names"),
    ] = "keep"
    """The part of the query that is in the cache key: all, none, or the listed parameters."""
    ttl: Duration | None = None
    """The age up to which a cached copy is fresh. By default, the trace's `ttl` column, or else no
    limit."""
    cacheable: bool = True
    """Whether caches may store the items."""
    revalidate: bool | None = None
    """Overrides `workload.revalidate`."""
    slice: ItemSize | None = None
    """Overrides `workload.slice`."""


def _load_rules(value: Any, info: ValidationInfo) -> Any:
    """Replace a path with the rules in that YAML file, which may have them under `rules`."""
    if isinstance(value, str | os.PathLike):
        path = resolve_input_path(value, info)
        value = document.parse_yaml(document.read_scenario_text(path), str(path))
        if isinstance(value, dict) and list(value) == ["rules"]:
            value = value["rules"]
    return [] if value is None else list(value) if isinstance(value, tuple) else wrap_in_list(value)


type CacheRules = Annotated[
    list[CacheRule], Field(max_length=MAX_RULES), BeforeValidator(_load_rules)
]
