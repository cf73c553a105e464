"""Generates the TypeScript types of the HTTP API, against which the web app's scripts are checked.

Run it as `python -m hive_testing.api_types`, with `tests` on the Python path. It writes
`build/openapi.d.ts`, which only the type checker reads: neither a browser nor a wheel needs it.
"""

import json
import subprocess
from pathlib import Path

from fastapi import FastAPI

from hive.reserve.server.app import ROUTERS

BUILD = Path(__file__).parents[2] / "build"
GENERATOR = "npm:openapi-typescript@7.13.0"


def openapi_document():
    """Return the OpenAPI document of the API's routes, with paths that lack the version prefix."""
    app = FastAPI()
    for module in ROUTERS:
        app.include_router(module.router)
    return app.openapi()


def require_response_fields(document):
    """Mark every field of every response as required.

    Pydantic describes a field that has a default as optional, but the server always sends it.
    """
    schemas = document["components"]["schemas"]
    operations = (operation for path in document["paths"].values() for operation in path.values())
    pending = set(_schema_names([operation["responses"] for operation in operations]))
    visited = set()
    while pending:
        name = pending.pop()
        visited.add(name)
        if "properties" in schemas[name]:
            schemas[name]["required"] = list(schemas[name]["properties"])
        pending |= set(_schema_names(schemas[name])) - visited


def _schema_names(value):
    """Yield the name of each schema that this part of the document refers to."""
    if isinstance(value, dict):
        if "$ref" in value:
            yield value["$ref"].rpartition("/")[2]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _schema_names(item)


def main():
    document = openapi_document()
    require_response_fields(document)
    BUILD.mkdir(exist_ok=True)
    source, target = BUILD / "openapi.json", BUILD / "openapi.d.ts"
    source.write_text(json.dumps(document), encoding="utf-8")
    permissions = ("--allow-env", "--allow-read", "--allow-sys", f"--allow-write={BUILD}")
    # Without the last option, a request would have to include every field that has a default.
    arguments = (source, "--output", target, "--default-non-nullable=false")
    subprocess.run(["deno", "run", "--quiet", *permissions, GENERATOR, *arguments], check=True)


if __name__ == "__main__":
    main()
