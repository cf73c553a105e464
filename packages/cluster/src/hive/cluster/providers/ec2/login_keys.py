"""The keys with which this user logs in to nodes."""

import base64
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hive import core
from hive.cluster import ssh_keys
from hive.cluster.locks import cluster_lock
from hive.core import InputError

_USUAL_FILES = ("id_ed25519", "id_ecdsa", "id_rsa")

log = logging.getLogger("hive")


class Login(NamedTuple):
    path: Path
    public_key: str

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(base64.b64decode(self.public_key.split()[1])).digest()
        return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def login_for_new_nodes() -> Login:
    """The key in `[ssh]`, or one of the usual ones, or else one that hive makes and keeps."""
    if (path := _configured()) and not ssh_keys.public_half(path):
        raise InputError(
            f"Cannot read the public half of {path}, which `[ssh] key` names.",
            remedy=f"Make it with: ssh-keygen -y -f {path} > {path}.pub",
        )
    with cluster_lock(".login-key"):
        if login := next(_logins(), None):
            return login
        log.warning("You have no SSH key in ~/.ssh, so hive made %s. Keep it.", _own())
        return Login(_own(), ssh_keys.write_key_pair(_own()))


def find_key(fingerprint: str | None, key_name: str | None) -> str | None:
    """This machine's private key for a node. None leaves it to the agent and the config."""
    if key_name and (pem := Path.home() / ".ssh" / f"{key_name}.pem").is_file():
        return str(pem)
    return next((str(each.path) for each in _logins() if each.fingerprint == fingerprint), None)


def _logins() -> Iterator[Login]:
    usual = (Path.home() / ".ssh" / name for name in _USUAL_FILES)
    for path in filter(None, (_configured(), *usual, _own())):
        if public_key := ssh_keys.public_half(path):
            yield Login(path, public_key)


def _configured() -> Path | None:
    key = core.load_settings("ssh", _SshSettings).key
    return Path(key).expanduser() if key else None


def _own() -> Path:
    return core.state_dir() / "ec2" / "id_ed25519"


class _SshSettings(core.Settings, extra="ignore"):
    key: str | None = None
