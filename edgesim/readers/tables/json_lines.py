"""JSON lines: one object in each line, whose keys are the columns."""

import contextlib
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace

from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.json_scanner import JsonScanner
from edgesim.readers.tables.lines import SYSLOG_PATTERN, LineBatch, read_line_batches
from edgesim.readers.tables.prefetch import prefetch_batches
from edgesim.readers.tables.selection import ColumnSelection
from edgesim.readers.tables.table import ColumnSpec, InputTable

FORMAT_NAME = "jsonl"
_OBJECT_LINE = re.compile(rf'(?P<prefix>{SYSLOG_PATTERN})?\s*\{{\s*"[^"]*"\s*:.*\}}\s*$')
# The columns that all batches of a trace must have, or none.
_FIXED_COLUMNS = ("time", "user", "cell", "op_count")


def detect_format(sample: Sequence[str], *, is_forced: bool = False) -> bool:
    """Return whether half of the non-blank lines are objects, or any is if `is_forced`."""
    lines = [line for line in sample if line.strip()]
    object_count = sum(bool(_OBJECT_LINE.match(line)) for line in lines)
    return object_count > 0 and (is_forced or 2 * object_count >= len(lines))


def _read_lines(file: InputFile, has_prefixes: bool) -> Generator[LineBatch]:
    with file.open_text() as stream:
        for batch in prefetch_batches(read_line_batches(stream, str(file))):
            if has_prefixes:
                batch = batch._replace(lines=batch.lines.partition(b": ")[1].strip())
            yield batch


class _KeySelector:
    """Selects columns from keys. A rare or late key never replaces one that is selected.

    Attributes:
        header: The keys that `selection` was made from.
        ignored_keys: The keys that would have changed an earlier selection.
    """

    def __init__(self, spec: ColumnSpec, source: str, header: Sequence[str]) -> None:
        self._spec, self._source = spec, source
        self.header, self.ignored_keys = list(header), list[str]()
        self.selection = ColumnSelection(spec, header, source, FORMAT_NAME)

    def _extend_header(self, keys: Sequence[str], fixed_columns: Collection[str]) -> bool:
        """Append `keys` if they only add columns, and none of `fixed_columns`."""
        with contextlib.suppress(InputError):  # Two keys may differ only in case or punctuation.
            header = [*self.header, *keys]
            selection = ColumnSelection(self._spec, header, self._source, FORMAT_NAME)
            before, after = self.selection.sources.columns, selection.sources.columns
            if all(before.get(name) == after.get(name) for name in (*before, *fixed_columns)):
                self.header, self.selection = header, selection
                return True
        return False

    def add_keys(self, keys: Collection[str], fixed_columns: Collection[str] = ()) -> None:
        known_keys = {*self.header, *self.ignored_keys}
        new_keys = [key for key in keys if key not in known_keys]
        if not new_keys or self._extend_header(new_keys, fixed_columns):
            return
        if len(new_keys) == 1:
            self.ignored_keys += new_keys
        else:
            self.add_keys(new_keys[: len(new_keys) // 2], fixed_columns)
            self.add_keys(new_keys[len(new_keys) // 2 :], fixed_columns)

    def list_selected_keys(self) -> list[str]:
        return [self.header[index] for index in self.selection.field_indices.values()]


def _select_keys(
    scanner: JsonScanner, batches: Iterator[LineBatch], spec: ColumnSpec, source: str, is_log: bool
) -> _KeySelector:
    """Scan all `batches`, or for a log only as many as it takes to find the required columns."""
    row_count = 0
    for batch in batches:
        scanner.scan_lines(batch.lines, [])
        row_count += len(batch.lines)
        if is_log and not spec.find_missing_columns(list(scanner.count_values())):
            break
    counts = scanner.count_values()
    # A server may write its own messages, with other keys, among the requests.
    common_keys = [key for key, count in counts.items() if 2 * count >= row_count]
    has_positions = any(str(name)[:1].isdecimal() for name in spec.renamed.values())
    prefers_common_keys = is_log and not (has_positions or spec.find_missing_columns(common_keys))
    selector = _KeySelector(spec, source, common_keys if prefers_common_keys else list(counts))
    selector.add_keys(counts)
    return selector


def read_batches(
    file: InputFile, spec: ColumnSpec, sample: Sequence[str], *, is_log: bool = False
) -> Iterator[InputTable]:
    """Yield the rows in batches. A key that is absent from a line is null.

    With `is_log`, an invalid line is marked as malformed instead of being an error. The file is
    then not scanned for keys first, so later batches may have more columns.
    """
    scanner, column_formats = JsonScanner(str(file)), dict[str, object]()
    has_prefixes = any((match := _OBJECT_LINE.match(line)) and match["prefix"] for line in sample)
    with contextlib.closing(_read_lines(file, has_prefixes)) as first_batches:
        selector = _select_keys(scanner, first_batches, spec, str(file), is_log)
    for batch in _read_lines(file, has_prefixes):
        keys = selector.list_selected_keys()
        values, is_invalid = scanner.scan_lines(batch.lines, keys)
        # The responses of a log that has statuses may lack sizes.
        has_status = "status" in selector.selection.sources.columns
        selector.add_keys(scanner.count_values(), (*_FIXED_COLUMNS, *["size"] * (not has_status)))
        if keys != selector.list_selected_keys():
            values, is_invalid = scanner.scan_lines(batch.lines, selector.list_selected_keys())
        if not is_log and is_invalid.any():
            line = int(batch.numbers[is_invalid.argmax()])
            raise InputError(
                f"{file}, line {line} is not a JSON object in {file.encoding or 'UTF-8'}. Correct "
                "or delete it.",
                ErrorCode.SYNTAX_ERROR,
                line=line,
            )
        selection = selector.selection
        table = InputTable(
            str(file),
            dict(zip(selection.field_indices, values, strict=True)),
            batch.numbers,
            "line",
            source_column_count=len(selector.header),
            is_malformed=is_invalid if is_invalid.any() else None,
            column_formats=column_formats,
        )
        ignored = [*selection.sources.ignored, *selector.ignored_keys]
        sources = selection.sources._replace(ignored=ignored)
        yield replace(selection.convert_batch(table), sources=sources)
