"""Finds the workers of a Cloud TPU through Google's API."""

import os
import re
from typing import Any

from hive.core import HiveError, InputError
from hive.profiler.settings import profile_settings

PROFILER_PORT = 8466

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_API_TIMEOUT_S, _METADATA_TIMEOUT_S = 30, 3
_PART = r"[\w.:-]+"
_FULL_NAME = re.compile(f"projects/{_PART}/locations/{_PART}/nodes/{_PART}")
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


def tpu_workers(
    name: str, *, zone: str | None = None, project: str | None = None, port: int = PROFILER_PORT
) -> list[str]:
    """Look up the profiler address of each worker of a Cloud TPU.

    Args:
        name: The TPU's name, either short or in full as `projects/P/locations/Z/nodes/NAME`.
        zone: The zone of a short name. It defaults to `$CLOUDSDK_COMPUTE_ZONE`, and then to the
            zone of this machine if it is in Google Cloud.
        project: The project of a short name. It defaults to `$CLOUDSDK_CORE_PROJECT`, then to the
            project of the credentials, and then to that of this machine.
        port: The port of the workers' profiler servers.

    Returns:
        Each worker's `HOST:PORT`, to pass to `capture`. The master is first.

    Raises:
        InputError: The name is invalid, there is no such TPU, or the zone or project is unknown.
        HiveError: The `tpu` extra or the credentials are missing, the API fails, or the TPU is not
            ready.
    """
    _require_extra()
    credentials, own_project = _credentials()
    if not _FULL_NAME.fullmatch(name):
        project = project or os.environ.get("CLOUDSDK_CORE_PROJECT") or own_project
        project = project or _query_metadata("project/project-id", "project")
        zone = zone or os.environ.get("CLOUDSDK_COMPUTE_ZONE")
        zone = zone or _query_metadata("instance/zone", "zone")
        name = f"projects/{project}/locations/{zone}/nodes/{name}"
    if not _FULL_NAME.fullmatch(name):
        raise InputError(f"'{name}' is not the name of a TPU.")
    addresses = _addresses(name.rpartition("/")[2], _get_node(name, credentials))
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in addresses]


def _require_extra() -> None:
    try:
        import google.auth.transport.requests  # noqa: F401
    except ImportError as error:
        raise HiveError(
            "Finding a TPU by name needs Google's client.",
            remedy="Run: pip install 'hivectl-profiler[tpu]'",
        ) from error


def _credentials() -> tuple[Any, str | None]:
    import google.auth.exceptions

    try:
        return google.auth.default(scopes=[_SCOPE])
    except google.auth.exceptions.GoogleAuthError as error:
        raise HiveError("No usable Google Cloud credentials were found.", remedy=_LOG_IN) from error


def _query_metadata(key: str, what: str) -> str:
    """Ask Google Cloud's metadata server about this machine.

    Google's own environment variables can move that server, or say that there is none.
    """
    import requests

    unknown = InputError(f"The TPU's {what} is not known.", remedy=f"Give the {what} too.")
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        raise unknown
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url, headers = f"http://{host}/computeMetadata/v1/{key}", {"Metadata-Flavor": "Google"}
    try:
        with requests.Session() as session:
            session.trust_env = False  # A proxy would answer for its own machine.
            reply = session.get(url, headers=headers, timeout=_METADATA_TIMEOUT_S)
        reply.raise_for_status()
    except requests.RequestException as error:
        raise unknown from error
    return reply.text.strip().rpartition("/")[2]


def _get_node(name: str, credentials: Any) -> dict[str, Any]:
    import requests
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import AuthorizedSession

    endpoint = profile_settings().tpu_endpoint.rstrip("/")
    try:
        with AuthorizedSession(credentials) as session:  # type: ignore[no-untyped-call]
            reply = session.get(f"{endpoint}/v2/{name}", timeout=_API_TIMEOUT_S)
        document = reply.json()
    except GoogleAuthError as error:
        raise HiveError(f"Google Cloud refused the credentials: {error}", remedy=_LOG_IN) from error
    except requests.RequestException as error:
        reason = type(error).__name__
        raise HiveError(f"The Cloud TPU API at {endpoint} did not answer ({reason}).") from error
    if reply.status_code == requests.codes.not_found:
        raise InputError(f"There is no TPU {name}.", remedy="Check its name, zone and project.")
    if not reply.ok:
        reason = document.get("error", {}).get("message", reply.reason)
        raise HiveError(f"The Cloud TPU API refused to describe {name}: {reason}")
    return dict(document)


def _addresses(name: str, node: dict[str, Any]) -> list[str]:
    if (state := node.get("state", "UNKNOWN")) != "READY":
        raise HiveError(f"The TPU {name} is {state}, and not READY.")
    endpoints = node.get("networkEndpoints", [])
    if not (
        addresses := [endpoint["ipAddress"] for endpoint in endpoints if endpoint.get("ipAddress")]
    ):
        raise HiveError(f"The TPU {name} has no worker with an address.")
    return addresses
