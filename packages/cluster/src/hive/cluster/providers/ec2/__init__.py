"""Clusters of EC2 instances. Their tags are the truth about them."""

from hive.cluster.hooks import ProviderKind, hookimpl


@hookimpl
def hive_cluster_providers() -> list[ProviderKind]:
    return [ProviderKind("ec2", "hive.cluster.providers.ec2.provider:Ec2Provider")]
