"""Pins a host's key on first use, and refuses any other afterwards."""

import fcntl
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

import asyncssh
from asyncssh import SSHKey

from hive.core.errors import HostKeyError
from hive.core.remote.ssh.routes import Route, Trust

log = logging.getLogger("hive")

_ALGORITHMS = (
    *("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"),
    *("rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"),
)


class Known(NamedTuple):
    """What the files say of one host."""

    keys: list[SSHKey]
    authorities: list[SSHKey]
    revoked: list[SSHKey]

    def algorithms(self) -> list[str]:
        """The pinned kinds first. The rest follow, so that another kind shows as a change."""
        pinned = {name.decode() for key in self.keys for name in key.sig_algorithms}
        certified = [f"{name}-cert-v01@openssh.com" for name in _ALGORITHMS if self.authorities]
        return certified + sorted(_ALGORITHMS, key=lambda name: name not in pinned)


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = ""
        self.entries = asyncssh.SSHKnownHosts()
        self.reload()

    def reload(self) -> None:
        try:
            text = self.path.read_text("utf-8-sig", errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            text = ""
        except OSError as error:
            raise HostKeyError(f"Cannot read {self.path}: {error.strerror}.") from error
        if not text.startswith(self.text):
            self.text, self.entries = "", asyncssh.SSHKnownHosts()
        for line in text.removeprefix(self.text).splitlines():
            with suppress(ValueError):  # OpenSSH also skips a line that it cannot read.
                self.entries.load(line)
        self.text = text

    @contextmanager
    def appending(self) -> Iterator[TextIO]:
        """The lock is on the file itself, so that pinning needs no other place to write."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self.path.open("a") as file:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            self.reload()
            yield file
        self.reload()


class HostKeys:
    def __init__(self) -> None:
        self._files: dict[Path, _File] = {}

    def known(self, trust: Trust) -> Known:
        """asyncssh treats an unknown key and a changed one alike, so we look first."""
        if trust.key:
            return Known([asyncssh.import_public_key(trust.key)], [], [])
        known = Known([], [], [])
        without_port = trust.name.removeprefix("[").partition("]:")[0]
        for file in map(self._file, trust.files):
            known.keys.extend(file.entries.match(trust.name, "", None)[0])
            for name in {trust.name, without_port}:
                _, authorities, revoked, *_ = file.entries.match(name, "", None)
                known.authorities.extend(authorities)
                known.revoked.extend(revoked)
        return known

    def pin(self, route: Route, key: SSHKey) -> None:
        """Record a new host's key, unless another process has just recorded a different one."""
        file = self._file(route.trust.files[0])
        pinned: list[SSHKey] = []
        try:
            with file.appending() as out:
                if not (pinned := self.known(route.trust).keys):
                    kind, data = key.export_public_key().decode().split()[:2]
                    out.write("" if file.text[-1:] in ("", "\n") else "\n")
                    out.write(f"{route.trust.name} {kind} {data}\n")
        except OSError as error:
            where = f"{file.path}: {error.strerror}"
            log.warning("The host key of %s could not be pinned in %s.", route.name, where)
        if pinned and key not in pinned:
            raise self.refusal(route, key)

    def refusal(self, route: Route, key: SSHKey | None) -> HostKeyError:
        trust = route.trust
        if key is None:
            return HostKeyError(
                f"The host key or certificate of {route.name} is revoked or invalid."
            )
        changed = f"The host key of {route.name} has changed, to {key.get_fingerprint()}."
        if trust.key:
            return HostKeyError(changed, remedy="Another machine may have taken its address.")
        for file in map(self._file, trust.files):
            if file.entries.match(trust.name, "", None)[0]:
                forget = shlex.join(["ssh-keygen", "-f", str(file.path), "-R", trust.name])
                return HostKeyError(changed, remedy=f"If it was reinstalled, run: {forget}")
        return HostKeyError(
            f"The host key of {route.name} is unknown, and StrictHostKeyChecking is on.",
            remedy=f"Check that it is {key.get_fingerprint()}, and add it to {trust.files[0]}.",
        )

    def _file(self, path: Path) -> _File:
        if path not in self._files:
            self._files[path] = _File(path)
        return self._files[path]
