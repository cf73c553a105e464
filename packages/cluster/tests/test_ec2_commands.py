"""The commands, against the stand-in for AWS, with OpenSSH on each node."""

import json
import os
import signal
import threading
from pathlib import Path

import pytest

from hive.cluster import Cluster, doctor
from hive_testing.openssh import USER, make_key
from hive_testing.processes import eventually


def other_machine(tmp_path, name="other"):
    """The environment of another machine, which has the same account and SSH key."""
    return os.environ | {"HIVE_HOME": str(tmp_path / name)}


@pytest.mark.slow
def test_a_cluster_is_launched_used_stopped_and_removed_from_two_machines(hive, ec2, tmp_path):
    make_key(Path.home() / ".ssh" / "id_ed25519")
    ec2.lag, ec2.page_size = 2, 1
    hive("cluster", "init", "--nodes", 2)

    result = hive("cluster", "up", "--yes", "--user", USER)
    assert result.stdout == "train is up: launched train-[0-1].\n"
    assert "train-[0-1]: pending" in result.stderr
    ranks = hive.json("cluster", "run", "-w", "@train", "--", "ls -d ~/work; ssh train-0 'echo ~'")
    homes = [ec2.machine(node.id).home for node in Cluster.named("train").nodes]
    assert [rank["stdout"] for rank in ranks] == [f"{home}/work\n{homes[0]}\n" for home in homes]

    other = {"env": other_machine(tmp_path)}
    assert "instance storage" in hive("cluster", "stop", "train", "--yes", **other).stderr
    assert ec2.states() == ["stopped", "stopped"]
    assert "$2.00 an hour" in hive("cluster", "start", "train", "--yes", **other).stderr
    assert "you stop it" in hive("cluster", "extend", "train", "--for", "none", **other).stdout
    hive("cluster", "run", "-w", "@train", "--", "test -d ~/work", **other)

    [header, row] = hive("cluster", "ls").stdout.splitlines()
    assert header.split() == [
        "NAME",
        "PROVIDER",
        "STATE",
        "NODES",
        "OWNER",
        "AGE",
        "HOURLY",
        "COST",
    ]
    assert row.split()[:6] == ["train", "ec2", "us-east-1", "running", "train-[0-1]", "ada"]
    hive("cluster", "down", "--yes")
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_two_up_commands_at_once_share_one_cluster_one_key_and_one_setup(hive, ec2, tmp_path):
    make_key(Path.home() / ".ssh" / "id_ed25519")
    ec2.spec(nodes=2, setup="sleep 1; echo once >>log")
    launching = threading.Barrier(2)
    ec2.before = lambda call: call.action == "ec2:RunInstances" and launching.wait(120)

    both = [
        hive.start("cluster", "up", "-y", "--json", env=other_machine(tmp_path, n)) for n in "ab"
    ]
    first, second = (json.loads(process.communicate()[0]) for process in both)

    assert first["nodes"] == second["nodes"]
    assert [node["id"] for node in first["nodes"]] == list(ec2.instances())
    homes = [instance.machine.home for instance in ec2.instances().values()]
    assert [(home / "log").read_text() for home in homes] == ["once\n"] * 2
    assert len({(home / ".ssh/hive/key").read_text() for home in homes}) == 1


def test_up_shows_the_plan_and_its_cost_and_creates_nothing_without_consent(hive, ec2):
    ec2.spec(nodes=2, instance_type=["g5.xlarge", "g6.xlarge"])

    unasked = hive("cluster", "up", "--max-lifetime", "2h", status=2).stderr

    assert "launch train-[0-1]" in unasked
    assert "$2.00 an hour" in unasked
    assert "worst case  $8.00" in unasked
    assert "Stopping erases the instance storage" in unasked
    assert "Pass --yes" in unasked
    assert ec2.changes == []


