"""Fixtures for every package. Each test gets its own home, config, state and working folder."""

import gc
import os
import runpy
import signal
import sys
from contextlib import closing
from pathlib import Path

import hypothesis
import pytest

from hive.core import plugins
from hive_testing.openssh import OpenSsh
from hive_testing.processes import Hive

GUARD = Path(__file__).with_name("guard")
NO_CLOUD_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "JAX_PLATFORMS": "cpu",
}
# A test that uses one of these starts other programs or servers, and so is an integration test.
INTEGRATION_FIXTURES = {"chromium", "dask_client", "ec2", "hive", "kernel_runner", "openssh"}

hypothesis.settings.register_profile("hive", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("hive")


def pytest_configure():
    # The tests import every large library, and frequent collections would walk all their objects.
    gc.set_threshold(50_000)
    runpy.run_path(str(GUARD / "sitecustomize.py"))
    for name in list(os.environ):
        ours = name.startswith("HIVE_") and not name.startswith("HIVE_TEST_")
        if ours or name.startswith(("XDG_", "SSH_", "AWS_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(NO_CLOUD_METADATA, PYTHONPATH=str(GUARD))
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    # Under nohup or a script's `&` these are ignored, which every program here would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_itemcollected(item):
    if INTEGRATION_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.integration)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def hive_home(tmp_path_factory, tmp_path, monkeypatch):
    """HIVE_HOME, whose hive.toml is the user's config. The working folder is `tmp_path`."""
    root = tmp_path_factory.mktemp("user")
    for folder in ("home", "hive"):
        (root / folder).mkdir()
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("HIVE_HOME", str(root / "hive"))
    monkeypatch.setenv("HIVE_SYSTEM_CONFIG", str(root / "system.toml"))
    monkeypatch.chdir(tmp_path)
    yield root / "hive"
    # The guard of a client that the test killed keeps dialling a node for as long as it is listed.
    if (config := root / "hive/hive.toml").is_file():
        config.unlink()


@pytest.fixture(autouse=True)
def _no_failed_plugins():
    """A process remembers a plugin's failure, and one test's must not show in the next."""
    yield
    plugins.installed().failures.clear()
    if registry := sys.modules.get("hive.cluster.providers.registry"):
        registry.installed().failures.clear()


@pytest.fixture
def hive(hive_home):
    """The installed `hive` command."""
    command = Hive()
    yield command
    command.close()


@pytest.fixture
def sandbox(hive, hive_home):
    """The default sandbox: sandbox-0 and sandbox-1, each with four simulated GPUs."""
    hive("cluster", "up", cwd=hive_home)
    yield
    if any(cluster["name"] == "sandbox" for cluster in hive.json("cluster", "ls")):
        hive("cluster", "down", "sandbox", "--yes")


@pytest.fixture
def openssh(tmp_path_factory):
    """Starts OpenSSH servers, each with any sshd_config lines given."""
    servers = []

    def start(*settings, **options):
        servers.append(OpenSsh(tmp_path_factory.mktemp("sshd"), *settings, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def lab(tmp_path_factory):
    """Separate hosts in network namespaces: a server, a laptop and two nodes. It needs root."""
    from hive_testing.lab.team import Lab

    with closing(Lab(tmp_path_factory.mktemp("lab"))) as started:
        yield started


# No wider: while Playwright runs, this thread cannot start an event loop.
@pytest.fixture(scope="module")
def chromium():
    from hive_testing import browser

    with browser.chromium() as started:
        yield started


@pytest.fixture
def browser(chromium):
    """Opens pages in Chromium. The test fails if it leaves anything in `browser.errors`."""
    from hive_testing.browser import Browser

    opened = Browser(chromium)
    yield opened
    opened.close()
    assert not opened.errors
