"""The project's checks. `nox` runs the quick ones, and `nox -t ci` runs all that CI does."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True
nox.options.error_on_missing_interpreters = True

PACKAGES = sorted(str(path.parent) for path in Path("packages").glob("*/pyproject.toml"))
PYPROJECT = nox.project.load_toml()
PINNED = ("--constraint", "constraints.txt")
ORDINARY = "not (slow or lab or frameworks or install or gpu)"
TORCH = "torch==2.13.0"  # In no group, since it needs CUDA 13 and the workspace offers 12 too.


def install(session: nox.Session, *groups: str) -> None:
    """Install the five packages as editable, with these dependency groups."""
    wanted = (f"{path}[server]" if path.endswith("reserve") else path for path in PACKAGES)
    editable = (word for package in wanted for word in ("--editable", package))
    session.env["PYTHONDONTWRITEBYTECODE"] = ""  # The tests start hundreds of Pythons.
    tools = nox.project.dependency_groups(PYPROJECT, *groups)
    session.install(*PINNED, *editable, *tools)


def install_torch(session: nox.Session) -> None:
    """Install PyTorch with pip, which honours a configured CPU build where uv does not."""
    session.install("pip")
    session.run("python", "-m", "pip", "install", "--quiet", "--no-compile", *PINNED, TORCH)


def pytest(session: nox.Session, marks: str, *paths: str, workers_per_core: int = 1) -> None:
    """Run the tests that have these marks. Each worker costs the time to import the tests."""
    workers = min(workers_per_core * (os.cpu_count() or 1), 8)
    session.run(
        "pytest",
        "-m",
        marks,
        f"--numprocesses={workers}",
        "--dist=worksteal",
        *paths,
        *session.posargs,
    )


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, the import rules, the check of released names, shellcheck and Deno."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    for folder in (".", *PACKAGES):
        session.run("lint-imports", "--no-cache", f"{folder}/pyproject.toml", silent=True)
    session.run("python", "-m", "hive_testing.released", env={"PYTHONPATH": "tests"})
    on_nodes = map(str, Path("packages").glob("*/src/**/*.sh"))
    session.run("shellcheck", "--shell=sh", *on_nodes, "examples/quickstart.sh")
    lint_pages(session)


def lint_pages(session: nox.Session) -> None:
    """Lint, type-check and unit-test the pages' scripts."""
    session.env.update(DENO_NO_UPDATE_CHECK="1", DENO_TLS_CA_STORE="system", NO_COLOR="1")
    session.run("python", "-m", "hive_testing.api_types", env={"PYTHONPATH": "tests"})
    session.run("deno", "lint")
    session.run("deno", "fmt", "--check")
    session.run("deno", "check", "--quiet", *Path("packages").glob("*/src/**/*.js"))
    session.run("deno", "test", "--quiet", "--allow-env=TZ")


@nox.session(tags=["ci"])
def tests(session: nox.Session) -> None:
    """Run the quick tests. Those that lack a system program skip, and say which."""
    install(session, "test")
    pytest(session, f"{ORDINARY} and not integration")


@nox.session(python=["3.11", "3.14"], default=False)
def pythons(session: nox.Session) -> None:
    """Run the quick and the integration tests on the oldest and the newest supported Python."""
    install(session, "test")
    pytest(session, ORDINARY, workers_per_core=2)


@nox.session(tags=["ci"], default=False)
def slow(session: nox.Session) -> None:
    """Run the integration tests, and those of races, crashes, PostgreSQL and outages."""
    install(session, "test")
    marks = "(integration or slow or lab) and not (frameworks or install or gpu)"
    pytest(session, marks, workers_per_core=2)  # Many of these tests spend their time waiting.


@nox.session(tags=["ci"], default=False)
def frameworks(session: nox.Session) -> None:
    """Run the tests against real PyTorch, JAX, XProf and NVRTC."""
    install(session, "test", "frameworks")
    install_torch(session)
    files = (*Path("packages").glob("*/tests/**/test_*.py"), *Path("tests").glob("test_*.py"))
    marked = (str(path) for path in files if "mark.frameworks" in path.read_text("utf-8"))
    pytest(session, "frameworks", *sorted(marked))


@nox.session(default=False, reuse_venv=False)  # CuPy for two versions of CUDA would clash.
def gpu(session: nox.Session) -> None:
    """Run hive ml's tests and benchmark on an NVIDIA GPU. `-- cuda12` suits an older driver."""
    extra = session.posargs[0] if session.posargs else "cuda13"
    install(session, "test")
    session.install("--editable", f"packages/gpu-ml[{extra}]", "torch")
    session.run("pytest", "-m", "gpu", "packages/gpu-ml", env={"HIVE_TEST_NO_SKIPS": "1"})
    session.run("python", "benchmarks/ml_gpu.py")


