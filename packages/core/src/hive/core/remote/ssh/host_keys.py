"""Pins a host's key on first use, and refuses any other afterwards."""

import fcntl
import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

import asyncssh
from asyncssh import SSHKey

from hive.core.errors import HostKeyError
from hive.core.remote.ssh.known_hosts import KnownHosts, line_for
from hive.core.remote.ssh.routes import HostKeyPolicy, Route
from hive.core.ssh_config.local_machine import LocalCommands
from hive.core.ssh_config.patterns import allowed_algorithms

log = logging.getLogger("hive")

_ALGORITHMS = (
    *("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"),
    *("rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"),
)
_AUTHORITY_ALGORITHMS = (
    *_ALGORITHMS[:-1],
    *("sk-ssh-ed25519@openssh.com", "sk-ecdsa-sha2-nistp256@openssh.com"),
)


class KnownKeys(NamedTuple):
    """The keys that the known_hosts files and KnownHostsCommand list for one host."""

    keys: list[SSHKey]
    authorities: list[SSHKey]
    revoked: list[SSHKey]
    keys_of_port_22: list[SSHKey]
    """The keys of port 22, which OpenSSH accepts, but does not require, on an unpinned port."""

    def algorithms(self, route: Route) -> list[str]:
        """List the host key algorithms to offer, those of the pinned keys first.

        The others follow, so that a key of another type is reported as a change.
        """
        keys = self.keys or self.keys_of_port_22
        pinned = {name.decode() for key in keys for name in key.sig_algorithms}
        certified = [f"{name}-cert-v01@openssh.com" for name in _ALGORITHMS if self.authorities]
        ordered = certified + sorted(_ALGORITHMS, key=lambda name: name not in pinned)
        return _allowed(route, "HostKeyAlgorithms", ordered, route.trust.algorithms)


def authority_algorithms(route: Route) -> list[str]:
    """Return the algorithms with which the host's certificate may be signed."""
    setting = route.trust.authority_algorithms
    # Signatures with SHA-1 count only where the option asks for them.
    sha1 = setting and setting[0] != "-" and "ssh-rsa" in setting.lstrip("+^").split(",")
    supported = [*_AUTHORITY_ALGORITHMS, *(["ssh-rsa"] if sha1 else [])]
    return _allowed(route, "CASignatureAlgorithms", supported, setting)


def _allowed(route: Route, option: str, supported: list[str], setting: str | None) -> list[str]:
    if not (allowed := allowed_algorithms(supported, setting)):
        raise HostKeyError(
            f"The SSH config's {option} allows nothing with which hive can check {route.name}."
        )
    return allowed


