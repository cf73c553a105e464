"""`[reserve]` in the config."""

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


def _read_with(parse: Callable[[str], object], expected: str) -> BeforeValidator:
    def read(value: object) -> object:
        try:
            return parse(str(value))
        except InputError:
            raise ValueError(f"it should be {expected}") from None

    return BeforeValidator(read)


_Duration = Annotated[timedelta, _read_with(parse_duration, "a duration such as 5m")]
_Mib = Annotated[int, _read_with(parse_memory, "a size such as 500M or 2G")]


def _listed(value: object) -> object:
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


_Selectors = Annotated[tuple[str, ...], BeforeValidator(_listed)]
_Address = Annotated[str, AfterValidator(_mail_address)]
_File = Annotated[Path, AfterValidator(_file)]
_Network = Annotated[str, AfterValidator(_network)]
_Count = Annotated[int, Field(ge=1)]


class WatchSettings(Settings):
    interval: _Duration = timedelta(seconds=5)
    stale_after: _Duration = timedelta(seconds=25)
    """How long a reading may be overdue."""
    keep: _Duration = timedelta(days=400)
    lease: _Duration = timedelta(seconds=30)
    """How long a watcher may stall before it is reported, and a standby takes over."""


class AccessSettings(Settings):
    key: _File | None = None
    """The watcher's own, which is made if it is missing."""
    sudo: _Selectors = ()
    shared_login: _Selectors = ()
    """Nodes on which everyone's jobs may run under the node's own login."""

    @property
    def key_file(self) -> Path:
        return self.key or state_dir() / "watcher_key"


class ProtectSettings(Settings):
    warn: bool = True
    strict: bool = False
    tolerance: _Duration = timedelta(seconds=30)
    kill: bool = False
    grace: _Duration = timedelta(minutes=5)
    """From the warning to SIGTERM."""
    kill_after: _Duration = timedelta(seconds=30)
    """From SIGTERM to SIGKILL."""
    warn_ahead: bool = True
    warn_idle: bool = True
    idle_after: _Duration = timedelta(hours=1)
    release_idle: bool = False
    idle_grace: _Duration = timedelta(minutes=30)
    warn_failed: bool = True
    failed_after: _Duration = timedelta(minutes=5)
    move_bookings: bool = False


class NoticeSettings(Settings):
    terminals: bool = True
    reminders: bool = True
    ahead: _Duration = timedelta(minutes=15)
    repeat: _Duration = timedelta(minutes=10)
    per_hour: _Count = 30
    """Of one kind, to one mail address or one user's terminals on a node."""


class MailSettings(Settings):
    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password_file: _File | None = None
    ca_file: _File | None = None
    sender: _Address | None = None
    domain: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """Users who have no address are written to as NAME@domain."""
    admins: Annotated[tuple[_Address, ...], BeforeValidator(_listed)] = ()
    """Beside the addresses of the calendar's admins."""


class WebhookSettings(Settings):
    url: Annotated[str, AfterValidator(_web_address)]
    format: Literal["json", "slack"] = "json"
    kinds: Annotated[tuple[Kind, ...], BeforeValidator(_listed)] | None = None
    per_hour: _Count = 120


class JobSettings(Settings):
    notice: _Duration = timedelta(seconds=30)
    """From SIGTERM to SIGKILL, for a preemptible job."""
    patience: _Duration = timedelta(hours=6)
    """How long a job waits before its turn is booked for it."""
    keep_snapshots: _Duration = timedelta(days=30)


class ServeSettings(Settings):
    host: Annotated[str, Field(pattern=r"^[\w.:%-]+$")] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    url: Annotated[str, AfterValidator(server_url)] | None = None
    """Where users reach it, with any prefix. For the links that it makes."""
    tls_certificate: _File | None = None
    tls_key: _File | None = None
    """Unless it is in the certificate's file."""
    proxies: Annotated[tuple[_Network, ...], BeforeValidator(_listed)] | None = None
    """Whose X-Forwarded-For and X-Forwarded-Proto are believed. With `url`, loopback's."""
    sign_up: _Selectors = ("all",)
    """Nodes on which users can prove that a Unix account is theirs."""

    @property
    def trusted_proxies(self) -> tuple[str, ...]:
        if self.proxies is not None:
            return self.proxies
        return ("127.0.0.1", "::1") if self.url else ()

    def url_on(self, port: int) -> str:
        """Without a proxy. On every address, it is reached by this machine's name."""
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        scheme = "https" if self.tls_certificate else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class ReserveSettings(Settings):
    database: str | None = None
    """An SQLite file or a PostgreSQL URL. By default a private file in the state folder."""
    database_timeout: _Duration = timedelta(seconds=40)
    """The longest that one call to the database may take, including its wait for a lock."""
    server: Annotated[str, AfterValidator(_server)] | None = None
    """A team's server, or `none`. By default the one of the latest `hive reserve login`."""
    server_ca: _File | None = None
    """Certificates by which to trust it, beside the system's."""
    server_timeout: _Duration = timedelta(minutes=2)
    """How long a client waits for the server to answer a request."""
    ignored_processes: tuple[str, ...] = ("X", "Xorg", "Xwayland", "gnome-shell", "kwin_wayland")
    """Programs that do not make a GPU busy."""
    end_warning: _Duration = timedelta(minutes=5)
    """How long before its booking ends a run is extended, or else warned."""
    extension: _Duration = timedelta(minutes=30)
    """How much is added at a time."""
    snapshot_limit: _Mib = 200
    snapshot_quota: _Mib = 2048
    """What a server keeps of one user's snapshots."""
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
    def _names_a_database(cls, database: str | None) -> str | None:
        if database is not None:
            _place_of(database)
        return database

    @property
    def place(self) -> Path | str:
        """An SQLite file, or a PostgreSQL URL, which may hold a password."""
        return _place_of(self.database) if self.database else state_dir() / "reserve.db"


def reserve_settings() -> ReserveSettings:
    return load_settings("reserve", ReserveSettings)


def _place_of(database: str) -> Path | str:
    text = database.strip()
    return text if _POSTGRESQL_URL.match(text) else _path_of(text)


def _path_of(text: str) -> Path:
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
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        return str(os.getuid())
