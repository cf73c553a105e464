"""Manages the security group: all traffic between nodes, and SSH from a few addresses."""

import functools
import hashlib
import ipaddress
import os
import socket
import urllib.request
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPException

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.attempt import LaunchAttempt
from hive.cluster.providers.ec2.aws import Aws, AwsError, Json
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.resources import ClusterResources
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, polls, retry_not_found
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.providers.ec2.subnets import networks_of
from hive.cluster.settings import settings
from hive.core import HiveError, InputError

_PREFIX = "hive: "
_FROM_SPEC = f"{_PREFIX}ssh_from"
_FROM_MACHINE = f"{_PREFIX}machine"
_RANGES = {4: ("IpRanges", "CidrIp"), 6: ("Ipv6Ranges", "CidrIpv6")}
_DIRECTIONS = {
    "IpPermissions": "ec2:AuthorizeSecurityGroupIngress",
    "IpPermissionsEgress": "ec2:AuthorizeSecurityGroupEgress",
}
_NO_CHANGE_NEEDED = ("InvalidPermission.Duplicate", "InvalidPermission.NotFound")
_CHECK_IP_TIMEOUT_S = 10
_MACHINES_IN_A_RULE = 26  # As many as fit in the 255 characters of a description.


def _this_machine() -> str:
    """Return this machine's id in rule descriptions, by which it later finds its old rule."""
    return hashlib.sha256(f"{os.getuid()}@{socket.gethostname()}".encode()).hexdigest()[:8]


def _public_address() -> str:
    url = settings().check_ip_url
    try:
        with urllib.request.urlopen(url, timeout=_CHECK_IP_TIMEOUT_S) as answer:
            address = ipaddress.ip_address(answer.read(64).decode().strip())
    except (OSError, HTTPException, ValueError) as error:
        reason = "its answer is not an address" if isinstance(error, ValueError) else error
        raise HiveError(
            f"Cannot learn this machine's public address from {url}: {reason}.",
            remedy="Set `ssh_from` in the spec to your address or network.",
        ) from error
    return str(ipaddress.ip_network(address))


def own_group(groups: Iterable[Json]) -> Json | None:
    """Return the group that hive created, if it is among `groups`."""
    return next((group for group in groups if tags.CLUSTER in tags.of(group)), None)


def create_group(attempt: LaunchAttempt, vpc: str) -> Json:
    """Create the cluster's group. Names are unique in a VPC, so two launchers get the same one."""
    resources = attempt.resources
    try:
        response = attempt.create(
            "ec2:CreateSecurityGroup",
            GroupName=resources.group_name,
            Description=f"The hive cluster {resources.cluster}",
            VpcId=vpc,
            TagSpecifications=[attempt.tags_for("security-group")],
        )
    except AwsError as error:
        if error.reason != "InvalidGroup.Duplicate":
            raise
    else:
        return {"GroupId": response["GroupId"], "VpcId": vpc}
    for _ in polls(POLLS_TO_APPEAR):
        if group := own_group(resources.security_groups()):
            return group
    raise InputError(
        f"{vpc} has a security group {resources.group_name} that is not this cluster's.",
        remedy="Give the cluster another name.",
    )


def allow_node_traffic(aws: Aws, group: Json) -> None:
    """Allow all traffic between the nodes. EFA needs the outbound rule as well as the inbound."""
    itself = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group["GroupId"]}]}
    for key, action in _DIRECTIONS.items():
        pairs = (pair for rule in group.get(key, ()) for pair in rule.get("UserIdGroupPairs", ()))
        if not any(pair["GroupId"] == group["GroupId"] for pair in pairs):
            _change(aws, action, group, itself)


