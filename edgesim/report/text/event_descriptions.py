"""Descriptions of scenario events.

An event's `settings` are its keys in the saved scenario, or the unnormalised keys of a swept
value. `cells` are the cells that it applies to, and are empty if it applies to all.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from edgesim.config.events import EVENT_KINDS, parse_rate_or_zero
from edgesim.report.text.formatting import format_named_items, join_names

type EventSettings = Mapping[str, Any]


def parse_names(value: Any) -> list[str]:
    """Return the names in a setting that is null, one name or a list of names."""
    return [] if value is None else list(map(str, value if isinstance(value, list) else [value]))


def _format_cells(settings: EventSettings, cells: Sequence[str]) -> str:
    if not cells:
        return "every cell"
    names = parse_names(settings.get("cell"))
    has_only_groups = bool(names) and not any(name in cells for name in names)
    if len(cells) > 1 and has_only_groups and settings.get("near") is None:
        return f"the {len(cells):,} cells of {join_names(names)}"
    return format_named_items("cell", cells)


def _format_cache_locations(settings: EventSettings, cells: Sequence[str]) -> str:
    nodes, locations = parse_names(settings.get("node")), []
    if not nodes or settings.get("cell") is not None:
        locations.append(f"in {_format_cells(settings, cells)}")
    if nodes:
        locations.append(f"at {format_named_items('node', nodes)}")
    return " and ".join(locations)


def _format_link_state(settings: EventSettings) -> str:
    return (
        f"runs at {settings['rate']}" if parse_rate_or_zero(settings.get("rate") or 0) else "fails"
    )


def _format_requested_item(settings: EventSettings) -> str:
    if settings.get("item") is not None:
        return f"the item {settings['item']}"
    if settings.get("rank"):
        return f"the item of rank {settings['rank']}"
    return f"one new item of {settings['size']}" if settings.get("size") else "one new item"


def _format_request_rate(settings: EventSettings) -> str:
    return str(settings.get("rate") or "").replace(".0/", "/")


def _describe_backhaul_change(settings: EventSettings, cells: Sequence[str]) -> str:
    return f"the backhaul of {_format_cells(settings, cells)} {_format_link_state(settings)}"


def _describe_link_change(settings: EventSettings, _cells: Sequence[str]) -> str:
    if endpoints := parse_names(settings.get("between")):
        return f"the link between {join_names(endpoints)} {_format_link_state(settings)}"
    return f"every link to the origin {_format_link_state(settings)}"


def _describe_outage(settings: EventSettings, cells: Sequence[str]) -> str:
    return f"{_format_cells(settings, cells)} {'are' if len(cells) > 1 else 'is'} down"


def _describe_wipe(settings: EventSettings, cells: Sequence[str]) -> str:
    return f"the cache is wiped {_format_cache_locations(settings, cells)}"


def _describe_resize(settings: EventSettings, cells: Sequence[str]) -> str:
    return f"the cache is resized to {settings['cache']} {_format_cache_locations(settings, cells)}"


def _describe_surge(settings: EventSettings, cells: Sequence[str]) -> str:
    location = _format_cells(settings, cells)
    if rate := _format_request_rate(settings):
        return f"visitors add requests at {rate} in {location}"
    factor = float(settings.get("factor") or 3)
    return f"the request rate is multiplied by {factor:g} in {location}"


def _describe_flash_crowd(settings: EventSettings, cells: Sequence[str]) -> str:
    location, item = _format_cells(settings, cells), _format_requested_item(settings)
    text = f"a flash crowd in {location} requests {item}"
    if rate := _format_request_rate(settings):
        text += f" at {rate}"
    if half_life := settings.get("half_life"):
        text += f", with a half-life of {half_life}"
    return text


EVENT_DESCRIBERS: dict[str, Callable[[EventSettings, Sequence[str]], str]] = {
    "backhaul": _describe_backhaul_change,
    "link": _describe_link_change,
    "outage": _describe_outage,
    "wipe": _describe_wipe,
    "resize": _describe_resize,
    "surge": _describe_surge,
    "flash-crowd": _describe_flash_crowd,
}


def is_instant(kind: str) -> bool:
    return kind in EVENT_KINDS and EVENT_KINDS[kind].is_instant


def describe_event(settings: EventSettings, cells: Sequence[str]) -> str:
    """Return, for example, "from 1 h for 2 h, the backhaul of cell 3 fails"."""
    kind = settings["kind"]
    if kind in EVENT_KINDS:
        effect = EVENT_DESCRIBERS[kind](settings, cells)
    else:  # The results were saved by a later version.
        effect = f"{kind} in {_format_cells(settings, cells)}"
    if is_instant(kind):
        return f"at {settings['at']}, {effect}"
    duration = f"for {settings['for']}" if settings.get("for") else "onwards"
    return f"from {settings['at']} {duration}, {effect}"
