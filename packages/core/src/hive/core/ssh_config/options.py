"""The options of an SSH config that hive reads, and how their values are parsed and combined."""

import difflib
import functools
import re
import socket
from collections.abc import Callable
from typing import Any

from hive.core.ssh_config import installed_ssh
from hive.core.ssh_config.patterns import matches_ignoring_case
from hive.core.ssh_config.syntax import Directive

Options = dict[str, Any]
"""The options that are set for one host, by their names in ssh_config(5). `none` is None."""

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}


def _word(directive: Directive) -> str:
    if len(directive.words) > 1 or not directive.words[0]:
        raise ValueError("it should be one word, or be in quotes")
    return directive.words[0]


def _word_or_none(directive: Directive) -> str | None:
    return None if _word(directive).lower() == "none" else _word(directive)


def _words_or_none(directive: Directive) -> list[str]:
    return [] if _text(directive).lower() == "none" else directive.words


def _text(directive: Directive) -> str:
    return " ".join(directive.words)


def _command(directive: Directive) -> str | None:
    """Return the rest of the line as it is, since its quotes and `#` are not the config's."""
    if not directive.text:
        raise ValueError("it should be a command")
    return None if directive.text.lower() == "none" else directive.text


def _jump(directive: Directive) -> str | None:
    hops = directive.text.partition("#")[0].strip().strip('"')
    if not hops:
        raise ValueError("it should be [USER@]HOST[:PORT]")
    return None if hops.lower() == "none" else hops


def _number(directive: Directive) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", _word(directive)):
        raise ValueError("it should be a whole number")
    return int(_word(directive))


def _port(directive: Directive) -> int:
    try:
        port = _number(directive)
    except ValueError:
        try:
            port = socket.getservbyname(_word(directive), "tcp")
        except OSError:
            port = 0
    if not 0 < port < 2**16:
        raise ValueError("it should be a number from 1 to 65535")
    return port


def _seconds(directive: Directive) -> float | None:
    text, part = _word(directive).lower(), r"([0-9]{1,9}+(?:\.[0-9]++)?)([smhdw]?)"
    if text == "none":
        return None
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("it should be a time such as 30 or 1m30s")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))


def _choice(choices: dict[str, object]) -> Callable[[Directive], object]:
    def parse(directive: Directive) -> object:
        if (word := _word(directive).lower()) not in choices:
            raise ValueError(f"it should be one of {', '.join(choices)}")
        return choices[word]

    return parse


def _flag(*other_choices: str) -> Callable[[Directive], object]:
    return _choice({**_YES_OR_NO, **{choice: choice for choice in other_choices}})


def _flag_or_path(directive: Directive) -> bool | str:
    return _YES_OR_NO.get(_word(directive).lower(), _word(directive))


_PARSERS: dict[str, Callable[[Directive], object]] = {
    # Which machine, and which account.
    "Hostname": _word,
    "User": _word,
    "Port": _port,
    "ProxyJump": _jump,
    "ProxyCommand": _command,
    "ProxyUseFdpass": _flag(),
    "AddressFamily": _choice(
        {"any": socket.AF_UNSPEC, "inet": socket.AF_INET, "inet6": socket.AF_INET6}
    ),
    "BindAddress": _word,
    "BindInterface": _word,
    "CanonicalizeHostname": _flag("always"),
    "CanonicalDomains": _words_or_none,
    "CanonicalizeFallbackLocal": _flag(),
    "CanonicalizeMaxDots": _number,
    "CanonicalizePermittedCNAMEs": _words_or_none,
    "RefuseConnection": _text,
    "Tag": _word,
    "IgnoreUnknown": _word,
    # The user's keys.
    "IdentityFile": _word,
    "CertificateFile": _word,
    "IdentitiesOnly": _flag(),
    "IdentityAgent": _word_or_none,
    "ForwardAgent": _flag_or_path,
    # The host's key.
    "HostKeyAlias": _word,
    "UserKnownHostsFile": _words_or_none,
    "GlobalKnownHostsFile": _words_or_none,
    "KnownHostsCommand": _words_or_none,
    "RevokedHostKeys": _word_or_none,
    "StrictHostKeyChecking": _choice(
        {**_YES_OR_NO, "off": False, "ask": "ask", "accept-new": "accept-new"}
    ),
    "HashKnownHosts": _flag(),
    "VerifyHostKeyDNS": _flag("ask"),
    "CheckHostIP": _flag(),
    "HostKeyAlgorithms": _word,
    "CASignatureAlgorithms": _word,
    "RequiredRSASize": _number,
    # Time limits.
    "ConnectTimeout": _seconds,
    "ServerAliveInterval": _seconds,
    "ServerAliveCountMax": _number,
}
_NAMES = {name.lower(): name for name in _PARSERS} | {
    "identityfile2": "IdentityFile",
    "rsaminsize": "RequiredRSASize",
}
_ACCUMULATING = ("IdentityFile", "CertificateFile")
# If one of these were misspelt and ignored, a command could reach another machine or account.
_CRITICAL = {"username": "User"} | {
    name.lower(): name
    for name in (
        *("Host", "Match", "Include", "Hostname", "User", "Port", "ProxyJump", "ProxyCommand"),
        "StrictHostKeyChecking",
    )
}


def apply(directive: Directive, options: Options) -> None:
    """Apply a directive of a block that matches. An option's first value wins."""
    if not (name := _NAMES.get(directive.keyword)):
        _refuse_misspelling(directive, options)
        return
    try:
        value = _PARSERS[name](directive)
    except ValueError as error:
        raise directive.error(f"{name} cannot be '{directive.text[:80]}': {error}.") from None
    if name in _ACCUMULATING:
        if value not in options.setdefault(name, []):
            options[name].append(value)
    elif name == "ForwardAgent" and options.get(name) is True and isinstance(value, str):
        options[name] = value  # Whether to forward, and which agent, are settled separately.
    elif not _is_overruled(name, options) and (value is not None or _PARSERS[name] is not _seconds):
        options.setdefault(name, value)


def _is_overruled(name: str, options: Options) -> bool:
    """Return whether the other of ProxyJump and ProxyCommand came first."""
    if name == "ProxyCommand" and "ProxyJump" in options:
        return (
            bool(options["ProxyJump"]) or not installed_ssh.allows_proxy_command_after_jump_none()
        )
    return name == "ProxyJump" and "ProxyCommand" in options


def _refuse_misspelling(directive: Directive, options: Options) -> None:
    """Reject a likely typo of a critical keyword. Others pass, as OpenSSH keeps adding more."""
    intended = _misspelling_of(directive.keyword)
    if intended and not matches_ignoring_case(directive.keyword, options.get("IgnoreUnknown", "")):
        raise directive.error(
            f"'{directive.spelling}' is not an SSH option.", remedy=f"Did you mean '{intended}'?"
        )


@functools.lru_cache(maxsize=1024)
def _misspelling_of(keyword: str) -> str | None:
    nearest = difflib.get_close_matches(keyword, _CRITICAL, n=1, cutoff=0.75)
    return _CRITICAL[nearest[0]] if nearest else None
