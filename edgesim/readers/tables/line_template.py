"""The splitting of lines into fields by a template of names and separators."""

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.jit import preload
from edgesim.readers.tables.byte_search import (
    PRELOAD_DISTANCE,
    find_byte,
    find_literal,
    matches_at,
    scanner,
    to_byte_array,
)
from edgesim.readers.tables.spans import Spans

_SPACE, _TAB, _QUOTE, _BACKSLASH, _COMMA, _COLON, _EQUALS = b' \t"\\,:='
_QUOTE_LITERAL = to_byte_array(b'"')
_RANGE_UNIT = to_byte_array(b"bytes ")
_STEP = create_record_dtype(
    kind=np.int32,
    inner_separator_count=np.int32,
    separator_start=np.int32,
    separator_length=np.int32,
    first_byte=np.uint8,
    is_simple=np.bool_,  # Whether a value that is not quoted ends at `first_byte`.
    needs_trimming=np.bool_,  # Set while splitting, if a value may have blanks or quotation marks.
)


class FieldKind(IntEnum):
    """Where a field ends."""

    PLAIN = auto()  # At its separator, unless that starts with an escaped quotation mark.
    WORD = auto()  # At a space or tab. Leading spaces and tabs are skipped.
    QUOTABLE = auto()  # Like PLAIN, but it may be in quotation marks, which are removed.
    # At a space that is not within `"a b"`, `key="a b"`, `a, b`, `a : b` or `bytes 0-9/10`.
    TOKEN = auto()


class Field(NamedTuple):
    """One field of a line.

    Attributes:
        name: The field's key in the result.
        separator: The literal text after the field. If empty, the field ends with the line.
        kind: The rule for finding the field's end.
        inner_separator_count: How often a PLAIN field's value itself contains `separator`.
    """

    name: str
    separator: str = " "
    kind: FieldKind = FieldKind.PLAIN
    inner_separator_count: int = 0


class SplitLines(NamedTuple):
    """The fields of a batch of lines by name, and a mask of the lines that do not match."""

    fields: dict[str, Spans]
    is_malformed: Array


@inline
def _find_unescaped(data: Array, start: int, stop: int, literal: Array) -> int:
    """Return the index of the first `literal` that is no escaped quotation mark, or `stop`."""
    index = find_literal(data, start, stop, literal)
    while literal[0] == _QUOTE and index < stop:
        run_start = index
        while run_start > start and data[run_start - 1] == _BACKSLASH:
            run_start -= 1
        if (index - run_start) % 2 == 0:
            break
        index = find_literal(data, index + 1, stop, literal)
    return index


@inline
def _skip_blanks(data: Array, start: int, stop: int) -> int:
    while start < stop and data[unsigned(start)] in (_SPACE, _TAB):
        start += 1
    return start


@inline
def _find_token_end(data: Array, start: int, stop: int) -> int:
    """Return the end of a TOKEN field, or a value above `stop` if a quotation is not closed."""
    index = start + len(_RANGE_UNIT) * matches_at(data, start, stop, _RANGE_UNIT)
    while index < stop:
        byte = data[unsigned(index)]
        if byte == _QUOTE and (index == start or data[index - 1] in (_EQUALS, _COLON)):
            index = _find_unescaped(data, index + 1, stop, _QUOTE_LITERAL)
        elif byte == _SPACE and data[index - 1] != _COMMA:
            if not (index + 2 < stop and data[index + 1] == _COLON and data[index + 2] == _SPACE):
                break
            index += 2
        index += 1
    return index


@inline
def _find_field_end(data: Array, start: int, stop: int, step: Record, literals: Array) -> int:
    """Return the index of the field's separator, `stop`, or more for an unclosed quotation."""
    if step.kind == FieldKind.WORD:
        start = _skip_blanks(data, start, stop)
        return find_byte(data, start, find_byte(data, start, stop, _SPACE), _TAB)
    if step.kind == FieldKind.TOKEN:
        return _find_token_end(data, _skip_blanks(data, start, stop), stop)
    if not step.separator_length:
        return stop
    if step.kind == FieldKind.QUOTABLE and start < stop and data[start] == _QUOTE:
        start = _find_unescaped(data, start + 1, stop, _QUOTE_LITERAL) + 1
        if start > stop:
            return start
    separator = literals[step.separator_start : step.separator_start + step.separator_length]
    end = _find_unescaped(data, start, stop, separator)
    for _ in range(step.inner_separator_count):
        end = _find_unescaped(data, end + 1, stop, separator)
    return end


