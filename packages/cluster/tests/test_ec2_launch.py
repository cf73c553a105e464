"""The requests that `up` sends to EC2, and how it handles each answer."""

import base64
import re
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from hive.cluster import Cluster, list_clusters
from hive.cluster.providers import ec2 as provider
from hive.core import HiveError, InputError, RefusedError
from hive_testing.ec2.fixture import documented_actions
from hive_testing.openssh import make_key

RUN = "ec2:RunInstances"
pytestmark = pytest.mark.usefixtures("without_ssh")


def tags_of(request, kind="instance"):
    [tags] = [e["Tags"] for e in request["TagSpecifications"] if e["ResourceType"] == kind]
    return {tag["Key"]: tag["Value"] for tag in tags}


def launch_attempts(ec2):
    """The type, the zone's letter and the market of each launch request."""
    subnets = ec2.in_region().subnets
    return [
        (
            request["InstanceType"],
            subnets[request["NetworkInterfaces"][0]["SubnetId"]]["AvailabilityZone"][-1],
            request.get("InstanceMarketOptions", {}).get("MarketType"),
        )
        for request in ec2.requests(RUN)
    ]


def ssh_rules(ec2):
    named = [{"Name": "group-name", "Values": ["hive-train"]}]
    [group] = ec2.in_region().moto.describe_security_groups(Filters=named)["SecurityGroups"]
    return sorted(
        ip_range["CidrIp"] for rule in group["IpPermissions"] for ip_range in rule["IpRanges"]
    )


