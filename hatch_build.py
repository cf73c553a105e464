"""A build hook that makes the root package depend on the five packages and offer their extras.

No index has the five packages. uv finds them through `[tool.uv.sources]`, and a built wheel must
hold no path, so both get `name==version`. pip ignores that table and would ask an index, so it gets
the URL of each package.
"""

import os
import subprocess
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from hatchling.metadata.plugin.interface import MetadataHookInterface


class WorkspaceMetadataHook(MetadataHookInterface):
    """The hook that derives the root package's metadata from the packages in `packages/`."""

    def update(self, metadata: dict[str, Any]) -> None:
        """Set the dependencies and the extras in `metadata`."""
        folders = sorted(path.parent for path in Path(self.root).glob("packages/*/pyproject.toml"))
        metadata["dependencies"] = [_requirement(folder) for folder in folders]
        metadata["optional-dependencies"] = _extras(folders)


def _project(folder: Path) -> Any:
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]


def _extras(folders: list[Path]) -> dict[str, list[str]]:
    extras: dict[str, list[str]] = {}
    for folder in folders:
        for name, requirements in _project(folder).get("optional-dependencies", {}).items():
            extras.setdefault(name, []).extend(requirements)
    del extras["server"]  # This extra is always installed.
    return extras


def _requirement(folder: Path) -> str:
    project = _project(folder)
    name = project["name"] + (
        "[server]" if "server" in project.get("optional-dependencies", {}) else ""
    )
    if "PIP_BUILD_TRACKER" not in os.environ:
        return f"{name}=={project['version']}"
    root = folder.parents[1]
    if _is_pips_clone(root):
        # pip caches this wheel and deletes its clone, so a path into the clone would go dead.
        commit = _git(root, "rev-parse", "HEAD")
        return f"{name} @ git+{_origin(root)}@{commit}#subdirectory=packages/{folder.name}"
    return f"{name} @ {folder.as_uri()}"


def _is_pips_clone(root: Path) -> bool:
    temporary = ("pip-req-build-", "pip-install-", "pip-wheel-", "pip-download-")
    return (root / ".git").exists() and any(
        folder.name.startswith(temporary) for folder in (root, root.parent)
    )


def _origin(root: Path) -> str:
    """Return the URL that pip cloned, without a password or token."""
    url = urlsplit(_git(root, "config", "remote.origin.url"))
    host = url.netloc.rpartition("@")[2] or "localhost"  # pip 23 refuses git+file:/// here.
    login = f"{url.username}@" if url.scheme == "ssh" and url.username else ""
    return f"{url.scheme or 'file'}://{login}{host}{quote(unquote(url.path))}"


def _git(root: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()
