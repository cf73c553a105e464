"""The subnets in which a cluster may be launched."""

from collections.abc import Mapping, Sequence

from hive.cluster.providers.ec2.aws import Aws, Json, filters
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.core import InputError


def find_subnets(aws: Aws, where: Mapping[str, str | Sequence[str]]) -> list[Json]:
    return aws.every("ec2:DescribeSubnets", "Subnets", Filters=filters(where))


def choose_subnets(aws: Aws, spec: Ec2Spec, zones: Sequence[str]) -> list[Json]:
    """In the order of `zones` if there are any, and else in the spec's."""
    subnets = _named(aws, spec) if spec.subnets else _of_vpc(aws, spec)
    chosen = []
    for zone in zones:
        there = [s for s in subnets if zone in (s["AvailabilityZone"], s.get("AvailabilityZoneId"))]
        if not there:
            known = ", ".join(dict.fromkeys(subnet["AvailabilityZone"] for subnet in subnets))
            raise InputError(f"There is no subnet in {zone}.", remedy=f"There are some in {known}.")
        chosen += there
    return chosen or subnets


def networks_of(aws: Aws, vpc: str) -> list[str]:
    [found] = aws.every("ec2:DescribeVpcs", "Vpcs", VpcIds=[vpc])
    blocks = found["CidrBlockAssociationSet"]
    return [each["CidrBlock"] for each in blocks if each["CidrBlockState"]["State"] == "associated"]


def _of_vpc(aws: Aws, spec: Ec2Spec) -> list[Json]:
    """Its public subnets, or behind a jump host its private ones, if it has that kind."""
    found = find_subnets(aws, {"vpc-id": spec.vpc} if spec.vpc else {"default-for-az": "true"})
    if not found:
        raise InputError(
            f"{aws.region} has no subnet in {spec.vpc or 'a default VPC'}.",
            remedy="Set `subnets` in the spec.",
        )
    public = not spec.jump if spec.public_ip is None else spec.public_ip
    fitting = [each for each in found if each.get("MapPublicIpOnLaunch", False) == public]
    return sorted(fitting or found, key=lambda each: (each["AvailabilityZone"], each["SubnetId"]))


def _named(aws: Aws, spec: Ec2Spec) -> list[Json]:
    found = {each["SubnetId"]: each for each in find_subnets(aws, {"subnet-id": spec.subnets})}
    if missing := [subnet for subnet in spec.subnets if subnet not in found]:
        message = f"There is no subnet {missing[0]} in {aws.region}."
        raise InputError(message, remedy="Check the spec's region.")
    vpcs = {subnet["VpcId"] for subnet in found.values()} | set(filter(None, [spec.vpc]))
    if len(vpcs) > 1:
        message = f"The spec spans the VPCs {' and '.join(sorted(vpcs))}."
        raise InputError(message, remedy="Keep to the subnets of one VPC.")
    return [found[subnet] for subnet in spec.subnets]
