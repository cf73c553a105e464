"""One fake region: moto, corrected to EC2's documented behaviour where it differs.

A method named after an operation replaces moto's. Time is counted in Describe calls, so that
nothing depends on how busy this computer is.
"""

import base64
import fnmatch
import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

from botocore import xform_name
from botocore.exceptions import ClientError

from hive_testing.ec2 import moto_server
from hive_testing.ec2.wire import ApiError

DEEP_LEARNING_AMI, AMAZON_LINUX_AMI = "ami-0d1a0000000000001", "ami-0a120000000000002"
IMAGES = {
    DEEP_LEARNING_AMI: ("Deep Learning Base GPU AMI (Ubuntu 24.04)", "/dev/sda1", 75),
    AMAZON_LINUX_AMI: ("al2023-ami-x86_64", "/dev/xvda", 8),
}


@dataclass
class InstanceRecord:
    """The facts about an instance that moto does not keep."""

    request: dict
    zone: str
    private_address: str
    created_at: datetime
    started_at: datetime
    interface_id: str
    state: str = "running"
    transient_states: list = field(default_factory=list)
    public_address: str | None = None
    state_reason: dict | None = None
    machine: object = None

    @property
    def groups(self):
        of_interfaces = (
            group for interface in self.interfaces for group in interface.get("Groups", ())
        )
        return {*of_interfaces, *self.request.get("SecurityGroupIds", ())}

    @property
    def interfaces(self):
        return self.request.get("NetworkInterfaces") or [{"DeviceIndex": 0}]

    @property
    def is_gone(self):
        return self.state == "terminated" and not self.transient_states


