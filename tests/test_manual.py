"""The manual and `--help` against the code."""

import re

import pytest

from hive_testing import reference
from hive_testing.needs import REPOSITORY

PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "packages/*/*.md")
    for page in REPOSITORY.glob(pattern)
)
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run `nox -s reference`."


def test_every_command_has_an_example():
    leaves = {words: c for words, c in reference.commands() if not hasattr(c, "commands")}
    assert [words for words, command in leaves.items() if "Example" not in command.help] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text()))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [(path, at) for path, at in targets if at and at not in anchors(path)] == []


def test_examples_use_only_flags_that_exist():
    commands = dict(reference.commands())
    blocks = [found for page in PAGES for found in BLOCK.findall(page.read_text())]
    examples = [text for language, text in blocks if language == "sh"]
    examples += [(c.help or "").partition("Example")[2] for c in commands.values()]
    unknown = []
    for line in re.findall(rf"(?:{'|'.join(commands)})\b[^\n#|&;)]*", "\n".join(examples)):
        words = re.sub(r"'[^']*'|\"[^\"]*\"", "x", line).partition(" -- ")[0].split()
        name = max((n for n in commands if n.split() == words[: len(n.split())]), key=len)
        if name == "hive cluster up":  # Any key of the spec is a flag.
            continue
        # A group hands what it does not know to its default command.
        takers = [commands[name], *getattr(commands[name], "commands", {}).values()]
        flags = {f for c in takers for p in c.params for f in (*p.opts, *p.secondary_opts)}
        used = {word.partition("=")[0] for word in words if re.match(r"--?[a-zA-Z]", word)}
        unknown += [(line, flag) for flag in used - flags - {"--help", "--debug"}]
    assert unknown == []
