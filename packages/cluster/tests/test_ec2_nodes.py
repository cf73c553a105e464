"""What happens on the nodes: logins, the lifetime timer, setup, and stopping after a run."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from hive import core
from hive.cluster import Cluster
from hive.cluster.autostop import check_stop_after, stop_after
from hive.cluster.providers.ec2.lifetime import timer_command
from hive.core import HiveError, InputError, RefusedError
from hive_testing.openssh import make_key
from hive_testing.processes import eventually

MINUTE = timedelta(minutes=1)


def outputs(cluster, line):
    return [rank.stdout.decode().strip() for rank in cluster.shell().run(line)]


def detach(targets, line):
    async def start():
        async with core.Connections() as connections:
            run = await core.Run.start(connections, targets, core.Program(line), detach=True)
            return run.targets

    return core.block(start())


def test_the_timer_is_armed_at_boot_and_stops_the_node_only_at_its_deadline(ec2, train):
    [node] = train(max_lifetime="5m").nodes
    machine = ec2.machine(node.id)

    machine.tick(node.expires_at - MINUTE)
    assert ec2.states() == ["running"]
    machine.tick(node.expires_at)
    assert ec2.states() == ["stopped"]


@pytest.mark.slow
def test_the_deadline_survives_a_reboot_and_terminates_a_spot_node(ec2, train):
    [node] = train(spot=True).nodes
    machine = ec2.machine(node.id)
    machine.reboot()
    machine.uptime = 3600

    machine.tick(node.expires_at)

    assert ec2.instances() == {}


@pytest.mark.slow
def test_without_a_lifetime_a_node_runs_on(ec2, train):
    cluster = train(max_lifetime="none")

    ec2.machine(cluster.nodes[0].id).tick(datetime.now(UTC) + timedelta(days=999))

    assert (ec2.states(), cluster.nodes[0].expires_at) == (["running"], None)
    with pytest.raises(InputError, match="no deadline to move"):
        cluster.extend(by="1h")


@pytest.mark.slow
def test_a_node_that_boots_past_its_deadline_waits_for_start_and_then_stops_again(ec2, train):
    [node] = train().nodes
    machine = ec2.machine(node.id)
    machine.tick(node.expires_at)
    Cluster.named("train").stop()
    ec2.in_region().start_instances({"InstanceIds": [node.id]})

    machine.tick(node.expires_at + MINUTE)
    assert ec2.states() == ["running"]
    machine.uptime = 15 * 60
    machine.tick(node.expires_at + 15 * MINUTE)
    assert ec2.states() == ["stopped"]


@pytest.mark.slow
def test_extend_and_start_move_the_deadline_on_the_nodes_and_in_the_tags(ec2, train, monkeypatch):
    cluster = train(nodes=2, max_lifetime="1h")
    first = cluster.nodes[0].expires_at

    def deadlines():
        nodes = cluster.refresh()
        on_nodes = [datetime.fromtimestamp(ec2.machine(n.id).deadline, UTC) for n in nodes]
        return {*on_nodes, *(node.expires_at for node in nodes)}

    announced = []
    monkeypatch.setattr(core, "announce_nodes", lambda added, **_: announced.extend(added))
    assert cluster.extend(by="2h") == first + timedelta(hours=2)
    assert [node.expires_at for node in announced] == [first + timedelta(hours=2)] * 2
    assert deadlines() == {first + timedelta(hours=2)}

    cluster.extend(lifetime="1m")
    cluster.stop()
    ec2.fail("ec2:StartInstances", "InsufficientInstanceCapacity", status=500, times=2)
    assert len(cluster.start()) == 2
    [renewed] = deadlines()
    assert first <= renewed < first + 10 * MINUTE

    cluster.extend(lifetime="1m")
    cluster.stop()
    assert len(cluster.up(wait=False).start) == 2
    assert min(deadlines()) >= renewed


@pytest.mark.slow
def test_start_and_its_quote_keep_the_lifetime_that_a_flag_gave(ec2, hive):
    ec2.spec(max_lifetime="none")
    hive("cluster", "up", "--yes", "--no-wait", "--max-lifetime", "2h")
    Cluster.named("train").stop()

    assert "2h, and then it stops itself" in hive("cluster", "start", "--yes").stderr

    [node] = Cluster.named("train").refresh()
    assert 110 * MINUTE < node.expires_at - datetime.now(UTC) <= 120 * MINUTE
    assert ec2.machine(node.id).deadline == node.expires_at.timestamp()


@pytest.mark.slow
def test_an_up_that_starts_nodes_gives_them_its_own_lifetime(ec2, train):
    train(max_lifetime="1h").stop()
    assert Cluster.from_dict(ec2.values(max_lifetime="5h")).quote().lifetime == 300 * MINUTE

    [node] = train(max_lifetime="5h").nodes

    assert node.expires_at - datetime.now(UTC) > 290 * MINUTE


@pytest.mark.slow
@pytest.mark.parametrize("lifetime", ["3d", "none"])
def test_up_keeps_the_deadline_of_a_node_and_corrects_its_tag(ec2, train, lifetime):
    cluster = train()
    machine = ec2.machine(cluster.nodes[0].id)
    before = machine.deadline
    ec2.fail("ec2:CreateTags", "RequestExpired", times=1)
    with pytest.raises(HiveError, match="CreateTags"):
        cluster.extend(lifetime=lifetime)
    extended = machine.deadline

    cluster.up()

    tagged = cluster.nodes[0].expires_at
    assert before != extended == machine.deadline == (tagged and tagged.timestamp())


@pytest.mark.slow
def test_a_node_that_misses_an_extension_is_named_and_its_tag_stays_true(ec2, train):
    cluster = train(nodes=2)
    before = cluster.nodes[1].expires_at
    ec2.machine(cluster.nodes[1].id).install("sudo", "echo a password is required >&2; exit 1")

    with pytest.raises(HiveError, match=r"cannot be set on train-1\. .*password"):
        cluster.extend(by="1h")

    assert [node.expires_at for node in cluster.nodes] == [before + 60 * MINUTE, before]


@pytest.mark.slow
def test_a_node_on_which_the_timer_does_not_work_is_rolled_back(ec2):
    def break_systemd(_):
        for instance in ec2.instances().values():
            instance.machine.install("systemctl", "echo not found >&2; exit 127")

    ec2.after = break_systemd

    with pytest.raises(HiveError, match="timer cannot be set"):
        Cluster.from_dict(ec2.values()).up()

    assert ec2.leftovers() == []


@pytest.mark.slow
def test_nodes_behind_rank_0_log_in_to_each_other_also_after_it_is_replaced(ec2):
    cluster = Cluster.from_dict(ec2.values(nodes=2, instance_type="p4d.24xlarge"))
    with cluster:
        ec2.in_region().end(cluster.nodes[0].id)
        cluster.up()

        head, worker = cluster.nodes
        homes = " ".join(str(ec2.machine(node.id).home) for node in cluster.nodes)
        line = f"echo $(ssh {head.name} 'echo ~') $(ssh {worker.peer_address} 'echo ~')"
        assert outputs(cluster, line) == [homes, homes]
        assert outputs(cluster, "grep -c hive-cluster ~/.ssh/authorized_keys") == ["1", "1"]

    assert ec2.leftovers() == []


@pytest.mark.slow
def test_a_private_subnet_is_reached_through_the_jump_host(ec2, openssh, hive_home):
    bastion = openssh()
    key = make_key(Path("my key"))
    key.with_suffix(".pub").unlink()
    (hive_home / "hive.toml").write_text(f'[ssh]\nkey = "{key.absolute()}"\n{bastion.config()}')

    with Cluster.from_dict(ec2.values(vpc=ec2.in_region().vpc, jump="box")) as cluster:
        [instance] = ec2.instances().values()
        assert outputs(cluster, "echo in") == ["in"]

    assert bastion.logins
    assert instance.interfaces[0]["SubnetId"] == ec2.in_region().private_subnet
    assert instance.interfaces[0]["AssociatePublicIpAddress"] is False
    [*_, rule] = ec2.requests("ec2:AuthorizeSecurityGroupIngress")
    assert rule["IpPermissions"][0]["IpRanges"][0]["CidrIp"].endswith(".0.0/17")


@pytest.mark.slow
def test_a_failed_setup_rolls_the_launch_back_and_keeps_its_output(ec2, hive_home):
    cluster = Cluster.from_dict(ec2.values(setup=["echo first", "ls missing", "echo never"]))

    with pytest.raises(HiveError, match=r"setup failed on train-0\. Status 2: ls: .*missing"):
        cluster.up()

    assert ec2.leftovers() == []
    assert (hive_home / "cache/setup/train-0.log").read_text().startswith("first\nls")


@pytest.mark.slow
def test_the_whole_cluster_stops_when_the_last_rank_has_ended_and_no_sooner(ec2):
    cluster = Cluster.from_dict(ec2.values(nodes=3))
    cluster.up()
    targets = core.select("train-[0-1]")
    late = ec2.machine(cluster.nodes[1].id)

    assert "train-2 too" in check_stop_after(targets)[-1]
    stop_after(detach(targets, "[ $HIVE_RANK = 0 ] || until [ -e ~/go ]; do sleep 0.1; done"))

    logins = (late.root / "sshd.log").read_text().count("Accepted")
    eventually(lambda: (late.root / "sshd.log").read_text().count("Accepted") > logins + 5)
    assert ec2.states() == ["running"] * 3
    (late.home / "go").touch()
    eventually(lambda: ec2.states() == ["stopped"] * 3)


@pytest.mark.slow
def test_a_node_that_is_gone_for_good_does_not_keep_the_others_running(ec2):
    cluster = Cluster.from_dict(ec2.values(nodes=2))
    cluster.up()
    hurried_clock = "echo >>~/ticks; echo $(($(wc -l <~/ticks) * 30))"
    ec2.machine(cluster.nodes[0].id).install("date", hurried_clock)
    stop_after(detach(core.select("train-1"), "sleep 600"))

    ec2.in_region().end(cluster.nodes[1].id)

    eventually(lambda: ec2.states() == ["stopped"])


@pytest.mark.slow
def test_autostop_is_refused_where_it_would_lose_files_or_not_work(ec2):
    cluster = Cluster.from_dict(ec2.values(nodes=2, spot=True))
    cluster.up()
    targets = core.select("@train")

    with pytest.raises(RefusedError, match="terminated with all its files"):
        check_stop_after(targets)
    assert "terminated" in check_stop_after(targets, terminate_spot=True)[0]

    ec2.machine(cluster.nodes[1].id).install("sudo", "exit 1")
    with pytest.raises(HiveError, match="could not stop itself"):
        check_stop_after(targets, terminate_spot=True)


def test_several_clients_can_set_a_timer_at_once(tmp_path):
    (tmp_path / "systemctl").symlink_to("/bin/true")
    variables = {"HIVE_ROOT": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    deadline = datetime(2030, 1, 1, tzinfo=UTC)

    setters = [subprocess.Popen(timer_command(deadline), env=variables) for _ in range(30)]

    assert {setter.wait() for setter in setters} == {0}
    assert int((tmp_path / "var/lib/hive/deadline").read_text()) == deadline.timestamp()
