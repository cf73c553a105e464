"""The tags that mark the resources that hive creates. docs/guide/ec2.md describes each."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from hive.cluster.providers.ec2.aws import Json
from hive.core import HiveError

FORMAT_VERSION = 1

VERSION = "hive:version"
CLUSTER = "hive:cluster"
OWNER = "hive:owner"
ATTEMPT = "hive:attempt"
CREATED_AT = "hive:created-at"
RANKS = "hive:ranks"
USER = "hive:user"
REACH = "hive:reach"
JUMP = "hive:jump"
HOST_KEY = "hive:host-key"
OWN_HOST_KEY = "hive:own-host-key"
LOGIN_KEY = "hive:login-key"
LIFETIME = "hive:lifetime"
EXPIRES_AT = "hive:expires-at"
HOURLY_PRICE = "hive:hourly-price"
EARLIER_HOURS = "hive:earlier-hours"
EC2_CLUSTER = "hive:ec2-cluster"

NEVER = "none"
PUBLIC, THROUGH_HEAD, PRIVATE = "public", "elastic-ip", "private"


def as_list(tags: Mapping[str, str]) -> list[Json]:
    """Convert a mapping to EC2's list of tags."""
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def of(resource: Json) -> dict[str, str]:
    """Return a resource's tags as a mapping."""
    listed = resource.get("Tags") or resource.get("TagSet") or ()
    return {tag["Key"]: tag.get("Value", "") for tag in listed}


def check_version(resources: Iterable[Json]) -> None:
    """Raise if a resource was tagged by a version of hive with a newer tag format."""
    for tags in map(of, resources):
        if tags.get(VERSION, "").isdecimal() and int(tags[VERSION]) > FORMAT_VERSION:
            raise HiveError(
                f"{tags[CLUSTER]} was launched by a newer version of hive.",
                remedy="Upgrade hivectl-cluster.",
            )


def owner_name(arn: str) -> str:
    """Return the owner for an ARN, without a role's session name if that is only a timestamp."""
    return re.sub(r"(:assumed-role/[^/]+)/(botocore-session-)?\d+$", r"\1", arn)[:256]


def format_timestamp(timestamp: datetime | None) -> str:
    """Format a time for a tag, with "none" for None."""
    return timestamp.astimezone(UTC).isoformat(timespec="seconds") if timestamp else NEVER


def parse_timestamp(text: str | None) -> datetime | None:
    """Parse a tag's time, or return None if it is missing or invalid."""
    try:
        return datetime.fromisoformat(text or "").astimezone(UTC)
    except ValueError:
        return None


def parse_number(text: str | None) -> float | None:
    """Parse a tag's decimal number, or return None if it is missing or invalid."""
    return float(text) if text and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else None


def format_ranks(ranks: Iterable[int]) -> str:
    """Encode ranks as a hexadecimal bit mask, so that any set of them fits in a tag."""
    return f"{sum(1 << rank for rank in ranks):#x}"


def parse_ranks(text: str) -> list[int]:
    """Decode the bit mask of `format_ranks`. Invalid text gives no ranks."""
    bits = int(text, 16) if re.fullmatch(r"0x[0-9a-f]{1,64}", text) else 0
    return [rank for rank in range(bits.bit_length()) if bits >> rank & 1]
