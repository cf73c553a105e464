"""The commands that run their arguments or their input as shell code.

Quoting protects a value from the shell that runs a line. It does not protect it from `eval`, `sh
-c` or `ssh`, which parse it again, nor from the builtins of bash that evaluate an argument.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Restriction:
    """A limit on the values of a placeholder, at a position where others might run as code."""

    allows: Literal["words", "numbers", "nothing"]
    where: str
    """The position, in words that complete the sentence "{name} is ..."."""
    remedy: str
    """What to write instead. NAME stands for the placeholder's name."""


ARITHMETIC = Restriction(
    "numbers", "in an arithmetic expression", "Give it whole numbers, or calculate in your program."
)
VARIABLE_NAME = Restriction(
    "words", "where the shell expects a variable's name", "Use it only after the '=' of a name."
)

_POSIX_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"})
_SHELLS = _POSIX_SHELLS | {"csh", "tcsh", "fish", "$SHELL", "${SHELL}", "$BASH"}
_SOURCE_BUILTINS = frozenset({"source", "."})
_RUN_ARGUMENTS = frozenset(
    {"eval", "trap", "alias", "compgen", "ssh", "pdsh", "clush", "su", "sg", "runuser"}
    | {"watch", "parallel", "tmux", "screen", "script"}
)
_RUN_INPUT = frozenset({"ssh", "su", "parallel", "at", "batch"})
_TAKE_VARIABLE_NAMES = frozenset({"read", "unset", "mapfile", "readarray", "getopts", "wait"})
_DECLARATIONS = frozenset({"declare", "typeset", "local", "readonly", "export"})
_WRAPPERS = frozenset(
    {"builtin", "command", "exec", "time", "env", "sudo", "nohup", "setsid", "timeout", "nice"}
    | {"stdbuf", "taskset", "numactl", "xargs", "busybox", "docker", "podman", "apptainer"}
)
_KNOWN = (
    _SHELLS | _SOURCE_BUILTINS | _RUN_ARGUMENTS | _RUN_INPUT | _TAKE_VARIABLE_NAMES | _DECLARATIONS
)
_KNOWN |= {"let", "printf", "test", "[", "[[", "flock"}
_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_STANDARD_INPUT = frozenset({"-", "/dev/stdin", "/dev/fd/0"})


def parsed_again(by: str) -> Restriction:
    """Return the restriction on text that the command `by` hands to a shell."""
    return Restriction(
        "words",
        f"in text that `{by}` runs as shell code",
        """Write "$NAME" there, inside single quotes, as in sh -c 'echo "$NAME"'. """
        "Each value is also set as a variable.",
    )


def posix_script(words: Sequence[str]) -> int | None:
    """Return the index of the script in a command such as `env A=1 bash -ec SCRIPT`, or None.

    The result is None after `ssh`, because the remote shell parses the word before it becomes a
    script. It is also None after an unknown program, whose arguments may only look like a shell's.
    """
    name, first = _program(words)
    flags, script = _shell_options(words, first)
    return script if name in _POSIX_SHELLS and "c" in flags and script < len(words) else None


def restricted_arguments(words: Sequence[str]) -> Iterator[tuple[int, Restriction]]:
    """Yield the index of each word that the command parses or evaluates, with its restriction."""
    for shell, script in _scripts(words):
        yield script, parsed_again(f"{shell} -c")
    name, first = _program(words)
    options = {letter for word in words[first:] if word.startswith("-") for letter in word}
    for index in range(first, len(words)):
        word, before, after = words[index], words[index - 1], "".join(words[index + 1 : index + 2])
        if (
            name in _RUN_ARGUMENTS
            or (name == "flock" and before in ("-c", "--command"))
            or (name in _SHELLS | _SOURCE_BUILTINS and word.startswith("<("))
        ):
            yield index, parsed_again(name)
        elif (
            name == "let"
            or (name == "[[" and _COMPARISONS & {before, after})
            or (name in _DECLARATIONS and "i" in options)
        ):
            yield index, ARITHMETIC
        elif (
            name in _TAKE_VARIABLE_NAMES
            or (name in _DECLARATIONS and (options & set("aAn") or "{" in word.partition("=")[0]))
            or (name in ("printf", "test", "[", "[[") and before == "-v")
        ):
            yield index, VARIABLE_NAME


def restricted_input(words: Sequence[str]) -> Restriction | None:
    """Return the restriction on the command's standard input, if it runs that as shell code."""
    name, first = _program(words)
    if name in _SHELLS | _SOURCE_BUILTINS:
        flags, operand = _shell_options(words, first)
        from_input = "s" in flags or operand == len(words) or words[operand] in _STANDARD_INPUT
        return parsed_again(name) if from_input and "c" not in flags else None
    return parsed_again(name) if name in _RUN_INPUT else None


def _program(words: Sequence[str]) -> tuple[str, int]:
    """Return the program's name and the index of its first argument, looking past wrappers."""
    names = [word.rpartition("/")[2] for word in words]
    if names and names[0] in _WRAPPERS:
        known = ((name, index + 1) for index, name in enumerate(names) if name in _KNOWN - {"."})
        return next(known, ("", len(words)))
    return (names[0], 1) if names else ("", 0)


def _scripts(words: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield each shell that is given `-c`, whatever starts it, with the index of its script."""
    index = 0
    while index < len(words):
        name, index = words[index].rpartition("/")[2], index + 1
        if name in _SHELLS:
            flags, index = _shell_options(words, index)
            if "c" in flags and index < len(words):
                yield name, index


def _shell_options(words: Sequence[str], index: int) -> tuple[str, int]:
    """Return the one-letter options of a shell, and the index of the first word after them."""
    flags = ""
    while index < len(words) and re.fullmatch(r"[-+][-A-Za-z]+", option := words[index]):
        letters = "" if option.startswith("--") else option[1:]
        takes_value = letters.endswith(("o", "O")) or option in ("--rcfile", "--init-file")
        flags, index = flags + letters, index + 1 + takes_value
    return flags, min(index, len(words))
