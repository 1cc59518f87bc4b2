"""Expansion of paths into the tables that they hold: files, archive members and sheets."""

import contextlib
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.search_paths import list_dataset_files
from edgesim.readers.tables import files, workbooks
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.header import detect_header
from edgesim.readers.tables.table import ColumnSpec

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_TAR_MAGIC, _TAR_HEADER_BYTES = re.compile(rb"(?s).{257}ustar *\0"), 512
_OTHER_WORKBOOK_MEMBERS = {"xl/workbook.bin", "META-INF/manifest.xml"}  # xlsb and ods.
_MAX_MEMBERS = 100_000
_SYSTEM_MEMBER = re.compile(
    r"(^|/)(__MACOSX/|(\.[^/]*|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini)$)|/$"
)
_FILE_SUFFIXES = re.compile(
    r"(\.(log|csv|tsv|txt|dat|bin|parquet|oracleGeneral|jsonl?|ndjson|xlsx)([.-]\d+)?)*"
    r"(\.gz|\.zst|\.zstd)?$",
    re.I,
)
_DOCUMENT_MEMBER = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|copying|notice|changelog)[^/]*$|\.(md|pdf|html?|docx?|png|jpe?g)$"
)


def is_container(path: Path) -> bool:
    """Return whether `path` may hold several tables."""
    with files.wrap_read_errors(path):
        return path.is_dir() or InputFile(path).read_first_bytes(4) in _ZIP_MAGIC


def get_cell_name(file: InputFile, cell_from: str) -> str:
    """Return the name of the directory of `file`, or else its own name or that of its sheet."""
    if cell_from == "folder":
        return file.path.parent.name
    if file.sheet_name and file.path.name.endswith(f"[{file.sheet_name}]"):
        return file.sheet_name
    return _FILE_SUFFIXES.sub("", file.path.name)


def _build_workbook_error(file: InputFile) -> InputError:
    return InputError(
        f"{file} is an xls, xlsb, ods or password-protected workbook. Save it as xlsx or CSV.",
        ErrorCode.UNSUPPORTED_FORMAT,
    )


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> pa.NativeFile:
    try:
        return pa.PythonFile(archive.open(member), "r")
    except RuntimeError as error:  # It is encrypted, or its compression method is unsupported.
        reason = "it is encrypted" if member.flag_bits & 1 else error
        raise OSError(f"{reason}. Extract it first.") from None


def _has_columns(file: InputFile, spec: ColumnSpec) -> bool:
    header = detect_header(sample, spec) if any(sample := file.read_first_lines()) else None
    return bool(header and header.is_recognized and not spec.find_missing_columns(header.names))


@dataclass
class ContainerReader:
    """Lists the tables of paths.

    Attributes:
        spec: The columns to read. If any sheets of a workbook have them, the others are skipped.
        encoding: The text encoding that the user set. None is UTF-8.
        skipped_names: Receives the name of each member or sheet with content that is not read.
    """

    spec: ColumnSpec
    encoding: str | None = None
    skipped_names: list[str] = field(default_factory=list)

    def iterate_files(self, paths: Iterable[Path]) -> Iterator[InputFile]:
        """Yield each table of `paths`. It must be read before the next one is requested."""
        for path in paths:
            for file_path in list_dataset_files(path) or [path]:
                yield from self._expand_file(InputFile(file_path, self.encoding))

    def _expand_file(self, file: InputFile) -> Iterator[InputFile]:
        with contextlib.ExitStack() as stack, files.wrap_read_errors(file):
            if (prefix := file.read_first_bytes(_TAR_HEADER_BYTES)).startswith(_OLE_MAGIC):
                raise _build_workbook_error(file)
            if _TAR_MAGIC.match(prefix):
                raise InputError(
                    f"{file} is a tar archive. Extract it first.", ErrorCode.UNSUPPORTED_FORMAT
                )
            if not prefix.startswith(_ZIP_MAGIC):
                yield file
                return
            content = stack.enter_context(file.open_seekable())
            stored_byte_count = file.stored_byte_count or file.path.stat().st_size
            archive = stack.enter_context(zipfile.ZipFile(content))
            # `zipfile` reads no more of a member than its declared size.
            byte_count = sum(member.file_size for member in archive.infolist())
            files.validate_compression_ratio(file, byte_count, stored_byte_count)
            if workbooks.WORKBOOK_MEMBER in archive.namelist():
                content.seek(0)
                sheets = workbooks.read_sheets(archive, content.read(), str(file))
                yield from self._select_sheets(file, [sheet for sheet in sheets if sheet.text])
            elif _OTHER_WORKBOOK_MEMBERS.intersection(archive.namelist()):
                raise _build_workbook_error(file)
            elif file.open_content:
                raise InputError(
                    f"{file} is an archive in an archive. Extract it first.",
                    ErrorCode.UNSUPPORTED_FORMAT,
                )
            else:
                yield from self._expand_members(file, archive)

    def _expand_members(self, file: InputFile, archive: zipfile.ZipFile) -> Iterator[InputFile]:
        if len(archive.infolist()) > _MAX_MEMBERS:
            raise InputError(
                f"{file} exceeds the limit of {_MAX_MEMBERS:,} members. Extract it first.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        members = []
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if member.file_size and not _SYSTEM_MEMBER.search(member.filename):
                if _DOCUMENT_MEMBER.search(member.filename):
                    self.skipped_names.append(f"{file.path.name}/{member.filename}")
                else:
                    members.append(member)
        if not members:
            raise InputError(f"{file} has no data files.", ErrorCode.INSUFFICIENT_DATA)
        for member in members:
            path, open_member = (
                Path(f"{file}/{member.filename}"),
                partial(_open_member, archive, member),
            )
            yield from self._expand_file(
                InputFile(path, self.encoding, open_member, member.compress_size)
            )

    def _select_sheets(self, file: InputFile, sheets: list[workbooks.Sheet]) -> list[InputFile]:
        """Return the visible sheets that have the columns, or else all visible ones."""
        if not sheets:
            raise InputError(f"{file} is empty.", ErrorCode.INSUFFICIENT_DATA)
        all_files = [
            InputFile(
                Path(f"{file}[{sheet.name}]") if len(sheets) > 1 else file.path,
                open_content=partial(pa.BufferReader, sheet.text),
                sheet_name=sheet.name,
            )
            for sheet in sheets
        ]
        visible_files = [
            sheet_file
            for sheet_file, sheet in zip(all_files, sheets, strict=True)
            if not sheet.is_hidden
        ] or all_files
        selected_files = [
            sheet_file for sheet_file in visible_files if _has_columns(sheet_file, self.spec)
        ] or visible_files
        self.skipped_names += [
            sheet_file.path.name for sheet_file in all_files if sheet_file not in selected_files
        ]
        return selected_files
