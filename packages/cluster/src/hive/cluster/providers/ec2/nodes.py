"""Converts EC2 instances to nodes of the inventory."""

from collections.abc import Mapping

from hive.cluster.plan import SPOT
from hive.cluster.providers.ec2 import images, tags
from hive.cluster.providers.ec2.aws import Aws
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.login_keys import find_key
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.settings import settings
from hive.core import Node


def as_nodes(aws: Aws, spec: Ec2Spec, ranked: Mapping[int, Instance]) -> list[Node]:
    """Return a node for each rank, with the address, jump host, user and key that reach it."""
    port = settings().ssh_port
    users = _users(aws, spec, ranked)
    keys = {login: find_key(*login) for login in map(_login, ranked.values())}
    return [
        Node(
            name=f"{spec.name}-{rank}",
            id=instance.id,
            address=_address(spec, instance),
            peer_address=instance.private_address,
            port=port,
            jump=_jump(spec, instance),
            user=instance.tags.get(tags.USER) or spec.user or users[instance.image_id],
            key=keys[_login(instance)],
            host_key=instance.host_key,
            labels=(SPOT,) if instance.is_spot else (),
            cluster=spec.name,
            rank=rank,
            state=instance.state,
            expires_at=instance.expires_at,
            hourly_price=instance.hourly_price,
        )
        for rank, instance in ranked.items()
    ]


def _named_jump(spec: Ec2Spec, instance: Instance) -> str | None:
    return spec.jump or instance.tags.get(tags.JUMP)


def _address(spec: Ec2Spec, instance: Instance) -> str | None:
    private = spec.public_ip is False or _named_jump(spec, instance)
    return (None if private else instance.public_address) or instance.private_address


def _jump(spec: Ec2Spec, instance: Instance) -> str | None:
    behind_head = instance.reach == tags.THROUGH_HEAD and instance.rank != 0
    return _named_jump(spec, instance) or (f"{spec.name}-0" if behind_head else None)


def _login(instance: Instance) -> tuple[str | None, str | None]:
    return instance.tags.get(tags.LOGIN_KEY), instance.fields.get("KeyName")


def _users(aws: Aws, spec: Ec2Spec, ranked: Mapping[int, Instance]) -> dict[str, str]:
    """Guess each AMI's login user, for the instances of ec2-cluster, which does not tag it."""
    unknown = {instance.image_id for instance in ranked.values() if tags.USER not in instance.tags}
    by_id = {ami: images.find_image(aws, ami) for ami in unknown if not spec.user}
    return {ami: image.user if image else images.DEFAULT_USER for ami, image in by_id.items()}
