import os
from pathlib import Path
from typing import NamedTuple

import pytest

from hive.core import Connections, Node, Target, block, load_inventory
from hive_testing.openssh import OpenSsh
from hive_testing.processes import Hive


class Machine(NamedTuple):
    """A node, and its home folder as this machine sees it."""

    node: Node
    home: Path

    @property
    def target(self):
        return Target(self.node)


@pytest.fixture(scope="session")
def openssh_machine(tmp_path_factory):
    server = OpenSsh(tmp_path_factory.mktemp("sshd"))
    yield Machine(server.node(), server.home)
    server.stop()


@pytest.fixture(scope="session")
def sandbox_machine(tmp_path_factory):
    home = tmp_path_factory.mktemp("sandbox")
    variables = {"HIVE_HOME": str(home), "HIVE_SYSTEM_CONFIG": str(home / "none")}
    hive, options = Hive(), {"env": os.environ | variables, "cwd": home}
    hive("cluster", "up", **options)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        node = load_inventory().get("sandbox-0")
    folder = hive("cluster", "run", "-w", node.name, "--", "pwd", **options).stdout
    yield Machine(node, Path(folder.strip()))
    hive("cluster", "down", "sandbox", "--yes", **options)


@pytest.fixture
def local_machine():
    return Machine(load_inventory().get("local"), Path.home())


@pytest.fixture(params=["local", "openssh", "sandbox"])
def machine(request):
    """Run the test on each kind of node, since all must behave alike."""
    return request.getfixturevalue(f"{request.param}_machine")


@pytest.fixture
def connections():
    opened = Connections()
    yield opened
    block(opened.__aexit__())


@pytest.fixture
def connection(connections, machine):
    return block(connections.to(machine.node))


@pytest.fixture
def config(hive_home):
    """The user's hive.toml."""
    return hive_home / "hive.toml"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Puts a shell script on this machine's PATH, or in another `folder`."""
    default_folder = tmp_path / "bin"
    default_folder.mkdir()
    monkeypatch.setenv("PATH", f"{default_folder}:{os.environ['PATH']}")

    def write(name, body, folder=default_folder):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return write


"""Fixtures that give each kind of node: this machine, an OpenSSH server and the sandbox."""