def test_four_keys_are_a_whole_spec_with_safe_defaults(ec2):
    public_key = make_key(Path.home() / ".ssh" / "id_ed25519").with_suffix(".pub").read_text()
    spec = {"name": "train", "provider": "ec2", "nodes": 2, "instance_type": "g5.xlarge"}
    cluster = Cluster.from_dict(spec)

    cluster.up(wait=False)

    [request] = ec2.requests(RUN)
    disk = {"VolumeSize": 100, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    assert request["BlockDeviceMappings"] == [{"DeviceName": "/dev/sda1", "Ebs": disk}]
    assert (request["MinCount"], request["MaxCount"]) == (2, 2)
    assert request["MetadataOptions"]["HttpTokens"] == "required"
    assert request["Placement"] == {"GroupName": "hive-train"}
    assert public_key.split()[1] in base64.b64decode(request["UserData"]).decode()
    for kind in ("instance", "volume", "network-interface"):
        assert tags_of(request, kind)["hive:cluster"] == "train"
    assert ssh_rules(ec2) == ["203.0.113.7/32"]
    assert (cluster.spec.region, cluster.spec.account) == ("us-east-1", ec2.account)
    for node in cluster.nodes:
        assert (node.user, node.hourly_price, node.state) == ("ubuntu", 1.0, "running")
        assert timedelta(hours=7) < node.expires_at - datetime.now(UTC) <= timedelta(hours=8)


def test_a_second_up_changes_nothing(ec2, train):
    nodes = train(nodes=2).nodes
    ec2.calls.clear()

    assert train(nodes=2).nodes == nodes
    assert ec2.changes == []


def test_a_lost_node_is_replaced_and_new_ones_join_beside_their_siblings(ec2, train):
    types = ["g5.xlarge", "g6.xlarge"]
    ec2.no_capacity = {"g5.xlarge", "us-east-1a"}
    lost, kept = train(nodes=2, instance_type=types).nodes
    ec2.no_capacity = set()
    ec2.in_region().end(lost.id)

    nodes = train(nodes=4, instance_type=types, max_lifetime="3d").nodes

    assert [node.rank for node in nodes] == [0, 1, 2, 3]
    assert nodes[1] == kept
    assert lost.id not in ec2.instances()
    assert launch_attempts(ec2)[-1] == ("g6.xlarge", "b", None)
    assert {node.expires_at for node in nodes} == {kept.expires_at}
    assert len(ec2.instances()) == 4


@pytest.mark.slow
def test_a_node_is_replaced_even_if_ec2_remembers_only_its_client_token(ec2, train):
    [node] = train().nodes
    ec2.in_region().end(node.id)
    ec2.in_region().forgotten.add(node.id)

    assert [node.id for node in train().nodes] == list(ec2.instances())
    assert len(ec2.requests(RUN)) == 3


@pytest.mark.slow
def test_shrinking_needs_consent_and_the_type_cannot_change(ec2, train):
    first, second = train(nodes=2).nodes

    with pytest.raises(RefusedError, match="would remove train-1"):
        train(nodes=1)
    with pytest.raises(InputError, match=r"up on g5\.xlarge"):
        train(nodes=2, instance_type="g6.xlarge")
    Cluster.from_dict(ec2.values()).up(wait=False, removing=[second])

    assert list(ec2.instances()) == [first.id]


def test_lack_of_capacity_falls_through_markets_types_and_zones_in_order(ec2, train):
    ec2.no_capacity = {"spot", "g5.xlarge", "us-east-1b"}

    cluster = train(
        instance_type="g5.xlarge,g6.xlarge", zones="us-east-1b,us-east-1a", spot="prefer"
    )

    assert launch_attempts(ec2) == [
        (kind, zone, market)
        for market in ("spot", None)
        for kind in ("g5.xlarge", "g6.xlarge")
        for zone in "ba"
    ]
    assert cluster.nodes[0].hourly_price == 2.0


@pytest.mark.slow
def test_lack_of_capacity_is_retried_until_the_timeout_and_leaves_nothing(ec2, train):
    ec2.no_capacity = {"on-demand"}
    with pytest.raises(RefusedError, match="no capacity for train within 1ms"):
        train(nodes=2, timeout="1ms")
    assert (ec2.leftovers(), list_clusters()) == ([], [])

    ec2.no_capacity = set()
    ec2.fail(RUN, "InsufficientInstanceCapacity", status=500, times=5)
    assert len(train(nodes=2, timeout="none").nodes) == len(ec2.instances()) == 2


@pytest.mark.slow
def test_if_one_node_dies_while_pending_all_move_to_the_next_zone(ec2, train):
    ec2.startup_failures, ec2.transition_calls = ["Server.InsufficientInstanceCapacity"], 8

    train(nodes=3)

    assert [instance.zone for instance in ec2.instances().values()] == ["us-east-1b"] * 3
    assert len(ec2.requests(RUN)) == 2


@pytest.mark.slow
def test_a_placement_group_is_waited_for_while_nodes_end_in_another_zone(ec2, train):
    old = train(nodes=2, zones="us-east-1b").nodes
    ec2.transition_calls = 40
    for node in old:
        ec2.in_region().end(node.id)
    ec2.transition_calls = 1

    train(nodes=2)

    assert [zone for _, zone, _ in launch_attempts(ec2)] == ["b", "a", "a"]
    assert len(ec2.instances()) == 2


@pytest.mark.slow
def test_a_placement_group_that_stays_in_use_elsewhere_is_given_up_on(ec2, train):
    ec2.fail(RUN, "InvalidPlacementGroup.InUse")

    with pytest.raises(RefusedError, match="hive-train is in use outside us-east-1a"):
        train(nodes=2, timeout="none")

    assert ec2.leftovers() == []


@pytest.mark.slow
def test_a_retried_launch_yields_to_a_concurrent_up_with_another_token(ec2, train, caplog):
    ec2.no_capacity, ec2.transition_calls = {"g5.xlarge"}, 0
    rivals = []

    def come_first(call):
        if call.action == RUN and call.request["InstanceType"] == "g6.xlarge":
            ec2.lag = 1
            answer = ec2.in_region().run_instances(call.request | {"ClientToken": "hive-rival"})
            rivals.append(answer["Instances"][0]["InstanceId"])
            ec2.instances()[rivals[0]].created_at -= timedelta(seconds=1)
            ec2.lag = 0

    ec2.before = come_first
    train(instance_type="g5.xlarge,g6.xlarge", zones="us-east-1a")

    assert list(ec2.instances()) == rivals
    assert "already filled" not in caplog.text


@pytest.mark.slow
def test_a_node_that_dies_of_a_quota_stops_the_launch(ec2, train):
    ec2.startup_failures = ["Client.VolumeLimitExceeded"]

    with pytest.raises(HiveError, match="Service Quotas"):
        train(nodes=2)

    assert (len(ec2.requests(RUN)), ec2.leftovers()) == (1, [])


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("VcpuLimitExceeded", "Service Quotas"),
        pytest.param("UnauthorizedOperation", "allow ec2:RunInstances", marks=pytest.mark.slow),
        pytest.param("InvalidKeyPair.NotFound", "Correct the spec", marks=pytest.mark.slow),
    ],
)
def test_any_other_refusal_stops_at_once_with_its_remedy_and_leaves_nothing(
    ec2, train, code, remedy
):
    ec2.lag = 4
    ec2.fail(RUN, code)

    with pytest.raises(HiveError, match=remedy):
        train(nodes=2, instance_type="p4d.24xlarge,p5.48xlarge")

    assert (len(ec2.requests(RUN)), ec2.leftovers()) == (1, [])


