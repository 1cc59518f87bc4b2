"""Line styles, which follow from a policy's name, so that it looks the same in every figure."""

import colorsys
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
from matplotlib.colors import to_hex, to_rgb
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from edgesim.common.hashing import hash_text
from edgesim.report.charts.style import BASE_LINE_POINTS, is_customised
from edgesim.report.text.formatting import FUTURE_KNOWLEDGE, format_label

# A colour and a marker by name. The first seven are Okabe and Ito's colour-blind-safe palette.
_BUILT_IN_STYLES = {
    "lru": ("#0072b2", "o"),
    "ewma": ("#e69f00", "s"),
    "deepcachnet": ("#009e73", "^"),
    "auto": ("#d55e00", "D"),
    "federated": ("#cc79a7", "v"),
    "s3fifo": ("#000000", "P"),
    "gdsf": ("#56b4e9", "X"),
    "lfu": ("#882255", "<"),
    "cf": ("#8e44c9", ">"),
    "ctr": ("#8c510a", "p"),
    "centralized": ("#8a9a1b", "d"),
    "wtinylfu": ("#332288", "*"),
    "arc": ("#116622", "h"),
    "sieve": ("#e7298a", "^"),
    "slru": ("#b8860b", "v"),
    "fifo": ("#9c8cff", "s"),
    "random": ("#55c033", "X"),
    "last": ("#c49c94", "P"),
    "cosine": ("#17becf", "<"),
    "none": ("#b22222", ">"),
    # Offline references.
    "ideal": ("#4d4d4d", "h"),
    "oracle": ("#8c8c8c", "d"),
    "belady": ("#5f6b7a", "p"),
    "pfoo": ("#a59d90", "D"),
    # Forecasters, which share no chart with policies.
    "dmtp": ("#0072b2", "o"),
    "lstm": ("#e69f00", "s"),
    "arima": ("#009e73", "^"),
    "linear": ("#cc79a7", "v"),
    "svr": ("#000000", "p"),
    "seasonal": ("#56b4e9", "X"),
    "pooled-lstm": ("#882255", "<"),
    "chronos": ("#8e44c9", ">"),
    "ensemble": ("#116622", "h"),
}
_BUILT_IN_INDICES = {name: index for index, name in enumerate(_BUILT_IN_STYLES)}
_MARKERS = "os^DvPX<>pd*h"
_DASHES: list[tuple[float, ...]] = [(), (4, 1.2), (6, 1.2, 1.2, 1.2), (2.2, 1), (9, 1.5)]
_BOUND_DASHES = (1, 1.3)
_MIN_COLOUR_DISTANCE = 0.25  # In the RGB unit cube. Closer colours need different markers.
COLOUR_COUNT = 7  # The number of lines that a reader can easily tell apart by colour.


@dataclass(frozen=True)
class LineStyle:
    colour: str
    marker: str = ""
    dashes: tuple[float, ...] = ()
    is_hollow: bool = False
    width: float = (
        BASE_LINE_POINTS  # In points, at the default `lines.linewidth`. 0 draws only the markers.
    )

    @property
    def fill_colour(self) -> str:
        return "white" if self.is_hollow else self.colour

    @property
    def plot_options(self) -> dict[str, Any]:
        """The keyword arguments for `Axes.plot`."""
        return {
            "color": self.colour,
            "marker": self.marker,
            "markerfacecolor": self.fill_colour,
            "linestyle": (0, self.dashes) if self.dashes else "-" if self.width else "",
            "linewidth": self.width / BASE_LINE_POINTS * matplotlib.rcParams["lines.linewidth"],
        }

    @property
    def marker_only(self) -> LineStyle:
        return replace(self, dashes=(), width=0)

    @property
    def svg_points(self) -> str:
        """The marker as the `points` of an SVG polygon that is 100 units wide."""
        marker = MarkerStyle(self.marker)
        transform = marker.get_transform() + Affine2D().scale(100, -100)
        polygons: Any = marker.get_path().to_polygons(transform)
        return " ".join(f"{value:.0f}" for polygon in polygons for value in polygon.ravel())


def _rotate[T](values: Sequence[T], offset: int) -> list[T]:
    return [values[(offset + index) % len(values)] for index in range(len(values))]


def _are_similar(colour: str, other: str) -> bool:
    return math.dist(to_rgb(colour), to_rgb(other)) < _MIN_COLOUR_DISTANCE


def _derive_style(name: str) -> tuple[str, str]:
    """Return the colour and marker of `name`. A hashed colour is unlike the main built-ins'."""
    if name in _BUILT_IN_STYLES:
        return _BUILT_IN_STYLES[name]
    reserved = [colour for colour, _ in _BUILT_IN_STYLES.values()][:COLOUR_COUNT]
    code = hash_text(name)
    while True:
        hue, brightness = (code >> 8) % 360 / 360, 0.5 + (code >> 20) % 36 / 100
        colour = to_hex(colorsys.hsv_to_rgb(hue, 0.85, brightness))
        if not any(_are_similar(colour, other) for other in reserved):
            return colour, _MARKERS[code % len(_MARKERS)]
        code = hash_text(str(code))


def _get_user_colours() -> list[str]:
    """Return the colours of `rcParams["axes.prop_cycle"]` if it is customised."""
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    return [to_hex(colour) for colour in colours] if is_customised("axes.prop_cycle") else []


def assign_styles(names: Iterable[str], bounds: Collection[str] = ()) -> dict[str, LineStyle]:
    """Return a style by name. The offline policies in `bounds` are hollow and dotted.

    A style depends on the other `names` only where two would be confused: one gets another marker
    if their colours are similar, other dashes if their dashes are equal, and the next colour if
    they map to the same entry of the user's colour cycle.
    """
    codes = {name: _BUILT_IN_INDICES.get(name, hash_text(name)) for name in names}
    user_colours, styles = _get_user_colours(), dict[str, LineStyle]()
    for name in sorted(codes, key=lambda name: (name not in _BUILT_IN_INDICES, codes[name])):
        code, others = codes[name], list(styles.values())
        colour, marker = _derive_style(name)
        used_colours = [other.colour for other in others]
        colour = min(_rotate(user_colours, code), key=used_colours.count, default=colour)
        used_markers = [
            other.marker
            for other in others
            if other.is_hollow == (name in bounds) and _are_similar(colour, other.colour)
        ]
        marker = min(_rotate(_MARKERS, _MARKERS.index(marker)), key=used_markers.count)
        # Unused dashes are preferred, and otherwise those that are unused with this marker.
        used_dashes = [other.dashes for other in others]
        used_dashes += [other.dashes for other in others if other.marker == marker] * len(others)
        dashes = min(_rotate(_DASHES, code), key=used_dashes.count)
        is_bound = name in bounds
        styles[name] = LineStyle(colour, marker, _BOUND_DASHES if is_bound else dashes, is_bound)
    return {name: styles[name] for name in codes}


def label_styles(
    styles: Mapping[str, LineStyle], bounds: Collection[str], placements: Mapping[str, str]
) -> dict[str, LineStyle]:
    """Return `styles` by legend label, which names a policy's placement and marks `bounds`."""
    return {
        format_label(name, placements.get(name, ""), FUTURE_KNOWLEDGE * (name in bounds)): style
        for name, style in styles.items()
    }
