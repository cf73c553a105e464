"""SSH keys, in OpenSSH's formats."""

from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hive.core import replacing


def write_key_pair(path: Path) -> str:
    """Write a new private key to `path`, and its public half beside it. Returns the public half."""
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    for target, data in ((path.with_suffix(".pub"), public + b"\n"), (path, private)):
        with replacing(target, private=True) as draft:
            draft.write_bytes(data)
    return public.decode()