@scanner
def _split_lines(
    data: Array, starts: Array, stops: Array, steps: Array, literals: Array, ends: Array
) -> None:
    """Write a row of `ends` for each line: the end of each field, and then the number of fields.

    An absent field ends with its line. A line with an unclosed quotation has 0 fields.
    """
    for row in range(len(starts)):
        position, stop, field_count = starts[row], stops[row], 0
        for field in range(len(steps)):
            step, end = steps[field], stop
            if position <= stop:
                field_count = field + 1
                if step.is_simple and position < stop and data[unsigned(position)] != _QUOTE:
                    end = find_byte(data, position, stop, step.first_byte)
                else:
                    end = _find_field_end(data, position, stop, step, literals)
                    step.needs_trimming = step.kind != FieldKind.PLAIN
                    if end > stop:
                        field_count, end = 0, stop
                position = end + step.separator_length + (end == stop)
            ends[row, field] = end
        ends[row, len(steps)] = field_count


@scanner
def _find_bounds(
    data: Array, line_starts: Array, ends: Array, steps: Array, field: int, bounds: Array
) -> None:
    """Write the start and stop of `field` in each line, without its blanks and quotation marks."""
    kind, needs_trimming = steps[field].kind, steps[field].needs_trimming
    gap = steps[field - 1].separator_length
    for row in range(len(line_starts)):
        stop = ends[row, field]
        start = min(ends[row, field - 1] + gap, stop) if field else line_starts[row]
        if needs_trimming:
            if row + PRELOAD_DISTANCE < len(line_starts):
                preload(data, ends[row + PRELOAD_DISTANCE, field])
            if kind != FieldKind.QUOTABLE:
                start = _skip_blanks(data, start, stop)
            is_quotable = kind != FieldKind.WORD and stop - start > 1
            if is_quotable and data[start] == _QUOTE and data[stop - 1] == _QUOTE:
                start, stop = start + 1, stop - 1
        bounds[0, row], bounds[1, row] = start, stop


class _FieldSpans(Spans):
    """One field of split lines. Its bounds are computed on first use, since most are not used."""

    def __init__(self, lines: Spans, ends: Array, steps: Array, index: int) -> None:
        self.data = lines.data
        self._lines, self._ends, self._steps, self._index = lines, ends, steps, index

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, rows: Any) -> Spans:
        ends = np.ascontiguousarray(self._ends[rows])
        return _FieldSpans(self._lines[rows], ends, self._steps, self._index)

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:  # type: ignore[override]
        bounds = np.empty((2, len(self._lines)), np.int64)
        _find_bounds(self.data, self._lines.starts, self._ends, self._steps, self._index, bounds)
        return bounds[0], bounds[1]


def _compile_template(template: Sequence[Field]) -> tuple[Array, Array]:
    """Return a `_STEP` for each field, and the concatenated separators."""
    literals, steps = b"", []
    for _, text, kind, inner_count in template:
        separator = text.encode()
        is_simple = (
            kind in (FieldKind.PLAIN, FieldKind.QUOTABLE)
            and len(separator) == 1
            and text != '"'
            and not inner_count
        )
        first_byte = separator[0] if separator else 0
        steps.append(
            (kind, inner_count, len(literals), len(separator), first_byte, is_simple, False)
        )
        literals += separator
    return np.array(steps, _STEP), to_byte_array(literals)


def split_lines(
    lines: Spans, template: Sequence[Field], required_count: int | None = None
) -> SplitLines:
    """Split each line into the fields of `template`. Text after the last separator is ignored.

    A line is malformed if it has fewer than `required_count` fields, by default all of them. A
    later field is empty in the lines that lack it, and omitted if all do. Of fields with the same
    name, the first is returned.
    """
    ends = np.empty((len(lines), len(template) + 1), np.int32)
    steps, literals = _compile_template(template)
    _split_lines(lines.data, lines.starts, lines.stops, steps, literals, ends)
    field_counts, required_count = ends[:, -1], required_count or len(template)
    fields: dict[str, Spans] = {}
    for index, field in enumerate(template[: int(field_counts.max(initial=required_count))]):
        fields.setdefault(field.name, _FieldSpans(lines, ends, steps, index))
    return SplitLines(fields, field_counts < required_count)


def split_exactly(lines: Spans, template: Sequence[Field]) -> SplitLines:
    """Like `split_lines`, but a line with text after the last field is malformed too."""
    fields, is_malformed = split_lines(lines, [*template, Field("\n", "")], len(template))
    if (remainders := fields.pop("\n", None)) is not None:
        is_malformed |= remainders.strip().lengths > 0
    return SplitLines(fields, is_malformed)
