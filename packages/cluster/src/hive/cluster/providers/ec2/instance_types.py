"""Looks up the hardware of instance types, and lays out their network interfaces."""

from collections.abc import Sequence
from dataclasses import dataclass

from hive.cluster.providers.ec2.aws import Aws, Json, filters
from hive.core import InputError

# On the types with 32 cards, each four share the bandwidth for ordinary IP traffic.
_SHARED_BY = {32: 4}


@dataclass(frozen=True)
class Hardware:
    """The hardware of an instance type, as EC2 describes it."""

    fields: Json

    @property
    def name(self) -> str:
        """The type's name, such as `g5.xlarge`."""
        return str(self.fields["InstanceType"])

    @property
    def architecture(self) -> str:
        """The CPU architecture, which the AMI must match."""
        supported = self.fields["ProcessorInfo"]["SupportedArchitectures"]
        return "arm64" if "arm64" in supported else "x86_64"

    @property
    def gpus(self) -> str | None:
        """The number and model of its GPUs as text, or None if it has none."""
        gpus = self.fields.get("GpuInfo", {}).get("Gpus", ())
        return ", ".join(f"{gpu['Count']} {gpu['Name']}" for gpu in gpus) or None

    @property
    def has_instance_storage(self) -> bool:
        """Whether it has local disks, which stopping erases."""
        return bool(self.fields.get("InstanceStorageSupported"))

    @property
    def fits_placement_group(self) -> bool:
        """Whether it can be launched in a cluster placement group."""
        return "cluster" in self.fields.get("PlacementGroupInfo", {}).get("SupportedStrategies", ())

    @property
    def efa_cards(self) -> int:
        """The number of EFA interfaces that it supports."""
        network = self.fields["NetworkInfo"]
        if not network.get("EfaSupported"):
            return 0
        return int(network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 1))

    def interfaces(self, *, efa: bool) -> list[Json]:
        """Return its network interfaces: a single one, or one on each network card for EFA.

        If one of the cards does not support EFA, it is the first.
        """
        if not efa:
            return [{"DeviceIndex": 0}]
        cards = self.fields["NetworkInfo"].get("MaximumNetworkCards", 1)
        first = "efa" if self.efa_cards >= cards else "interface"
        others = [
            {
                "NetworkCardIndex": card,
                "DeviceIndex": 1,
                "InterfaceType": "efa-only" if card % _SHARED_BY.get(cards, cards) else "efa",
            }
            for card in range(1, cards)
        ]
        return [{"NetworkCardIndex": 0, "DeviceIndex": 0, "InterfaceType": first}, *others]


def find_hardware(aws: Aws, names: Sequence[str]) -> list[Hardware]:
    """Return the hardware of the types in the given order, or raise if the region lacks one."""
    by_name = filters({"instance-type": names})
    descriptions = aws.list_all("ec2:DescribeInstanceTypes", "InstanceTypes", Filters=by_name)
    known = {fields["InstanceType"]: Hardware(fields) for fields in descriptions}
    if missing := [name for name in names if name not in known]:
        raise InputError(
            f"{aws.region} has no instance type {missing[0]}.",
            remedy="Check its spelling, or choose another region.",
        )
    return [known[name] for name in dict.fromkeys(names)]
