"""Password hashes as TensorHive wrote them."""

import base64
import hashlib
import hmac
import re

_PBKDF2 = re.compile(r"\$pbkdf2-sha256\$([1-9][0-9]{0,6})\$([./A-Za-z0-9]*)\$([./A-Za-z0-9]{43})")


def is_readable(password_hash: str) -> bool:
    return (found := _PBKDF2.fullmatch(password_hash)) is not None and len(found[2]) % 4 != 1


def matches(password: str, password_hash: str) -> bool:
    if not is_readable(password_hash):
        return False
    rounds, salt, digest = password_hash.split("$")[2:]
    secret = password.encode(errors="surrogatepass")
    computed = hashlib.pbkdf2_hmac("sha256", secret, _decode(salt), int(rounds))
    return hmac.compare_digest(computed, _decode(digest))


def _decode(text: str) -> bytes:
    """Passlib's base64 has `.` for `+`, and no padding."""
    return base64.b64decode(text.replace(".", "+") + "==")
