"""The watcher's own SSH key, and how users let it in."""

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

# Several nodes may share the file, so it is appended to, or else replaced whole.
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
    """Gives the public half, after making the key if there is none."""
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
        reason = getattr(error, "strerror", None) or "it is no OpenSSH key without a passphrase"
        raise InputError(
            f"Cannot use the watcher's key {path}: {reason}.",
            remedy="Point `[reserve.access] key` at a new file, and hive makes one.",
        ) from error
    return key.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()


def fingerprint(public_key: str) -> str:
    """As `ssh-keygen -l` shows it."""
    digest = hashlib.sha256(base64.b64decode(_checked(public_key).split()[1] + "==")).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def authorized_line(public_key: str, *, forwarding: bool = False) -> str:
    """It may run commands, but have no terminal. A jump host needs `forwarding` of ports."""
    options = "restrict,port-forwarding" if forwarding else "restrict"
    return f"{options} {_checked(public_key)} hive-watcher"


def installing(public_key: str, *, forwarding: bool = False) -> str:
    line = shlex.quote(authorized_line(public_key, forwarding=forwarding))
    return _INSTALL.format(key=shlex.quote(public_key), line=line)


def removing(public_key: str) -> str:
    return _REMOVE.format(key=shlex.quote(_checked(public_key)))


async def run_on_each(
    nodes: Sequence[Node], login: str | None, script: str
) -> dict[Node, str | None]:
    """The error of each. They log in together and write in turn, as they may share a home."""
    turn = asyncio.Lock()

    async def on(node: Node) -> str | None:
        try:
            connection = await connections.to(node, login=login)
            async with turn:
                await connection.run(script, timeout=TIMEOUT, check=True)
        except HiveError as error:
            return error.one_line
        return None

    async with Connections() as connections:
        return dict(zip(nodes, await asyncio.gather(*map(on, nodes)), strict=True))


def _checked(public_key: str) -> str:
    if not _PUBLIC_KEY.fullmatch(public_key):
        raise HiveError("What the calendar has as the watcher's key is not a public key.")
    return public_key
