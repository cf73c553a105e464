"""The sandbox provider, whose nodes are real SSH servers on this machine's loopback address."""

from hive.cluster.hooks import ProviderKind, hookimpl


@hookimpl
def hive_cluster_providers() -> list[ProviderKind]:
    """Register the `local` provider."""
    return [ProviderKind("local", "hive.cluster.providers.local.provider:LocalProvider")]
