"""Password hashing with Argon2id, and verification of the PBKDF2 hashes that TensorHive wrote."""

from __future__ import annotations

import base64
import hashlib
import hmac
import re
import secrets
import threading
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from hive.core import InputError
from hive.reserve.domain.validation import check_text

if TYPE_CHECKING:
    import argon2

MIN_LENGTH, MAX_LENGTH = 10, 1024

_PBKDF2 = re.compile(r"\$pbkdf2-sha256\$([1-9][0-9]{0,6})\$([./A-Za-z0-9]*)\$([./A-Za-z0-9]{43})")
_hash_slots = threading.BoundedSemaphore(2)  # Each hash takes 64 MiB.


def check_new_password(password: str) -> None:
    """Refuse a new password that is too short, too long or not valid text."""
    check_text(password, "password", MAX_LENGTH)
    if len(password) < MIN_LENGTH:
        raise InputError(f"A password needs at least {MIN_LENGTH} characters.")


def hash_password(password: str) -> str:
    """Return the Argon2id hash to store for a password."""
    with _hash_slots:
        return _hasher().hash(_canonical(password))


def is_importable(password_hash: str) -> bool:
    """Return whether this is a well-formed PBKDF2 hash, as TensorHive stores them."""
    return (match := _PBKDF2.fullmatch(password_hash)) is not None and len(match[2]) % 4 != 1


def is_outdated(password_hash: str) -> bool:
    """Return whether a hash should be replaced, as it is imported or has old parameters."""
    return is_importable(password_hash) or _hasher().check_needs_rehash(password_hash)


def verify_password(password: str, password_hash: str | None) -> bool:
    """Return whether the password matches the hash.

    An Argon2 check runs even when the hash is missing or imported, so that the time of a refusal
    does not reveal which users exist.
    """
    if password_hash and not is_importable(password_hash):
        return _matches_argon2(password, password_hash)
    _matches_argon2(password, _decoy())
    return bool(password_hash and _matches_pbkdf2(password, password_hash))


def _matches_argon2(password: str, password_hash: str) -> bool:
    from argon2.exceptions import InvalidHashError, VerificationError

    try:
        with _hash_slots:
            return _hasher().verify(password_hash, _canonical(password))
    except (VerificationError, InvalidHashError):
        return False


def _matches_pbkdf2(password: str, password_hash: str) -> bool:
    rounds, salt, digest = password_hash.split("$")[2:]
    secret = password.encode(errors="surrogatepass")
    computed = hashlib.pbkdf2_hmac("sha256", secret, _decode(salt), int(rounds))
    return hmac.compare_digest(computed, _decode(digest))


def _canonical(password: str) -> bytes:
    """Encode a password in NFKC, as keyboards send an accented letter as one character or two."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")


def _decode(text: str) -> bytes:
    """Decode Passlib's base64, which has `.` for `+` and no padding."""
    return base64.b64decode(text.replace(".", "+") + "==")


@cache
def _hasher() -> argon2.PasswordHasher:
    import argon2  # It is installed only with the server.

    return argon2.PasswordHasher()


@cache
def _decoy() -> str:
    return hash_password(secrets.token_hex(16))
