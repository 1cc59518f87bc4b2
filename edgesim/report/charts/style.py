"""edgesim's Matplotlib defaults, which yield to the user's `rcParams`, and the fonts of text."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from edgesim.report.text.markup import escape_latex

BASE_FONT_POINTS = 8
BASE_LINE_POINTS = 1.1
BASE_MARKER_POINTS = 4
_DEFAULT_FONT = "DejaVu Sans"  # Bundled with Matplotlib.
# Each group of defaults, by the prefixes of the `rcParams` that disable it if any is customised.
# A value that equals Matplotlib's default, such as a font size of 10, is undetectable on its own.
_RC_GROUPS: dict[tuple[str, ...], dict[Any, Any]] = {
    ("font.",): {
        "font.size": BASE_FONT_POINTS,
        "axes.titlesize": BASE_FONT_POINTS,
        "xtick.labelsize": 7.5,
        "ytick.labelsize": 7.5,
        "legend.fontsize": 7.5,
    },
    (
        "axes.edge",
        "axes.face",
        "axes.grid",
        "axes.linewidth",
        "axes.spines",
        "grid.",
        "xtick.top",
    ): {
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.color": "#e3e6e9",
        "grid.linewidth": 0.5,
    },
    (): {
        "axes.axisbelow": True,
        "axes.titlelocation": "left",
        "axes.titley": 1,  # Automatic title placement takes as long as drawing the axes.
        "axes.formatter.useoffset": False,
        "legend.frameon": False,
        "legend.columnspacing": 1,
        "legend.handlelength": 2.6,
        "lines.linewidth": BASE_LINE_POINTS,
        "lines.markersize": BASE_MARKER_POINTS,
        "lines.markeredgewidth": 0.8,
        "pdf.fonttype": 42,  # TrueType. Publishers reject the default, Type 3.
        "svg.fonttype": "none",
        "svg.hashsalt": "edgesim",
        "savefig.dpi": 300,
    },
}


def is_customised(key: Any) -> bool:
    """Return whether the `rcParams` entry `key` differs from Matplotlib's default."""
    return bool(matplotlib.rcParams[key] != matplotlib.rcParamsDefault[key])


@contextmanager
def apply_style() -> Iterator[None]:
    """Temporarily apply edgesim's defaults to the `rcParams` that the user has not customised."""
    defaults = {
        key: value
        for prefixes, group in _RC_GROUPS.items()
        if not any(is_customised(key) for key in matplotlib.rcParams if key.startswith(prefixes))
        for key, value in group.items()
        if not is_customised(key)
    }
    with matplotlib.rc_context(defaults), warnings.catch_warnings():
        # Browsers have fallback fonts, and exports report `PaperFigure.missing_characters`.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@contextmanager
def ignore_user_style() -> Iterator[None]:
    """Temporarily reset `rcParams`, for the HTML report, whose panels have a fixed layout."""
    with matplotlib.style.context("default"):
        yield


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_latex, text.split("\n")))


def _escape_formatter(formatter: FuncFormatter) -> FuncFormatter:
    return FuncFormatter(lambda value, index: _escape_lines(formatter(value, index)))


def disable_markup(texts: Sequence[Text], axis_list: Sequence[Axis]) -> None:
    """Make `texts` and the custom tick labels of `axis_list` literal, as they have users' names."""
    for text in texts:
        if text.get_usetex():
            text.set_text(_escape_lines(text.get_text()))
        elif "$" in text.get_text():
            text.set_parse_math(False)
    for axis in axis_list if matplotlib.rcParams["text.usetex"] else ():
        if isinstance(formatter := axis.get_major_formatter(), FuncFormatter):
            axis.set_major_formatter(_escape_formatter(formatter))


def _find_missing_characters(characters: set[str], font_file: str) -> set[str]:
    font = font_manager.get_font(font_file)
    return {char for char in characters if not font.get_char_index(ord(char))}


def add_fallback_fonts(texts: Sequence[Text]) -> str:
    """Append installed fonts for the characters that the font of each of `texts` lacks.

    Returns:
        The characters that no installed font has.
    """
    # The excluded fonts map characters to placeholders or to the wrong glyphs.
    font_files = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400)
        and not font.name.startswith(("Last Resort", "cm"))
    }
    names = sorted(font_files, key=lambda name: (name != _DEFAULT_FONT, "Sans" not in name, name))
    unavailable = set[str]()
    for text in (text for text in texts if not text.get_text().isascii()):
        missing = _find_missing_characters(
            set(filter(str.isprintable, text.get_text())),
            font_manager.findfont(text.get_fontproperties()),
        )
        for name in names:
            if missing and (rest := _find_missing_characters(missing, font_files[name])) != missing:
                text.set_fontfamily([*text.get_fontfamily(), name])
                missing = rest
        unavailable |= missing
    return "".join(sorted(unavailable))
