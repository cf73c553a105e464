"""Generates and reads SSH keys in OpenSSH's formats."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from hive.core import InputError, atomic_write, read_text

_UNREADABLE = (OSError, InputError, ValueError, TypeError, UnsupportedAlgorithm)


class KeyPair(NamedTuple):
    """A private key and its public key, as OpenSSH writes them."""

    private: str
    public: str


def new_key_pair() -> KeyPair:
    """Generate an Ed25519 key pair with no passphrase."""
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    return KeyPair(private.decode(), _as_line(key.public_key()))


def write_key_pair(path: Path) -> str:
    """Write a new private key to `path` and its .pub file beside it, and return the public key."""
    pair = new_key_pair()
    for target, text in ((path.with_suffix(".pub"), f"{pair.public}\n"), (path, pair.private)):
        with atomic_write(target, private=True) as draft:
            draft.write_text(text)
    return pair.public


def read_public_key(path: Path) -> str | None:
    """Return the public key for the private key at `path`, or None if it cannot be read.

    The .pub file is tried first, and then the private key itself.
    """
    with suppress(*_UNREADABLE):
        kind, data = read_text(Path(f"{path}.pub")).split()[:2]
        if kind.encode() in base64.b64decode(data, validate=True):
            return f"{kind} {data}"
    with suppress(*_UNREADABLE):
        return derive_public_key(path.read_bytes())
    return None


def derive_public_key(private: bytes) -> str:
    """Derive the public key from an unencrypted private key in OpenSSH or PEM format."""
    if b"OPENSSH PRIVATE KEY" in private:
        return _as_line(serialization.load_ssh_private_key(private, None).public_key())
    return _as_line(serialization.load_pem_private_key(private, None).public_key())


def _as_line(key: PublicKeyTypes | serialization.SSHPublicKeyTypes) -> str:
    formats = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_bytes(*formats).decode()
