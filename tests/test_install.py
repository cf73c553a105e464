"""Every documented way to install, from a clone of the last commit and away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from hive_testing import needs
from hive_testing.needs import OUTSIDE, REPOSITORY
from hive_testing.quickstart import check_quickstart

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

HEAVY = {
    "core": set(),
    "cluster": {"boto3"},
    "reserve": {"sqlalchemy", "alembic"},
    "gpu-ml": {"dask", "numba", "sklearn", "pandas", "numpy"},
    "profiler": {"grpc", "numpy"},
}
USES = {
    "core": """
from hive.core import Program, run, select
assert run(select("local"), Program("echo hi"))[0].stdout == b"hi\\n"
""",
    "cluster": """
from pathlib import Path
from hive.cluster import Cluster
Path("cluster.yaml").write_text("name: box\\nprovider: local\\nnodes: 2")
with Cluster.from_file("cluster.yaml") as cluster:
    assert [rank.stdout for rank in cluster.shell().run("echo $HIVE_RANK")] == [b"0\\n", b"1\\n"]
""",
    "reserve": """
import os, pathlib, hive.reserve
tool = pathlib.Path("nvidia-smi").absolute()
tool.write_text('#!/bin/sh\\ncase $1 in --query-gpu*) echo 0, GPU-0, 0:0, T4, 9, 0, 1, 1, 0;; esac')
tool.chmod(0o755)
os.environ["PATH"] = f"{tool.parent}:{os.environ['PATH']}"
with hive.reserve.connect().book(1, duration="1h") as booking:
    assert booking.id == 1
""",
    "gpu-ml": """
import hive.ml
model = hive.ml.KMeans(n_clusters=2, random_state=0).fit([[0.0], [2.0], [10.0], [12.0]])
assert sorted(model.cluster_centers_.ravel()) == [1, 11]
""",
    "profiler": """
import json, hive.profiler
kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 5, "dur": 3}
json.dump({"traceEvents": [kernel]}, open("trace.json", "w"))
assert hive.profiler.analyze(hive.profiler.read("trace.json")).top_ops[0].name == "gemm"
""",
}


def installer(*words, **variables):
    """Installers keep the user's own environment, since they need its index, proxy and cache."""
    pins = str(REPOSITORY / "constraints.txt")
    environment = OUTSIDE | {"UV_CONSTRAINT": pins, "PIP_CONSTRAINT": pins, **variables}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def uv():
    return needs.program("uv")


@pytest.fixture
def clone(tmp_path):
    installer(needs.program("git"), "clone", "--quiet", REPOSITORY, tmp_path / "a clone")
    return tmp_path / "a clone"


@pytest.fixture
def wheels(uv, clone, tmp_path):
    installer(uv, "build", "--all-packages", "--project", clone, "--out-dir", tmp_path / "dist")
    shutil.rmtree(clone)
    return {wheel.name.partition("-")[0]: wheel for wheel in (tmp_path / "dist").glob("*.whl")}


def pip_install(folder, *requirements):
    installer(sys.executable, "-m", "venv", folder / "venv")
    installer(folder / "venv/bin/pip", "install", "--no-compile", *requirements)
    return folder / "venv/bin"


def test_pip_installs_a_folder(clone, tmp_path):
    programs = pip_install(tmp_path, clone)
    shutil.rmtree(clone)
    check_quickstart(tmp_path, programs)


def test_pip_installs_a_git_address(clone, tmp_path):
    check_quickstart(tmp_path, pip_install(tmp_path, f"git+{clone.as_uri()}"))


def test_uv_installs_a_git_address_as_a_tool(uv, clone, tmp_path):
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    installer(uv, "tool", "install", "--python", sys.executable, f"git+{clone.as_uri()}", **folders)
    shutil.rmtree(clone)
    assert sorted(os.listdir(tmp_path / "bin")) == ["ec3", "hive", "hivectl"]  # noqa: PTH208
    check_quickstart(tmp_path, tmp_path / "bin")


def test_pip_installs_the_wheels_which_hold_no_paths(wheels, tmp_path):
    assert len(wheels) == 6
    with zipfile.ZipFile(wheels["hivectl"]) as root:
        (metadata,) = (name for name in root.namelist() if name.endswith("/METADATA"))
        assert b"Requires-Dist: hivectl-core==" in root.read(metadata)
    check_quickstart(tmp_path, pip_install(tmp_path, *wheels.values()))


@pytest.mark.parametrize("package", USES)
def test_a_package_works_as_a_library_with_core_alone(uv, wheels, tmp_path, package):
    python = tmp_path / "venv/bin/python"
    wanted = {wheels["hivectl_core"], wheels[f"hivectl_{package.replace('-', '_')}"]}
    installer(uv, "venv", "--python", sys.executable, tmp_path / "venv")
    installer(uv, "pip", "install", "--python", python, *wanted)
    foreign = set().union(*HEAVY.values()) - HEAVY[package]
    absent = f"import importlib.util as u; assert not [m for m in {foreign} if u.find_spec(m)]"
    subprocess.run([python, "-c", f"{absent}\n{USES[package]}"], check=True)
    versions = subprocess.check_output([python.with_name("hive"), "--version"], text=True)
    assert set(versions.split()[::2]) == {"hivectl-core", f"hivectl-{package}"}