class _KnownHostsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = ""
        self.entries = KnownHosts()
        self.reload()

    def reload(self) -> None:
        try:
            text = self.path.read_text("utf-8-sig", errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            text = ""
        except OSError as error:
            raise HostKeyError(f"Cannot read {self.path}: {error.strerror}.") from error
        if not text.startswith(self.text):
            self.text, self.entries = "", KnownHosts()
        self.entries.add(text.removeprefix(self.text))
        self.text = text

    @contextmanager
    def appending(self) -> Iterator[TextIO]:
        """Open the file to append. It locks the file itself, so no other must be writable."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self.path.open("a") as file:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            self.reload()
            yield file
        self.reload()


class HostKeys:
    """Looks up, checks and pins host keys, reading each known_hosts file once."""

    def __init__(self, commands: LocalCommands) -> None:
        self._commands = commands
        self._files: dict[Path, _KnownHostsFile] = {}

    async def known(self, route: Route) -> KnownKeys:
        """Look up a host's keys before connecting. asyncssh cannot tell new keys from changed."""
        trust = route.trust
        known = KnownKeys([], [], _revoked_keys(trust.revoked_file), [])
        if trust.key:
            known.keys.append(asyncssh.import_public_key(trust.key))
            return known
        sources = [self._file(path).entries for path in trust.files]
        if trust.command:
            sources.append(await self._ask_command(route))
        without_port = trust.name.removeprefix("[").partition("]:")[0]
        for entries in sources:
            known.keys.extend(entries.keys(trust.name))
            for name in {trust.name, without_port}:
                known.authorities.extend(entries.authorities(name))
                known.revoked.extend(entries.revoked(name))
        if not known.keys:
            known.keys_of_port_22.extend(k for source in sources for k in source.keys(without_port))
        return known

    async def _ask_command(self, route: Route) -> KnownHosts:
        command = route.trust.command
        status, output = await self._commands.run(command, "KnownHostsCommand", capture=True)
        if status:
            raise HostKeyError(
                f"The host key of {route.name} cannot be checked: the SSH config's "
                f"KnownHostsCommand, {command[0]}, ended with status {status}."
            )
        return KnownHosts(os.fsdecode(output))

    def check(self, route: Route, key: SSHKey, address: str | None) -> None:
        """Apply `RequiredRSASize`, and `CheckHostIP` if the host's address is known."""
        trust = route.trust
        if key.algorithm == b"ssh-rsa" and key.pyca_key.key_size < trust.smallest_rsa_bits:  # type: ignore[union-attr]
            raise HostKeyError(
                f"The RSA host key of {route.name} has fewer than the {trust.smallest_rsa_bits} "
                "bits of RequiredRSASize."
            )
        if address and trust.check_address and not (trust.key or trust.alias):
            name = address if route.port == 22 else f"[{address}]:{route.port}"
            pinned = self._pinned(trust, name)
            if key not in pinned and any(other.algorithm == key.algorithm for other in pinned):
                raise HostKeyError(
                    f"The host key of {route.name} is not the one that is pinned for its address, "
                    f"{address}, and CheckHostIP is on.",
                    remedy=f"If that address is new to it, run: ssh-keygen -R {shlex.quote(name)}",
                )

    def _pinned(self, trust: HostKeyPolicy, name: str) -> list[SSHKey]:
        files = map(self._file, trust.files)
        return [key for file in files for key in file.entries.keys(name)]

    def pin(self, route: Route, key: SSHKey) -> None:
        """Record a new host's key, unless another process has just recorded a different one."""
        file = self._file(route.trust.files[0])
        pinned: list[SSHKey] = []
        try:
            with file.appending() as out:
                if not (pinned := self._pinned(route.trust, route.trust.name)):
                    out.write("" if file.text[-1:] in ("", "\n") else "\n")
                    out.write(line_for(route.trust.name, key, hashed=route.trust.hash_name))
        except OSError as error:
            where = f"{file.path}: {error.strerror}"
            log.warning("The host key of %s could not be pinned in %s.", route.name, where)
        if pinned and key not in pinned:
            raise self.refusal(route, key, is_known=True)
        if route.trust.wants_dns_check and not pinned:
            log.warning(
                "The host key of %s, %s, is new. hive does not compare it with DNS, as the SSH "
                "config's VerifyHostKeyDNS asks.",
                route.name,
                key.get_fingerprint(),
            )

    def refusal(self, route: Route, key: SSHKey | None, *, is_known: bool) -> HostKeyError:
        """Build the error that explains why a host's key was rejected."""
        trust = route.trust
        if key is None:
            return HostKeyError(
                f"The host key or certificate of {route.name} is revoked or invalid."
            )
        changed = f"The host key of {route.name} has changed, to {key.get_fingerprint()}."
        if trust.key:
            return HostKeyError(changed, remedy="Another machine may have taken its address.")
        for file in map(self._file, trust.files):
            if file.entries.keys(trust.name):
                forget = shlex.join(["ssh-keygen", "-f", str(file.path), "-R", trust.name])
                return HostKeyError(changed, remedy=f"If it was reinstalled, run: {forget}")
        if is_known:
            return HostKeyError(
                changed, remedy="The SSH config's KnownHostsCommand lists a different key."
            )
        return HostKeyError(
            f"The host key of {route.name} is unknown, and StrictHostKeyChecking is on.",
            remedy=f"Check that it is {key.get_fingerprint()}, and add it to {trust.files[0]}.",
        )

    def _file(self, path: Path) -> _KnownHostsFile:
        if path not in self._files:
            self._files[path] = _KnownHostsFile(path)
        return self._files[path]


def _revoked_keys(path: Path | None) -> list[SSHKey]:
    """Read the file of `RevokedHostKeys`. As in OpenSSH, no host passes if it cannot be read."""
    if path is None:
        return []
    problem = f"Cannot read {path}, which the SSH config's RevokedHostKeys names"
    try:
        data = path.read_bytes()
    except OSError as error:
        raise HostKeyError(f"{problem}: {error.strerror}.") from error
    if data.startswith(b"SSHKRL"):
        raise HostKeyError(
            f"{problem}: it is a key revocation list, which hive does not support.",
            remedy="List the revoked public keys in a text file, one on each line.",
        )
    lines = (line.strip() for line in data.splitlines())
    try:
        return [asyncssh.import_public_key(line) for line in lines if line[:1] not in b"#"]
    except asyncssh.KeyImportError as error:
        raise HostKeyError(f"{problem}: it has a line that is not a public key.") from error
