"""Works out what a plan will launch and cost, to be shown before anything is paid for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hive.cluster.plan import Plan, Quote
from hive.cluster.providers.ec2.instance_types import Hardware, find_hardware
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.lifetime import deadline_for, tagged_lifetime
from hive.cluster.providers.ec2.offers import Offer, OfferCatalog
from hive.cluster.providers.ec2.prices import Prices
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.spec import format_limit
from hive.core import format_duration, format_time


def storage_warnings(hardware: Iterable[Hardware]) -> list[str]:
    """Return a warning if stopping would erase the local disks of any of these types."""
    names = " and ".join(
        dict.fromkeys(candidate.name for candidate in hardware if candidate.has_instance_storage)
    )
    return [f"Stopping erases the instance storage (NVMe) of {names}."] if names else []


@dataclass(frozen=True, kw_only=True)
class QuoteBuilder:
    """Builds the quote for a plan from the existing instances and the offers for new ones."""

    spec: Ec2Spec
    plan: Plan
    ranked: Mapping[int, Instance]
    catalog: OfferCatalog
    prices: Prices

    def quote(self, ssh_from: Sequence[str] | None) -> Quote:
        """Return the quote. `ssh_from` has the networks to show, or None to omit that line."""
        leaving = {node.id for node in self.plan.remove}
        kept = [instance for instance in self.ranked.values() if instance.id not in leaving]
        count, offers, lifetime = len(self.plan.launch), self._offers, self._lifetime
        current = [self._price_of(instance) for instance in kept]
        current += [self.prices.of(offer) for offer in offers[:1]] * count
        at_most = [self._ceiling_of(instance) for instance in kept]
        at_most += [_highest(map(self.prices.at_most, offers))] * count
        ceiling = _total(at_most)
        hours = lifetime / timedelta(hours=1) if lifetime else None
        return Quote(
            details=dict(self._details(ssh_from)),
            hourly_price=_total(current),
            lifetime=lifetime,
            worst_case=None if ceiling is None or hours is None else round(ceiling * hours, 2),
            warnings=tuple(self._warnings(kept)),
        )

    @property
    def _offers(self) -> list[Offer]:
        sibling = next(iter(self.ranked.values()), None)
        return self.catalog.offers(sibling) if self.plan.launch else []

    @property
    def _lifetime(self) -> timedelta | None:
        deadline = deadline_for(None, self.ranked.values())
        remaining = deadline - datetime.now(UTC) if deadline else None
        lifetime = self.spec.max_lifetime
        if not self.plan.applies_spec:
            lifetime = tagged_lifetime(self.ranked.values(), otherwise=lifetime)
        return (
            max(remaining, lifetime)
            if remaining and lifetime and self.plan.start
            else remaining or lifetime
        )

    def _price_of(self, instance: Instance) -> float | None:
        known = instance.hourly_price
        return self.prices.on_demand(instance.type) if known is None else known

    def _ceiling_of(self, instance: Instance) -> float | None:
        return (
            self.prices.on_demand(instance.type) if instance.is_spot else self._price_of(instance)
        )

    def _details(self, ssh_from: Sequence[str] | None) -> Iterator[tuple[str, str]]:
        yield "account", f"{self.spec.account}, {self.spec.region}"
        if offers := self._offers:
            yield from _describe(self.spec, offers)
        if ssh_from is not None:
            yield "ssh from", ", ".join(ssh_from) or "wherever its security groups allow"
        if lifetime := self._lifetime:
            end = "terminates" if any(offer.spot for offer in offers) else "stops"
            yield "lifetime", f"{format_duration(lifetime)}, and then it {end} itself"
        else:
            yield "lifetime", f"{format_limit(None)}: it runs until you stop it"

    def _warnings(self, kept: Sequence[Instance]) -> Iterator[str]:
        offers = self._offers
        hardware = [offer.hardware for offer in offers]
        yield from storage_warnings(hardware or find_hardware(self.catalog.aws, [kept[0].type]))
        if any(offer.spot for offer in offers):
            yield "EC2 may take a spot node back at 2 minutes' notice, and its disk with it."
        if self.spec.nodes > 1 and any(offer.needs_elastic_ip for offer in offers):
            yield (
                "With several network cards only rank 0 gets a public address. The others are "
                "reached through it, and have no internet unless their subnet has a NAT gateway."
            )
        if offers and not offers[0].public and not self.spec.jump:
            yield "The nodes get no public address. Without a VPN, set `jump` or `public_ip: true`."


def _describe(spec: Ec2Spec, offers: Sequence[Offer]) -> Iterator[tuple[str, str]]:
    first = offers[0]
    yield "type", ", then ".join(dict.fromkeys(map(_kind, offers)))
    yield "zone", ", then ".join(dict.fromkeys(offer.zone for offer in offers))
    if reservation := first.reservation:
        start = f", from {format_time(reservation.starts_at)}" if reservation.starts_at else ""
        kind = "Capacity Block, paid in advance" if reservation.is_block else "reservation"
        yield "capacity", f"{reservation.id} ({kind}){start}"
    yield "image", f"{first.image.name} ({first.image.id}), as {spec.user or first.image.user}"
    yield "disk", f"{first.disk_gb} GB {spec.disk_type}, encrypted"
    if network := list(_network(spec, first)):
        yield "network", ", ".join(network)


def _kind(offer: Offer) -> str:
    gpus = f" ({offer.hardware.gpus})" if offer.hardware.gpus else ""
    return f"{offer.hardware.name}{gpus}{' spot' if offer.spot else ''}"


def _network(spec: Ec2Spec, offer: Offer) -> Iterator[str]:
    if offer.placement_group:
        yield "placement group"
    if offer.efa:
        yield f"{offer.hardware.efa_cards} EFA"
    if offer.needs_elastic_ip:
        yield "Elastic IP on rank 0"
    if spec.jump:
        yield f"through {spec.jump}"


def _total(prices: Sequence[float | None]) -> float | None:
    return None if None in prices else round(sum(filter(None, prices), 0.0), 6)


def _highest(prices: Iterable[float | None]) -> float | None:
    listed = list(prices)
    return None if None in listed else max(filter(None, listed), default=0.0)
