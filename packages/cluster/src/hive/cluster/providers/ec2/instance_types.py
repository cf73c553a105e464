"""What an instance type has, and the network interfaces that make use of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from hive.cluster.providers.ec2.aws import Aws, Json, filters
from hive.core import InputError

# On the types with 32 cards, each four share the bandwidth for ordinary IP traffic.
_SHARED_BY = {32: 4}


@dataclass(frozen=True)
class Hardware:
    fields: Json

    @property
    def name(self) -> str:
        return str(self.fields["InstanceType"])

    @property
    def architecture(self) -> str:
        supported = self.fields["ProcessorInfo"]["SupportedArchitectures"]
        return "arm64" if "arm64" in supported else "x86_64"

    @property
    def gpus(self) -> str | None:
        gpus = self.fields.get("GpuInfo", {}).get("Gpus", ())
        return ", ".join(f"{gpu['Count']} {gpu['Name']}" for gpu in gpus) or None

    @property
    def has_instance_storage(self) -> bool:
        return bool(self.fields.get("InstanceStorageSupported"))

    @property
    def fits_placement_group(self) -> bool:
        return "cluster" in self.fields.get("PlacementGroupInfo", {}).get("SupportedStrategies", ())

    @property
    def efa_cards(self) -> int:
        network = self.fields["NetworkInfo"]
        if not network.get("EfaSupported"):
            return 0
        return int(network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 1))

    def interfaces(self, *, efa: bool) -> list[Json]:
        """One on each card for EFA. Where one card has no EFA, that is the first."""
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
    """Those of the types that the region has, in the order given."""
    wanted = filters({"instance-type": names})
    found = aws.every("ec2:DescribeInstanceTypes", "InstanceTypes", Filters=wanted)
    known = {each["InstanceType"]: Hardware(each) for each in found}
    if missing := [name for name in names if name not in known]:
        raise InputError(
            f"{aws.region} has no instance type {missing[0]}.",
            remedy="Check its spelling, or choose another region.",
        )
    return [known[name] for name in dict.fromkeys(names)]
