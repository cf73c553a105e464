"""The client for AWS's APIs. Only this module imports boto3, and only on first use."""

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
    """AWS refused a call or did not answer it. `reason` is AWS's error code, if it gave one."""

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
        """Whether AWS does not know the resource that the call named."""
        return self.reason.endswith((".NotFound", ".Unknown"))


class Identity(NamedTuple):
    """The AWS account and principal that the credentials belong to."""

    account: str
    arn: str


def is_configured() -> bool:
    """Return whether this user has set up AWS at all, without importing boto3."""
    names = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE")
    return any(map(os.environ.get, names)) or (Path.home() / ".aws" / "config").exists()


class Aws:
    """A client for one profile and region. Actions have their IAM names: `ec2:RunInstances`."""

    def __init__(self, profile: str | None, region: str | None) -> None:
        import boto3
        import botocore.session

        # Keys in the environment win over AWS_PROFILE, though not over a profile that is named.
        implied = None if "AWS_ACCESS_KEY_ID" in os.environ else os.environ.get("AWS_PROFILE")
        self.profile = profile or implied
        self._clients: dict[str, Any] = {}
        shared = botocore.session.Session()
        shared.register_component("data_loader", _models())
        with _translate_errors("Signing in"):
            self._session = boto3.Session(botocore_session=shared, profile_name=profile)
            self.region: str = region or os.environ.get("AWS_REGION") or self._session.region_name

    @functools.cached_property
    def identity(self) -> Identity:
        """The caller's identity, which is fetched once."""
        answer = self.call("sts:GetCallerIdentity")
        return Identity(answer["Account"], answer["Arn"])

    def call(self, action: str, **parameters: Any) -> Json:
        """Call an action and return its response, or raise AwsError."""
        with _translate_errors(action):
            client, method = self._method(action)
            answer: Json = getattr(client, method)(**parameters)
            return answer

    def list_all(self, action: str, key: str, **parameters: Any) -> list[Any]:
        """Call an action, and return the items under `key` from all pages of its response."""
        with _translate_errors(action):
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
        client.meta.events.register_first("needs-retry.ec2", _skip_capacity_retry)
        return client


def filters(values: Mapping[str, str | Sequence[str]]) -> list[Json]:
    """Convert a mapping to the `Filters` parameter of a Describe call."""
    return [
        {"Name": name, "Values": [value] if isinstance(value, str) else list(value)}
        for name, value in values.items()
    ]


@functools.cache
def _models() -> Any:
    """Return the loader that all sessions share, since EC2's model takes 0.3 seconds to read."""
    import botocore.loaders

    return botocore.loaders.create_loader()


def _skip_capacity_retry(response: tuple[object, Json] | None, **_: object) -> bool | None:
    """Stop botocore from retrying a capacity error, an HTTP 500, when another zone may do."""
    return False if response and response[1].get("Error", {}).get("Code") in CAPACITY else None


@contextmanager
def _translate_errors(action: str) -> Iterator[None]:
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
    message = (response["Error"].get("Message") or "").partition(" Encoded authorization")[0]
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    return AwsError(
        f"AWS refused {action} ({reason}): {' '.join(message.split())}",
        reason=reason,
        refused=status < 500 or reason in CAPACITY,
        remedy=remedy_for(reason, action),
    )


def remedy_for(reason: str, action: str) -> str | None:
    """Return the advice for one of AWS's error codes, if there is any."""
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