@pytest.mark.slow
def test_flags_alone_are_a_spec_and_a_dry_run_changes_nothing(hive, ec2):
    ec2.fail("pricing:GetProducts", "AccessDeniedException")
    flags = ["--name=a", "--provider", "ec2", "--spot", "--instance-type", "g5.xlarge"]
    flags += ["--zones", "[us-east-1b]", "--dry-run"]

    plan = hive.json("cluster", "up", *flags)

    assert (plan["launch"], plan["worst_case"], plan["lifetime_s"]) == (["a-0"], None, 8 * 3600)
    assert plan["details"]["zone"] == "us-east-1b"
    assert "worst case  unknown" in hive("cluster", "up", *flags).stdout
    assert "Did you mean 'nodes'" in hive("cluster", "up", *flags, "--nods", 2, status=2).stderr
    assert ec2.changes == []


def test_init_never_overwrites_a_file(hive):
    hive("cluster", "init", "--name", "007")
    spec = Cluster.from_file("cluster.yaml").spec

    assert "exists already" in hive("cluster", "init", status=2).stderr
    assert (spec.name, spec.disk_gb, len(spec.setup)) == ("007", 200, 1)


@pytest.mark.slow
def test_a_forgotten_cluster_is_found_in_another_region_and_removed(hive, ec2, tmp_path):
    ec2.boots = False
    ec2.region_names.append("eu-west-1")
    ec2.fail("ec2:DescribeAddresses", "UnauthorizedOperation", region="eu-west-1")
    hive("cluster", "up", ec2.spec("a.yaml", region="us-west-2"), "-y", "--no-wait")
    other = {"env": other_machine(tmp_path)}
    hive("cluster", "up", ec2.spec("b.yaml"), "-y", "--no-wait", **other)

    listing = hive("cluster", "ls", "--all-regions", "--json", **other)

    assert [(c["name"], c["region"], c["state"]) for c in json.loads(listing.stdout)] == [
        ("train", "us-east-1", "running"),
        ("train", "us-west-2", "running"),
    ]
    assert "eu-west-1 was not searched" in listing.stderr
    hive("cluster", "down", "train", "--region", "us-west-2", "-y", **other)
    assert ec2.leftovers("us-west-2") == []
    assert [c["state"] for c in hive.json("cluster", "ls", **other)] == ["running"]


@pytest.mark.slow
def test_a_colleagues_cluster_is_changed_only_with_the_flag(hive, ec2):
    ec2.boots = False
    hive("cluster", "up", ec2.spec(), "-y", "--no-wait")
    bob = {"env": os.environ | {"AWS_ACCESS_KEY_ID": "bob"}}

    assert (
        "belongs to arn:aws:iam::123456789012:user/ada"
        in hive("cluster", "down", "-y", status=3, **bob).stderr
    )
    assert len(ec2.instances()) == 1
    hive("cluster", "down", "-y", "--any-owner", **bob)
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_sigterm_in_the_middle_of_a_launch_rolls_it_back(hive, ec2):
    ec2.boots, ec2.lag = False, 3
    process = hive.start("cluster", "up", ec2.spec(nodes=2), "--yes")

    def interrupt(call):
        if ec2.instances():
            ec2.after = lambda _: None
            process.send_signal(signal.SIGTERM)
            eventually(lambda: ec2.calls[-1] is not call)

    ec2.after = interrupt

    assert process.wait() == 128 + signal.SIGTERM
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_a_detached_run_stops_the_cluster_without_boto3(hive, ec2):
    Cluster.from_dict(ec2.values(nodes=2)).up()
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}

    run = ["cluster", "run", "-w", "train-1", "--detach", "--then", "stop", "--yes", "--", "true"]
    imports = hive(*run, env=listing_imports).stderr

    assert "botocore" not in imports
    eventually(lambda: ec2.states() == ["stopped", "stopped"])


def test_the_doctor_checks_the_credentials(ec2):
    [diagnosis] = doctor.aws()
    assert (diagnosis.status, "ada" in diagnosis.message) == ("ok", True)
    ec2.fail("sts:GetCallerIdentity", "ExpiredToken", status=403)
    [diagnosis] = doctor.aws()
    assert (diagnosis.status, "aws sso login" in diagnosis.remedy) == ("warning", True)
