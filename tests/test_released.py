"""The check that keeps what was released, on a package of its own."""

import pytest

from hive_testing import library, reference, released

NAMES = "from .shelf import Shelf as Shelf\nfrom .shelf import book as book\n"
CODE = """
class _Base:
    def count(self, /, *, spare=False): ...

class Shelf(_Base):
    def _tidy(self): ...

def book(count, *, title=None): ...
def unlisted(): ...
"""


def stub(folder, names=NAMES, code=CODE, module="shelf"):
    package = folder / "hive/demo"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("__getattr__ = ...")
    (package / "__init__.pyi").write_text(names.replace(".shelf", f".{module}"))
    (package / f"{module}.py").write_text(code)
    return {"hive.demo.pyi": library.stubs([folder], ["hive.demo"])["hive.demo"]}


def breaks(folder, before, after):
    (folder / "released").mkdir()
    for name, text in before.items():
        (folder / "released" / name).write_text(text)
    return list(released.breaks(folder / "released", after))


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("from .shelf import book as book\n", "", "book: Public object was removed"),
        (", *, title=None", "", "book(title): Parameter was removed"),
        ("title=None", "title=''", "book(title): Parameter default was changed"),
        ("title=None", "title=None, user", "book(user): Parameter was added as required"),
        ("Shelf(_Base)", "Shelf", "Shelf.count: Public object was removed"),
        ("title=None", "title=None, user=None", None),
        ("book as book\n", "book as book\nfrom .shelf import unlisted as unlisted\n", None),
        ("def unlisted(): ...", "", None),
        ("_tidy", "_sort", None),
    ],
)
def test_only_a_change_that_would_break_a_caller_fails(tmp_path, old, new, broken):
    after = stub(tmp_path / "after", NAMES.replace(old, new), CODE.replace(old, new))
    found = breaks(tmp_path, stub(tmp_path / "before"), after)
    assert found == ([f"hive.demo.{broken}"] if broken else [])


def test_code_may_move_between_private_modules(tmp_path):
    after = stub(tmp_path / "after", module="rack")
    assert breaks(tmp_path, stub(tmp_path / "before"), after) == []


def test_a_command_flag_route_or_key_may_come_but_not_go(tmp_path):
    now = set(reference.interface())
    gone = {"hive nodes", "hive cluster run -w", "GET /api/v1/bookings/{}", "hive.toml ssh.user"}
    before = {released.INTERFACE: "\n".join(now)}
    after = {released.INTERFACE: "\n".join(now - gone | {"hive nodes --new"})}
    assert breaks(tmp_path, before, after) == [f"{line}: It was removed" for line in sorted(gone)]