def test_a_request_that_no_zone_supports_fails_without_retries(ec2, train):
    ec2.fail(RUN, "Unsupported")

    with pytest.raises(HiveError, match="Correct the spec"):
        train(timeout="none")

    assert len(ec2.requests(RUN)) == 2


@pytest.mark.slow
def test_throttling_and_a_lost_answer_are_retried_without_launching_twice(ec2, train):
    ec2.fail("ec2:DescribeSubnets", "RequestLimitExceeded", status=503, times=1)
    ec2.fail(RUN, "RequestLimitExceeded", status=503, times=1)
    ec2.fail(RUN, "InternalError", status=500, times=1, after=True)

    assert len(train(nodes=2).nodes) == len(ec2.instances()) == 2
    assert len(ec2.requests(RUN)) == 3


@pytest.mark.slow
def test_a_failed_growth_removes_only_the_new_nodes(ec2, train):
    before = train(nodes=2).nodes, sorted(ec2.leftovers())
    ec2.fail("ec2:CreateTags", "UnauthorizedOperation")

    with pytest.raises(HiveError, match="ec2:CreateTags"):
        train(nodes=4)

    assert (Cluster.named("train").nodes, sorted(ec2.leftovers())) == before


def test_a_type_with_many_cards_gets_efa_on_each_and_is_reached_through_rank_0(ec2, train):
    head, worker = train(nodes=2, instance_type="p5.48xlarge").nodes

    cards = ec2.requests(RUN)[0]["NetworkInterfaces"]
    assert [(c["NetworkCardIndex"], c["DeviceIndex"], c["InterfaceType"]) for c in cards] == [
        (n, min(n, 1), "efa-only" if n % 4 else "efa") for n in range(32)
    ]
    assert all(card["DeleteOnTermination"] for card in cards)
    assert ec2.requests("ec2:AuthorizeSecurityGroupEgress")
    assert (head.jump, worker.jump, worker.address) == (None, "train-0", worker.peer_address)
    assert head.address != head.peer_address

    ec2.in_region().end(head.id)
    assert train(nodes=2, instance_type="p5.48xlarge").nodes[0].address == head.address
    assert len(ec2.requests("ec2:AllocateAddress")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"instance_type": "p5.48xlarge"}, {"nodes": 2, "instance_type": "t3.micro"}]
)
def test_one_node_or_a_burstable_type_gets_no_placement_group_and_no_efa(ec2, train, keys):
    train(**keys)

    [request] = ec2.requests(RUN)
    assert "Placement" not in request
    assert [card.get("InterfaceType") for card in request["NetworkInterfaces"]] == [None]


def test_the_optional_keys_reach_the_request(ec2, train):
    disk = {"disk_gb": 500, "disk_type": "io2", "disk_iops": 5000}
    friend = "ssh-ed25519 AAAAC3Nza bob's key"

    cluster = train(
        spot=True, instance_profile="s3", tags={"team": "a&b"}, authorized_keys=[friend], **disk
    )

    [request] = ec2.requests(RUN)
    assert request["IamInstanceProfile"] == {"Name": "s3"}
    assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert request["BlockDeviceMappings"][0]["Ebs"]["Iops"] == 5000
    assert tags_of(request, "spot-instances-request")["team"] == "a&b"
    assert friend in base64.b64decode(request["UserData"]).decode()
    with pytest.raises(RefusedError, match="spot instance cannot be stopped"):
        cluster.stop()


def test_a_capacity_block_is_waited_for_and_bounds_the_lifetime(ec2, train):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=3)
    block = ec2.in_region().reservations["cr-1"] = {
        "CapacityReservationId": "cr-1",
        "ReservationType": "capacity-block",
        "InstanceType": "p5.48xlarge",
        "AvailabilityZone": "us-east-1b",
        "State": "scheduled",
        "StartDate": end - timedelta(hours=2),
        "EndDate": end,
    }

    def begin_in_a_while(_):
        if len(ec2.requests("ec2:DescribeCapacityReservations")) == 3:
            assert ec2.changes == []
            block["State"] = "active"
            ec2.after = lambda _: None

    ec2.after = begin_in_a_while
    cluster = train(
        nodes=2, instance_type="p5.48xlarge", capacity_reservation="cr-1", timeout="1ms"
    )

    assert launch_attempts(ec2) == [("p5.48xlarge", "b", "capacity-block")]
    assert "Placement" not in ec2.requests(RUN)[0]
    assert cluster.nodes[0].expires_at == end - timedelta(minutes=30)


