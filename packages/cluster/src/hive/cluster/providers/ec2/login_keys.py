"""Finds or creates the SSH key with which this user logs in to EC2 nodes."""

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


class LoginKey(NamedTuple):
    """The path of a private key, and its public key."""

    path: Path
    public_key: str

    @property
    def fingerprint(self) -> str:
        """The SHA-256 fingerprint, as ssh-keygen prints it."""
        digest = hashlib.sha256(base64.b64decode(self.public_key.split()[1])).digest()
        return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def login_for_new_nodes() -> LoginKey:
    """Return the key in `[ssh]`, or a default key in ~/.ssh, or else one that hive creates."""
    if (path := _configured()) and not ssh_keys.read_public_key(path):
        raise InputError(
            f"Cannot read the public half of {path}, which `[ssh] key` names.",
            remedy=f"Make it with: ssh-keygen -y -f {path} > {path}.pub",
        )
    with cluster_lock(".login-key"):
        if login := next(_login_keys(), None):
            return login
        log.warning(
            "You have no SSH key in ~/.ssh, so hive made %s. Keep it.", _generated_key_path()
        )
        return LoginKey(_generated_key_path(), ssh_keys.write_key_pair(_generated_key_path()))


def find_key(fingerprint: str | None, key_name: str | None) -> str | None:
    """Return the local private key for a node, or None to leave it to the agent and the config."""
    if key_name and (pem := Path.home() / ".ssh" / f"{key_name}.pem").is_file():
        return str(pem)
    return next(
        (str(login.path) for login in _login_keys() if login.fingerprint == fingerprint), None
    )


def _login_keys() -> Iterator[LoginKey]:
    usual = (Path.home() / ".ssh" / name for name in _USUAL_FILES)
    for path in filter(None, (_configured(), *usual, _generated_key_path())):
        if public_key := ssh_keys.read_public_key(path):
            yield LoginKey(path, public_key)


def _configured() -> Path | None:
    key = core.load_settings("ssh", _SshSettings).key
    return Path(key).expanduser() if key else None


def _generated_key_path() -> Path:
    return core.state_dir() / "ec2" / "id_ed25519"


class _SshSettings(core.Settings, extra="ignore"):
    key: str | None = None
