"""Serving the page and its files. Every address in them is relative, so any path prefix works."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from string import Template
from urllib.parse import urljoin

from fastapi import APIRouter, HTTPException, Response

_HERE = Path(__file__).parent
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses innerHTML and whatever else parses text as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class _Site:
    page: str
    files: dict[str, bytes]
    """By a path that begins with a digest of them all, so that no browser mixes two versions."""


@cache
def _site() -> _Site:
    root = _HERE / "static"
    paths = (path for path in sorted(root.rglob("*")) if path.suffix in _TYPES)
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    files["styles.css"] = b"".join(files.pop(name) for name in list(files) if name.endswith(".css"))
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    scripts = sorted(_imported("scripts/main.js", files, set()))
    links = (f'<link rel="modulepreload" href="static/{digest}/{name}">' for name in scripts)
    template = Template((_HERE / "page.html").read_text(encoding="utf-8"))
    return _Site(
        page=template.substitute(static=f"static/{digest}", links="\n".join(links)),
        files={f"{digest}/{name}": content for name, content in files.items()},
    )


def _imported(script: str, files: dict[str, bytes], found: set[str]) -> set[str]:
    """With all that it needs to start, which a browser would else discover one level at a time."""
    if script not in found:
        found.add(script)
        for relative in re.findall(r' from "(\.[^"]+)";', files[script].decode()):
            _imported(urljoin(script, relative), files, found)
    return found


@router.get("/")
async def page() -> Response:
    headers = _HEADERS | {"Cache-Control": "no-cache"}
    return Response(_site().page, media_type="text/html", headers=headers)


@router.get("/static/{path:path}")
async def static_file(path: str) -> Response:
    if (content := _site().files.get(path)) is None:
        raise HTTPException(404)
    headers = _HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
    return Response(content, media_type=_TYPES[PurePosixPath(path).suffix], headers=headers)
