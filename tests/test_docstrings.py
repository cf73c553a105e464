"""Public calls document their arguments and their result. ruff requires the docstrings."""

import griffe
import pytest

from hive_testing import library, needs

Section = griffe.DocstringSectionKind


@pytest.fixture(scope="module")
def calls():
    """Return each public function, method and constructor, with the docstrings that describe it."""
    hive = library.load(sorted(needs.REPOSITORY.glob("packages/*/src")))
    calls = {}
    for package in library.PACKAGES:
        for _, member in library.exports(hive, package):
            if member.is_function:
                calls[member.canonical_path] = member, [member.docstring]
            elif member.is_class:
                for name, method in library.public_members(member):
                    if name == "__init__" and method.lineno:  # A dataclass's has no line.
                        owner = method.final_target.parent if method.is_alias else member
                        texts = [member.docstring, owner.docstring, method.docstring]
                        calls[member.canonical_path] = method, texts
                    elif method.is_function and not name.startswith("_"):
                        calls[method.canonical_path] = method, [method.docstring]
    return calls


def sections(docstrings, *kinds):
    parsed = [part for text in docstrings if text for part in text.parse("google", warnings=False)]
    return [entry for section in parsed if section.kind in kinds for entry in section.value]


def test_a_public_call_lists_exactly_its_arguments(calls):
    wrong = {}
    for path, (call, docstrings) in calls.items():
        listed = {entry.name.lstrip("*") for entry in sections(docstrings, Section.parameters)}
        taken = {parameter.name for parameter in call.parameters} - {"self", "cls"}
        if listed != taken:
            wrong[path] = sorted(listed ^ taken)
    assert not wrong, wrong
    assert len(calls) > 150


def test_a_public_call_says_what_it_returns(calls):
    silent = [
        path
        for path, (call, docstrings) in calls.items()
        if str(call.returns) not in ("None", "NoReturn")
        and not sections(docstrings, Section.returns, Section.yields)
        and not any(text and text.value.startswith(("Return", "Yield")) for text in docstrings)
    ]
    assert not silent, silent
