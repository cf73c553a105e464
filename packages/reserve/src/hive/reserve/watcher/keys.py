"""The watcher's SSH key, and the scripts that add it to or remove it from `authorized_keys`."""

import asyncio
import base64
import hashlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from hive.core import Connections, HiveError, InputError, Node, atomic_write
from hive.reserve.watcher.access import TIMEOUT

_PUBLIC_KEY = re.compile(r"[\w@.-]+ [A-Za-z0-9+/]+={0,2}", re.ASCII)

# Several nodes may share the file, so these scripts only append to it or replace it atomically.
_INSTALL = """umask 077
file=.ssh/authorized_keys
grep -qsF -- {key} $file && exit
mkdir -p .ssh || exit
[ ! -s $file ] || [ -z "$(tail -c 1 $file)" ] || echo >>$file
echo {line} >>$file"""
_REMOVE = """file=.ssh/authorized_keys
grep -qsF -- {key} $file || exit 0
file=$(readlink -f $file) && draft=$(mktemp "$file.XXXXXX") || exit
grep -avF -- {key} "$file" >"$draft"
[ $? -le 1 ] && mv -f "$draft" "$file" && exit
rm -f "$draft"
exit 1"""


def ensure_key(path: Path) -> str:
    """Return the watcher's public key, after creating the key file if it is missing."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    if not path.exists():
        text = Ed25519PrivateKey.generate().private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
        )
        with atomic_write(path, private=True) as draft:
            draft.write_bytes(text)
    try:
        key = formats.load_ssh_private_key(path.read_bytes(), None).public_key()
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        reason = getattr(error, "strerror", None) or "it is not an unencrypted OpenSSH key"
        raise InputError(
            f"Cannot use the watcher's key {path}: {reason}.",
            remedy="Point `[reserve.access] key` at a new file, and hive makes one.",
        ) from error
    return key.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()


def fingerprint(public_key: str) -> str:
    """Return the key's SHA-256 fingerprint, as `ssh-keygen -l` shows it."""
    digest = hashlib.sha256(base64.b64decode(_validated(public_key).split()[1] + "==")).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def authorized_line(public_key: str, *, forwarding: bool = False) -> str:
    """Return the `authorized_keys` line that lets the key run commands without a terminal.

    A jump host also needs port `forwarding`.
    """
    options = "restrict,port-forwarding" if forwarding else "restrict"
    return f"{options} {_validated(public_key)} hive-watcher"


def install_script(public_key: str, *, forwarding: bool = False) -> str:
    """Return a shell script that adds the key to `authorized_keys` unless it is there."""
    line = shlex.quote(authorized_line(public_key, forwarding=forwarding))
    return _INSTALL.format(key=shlex.quote(public_key), line=line)


def remove_script(public_key: str) -> str:
    """Return a shell script that removes the key from `authorized_keys`."""
    return _REMOVE.format(key=shlex.quote(_validated(public_key)))


async def run_on_each(
    nodes: Sequence[Node], login: str | None, script: str
) -> dict[Node, str | None]:
    """Run a script on each node, and return each node's error, or None where it succeeded.

    The logins are concurrent, but the scripts run in turn, as the nodes may share a home folder.
    """
    lock = asyncio.Lock()

    async def run_on(node: Node) -> str | None:
        try:
            connection = await connections.to(node, login=login)
            async with lock:
                await connection.run(script, timeout=TIMEOUT, check=True)
        except HiveError as error:
            return error.one_line
        return None

    async with Connections() as connections:
        return dict(zip(nodes, await asyncio.gather(*map(run_on, nodes)), strict=True))


def _validated(public_key: str) -> str:
    if not _PUBLIC_KEY.fullmatch(public_key):
        raise HiveError("The watcher's key that is stored in the calendar is not a public key.")
    return public_key
