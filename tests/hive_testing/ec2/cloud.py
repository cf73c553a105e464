"""One fake AWS account, which a test configures and inspects."""

import base64
import json
import random
import secrets
import threading
from pathlib import Path

from hive_testing.ec2 import moto_server
from hive_testing.ec2.api_server import ApiServer
from hive_testing.ec2.machine import Machine
from hive_testing.ec2.region import AMAZON_LINUX_AMI, Region
from hive_testing.ec2.wire import ApiError
from hive_testing.openssh import USER, make_key
from hive_testing.processes import free_port

HOME_REGION = "us-east-1"


class Cloud:
    def __init__(self, folder, tools):
        self.boots = True
        """Whether new instances get an SSH server. Without one, use `up --no-wait`."""
        self.lag = 0
        """How many Describe calls miss a new resource."""
        self.transition_calls = 1
        """How many Describe calls find an instance pending, stopping or shutting down."""
        self.page_size = None
        self.no_capacity = set()
        """The instance types, zones and markets that have no capacity."""
        self.startup_failures = []
        """For each of the next launches, why its last instance dies while pending."""
        self.before = self.after = lambda call: None
        self.account, self.my_address = moto_server.ACCOUNT, "203.0.113.7"
        self.region_names = [HOME_REGION, "us-west-2"]
        self.calls, self.bugs, self.key_pairs = [], [], {}
        self.lock = threading.RLock()
        self.ssh_port = free_port()
        self._folder, self._tools = folder, tools
        self._regions, self._faults, self._machines = {}, [], []
        self._server = ApiServer(self)

    @property
    def variables(self):
        return {
            "AWS_ENDPOINT_URL": self._server.url,
            "AWS_DEFAULT_REGION": HOME_REGION,
            "AWS_ACCESS_KEY_ID": "ada",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "HIVE_CLUSTER__CHECK_IP_URL": self._server.url,
            "HIVE_CLUSTER__SSH_PORT": str(self.ssh_port),
            "HIVE_CLUSTER__POLL_INTERVAL": "1ms",
        }

    def in_region(self, name=HOME_REGION):
        with self.lock:
            if name not in self._regions:
                prefix = f"127.{random.SystemRandom().randrange(2, 255)}"
                self._regions[name] = Region(self, name, prefix)
            return self._regions[name]

    def new_machine(self, request):
        if not self.boots:
            return None
        machine = Machine(
            self._folder / str(len(self._machines)),
            tools=self._tools,
            port=self.ssh_port,
            user_data=base64.b64decode(request.get("UserData", "")).decode(),
            key_pair=self.key_pairs.get(request.get("KeyName")),
        )
        self._machines.append(machine)
        return machine

    def forget_terminated(self):
        """Drop the terminated instances from all answers, as EC2 does after an hour."""
        with self.lock:
            assert not self.instances()
            moto_server.forget_instances(HOME_REGION)
            self.in_region().launched.clear()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        with self.lock:
            for machine in self._machines:
                machine.power_off()
            if self._regions:
                moto_server.reset()

    # Faults.

    def fail(self, action, code, *, times=1000, status=400, after=False, region=None):
        """Answer `action` with an error. With `after`, the call still takes effect."""
        error = ApiError(code, status=status)
        self._faults += [(action, after, region, error)] * times

    def raise_fault(self, call, *, after):
        for fault in self._faults:
            if fault[:2] == (call.action, after) and fault[2] in (None, call.region):
                self._faults.remove(fault)
                raise fault[3]

    # Inspection.

    def instances(self, region=HOME_REGION):
        """Return the instances that are not terminated, by id, even those not visible yet."""
        with self.lock:
            fake_region = self.in_region(region)
            fake_region.notice_shutdowns()
            return {
                key: instance
                for key, instance in fake_region.launched.items()
                if instance.state != "terminated"
            }

    def states(self):
        return [instance.state for instance in self.instances().values()]

    def machine(self, instance_id):
        return self.in_region().launched[instance_id].machine

    def leftovers(self, region=HOME_REGION):
        """Return the names or ids of all resources that a new account would not have."""
        moto = self.in_region(region).moto
        groups = moto.describe_security_groups()["SecurityGroups"]
        return [
            *self.instances(region),
            *(group["GroupName"] for group in groups if group["GroupName"] != "default"),
            *(f"placement:{name}" for name in self.in_region(region).placement_groups),
            *(address["AllocationId"] for address in moto.describe_addresses()["Addresses"]),
            *(volume["VolumeId"] for volume in moto.describe_volumes()["Volumes"]),
        ]

    def requests(self, action):
        return [call.request for call in self.calls if call.action == action]

    @property
    def changes(self):
        """The actions so far that change something."""
        return [c.action for c in self.calls if not any(w in c.action for w in (":Desc", ":Get"))]

    # Specs.

    def values(self, **keys):
        return {
            "name": "train",
            "provider": "ec2",
            "instance_type": "g5.xlarge",
            "user": USER,
        } | keys

    def spec(self, file="cluster.yaml", **keys):
        return write_yaml(file, self.values(**keys))

    def legacy_values(self, **keys):
        """Return the values of an ec2-cluster file, and create the key pair and group they name."""
        region = self.in_region()
        if "lab" not in self.key_pairs:
            key = make_key(Path.home() / ".ssh" / "lab.pem")
            self.key_pairs["lab"] = Path(f"{key}.pub").read_text().strip()
            group = region.moto.create_security_group(
                GroupName="office", Description="SSH", VpcId=region.vpc
            )
            self._office = group["GroupId"]
        return {
            "cluster_template_name": "resnet",
            "cluster_id": 1,
            "node_count": 2,
            "region": HOME_REGION,
            "vpc_id": region.vpc,
            "subnet_id": region.public_subnets[1],
            "ami_id": AMAZON_LINUX_AMI,
            "ebs_snapshot_id": "snap-0123456789abcdef0",
            "username": USER,
            "instance_type": "g5.xlarge",
            "volume_type": "gp2",
            "volume_gbs": 200,
            "iam_ec2_role_name": "trainer",
            "key_name": "lab",
            "security_group_ids": [self._office],
            "cluster_create_timeout_secs": "None",
        } | keys

    def legacy_spec(self, file="cluster.yaml", **keys):
        return write_yaml(file, self.legacy_values(**keys))

    def launch_as_ec2_cluster(self, values=None):
        """Launch as ec2-cluster does, a call and a Name tag per node, and return the ids."""
        old, region = values or self.legacy_values(), self.in_region()
        name = "{cluster_template_name}-{node_count}node-cluster{cluster_id}".format_map(old)
        group = {"GroupName": f"{name}-intracluster-ssh", "Description": name, "VpcId": region.vpc}
        request = {
            "ImageId": old["ami_id"],
            "InstanceType": old["instance_type"],
            "KeyName": old["key_name"],
            "SubnetId": old["subnet_id"],
            "SecurityGroupIds": [region.create_security_group(group)["GroupId"]],
            "MaxCount": 1,
        }
        if old.get("placement_group"):
            request["Placement"] = {"GroupName": f"{name}-placement-group"}
            region.create_placement_group(request["Placement"])
        ids = []
        for number in range(1, old["node_count"] + 1):
            tags = {
                "ResourceType": "instance",
                "Tags": [{"Key": "Name", "Value": f"{name}-node{number}"}],
            }
            per_node = {"ClientToken": secrets.token_hex(), "TagSpecifications": [tags]}
            ids.append(region.run_instances(request | per_node)["Instances"][0]["InstanceId"])
            region.launched[ids[-1]].transient_states.clear()
        return ids


def write_yaml(file, values):
    Path(file).write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in values.items()))
    return file
