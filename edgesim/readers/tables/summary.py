"""The statement of how input tables were read: their format, columns and time format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.readers.tables.table import TIME_DESCRIPTION, ColumnSources, InputTable, format_names


class _FileRecord(NamedTuple):
    file_name: str
    sources: ColumnSources
    column_formats: dict[str, Any]  # Parsers add to it after the batch is recorded.


def _describe_columns(record: _FileRecord) -> str:
    descriptions = []
    for column, names in record.sources.columns.items():
        source_text = format_names(names, " + ")
        text = source_text if list(names) == [column] else f"{column} = {source_text}"
        time_format = record.column_formats.get(TIME_DESCRIPTION) if column == "time" else None
        descriptions.append(f"{text} [{time_format}]" if time_format else text)
    return ", ".join(descriptions)


@dataclass
class InputSummary:
    """Collects the `sources` of batches, and reports them once for each set of like files.

    Attributes:
        skipped_names: The members and sheets that were not read.
        unused_columns: The columns that are selected only to report that they have no effect.
    """

    skipped_names: list[str] = field(default_factory=list)
    unused_columns: Collection[str] = ()
    _records: dict[str, _FileRecord] = field(default_factory=dict)  # By source.

    def record_table(self, table: InputTable) -> None:
        """Record a batch or a whole table. A file's last batch describes it."""
        if table.sources and len(table):
            record = _FileRecord(table.file_name, table.sources, table.column_formats)
            self._records[table.source] = record

    def record_batches(self, batches: Iterable[InputTable]) -> Iterator[InputTable]:
        """Yield `batches` unchanged, and record each."""
        for batch in batches:
            self.record_table(batch)
            yield batch

    def _remove_unused_columns(self, record: _FileRecord) -> _FileRecord:
        """Move to `ignored` each column whose values a parser marked as not of its kind."""
        columns, ignored = {}, list(record.sources.ignored)
        for column, names in record.sources.columns.items():
            if column in self.unused_columns or not record.column_formats.get(column, True):
                ignored += names
            else:
                columns[column] = names
        return record._replace(sources=record.sources._replace(columns=columns, ignored=ignored))

    def build_diagnostics(self) -> list[Diagnostic]:
        """Return the notes. Call it after the times have been parsed."""
        groups: dict[object, list[_FileRecord]] = {}
        for record in map(self._remove_unused_columns, self._records.values()):
            columns = tuple((key, *names) for key, names in record.sources.columns.items())
            # The remark in parentheses depends on each file's values.
            time_format = record.column_formats.get(TIME_DESCRIPTION, "").partition(" (")[0]
            groups.setdefault((record.sources.format, columns, time_format), []).append(record)
        diagnostics = [_describe_group(records) for records in groups.values()]
        if self.skipped_names:
            names = format_names(list(dict.fromkeys(self.skipped_names)))
            message = (
                f"Not read, being documents, hidden, or without the required columns: {names}."
            )
            diagnostics.append(Diagnostic(DiagnosticCode.TABLES_SKIPPED, message))
        return diagnostics


def _describe_group(records: Sequence[_FileRecord]) -> Diagnostic:
    name = records[0].file_name + f" and {len(records) - 1:,} more" * (len(records) > 1)
    ignored = dict.fromkeys(name for record in records for name in record.sources.ignored)
    return Diagnostic(
        DiagnosticCode.INPUT_FORMAT,
        f"{name}: format {records[0].sources.format}. Columns: {_describe_columns(records[-1])}. "
        f"Ignored columns: {format_names(list(ignored)) or 'none'}.",
        records[0].file_name,
    )


def describe_table(table: InputTable) -> list[Diagnostic]:
    """Return the notes on a table from `read_table`. Call it after its times have been parsed."""
    summary = InputSummary(list(table.skipped_names))
    summary.record_table(table)
    return summary.build_diagnostics()
