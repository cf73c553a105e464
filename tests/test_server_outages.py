"""The server on separate hosts: beside a silent node, on a full disk, and with a stepping clock."""

import json
import time

import pytest

from hive_testing.lab.team import URL
from hive_testing.processes import eventually

pytestmark = pytest.mark.lab

PATIENT = {"HIVE_SSH__CONNECT_TIMEOUT": "1h", "HIVE_SSH__KEEPALIVE_TIMEOUT": "1h"}
"""With these, whatever waits for a silent node never ends."""


def health(lab):
    return json.loads(lab.server.sh("root", f"curl -sS --max-time 60 {URL}/healthz"))


def is_healthy(lab):
    return health(lab) == {"status": "ok", "watching": True}


def submit(lab, user, command, **more):
    wanted = {"count": 1, "duration": 600, "work": {"cwd": "/mnt", "command": command}}
    return lab.api(user, "jobs", wanted | more)["items"][0]["id"]


def state(lab, job):
    return lab.api("adm", f"jobs/{job}")["state"]


def fresh_nodes(lab):
    return {one["name"] for one in lab.api("adm", "readings")["items"] if not one["stale"]}


def wait_for_nodes(lab, *names):
    eventually(lambda: fresh_nodes(lab) == set(names), 60)


def test_nothing_waits_for_a_node_that_has_just_gone_silent(lab):
    lab.settings |= PATIENT | {"HIVE_RESERVE__WATCH__STALE_AFTER": "1h"}
    lab.serve()
    wait_for_nodes(lab, "n1", "n2")
    job = submit(lab, "ann", "sleep 600", on=["n1"])
    eventually(lambda: state(lab, job) == "running", 60)
    lab.n1.cut()

    poll = f"curl -s -m 1 --oauth2-bearer {lab.tokens['ann']} {URL}/api/v1/jobs/{job}/log"
    lab.server.sh("root", f"{poll}?offset=[1-150] -Z --parallel-immediate --parallel-max 150 || :")
    for user in ("bob", "ann"):
        lab.api(user, "bookings", {"count": 1, "duration": 60, "on": ["n2"]})
        lab.hive(user, "reserve", "submit", "1", "--for", "1m", "--", "true", cwd="/mnt")
    assert is_healthy(lab)


def test_a_node_that_is_back_can_be_used_again(lab):
    lab.settings["HIVE_SSH__CONNECT_TIMEOUT"] = "2s"
    lab.n1.cut()
    lab.serve()
    eventually(lambda: "n1 cannot be read" in lab.service.stderr, 60)
    lab.n1.heal()
    wait_for_nodes(lab, "n1", "n2")
    job = submit(lab, "ann", "true", on=["n1"])
    eventually(lambda: state(lab, job) == "succeeded", 60)


def test_without_a_server_a_booking_waits_for_a_silent_node_only_if_it_needs_it(lab):
    lab.settings |= PATIENT
    lab.list_nodes(lab.laptop, "ann")
    for tool in (node.bin / "nvidia-smi" for node in lab.nodes):
        tool.write_text(tool.read_text().replace("Simulated GPU", "NVIDIA T4"))
    lab.n1.cut()
    assert "n2/" in lab.hive("ann", "reserve", "4", "--for", "1h").stdout
    second = lab.start("ann", "reserve", "4", "--for", "1h")
    eventually(lambda: lab.laptop.sh("root", "ss -Htn state syn-sent"))
    time.sleep(1.5)  # Long enough to skip the node, and to be refused without it.
    lab.n1.heal()
    assert "n1/" in second.wait().stdout


def test_the_watcher_carries_on_after_its_clock_steps_either_way(lab):
    lab.serve()
    wait_for_nodes(lab, "n1", "n2")
    for count, (offset, user) in enumerate([(3600, "ann"), (-7200, "bob")], 1):
        lab.server.step_clock(offset)
        eventually(lambda count=count: lab.service.stderr.count("Watching ") > count, 30)
        wait_for_nodes(lab, "n1", "n2")
        job = submit(lab, user, "true")
        eventually(lambda job=job: state(lab, job) == "succeeded", 60)
        assert is_healthy(lab)
    assert "error" not in lab.service.stderr


def test_the_watcher_reports_a_full_disk_and_carries_on_afterwards(lab):
    lab.settings["HIVE_RESERVE__WATCH__LEASE"] = "3s"
    lab.serve()
    wait_for_nodes(lab, "n1", "n2")
    job = submit(lab, "ann", "until [ -e go ]; do sleep 0.1; done")
    eventually(lambda: state(lab, job) == "running", 60)
    lab.server.fill_disk()
    eventually(lambda: "stalled" in str(health(lab)), 60)
    assert lab.api("bob", f"jobs/{job}")["state"] == "running"
    (lab.ledger / "go").touch()

    lab.server.free_disk()
    eventually(lambda: is_healthy(lab), 60)
    later = submit(lab, "bob", "true")
    eventually(lambda: state(lab, job) == state(lab, later) == "succeeded", 60)
