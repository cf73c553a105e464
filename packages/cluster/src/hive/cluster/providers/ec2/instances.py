"""An instance as EC2 describes it, read in hive's terms."""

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
        self.expires_at = tags.parse_moment(self.tags.get(tags.EXPIRES_AT))
        self.hourly_price = tags.parse_number(self.tags.get(tags.HOURLY_PRICE))

    @property
    def is_live(self) -> bool:
        return self.state not in ("shutting-down", TERMINATED)

    @property
    def trusts_launch_key(self) -> bool:
        """Whether logins are still checked with the host key that is in its user data."""
        return tags.HOST_KEY in self.tags and not self.tags.get(tags.OWN_HOST_KEY)

    @property
    def is_from_up(self) -> bool:
        """A copy that someone made in the console has the same tags, but not such a token."""
        return str(self.fields.get("ClientToken")).startswith(TOKEN_PREFIX)

    @property
    def is_copy(self) -> bool:
        """Whether it has a node's tags, though neither hive nor ec2-cluster launched it."""
        return not (self.is_from_up or self.ec2_cluster_name)

    @property
    def ec2_cluster_name(self) -> re.Match[str] | None:
        """The parts of its name, if ec2-cluster launched it."""
        if tags.CLUSTER in self.tags:
            return None
        return EC2_CLUSTER_NODE.fullmatch(self.tags.get("Name", ""))

    @property
    def rank(self) -> int | None:
        """A call tags all its instances alike, so the launch index picks from its ranks.

        A copy has no rank, so it is never taken for a node.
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
        def is_primary(attachment: Json) -> bool:
            return not (attachment.get("DeviceIndex") or attachment.get("NetworkCardIndex"))

        return next((each for each in self.interfaces if is_primary(each["Attachment"])), {})

    @property
    def created_at(self) -> datetime:
        """By EC2's clock. Its launch time moves with each start, and this does not."""
        attachment = self.primary_interface.get("Attachment", {})
        moment: datetime = attachment.get("AttachTime") or self.fields["LaunchTime"]
        return moment

    @property
    def has_efa(self) -> bool:
        return any(each.get("InterfaceType", "").startswith("efa") for each in self.interfaces)

    @property
    def hours_run(self) -> float:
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
    return [Instance(fields) for each in reservations for fields in each["Instances"]]


def by_rank(instances: Iterable[Instance]) -> dict[int, Instance]:
    """The live instance of each rank. Of two, every launcher agrees that the earlier holds it."""
    holders: dict[int, Instance] = {}
    for instance in sorted(instances, key=_seniority):
        if instance.is_live and instance.rank is not None:
            holders.setdefault(instance.rank, instance)
    return dict(sorted(holders.items()))


def duplicates(instances: list[Instance]) -> list[Instance]:
    """The live instances whose rank an earlier one holds."""
    holders = by_rank(instances)
    ranked = (each for each in instances if each.is_live and each.rank is not None)
    return [each for each in ranked if each not in holders.values()]


def _seniority(instance: Instance) -> tuple[datetime, str, str]:
    return instance.created_at, instance.tags.get(tags.ATTEMPT, ""), instance.id
