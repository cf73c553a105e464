"""The tags by which hive knows what it made. docs/guide/ec2.md describes each."""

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
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def of(resource: Json) -> dict[str, str]:
    listed = resource.get("Tags") or resource.get("TagSet") or ()
    return {tag["Key"]: tag.get("Value", "") for tag in listed}


def refuse_newer(resources: Iterable[Json]) -> None:
    for tags in map(of, resources):
        if tags.get(VERSION, "").isdecimal() and int(tags[VERSION]) > FORMAT_VERSION:
            raise HiveError(
                f"{tags[CLUSTER]} was launched by a newer version of hive.",
                remedy="Upgrade hivectl-cluster.",
            )


def owner_name(arn: str) -> str:
    """Some tools name each session of a role after the time, which says nothing of who has it."""
    return re.sub(r"(:assumed-role/[^/]+)/(botocore-session-)?\d+$", r"\1", arn)[:256]


def format_moment(moment: datetime | None) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds") if moment else NEVER


def parse_moment(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "").astimezone(UTC)
    except ValueError:
        return None


def parse_number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else None


def format_ranks(ranks: Iterable[int]) -> str:
    """A bit for each rank, in hexadecimal, so that any set of them fits in a tag."""
    return f"{sum(1 << rank for rank in ranks):#x}"


def parse_ranks(text: str) -> list[int]:
    bits = int(text, 16) if re.fullmatch(r"0x[0-9a-f]{1,64}", text) else 0
    return [rank for rank in range(bits.bit_length()) if bits >> rank & 1]
