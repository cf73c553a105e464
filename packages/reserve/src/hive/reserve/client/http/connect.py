"""From a stored login to a calendar."""

import re
import ssl
from contextlib import ExitStack
from pathlib import Path

from hive.core import InputError, read_text
from hive.reserve.client.http.calendar import RemoteCalendar
from hive.reserve.client.http.transport import Transport
from hive.reserve.client.logins import Login, logins
from hive.reserve.client.node_cache import is_fresh
from hive.reserve.domain.errors import UnauthenticatedError
from hive.reserve.settings import ReserveSettings

_CERTIFICATE = "-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"


def login_to(url: str) -> Login:
    if login := logins().get(url):
        return login
    raise UnauthenticatedError(
        f"You are not logged in to {url}.",
        remedy="Run `hive reserve login`, or for a new account `hive reserve signup`.",
    )


def open_remote(login: Login, settings: ReserveSettings, *, anew: bool = False) -> RemoteCalendar:
    """The server's version and nodes are asked for every few minutes, or `anew`."""
    calendar = RemoteCalendar(transport_for(login, settings))
    with ExitStack() as on_failure:
        on_failure.callback(calendar.close)
        if anew or not is_fresh(login.url):
            calendar.accounts.server()
            calendar.roster.refresh(login.user)
        on_failure.pop_all()
    return calendar


def transport_for(login: Login, settings: ReserveSettings) -> Transport:
    ca = trusted(login.ca, settings.server_ca)
    return Transport(login.url, token=login.token, ca=ca, timeout=settings.server_timeout)


def trusted(ca: str | None, ca_file: Path | None) -> str | None:
    """These certificates and the file's."""
    return (ca or "") + (read_certificates(ca_file) if ca_file else "") or None


def read_certificates(path: Path) -> str:
    """As PEM, without any text or private key that the file has beside them."""
    found = re.findall(_CERTIFICATE, read_text(path), re.DOTALL)
    pem = "".join(f"{one}\n" for one in found)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError(
            f"{path} holds no certificate.", remedy="It should be PEM, with BEGIN CERTIFICATE."
        ) from None
    return pem
