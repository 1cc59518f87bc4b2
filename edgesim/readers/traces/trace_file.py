"""The argument of every trace format's detector and reader."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edgesim.readers.tables import delimited
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.header import Header, detect_header
from edgesim.readers.tables.table import ColumnSpec


@dataclass(frozen=True)
class TraceFile:
    """A trace file and the columns to read from it. All detectors share its cached sample."""

    input_file: InputFile
    spec: ColumnSpec
    forced_format: str | None = None  # The value of `workload.format`. None detects the format.

    @property
    def path(self) -> Path:
        """The file's name in messages."""
        return self.input_file.path

    @cached_property
    def sample(self) -> list[str]:
        """The first lines, decompressed and decoded, without line endings."""
        return self.input_file.read_first_lines(allow_damaged_lines=True)

    @cached_property
    def header(self) -> Header | None:
        """The header if the file is taken as delimited text, or None if `sample` is blank."""
        delimited.validate_sample(self.path, self.sample)
        if not any(map(str.strip, self.sample)):
            return None
        return detect_header(self.sample, self.spec, optional=True)
