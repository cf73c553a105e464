"""Calls to AWS. boto3 is imported here alone, and only once a call is made."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hive.core import HiveError, InputError

Json = dict[str, Any]

CAPACITY = {
    *("InsufficientInstanceCapacity", "InsufficientHostCapacity", "InsufficientCapacity"),
    *("InsufficientReservedInstanceCapacity", "ReservationCapacityExceeded", "Unsupported"),
    *("SpotMaxPriceTooLow", "InsufficientFreeAddressesInSubnet", "UnfulfillableCapacity"),
}
QUOTA = {
    *("VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded"),
    *("VolumeLimitExceeded", "AddressLimitExceeded", "SecurityGroupLimitExceeded"),
}
_DENIED = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}
_SIGNED_OUT = {"AuthFailure", "ExpiredToken", "InvalidClientTokenId", "RequestExpired"}
_SIGN_IN = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE."
_TRIES = 8


class AwsError(HiveError):
    """AWS refused a call with `reason`, one of its codes, or did not answer."""

    code = "aws"

    def __init__(
        self, message: str, *, reason: str = "", refused: bool = False, remedy: str | None = None
    ) -> None:
        super().__init__(message, remedy=remedy)
        self.reason = reason
        self.refused = refused
        """Whether it is certain that the call did nothing."""

    @property
    def is_missing(self) -> bool:
        return self.reason.endswith((".NotFound", ".Unknown"))


class Identity(NamedTuple):
    account: str
    arn: str


def is_configured() -> bool:
    """Whether this user has set up AWS at all, which is known without importing boto3."""
    names = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE")
    return any(map(os.environ.get, names)) or (Path.home() / ".aws" / "config").exists()


class Aws:
    """One profile in one region. Calls are named as in an IAM policy: `ec2:RunInstances`."""

    def __init__(self, profile: str | None, region: str | None) -> None:
        import boto3
        import botocore.session

        # Keys in the environment win over AWS_PROFILE, though not over a profile that is named.
        implied = None if "AWS_ACCESS_KEY_ID" in os.environ else os.environ.get("AWS_PROFILE")
        self.profile = profile or implied
        self._clients: dict[str, Any] = {}
        shared = botocore.session.Session()
        shared.register_component("data_loader", _models())
        with _translated("Signing in"):
            self._session = boto3.Session(botocore_session=shared, profile_name=profile)
            self.region: str = region or os.environ.get("AWS_REGION") or self._session.region_name

    @functools.cached_property
    def identity(self) -> Identity:
        answer = self.call("sts:GetCallerIdentity")
        return Identity(answer["Account"], answer["Arn"])

    def call(self, action: str, **parameters: Any) -> Json:
        with _translated(action):
            client, method = self._method(action)
            answer: Json = getattr(client, method)(**parameters)
            return answer

    def every(self, action: str, key: str, **parameters: Any) -> list[Any]:
        """The items under `key` on all pages of an answer."""
        with _translated(action):
            client, method = self._method(action)
            if client.can_paginate(method):
                pages = client.get_paginator(method).paginate(**parameters)
            else:
                pages = [getattr(client, method)(**parameters)]
            return [item for page in pages for item in page.get(key, ())]

    def _method(self, action: str) -> tuple[Any, str]:
        from botocore import xform_name

        service, _, operation = action.partition(":")
        if service not in self._clients:
            self._clients[service] = self._new_client(service)
        return self._clients[service], xform_name(operation)

    def _new_client(self, service: Any) -> Any:
        from botocore.config import Config

        # Prices are served from a few regions only, for all of them.
        region, tries = ("us-east-1", 2) if service == "pricing" else (self.region, _TRIES)
        config = Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": tries})
        client = self._session.client(service, region_name=region, config=config)
        client.meta.events.register_first("needs-retry.ec2", _never_for_capacity)
        return client


def filters(values: Mapping[str, str | Sequence[str]]) -> list[Json]:
    return [
        {"Name": name, "Values": [value] if isinstance(value, str) else list(value)}
        for name, value in values.items()
    ]


@functools.cache
def _models() -> Any:
    """Reading EC2's model takes a third of a second, so all sessions share one reader."""
    import botocore.loaders

    return botocore.loaders.create_loader()


def _never_for_capacity(response: tuple[object, Json] | None, **_: object) -> bool | None:
    """It comes as an HTTP 500, which botocore would repeat while another zone has room."""
    return False if response and response[1].get("Error", {}).get("Code") in CAPACITY else None


@contextmanager
def _translated(action: str) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(action, dict(error.response)) from error
    except exceptions.ProfileNotFound as error:
        raise InputError(f"{error}.", remedy="`aws configure list-profiles` lists them.") from error
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        remedy = "Check your connection and the region's name."
        raise AwsError(f"{action} got no answer from AWS: {error}", remedy=remedy) from error
    except exceptions.BotoCoreError as error:
        message = f"{action} failed: {' '.join(str(error).split())}."
        raise AwsError(message, refused=True, remedy=_SIGN_IN) from error


def _refusal(action: str, response: Json) -> AwsError:
    reason = response["Error"].get("Code") or ""
    said = (response["Error"].get("Message") or "").partition(" Encoded authorization")[0]
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    return AwsError(
        f"AWS refused {action} ({reason}): {' '.join(said.split())}",
        reason=reason,
        refused=status < 500 or reason in CAPACITY,
        remedy=remedy_for(reason, action),
    )


def remedy_for(reason: str, action: str) -> str | None:
    if reason in QUOTA:
        return "Ask for more in AWS's Service Quotas console, or use another region."
    if reason in _DENIED:
        return f"Ask your administrator to allow {action}; docs/guide/ec2.md has the whole policy."
    if reason in _SIGNED_OUT:
        return _SIGN_IN
    if reason == "OptInRequired":
        return "Enable the region, or accept the AMI's terms, in the AWS console."
    if reason.startswith(("Invalid", "Unsupported")):
        return "Correct the spec, and check its region."
    return None
