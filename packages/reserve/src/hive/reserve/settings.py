"""The `[reserve]` section of the config, and the sections within it."""

from __future__ import annotations

import getpass
import ipaddress
import os
import re
import socket
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from hive.core import InputError, Settings, load_settings, parse_duration, state_dir
from hive.reserve.domain.notices import Kind
from hive.reserve.domain.validation import parse_memory, server_url

NO_SERVER = "none"

_SQLITE_URL_STARTS = ("sqlite:///", "sqlite+pysqlite:///")
_POSTGRESQL_URL = re.compile(r"postgres(ql)?(\+\w+)?://")


def _parsed_with(parse: Callable[[str], object], expected: str) -> BeforeValidator:
    def read(value: object) -> object:
        try:
            return parse(str(value))
        except InputError:
            raise ValueError(f"it should be {expected}") from None

    return BeforeValidator(read)


_Duration = Annotated[timedelta, _parsed_with(parse_duration, "a duration such as 5m")]
_Mib = Annotated[int, _parsed_with(parse_memory, "a size such as 500M or 2G")]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _mail_address(text: str) -> str:
    if not re.fullmatch(r"[^\s@<>,;]+@[^\s@<>,;]+", text) or not text.isprintable():
        raise ValueError("it should be a mail address such as hive@lab.example")
    return text


def _web_address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", text):
        raise ValueError("it should be an address that starts with https:// or http://")
    return text


def _server(text: str) -> str:
    return NO_SERVER if text.strip().lower() in ("", NO_SERVER) else server_url(text)


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text))
    except ValueError:
        raise ValueError("it should be an address or a network, such as 10.0.0.0/24") from None


def _file(path: Path) -> Path:
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise ValueError("there is no such home folder") from None


_Selectors = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
_Address = Annotated[str, AfterValidator(_mail_address)]
_File = Annotated[Path, AfterValidator(_file)]
_Network = Annotated[str, AfterValidator(_network)]
_Count = Annotated[int, Field(ge=1)]


class WatchSettings(Settings):
    """`[reserve.watch]`: how often the watcher reads the nodes, and how long it keeps history."""

    interval: _Duration = timedelta(seconds=5)
    """The time between two readings of a node."""
    stale_after: _Duration = timedelta(seconds=25)
    """How long a reading may be overdue before its node counts as unread."""
    keep: _Duration = timedelta(days=400)
    """How long history and GPU time are kept."""
    lease: _Duration = timedelta(seconds=30)
    """How long a watcher may stall before it is reported, and a standby takes over."""


class AccessSettings(Settings):
    """`[reserve.access]`: how the watcher acts as other users on the nodes."""

    key: _File | None = None
    """The watcher's private SSH key, which is created if it is missing."""
    sudo: _Selectors = ()
    """The nodes on which the watcher uses sudo to act as a user."""
    shared_login: _Selectors = ()
    """The nodes on which everyone's jobs may run under the node's own login."""

    @property
    def key_file(self) -> Path:
        """The configured key, or else the default one in the state folder."""
        return self.key or state_dir() / "watcher_key"


class ProtectSettings(Settings):
    """`[reserve.protect]`: what the watcher does about unbooked use, idleness and failures."""

    warn: bool = True
    """Whether to warn users who are on a GPU that someone else has booked. `kill` implies it."""
    strict: bool = False
    """Whether using a GPU that nobody has booked is a violation too."""
    tolerance: _Duration = timedelta(seconds=30)
    """How long a violation may last before the warning."""
    kill: bool = False
    """Whether to end a process that is still there after its warning."""
    grace: _Duration = timedelta(minutes=5)
    """The time from the warning to SIGTERM."""
    kill_after: _Duration = timedelta(seconds=30)
    """The time from SIGTERM to SIGKILL."""
    warn_ahead: bool = True
    """Whether to warn the users of a GPU before someone else's booking starts on it."""
    warn_idle: bool = True
    """Whether to warn the holder of an idle booking. `release_idle` implies it."""
    idle_after: _Duration = timedelta(hours=1)
    """How long a booking must have no process to count as idle."""
    release_idle: bool = False
    """Whether to release a booking that stays idle after its warning."""
    idle_grace: _Duration = timedelta(minutes=30)
    """The time from that warning to the release."""
    warn_failed: bool = True
    """Whether to report failed GPUs and unreadable nodes."""
    failed_after: _Duration = timedelta(minutes=5)
    """How long a fault must last to count."""
    move_bookings: bool = False
    """Whether to move upcoming bookings from failed GPUs to equal ones."""


class NoticeSettings(Settings):
    """`[reserve.notices]`: which notices users get, and how often."""

    terminals: bool = True
    """Whether to write notices to the user's terminals on the node concerned."""
    reminders: bool = True
    """Whether to remind holders before their bookings start and end."""
    ahead: _Duration = timedelta(minutes=15)
    """How early reminders, and warnings of a booking that is about to start, are sent."""
    repeat: _Duration = timedelta(minutes=10)
    """How often the warning about a violation is repeated."""
    per_hour: _Count = 30
    """The hourly limit for each kind of notice, per mail address or user's terminals on a node."""


class MailSettings(Settings):
    """`[reserve.mail]`: the SMTP server for notices. Without `host`, no mail is sent."""

    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password_file: _File | None = None
    ca_file: _File | None = None
    sender: _Address | None = None
    domain: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """The domain for users who have no address. Their mail goes to NAME@domain."""
    admins: Annotated[tuple[_Address, ...], BeforeValidator(_as_list)] = ()
    """Addresses that get the admins' notices, in addition to the calendar's admins."""


