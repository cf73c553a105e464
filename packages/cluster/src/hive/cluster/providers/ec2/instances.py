"""Interprets EC2's description of an instance, and decides which instance holds each rank."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from hive.cluster.plan import PENDING, RUNNING
from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import Json

EC2_CLUSTER_NODE = re.compile(r"(?P<cluster>.+-(?P<size>\d+)node-cluster\d+)-node(?P<n>[1-9]\d*)")
TOKEN_PREFIX = "hive-"
TERMINATED = "terminated"


class Instance:
    """An EC2 instance, with the values of hive's tags."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.tags = tags.of(fields)
        self.id: str = fields["InstanceId"]
        self.type: str = fields["InstanceType"]
        self.image_id: str = fields["ImageId"]
        self.state: str = fields["State"]["Name"]
        self.state_reason: str = fields.get("StateReason", {}).get("Code", "")
        self.zone: str = fields["Placement"]["AvailabilityZone"]
        self.placement_group: str | None = fields["Placement"].get("GroupName") or None
        self.public_address: str | None = fields.get("PublicIpAddress")
        self.private_address: str | None = fields.get("PrivateIpAddress")
        self.interfaces: list[Json] = fields.get("NetworkInterfaces", [])
        self.reach = self.tags.get(tags.REACH)
        self.host_key = self.tags.get(tags.OWN_HOST_KEY) or self.tags.get(tags.HOST_KEY)
        self.is_spot = fields.get("InstanceLifecycle") == "spot"
        self.expires_at = tags.parse_timestamp(self.tags.get(tags.EXPIRES_AT))
        self.hourly_price = tags.parse_number(self.tags.get(tags.HOURLY_PRICE))

    @property
    def is_live(self) -> bool:
        """Whether it is neither shutting down nor terminated."""
        return self.state not in ("shutting-down", TERMINATED)

    @property
    def trusts_launch_key(self) -> bool:
        """Whether logins are still checked with the host key that is in its user data."""
        return tags.HOST_KEY in self.tags and not self.tags.get(tags.OWN_HOST_KEY)

    @property
    def is_from_up(self) -> bool:
        """Whether hive launched it. A copy made in the console has the tags, but not the token."""
        return str(self.fields.get("ClientToken")).startswith(TOKEN_PREFIX)

    @property
    def is_copy(self) -> bool:
        """Whether it has a node's tags, though neither hive nor ec2-cluster launched it."""
        return not (self.is_from_up or self.ec2_cluster_name)

    @property
    def ec2_cluster_name(self) -> re.Match[str] | None:
        """The parts of its name, if ec2-cluster launched it, and otherwise None."""
        if tags.CLUSTER in self.tags:
            return None
        return EC2_CLUSTER_NODE.fullmatch(self.tags.get("Name", ""))

    @property
    def rank(self) -> int | None:
        """The instance's rank, or None for a copy, which is never treated as a node.

        One call gives all its instances the same tags, so the launch index selects one of the
        tagged ranks.
        """
        if self.is_copy:
            return None
        if name := self.ec2_cluster_name:
            return int(name["n"]) - 1
        ranks = tags.parse_ranks(self.tags.get(tags.RANKS, ""))
        index = self.fields.get("AmiLaunchIndex", 0)
        return ranks[index] if index < len(ranks) else None

    @property
    def primary_interface(self) -> Json:
        """The instance's first network interface, or an empty mapping if it has none."""

        def is_primary(attachment: Json) -> bool:
            return not (attachment.get("DeviceIndex") or attachment.get("NetworkCardIndex"))

        return next(
            (interface for interface in self.interfaces if is_primary(interface["Attachment"])), {}
        )

    @property
    def created_at(self) -> datetime:
        """The time of its first launch by EC2's clock. Unlike `LaunchTime`, a start leaves it."""
        attachment = self.primary_interface.get("Attachment", {})
        timestamp: datetime = attachment.get("AttachTime") or self.fields["LaunchTime"]
        return timestamp

    @property
    def has_efa(self) -> bool:
        """Whether it was launched with an EFA interface."""
        return any(
            interface.get("InterfaceType", "").startswith("efa") for interface in self.interfaces
        )

    @property
    def hours_run(self) -> float:
        """The hours for which it has run, over all its starts."""
        earlier = tags.parse_number(self.tags.get(tags.EARLIER_HOURS)) or 0.0
        latest: timedelta = self._ran_until() - self.fields["LaunchTime"]
        return earlier + max(latest / timedelta(hours=1), 0.0)

    def _ran_until(self) -> datetime:
        now = datetime.now(UTC)
        if self.state in (PENDING, RUNNING):
            return now
        reason = self.fields.get("StateTransitionReason", "")
        if stopped := re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", reason):
            return datetime.fromisoformat(stopped[1]).replace(tzinfo=UTC)
        return min(self.expires_at or now, now)


def in_reservations(reservations: Iterable[Json]) -> list[Instance]:
    """Return the instances in the `Reservations` of a DescribeInstances response."""
    return [Instance(fields) for reservation in reservations for fields in reservation["Instances"]]


def by_rank(instances: Iterable[Instance]) -> dict[int, Instance]:
    """Return the live instance of each rank. Of two, every launcher picks the older one."""
    ranked: dict[int, Instance] = {}
    for instance in sorted(instances, key=_age_order):
        if instance.is_live and instance.rank is not None:
            ranked.setdefault(instance.rank, instance)
    return dict(sorted(ranked.items()))


def duplicates(instances: list[Instance]) -> list[Instance]:
    """Return the live instances whose rank an older instance already holds."""
    ranked = by_rank(instances)
    candidates = (
        instance for instance in instances if instance.is_live and instance.rank is not None
    )
    return [instance for instance in candidates if instance not in ranked.values()]


def _age_order(instance: Instance) -> tuple[datetime, str, str]:
    return instance.created_at, instance.tags.get(tags.ATTEMPT, ""), instance.id
