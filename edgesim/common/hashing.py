"""Hashes that are the same on every machine and in every process."""

import hashlib
from pathlib import Path


def hash_text(text: str) -> int:
    """Return a 56-bit BLAKE2b hash of `text`."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
