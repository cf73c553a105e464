"""Expands the `%h` tokens and `${NAME}` variables in the values of an SSH config."""

import hashlib
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from hive.core.errors import InputError
from hive.core.paths import local_user

Tokens = Mapping[str, str]
"""The value of each token, by its letter."""

_TOKEN = re.compile(r"%(.?)")
_TOKEN_OR_VARIABLE = re.compile(r"%(.?)|\$\{([^}]*)\}")
_SHELL_SYNTAX = re.compile(r"""^-|[\s'"`;&<>|(){}]|\$(?!$)|\\$""")


def tokens_for(*, original: str, host: str, port: int, user: str, alias: str, jump: str) -> Tokens:
    """Return the value of each `%` token for one connection."""
    local = socket.gethostname()
    connection = os.fsencode(f"{local}{host}{port}{user}{jump}")
    return {
        "C": hashlib.sha1(connection, usedforsecurity=False).hexdigest(),
        "d": str(Path.home()),
        "h": host,
        "i": str(os.getuid()),
        "j": jump,
        "k": alias,
        "L": local.partition(".")[0],
        "l": local,
        "n": original,
        "p": str(port),
        "r": user,
        "u": local_user(),
    }


def expand(text: str, tokens: Tokens, option: str, *, variables: bool = False) -> str:
    """Expand the value of an option. What is filled in is not expanded again."""

    def value_of(reference: re.Match[str]) -> str:
        letter = reference[1]
        if letter is None:
            if reference[2] not in os.environ:
                raise InputError(f"The SSH config's {option} has {reference[0]}, which is not set.")
            return os.environ[reference[2]]
        if letter != "%" and letter not in tokens:
            raise InputError(
                f"The SSH config's {option} has {reference[0]}, which is not one of its tokens.",
                remedy="Write %% for a percent sign.",
            )
        return tokens.get(letter, "%")

    return (_TOKEN_OR_VARIABLE if variables else _TOKEN).sub(value_of, text)


def expand_command(command: str, tokens: Tokens, option: str) -> str:
    """Expand a shell command, and refuse a host or user name that the shell would interpret."""
    for letter in _TOKEN.findall(command):
        if letter in ("h", "k", "n", "r") and _SHELL_SYNTAX.search(tokens[letter]):
            raise InputError(
                f"'{tokens[letter]}' cannot stand for %{letter} in the SSH config's {option}, "
                "since a shell would interpret it."
            )
    return expand(command, tokens, option)
