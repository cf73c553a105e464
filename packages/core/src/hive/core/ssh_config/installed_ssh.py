"""Asks the installed `ssh` about the rules on which releases of OpenSSH differ.

Distributions carry changes back into older releases, so the version number does not tell. Each
question costs one `ssh -G` for the life of the process, and only a config that depends on the
answer asks it. On a machine without `ssh`, every answer is no.
"""

import functools
import re
import subprocess
import tempfile


def takes_user_literally() -> bool:
    """Return whether tokens and variables stay unexpanded in `User`, as before release 10.0."""
    return "user %%" in _evaluated("User %%")


def takes_include_literally() -> bool:
    """Return whether tokens and variables stay unexpanded in `Include`, as before release 9.9."""
    return "user yes" in _evaluated("Include /dev/null/%z\nUser yes")


def negated_final_asks_for_final_pass() -> bool:
    """Return whether `Match !final` makes ssh evaluate the config a second time."""
    return "user yes" in _evaluated("Match !final\nMatch canonical\nUser yes")


def wildcard_matches_no_tag() -> bool:
    """Return whether `Match tagged *` matches a host without a tag, as before release 10.0."""
    return "user yes" in _evaluated("Match tagged *\nUser yes")


def allows_proxy_command_after_jump_none() -> bool:
    """Return whether a `ProxyCommand` still applies after `ProxyJump none`."""
    return "proxycommand yes" in _evaluated("ProxyJump none\nProxyCommand yes")


@functools.cache
def version() -> str:
    """Return the version, such as `OpenSSH_9.2p1`, or "" if there is no `ssh`."""
    match = re.search(r"OpenSSH_[\w.]+", _ssh("-V"))
    return match[0] if match else ""


@functools.cache
def _evaluated(config: str) -> list[str]:
    """Return the lines that `ssh -G` prints for a config. It connects to nothing."""
    with tempfile.NamedTemporaryFile("w", prefix="hive-") as file:
        print(config, file=file, flush=True)
        return _ssh("-G", "-T", "-F", file.name, "localhost").splitlines()


def _ssh(*arguments: str) -> str:
    try:
        result = subprocess.run(["ssh", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return ""
    return (result.stdout + result.stderr).decode(errors="replace")