@pytest.mark.slow
def test_ssh_follows_this_machines_address_or_else_exactly_the_spec(ec2, train):
    train()
    ec2.my_address = "203.0.113.8"
    train()
    assert ssh_rules(ec2) == ["203.0.113.8/32"]

    train(ssh_from="198.51.100.0/24, 192.0.2.1")
    assert ssh_rules(ec2) == ["192.0.2.1/32", "198.51.100.0/24"]
    train(ssh_from="192.0.2.1")
    assert ssh_rules(ec2) == ["192.0.2.1/32"]


@pytest.mark.slow
def test_an_address_stays_open_until_the_last_machine_behind_it_has_moved(ec2, train, monkeypatch):
    office, home = "203.0.113.7", "203.0.113.8"

    def rules_after_up(machine, address):
        monkeypatch.setattr(socket, "gethostname", lambda: machine)
        ec2.my_address = address
        train()
        return [rule.removesuffix("/32") for rule in ssh_rules(ec2)]

    assert rules_after_up("laptop", office) == rules_after_up("desk", office) == [office]
    assert rules_after_up("laptop", home) == [office, home]
    assert rules_after_up("desk", home) == [home]
    assert rules_after_up("desk", office) == [office, home]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"instance_type": "g5.xlarg"}, "no instance type g5.xlarg"),
        ({"ami": "ami-0000"}, "no AMI ami-0000 in us-east-1"),
        ({"ami": "/my/ami"}, "no SSM parameter /my/ami"),
        ({"disk_gb": 20}, "at least 75 GB"),
        ({"zones": "us-east-1z"}, "no subnet in us-east-1z"),
        ({"subnets": "subnet-0"}, "no subnet subnet-0"),
        ({"efa": True}, "has no EFA"),
        ({"capacity_reservation": "cr-0"}, "cr-0"),
        ({"account": "000000000000"}, "you are signed in to 123456789012"),
        ({"profile": "nobody"}, "could not be found"),
        ({"files": {"data": "missing"}}, "missing, in the `files` of train, does not exist"),
    ],
    ids=str,
)
def test_a_spec_that_cannot_be_met_is_refused_before_anything_is_made(ec2, train, keys, message):
    with pytest.raises(HiveError, match=re.escape(message)):
        train(**keys)

    assert ec2.changes == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ssh_from": "0.0.0.0/0"}, "does not open SSH to the world"),
        ({"ssh_from": ["0.0.0.0/1", "128.0.0.0/1"]}, "does not open SSH to the world"),
        ({"ssh_from": "::/0"}, "does not open SSH to the world"),
        ({"ssh_from": "office"}, "an address or a range"),
        ({"max_lifetime": "8"}, "a duration such as 90m or 8h, or none"),
        ({"instance_type": "g5*"}, "look like g5.xlarge"),
        ({"instance_type": []}, "at least 1 item"),
        ({"region": "us-east-1a"}, "look like us-east-1"),
        ({"nodes": 257}, "less than or equal to 256"),
        ({"spot": "maybe"}, "true, false or prefer"),
        ({"spot": True, "capacity_reservation": "cr-1"}, "exclude each other"),
        ({"disk_type": "io1"}, "needs 'disk_iops'"),
        ({"tags": {"hive:cluster": "x"}}, "are taken"),
        ({"authorized_keys": "~/.ssh/id_rsa.pub"}, "look like ssh-ed25519"),
    ],
    ids=str,
)
def test_a_wrong_key_is_refused_with_the_cause(keys, message):
    spec = {"name": "a", "provider": "ec2", "instance_type": "g5.xlarge"} | keys

    with pytest.raises(InputError, match=re.escape(message)):
        Cluster.from_dict(spec)


def test_ssh_is_not_opened_if_this_machines_address_is_unknown(ec2, train):
    ec2.my_address = "<html>Sign in to the hotel's network"

    with pytest.raises(HiveError, match="Set `ssh_from`"):
        train()

    assert ec2.changes == []


def test_the_documented_policy_is_exactly_the_calls_in_the_code():
    source = "".join(path.read_text() for path in Path(provider.__file__).parent.glob("*.py"))

    assert set(re.findall(r'"((?:ec2|sts|ssm|pricing):[A-Z]\w+)"', source)) == documented_actions()
