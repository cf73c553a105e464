"""The EC2 provider. The tags of a cluster's resources are the source of truth about it."""

from hive.cluster.hooks import ProviderKind, hookimpl


@hookimpl
def hive_cluster_providers() -> list[ProviderKind]:
    """Register the `ec2` provider."""
    return [ProviderKind("ec2", "hive.cluster.providers.ec2.provider:Ec2Provider")]
