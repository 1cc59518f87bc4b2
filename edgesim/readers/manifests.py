"""Reads a video's manifest, in the JSON format of the simulator Sabre."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.video import MAX_DURATION_NS, validate_ladder

_KEYS = ("segment_duration_ms", "bitrates_kbps", "segment_sizes_bits")
_MIN_SEGMENT_MS, _MAX_SEGMENT_MS = 100, 600_000
_MAX_SEGMENT_BITS = 8 * units.MAX_ITEM_BYTES
_MAX_FILE_BYTES = 100_000_000
_PLAYLIST_PATTERN = re.compile(rb"\W*(EXTM3U|xml|MPD)")


class Manifest(NamedTuple):
    segment_ns: int
    ladder_bps: list[float]
    sizes: Array  # In bytes, as segment × quality.


def _validate_number(value: object, name: str, minimum: float, maximum: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        code = ErrorCode.MISSING_VALUE if value in (None, "") else ErrorCode.INVALID_VALUE
        raise InputError(f"{name} is {json.dumps(value)[:70]}, which is not a number.", code)
    if not minimum <= value <= maximum:
        raise InputError(f"{name} is {quote_value(value)}, outside {minimum:g} to {maximum:g}.")
    return value


def _validate_list(value: object, name: str) -> list[Any]:
    if not isinstance(value, list):
        code = ErrorCode.MISSING_VALUE if value is None else ErrorCode.INVALID_VALUE
        raise InputError(f"{name} is {json.dumps(value)[:70]}, which is not a list.", code)
    return value


def _parse_sizes(rows: list[Any], quality_count: int) -> Array:
    if not rows:
        raise InputError(
            "segment_sizes_bits is []. List the sizes of each segment.", ErrorCode.MISSING_VALUE
        )
    for index, row in enumerate(rows):
        name = f"segment_sizes_bits[{index}]"
        if len(_validate_list(row, name)) != quality_count:
            raise InputError(
                f"{name} has {len(row)} sizes, {quote_value(row)}, but bitrates_kbps has "
                f"{quality_count} bit rates. Give segment {index} one size for each.",
                ErrorCode.MISSING_VALUE if len(row) < quality_count else ErrorCode.INVALID_VALUE,
            )
        for quality, bits in enumerate(row):
            if type(bits) is not int or not 1 <= bits <= _MAX_SEGMENT_BITS:  # Skips formatting.
                _validate_number(bits, f"{name}[{quality}]", 1, _MAX_SEGMENT_BITS)
    return np.asarray(np.ceil(np.array(rows, float) / 8), np.int64)


def _parse_manifest(document: object) -> Manifest:
    missing_keys = [key for key in _KEYS if not isinstance(document, dict) or key not in document]
    if missing_keys or not isinstance(document, dict):
        raise InputError(
            f"{missing_keys[0]} is missing. A manifest has the keys {', '.join(_KEYS)}.",
            ErrorCode.MISSING_VALUE,
        )
    duration_key, ladder_key, sizes_key = _KEYS
    segment_ms = _validate_number(
        document[duration_key], duration_key, _MIN_SEGMENT_MS, _MAX_SEGMENT_MS
    )
    ladder_bps = [
        1e3 * _validate_number(rate_kbps, f"{ladder_key}[{index}]", 1e-3, math.inf)
        for index, rate_kbps in enumerate(_validate_list(document[ladder_key], ladder_key))
    ]
    try:
        validate_ladder(ladder_bps)
    except InputError as error:
        raise error.add_context(f"{ladder_key}: ") from None
    sizes = _parse_sizes(_validate_list(document[sizes_key], sizes_key), len(ladder_bps))
    segment_ns = round(segment_ms * 1e6)
    if len(sizes) * segment_ns > MAX_DURATION_NS:
        raise InputError(
            f"its {len(sizes):,} segments exceed the limit of 30 d.", ErrorCode.LIMIT_EXCEEDED
        )
    return Manifest(segment_ns, ladder_bps, sizes)


def read_manifest(path: Path) -> Manifest:
    """Return the manifest in `path`, or raise `InputError`."""
    key = "video.manifest"
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            limit = units.format_size(_MAX_FILE_BYTES)
            raise InputError(f"it exceeds the limit of {limit}.", ErrorCode.LIMIT_EXCEEDED)
        if _PLAYLIST_PATTERN.match(content := path.read_bytes()):
            raise InputError(
                "a DASH or HLS playlist has no segment sizes. Copy its values to video.ladder, "
                "video.segment and video.duration.",
                ErrorCode.SYNTAX_ERROR,
            )
        return _parse_manifest(json.loads(content))
    except InputError as error:
        raise error.add_context(f"{path}: ", key=key) from None
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}."
        raise InputError(message, ErrorCode.UNREADABLE_FILE, key=key) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON: {error}.",
            ErrorCode.SYNTAX_ERROR,
            key=key,
            line=getattr(error, "lineno", None),
        ) from None
