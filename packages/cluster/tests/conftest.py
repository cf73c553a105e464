import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hive.cluster import Cluster, list_clusters
from hive.core import Node
from hive_testing import needs
from hive_testing.ec2.fixture import ec2  # noqa: F401


@pytest.fixture(autouse=True)
def _take_down_sandboxes(hive_home):
    yield
    for cluster in list_clusters():
        if cluster.spec.provider != "ec2":
            cluster.down()


@pytest.fixture
def lab():
    """Return a function that builds a sandbox named lab from spec keys, without launching it."""
    return lambda **keys: Cluster.from_dict({"name": "lab", "provider": "local", **keys})


@pytest.fixture
def spec_file():
    def write(name="cluster.yaml", **keys):
        keys = {"name": "lab", "provider": "local", **keys}
        Path(name).write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
        return name

    return write


class OpenSsh:
    """OpenSSH's own clients, set up for some nodes."""

    def __init__(self, nodes, folder):
        self.config = folder / "ssh_config"
        known_hosts = folder / "known_hosts"
        known_hosts.write_text("".join(f"{node.name} {node.host_key}\n" for node in nodes))
        self.config.write_text(
            f"BatchMode yes\nIdentitiesOnly yes\nUserKnownHostsFile {known_hosts}\n"
            + "".join(
                f"Host {node.name}\nHostName {node.address}\nPort {node.port}\nUser {node.user}\n"
                f"IdentityFile {node.key}\nHostKeyAlias {node.name}\n"
                for node in nodes
            )
        )

    def line(self, *words, program="ssh"):
        return [needs.program(program), "-F", str(self.config), *map(str, words)]

    def __call__(self, *words, program="ssh", stdin=b"", status=0):
        line = self.line(*words, program=program)
        done = subprocess.run(line, input=stdin, capture_output=True, timeout=60, check=False)
        assert done.returncode == status, done.stderr
        return done

    def text(self, *words):
        return self(*words).stdout.decode().strip()


@pytest.fixture(scope="session")
def ssh_to(tmp_path_factory):
    return lambda nodes: OpenSsh(nodes, tmp_path_factory.mktemp("ssh"))


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    """Two nodes with two GPUs each, shared by the tests that do not change the cluster.

    They are started as a careless caller would: with a secret set, and signals ignored.
    """
    folder = tmp_path_factory.mktemp("shared")
    (folder / "cluster.yaml").write_text("name: n\nprovider: local\nnodes: 2\nsimulated_gpus: 2\n")
    variables = {"HIVE_HOME": str(folder), "API_TOKEN": "secret", "LC_TIME": "C"}

    def hive(arguments):
        line = ["sh", "-c", f'trap "" INT HUP QUIT; exec "$0" cluster {arguments} --json']
        program = Path(sys.executable).with_name("hive")
        output = subprocess.check_output([*line, program], cwd=folder, env=os.environ | variables)
        return json.loads(output)

    yield [Node(**fields) for fields in hive("up")["nodes"]]
    hive("down --yes")


@pytest.fixture(scope="session")
def ssh(nodes, ssh_to):
    return ssh_to(nodes)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs a module as a plugin of the `hive` commands that the test runs."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{site}")

    def install(name, source, *, group="hive"):
        info = site / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {name}\n")
        (site / f"{name}.py").write_text(source)

    return install


@pytest.fixture
def files_left(hive_home):
    """Return a function that lists this package's files in the state and cache folders."""
    folders = ["state/sandboxes", "state/locks", "cache/clusters"]
    return lambda: [path for folder in folders for path in (hive_home / folder).rglob("*")]


@pytest.fixture
def without_ssh(ec2):  # noqa: F811
    ec2.boots = False


@pytest.fixture
def train(ec2):  # noqa: F811
    """Return a function that launches an EC2 cluster named train, without logging in."""

    def up(**keys):
        if ec2.boots:  # A skip must come from the test's own thread, not from the server's.
            needs.program("sshd")
        cluster = Cluster.from_dict(ec2.values(**keys))
        cluster.up(wait=False)
        return cluster

    return up
