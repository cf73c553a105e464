"""The public Python names as stubs, which griffe compares with those of the last release.

A stub has only what a caller can depend on, so code may move between private modules and classes.
"""

import textwrap
from pathlib import Path

import griffe

PACKAGES = (
    "hive.core",
    "hive.core.cli",
    "hive.cluster",
    "hive.cluster.compat.control",
    "hive.cluster.compat.infra",
    "hive.cluster.compat.orch",
    "hive.reserve",
    "hive.ml",
    "hive.profiler",
)
# Documented attributes whose classes have no public name.
REACHED = {"hive.reserve.client.library.Client.jobs", "hive.reserve.client.library.Client.admin"}


def stubs(sources, packages=PACKAGES):
    """The text of each package's stub. `sources` are the folders that hold `hive`."""
    hive = griffe.load(
        "hive", search_paths=sources, allow_inspection=False, try_relative_path=False
    )
    return {name: _package(hive[name.removeprefix("hive.")]) for name in packages}


def breaks(package, old_stub, new_stub):
    """Each way in which a caller of the old stub would fail on the new one."""
    old, new = (griffe.visit(package, Path(package), stub) for stub in (old_stub, new_stub))
    for found in griffe.find_breaking_changes(old, new):
        values = (found.old_value, found.new_value)
        names = {each.name for each in values if isinstance(each, griffe.Parameter)}
        yield f"{found.obj.path}({''.join(names)}): {found.kind.value}".replace("():", ":")


def _package(module):
    # Of a lazy package, the public names are those that `__init__.pyi` imports.
    lazy = module.filepath.with_suffix(".pyi")
    names = griffe.visit("", lazy, lazy.read_text()).members if lazy.exists() else module.exports
    return "".join(_stub(name, module[name]) for name in sorted(names))


def _stub(name, thing):
    if thing.canonical_path in REACHED:
        thing = thing.modules_collection[thing.value.function.canonical_path]
    if thing.is_class:
        members = sorted(item for item in thing.all_members.items() if _is_public(item[0]))
        body = "".join(_stub(*member) for member in members) or "...\n"
        return f"class {name}:\n{textwrap.indent(body, '    ')}"
    if thing.is_function:
        keyword = "async def" if "async" in thing.labels else "def"
        return f"{keyword} {name}({', '.join(_parameters(thing.parameters))}): ...\n"
    return f"{name}: ...\n"


def _is_public(name):
    protocols = "init call iter aiter len getitem contains fspath enter exit aenter aexit"
    return not name.startswith("_") or name.strip("_") in protocols.split()


def _parameters(parameters):
    kinds = griffe.ParameterKind
    only_by_position = [each for each in parameters if each.kind is kinds.positional_only]
    starred = False
    for each in parameters:
        if each.kind is kinds.keyword_only and not starred:
            yield "*"
        starred = each.kind in (kinds.keyword_only, kinds.var_positional)
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
        yield stars + each.name + ("" if stars or each.required else f"={each.default}")
        if only_by_position and each is only_by_position[-1]:
            yield "/"
