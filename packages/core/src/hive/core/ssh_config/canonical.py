"""Finds a host's canonical name, which the final pass over an SSH config matches against."""

import asyncio
import re
import socket
from contextlib import suppress

from hive.core.errors import NodeError
from hive.core.ssh_config.options import Options
from hive.core.ssh_config.patterns import matches_ignoring_case


async def canonical_name(host: str, options: Options) -> str:
    """Return the host's name by the `Canonical...` options, or an address in its usual form."""
    if address := _address(host):
        return host if address.lower() == host.lower() else address
    if re.search(r"[%:]|^[0-9.]*$", host):
        return host
    host = host.lower()
    mode = options.get("CanonicalizeHostname")
    proxied = options.get("ProxyCommand") or options.get("ProxyJump")
    if not mode or (proxied and mode != "always"):
        return host
    if host.endswith(".") or host.count(".") <= options.get("CanonicalizeMaxDots", 1):
        if qualified := await _qualified(host, options):
            return qualified
        if not options.get("CanonicalizeFallbackLocal", True):
            raise NodeError(
                f"Cannot reach {host}: it is in none of the SSH config's CanonicalDomains, and "
                "CanonicalizeFallbackLocal is off."
            )
    if options.get("CanonicalizePermittedCNAMEs"):
        if (target := await _look_up(host, options)) is not None:
            return _follow_cname(host, target, options)
        if not proxied:
            raise NodeError(f"Cannot reach {host}: no such host name.")
    return host


async def _qualified(host: str, options: Options) -> str | None:
    """Return the host's name in the first of the `CanonicalDomains` that has it."""
    domains = options.get("CanonicalDomains", ())
    for name in [host] if host.endswith(".") else [f"{host}.{d.lower()}." for d in domains]:
        if (target := await _look_up(name, options)) is not None:
            return _follow_cname(name.removesuffix("."), target, options)
    return None


def _address(host: str) -> str | None:
    with suppress(OSError, UnicodeError):
        address = socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4]
        return socket.getnameinfo(address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]
    return None


async def _look_up(name: str, options: Options) -> str | None:
    """Return the name that DNS gives as the canonical one, or None if there is no such host."""
    family = options.get("AddressFamily", socket.AF_UNSPEC)
    with suppress(OSError, UnicodeError):
        answers = await asyncio.get_running_loop().getaddrinfo(
            name, None, family=family, type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME
        )
        return answers[0][3] or name.removesuffix(".")
    return None


def _follow_cname(name: str, target: str, options: Options) -> str:
    for rule in options.get("CanonicalizePermittedCNAMEs", ()):
        sources, _, targets = rule.partition(":")
        if matches_ignoring_case(name, sources) and matches_ignoring_case(target, targets):
            return target
    return name