class Region:
    def __init__(self, cloud, name, prefix):
        moto = moto_server.client(name)
        self.cloud, self.name, self.moto = cloud, name, moto
        self.launched, self.placement_groups, self.reservations = {}, {}, {}
        self.forgotten, self.protected = set(), set()
        self._tokens, self._unseen, self._elastic = {}, {}, {}
        self._public = (f"{prefix}.{200 + n // 250}.{1 + n % 250}" for n in itertools.count())
        self.vpc = moto.create_vpc(CidrBlock=f"{prefix}.0.0/17")["Vpc"]["VpcId"]
        self.subnets = {}
        for number, letter in enumerate("aba"):
            subnet = moto.create_subnet(
                VpcId=self.vpc, CidrBlock=f"{prefix}.{number}.0/24", AvailabilityZone=name + letter
            )["Subnet"]
            public = number < 2
            self.subnets[subnet["SubnetId"]] = subnet | {
                "MapPublicIpOnLaunch": public,
                "DefaultForAz": public,
            }
        *self.public_subnets, self.private_subnet = self.subnets

    def answer(self, operation, request):
        self.notice_shutdowns()
        for condition in request.get("Filters", ()):
            if len(condition["Values"]) > 200:
                raise ApiError("FilterLimitExceeded")
        handler = getattr(self, xform_name(operation), None)
        return handler(request) if handler else self._forward(operation, request)

    def _forward(self, operation, request):
        try:
            return moto_server.call(self.name, operation, request)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            assert status < 500, f"moto cannot do {operation}"
            details = error.response["Error"]
            raise ApiError(details["Code"], details["Message"]) from None

    # Late visibility.

    def _hide(self, resource):
        self._unseen[resource] = self.cloud.lag

    def _is_visible(self, resource):
        self._unseen[resource] = self._unseen.get(resource, 0) - 1
        return self._unseen[resource] < 0

    def _require(self, code, *resources):
        if unknown := [resource for resource in resources if not self._is_visible(resource)]:
            raise ApiError(code, f"{', '.join(unknown)} does not exist")

    def _visible(self, operation, request, key, id_key):
        resources = self._forward(operation, request)[key]
        return {key: [resource for resource in resources if self._is_visible(resource[id_key])]}

    # Subnets, images, regions and reservations.

    def describe_subnets(self, request):
        keys = {"subnet-id": "SubnetId", "vpc-id": "VpcId", "default-for-az": "DefaultForAz"}
        return {"Subnets": matching(self.subnets.values(), request, keys)}

    def describe_images(self, request):
        images = [
            {
                "ImageId": image_id,
                "Name": name,
                "Architecture": "x86_64",
                "RootDeviceName": device,
                "BlockDeviceMappings": [{"DeviceName": device, "Ebs": {"VolumeSize": size}}],
            }
            for image_id, (name, device, size) in IMAGES.items()
        ]
        return {"Images": matching(images, request, {"image-id": "ImageId"})}

    def describe_regions(self, request):
        return {"Regions": [{"RegionName": name} for name in self.cloud.region_names]}

    def describe_capacity_reservations(self, request):
        [wanted] = request["CapacityReservationIds"]
        if wanted not in self.reservations:
            raise ApiError("InvalidCapacityReservationId.NotFound", wanted)
        return {"CapacityReservations": [self.reservations[wanted]]}

    # Groups.

    def create_security_group(self, request):
        answer = self._forward("CreateSecurityGroup", request)
        self._hide(answer["GroupId"])
        return answer

    def describe_security_groups(self, request):
        visible = self._visible("DescribeSecurityGroups", {}, "SecurityGroups", "GroupId")
        return {"SecurityGroups": matching(visible["SecurityGroups"], request, BY_NAME)}

    def authorize_security_group_ingress(self, request):
        self._require("InvalidGroup.NotFound", request["GroupId"])
        return self._forward("AuthorizeSecurityGroupIngress", request)

    def delete_security_group(self, request):
        if any(request["GroupId"] in instance.groups for instance in self._present()):
            raise ApiError("DependencyViolation", f"{request['GroupId']} has a dependent object")
        return self._forward("DeleteSecurityGroup", request)

    def create_placement_group(self, request):
        name = request["GroupName"]
        if name in self.placement_groups:
            raise ApiError("InvalidPlacementGroup.Duplicate", name)
        tags = [
            tag
            for specification in request.get("TagSpecifications", ())
            for tag in specification["Tags"]
        ]
        self.placement_groups[name] = {"GroupName": name, "State": "available", "Tags": tags}
        self._hide(name)
        return {"PlacementGroup": self.placement_groups[name]}

    def describe_placement_groups(self, request):
        groups = [group for name, group in self.placement_groups.items() if self._is_visible(name)]
        return {"PlacementGroups": matching(groups, request, BY_NAME)}

    def delete_placement_group(self, request):
        name = request["GroupName"]
        if self._placed_in(name):
            raise ApiError("InvalidPlacementGroup.InUse", name)
        if not self.placement_groups.pop(name, None):
            raise ApiError("InvalidPlacementGroup.Unknown", name)
        return {}

    # Elastic IPs, which are loopback addresses here.

    def allocate_address(self, request):
        answer = self._forward("AllocateAddress", request | {"Address": next(self._public)})
        self._hide(answer["AllocationId"])
        self._elastic[answer["AllocationId"]] = [answer["PublicIp"], None]
        return answer

    def describe_addresses(self, request):
        addresses = self._visible("DescribeAddresses", {}, "Addresses", "AllocationId")["Addresses"]
        for address in addresses:
            holder = self._elastic[address["AllocationId"]][1]
            attached = holder and not holder.is_gone
            address["AssociationId"] = f"eipassoc-{id(holder):x}" if attached else None
            address["NetworkInterfaceId"] = holder.interface_id if attached else None
        return {"Addresses": matching(addresses, request, {})}

    def associate_address(self, request):
        if request["AllocationId"] not in self._elastic:
            raise ApiError("InvalidAllocationID.NotFound", request["AllocationId"])
        [holder] = [e for e in self._present() if e.interface_id == request["NetworkInterfaceId"]]
        for entry in self._elastic.values():
            entry[1] = None if entry[1] is holder else entry[1]
        self._elastic[request["AllocationId"]][1] = holder
        self._power_on(holder)
        return {}

    def release_address(self, request):
        _, holder = self._elastic.get(request["AllocationId"], (None, None))
        if holder and not holder.is_gone:
            raise ApiError("InvalidIPAddress.InUse", request["AllocationId"])
        self._elastic.pop(request["AllocationId"], None)
        return self._forward("ReleaseAddress", request)

    # Instances.

    def run_instances(self, request):
        subnet = self.subnets[
            request.get("SubnetId") or request["NetworkInterfaces"][0]["SubnetId"]
        ]
        token = request["ClientToken"], subnet["AvailabilityZone"]
        earlier, ids = self._tokens.get(token, (request, None))
        if earlier != request:
            raise ApiError("IdempotentParameterMismatch")
        if not ids:
            self._check_launch(request)
            self._tokens[token] = request, None  # From here on, even a refusal uses it up.
            self._check_placement(request, subnet["AvailabilityZone"])
            self._check_capacity(request, subnet["AvailabilityZone"])
            ids = self._launch(request, subnet)
            self._tokens[token] = request, ids
        return {
            "Instances": [
                {"InstanceId": instance_id, "State": {"Name": "pending"}} for instance_id in ids
            ]
        }

    def _check_launch(self, request):
        interfaces = request.get("NetworkInterfaces", ())
        problems = {
            "InvalidAMIID.NotFound": request["ImageId"] not in IMAGES,
            "InvalidParameterValue": len(request["ClientToken"]) > 64
            or len(base64.b64decode(request.get("UserData", ""))) > 16 * 1024
            or any(
                len(specification["Tags"]) > 50 for specification in request["TagSpecifications"]
            ),
            "InvalidParameterCombination": len(interfaces) > 1
            and any("AssociatePublicIpAddress" in interface for interface in interfaces),
            "InvalidKeyPair.NotFound": request.get("KeyName") not in (None, *self.cloud.key_pairs),
        }
        for code in filter(problems.get, problems):
            raise ApiError(code)
        if group := request.get("Placement", {}).get("GroupName"):
            if group not in self.placement_groups:
                raise ApiError("InvalidPlacementGroup.Unknown", group)
            self._require("InvalidPlacementGroup.Unknown", group)
        groups = {group for interface in interfaces for group in interface["Groups"]}
        self._forward("DescribeSecurityGroups", {"GroupIds": sorted(groups)})
        self._require("InvalidGroup.NotFound", *groups)

    def _check_placement(self, request, zone):
        group = request.get("Placement", {}).get("GroupName")
        if group and any(instance.zone != zone for instance in self._placed_in(group)):
            raise ApiError("InvalidPlacementGroup.InUse", f"{group} is in use in another zone")

    def _check_capacity(self, request, zone):
        market = request.get("InstanceMarketOptions", {}).get("MarketType", "on-demand")
        target = request.get("CapacityReservationSpecification", {})
        if reserved := target.get("CapacityReservationTarget", {}).get("CapacityReservationId"):
            assert self.reservations[reserved]["State"] == "active"
        if self.cloud.no_capacity & {request["InstanceType"], zone, market}:
            raise ApiError("InsufficientInstanceCapacity", status=500)

    def _launch(self, request, subnet):
        kept = ("ImageId", "InstanceType", "MaxCount", "KeyName")
        tags = [
            entry
            for entry in request["TagSpecifications"]
            if entry["ResourceType"] in ("instance", "volume")
        ]
        plain = {key: request[key] for key in kept if key in request} | {
            "MinCount": request["MaxCount"],
            "BlockDeviceMappings": [
                {"DeviceName": mapping["DeviceName"], "Ebs": mapping["Ebs"] | {"VolumeType": "gp3"}}
                for mapping in request.get("BlockDeviceMappings", ())
            ],
            "SubnetId": subnet["SubnetId"],
            "TagSpecifications": tags,
        }
        instances, now = self._forward("RunInstances", plain)["Instances"], datetime.now(UTC)
        for fields in instances:
            interface_id = fields["NetworkInterfaces"][0]["NetworkInterfaceId"]
            zone, address = subnet["AvailabilityZone"], fields["PrivateIpAddress"]
            instance = InstanceRecord(request, zone, address, now, now, interface_id)
            instance.machine = self.cloud.new_machine(request)
            instance.transient_states = ["pending"] * self.cloud.transition_calls
            self.launched[fields["InstanceId"]] = instance
            self._hide(fields["InstanceId"])
            self._power_on(instance)
        if self.cloud.startup_failures:
            self.end(instances[-1]["InstanceId"], self.cloud.startup_failures.pop(0))
        return [fields["InstanceId"] for fields in instances]

    def _power_on(self, instance):
        subnet = self.subnets[
            instance.request.get("SubnetId") or instance.interfaces[0]["SubnetId"]
        ]
        wanted = instance.interfaces[0].get(
            "AssociatePublicIpAddress", subnet["MapPublicIpOnLaunch"]
        )
        automatic = next(self._public) if wanted and len(instance.interfaces) == 1 else None
        elastic = (address for address, holder in self._elastic.values() if holder is instance)
        instance.public_address = next(elastic, automatic)
        if instance.machine:
            addresses = [instance.private_address, *filter(None, [instance.public_address])]
            instance.machine.listen_on(addresses)

    def describe_instances(self, request):
        reservations = self._forward("DescribeInstances", request)["Reservations"]
        instances = [fields for reservation in reservations for fields in reservation["Instances"]]
        shown = [f for f in instances if f["InstanceId"] not in self.forgotten]
        shown = [
            self._corrected(fields) for fields in shown if self._is_visible(fields["InstanceId"])
        ]
        return {"Reservations": [{"Instances": [fields]} for fields in reversed(shown)]}

    def _corrected(self, fields):
        instance = self.launched[fields["InstanceId"]]
        state = instance.transient_states.pop(0) if instance.transient_states else instance.state
        market = instance.request.get("InstanceMarketOptions", {}).get("MarketType")
        interfaces = [
            {
                "NetworkInterfaceId": instance.interface_id + "x" * number,
                "InterfaceType": interface.get("InterfaceType", "interface"),
                "Attachment": interface | {"AttachTime": instance.created_at},
            }
            for number, interface in enumerate(instance.interfaces)
        ]
        placement = instance.request.get("Placement", {}) | {"AvailabilityZone": instance.zone}
        gone = state == "terminated"
        return fields | {
            "State": {"Name": state},
            "ClientToken": instance.request["ClientToken"],
            "StateReason": instance.state_reason,
            "LaunchTime": instance.started_at,
            "InstanceLifecycle": market,
            "Placement": placement,
            "PublicIpAddress": instance.public_address,
            "PublicDnsName": None,
            "PrivateIpAddress": None if gone else instance.private_address,
            "NetworkInterfaces": [] if gone else interfaces[::-1],
        }

    def create_tags(self, request):
        self._require("InvalidInstanceID.NotFound", *request["Resources"])
        return self._forward("CreateTags", request)

    def terminate_instances(self, request):
        ids = request["InstanceIds"]
        self._require("InvalidInstanceID.NotFound", *ids)
        if self.protected.intersection(ids):
            raise ApiError("OperationNotPermitted", "The instance has termination protection.")
        for instance_id in ids:
            self.end(instance_id, "Client.UserInitiatedShutdown")
        return {}

    def stop_instances(self, request):
        for instance in map(self.launched.get, request["InstanceIds"]):
            if "SpotOptions" in instance.request.get("InstanceMarketOptions", {}):
                raise ApiError("UnsupportedOperation", "A one-time spot instance cannot stop.")
            if "pending" in instance.transient_states:
                raise ApiError("IncorrectInstanceState")
            self._shut_down(instance, "stopping", "stopped")
        return self._forward("StopInstances", request)

    def start_instances(self, request):
        instances = [self.launched[instance_id] for instance_id in request["InstanceIds"]]
        for instance in instances:
            if instance.transient_states:
                raise ApiError("IncorrectInstanceState")
            self._check_capacity(instance.request, instance.zone)
        for instance in instances:
            instance.state, instance.started_at = "running", datetime.now(UTC)
            instance.transient_states = ["stopped", "pending"][: 2 * self.cloud.transition_calls]
            self._power_on(instance)
        return self._forward("StartInstances", request)

    def end(self, instance_id, reason="Server.SpotInstanceTermination"):
        instance = self.launched[instance_id]
        if instance.state != "terminated":
            instance.state_reason = {"Code": reason, "Message": reason}
            self._shut_down(instance, "shutting-down", "terminated")
            self._forward("TerminateInstances", {"InstanceIds": [instance_id]})

    def _shut_down(self, instance, through, state):
        instance.state, instance.transient_states = state, [through] * self.cloud.transition_calls
        instance.public_address = None
        if instance.machine:
            instance.machine.power_off()

    def notice_shutdowns(self):
        for instance_id, instance in self.launched.items():
            if instance.state == "running" and instance.machine and instance.machine.has_shut_down:
                instance.transient_states.clear()
                if instance.request.get("InstanceInitiatedShutdownBehavior") == "terminate":
                    self.end(instance_id, "Client.InstanceInitiatedShutdown")
                else:
                    self.stop_instances({"InstanceIds": [instance_id]})

    def _placed_in(self, group):
        present = self._present()
        return [e for e in present if e.request.get("Placement", {}).get("GroupName") == group]

    def _present(self):
        return [instance for instance in self.launched.values() if not instance.is_gone]


BY_NAME = {"group-name": "GroupName"}


def matching(resources, request, keys):
    """Apply filters as EC2 does. `keys` names the field of each filter that is not on tags."""

    def values(resource, name):
        tags = {tag["Key"]: tag["Value"] for tag in resource.get("Tags", ())}
        if name == "tag-key":
            return list(tags)
        value = tags.get(name[4:]) if name.startswith("tag:") else resource[keys[name]]
        return [] if value is None else [str(value).lower() if value in (True, False) else value]

    def passes(resource, wanted):
        pairs = itertools.product(values(resource, wanted["Name"]), wanted["Values"])
        return any(fnmatch.fnmatchcase(value, pattern) for value, pattern in pairs)

    return [
        r
        for r in resources
        if all(passes(r, condition) for condition in request.get("Filters", ()))
    ]
