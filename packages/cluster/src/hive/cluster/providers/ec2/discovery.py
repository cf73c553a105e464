"""Finds clusters from their tags alone, in one region or in all."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import Aws, AwsError, Json, filters, is_configured
from hive.cluster.providers.ec2.instances import Instance, by_rank, in_reservations
from hive.cluster.providers.ec2.resources import EC2_CLUSTER_GROUP
from hive.cluster.providers.ec2.security_group import listed_networks
from hive.cluster.providers.ec2.spec import MAX_NODES, Ec2Spec
from hive.cluster.providers.interface import ALL_REGIONS
from hive.cluster.spec import name_from
from hive.core import InputError, validate

_UNKNOWN_TYPE = "unknown.unknown"
_EC2_CLUSTER_GROUP = re.compile(rf"(.+-\d+node-cluster\d+){EC2_CLUSTER_GROUP}")

log = logging.getLogger("hive")


def discover(region: str | None) -> list[Ec2Spec]:
    """Return a spec for each cluster in a region, in the default region, or in all regions."""
    if not region and not is_configured():
        return []
    if region != ALL_REGIONS:
        aws = Aws(None, region)
        return _in_region(aws, aws.identity.account) if aws.region else []
    home = Aws(None, Aws(None, None).region or "us-east-1")
    account = home.identity.account
    regions = [entry["RegionName"] for entry in home.list_all("ec2:DescribeRegions", "Regions")]
    with ThreadPoolExecutor(16) as pool:
        by_region = pool.map(
            lambda name: _in_region_or_warn(Aws(None, name), account), sorted(regions)
        )
        return [spec for specs in by_region for spec in specs]


def _in_region_or_warn(aws: Aws, account: str) -> list[Ec2Spec]:
    try:
        return _in_region(aws, account)
    except AwsError as error:
        log.warning("%s was not searched. %s", aws.region, error.message)
        return []


def _in_region(aws: Aws, account: str) -> list[Ec2Spec]:
    common = {"provider": "ec2", "profile": aws.profile, "account": account, "region": aws.region}
    clusters = defaultdict[str, Json](lambda: common | {"instance_type": _UNKNOWN_TYPE})
    for values in [*_from_leftovers(aws), *_from_instances(aws)]:
        clusters[values["name"]] |= values
    specs = []
    for name, values in clusters.items():
        try:
            specs.append(validate(Ec2Spec, values, source=f"The cluster {name} in {aws.region}"))
        except InputError as error:
            log.warning("%s", error.message)
    return specs


def _from_leftovers(aws: Aws) -> Iterator[Json]:
    """Yield the clusters that still have an address or a group, even if their nodes have ended."""
    tagged = filters({"tag-key": tags.CLUSTER})
    for address in aws.list_all("ec2:DescribeAddresses", "Addresses", Filters=tagged):
        yield {"name": tags.of(address)[tags.CLUSTER]}
    for group in aws.list_all("ec2:DescribeSecurityGroups", "SecurityGroups", Filters=tagged):
        yield {"name": tags.of(group)[tags.CLUSTER], "ssh_from": listed_networks(group)}
    named = filters({"group-name": f"*{EC2_CLUSTER_GROUP}"})
    for group in aws.list_all("ec2:DescribeSecurityGroups", "SecurityGroups", Filters=named):
        if match := _EC2_CLUSTER_GROUP.fullmatch(group["GroupName"]):
            yield {"name": name_from(match[1]), "ec2_cluster": match[1]}


def _from_instances(aws: Aws) -> Iterator[Json]:
    clusters = defaultdict(list)
    for criteria in ({"tag-key": tags.CLUSTER}, {"tag:Name": "*node-cluster*-node*"}):
        reservations = aws.list_all(
            "ec2:DescribeInstances", "Reservations", Filters=filters(criteria)
        )
        for instance in in_reservations(reservations):
            if instance.is_live and (name := _cluster_of(instance)):
                clusters[name].append(instance)
    return (_values(name, instances) for name, instances in clusters.items())


def _cluster_of(instance: Instance) -> str | None:
    name = instance.ec2_cluster_name
    return name_from(name["cluster"]) if name else instance.tags.get(tags.CLUSTER)


def _values(name: str, instances: list[Instance]) -> Json:
    first = min(instances, key=lambda instance: (instance.is_copy, instance.created_at))
    old_name = first.ec2_cluster_name
    return {
        "name": name,
        "nodes": min(max(by_rank(instances), default=0) + 1, MAX_NODES),
        "instance_type": first.type,
        "spot": first.is_spot,
        "max_lifetime": first.tags.get(tags.LIFETIME, tags.NEVER),
        "ec2_cluster": old_name["cluster"] if old_name else first.tags.get(tags.EC2_CLUSTER),
    }
