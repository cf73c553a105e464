"""The Elastic IP of rank 0, for nodes to which EC2 gives no public address."""

from collections.abc import Iterable
from typing import Any

from hive.cluster.providers.ec2.attempt import Attempt
from hive.cluster.providers.ec2.aws import Aws, AwsError, Json
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, polls
from hive.core import HiveError


def allocate(attempt: Attempt) -> None:
    """Get the cluster an address, unless it has one."""
    allocated = any(each.startswith("eipalloc-") for each in attempt.made)
    if not allocated and not attempt.resources.addresses():
        specifications = [attempt.tags_for("elastic-ip")]
        attempt.make("ec2:AllocateAddress", Domain="vpc", TagSpecifications=specifications)


def attach(attempt: Attempt, head: Instance) -> None:
    """Leave the cluster with one address, and that on `head`."""
    resources = attempt.resources
    interface = head.primary_interface["NetworkInterfaceId"]
    allocate(attempt)
    for _ in polls(2 * POLLS_TO_APPEAR):
        addresses = resources.addresses()
        if any(each.get("NetworkInterfaceId") == interface for each in addresses):
            return release_unused(resources.aws, addresses)
        if addresses:
            # Two launchers may each have allocated one, and both choose the same.
            chosen = min(each["AllocationId"] for each in addresses)
            where = {"NetworkInterfaceId": interface, "AllowReassociation": True}
            _unless_gone(resources.aws, "ec2:AssociateAddress", AllocationId=chosen, **where)
    raise HiveError(f"The Elastic IP of {resources.cluster} does not show on {head.id}.")


def release_unused(aws: Aws, addresses: Iterable[Json]) -> None:
    for address in addresses:
        if not address.get("AssociationId"):
            _unless_gone(aws, "ec2:ReleaseAddress", AllocationId=address["AllocationId"])


def _unless_gone(aws: Aws, action: str, **parameters: Any) -> None:
    try:
        aws.call(action, **parameters)
    except AwsError as error:
        if not error.is_missing:
            raise
