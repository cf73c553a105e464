"""Chooses the subnets in which a cluster may be launched."""

from collections.abc import Mapping, Sequence

from hive.cluster.providers.ec2.aws import Aws, Json, filters
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.core import InputError


def find_subnets(aws: Aws, where: Mapping[str, str | Sequence[str]]) -> list[Json]:
    """Return the subnets that match the filters."""
    return aws.list_all("ec2:DescribeSubnets", "Subnets", Filters=filters(where))


def choose_subnets(aws: Aws, spec: Ec2Spec, zones: Sequence[str]) -> list[Json]:
    """Return the usable subnets, in the order of `zones` if given, and otherwise the spec's."""
    subnets = _named(aws, spec) if spec.subnets else _of_vpc(aws, spec)
    chosen = []
    for zone in zones:
        in_zone = [
            s for s in subnets if zone in (s["AvailabilityZone"], s.get("AvailabilityZoneId"))
        ]
        if not in_zone:
            known = ", ".join(dict.fromkeys(subnet["AvailabilityZone"] for subnet in subnets))
            raise InputError(f"There is no subnet in {zone}.", remedy=f"There are some in {known}.")
        chosen += in_zone
    return chosen or subnets


def networks_of(aws: Aws, vpc: str) -> list[str]:
    """Return the IPv4 ranges of a VPC."""
    [description] = aws.list_all("ec2:DescribeVpcs", "Vpcs", VpcIds=[vpc])
    blocks = description["CidrBlockAssociationSet"]
    return [
        block["CidrBlock"] for block in blocks if block["CidrBlockState"]["State"] == "associated"
    ]


def _of_vpc(aws: Aws, spec: Ec2Spec) -> list[Json]:
    """Return the VPC's public subnets, or its private ones behind a jump host, or else all."""
    subnets = find_subnets(aws, {"vpc-id": spec.vpc} if spec.vpc else {"default-for-az": "true"})
    if not subnets:
        raise InputError(
            f"{aws.region} has no subnet in {spec.vpc or 'a default VPC'}.",
            remedy="Set `subnets` in the spec.",
        )
    public = not spec.jump if spec.public_ip is None else spec.public_ip
    fitting = [subnet for subnet in subnets if subnet.get("MapPublicIpOnLaunch", False) == public]
    return sorted(
        fitting or subnets, key=lambda subnet: (subnet["AvailabilityZone"], subnet["SubnetId"])
    )


def _named(aws: Aws, spec: Ec2Spec) -> list[Json]:
    by_id = {
        fields["SubnetId"]: fields for fields in find_subnets(aws, {"subnet-id": spec.subnets})
    }
    if missing := [subnet for subnet in spec.subnets if subnet not in by_id]:
        message = f"There is no subnet {missing[0]} in {aws.region}."
        raise InputError(message, remedy="Check the spec's region.")
    vpcs = {subnet["VpcId"] for subnet in by_id.values()} | set(filter(None, [spec.vpc]))
    if len(vpcs) > 1:
        message = f"The spec spans the VPCs {' and '.join(sorted(vpcs))}."
        raise InputError(message, remedy="Keep to the subnets of one VPC.")
    return [by_id[subnet] for subnet in spec.subnets]
