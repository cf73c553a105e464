"""Lists the combinations of market, instance type and zone that meet a spec, best first."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import Aws, Json, filters
from hive.cluster.providers.ec2.capacity_reservations import Reservation, find_reservation
from hive.cluster.providers.ec2.images import Image, choose_image, find_image
from hive.cluster.providers.ec2.instance_types import Hardware, find_hardware
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.providers.ec2.subnets import choose_subnets, find_subnets
from hive.core import InputError


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One way to launch a cluster's nodes: an instance type in a subnet, spot or on demand."""

    hardware: Hardware
    image: Image
    disk_gb: int
    subnet: Json
    spot: bool
    efa: bool
    public: bool
    """Whether the cluster is reached at a public address."""
    placement_group: str | None
    reservation: Reservation | None

    @property
    def zone(self) -> str:
        """The availability zone of the subnet."""
        return str(self.subnet["AvailabilityZone"])

    @property
    def needs_elastic_ip(self) -> bool:
        """Whether it needs an Elastic IP, as a public node with several interfaces does."""
        return self.public and len(self.hardware.interfaces(efa=self.efa)) > 1

    @property
    def reach(self) -> str:
        """How the nodes are reached, as the value of the `hive:reach` tag."""
        if self.needs_elastic_ip:
            return tags.THROUGH_HEAD
        return tags.PUBLIC if self.public else tags.PRIVATE

    def __str__(self) -> str:
        return f"{self.hardware.name}{' (spot)' if self.spot else ''} in {self.zone}"


@dataclass
class OfferCatalog:
    """Finds the offers for a spec, and caches them."""

    aws: Aws
    spec: Ec2Spec
    own_placement_group: str
    _offers: dict[str | None, list[Offer]] = field(default_factory=dict)

    def offers(self, sibling: Instance | None) -> list[Offer]:
        """Return the offers in order. With a `sibling`, they match its type and its subnet."""
        key = sibling.id if sibling else None
        if key not in self._offers:
            search = _OfferSearch(self.aws, self.spec, sibling, self.own_placement_group)
            self._offers[key] = search.offers()
        return self._offers[key]


@dataclass
class _OfferSearch:
    aws: Aws
    spec: Ec2Spec
    sibling: Instance | None
    own_placement_group: str

    def offers(self) -> list[Offer]:
        """Return spot offers before on-demand ones, each ordered by type and then by zone."""
        hardware = find_hardware(self.aws, self._types())
        subnets = self._subnets()
        offered = self._offered(hardware)
        images = {
            kind: self._image(kind) for kind in {candidate.architecture for candidate in hardware}
        }
        markets = [True, False] if self.spec.spot == "prefer" else [bool(self.spec.spot)]
        offers = [
            self._offer(candidate, images[candidate.architecture], subnet, spot=spot)
            for spot, candidate, subnet in itertools.product(markets, hardware, subnets)
            if (candidate.name, subnet["AvailabilityZone"]) in offered
        ]
        if not offers:
            zones = ", ".join(dict.fromkeys(subnet["AvailabilityZone"] for subnet in subnets))
            raise InputError(
                f"AWS does not offer {' or '.join(self._types())} in {zones}.",
                remedy="Choose other zones, subnets or instance types.",
            )
        return offers

    @functools.cached_property
    def _reservation(self) -> Reservation | None:
        wanted = self.spec.capacity_reservation
        return find_reservation(self.aws, wanted) if wanted else None

    def _offer(self, hardware: Hardware, image: Image, subnet: Json, *, spot: bool) -> Offer:
        public = self.spec.public_ip
        if public is None:
            public = not self.spec.jump and subnet.get("MapPublicIpOnLaunch", False)
        return Offer(
            hardware=hardware,
            image=image,
            disk_gb=image.disk_gb(self.spec),
            subnet=subnet,
            spot=spot,
            efa=self._efa(hardware),
            public=public,
            placement_group=self._placement_group(hardware),
            reservation=self._reservation,
        )

    def _types(self) -> Sequence[str]:
        types = [self.sibling.type] if self.sibling else self.spec.instance_type
        if not self._reservation:
            return types
        if (reserved := self._reservation.fields["InstanceType"]) not in types:
            raise InputError(
                f"{self._reservation.id} is for {reserved}, not {' or '.join(types)}.",
                remedy="Correct `instance_type`.",
            )
        return [reserved]

    def _offered(self, hardware: Sequence[Hardware]) -> set[tuple[str, str]]:
        offerings = self.aws.list_all(
            "ec2:DescribeInstanceTypeOfferings",
            "InstanceTypeOfferings",
            LocationType="availability-zone",
            Filters=filters({"instance-type": [candidate.name for candidate in hardware]}),
        )
        return {(offering["InstanceType"], offering["Location"]) for offering in offerings}

    def _image(self, architecture: str) -> Image:
        """Prefer the sibling's AMI: the default changes weekly, and a cluster needs one driver."""
        pinned = (self.spec.ami or "").startswith("ami-")
        if self.sibling and not pinned and (same := find_image(self.aws, self.sibling.image_id)):
            return same
        return choose_image(self.aws, self.spec.ami, architecture)

    def _efa(self, hardware: Hardware) -> bool:
        if self.spec.efa and not hardware.efa_cards:
            raise InputError(f"{hardware.name} has no EFA.", remedy="Leave `efa` out.")
        if self.sibling:
            return self.sibling.has_efa
        return bool(hardware.efa_cards) and self._enabled_or_multi_node(self.spec.efa)

    def _placement_group(self, hardware: Hardware) -> str | None:
        if self._reservation:
            return self._reservation.placement_group
        if self.sibling:
            return self.sibling.placement_group
        if self.spec.placement_group and not hardware.fits_placement_group:
            raise InputError(
                f"{hardware.name} cannot be in a cluster placement group.",
                remedy="Leave `placement_group` out.",
            )
        wanted = hardware.fits_placement_group and self._enabled_or_multi_node(
            self.spec.placement_group
        )
        return self.own_placement_group if wanted else None

    def _enabled_or_multi_node(self, choice: bool | None) -> bool:
        return self.spec.nodes > 1 if choice is None else choice

    def _subnets(self) -> list[Json]:
        if self.sibling:
            return find_subnets(self.aws, {"subnet-id": self.sibling.fields["SubnetId"]})
        reserved = [self._reservation.fields["AvailabilityZone"]] if self._reservation else None
        return choose_subnets(self.aws, self.spec, reserved or self.spec.zones)
