"""Parses and writes the lines of a known_hosts file, with plain or hashed host names."""

import base64
import hmac
import secrets
from contextlib import suppress
from typing import NamedTuple

import asyncssh
from asyncssh import SSHKey

_HASHED = "|1|"
_SALT_BYTES = 20


class _HashedLine(NamedTuple):
    salted: hmac.HMAC
    digest: bytes
    key: str

    def is_about(self, name: bytes) -> bool:
        hashed = self.salted.copy()
        hashed.update(name)
        return hashed.digest() == self.digest


class KnownHosts:
    """The entries of a known_hosts file, searchable by host name.

    Every hashed line has its own salt, so each look-up has to try them all, and a fan-out costs
    hosts times lines. They are matched here because asyncssh takes several times as long for each.
    """

    def __init__(self, text: str = "") -> None:
        self._others = asyncssh.SSHKnownHosts()
        self._hashed: list[_HashedLine] = []
        self._searches: dict[str, tuple[int, list[SSHKey]]] = {}
        """Maps a host's name to the number of hashed lines searched so far, and the keys found."""
        self.add(text)

    def add(self, text: str) -> None:
        """Parse more lines, and skip any that are malformed."""
        for line in map(str.strip, text.splitlines()):
            with suppress(ValueError):  # OpenSSH also skips a line that it cannot read.
                if line.startswith(_HASHED):
                    self._hashed.append(_parse_hashed(line))
                else:
                    self._others.load(line)

    def keys(self, name: str) -> list[SSHKey]:
        """Return the keys that are pinned for a host."""
        return [*self._others.match(name, "", None)[0], *self._keys_of_hashed_lines(name)]

    def authorities(self, name: str) -> list[SSHKey]:
        """Return the certificate authorities that are trusted for a host."""
        return list(self._others.match(name, "", None)[1])

    def revoked(self, name: str) -> list[SSHKey]:
        """Return the keys that are marked as revoked for a host."""
        return list(self._others.match(name, "", None)[2])

    def _keys_of_hashed_lines(self, name: str) -> list[SSHKey]:
        tried, keys = self._searches.get(name, (0, []))
        encoded = name.encode()
        for line in self._hashed[tried:]:
            if line.is_about(encoded):
                with suppress(ValueError):
                    keys.append(asyncssh.import_public_key(line.key))
        self._searches[name] = len(self._hashed), keys
        return keys


def _parse_hashed(line: str) -> _HashedLine:
    name, key = line.removeprefix(_HASHED).split(maxsplit=1)
    salt, digest = map(base64.b64decode, name.split("|"))
    return _HashedLine(hmac.new(salt, digestmod="sha1"), digest, key)


def line_for(name: str, key: SSHKey, *, hashed: bool) -> str:
    """Return the line that pins a host's key."""
    if hashed:
        salt = secrets.token_bytes(_SALT_BYTES)
        parts = salt, hmac.digest(salt, name.encode(), "sha1")
        name = _HASHED + "|".join(base64.b64encode(part).decode() for part in parts)
    kind, data = key.export_public_key().decode().split()[:2]
    return f"{name} {kind} {data}\n"
