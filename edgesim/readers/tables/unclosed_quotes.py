"""Removal of delimited rows that were truncated within a quoted value."""

import re


def _compile_open_quote_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    """Return a pattern for a line whose last field starts a quotation and does not end it."""
    separator, quotation = re.escape(delimiter), rb'"(?:[^"]|"")*+'
    field = rb'(?:%b"|(?!"))[^%b]*+%b' % (quotation, separator, separator)
    return re.compile(rb"(?:%b)*+%b" % (field, quotation))


def replace_truncated_rows(block: bytes, delimiter: bytes, column_count: int) -> bytes:
    """Return `block` with a NUL in place of each line that would absorb the next row.

    Such a line ends within a quotation. Unlike in a value with several lines, a whole row follows.
    """
    if b'"' not in block:
        return block
    pattern, lines = _compile_open_quote_pattern(delimiter), block.split(b"\n")
    is_within_value = False
    for index, line in enumerate(lines[:-1]):
        if not line.count(b'"') % 2:
            continue
        if is_within_value:
            is_within_value = False
        elif pattern.fullmatch(line):
            next_line = lines[index + 1]
            is_row = (
                next_line.count(delimiter) >= column_count - 1 and not next_line.count(b'"') % 2
            )
            if is_row or index + 2 == len(lines):
                lines[index] = b"\0"
            else:
                is_within_value = True
    return b"\n".join(lines)
