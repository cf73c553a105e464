"""ec2-cluster's file, and the clusters that it launched."""

from pathlib import Path

import pytest

from hive.cluster import Cluster, list_clusters
from hive.core import InputError

NAME = "resnet-2node-cluster1"
FILE = """\
cluster_template_name: tf.2
node_count: 2
cluster_id: 1
region: us-east-1
vpc_id: vpc-01
subnet_id: subnet-01
az: us-east-1f
ami_id: ami-01
ebs_snapshot_id: snap-01
username: ubuntu
instance_type: p3dn.24xlarge
volume_type: gp2
volume_gbs: 200
iops: 3000
ebs_optimized: No
iam_ec2_role_name: trainer
key_name: lab
security_group_ids:
  - sg-01
cluster_create_timeout_secs: None
additional_tags:
  - Key: year
    Value: 2019
"""


def test_an_ec2_cluster_file_is_a_spec_that_flags_of_either_tool_override():
    Path("c.yaml").write_text(FILE)

    spec = Cluster.from_file("c.yaml").spec
    flags = {"node_count": "4", "placement_group": "False", "max_lifetime": "1h"}
    changed = Cluster.from_file("c.yaml", overrides=flags).spec

    assert (spec.name, spec.ec2_cluster) == ("tf-2-2node-cluster1", "tf.2-2node-cluster1")
    assert (spec.max_lifetime, spec.timeout, spec.ssh_from) == (None, None, ())
    assert (spec.ebs_optimized, spec.disk_iops, spec.tags) == (False, None, {"year": "2019"})
    assert (changed.name, changed.placement_group) == ("tf-2-4node-cluster1", False)
    assert changed.max_lifetime.total_seconds() == 3600


def test_a_missing_key_is_reported_under_its_ec2_cluster_name():
    Path("c.yaml").write_text(FILE.replace("volume_gbs", "volume_gb"))

    with pytest.raises(InputError, match="'volume_gbs' is missing"):
        Cluster.from_file("c.yaml")


@pytest.mark.slow
def test_an_ec2_cluster_file_launches_its_nodes_with_no_lifetime(ec2):
    with Cluster.from_file(ec2.legacy_spec(placement_group=True)) as cluster:
        assert [node.expires_at for node in cluster.nodes] == [None, None]
        assert cluster.nodes[0].key == str(Path.home() / ".ssh/lab.pem")

    [request] = ec2.requests("ec2:RunInstances")
    assert request["BlockDeviceMappings"][0]["DeviceName"] == "/dev/xvda"
    assert (request["KeyName"], request["IamInstanceProfile"]) == ("lab", {"Name": "trainer"})
    assert ec2.legacy_values()["security_group_ids"][0] in request["NetworkInterfaces"][0]["Groups"]
    assert ec2.leftovers() == ["office"]


@pytest.mark.slow
def test_a_cluster_launched_by_ec2_cluster_is_used_repaired_and_given_a_timer(ec2):
    ids = ec2.launch_as_ec2_cluster(ec2.legacy_values(placement_group=True))
    cluster = Cluster.from_file(ec2.legacy_spec(placement_group=True))

    assert not cluster.up()
    assert ([node.id for node in cluster.nodes], ec2.changes) == (ids, [])

    ec2.in_region().end(ids[1])
    assert cluster.up().launch == (1,)
    old, new = ec2.instances().values()
    assert old.groups < new.groups
    assert old.request["Placement"] == new.request["Placement"]
    assert cluster.shell().run(f"ssh {NAME}-0 true && ssh {NAME}-1 true").exit_code == 0

    ec2.machine(ids[0]).tick(cluster.extend(lifetime="1h"))
    assert ec2.states() == ["stopped", "running"]
    cluster.down()
    assert ec2.leftovers() == ["office"]


@pytest.mark.usefixtures("without_ssh")
def test_clusters_of_ec2_cluster_are_found_without_a_file_and_removed_separately(ec2):
    ec2.launch_as_ec2_cluster(ec2.legacy_values(cluster_id=10))
    spared = sorted(ec2.leftovers())
    gone, stopped = ec2.launch_as_ec2_cluster(ec2.legacy_values(placement_group=True))
    ec2.in_region().end(gone)
    ec2.in_region().stop_instances({"InstanceIds": [stopped]})

    assert [cluster.name for cluster in list_clusters()] == [NAME, f"{NAME}0"]
    [node] = Cluster.named(NAME).down()

    assert (node.name, node.user) == (f"{NAME}-1", "ec2-user")
    assert sorted(ec2.leftovers()) == spared


def test_a_key_that_was_meant_for_hive_is_not_ignored_in_silence(caplog):
    Path("c.yaml").write_text(f"{FILE}spot: true\nlearning_rate: 0.1\n")
    Cluster.from_file("c.yaml", overrides={"disk_gb": "300"})
    [warning] = caplog.messages
    assert warning.endswith("'spot' has no effect in a file of ec2-cluster.")

    Path("c.yaml").write_text(f"{FILE}max_liftime: 8h\n")
    with pytest.raises(InputError, match=r"'max_liftime'.\nDid you mean 'max_lifetime'"):
        Cluster.from_file("c.yaml")


@pytest.mark.parametrize("key", ["MAX_LIFETIME", "maxLifetime", "SSH-From"])
def test_a_safety_key_in_another_style_is_refused(key):
    Path("c.yaml").write_text(f"{FILE}{key}: 8h\n")
    with pytest.raises(InputError, match=f"unknown key '{key}'"):
        Cluster.from_file("c.yaml")
