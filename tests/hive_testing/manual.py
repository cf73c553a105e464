"""The manual's pages, their fenced blocks, and the commands in those."""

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
    page: Path
    number: int
    """Its place among the page's blocks of that language, from 1."""
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(REPOSITORY)}-{self.language}-{self.number}"

    @property
    def lines(self):
        """What a reader would type: all of a script, or what follows a transcript's prompts."""
        text = self.text.replace("\\\n", "")
        return re.findall(r"(?m)^(.+)" if self.language == "sh" else r"(?m)^\$ (.+)", text)


def blocks(*languages):
    return [
        Block(page, number, language, text)
        for page in PAGES
        for language in languages
        for number, text in enumerate(_texts(page, language), 1)
    ]


def _texts(page, language):
    return (text for found, text in BLOCK.findall(page.read_text()) if found == language)


def calls(line):
    """The words of each `hive` command in a shell line, without redirections."""
    for inner in re.findall(r"\$\((hive .*?)\)", line):
        yield from calls(inner)
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for _, group in groupby(words, lambda word: not word.strip("&|;<>()")):
        command = list(group)
        # It may follow sudo and variables, and `sudo -u hive` names an account.
        starts = [at for at, word in enumerate(command) if re.fullmatch(r"(.*/bin/)?hive", word)]
        if starts and re.match(r"hive$|\w+=", command[0]):
            yield command[starts[0] + 1 :]
        elif starts and command[0] == "sudo" and command[starts[-1]] != "hive":
            yield command[starts[-1] + 1 :]
