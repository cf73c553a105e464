"""Reports the versions that a Python has installed.

This file's text is also run as a script on nodes, where hive may not be installed.
"""

import hashlib
import json
import sys
from importlib import metadata, util
from pathlib import Path

# Objects of these cross the network as pickles, or decide the last bits of a result.
PACKAGES = ("dask", "distributed", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "numba")
DISTRIBUTION = "hivectl-gpu-ml"
MARKER = "hive-ml-fingerprint "


def installed_versions() -> "dict[str, str | None]":
    """Return the versions of Python and of the packages that must match on every node.

    hive's version number stays the same between commits, so a digest of its code is used instead.
    """
    python = {"Python": "{}.{}".format(*sys.version_info)}
    return {
        **python,
        **{name: version_of(name) for name in PACKAGES},
        DISTRIBUTION: _digest("hive.ml"),
    }


def version_of(name: str) -> "str | None":
    """Return a distribution's version, or None if it is not installed."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def folder_of(package: str) -> "Path | None":
    """Return the folder of a package, or None if it is not installed."""
    try:
        spec = util.find_spec(package)
    except ImportError:
        return None
    return Path(spec.origin).parent if spec and spec.origin else None


def source_files(folder: Path) -> "list[str]":
    """Return the sorted relative paths of a folder's files, without hidden files and bytecode."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    sources = (path for path in paths if not any(p.startswith((".", "__pyc")) for p in path.parts))
    return sorted(map(str, sources))


def _digest(package: str) -> "str | None":
    if not (folder := folder_of(package)):
        return None
    contents = b"".join((folder / name).read_bytes() for name in source_files(folder))
    return hashlib.sha256(contents).hexdigest()[:12]


if __name__ == "__main__":
    facts = {
        "versions": installed_versions(),
        "cupy": bool(folder_of("cupy")),
        "path": sys.executable,
    }
    sys.stdout.write(MARKER + json.dumps({**facts, "candidate": int(sys.argv[1])}) + "\n")
