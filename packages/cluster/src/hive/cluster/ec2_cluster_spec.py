"""Translates the cluster.yaml of ec2-cluster into a hive spec."""

import difflib
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.spec import NO_LIMIT, name_from, split_list
from hive.core import InputError, Settings, validate

log = logging.getLogger("hive")

_HIVE_KEYS = ("max_lifetime", "profile", "ssh_from", "jump")
"""The keys of hive that such a file may also have. Others are ignored, as in ec2-cluster."""
_SAFETY_KEYS = ("max_lifetime", "ssh_from")
"""The keys whose misspelling would leave a node running for ever, or open to other addresses."""


def _unless_none(value: object) -> object:
    return None if str(value).lower() in ("none", "null", "") else value


_OrNone = BeforeValidator(_unless_none)


class _Tag(Settings, coerce_numbers_to_str=True):
    Key: str
    Value: str


class Ec2ClusterFile(Settings, extra="ignore", coerce_numbers_to_str=True):
    """The keys of ec2-cluster's cluster.yaml."""

    cluster_template_name: str
    cluster_id: int = Field(ge=0)
    node_count: int = Field(ge=1)
    region: str
    vpc_id: str | None = None
    subnet_id: str
    ami_id: str
    ebs_snapshot_id: str | None = None
    username: str
    instance_type: str
    volume_type: str
    volume_gbs: int
    iops: Annotated[int | None, _OrNone] = None
    ebs_optimized: bool = True
    iam_ec2_role_name: Annotated[str | None, _OrNone] = None
    key_name: str
    security_group_ids: Annotated[list[str] | None, BeforeValidator(split_list)] = None
    cluster_create_timeout_secs: Annotated[float | None, _OrNone] = None
    additional_tags: Annotated[list[_Tag] | None, _OrNone] = None
    placement_group: bool = False


KEYS = tuple(Ec2ClusterFile.model_fields)


def is_ec2_cluster_file(values: Mapping[str, Any]) -> bool:
    """Return whether the values come from an ec2-cluster file rather than a hive spec."""
    return "cluster_template_name" in values or (
        "provider" not in values and "node_count" in values
    )


def check_other_keys(keys: Iterable[str], *, source: str | Path) -> None:
    """Reject misspelled safety keys, and warn about hive keys that have no effect in such a file.

    Other unknown keys are allowed, because scripts keep their own settings in these files.
    """
    for key in map(str, keys):
        if key in KEYS or key in _HIVE_KEYS:
            continue
        if meant := difflib.get_close_matches(key.lower(), _SAFETY_KEYS, cutoff=0.85):
            raise InputError(
                f"{source}: unknown key '{key}'.", remedy=f"Did you mean '{meant[0]}'?"
            )
        if key in Ec2Spec.model_fields:
            log.warning("%s: '%s' has no effect in a file of ec2-cluster.", source, key)


def translate(values: Mapping[str, Any], *, source: str | Path) -> dict[str, Any]:
    """Return the values of the hive spec that is equivalent to an ec2-cluster file."""
    old = validate(Ec2ClusterFile, values, source=source)
    name = f"{old.cluster_template_name}-{old.node_count}node-cluster{old.cluster_id}"
    timeout = old.cluster_create_timeout_secs
    return {
        "name": name_from(name),
        "ec2_cluster": name,
        "provider": "ec2",
        "nodes": old.node_count,
        "instance_type": old.instance_type,
        "max_lifetime": NO_LIMIT,
        "timeout": NO_LIMIT if timeout is None else f"{max(timeout, 0.001):f}s",
        "region": old.region,
        "vpc": old.vpc_id,
        "subnets": [old.subnet_id],
        "security_groups": old.security_group_ids or [],
        # If the file names security groups, those already say who may log in.
        "ssh_from": [] if old.security_group_ids else None,
        "placement_group": old.placement_group,
        "efa": False,
        "ami": old.ami_id,
        "user": old.username,
        "key_name": old.key_name,
        "instance_profile": old.iam_ec2_role_name,
        "disk_gb": old.volume_gbs,
        "disk_type": old.volume_type,
        "disk_iops": old.iops if old.volume_type.startswith("io") else None,
        "ebs_optimized": old.ebs_optimized,
        "tags": {tag.Key: tag.Value for tag in old.additional_tags or ()},
    } | {key: values[key] for key in _HIVE_KEYS if key in values}
