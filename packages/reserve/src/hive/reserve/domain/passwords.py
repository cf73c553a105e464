"""Password hashes: Argon2id, and the PBKDF2 ones that TensorHive wrote."""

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

SHORTEST, LONGEST = 10, 1024

_PBKDF2 = re.compile(r"\$pbkdf2-sha256\$([1-9][0-9]{0,6})\$([./A-Za-z0-9]*)\$([./A-Za-z0-9]{43})")
_turns = threading.BoundedSemaphore(2)  # Each hash takes 64 MiB.


def check_new(password: str) -> None:
    check_text(password, "password", LONGEST)
    if len(password) < SHORTEST:
        raise InputError(f"A password needs at least {SHORTEST} characters.")


def hashed(password: str) -> str:
    with _turns:
        return _hasher().hash(_canonical(password))


def is_importable(password_hash: str) -> bool:
    return (found := _PBKDF2.fullmatch(password_hash)) is not None and len(found[2]) % 4 != 1


def is_outdated(password_hash: str) -> bool:
    return is_importable(password_hash) or _hasher().check_needs_rehash(password_hash)


def matches(password: str, password_hash: str | None) -> bool:
    """A refusal takes as long with no hash or an imported one, so it does not tell who exists."""
    if password_hash and not is_importable(password_hash):
        return _matches_argon2(password, password_hash)
    _matches_argon2(password, _decoy())
    return bool(password_hash and _matches_pbkdf2(password, password_hash))


def _matches_argon2(password: str, password_hash: str) -> bool:
    from argon2.exceptions import InvalidHashError, VerificationError

    try:
        with _turns:
            return _hasher().verify(password_hash, _canonical(password))
    except (VerificationError, InvalidHashError):
        return False


def _matches_pbkdf2(password: str, password_hash: str) -> bool:
    rounds, salt, digest = password_hash.split("$")[2:]
    secret = password.encode(errors="surrogatepass")
    computed = hashlib.pbkdf2_hmac("sha256", secret, _decode(salt), int(rounds))
    return hmac.compare_digest(computed, _decode(digest))


def _canonical(password: str) -> bytes:
    """Keyboards differ in whether an accented letter is one character or two."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")


def _decode(text: str) -> bytes:
    """Passlib's base64 has `.` for `+`, and no padding."""
    return base64.b64decode(text.replace(".", "+") + "==")


@cache
def _hasher() -> argon2.PasswordHasher:
    import argon2  # Only a server has it.

    return argon2.PasswordHasher()


@cache
def _decoy() -> str:
    return hashed(secrets.token_hex(16))
