"""Uses each installation that `nox -s install` made, away from the checkout."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from hive_testing import needs
from hive_testing.quickstart import check_quickstart

pytestmark = [pytest.mark.install, pytest.mark.timeout(400)]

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
import asyncio, dask.array, hive.ml
X = dask.array.from_array([[0.0], [2.0], [10.0], [12.0]], chunks=2)
async def in_a_notebook():
    here = hive.ml.KMeans(n_clusters=2, random_state=0).fit(X)
    with hive.ml.connect("local"):
        hive.ml.save_model(hive.ml.KMeans(n_clusters=2, random_state=0).fit(X), "model.npz")
    return here, hive.ml.load_model("model.npz")
for model in asyncio.run(in_a_notebook()):
    assert sorted(model.cluster_centers_.ravel()) == [1, 11]
""",
    "profiler": """
import json, hive.profiler
kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 5, "dur": 3}
json.dump({"traceEvents": [kernel]}, open("trace.json", "w"))
assert hive.profiler.analyze(hive.profiler.read("trace.json")).top_ops[0].name == "gemm"
""",
}


@pytest.fixture
def installs():
    needs.need("HIVE_TEST_INSTALLS" in os.environ, "only `nox -s install` makes the installations")
    return Path(os.environ["HIVE_TEST_INSTALLS"])


@pytest.mark.parametrize("way", ["folder", "git", "wheels", "tool-programs"])
def test_the_quickstart_runs_however_hive_was_installed(installs, tmp_path, way):
    assert {"hive", "hivectl"} <= {path.name for path in (installs / way / "bin").iterdir()}
    check_quickstart(tmp_path, installs / way / "bin")


def test_the_root_wheel_names_its_packages_and_no_path(installs):
    (wheel,) = installs.glob("dist/hivectl-*.whl")
    with zipfile.ZipFile(wheel) as root:
        (metadata,) = (name for name in root.namelist() if name.endswith("/METADATA"))
        assert (
            len(re.findall(rb"Requires-Dist: hivectl-[\w-]+(?:\[server\])?==", root.read(metadata)))
            == 5
        )


@pytest.mark.parametrize("package", USES)
def test_a_package_works_as_a_library_with_core_alone(installs, package):
    python = installs / package / "bin/python"
    foreign = set().union(*HEAVY.values()) - HEAVY[package]
    absent = f"import importlib.util as u; assert not [m for m in {foreign} if u.find_spec(m)]"
    subprocess.run([python, "-c", f"{absent}\n{USES[package]}"], check=True)
    versions = subprocess.check_output([python.with_name("hive"), "--version"], text=True)
    assert set(versions.split()[::2]) == {"hivectl-core", f"hivectl-{package}"}


def test_the_example_plugin_adds_a_setting_a_command_and_a_selector(installs):
    def hive(*words):
        line = [installs / "plugin/bin/hive", *words]
        return subprocess.run(line, capture_output=True, text=True, check=False)

    hive("nodes", "add", "gpu[01-08]")
    hive("config", "set", "racks.nodes.east", "gpu[01-04]")
    assert hive("racks").stdout.split() == ["RACK", "NODES", "east", "gpu[01-04]"]
    assert "Did you mean 'east'?" in hive("nodes", "-w", "rack:eats").stderr
    assert "Install the package hivectl-reserve" in hive("nodes", "-w", "booking:1").stderr
    assert "Install the package hivectl-gpu-ml" in hive("ml").stderr
