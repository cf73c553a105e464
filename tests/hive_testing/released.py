"""Checks that every name in `released/` still exists. `--record` then adds the new names."""

import sys

from hive_testing import library, reference

RELEASED = reference.REPOSITORY / "released"
INTERFACE = "interface.txt"


def current_files():
    """Return the text that a release of this tree would put in each file of `released/`."""
    stubs = library.stubs(sorted(reference.REPOSITORY.glob("packages/*/src")))
    files = {f"{package}.pyi": stub for package, stub in stubs.items()}
    return files | {INTERFACE: "".join(f"{line}\n" for line in sorted(reference.interface()))}


def breaks(folder, files):
    for path in sorted(folder.iterdir()):
        old, new = path.read_text(), files.get(path.name, "")
        if path.name == INTERFACE:
            removed = set(old.splitlines()) - set(new.splitlines())
            yield from (f"{line}: It was removed" for line in sorted(removed))
        else:
            yield from library.breaks(path.stem, old, new)


def main(arguments):
    files = current_files()
    if problems := list(breaks(RELEASED, files)):
        sys.exit("\n".join(["These would break users of what released/ lists:", *problems]))
    if arguments == ["--record"]:
        for name, text in files.items():
            (RELEASED / name).write_text(text)


if __name__ == "__main__":
    main(sys.argv[1:])
