"""Salted hashes that replace ids, words and column names in saved models."""

import hashlib
import secrets


def create_salt() -> str:
    """Return a random salt. Hashes are only compared for equality, so it changes no result."""
    return secrets.token_hex(16)


def hash_value(salt: str, value: object) -> int:
    """Return a 64-bit hash of `salt` and the text of `value`."""
    text = f"{salt}{value}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
