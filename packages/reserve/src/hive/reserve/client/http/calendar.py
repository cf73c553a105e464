"""A calendar on a server, and how a stored login opens it.

Methods take the acting user only to match the protocols. The server goes by the token.
"""

import re
import ssl
from contextlib import ExitStack
from pathlib import Path

from hive.core import InputError, atomic_write, read_text
from hive.reserve.client.http.accounts import HttpAccounts
from hive.reserve.client.http.bookings import HttpBookings, HttpRuns
from hive.reserve.client.http.jobs import HttpJobs
from hive.reserve.client.http.maintenance import HttpMaintenance
from hive.reserve.client.http.nodes import HttpNodes
from hive.reserve.client.http.reports import HttpReports
from hive.reserve.client.http.rules import HttpRules
from hive.reserve.client.http.transport import Transport
from hive.reserve.client.http.watcher import HttpNotices, HttpWatcher
from hive.reserve.client.logins import Login, is_fresh, logins
from hive.reserve.domain.errors import UnauthenticatedError
from hive.reserve.domain.imports import Archive, ImportReport
from hive.reserve.domain.requests import CalendarName
from hive.reserve.settings import ReserveSettings


class HttpCalendar:
    """A calendar on a team's server. It implements `api.protocol.Calendar`."""

    def __init__(self, server: Transport) -> None:
        self._server = server
        self.accounts = HttpAccounts(server)
        self.bookings = HttpBookings(server)
        self.jobs = HttpJobs(server)
        self.maintenance = HttpMaintenance(server)
        self.nodes = HttpNodes(server)
        self.notices = HttpNotices(server)
        self.reports = HttpReports(server)
        self.rules = HttpRules(server)
        self.runs = HttpRuns(server)
        self.watcher = HttpWatcher(server)

    def name(self) -> CalendarName:
        """Return where the calendar is, and whether it is private."""
        return CalendarName(location=self._server.url, private=False)

    def import_archive(self, user: str, archive: Archive, *, dry_run: bool = False) -> ImportReport:
        """Import another system's records. Each is imported once, however often it is sent."""
        return self._server.call(ImportReport, "POST", "imports", archive, dry_run=dry_run)

    def backup(self, user: str, path: str) -> None:
        """Write the calendar to a new SQLite file, which holds password hashes too."""
        if (file := Path(path).absolute()).is_symlink() or file.exists():
            raise InputError(f"{file} already exists.", remedy="Give the backup a new name.")
        with atomic_write(file, private=True) as draft, draft.open("wb") as copy:
            copy.writelines(self._server.download("backup"))

    def restore(self, user: str, path: str) -> None:
        """Fill an empty calendar from a backup. That is refused over HTTP."""
        raise only_on_the_server("A backup can be restored", "restore FILE")

    def close(self) -> None:
        """Close the connections. Bookings and jobs stay as they are."""
        self._server.close()


def only_on_the_server(what: str, command: str) -> InputError:
    """Return the error for a command that cannot be run over HTTP."""
    return InputError(
        f"{what} only on the server's machine, under the server's account.",
        remedy=f"Run there: HIVE_RESERVE__SERVER=none hive reserve {command}",
    )


_CERTIFICATE = "-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"


def login_to(url: str) -> Login:
    """Return the stored login for a server, or raise `UnauthenticatedError`."""
    if login := logins().get(url):
        return login
    raise UnauthenticatedError(
        f"You are not logged in to {url}.",
        remedy="Run `hive reserve login`, or for a new account `hive reserve signup`.",
    )


def open_remote(login: Login, settings: ReserveSettings, *, anew: bool = False) -> HttpCalendar:
    """Open the calendar on a login's server.

    The server's revision is checked and its nodes are cached every few minutes, or at once with
    `anew`.
    """
    calendar = HttpCalendar(transport_for(login, settings))
    with ExitStack() as on_failure:
        on_failure.callback(calendar.close)
        if anew or not is_fresh(login.url):
            calendar.accounts.server()
            calendar.nodes.refresh(login.user)
        on_failure.pop_all()
    return calendar


def transport_for(login: Login, settings: ReserveSettings) -> Transport:
    """Create a transport with a login's token, and the configured certificates and timeout."""
    ca = trusted(login.ca, settings.server_ca)
    return Transport(login.url, token=login.token, ca=ca, timeout=settings.server_timeout)


def trusted(ca: str | None, ca_file: Path | None) -> str | None:
    """Join these PEM certificates with the file's, or return None if there are none."""
    return (ca or "") + (read_certificates(ca_file) if ca_file else "") or None


def read_certificates(path: Path) -> str:
    """Return a file's certificates as PEM, without any other text or private key in it."""
    certificates = re.findall(_CERTIFICATE, read_text(path), re.DOTALL)
    pem = "".join(f"{certificate}\n" for certificate in certificates)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError(
            f"{path} holds no certificate.", remedy="It should be PEM, with BEGIN CERTIFICATE."
        ) from None
    return pem
