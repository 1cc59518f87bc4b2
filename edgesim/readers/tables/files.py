"""Opening of input files, with transparent decompression and decoding."""

import codecs
import contextlib
import csv
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self
lazy import lzma
lazy from compression.zstd import ZstdError

import pyarrow as pa

from edgesim.common.errors import ErrorCode, InputError

MAX_ROW_BYTES = 1 << 21
_MAX_LINE_CHARACTERS = 1 << 24  # Allows a load series with a column for every cell.
_MAX_COMPRESSION_RATIO = 250  # Logs have compression ratios of 5 to 50.
_UNCHECKED_BYTES = 50_000_000  # The decompressed size that any file may reach.
# pzstd starts its output with a skippable frame.
_CODEC_MAGIC = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"}
_WIDE_BOMS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_INVALID_BYTE = re.compile("[\udc80-\udcff]")  # As the error handler surrogateescape decodes it.
_MAX_INVALID_LINE_COUNT, _MAX_INVALID_LINE_FRACTION = 2, 0.05  # More than both is no accident.
_SAMPLE_LINES = 200
_READ_BYTES = 1 << 20

csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE_CHARACTERS))


def build_long_row_error(source: str, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}: the row exceeds the limit of 2 MiB. Put each row on its own line.",
        ErrorCode.LIMIT_EXCEEDED,
        line=line,
    )