@nox.session(tags=["ci"], default=False, name="install")
def installs(session: nox.Session) -> None:
    """Install the last commit in every documented way, delete the source, and use each."""
    install(session, "test")
    session.install("uv")
    pins = str(Path("constraints.txt").resolve())
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        session.run("git", "clone", "--quiet", ".", root / "the source", external=True)
        session.env.update(PIP_CONSTRAINT=pins, UV_CONSTRAINT=pins)
        with session.chdir(root):
            install_every_way(session, root / "the source")
        shutil.rmtree(root / "the source")
        session.env["HIVE_TEST_INSTALLS"] = folder
        pytest(session, "install", "tests/test_install.py")


def install_every_way(session: nox.Session, source: Path) -> None:
    """Make one installation for each documented way, in subfolders of the current folder."""
    address = f"git+{source.as_uri()}"
    session.run(
        "uv",
        "build",
        "--quiet",
        "--all-packages",
        "--project",
        source,
        "--out-dir",
        source.with_name("dist"),
    )
    wheels = sorted(map(str, Path("dist").glob("*.whl")))
    names = [Path(wheel).name.partition("-")[0] for wheel in wheels]
    for way, wanted in {"folder": [str(source)], "git": [address], "wheels": wheels}.items():
        session.run("python", "-m", "venv", way)
        # pip would take minutes over other projects' packages, so uv puts those in beforehand.
        into = ("--quiet", "--python", f"{way}/bin/python")
        session.run("uv", "pip", "install", *into, *wheels)
        session.run("uv", "pip", "uninstall", *into, *names)
        session.run(f"{way}/bin/pip", "install", "--quiet", "--no-compile", *wanted, external=True)
    tool = {"UV_TOOL_DIR": "tool", "UV_TOOL_BIN_DIR": "tool-programs/bin"}
    session.run("uv", "tool", "install", "--quiet", "--python", sys.executable, address, env=tool)
    alone = {
        name.removeprefix("hivectl_").replace("_", "-"): wheel
        for name, wheel in zip(names, wheels, strict=True)
        if name != "hivectl"
    }
    for way, package in (alone | {"plugin": str(source / "examples/plugin")}).items():
        session.run("uv", "venv", "--quiet", "--python", sys.executable, way)
        into = ("--quiet", "--python", f"{way}/bin/python")
        session.run("uv", "pip", "install", *into, *{package, alone["core"]})


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Run the named benchmark with its flags, or all of them. Use an idle machine."""
    install(session, "benchmarks", "frameworks")
    install_torch(session)
    scripts = {path for path in Path("benchmarks").glob("*.py") if "__main__" in path.read_text()}
    scripts.remove(Path("benchmarks/ml_gpu.py"))
    name, *flags = session.posargs or [""]
    for script in [f"benchmarks/{name}.py"] if name else sorted(map(str, scripts)):
        session.run("python", script, *flags)


@nox.session(tags=["ci"], default=False)
def docs(session: nox.Session) -> None:
    """Build the manual into site/, and fail on a broken link. `-- serve` shows it instead."""
    session.install(*PINNED, *nox.project.dependency_groups(PYPROJECT, "docs"))
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict")


@nox.session(default=False)
def reference(session: nox.Session) -> None:
    """Write the generated reference anew, after a change to a command, a flag, a route or a key."""
    install(session, "test")
    session.run("python", "-m", "hive_testing.reference", env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def release(session: nox.Session) -> None:
    """Record the public names, commands, flags, routes and keys in released/, to keep for good."""
    install(session, "test")
    session.run("python", "-m", "hive_testing.released", "--record", env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def pin(session: nox.Session) -> None:
    """Write constraints.txt anew: names and versions only, for every platform and Python."""
    session.install("uv")
    groups = (f"--group={group}" for group in PYPROJECT["dependency-groups"])
    plain = ("--universal", "--python-version=3.11", "--no-header", "--no-annotate", "--quiet")
    members = (f"{package}/pyproject.toml" for package in PACKAGES)
    wanted = (*groups, "--extra=server", *members)
    pins = session.run("uv", "pip", "compile", *plain, *wanted, silent=True)
    lines = (line for line in str(pins).splitlines() if "==" in line)
    Path("constraints.txt").write_text("".join(f"{line}\n" for line in lines))
