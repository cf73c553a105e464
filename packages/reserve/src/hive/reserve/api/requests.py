"""The bodies of requests. An unknown key is refused, since it is most likely misspelt.

Where the service takes a domain value, the body is a subclass of that value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
    with_config,
)

from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.imports import Archive
from hive.reserve.domain.jobs import JobRequest
from hive.reserve.domain.requests import BookingChange, BookingRequest
from hive.reserve.domain.rules import Grant, Group, Hardware, Limit, Quota, User
from hive.reserve.domain.runs import BookedRun
from hive.reserve.domain.sweeps import parse_sweep
from hive.reserve.domain.validation import check_times
from hive.reserve.execution.folders import MarkerFile

_STRICT = ConfigDict(extra="forbid", frozen=True)
_strict = with_config(_STRICT)


class _Body(BaseModel):
    model_config = _STRICT


@_strict
class NewBooking(BookingRequest):
    """A request for `count` GPUs on each of `nodes` nodes, for a `duration` or until an `end`."""


@_strict
@dataclass(frozen=True, kw_only=True)
class Rebooking(BookingRequest):
    """A request that replaces the GPUs and times of an upcoming booking."""

    placed: Booking | None = None
    """If this earlier copy is given, the booking must still have the same `holds`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if placed := self.placed:
            check_times(placed.as_of, *(at for h in placed.holds for at in (h.start, h.end)))


@_strict
class BookingChangeBody(BookingChange):
    """A change to a booking's times or texts. A null key leaves that value as it is."""


@_strict
class SavedRun(BookedRun):
    """A run in a booking, and what the watcher is to do for it."""


class Release(_Body):
    """A choice of GPUs to release. With neither key, all that remain are released."""

    on: tuple[str, ...] = ()
    count: int | None = None


class Rerun(_Body):
    """A request to queue jobs again."""

    jobs: list[int] = Field(max_length=5000)
    """The ids of one job, or of several jobs of one sweep."""
    duration: timedelta | None = None


class Kill(_Body):
    """A request to kill a job."""

    force: bool = False
    """If this is true, a job whose nodes do not answer is marked as lost."""


class Kills(Kill):
    """A request to kill jobs and whole sweeps together."""

    jobs: list[int] = []
    sweeps: list[int] = []


class ResultSearch(_Body):
    """A search for the unfetched results on some nodes."""

    nodes: list[str] = Field(max_length=10_000)
    """The ids of the nodes."""


class FolderSearch(_Body):
    """A job that is about to be submitted, and the marker file that its nodes should look for."""

    submission: JobRequest
    sign: MarkerFile


class _Resubmittable:
    """Lets a program send back a document that it has fetched, by ignoring the read-only keys."""

    @model_validator(mode="before")
    @classmethod
    def _drop_read_only_keys(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        in_seconds = (f"{key}_s" for key in ("max_duration", "max_ahead") if key in body)
        read_only = {"version", *in_seconds, *(["members"] if issubclass(cls, Group) else [])}
        return {key: value for key, value in body.items() if key not in read_only}


@_strict
class UserBody(_Resubmittable, User):
    """A user, whose `name` is their Unix name. A `version` key is ignored."""


@_strict
class GroupBody(_Resubmittable, Group):
    """A set of users, whom a rule can name together. `members` and `version` are ignored."""


@_strict
class GrantBody(_Resubmittable, Grant):
    """A permission to book. Once any exists, a booking must lie within its holder's grants."""


@_strict
class LimitBody(_Resubmittable, Limit):
    """A limit on how long a booking may last, and on how far ahead it may start.

    `max_duration_s` is ignored beside `max_duration`, and `max_ahead_s` beside `max_ahead`.
    """


@_strict
class QuotaBody(_Resubmittable, Quota):
    """A cap on the GPUs that are held at once, and on the GPU-hours of a week."""


class NewMaintenance(_Body):
    """A request to block some GPUs for a period."""

    hardware: Hardware
    start: datetime | None = None
    end: datetime | None = None
    reason: str | None = None
    cancel: bool = False
    """If this is true, bookings lose the GPUs and the time that overlap the maintenance."""
    agreed: list[int] | None = None
    """If these ids are given, nothing is done if any other booking would be cut."""


@_strict
class Import(Archive):
    """The records of another system, to be added to the calendar."""


class NewNode(BaseModel, extra="forbid"):
    """A node that an admin registers with the server."""

    name: str
    id: str
    """History is stored under this permanent id, such as the cloud's instance id."""
    user: str
    """The watcher's key is in this login's authorized_keys."""
    address: str | None = None
    port: int | None = None
    jump: str | None = None
    host_key: str | None = None
    peer_address: str | None = None
    labels: tuple[str, ...] = ()
    cluster: str | None = None
    rank: int | None = Field(None, ge=0, lt=2**31)
    state: str | None = None
    expires_at: AwareDatetime | None = None
    hourly_price: float | None = None
    shared_login: bool = False


class NodeChanges(BaseModel, extra="forbid"):
    """A request to register some nodes and to retire others."""

    add: list[NewNode] = []
    """Each of these replaces any registered node that has its id or its name."""
    retire: list[str] = []
    """Node ids. Their bookings end, and their history stays."""


class PermitCheck(_Body):
    """A question about what the watcher can do for a user on some nodes."""

    nodes: list[str]
    """The ids of the nodes."""
    of: str | None = None
    """An admin can name another user here."""
    anew: bool = False
    """If this is true, nodes that recently said yes are checked again."""


class Password(_Body):
    """A user's name and password."""

    name: str
    password: str


class Login(Password):
    """A name and a password, to be exchanged for a token."""

    label: str
    """This labels the new token, for example with the name of the machine."""


class PasswordChange(_Body):
    """Your current password, and the one that replaces it."""

    current: str
    new: str


class TokenRequest(_Body):
    """A request for a new token."""

    label: str
    kind: Literal["api", "feed"] = "api"
    """A `feed` token opens `feeds/{secret}.ics`, and nothing else."""
    expires_at: datetime | None = None


class Link(_Body):
    """The token of an invitation or of the setup link."""

    token: str
    """The last part of the link."""


class Acceptance(Link):
    """The token of an invitation, and the password that its holder chooses."""

    password: str


class Setup(Acceptance):
    """The token of the setup link, and the first admin's account."""

    name: str
    """The admin's Unix name."""
    email: str | None = None


class Signup(_Body):
    """A request to begin signing up."""

    name: str
    """Your Unix name."""


class SignupConfirmation(Signup):
    """The secret of a sign-up whose command you have run, and your new account."""

    secret: str
    node: str | None = None
    """You ran the command on the node with this name or address. With one node, it may be null."""
    password: str
    email: str | None = None


_Values = Mapping[str, tuple[str, ...]]


def _parse_each(each: object) -> object:
    if isinstance(each, list) and all(isinstance(text, str) for text in each):
        return parse_sweep(each)
    return each


@_strict
@dataclass(frozen=True, kw_only=True)
class NewJobs(JobRequest):
    """A request for one job, or with `each` a sweep, on `count` GPUs of each of `nodes` nodes."""

    each: Annotated[
        _Values, BeforeValidator(_parse_each, json_schema_input_type=_Values | list[str])
    ] = field(default_factory=dict)
    """This maps each name to its values, or lists texts that `--each` takes, like `seed=0..9`."""


class Fetch(BaseModel, extra="forbid"):
    """The part of a job's results that you have downloaded and saved."""

    rank: int | None = None
    """Null stands for all of the job's nodes."""
    attempt: int | None = None
    paths: tuple[str, ...] = ()
