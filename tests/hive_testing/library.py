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


def load(sources):
    """Parse the namespace `hive` from the folders that hold it."""
    return griffe.load(
        "hive", search_paths=sources, allow_inspection=False, try_relative_path=False
    )


def exports(hive, package):
    """Return the name and the object of everything that the package exports."""
    module = hive[package.removeprefix("hive.")]
    # The public names of a lazy package are those that its `__init__.pyi` imports.
    lazy = module.filepath.with_suffix(".pyi")
    names = griffe.visit("", lazy, lazy.read_text()).members if lazy.exists() else module.exports
    return [(name, module[name]) for name in sorted(names)]


def public_members(cls):
    """Return the name and the object of each member that a caller of the class may use."""
    return sorted(item for item in cls.all_members.items() if _is_public(item[0]))


def stubs(sources, packages=PACKAGES):
    """Return the text of each package's stub."""
    hive = load(sources)
    return {name: "".join(_stub(*export) for export in exports(hive, name)) for name in packages}


def breaks(package, old_stub, new_stub):
    """Yield each way in which a caller of the old stub would fail on the new one."""
    old, new = (griffe.visit(package, Path(package), stub) for stub in (old_stub, new_stub))
    for change in griffe.find_breaking_changes(old, new):
        values = (change.old_value, change.new_value)
        names = {parameter.name for parameter in values if isinstance(parameter, griffe.Parameter)}
        yield f"{change.obj.path}({''.join(names)}): {change.kind.value}".replace("():", ":")


def _stub(name, member):
    if member.canonical_path in REACHED:
        member = member.modules_collection[member.value.function.canonical_path]
    if member.is_class:
        body = "".join(_stub(*item) for item in public_members(member)) or "...\n"
        return f"class {name}:\n{textwrap.indent(body, '    ')}"
    if member.is_function:
        keyword = "async def" if "async" in member.labels else "def"
        return f"{keyword} {name}({', '.join(_parameters(member.parameters))}): ...\n"
    return f"{name}: ...\n"


def _is_public(name):
    protocols = "init call iter aiter len getitem contains fspath enter exit aenter aexit"
    return not name.startswith("_") or name.strip("_") in protocols.split()


def _parameters(parameters):
    kinds = griffe.ParameterKind
    only_by_position = [
        parameter for parameter in parameters if parameter.kind is kinds.positional_only
    ]
    starred = False
    for parameter in parameters:
        if parameter.kind is kinds.keyword_only and not starred:
            yield "*"
        starred = parameter.kind in (kinds.keyword_only, kinds.var_positional)
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        yield (
            stars
            + parameter.name
            + ("" if stars or parameter.required else f"={parameter.default}")
        )
        if only_by_position and parameter is only_by_position[-1]:
            yield "/"
