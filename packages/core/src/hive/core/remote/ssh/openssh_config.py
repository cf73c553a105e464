"""Reads `~/.ssh/config` as OpenSSH does."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from asyncssh.config import ConfigParseError, SSHClientConfig

from hive.core.errors import InputError
from hive.core.files import read_text
from hive.core.remote.pool import own_login

_MAX_INCLUDE_DEPTH = 16
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_APPLIED = {
    *("host", "match", "include", "tag", "hostname", "user", "port", "proxyjump", "proxycommand"),
    *("identityfile", "certificatefile", "identitiesonly", "identityagent", "forwardagent"),
    *("hostkeyalias", "userknownhostsfile", "globalknownhostsfile", "stricthostkeychecking"),
    *("connecttimeout", "serveraliveinterval", "serveralivecountmax"),
}
_LINE = re.compile(r"\s*(\w+)[\s=]*(.*)")
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)#|[^#])*""")


def user_file() -> Path:
    return Path.home() / ".ssh" / "config"


def usual_files() -> list[Path]:
    return [path for path in (user_file(), Path("/etc/ssh/ssh_config")) if os.access(path, os.R_OK)]


class OpenSshConfig:
    def __init__(self, files: list[Path]) -> None:
        self._files = files
        self._copies = _CleanCopies()

    def options_for(self, host: str, user: str | None, port: int | None) -> dict[str, Any]:
        """What applies to `ssh -l user -p port host`, under OpenSSH's own spellings."""
        options = self._load(host, user, port, final=False)
        if options.has_match_final():
            options = self._load(host, user, port, final=True)
        return options.finished()

    def _load(self, host: str, user: str | None, port: int | None, *, final: bool) -> "_Parser":
        parser = _Parser(self._copies, final, own_login(), user or (), host, port or ())
        try:
            for path in self._files:
                parser.parse(path)
            parser.expand()
        except (ConfigParseError, OSError) as error:
            raise InputError(f"Cannot read the SSH config: {error}") from error
        return parser

    def hosts(self) -> list[str]:
        """The names after `Host` that are not patterns, through every `Include`."""
        return list(dict.fromkeys(host for path in self._files for host in self._hosts(path, 0)))

    def _hosts(self, path: Path, depth: int) -> Iterator[str]:
        for keyword, value in _directives(path):
            words = [word.strip("\"'") for word in re.findall(r"\"[^\"]*\"|\S+", value)]
            if keyword == "host":
                yield from (word for word in words if not re.search(r"[*?!]", word))
            elif keyword == "include":
                for included in _included(words, depth):
                    yield from self._hosts(included, depth + 1)


def _directives(path: Path) -> Iterator[tuple[str, str]]:
    """A keyword and a value for every line, both empty if it has none."""
    for line in read_text(path).split("\n"):
        found = _LINE.match(line)
        keyword, value = (found[1].lower(), found[2]) if found else ("", "")
        if keyword != "proxycommand" and (kept := _BEFORE_COMMENT.match(value)):
            value = kept[0]
        yield keyword, value.strip()


def _included(patterns: list[str], depth: int) -> Iterator[Path]:
    if depth >= _MAX_INCLUDE_DEPTH:
        raise InputError(f"Cannot read the SSH config: 'Include {patterns[0]}' includes itself.")
    for pattern in patterns:
        whole = user_file().parent / Path(pattern).expanduser()
        yield from filter(Path.is_file, map(Path, sorted(glob.glob(str(whole)))))  # noqa: PTH207


class _CleanCopies:
    """asyncssh's parser takes only files, and trips over a BOM, or a quote in an option that it
    ignores. So it reads copies without them, line for line."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._made: dict[Path, Path] = {}

    def of(self, path: Path) -> Path:
        if path not in self._made:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="hive-")
            copy = Path(self._folder.name, str(len(self._made)))
            lines = (
                f"{keyword} {value}" if keyword in _APPLIED else ""
                for keyword, value in _directives(path)
            )
            copy.write_text("\n".join(lines))
            self._made[path] = copy
        return self._made[path]


class _Parser(SSHClientConfig):
    def __init__(self, copies: _CleanCopies, final: bool, *subject: Any) -> None:
        super().__init__(None, False, False, final, *subject)  # type: ignore[arg-type]
        self._copies = copies
        self._reading: list[Path] = []

    def parse(self, path: Path) -> None:
        self._reading.append(path)
        super().parse(self._copies.of(path))
        self._reading.pop()

    def expand(self) -> None:
        self._expand_options(set(self._options))

    def _error(self, reason: str) -> NoReturn:
        raise ConfigParseError(f"{self._reading[-1]} line {self._line_no}: {reason}")

    def _include_in_order(self, option: str, args: list[str]) -> None:
        line = self._line_no
        for path in _included(args, len(self._reading)):
            self.parse(path)
        self._line_no, self._matching = line, True
        args.clear()

    def _set_seconds(self, option: str, args: list[str]) -> None:
        value = args.pop(0).lower()
        if not re.fullmatch(r"none|([0-9]+[smhdw]?)+", value):
            self._error(f"Invalid {option} time: {value}")
        parts = re.findall(r"([0-9]+)([smhdw]?)", value)
        self._options.setdefault(option, sum(int(count) * _SECONDS[unit] for count, unit in parts))

    def _set_tokens(self) -> None:
        super()._set_tokens()
        self._tokens["k"] = str(self._options.get("HostKeyAlias") or self._orig_host)
        self._tokens["j"] = str(self._options.get("ProxyJump") or "")

    def finished(self) -> dict[str, Any]:
        """Of ProxyJump and ProxyCommand the first counts, and variables are for the shell."""
        options = self.get_options(False)
        for later in [name for name in options if name in ("ProxyJump", "ProxyCommand")][1:]:
            del options[later]
        if command := options.get("ProxyCommand"):
            tokens = self._tokens
            options["ProxyCommand"] = re.sub("%(.)", lambda t: tokens.get(t[1], t[0]), str(command))
        return options

    _percent_expand = SSHClientConfig._percent_expand - {"ProxyCommand"} | {"UserKnownHostsFile"}
    _handlers: dict[str, tuple[str, Any]] = SSHClientConfig._handlers | {
        "connecttimeout": ("ConnectTimeout", _set_seconds),
        "serveraliveinterval": ("ServerAliveInterval", _set_seconds),
        "include": ("Include", _include_in_order),
        "proxycommand": ("ProxyCommand", SSHClientConfig._set_string),
        "stricthostkeychecking": ("StrictHostKeyChecking", SSHClientConfig._set_string),
    }
