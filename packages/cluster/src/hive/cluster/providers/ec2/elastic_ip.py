"""Manages the Elastic IP of rank 0, for nodes to which EC2 gives no public address."""

from collections.abc import Iterable
from typing import Any

from hive.cluster.providers.ec2.attempt import LaunchAttempt
from hive.cluster.providers.ec2.aws import Aws, AwsError, Json
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, polls
from hive.core import HiveError


def allocate(attempt: LaunchAttempt) -> None:
    """Allocate an address for the cluster, unless it has one."""
    allocated = any(resource_id.startswith("eipalloc-") for resource_id in attempt.created_ids)
    if not allocated and not attempt.resources.addresses():
        specifications = [attempt.tags_for("elastic-ip")]
        attempt.create("ec2:AllocateAddress", Domain="vpc", TagSpecifications=specifications)


def attach(attempt: LaunchAttempt, head: Instance) -> None:
    """Attach one address to `head`, and release any other that the cluster has."""
    resources = attempt.resources
    interface = head.primary_interface["NetworkInterfaceId"]
    allocate(attempt)
    for _ in polls(2 * POLLS_TO_APPEAR):
        addresses = resources.addresses()
        if any(address.get("NetworkInterfaceId") == interface for address in addresses):
            return release_unused(resources.aws, addresses)
        if addresses:
            # Two launchers may each have allocated one, and both choose the same.
            chosen = min(address["AllocationId"] for address in addresses)
            where = {"NetworkInterfaceId": interface, "AllowReassociation": True}
            _call_ignoring_missing(
                resources.aws, "ec2:AssociateAddress", AllocationId=chosen, **where
            )
    raise HiveError(f"The Elastic IP of {resources.cluster} does not show on {head.id}.")


def release_unused(aws: Aws, addresses: Iterable[Json]) -> None:
    """Release the addresses that are not attached to anything."""
    for address in addresses:
        if not address.get("AssociationId"):
            _call_ignoring_missing(aws, "ec2:ReleaseAddress", AllocationId=address["AllocationId"])


def _call_ignoring_missing(aws: Aws, action: str, **parameters: Any) -> None:
    try:
        aws.call(action, **parameters)
    except AwsError as error:
        if not error.is_missing:
            raise
