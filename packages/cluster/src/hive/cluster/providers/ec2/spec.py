"""The keys of a spec with `provider: ec2`."""

import ipaddress
import re
from datetime import timedelta
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hive.cluster.spec import Limit, Spec, split_list

MAX_NODES = 256
MAX_TAGS = 30
WIDEST_PREFIX = {4: 8, 6: 32}


def _matching(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"it should look like {example}")
        return text

    return AfterValidator(check)


def _network(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError("it should be an address or a range such as 203.0.113.0/24") from None
    if network.prefixlen < WIDEST_PREFIX[network.version]:
        raise ValueError("hive does not open SSH to the world; give your own network's range")
    return str(network)


def _spot(value: object) -> object:
    words = {"true": True, "yes": True, "false": False, "no": False, "prefer": "prefer"}
    if str(value).lower() not in words:
        raise ValueError("it should be true, false or prefer")
    return words[str(value).lower()]


def _own_tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if key == "Name" or key.lower().startswith(("aws:", "hive:")):
            raise ValueError("Name, and keys that start with aws: or hive:, are taken")
        if not 0 < len(key) <= 128 or len(value) > 256:
            raise ValueError("a tag has a key of 1 to 128 characters, and a value of up to 256")
    return tags


Listed = BeforeValidator(split_list)
InstanceType = Annotated[str, _matching(r"[a-z][a-z0-9-]*\.[a-z0-9-]+", "g5.xlarge")]
Region = Annotated[str, _matching(r"[a-z]+(-[a-z]+)+-\d+", "us-east-1")]
Zone = Annotated[str, _matching(r"[a-z][a-z0-9-]+", "us-east-1a")]
Subnet = Annotated[str, _matching(r"subnet-\w+", "subnet-0123abcd")]
Group = Annotated[str, _matching(r"sg-\w+", "sg-0123abcd")]
Network = Annotated[str, AfterValidator(_network)]
PublicKey = Annotated[str, _matching(r"(ssh|ecdsa|sk)-\S+ [\w+/=]+( .*)?", "ssh-ed25519 AAAA...")]
Hops = Annotated[str, _matching(r"[\w\[][\w.:@,\[\]-]{0,254}", "ubuntu@bastion.example")]


class Ec2Spec(Spec):
    """The desired state of an EC2 cluster. docs/guide/ec2.md describes each key."""

    place: ClassVar = ("region", "account")
    remembered: ClassVar = (*place, "profile", "ec2_cluster")

    nodes: int = Field(default=1, ge=1, le=MAX_NODES)
    instance_type: Annotated[tuple[InstanceType, ...], Listed, Field(min_length=1, max_length=20)]
    max_lifetime: Limit = timedelta(hours=8)
    timeout: Limit = timedelta(minutes=10)
    spot: Annotated[bool | Literal["prefer"], BeforeValidator(_spot)] = False
    capacity_reservation: Annotated[str, _matching(r"cr-\w+", "cr-0123abcd")] | None = None

    profile: str | None = None
    account: Annotated[str, _matching(r"\d{12}", "123456789012")] | None = None
    region: Region | None = None
    zones: Annotated[tuple[Zone, ...], Listed] = ()
    vpc: Annotated[str, _matching(r"vpc-\w+", "vpc-0123abcd")] | None = None
    subnets: Annotated[tuple[Subnet, ...], Listed, Field(max_length=50)] = ()
    security_groups: Annotated[tuple[Group, ...], Listed] = ()
    ssh_from: Annotated[Annotated[tuple[Network, ...], Field(max_length=50)] | None, Listed] = None
    public_ip: bool | None = None
    jump: Hops | None = None
    placement_group: bool | None = None
    efa: bool | None = None

    ami: Annotated[str, _matching(r"ami-\w+|/[\w./-]+", "ami-0123abcd, or an SSM path")] | None = (
        None
    )
    user: Annotated[str, _matching(r"\w[\w.-]{0,63}", "ubuntu")] | None = None
    key_name: str | None = None
    authorized_keys: Annotated[tuple[PublicKey, ...], Listed] = ()
    instance_profile: str | None = None
    disk_gb: int | None = Field(default=None, ge=1, le=65_536)
    disk_type: Literal["gp3", "gp2", "io1", "io2", "standard"] = "gp3"
    disk_iops: int | None = Field(default=None, ge=100)
    ebs_optimized: bool | None = None
    tags: Annotated[dict[str, str], AfterValidator(_own_tags)] = Field(
        default={}, max_length=MAX_TAGS
    )

    ec2_cluster: str | None = None
    """The name under which ec2-cluster knows this cluster."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.spot and self.capacity_reservation:
            raise ValueError("'spot' and 'capacity_reservation' exclude each other")
        if self.disk_type.startswith("io") and not self.disk_iops:
            raise ValueError(f"a disk of type {self.disk_type} needs 'disk_iops'")
        if self.disk_iops and self.disk_type in ("gp2", "standard"):
            raise ValueError(f"a disk of type {self.disk_type} takes no 'disk_iops'")
        return self
