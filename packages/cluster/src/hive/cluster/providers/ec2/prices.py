"""Looks up hourly prices in US dollars. An unknown price is None, and never stops a launch."""

import json
from contextlib import suppress
from datetime import UTC, datetime

from hive.cluster.providers.ec2.aws import Aws, AwsError
from hive.cluster.providers.ec2.offers import Offer


class Prices:
    """The prices in one region, with a cache of the on-demand ones."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._on_demand: dict[str, float | None] = {}

    def of(self, offer: Offer) -> float | None:
        """Return the current hourly price of one node of an offer."""
        if offer.reservation and offer.reservation.is_block:
            return 0.0
        return self._spot(offer) if offer.spot else self.on_demand(offer.hardware.name)

    def at_most(self, offer: Offer) -> float | None:
        """Return the highest hourly price of an offer. For spot, that is the on-demand price."""
        return self.on_demand(offer.hardware.name) if offer.spot else self.of(offer)

    def on_demand(self, instance_type: str) -> float | None:
        """Return the on-demand hourly price of an instance type."""
        if instance_type not in self._on_demand:
            self._on_demand[instance_type] = None
            with suppress(AwsError, LookupError, ValueError):
                self._on_demand[instance_type] = self._listed(instance_type)
        return self._on_demand[instance_type]

    def _listed(self, instance_type: str) -> float | None:
        terms = {
            "instanceType": instance_type,
            "regionCode": self._aws.region,
            "operatingSystem": "Linux",
            "tenancy": "Shared",
            "preInstalledSw": "NA",
            "capacitystatus": "Used",
        }
        wanted = [{"Type": "TERM_MATCH", "Field": key, "Value": terms[key]} for key in terms]
        products = self._aws.list_all(
            "pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=wanted
        )
        prices = (
            float(dimension["pricePerUnit"]["USD"])
            for product in products
            for term in json.loads(product)["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        )
        # A type that is sold in Capacity Blocks is also listed at zero.
        return max(prices, default=None) or None

    def _spot(self, offer: Offer) -> float | None:
        with suppress(AwsError):
            history = self._aws.list_all(
                "ec2:DescribeSpotPriceHistory",
                "SpotPriceHistory",
                InstanceTypes=[offer.hardware.name],
                AvailabilityZone=offer.zone,
                ProductDescriptions=["Linux/UNIX"],
                StartTime=datetime.now(UTC),
            )
            if history:
                return float(max(history, key=lambda entry: entry["Timestamp"])["SpotPrice"])
        return None
