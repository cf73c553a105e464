"""Finds the resources of one cluster, by its tag and by the names that ec2-cluster gives."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import Aws, Json, filters
from hive.cluster.providers.ec2.instances import Instance, in_reservations

EC2_CLUSTER_GROUP = "-intracluster-ssh"
EC2_CLUSTER_PLACEMENT = "-placement-group"


@dataclass(frozen=True)
class ClusterResources:
    """Searches one region for the resources of one cluster."""

    aws: Aws
    cluster: str
    ec2_cluster: str | None = None

    @property
    def group_name(self) -> str:
        """The name of the cluster's security group, which its placement group has too."""
        return f"hive-{self.cluster}"

    def instances(self) -> list[Instance]:
        """Return the cluster's instances, including those that ended in about the last hour."""
        tagged = in_reservations(self._tagged("ec2:DescribeInstances", "Reservations"))
        tags.check_version(instance.fields for instance in tagged)
        return tagged + self._launched_by_ec2_cluster()

    def _launched_by_ec2_cluster(self) -> list[Instance]:
        if not self.ec2_cluster:
            return []
        named = filters({"tag:Name": f"{_literal(self.ec2_cluster)}-node*"})
        reservations = self.aws.list_all("ec2:DescribeInstances", "Reservations", Filters=named)
        return [
            instance
            for instance in in_reservations(reservations)
            if (name := instance.ec2_cluster_name) and name["cluster"] == self.ec2_cluster
        ]

    def security_groups(self) -> list[Json]:
        """Return the security groups that hive or ec2-cluster created for the cluster."""
        return self._tagged("ec2:DescribeSecurityGroups", "SecurityGroups") + self._named(
            "ec2:DescribeSecurityGroups", "SecurityGroups", EC2_CLUSTER_GROUP
        )

    def placement_groups(self) -> list[Json]:
        """Return the placement groups that hive or ec2-cluster created for the cluster."""
        groups = self._tagged("ec2:DescribePlacementGroups", "PlacementGroups") + self._named(
            "ec2:DescribePlacementGroups", "PlacementGroups", EC2_CLUSTER_PLACEMENT
        )
        return _not_deleted(groups)

    def addresses(self) -> list[Json]:
        """Return the cluster's Elastic IPs."""
        return self._tagged("ec2:DescribeAddresses", "Addresses")

    def volumes(self) -> list[Json]:
        """Return the cluster's EBS volumes that are not being deleted."""
        return _not_deleted(self._tagged("ec2:DescribeVolumes", "Volumes"))

    def interfaces(self) -> list[Json]:
        """Return the cluster's network interfaces."""
        return self._tagged("ec2:DescribeNetworkInterfaces", "NetworkInterfaces")

    def _tagged(self, action: str, key: str) -> list[Json]:
        # A cluster's name holds no wildcard, so the match is exact.
        return self.aws.list_all(
            action, key, Filters=filters({f"tag:{tags.CLUSTER}": self.cluster})
        )

    def _named(self, action: str, key: str, suffix: str) -> list[Json]:
        if not self.ec2_cluster:
            return []
        named = filters({"group-name": _literal(self.ec2_cluster + suffix)})
        return self.aws.list_all(action, key, Filters=named)


def _literal(text: str) -> str:
    return re.sub(r"[*?\\]", r"\\\g<0>", text)


def _not_deleted(resources: Iterable[Json]) -> list[Json]:
    return [
        resource for resource in resources if resource.get("State") not in ("deleting", "deleted")
    ]
