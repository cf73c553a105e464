"""Builds the parameters of one RunInstances call."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from hive.cluster import ssh_keys
from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.attempt import LaunchAttempt
from hive.cluster.providers.ec2.aws import Json
from hive.cluster.providers.ec2.host_keys import key_command
from hive.cluster.providers.ec2.lifetime import timer_command
from hive.cluster.providers.ec2.login_keys import LoginKey
from hive.cluster.providers.ec2.offers import Offer
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.spec import format_limit
from hive.core import InputError

MAX_USER_DATA_BYTES = 16 * 1024


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """A request for one instance for each of `ranks`, all from the same offer."""

    spec: Ec2Spec
    offer: Offer
    ranks: Sequence[int]
    groups: Sequence[str]
    attempt: LaunchAttempt
    login: LoginKey
    deadline: datetime | None
    hourly_price: float | None

    def parameters(self) -> Json:
        """Return the parameters of the call, with a new host key for the first login."""
        host_key = ssh_keys.new_key_pair()
        profile = self.spec.instance_profile
        parameters = {
            "ImageId": self.offer.image.id,
            "InstanceType": self.offer.hardware.name,
            "MinCount": len(self.ranks),
            "MaxCount": len(self.ranks),
            "NetworkInterfaces": self._interfaces(),
            "BlockDeviceMappings": self.offer.image.mappings(self.spec),
            # A container is one hop further from the metadata service.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2},
            "InstanceInitiatedShutdownBehavior": "terminate" if self.offer.spot else "stop",
            "UserData": self._user_data(host_key),
            "TagSpecifications": self._tags(host_key),
            "KeyName": self.spec.key_name,
            "EbsOptimized": self.spec.ebs_optimized,
            "IamInstanceProfile": profile and {"Arn" if ":" in profile else "Name": profile},
            "Placement": self.offer.placement_group and {"GroupName": self.offer.placement_group},
            **self._purchase(),
        }
        return {key: value for key, value in parameters.items() if value is not None}

    def _interfaces(self) -> list[Json]:
        interfaces = self.offer.hardware.interfaces(efa=self.offer.efa)
        common = {
            "SubnetId": self.offer.subnet["SubnetId"],
            "Groups": list(self.groups),
            "DeleteOnTermination": True,
        }
        if len(interfaces) == 1:
            common["AssociatePublicIpAddress"] = self.offer.public
        return [interface | common for interface in interfaces]

    def _purchase(self) -> Json:
        if self.offer.spot:
            once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            return {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": once}}
        if not (reservation := self.offer.reservation):
            return {}
        target = {"CapacityReservationTarget": {"CapacityReservationId": reservation.id}}
        market = {"MarketType": "capacity-block"} if reservation.is_block else None
        return {"CapacityReservationSpecification": target, "InstanceMarketOptions": market}

    def _user_data(self, host_key: ssh_keys.KeyPair) -> str:
        """Return the cloud-init config as JSON, which is valid YAML with unambiguous quoting."""
        config = {
            # Some images keep the host keys that they came with, which are no node's own.
            "ssh_deletekeys": True,
            "ssh_keys": {"ed25519_private": host_key.private, "ed25519_public": host_key.public},
            "ssh_authorized_keys": [self.login.public_key, *self.spec.authorized_keys],
            "runcmd": [timer_command(self.deadline), key_command()],
        }
        text = f"#cloud-config\n{json.dumps(config, indent=1, ensure_ascii=False)}\n"
        if len(text.encode()) > MAX_USER_DATA_BYTES:
            raise InputError(
                "The authorized_keys do not fit in EC2's 16 KB of user data.",
                remedy="List fewer, or add them in a setup step.",
            )
        return text

    def _tags(self, host_key: ssh_keys.KeyPair) -> list[Json]:
        price = self.hourly_price
        values = {
            tags.RANKS: tags.format_ranks(self.ranks),
            tags.USER: self.spec.user or self.offer.image.user,
            tags.HOST_KEY: host_key.public,
            tags.LOGIN_KEY: self.login.fingerprint,
            tags.LIFETIME: format_limit(self.spec.max_lifetime),
            tags.EXPIRES_AT: tags.format_timestamp(self.deadline),
            tags.HOURLY_PRICE: None if price is None else f"{price:f}",
            tags.REACH: self.offer.reach,
            tags.JUMP: self.spec.jump,
            tags.EC2_CLUSTER: self.spec.ec2_cluster,
        }
        others = ["volume", "network-interface", *["spot-instances-request"] * self.offer.spot]
        known = {key: value for key, value in values.items() if value}
        return [self.attempt.tags_for("instance", known), *map(self.attempt.tags_for, others)]
