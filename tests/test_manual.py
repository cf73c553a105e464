"""Checks that the manual and `--help` agree with the code, and that no link is broken."""

import re

import pytest

from hive_testing import reference
from hive_testing.manual import BLOCK, PAGES
from hive_testing.needs import REPOSITORY


def test_the_reference_is_current():
    outdated = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert outdated == [], "Run `nox -s reference`."


def test_the_python_reference_includes_the_classes_behind_the_clients_attributes():
    page = reference.pages()[reference.FOLDER / "python/reserve.md"]
    assert re.findall(r"heading: ([\w.]+)", page) == ["Client.admin", "Client.jobs"]


def test_every_command_has_an_example():
    leaves = {words: c for words, c in reference.commands() if not hasattr(c, "commands")}
    assert [words for words, command in leaves.items() if "Example" not in command.help] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_has_an_existing_target(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text()))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [(path, name) for path, name in targets if name and name not in anchors(path)] == []
