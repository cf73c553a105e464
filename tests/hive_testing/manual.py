"""Finds the manual's pages, their code blocks, and the `hive` commands in those blocks."""

import re
import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from hive_testing.needs import REPOSITORY

PAGES = sorted(
    page
    for pattern in ("*.md", "docs/**/*.md", "packages/*/*.md")
    for page in REPOSITORY.glob(pattern)
)
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


class Block(NamedTuple):
    """A fenced code block in the manual."""

    page: Path
    number: int
    """The block's position among the page's blocks of the same language, from 1."""
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(REPOSITORY)}-{self.language}-{self.number}"

    @property
    def lines(self):
        """The lines that a reader types: all of a script, or a transcript's lines after `$`."""
        text = self.text.replace("\\\n", "")
        return re.findall(r"(?m)^(.+)" if self.language == "sh" else r"(?m)^\$ (.+)", text)


def blocks(*languages):
    """Return every code block of the manual that is in one of these languages."""
    return [
        Block(page, number, language, text)
        for page in PAGES
        for language in languages
        for number, text in enumerate(_texts(page, language), 1)
    ]


def _texts(page, language):
    return (text for tag, text in BLOCK.findall(page.read_text()) if tag == language)


def calls(line):
    """Yield the arguments of each `hive` command in a shell line, without redirections."""
    for inner in re.findall(r"\$\((hive .*?)\)", line):
        yield from calls(inner)
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for _, group in groupby(words, lambda word: not word.strip("&|;<>()")):
        command = list(group)
        # `hive` may follow sudo or variables, and in `sudo -u hive` it names an account.
        starts = [at for at, word in enumerate(command) if re.fullmatch(r"(.*/bin/)?hive", word)]
        if starts and re.match(r"hive$|\w+=", command[0]):
            yield command[starts[0] + 1 :]
        elif starts and command[0] == "sudo" and command[starts[-1]] != "hive":
            yield command[starts[-1] + 1 :]
