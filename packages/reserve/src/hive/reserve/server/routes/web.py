"""The routes for the web app, whose page and plain ES modules are in `server/web`.

Every address in them is relative, so any path prefix works.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from string import Template
from urllib.parse import urljoin

from fastapi import APIRouter, HTTPException, Response

_WEB = Path(__file__).parents[1] / "web"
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
class _Assets:
    page: str
    files: dict[str, bytes]
    """Each path begins with a digest of all the files, so that no browser mixes two versions."""


@cache
def _assets() -> _Assets:
    root = _WEB / "static"
    paths = (path for path in sorted(root.rglob("*")) if path.suffix in _TYPES)
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    files["styles.css"] = b"".join(files.pop(name) for name in list(files) if name.endswith(".css"))
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    scripts = sorted(_imported("scripts/main.js", files, set()))
    links = (f'<link rel="modulepreload" href="static/{digest}/{name}">' for name in scripts)
    template = Template((_WEB / "page.html").read_text(encoding="utf-8"))
    return _Assets(
        page=template.substitute(static=f"static/{digest}", links="\n".join(links)),
        files={f"{digest}/{name}": content for name, content in files.items()},
    )


def _imported(script: str, files: dict[str, bytes], seen: set[str]) -> set[str]:
    """Return a script and all that it imports, at any depth.

    The page preloads them, or a browser would discover them one level at a time.
    """
    if script not in seen:
        seen.add(script)
        for relative in re.findall(r' from "(\.[^"]+)";', files[script].decode()):
            _imported(urljoin(script, relative), files, seen)
    return seen


@router.get("/")
async def page() -> Response:
    """Serve the web app's only page."""
    headers = _HEADERS | {"Cache-Control": "no-cache"}
    return Response(_assets().page, media_type="text/html", headers=headers)


@router.get("/static/{path:path}")
async def static_file(path: str) -> Response:
    """Serve a script, a style sheet or an image, which browsers may cache for good."""
    if (content := _assets().files.get(path)) is None:
        raise HTTPException(404)
    headers = _HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
    return Response(content, media_type=_TYPES[PurePosixPath(path).suffix], headers=headers)
