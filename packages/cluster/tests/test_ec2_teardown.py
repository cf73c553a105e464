"""Teardown and rollback lose track of no paid resource, and touch no other cluster's."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress

import pytest

from hive.cluster import Cluster, list_clusters
from hive.cluster.providers.ec2.provider import Ec2Provider
from hive.core import HiveError, InputError, RefusedError
from hive_testing import needs
from hive_testing.ec2 import killable_up

pytestmark = pytest.mark.usefixtures("without_ssh")


@pytest.mark.slow
def test_down_of_train_never_touches_train_2(ec2, train):
    others = train(name="train-2", nodes=2, instance_type="p4d.24xlarge").nodes
    other_resources = sorted(ec2.leftovers())
    ec2.lag, ec2.page_size = 2, 1

    train(nodes=2, instance_type="p4d.24xlarge").down()

    assert sorted(ec2.leftovers()) == other_resources
    assert [(listed.name, listed.refresh()) for listed in list_clusters()] == [("train-2", others)]


@pytest.mark.slow
def test_down_takes_nodes_in_any_state_and_a_volume_that_outlived_its_node(ec2, train):
    cluster = train(nodes=3)
    region = ec2.in_region()
    region.end(cluster.nodes[0].id)
    region.stop_instances({"InstanceIds": [cluster.nodes[1].id]})
    tagged = [{"ResourceType": "volume", "Tags": [{"Key": "hive:cluster", "Value": "train"}]}]
    region.moto.create_volume(AvailabilityZone="us-east-1a", Size=1, TagSpecifications=tagged)
    ec2.transition_calls = 3
    ec2.fail("ec2:DeleteSecurityGroup", "DependencyViolation", times=3)

    assert len(cluster.down()) == 3
    assert (ec2.leftovers(), list_clusters()) == ([], [])


@pytest.mark.slow
def test_what_cannot_be_removed_is_named_and_stays_listed(ec2, train):
    cluster = train(nodes=3)
    protected = cluster.nodes[1].id
    ec2.in_region().protected.add(protected)

    with pytest.raises(HiveError, match=f"not all gone: {protected} .*termination protection"):
        cluster.down()

    assert list(ec2.instances()) == [protected]
    assert [listed.name for listed in list_clusters()] == ["train"]
    ec2.in_region().protected.clear()
    cluster.down()
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_down_names_a_resource_type_it_may_not_list_and_removes_the_rest(ec2, train):
    cluster = train(nodes=2)
    ec2.fail("ec2:DescribeVolumes", "UnauthorizedOperation")

    with pytest.raises(HiveError, match="its volumes may be left"):
        cluster.down()

    assert ec2.leftovers() == []


@pytest.mark.slow
def test_a_rollback_that_fails_says_so_and_keeps_the_cluster_listed(ec2, train):
    ec2.fail("ec2:CreateTags", "RequestExpired")
    ec2.fail("ec2:TerminateInstances", "RequestExpired")

    with pytest.raises(HiveError, match=r"CreateTags.*rollback failed too.*\nIt may cost money"):
        train()

    assert [node.id for node in Cluster.named("train").nodes] == list(ec2.instances())


def test_a_cluster_is_removed_where_it_was_launched_whatever_the_defaults_are_now(
    ec2, train, monkeypatch
):
    train()
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    with pytest.raises(InputError, match=r"already a cluster train.*us-east-1"):
        train(region="us-west-2")

    launched_in, ec2.account = ec2.account, "999999999999"
    with pytest.raises(RefusedError, match=f"is in the AWS account {launched_in}"):
        Cluster.from_dict(ec2.values()).down()

    ec2.account = launched_in
    Cluster.from_dict(ec2.values()).down()
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_another_machine_finds_a_cluster_and_its_cost_by_the_tags(
    ec2, train, monkeypatch, tmp_path
):
    launched = train(nodes=2, ssh_from="192.0.2.0/24", max_lifetime="90m")
    nodes = [(node.id, node.address, node.host_key, node.expires_at) for node in launched.nodes]
    for instance in ec2.instances().values():
        instance.started_at -= launched.spec.max_lifetime
    monkeypatch.setenv("HIVE_HOME", str(tmp_path / "other"))

    [discovered] = list_clusters()

    assert [(n.id, n.address, n.host_key, n.expires_at) for n in discovered.refresh()] == nodes
    assert discovered.spec == launched.spec.model_copy(update={"user": None})
    assert discovered.status().cost == pytest.approx(3.0, abs=0.1)


@pytest.mark.slow
def test_a_cluster_of_a_newer_hive_is_left_alone(ec2, train):
    cluster = train()
    newer = [{"Key": "hive:version", "Value": "2"}]
    ec2.in_region().moto.create_tags(Resources=[cluster.nodes[0].id], Tags=newer)

    with pytest.raises(HiveError, match="newer version of hive"):
        cluster.down()

    assert len(ec2.instances()) == 1


@pytest.mark.slow
def test_up_terminates_a_duplicate_from_a_killed_up_but_not_a_manual_copy(ec2, train, caplog):
    [node] = train().nodes
    [request] = ec2.requests("ec2:RunInstances")
    _, copy = (
        ec2.in_region().run_instances(request | {"ClientToken": token})["Instances"][0]
        for token in ("hive-other", "console")
    )

    assert train().nodes == [node]

    assert list(ec2.instances()) == [node.id, copy["InstanceId"]]
    assert copy["InstanceId"] in caplog.text


@pytest.fixture
def start_up(monkeypatch):
    """Runs `up` in a process of its own, forked from one that has done its imports."""
    # Older Pythons preload without our sys.path, and say nothing when that fails.
    monkeypatch.setenv("PYTHONPATH", str(needs.REPOSITORY / "tests"), prepend=os.pathsep)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([killable_up.__name__])
    started = []

    def start(values, home):
        variables = os.environ | {"HIVE_HOME": str(home)}
        started.append(context.Process(target=killable_up.up, args=(values, variables)))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def kill_at(ec2, moment, number, start):
    """Returns whether `up` got as far as its call of this number."""
    calls, process, ready, killed = iter(range(10**6)), None, threading.Event(), threading.Event()

    def kill(_):
        if not killed.is_set() and next(calls) == number:
            ready.wait()
            os.kill(process.pid, signal.SIGKILL)
            killed.set()
            if moment == "before":
                raise killable_up.NEVER_ARRIVED

    setattr(ec2, moment, kill)
    process = start()
    ready.set()
    process.join()
    setattr(ec2, moment, lambda _: None)
    assert process.exitcode == (-signal.SIGKILL if killed.is_set() else 0)
    return killed.is_set()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("moment", ["before", "after"])
def test_up_killed_at_each_aws_call_is_finished_by_the_next_and_removed_by_down(
    ec2, train, start_up, hive_home, moment
):
    keys = {"nodes": 2, "instance_type": "p4d.24xlarge", "zones": "us-east-1a"}
    ec2.lag, ec2.transition_calls = 1, 0
    number = 0
    while kill_at(ec2, moment, number, lambda: start_up(ec2.values(**keys), hive_home)):
        cluster = train(**keys)
        assert sorted(node.id for node in cluster.nodes) == sorted(ec2.instances()), number
        assert [node.rank for node in cluster.nodes] == [0, 1]
        assert cluster.nodes[0].address != cluster.nodes[0].peer_address
        cluster.down()
        assert ec2.leftovers() == [], number
        ec2.forget_terminated()
        number += 1

    assert number > 25


@pytest.mark.slow
@pytest.mark.parametrize(
    "action", ["CreateSecurityGroup", "CreatePlacementGroup", "AllocateAddress", "RunInstances"]
)
def test_down_right_after_a_kill_waits_for_resources_that_are_not_visible_yet(
    ec2, start_up, hive_home, action
):
    values = ec2.values(nodes=2, instance_type="p4d.24xlarge")

    def slow_to_show(call):
        ec2.lag = 8 if call.action == f"ec2:{action}" else 0

    def kill(call):
        if call.action == f"ec2:{action}":
            process.kill()

    ec2.before, ec2.after = slow_to_show, kill
    process = start_up(values, hive_home)
    process.join()
    assert ec2.leftovers()

    Cluster.named("train").down()

    assert ec2.leftovers() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("zones", "grouped", "launches"),
    [
        (("us-east-1a", "us-east-1a"), True, 1),
        (("us-east-1a", "us-east-1b"), True, 1),
        (("us-east-1a", "us-east-1b"), False, 2),
    ],
)
def test_two_ups_at_once_on_two_machines_make_one_cluster(
    ec2, start_up, tmp_path, zones, grouped, launches
):
    """Both launchers see an empty account before either creates a resource."""
    making = ("CreateSecurityGroup", "CreatePlacementGroup", "AllocateAddress", "RunInstances")
    meetings = {f"ec2:{action}": threading.Barrier(2) for action in making}

    def meet(call):
        if meeting := meetings.get(call.action):
            with suppress(threading.BrokenBarrierError):
                meeting.wait(20)
                meetings.pop(call.action, None)

    ec2.lag, ec2.before = 4, meet
    keys = {"nodes": 3, "instance_type": "p4d.24xlarge", "placement_group": grouped}
    orders = [list(dict.fromkeys(order)) for order in (zones, zones[::-1])]
    both = [
        start_up(ec2.values(**keys, zones=order), tmp_path / str(n))
        for n, order in enumerate(orders)
    ]
    for process in both:
        process.join()

    assert [process.exitcode for process in both] == [0, 0]
    assert len(ec2.instances()) == 3
    assert len(ec2.in_region().launched) == 3 * launches
    for number in range(2):
        cached = (tmp_path / f"{number}/cache/clusters/train.json").read_text()
        assert all(instance in cached for instance in ec2.instances())
    Cluster.named("train").down()
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_down_names_a_copy_made_by_hand_and_leaves_it_running(ec2, train):
    cluster = train()
    [request] = ec2.requests("ec2:RunInstances")
    [copy] = ec2.in_region().run_instances(request | {"ClientToken": "console"})["Instances"]

    for _ in range(2):
        with pytest.raises(HiveError, match=f"{copy['InstanceId']} has its tags, but hive did not"):
            cluster.down()
        assert list(ec2.instances()) == [copy["InstanceId"]]

    ec2.in_region().end(copy["InstanceId"])
    cluster.down()
    assert ec2.leftovers() == []


@pytest.mark.slow
def test_a_copy_is_not_taken_for_a_node_once_the_original_is_gone(ec2, train, caplog):
    [original] = train().nodes
    [request] = ec2.requests("ec2:RunInstances")
    changed = {"ClientToken": "console", "InstanceType": "g6.xlarge"}
    copy = ec2.in_region().run_instances(request | changed)["Instances"][0]["InstanceId"]
    ec2.in_region().end(original.id)
    assert [node.state for node in Cluster.named("train").refresh()] == ["lost"]

    cluster = train()

    [node] = cluster.nodes
    assert node.id not in (original.id, copy)
    assert f"{copy}: tagged as a node of train, but not one." in caplog.messages
    assert [spec.instance_type for spec in Ec2Provider.discover()] == [("g5.xlarge",)]
    cluster.stop()
    with pytest.raises(HiveError, match=f"{copy} has its tags"):
        cluster.down()
    assert (list(ec2.instances()), ec2.states()) == ([copy], ["running"])