class WebhookSettings(Settings):
    """`[reserve.webhooks.NAME]`: a URL to which notices are posted."""

    url: Annotated[str, AfterValidator(_web_address)]
    format: Literal["json", "slack"] = "json"
    kinds: Annotated[tuple[Kind, ...], BeforeValidator(_as_list)] | None = None
    """The kinds of notice to post. By default all are posted."""
    per_hour: _Count = 120


class JobSettings(Settings):
    """`[reserve.jobs]`: how the queue treats jobs."""

    notice: _Duration = timedelta(seconds=30)
    """The time from SIGTERM to SIGKILL when a job is preempted."""
    patience: _Duration = timedelta(hours=6)
    """How long a job waits before the queue books a future slot for it."""
    keep_snapshots: _Duration = timedelta(days=30)
    """How long after its last job a snapshot is kept for `rerun`."""


class ServeSettings(Settings):
    """`[reserve.serve]`: where the server listens, and how users reach it."""

    host: Annotated[str, Field(pattern=r"^[\w.:%-]+$")] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    url: Annotated[str, AfterValidator(server_url)] | None = None
    """The address at which users reach the server, with any path prefix. Links use it."""
    tls_certificate: _File | None = None
    tls_key: _File | None = None
    """The private key's file, unless the key is in the certificate's file."""
    proxies: Annotated[tuple[_Network, ...], BeforeValidator(_as_list)] | None = None
    """The proxies whose X-Forwarded-For and X-Forwarded-Proto headers are trusted."""
    sign_up: _Selectors = ("all",)
    """The nodes on which users can prove that a Unix account is theirs."""

    @property
    def trusted_proxies(self) -> tuple[str, ...]:
        """The configured proxies. The default is loopback if `url` is set, and otherwise none."""
        if self.proxies is not None:
            return self.proxies
        return ("127.0.0.1", "::1") if self.url else ()

    def url_on(self, port: int) -> str:
        """Return the server's direct URL on this port, ignoring any proxy.

        A server that listens on every address is given this machine's host name.
        """
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        scheme = "https" if self.tls_certificate else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class ReserveSettings(Settings):
    """`[reserve]`: which calendar is used, and the settings of everything around it."""

    database: str | None = None
    """An SQLite file or a PostgreSQL URL. The default is a private file in the state folder."""
    database_timeout: _Duration = timedelta(seconds=40)
    """The longest that one call to the database may take, including its wait for a lock."""
    server: Annotated[str, AfterValidator(_server)] | None = None
    """The URL of a team's server, or `none`. The default is that of the latest login."""
    server_ca: _File | None = None
    """A file of certificates to trust for the server, in addition to the system's."""
    server_timeout: _Duration = timedelta(minutes=2)
    """How long a client waits for the server to answer a request."""
    ignored_processes: tuple[str, ...] = ("X", "Xorg", "Xwayland", "gnome-shell", "kwin_wayland")
    """The programs that do not make a GPU count as busy."""
    end_warning: _Duration = timedelta(minutes=5)
    """How long before its booking ends a run is extended, or else warned."""
    extension: _Duration = timedelta(minutes=30)
    """How much time each automatic extension adds to a run's booking."""
    snapshot_limit: _Mib = 200
    """The largest folder, in MiB, that is copied to the nodes for a job."""
    snapshot_quota: _Mib = 2048
    """The total size, in MiB, of the snapshots that a server keeps for one user."""
    serve: ServeSettings = Field(default_factory=ServeSettings)
    jobs: JobSettings = Field(default_factory=JobSettings)
    watch: WatchSettings = Field(default_factory=WatchSettings)
    access: AccessSettings = Field(default_factory=AccessSettings)
    protect: ProtectSettings = Field(default_factory=ProtectSettings)
    notices: NoticeSettings = Field(default_factory=NoticeSettings)
    mail: MailSettings = Field(default_factory=MailSettings)
    webhooks: dict[str, WebhookSettings] = Field(default_factory=dict)

    @field_validator("database")
    @classmethod
    def _check_database(cls, database: str | None) -> str | None:
        if database is not None:
            _database_location(database)
        return database

    @property
    def place(self) -> Path | str:
        """The database's SQLite path or PostgreSQL URL. The URL may contain a password."""
        return _database_location(self.database) if self.database else state_dir() / "reserve.db"


def reserve_settings() -> ReserveSettings:
    """Load and validate `[reserve]` from the config."""
    return load_settings("reserve", ReserveSettings)


def _database_location(database: str) -> Path | str:
    text = database.strip()
    return text if _POSTGRESQL_URL.match(text) else _sqlite_path(text)


def _sqlite_path(text: str) -> Path:
    if text.startswith(_SQLITE_URL_STARTS):
        text = text.partition(":///")[2]
        if "?" in text:
            raise ValueError("an SQLite URL cannot have options")
    elif "://" in text:
        raise ValueError("it should be an SQLite file, as /path/file.db, or postgresql://HOST/NAME")
    try:
        path = Path(text).expanduser()
    except RuntimeError:
        raise ValueError("there is no such home folder") from None
    # A relative path would mean another calendar in every working folder.
    if not path.is_absolute() or "\0" in text:
        raise ValueError("it should be a full path, as /path/file.db or sqlite:////path/file.db")
    if path.is_dir():
        raise ValueError(f"it is a folder; name a file in it, such as {path / 'reserve.db'}")
    return path


def current_user() -> str:
    """Return this process's login name, or its uid if it has no name."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        return str(os.getuid())
