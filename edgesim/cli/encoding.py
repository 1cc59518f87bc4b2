"""Output on a terminal whose encoding lacks some characters."""

import codecs
import io
import sys

_ERROR_HANDLER = "edgesim-ascii"
_ASCII_FORMS = str.maketrans(
    {"±": "+/-", "×": "x", "–": "-", "−": "-", "…": "...", "≤": "<=", "≥": ">=", "→": "->"}
)


def _replace_with_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_ASCII_FORMS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def install_ascii_fallback() -> None:
    """Make stdout and stderr write an ASCII form or an escape for an unencodable character."""
    codecs.register_error(_ERROR_HANDLER, _replace_with_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)
