"""Every check. Bare `nox` runs those for each change, and `nox -t ci` adds the rest."""

from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True

PACKAGES = sorted(str(path.parent) for path in Path("packages").glob("*/pyproject.toml"))
PYPROJECT = nox.project.load_toml()
PINNED = ("--constraint", "constraints.txt")


def install(session: nox.Session, *groups: str) -> None:
    editable = (word for package in PACKAGES for word in ("--editable", package))
    # Compiled, since the tests start hundreds of Pythons and some cannot write the cache.
    compiled = ["--compile-bytecode"] if session.venv_backend == "uv" else []
    tools = nox.project.dependency_groups(PYPROJECT, *groups)
    session.install(*PINNED, *compiled, *editable, *tools)


def pytest(session: nox.Session, marks: str) -> None:
    session.run("pytest", "-m", marks, "--numprocesses=auto", "--maxprocesses=8", *session.posargs)


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """ruff, strict mypy, the import rules, and shellcheck on what runs on nodes."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    for folder in (".", *PACKAGES):
        session.run("lint-imports", "--no-cache", f"{folder}/pyproject.toml", silent=True)
    on_nodes = map(str, Path("packages").glob("*/src/**/*.sh"))
    session.run("shellcheck", "--shell=sh", *on_nodes, "examples/quickstart.sh")


@nox.session(tags=["ci"])
def tests(session: nox.Session) -> None:
    """The tests. Those that lack a system program skip, and say which."""
    install(session, "test")
    pytest(session, "not (slow or frameworks or install)")


@nox.session(tags=["ci"], default=False)
def slow(session: nox.Session) -> None:
    """Races, crashes at every step, and PostgreSQL."""
    install(session, "test")
    pytest(session, "slow and not frameworks")


# By pip, which honours a configured CPU build of PyTorch where uv would take the CUDA one.
@nox.session(tags=["ci"], default=False, venv_backend="venv")
def frameworks(session: nox.Session) -> None:
    """The tests against real PyTorch and JAX."""
    install(session, "test", "frameworks")
    pytest(session, "frameworks")


@nox.session(tags=["ci"], default=False, name="install")
def installs(session: nox.Session) -> None:
    """Every documented way to install the committed tree, each followed by the quickstart."""
    session.install(*PINNED, "uv", "--editable", "packages/core")
    session.install(*PINNED, *nox.project.dependency_groups(PYPROJECT, "test"))
    session.run(
        "pytest", "-m", "install", "--numprocesses=2", "tests/test_install.py", *session.posargs
    )


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """One benchmark by its name and flags, or all. Run it on an idle machine."""
    install(session, "benchmarks")
    scripts = (path for path in Path("benchmarks").glob("*.py") if "__main__" in path.read_text())
    name, *flags = session.posargs or [None]
    for script in [f"benchmarks/{name}.py"] if name else sorted(map(str, scripts)):
        session.run("python", script, *flags)


@nox.session(default=False)
def pin(session: nox.Session) -> None:
    """Write constraints.txt anew: names and versions only, for every platform and Python."""
    session.install("uv")
    groups = (
        f"--group={group}" for group in PYPROJECT["dependency-groups"] if group != "frameworks"
    )
    plain = ("--universal", "--python-version=3.11", "--no-header", "--no-annotate", "--quiet")
    members = (f"{package}/pyproject.toml" for package in PACKAGES)
    pins = session.run("uv", "pip", "compile", *plain, *groups, *members, silent=True)
    lines = (line for line in str(pins).splitlines() if "==" in line)
    Path("constraints.txt").write_text("".join(f"{line}\n" for line in lines))
