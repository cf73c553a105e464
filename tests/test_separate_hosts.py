"""The test bed itself: the other tests prove nothing if its hosts are not separate."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from hive_testing.processes import eventually

pytestmark = pytest.mark.lab


def test_hosts_share_no_name_home_user_or_process(lab):
    lab.list_nodes(lab.laptop, "ann")
    lab.n1.write("ann", "only-here", "")
    lab.n1.start("bob", "tail", "-f", "/etc/hosts").wait_for("n1")
    script = "uname -n; id -un; ls; pgrep -cu bob; true"
    ranks = lab.json("ann", "cluster", "run", "--on", "all", "--", script)
    assert [rank["stdout"].split() for rank in ranks] == [
        ["n1", "ann", "only-here", "1"],
        ["n2", "ann", "0"],
    ]


def test_hosts_fail_as_they_are_told_to(lab):
    connect = f"timeout 1 bash -c ': </dev/tcp/{lab.n1.address}/22'"
    lab.n1.cut()
    lab.laptop.sh("ann", connect, status=124)
    lab.n1.heal()
    lab.laptop.sh("ann", connect)

    lab.n1.fill_disk()
    lab.n1.sh("ann", "echo kept >file", status=1)
    lab.n1.free_disk()
    boot = lab.n1.sh("ann", "echo kept >file; cat /proc/sys/kernel/random/boot_id")

    ticking = lab.n1.start("ann", "sh", "-c", "while :; do echo tick; sleep 0.01; done")
    ticking.wait_for("tick")
    lab.n1.freeze()
    ticks = ticking.stdout
    time.sleep(0.2)
    assert ticking.stdout == ticks
    lab.n1.thaw()
    eventually(lambda: ticking.stdout != ticks)

    lab.n1.reboot()
    assert ticking.status is not None
    assert lab.n1.sh("ann", "cat /proc/sys/kernel/random/boot_id") != boot
    assert lab.n1.sh("ann", "cat file") == "kept\n"


def test_a_team_runs_a_job_by_the_servers_clock(lab):
    lab.serve()
    lab.hive("ann", "reserve", "submit", "1", "--on", "n2", "--for", "1m", "--", "uname -n; id -un")
    assert lab.hive("ann", "reserve", "logs", "-f", "1").stdout.split() == ["n2", "ann"]
    lab.server.step_clock(2 * 86400)
    booking = lab.api("bob", "bookings", {"count": 1, "duration": 60})
    assert datetime.fromisoformat(booking["start"]) > datetime.now(UTC) + timedelta(days=1)