@dataclass
class SshAccess:
    """Manages the rules that say which addresses may reach the nodes over SSH."""

    resources: ClusterResources
    spec: Ec2Spec

    def networks(self, *, reach: str | None, vpc: str) -> Sequence[str]:
        """Return `ssh_from`, or else this machine's address, or the VPC for private nodes."""
        if self.spec.ssh_from is not None:
            return self.spec.ssh_from
        if self._allows_by_machine(reach):
            return [self._own_address]
        return networks_of(self.resources.aws, vpc)

    def apply(self, node: Instance) -> None:
        """Make hive's rules match the spec, and keep the addresses of other machines."""
        for _ in polls(POLLS_TO_APPEAR if tags.CLUSTER in node.tags else 0):
            if group := own_group(self.resources.security_groups()):
                if self._allows_by_machine(node.reach):
                    return self._set_rules(group, _with_this_machine_at(self._own_address, group))
                networks = self.networks(reach=node.reach, vpc=group["VpcId"])
                return self._set_rules(group, dict.fromkeys(networks, _FROM_SPEC))
        return None

    def allow_this_machine(self) -> None:
        """Allow this machine's current address, unless the spec gave a fixed list."""
        group = own_group(self.resources.security_groups())
        if group and listed_networks(group) is None:
            self._set_rules(group, _with_this_machine_at(self._own_address, group))

    def _allows_by_machine(self, reach: str | None) -> bool:
        return self.spec.ssh_from is None and reach != tags.PRIVATE and not self.spec.jump

    @functools.cached_property
    def _own_address(self) -> str:
        return _public_address()

    def _set_rules(self, group: Json, wanted: Mapping[str, str]) -> None:
        """Make hive's rules the `wanted` networks with their descriptions, and leave all others."""
        aws, port = self.resources.aws, settings().ssh_port
        present = dict(_ssh_rules(group, port))
        for network, old_description in present.items():
            if old_description.startswith(_PREFIX) and network not in wanted:
                _change(aws, "ec2:RevokeSecurityGroupIngress", group, _ssh_rule(port, network))
        for network, description in wanted.items():
            rule = _ssh_rule(port, network, Description=description)
            if network not in present:
                _change(aws, "ec2:AuthorizeSecurityGroupIngress", group, rule)
            elif present[network].startswith(_PREFIX) and present[network] != description:
                _change(aws, "ec2:UpdateSecurityGroupRuleDescriptionsIngress", group, rule)


def _with_this_machine_at(address: str, group: Json) -> dict[str, str]:
    """Return the rules with this machine moved to `address`.

    Machines may share an address, so a rule names all of them, and is removed with the last.
    """
    this_machine = _this_machine()
    machines_at = {
        network: old_description.removeprefix(_FROM_MACHINE).split()
        for network, old_description in _ssh_rules(group, settings().ssh_port)
        if old_description.startswith(_FROM_MACHINE)
    }
    if this_machine not in machines_at.setdefault(address, []):
        machines_at[address].append(this_machine)
    for network in machines_at.keys() - {address}:
        machines_at[network] = [
            machine for machine in machines_at[network] if machine != this_machine
        ]
    return {
        network: " ".join([_FROM_MACHINE, *machines[-_MACHINES_IN_A_RULE:]])
        for network, machines in machines_at.items()
        if machines
    }


def listed_networks(group: Json) -> list[str] | None:
    """Return the `ssh_from` that the group's rules stand for, or None if they follow machines."""
    rules = dict(_ssh_rules(group, settings().ssh_port))
    if any(old_description.startswith(_FROM_MACHINE) for old_description in rules.values()):
        return None
    return [network for network, old_description in rules.items() if old_description == _FROM_SPEC]


def _ssh_rules(group: Json, port: int) -> Iterator[tuple[str, str]]:
    for rule in group.get("IpPermissions", ()):
        if rule.get("FromPort") == port:
            for ranges, key in _RANGES.values():
                yield from ((r[key], r.get("Description", "")) for r in rule.get(ranges, ()))


def _ssh_rule(port: int, network: str, **more: str) -> Json:
    ranges, key = _RANGES[ipaddress.ip_network(network).version]
    return {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, ranges: [{key: network, **more}]}


def _change(aws: Aws, action: str, group: Json, rule: Json) -> None:
    def call() -> None:
        try:
            aws.call(action, GroupId=group["GroupId"], IpPermissions=[rule])
        except AwsError as error:
            if error.reason not in _NO_CHANGE_NEEDED:
                raise

    retry_not_found(call, group["GroupId"])
