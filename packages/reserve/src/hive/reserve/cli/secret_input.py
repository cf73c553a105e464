"""Passwords and tokens, from a terminal or from standard input. Never from an argument."""

import sys

import typer

from hive.core import InputError

_LONGEST_LINE = 16_384


def password(prompt: str, *, from_stdin: bool) -> str:
    return line_of_stdin("password") if from_stdin else _asked(prompt, twice=False)


def new_password(*, from_stdin: bool) -> str:
    return line_of_stdin("new password") if from_stdin else _asked("New password", twice=True)


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def line_of_stdin(what: str) -> str:
    """Without its line ending, or the mark with which some editors begin a file."""
    line = sys.stdin.buffer.readline(_LONGEST_LINE + 1) if sys.stdin else b""
    if len(line) > _LONGEST_LINE:
        raise InputError(f"The {what} is longer than the limit of {_LONGEST_LINE:,} bytes.")
    try:
        text = line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError(f"The {what} on standard input is not UTF-8.") from None
    if not text:
        raise InputError(f"Standard input has no {what}.")
    return text


def _asked(prompt: str, *, twice: bool) -> str:
    if not has_terminal():
        raise InputError(
            "There is no terminal to ask for a password on.", remedy="Pass --password-stdin."
        )
    return str(typer.prompt(prompt, hide_input=True, confirmation_prompt=twice, err=True))
