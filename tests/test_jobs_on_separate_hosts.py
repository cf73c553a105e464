"""A job runs the code that was submitted, and its results are not lost, on a team's own hosts."""

import sys

import pytest

from hive_testing.processes import eventually

pytestmark = pytest.mark.lab


def submit(lab, *options, **place):
    line = ("reserve", "submit", 1, "--for", "5m", *options, "--", "sh", "train.sh")
    return lab.json("ann", *line, **place)["id"]


def outcome(lab, job):
    eventually(lambda: lab.api("ann", f"jobs/{job}")["ended_at"], 60)
    return lab.hive("ann", "reserve", "logs", job).stdout.strip()


def is_read(lab, name):
    return name not in [unread["node"] for unread in lab.api("ann", "availability")["unread"]]


def test_a_node_that_was_down_at_submission_must_prove_that_it_shares_the_folder(lab):
    lab.settings["HIVE_RESERVE__WATCH__STALE_AFTER"] = "2s"
    lab.n1.write("ann", "proj/train.sh", "echo OLD on $HIVE_NODE")
    lab.n2.write("ann", "proj/train.sh", "echo NEW on $HIVE_NODE")
    lab.n2.sh("ann", "mkdir /mnt/proj; cp proj/train.sh /mnt/proj")
    lab.serve()
    eventually(lambda: is_read(lab, "n1") and is_read(lab, "n2"))
    blocker = lab.api("bob", "bookings", {"count": 4, "duration": 7200, "on": ["n2"]})
    lab.n1.power_off()
    eventually(lambda: not is_read(lab, "n1"))
    own, shared = (submit(lab, host=lab.n2, cwd=cwd) for cwd in ("~/proj", "/mnt/proj"))
    lab.n1.boot()

    assert outcome(lab, shared) == "NEW on n1"
    eventually(lambda: (job := lab.api("ann", f"jobs/{own}"))["ended_at"] or job["expected_start"])
    lab.api("bob", f"bookings/{blocker['id']}/release", {})
    assert outcome(lab, own) == "NEW on n2"
    (again,) = lab.api("ann", "jobs/reruns", {"jobs": [own]})["items"]
    assert outcome(lab, again["id"]) == "NEW on n2"
    assert lab.n2.sh("ann", "ls -A proj; ls -A /mnt/proj").split() == ["train.sh"] * 2


def test_a_node_that_has_lost_its_mount_runs_nothing_from_the_folder_beneath(lab):
    lab.n1.write("ann", "proj/train.sh", "echo OLD")
    lab.n1.sh("ann", "mkdir /mnt/proj; echo 'echo NEW' >/mnt/proj/train.sh")
    mount = "mount --bind /mnt/proj /home/ann/proj"
    lab.n1.sh("root", mount)
    lab.serve()
    eventually(lambda: is_read(lab, "n1"))
    blocker = lab.api("bob", "bookings", {"count": 4, "duration": 7200, "on": ["n1"]})
    job = submit(lab, "--on", "n1", host=lab.n1, cwd="~/proj")
    lab.n1.sh("root", "umount /home/ann/proj")
    lab.api("bob", f"bookings/{blocker['id']}/release", {})

    def is_held_back():
        found = lab.api("ann", f"jobs/{job}")
        assert not found["ended_at"]
        return "mount may be missing" in (found["reason"] or "")

    eventually(is_held_back, 60)
    other = submit(lab, "--on", "n1", "--cwd", "~/proj")
    assert outcome(lab, other) == "OLD"
    lab.n1.sh("root", mount)
    assert outcome(lab, job) == "NEW"


def test_an_admin_is_told_of_a_members_results_until_they_are_fetched(lab):
    lab.laptop.write("ann", "proj/train.sh", '[ "$HIVE_JOB" = 2 ] || echo 0.93 >accuracy')
    lab.serve()
    for _ in range(2):
        outcome(lab, submit(lab, "--on", "n1", cwd="~/proj"))
    claims = (
        "from hive.core import claims_on, load_inventory\n"
        "print(*(f'{c.holder} {c.what} {c.node}' for c in claims_on(list(load_inventory()))))"
    )

    def claimed():
        return lab.laptop.start("adm", sys.executable, "-c", claims).wait().stdout.strip()

    lab.hive("adm", "reserve", "jobs")
    eventually(lambda: claimed() == "ann job:1 n1")
    lab.hive("ann", "reserve", "get", 1)
    assert (lab.laptop.sh("ann", "cat job-1/accuracy"), claimed()) == ("0.93\n", "")
