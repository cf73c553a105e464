"""A lab that moves from TensorHive: its admin, two members, a server and two OpenSSH nodes."""

import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from hive.cluster.providers.local.node_tools import install_gpu_tools, new_uuids
from hive_testing import needs
from hive_testing.openssh import USER, make_key
from hive_testing.processes import eventually
from hive_testing.server import PASSWORD, ServerProcess
from hive_testing.web import Grid, invite, log_in, press, type_in, visit

pytestmark = pytest.mark.timeout(600)

TENSORHIVE_GPUS = [f"GPU-0000000{n}-aaaa-bbbb-cccc-00000000000{n}" for n in range(4)]
TENSORHIVE_ADMIN = ("alice", "correct-horse-1")
TRAIN = """
import time, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

class OnANetworkDrive(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.1)
        return torch.rand(32), index % 10

torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(32, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step, (rows, labels) in enumerate(DataLoader(OnANetworkDrive(), batch_size=8)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(rows), labels).backward()
    optimizer.step()
    print("step", step)
"""
SHARED_LOGIN = """
[reserve.access]
shared_login = "all"
[reserve.watch]
interval = "1s"
"""


@pytest.fixture
def start_node(openssh):
    """Start nodes on which everyone logs in as this account, since only it can read this Python."""
    key = make_key(Path.home() / ".ssh" / "id_ed25519")

    def start(uuids):
        node = openssh()
        node.authorize(key)
        install_gpu_tools(node.bin, uuids, node=str(node.home))
        return node

    return start


@pytest.fixture
def serve(hive_home, tmp_path_factory, monkeypatch):
    """Start a server on the current config, then give later commands a new, empty hive home."""
    with ExitStack() as stack:

        def start():
            with (hive_home / "hive.toml").open("a") as config:
                config.write(SHARED_LOGIN)
            server = stack.enter_context(ServerProcess())
            monkeypatch.setenv("HIVE_HOME", str(tmp_path_factory.mktemp("member")))
            return server

        yield start


@pytest.mark.frameworks
def test_a_lab_imports_tensorhive_books_gpus_and_profiles_a_slow_job(
    hive, start_node, serve, browser
):
    needs.module("torch")
    tensorhive_folder = copy_of_tensorhive(start_node(TENSORHIVE_GPUS), start_node(new_uuids(2)))
    added = hive.json("reserve", "import", "tensorhive", tensorhive_folder)["added"]
    assert [added[kind] for kind in ("hosts", "users", "bookings")] == [2, 4, 5]
    for host in ('"127.0.0.1"', "localhost"):
        hive("config", "set", f"nodes.{host}.shared_login", "true")
    server = serve()

    admin = browser.open(server.url)
    log_in(admin, *TENSORHIVE_ADMIN)
    links = {name: invite(admin, name) for name in ("erin", "farid")}

    erin = browser.open(links["erin"], timezone_id="UTC")
    type_in(erin, {"Password": PASSWORD})
    press(erin, "Join")
    day = book_a_morning(erin, "localhost/0", "localhost/1")

    hive("reserve", "login", links["farid"], "--password-stdin", input=PASSWORD)
    (erins_booking,) = [
        booking for booking in hive.json("reserve", "list", "--all") if booking["user"] == "erin"
    ]
    assert (erins_booking["start"], len(erins_booking["devices"])) == (f"{day}T09:00:00+00:00", 2)

    Path("train.py").write_text(TRAIN)
    placement = ("1", "--nodes", "2", "--for", "15m")
    job = hive.json("reserve", "submit", *placement, "--", sys.executable, "train.py")["id"]
    try:
        log = hive.start("reserve", "logs", "-f", job)
        assert any("step 1" in line for line in log.stdout), log.stderr.read()
        hive("profile", f"job:{job}", "--steps", "4")
        assert hive.json("reserve", "jobs", job)[0]["state"] == "running"
    finally:
        hive("reserve", "kill", job)

    report = hive.json("profile", "report", "profiles")
    assert sorted(step["rank"] for step in report["steps"]) == [0] * 4 + [1] * 4
    assert "input-bound" in [finding["code"] for finding in report["findings"]]


def copy_of_tensorhive(first, second):
    """Return a TensorHive config folder that has these two nodes as its hosts."""
    folder = Path("TensorHive")
    folder.mkdir()
    shutil.copyfile(needs.shared("data/tensorhive/database.sqlite"), folder / "database.sqlite")
    hosts = {"127.0.0.1": first, "localhost": second}
    sections = (f"[{host}]\nuser = {USER}\nport = {node.port}\n" for host, node in hosts.items())
    (folder / "hosts_config.ini").write_text("".join(sections))
    return folder


def book_a_morning(page, first_gpu, last_gpu):
    expect(page.get_by_role("link", name="My account")).to_be_visible()
    day = (datetime.now(UTC) + timedelta(days=2)).date()
    visit(page, f"calendar?date={day}")
    grid = Grid(page)
    grid.drag((first_gpu, 9.1), (last_gpu, 11.9))
    press(grid.panel, "Book")
    grid.expect_toast("Booked")
    return day


@pytest.mark.slow
def test_a_booking_on_the_server_serves_a_shell_a_fit_and_a_profile(
    hive, start_node, serve, hive_home
):
    node = start_node(uuids := new_uuids(3))
    config = f'{node.config("gpu1")}user = "{USER}"\nshared_login = true\n'
    (hive_home / "hive.toml").write_text(config)
    server = serve()
    admin = server.api(server.set_up("alice"))
    link = admin.post("invitations", json={"name": "erin"}).json()["link"]
    hive("reserve", "login", link, "--password-stdin", input=PASSWORD)
    hive("reserve", "--on", "gpu1/1", "--for", "1h")
    assert "No run of yours" in hive("profile", "booking:1", status=2).stderr

    with hive.in_terminal("reserve", "shell", "booking:1") as terminal:
        terminal.type("echo on:$CUDA_VISIBLE_DEVICES:$HIVE_HOLDER; exit\n")
        terminal.expect(f"on:{uuids[1]}:erin")
        assert terminal.wait() == 0

    def users():
        """Return the users that the watcher sees on each GPU. All but the holder are intruders."""
        return [set(gpu["users"]) for gpu in hive.json("reserve")["devices"]]

    Path("rows.csv").write_text("x\n" + "".join(f"{n}\n" for n in range(100)))
    endless = ("--set", "init=random", "--set", "n_init=1000000", "-o", "model.npz")
    fit = hive.start("ml", "fit", "kmeans", "rows.csv", *endless, "--on", "booking:1")
    assert any("Fitting" in line for line in fit.stderr)
    eventually(lambda: users() == [set(), {"erin"}, set()], 90)
    with on_gpu(uuids[1]):
        eventually(lambda: users()[1] > {"erin"}, 90)

    hive("profile", "booking:1", "--duration", "2s")
    assert hive.json("profile", "report", "profiles")["sampled"]

    fit.send_signal(signal.SIGINT)
    assert fit.wait(90) == 130
    eventually(lambda: users() == [set()] * 3, 90)


@contextmanager
def on_gpu(uuid):
    """Run a process on a GPU without hive."""
    with subprocess.Popen(["/bin/sleep", "600"], env={"CUDA_VISIBLE_DEVICES": uuid}) as process:
        try:
            yield process
        finally:
            process.kill()
