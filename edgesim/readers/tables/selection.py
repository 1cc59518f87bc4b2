"""The columns that a `ColumnSpec` selects from a header, and their assembly from fields."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from edgesim.readers.tables.table import ColumnSources, ColumnSpec, InputTable


class ColumnSelection:
    """A reader supplies the fields in `field_indices`, and `convert_batch` makes them columns."""

    def __init__(
        self, spec: ColumnSpec, header: Sequence[str], source: str, format_name: str
    ) -> None:
        self._spec = spec
        self._indices = {
            column: [indices] if isinstance(indices, int) else indices
            for column, indices in spec.select_columns(header, source).items()
        }
        names = [name.strip() or f"column {index + 1}" for index, name in enumerate(header)]
        self.field_indices = {
            str(index): index for indices in self._indices.values() for index in indices
        }
        self.sources = ColumnSources(
            format_name,
            {
                column: [names[index] for index in indices]
                for column, indices in self._indices.items()
            },
            [
                name
                for index, name in enumerate(names)
                # Among named columns, an unnamed one is a row index or a trailing delimiter.
                if str(index) not in self.field_indices and (header[index] or not any(header))
            ],
        )

    def convert_batch(self, batch: InputTable) -> InputTable:
        """Replace the columns of `batch`, which are the keys of `field_indices`."""
        columns = {}
        for column, indices in self._indices.items():
            parts = [batch.columns[str(index)] for index in indices]
            columns[column] = (
                parts[0]
                if len(parts) == 1
                else self._spec.join_parts(batch, column, self.sources.columns[column], parts)
            )
        return replace(batch, columns=columns, sources=self.sources)

    def convert_batches(self, batches: Iterable[InputTable]) -> Iterator[InputTable]:
        return map(self.convert_batch, batches)
