"""ec2-cluster's scripts and its ec3 command, against the stand-in for EC2 and real OpenSSH."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hive.cluster.compat as ec3
from hive.core import HiveError, InputError, RefusedError, TimedOutError
from hive_testing.processes import eventually

pytestmark = pytest.mark.slow

JOB = """
import pathlib, time
while not pathlib.Path.home().joinpath("go").exists():
    time.sleep(0.05)
print("complete")
"""
LAUNCH = """
import hive.cluster.compat as ec3

cluster = ec3.infra.ConfigCluster("cluster.yaml")
cluster.launch(verbose=True)
shell = cluster.get_shell()
shell.copy_from_local_to_all("job.py", "job.py")
shell.run_on_all("python job.py > job.log 2>&1 &")
"""


@pytest.fixture
def cluster(ec2):
    """A cluster that ec2-cluster itself launched."""
    ec2.launch_as_ec2_cluster()
    return ec3.infra.ConfigCluster(ec2.legacy_spec())


@pytest.fixture
def homes(ec2):
    return lambda cluster: [ec2.machine(instance_id).home for instance_id in cluster.instance_ids]


def command(*arguments, status=0):
    line = [Path(sys.executable).with_name("ec3"), *arguments]
    done = subprocess.run(line, capture_output=True, text=True, timeout=150, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_a_with_block_launches_runs_and_leaves_nothing(ec2, homes, capsys):
    with ec3.infra.ConfigCluster(ec2.legacy_spec(placement_group=True)) as cluster:
        expected = [f"{home}\n" for home in homes(cluster)]
        results = cluster.get_shell().run_on_all("pwd")
    assert [result.stdout for result in results] == expected
    assert expected[1] in capsys.readouterr().out
    assert ec2.leftovers() == ["office"]


def test_a_background_job_outlives_its_script_and_another_machine_collects_it(
    ec2, homes, monkeypatch, tmp_path
):
    ec2.legacy_spec()
    Path("job.py").write_text(JOB)
    subprocess.run([sys.executable, "-c", LAUNCH], check=True)
    monkeypatch.setenv("HIVE_HOME", str(tmp_path / "another"))
    cluster = ec3.infra.ConfigCluster("cluster.yaml")
    shell = cluster.get_shell()

    def last_lines():
        return [result.stdout for result in shell.run_on_all("tail -n 1 job.log", hide=True)]

    assert last_lines() == ["", ""]
    shell.run_on_all("touch go")
    eventually(lambda: last_lines() == ["complete\n"] * 2)
    shell.copy_from_all_to_local("job.log", "./results/")
    assert [Path(f"results/{n}/ip.txt").read_text() for n in (0, 1)] == cluster.public_ips
    assert Path("results/1/job.log").read_text() == "complete\n"
    cluster.terminate(verbose=True)
    cluster.wait_for_all_nodes_to_be_terminated()
    assert ec2.leftovers() == ["office"]


def test_a_with_block_never_takes_over_a_cluster_that_exists(ec2, cluster):
    with pytest.raises(RefusedError, match="already exists"), cluster:
        pass
    assert ec2.states() == ["running"] * 2


def test_commands_fail_warn_hide_and_time_out_as_with_fabric(cluster, capsys):
    shell = cluster.get_shell()
    line = 'printf "$WORD\\377"; echo bad >&2; exit 3'
    with pytest.raises(ec3.control.CommandError, match=r"status 3 .*: bad"):
        shell.run_on_all(line, hide=True)
    result = shell.run_on_master(line, warn=True, hide="stderr", env={"WORD": "a b"})
    assert (result.exited, result.failed, result.connection.host) == (3, True, shell.master_ip)
    assert capsys.readouterr() == (result.stdout, "") == ("a b\N{REPLACEMENT CHARACTER}", "")
    with pytest.raises(TimedOutError):
        shell.run_on_master("sleep 100", timeout=0.2)


def test_copies_work_through_the_master_as_a_bastion(cluster, homes):
    shell = cluster.get_shell("~/.ssh/lab.pem", use_bastion=True)
    assert shell.all_ips == [cluster.public_ips[0], cluster.private_ips[1]]
    Path("data").write_text("all")
    shell.copy_from_local_to_all("data", "data")
    Path("data").write_text("master")
    shell.copy_from_local_to_master("data", "data")
    assert [(home / "data").read_text() for home in homes(cluster)] == ["master", "all"]
    shell.copy_from_master_to_local("data", "back")
    shell.copy_from_all_to_local("dat*", "out")
    assert (Path("back").read_text(), Path("out/1/data").read_text()) == ("master", "all")


def test_a_shell_is_made_from_addresses_and_a_key(cluster, homes):
    master, worker = cluster.private_ips
    user = cluster.config.username
    shell = ec3.control.ClusterShell(user, master, worker, "~/.ssh/lab.pem")
    assert [Path(result.stdout.strip()) for result in shell.run_on_all("pwd")] == homes(cluster)
    with pytest.raises(InputError, match="no SSH key"):
        ec3.control.ClusterShell(user, master, [], "none.pem")


def test_a_cluster_that_lost_a_node_says_so_and_is_still_removed(ec2, cluster):
    first, _ = cluster.instance_ids
    ec2.in_region().terminate_instances({"InstanceIds": [first]})
    with pytest.raises(HiveError, match="cluster1-0: stopped or gone"):
        cluster.get_shell()
    cluster.terminate()
    assert ec2.leftovers() == ["office"]


def test_other_args_override_the_file(ec2):
    cluster = ec3.infra.ConfigCluster(ec2.legacy_spec(dataset="coco"), {"node_count": 4})
    assert cluster.cluster_name == "resnet-4node-cluster1"
    assert (cluster.config.volume_gbs, cluster.config["dataset"]) == (200, "coco")
    assert not cluster.any_node_is_running_or_pending()


def test_ec3_creates_describes_sets_up_and_deletes(ec2, homes):
    file = [ec2.legacy_spec(placement_group=True), "--node_count", "3"]
    command("create", *file, "--placement_group", "False", "--horovod", "--slots", "4")
    assert not any(name.startswith("placement:") for name in ec2.leftovers())
    cluster = ec3.infra.ConfigCluster("cluster.yaml", {"node_count": 3})
    assert ast.literal_eval(command("describe", *file).stdout) == cluster.ips
    login = command("ssh-cmd", *file, "--ssh_to_private_ip").stdout
    assert login == f"ssh -A {cluster.config.username}@{cluster.private_ips[0]}\n"
    hostfile = (homes(cluster)[0] / "hostfile").read_text()
    assert hostfile == "".join(f"{address} slots=4\n" for address in cluster.private_ips)
    hop = cluster.get_shell().run_on_master(f"ssh {cluster.private_ips[2]} 'echo $HOME'")
    assert hop.stdout == f"{homes(cluster)[2]}\n"
    command("delete", *file)
    assert ec2.leftovers() == ["office"]
    assert command("describe", *file).stdout == "Cluster does not exist\n"
    assert "does not exist" in command("delete", *file, status=1).stderr


def test_ec3_replaces_a_cluster_only_when_asked(ec2, cluster):
    before = set(cluster.instance_ids)
    assert "already exists" in command("create", "cluster.yaml", status=3).stderr
    command("create", "cluster.yaml", "--clean_create", "--ssh_key", "none", status=2)
    command("create", "cluster.yaml", "--clean_create", "--volume_gbs", "many", status=2)
    assert set(ec2.instances()) == before
    command("create", "cluster.yaml", "--clean_create")
    assert len(set(ec2.instances()) - before) == len(ec2.instances()) == 2
    command("setup-horovod", "cluster.yaml", "--ssh_key", "lab")


def test_ec3_has_help():
    assert "setup-horovod" in command("help").stdout