def validate_compression_ratio(source: object, byte_count: int, compressed_byte_count: int) -> None:
    if byte_count > _UNCHECKED_BYTES + _MAX_COMPRESSION_RATIO * compressed_byte_count:
        raise InputError(
            f"{source} exceeds the compression ratio limit of {_MAX_COMPRESSION_RATIO}. "
            "If the file is valid, decompress it first.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def build_encoding_error(source: object, encoding: str | None, cause: str = "") -> InputError:
    """Return the error for text that is invalid in `encoding`, where None is UTF-8."""
    return InputError(
        f"{source} is not {encoding or 'UTF-8'} text{cause and f': {cause}'}. Set the key "
        "`encoding` (--encoding) to the file's encoding, such as cp1252, utf-16 or gb18030, or "
        "save it as UTF-8. If it is compressed, use gzip, zstd or zip.",
        ErrorCode.INVALID_ENCODING,
        key="encoding",
    )


class InputStream:
    """The decompressed content of a file, with a limit on its compression ratio."""

    def __init__(
        self,
        source: str,
        decompressed: pa.NativeFile,
        count_compressed_bytes: Callable[[], int] | None = None,
    ) -> None:
        self._source, self._count_compressed_bytes = source, count_compressed_bytes
        self._decompressed_byte_count = 0
        self.decompressed = decompressed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.decompressed.close()

    def record_bytes_read(self, byte_count: int) -> None:
        """Enforce the compression ratio limit. Direct readers of `decompressed` must call this."""
        self._decompressed_byte_count += byte_count
        if self._count_compressed_bytes:
            validate_compression_ratio(
                self._source, self._decompressed_byte_count, self._count_compressed_bytes()
            )

    def read_blocks(self, block_bytes: int = _READ_BYTES) -> Iterator[bytes]:
        while block := self.decompressed.read(block_bytes):
            self.record_bytes_read(len(block))
            yield block

    def read_all(self) -> bytearray:
        data = bytearray()
        for block in self.read_blocks():
            data += block
        return data

    def read_lines(self, errors: str = "strict") -> Iterator[str]:
        with io.TextIOWrapper(self.decompressed, "utf-8-sig", errors, newline="") as text:
            for line_number, line in enumerate(
                iter(lambda: text.readline(_MAX_LINE_CHARACTERS), ""), 1
            ):
                if len(line) == _MAX_LINE_CHARACTERS:
                    raise build_long_row_error(self._source, line_number)
                self.record_bytes_read(len(line))
                yield line


@dataclass(frozen=True)
class InputFile:
    """A file, a member of an archive or a sheet of a workbook.

    Attributes:
        path: The name in messages. That of a member is the archive's path, then the member's.
        encoding: The text encoding that the user set. None is UTF-8.
        open_content: Opens the bytes of a member or a sheet. None opens `path`.
        stored_byte_count: The compressed size of a member in its archive.
        sheet_name: The name of a sheet, whose content is tab-separated text.
    """

    path: Path
    encoding: str | None = None
    open_content: Callable[[], pa.NativeFile] | None = None
    stored_byte_count: int | None = None
    sheet_name: str | None = None

    def __str__(self) -> str:
        return str(self.path)

    def _open_raw(self) -> pa.NativeFile:
        if self.open_content:
            return self.open_content()
        self.path.stat()  # Raises an error with the reason, if the file is inaccessible.
        if not self.path.is_file():  # A pipe would lose the bytes that format detection reads.
            raise InputError(
                f"{self} is not a regular file. For a directory, use a pattern such as '{self}/*'.",
                ErrorCode.UNREADABLE_FILE,
            )
        return pa.OSFile(str(self.path))

    @cached_property
    def codec(self) -> str | None:
        """The compression codec that the magic bytes indicate, or None."""
        with self._open_raw() as raw_file:
            prefix = raw_file.read(4)
        return next((name for name, magic in _CODEC_MAGIC.items() if re.match(magic, prefix)), None)

    def open_bytes(self) -> InputStream:
        """Open the decompressed bytes."""
        codec, raw_file = self.codec, self._open_raw()
        if not codec:
            return InputStream(str(self), raw_file)
        count_compressed_bytes = (
            raw_file.tell
            if self.stored_byte_count is None
            else partial(int, self.stored_byte_count)
        )
        decompressed = pa.CompressedInputStream(raw_file, codec)
        return InputStream(str(self), decompressed, count_compressed_bytes)

    def open_seekable(self) -> pa.NativeFile:
        """Open the decompressed bytes for random access. A compressed file is read into memory."""
        if not self.codec and not self.open_content:
            return self._open_raw()
        with self.open_bytes() as stream:
            return pa.BufferReader(stream.read_all())

    def read_first_bytes(self, byte_count: int) -> bytes:
        with self.open_bytes() as stream:
            return bytes(stream.decompressed.read(byte_count))

    def _open_transcoded(self) -> InputStream:
        stream = self.open_bytes()
        if self.encoding:
            stream.decompressed = pa.transcoding_input_stream(
                stream.decompressed, self.encoding, "utf-8"
            )
        return stream

    @cached_property
    def _leading_nul_count(self) -> int:
        count = 0
        with self._open_transcoded() as stream:
            for block in stream.read_blocks(1 << 16):
                text = block.lstrip(b"\0")
                count += len(block) - len(text)
                if text:
                    break
        return count

    def open_text(self) -> InputStream:
        """Open the text as UTF-8, without the NULs that logrotate's copytruncate puts before it."""
        nul_count, stream = self._leading_nul_count, self._open_transcoded()
        for offset in range(0, nul_count, _READ_BYTES):
            stream.decompressed.read(min(_READ_BYTES, nul_count - offset))
        return stream

    def _validate_byte_order_mark(self) -> None:
        prefix = self.read_first_bytes(4)
        codec_name = codecs.lookup(self.encoding or "utf-8").name
        marks = {"utf-8": (codecs.BOM_UTF8,), **_WIDE_BOMS}
        marked_name = next((name for name in marks if prefix.startswith(marks[name])), None)
        if marked_name and not codec_name.startswith(marked_name):
            cause = f"its byte-order mark says {marked_name}"
            raise build_encoding_error(self, self.encoding, cause)

    def read_first_lines(self, *, allow_damaged_lines: bool = False) -> list[str]:
        """Return the first lines without their endings, or raise an error for another encoding.

        With `allow_damaged_lines`, a few lines may have invalid bytes, which become U+FFFD.
        """
        self._validate_byte_order_mark()
        with self.open_text() as stream:
            lines = itertools.islice(stream.read_lines("surrogateescape"), _SAMPLE_LINES)
            sample = [line.rstrip("\r\n") for line in lines]
        line_count = sum(map(bool, sample))
        invalid_bytes = [
            (number, ord(match[0]) & 0xFF)
            for number, line in enumerate(sample, 1)
            if not line.isascii() and (match := _INVALID_BYTE.search(line))
        ]
        limit = max(_MAX_INVALID_LINE_COUNT, _MAX_INVALID_LINE_FRACTION * line_count)
        if invalid_bytes and (
            not allow_damaged_lines
            or len(invalid_bytes) > limit
            or 2 * sum(len(sample[number - 1]) for number, _ in invalid_bytes)
            > sum(map(len, sample))
        ):
            cause = "line {} has the byte 0x{:02X}".format(*invalid_bytes[0])
            raise build_encoding_error(self, self.encoding, cause)
        if sum("\0" in line for line in sample) > line_count / 2:
            raise build_encoding_error(self, self.encoding, "most lines have NUL bytes")
        return [_INVALID_BYTE.sub("\ufffd", line) for line in sample] if invalid_bytes else sample


@contextlib.contextmanager
def wrap_read_errors(source: Path | InputFile) -> Iterator[None]:
    """Convert decoding, I/O and parser exceptions to an `InputError` that names `source`."""
    try:
        yield
    except UnicodeError:
        encoding = source.encoding if isinstance(source, InputFile) else None
        raise build_encoding_error(source, encoding) from None
    except (
        OSError,
        EOFError,
        csv.Error,
        pa.ArrowException,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        ZstdError,
    ) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{source} cannot be read: {reason}", ErrorCode.UNREADABLE_FILE) from None
