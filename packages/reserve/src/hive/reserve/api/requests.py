"""What clients send. A key that is not known is refused, since it is most likely misspelt.

Where the service has a value for it, the body is that value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, with_config

from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.imports import Archive
from hive.reserve.domain.jobs import JobRequest
from hive.reserve.domain.requests import BookingChange, BookingRequest
from hive.reserve.domain.rules import Grant, Group, Hardware, Limit, Quota, User
from hive.reserve.domain.runs import BookedRun
from hive.reserve.domain.sweeps import parse_sweep
from hive.reserve.domain.validation import check_times
from hive.reserve.execution.folders import MarkerFile

_STRICT = ConfigDict(extra="forbid", use_attribute_docstrings=True, frozen=True)
_strict = with_config(_STRICT)


class _Body(BaseModel):
    model_config = _STRICT


@_strict
class NewBooking(BookingRequest):
    """`count` GPUs on each of `nodes` nodes, for a `duration` or until an `end`."""


@_strict
@dataclass(frozen=True, kw_only=True)
class Rebooking(BookingRequest):
    """What an upcoming booking should have in place of its GPUs and times."""

    placed: Booking | None = None
    """If given, it is refused unless it still has the `holds` of this earlier copy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if placed := self.placed:
            check_times(placed.as_of, *(at for h in placed.holds for at in (h.start, h.end)))


@_strict
class BookingChangeBody(BookingChange):
    """What to change about a booking, which keeps its GPUs. Null leaves a thing as it is."""


@_strict
class SavedRun(BookedRun):
    """A run in a booking, and what the watcher is to do for it."""


class Release(_Body):
    """With neither key, all that is left."""

    on: tuple[str, ...] = ()
    count: int | None = None


class Rerun(_Body):
    jobs: list[int] = Field(max_length=5000)
    """One job, or jobs of one sweep."""
    duration: timedelta | None = None


class Kill(_Body):
    force: bool = False
    """Give it up as lost if its nodes do not answer."""


class Kills(Kill):
    """Jobs and whole sweeps to kill together."""

    jobs: list[int] = []
    sweeps: list[int] = []


class ResultSearch(_Body):
    nodes: list[str] = Field(max_length=10_000)
    """The ids of the nodes."""


class FolderSearch(_Body):
    submission: JobRequest
    sign: MarkerFile


@_strict
class UserBody(User):
    """`name` is their Unix name."""


@_strict
class GroupBody(Group):
    """Users, whom a rule can name together."""


@_strict
class GrantBody(Grant):
    """Once there is any grant, a booking must lie within the union of its holder's."""


@_strict
class LimitBody(Limit):
    """How long a booking may be, and how far ahead."""


@_strict
class QuotaBody(Quota):
    """How many GPUs at once, and how many GPU-hours a week."""


class NewMaintenance(_Body):
    hardware: Hardware
    start: datetime | None = None
    end: datetime | None = None
    reason: str | None = None
    cancel: bool = False
    """Whether the bookings that it hits lose the GPUs and the time that overlap it."""
    agreed: list[int] | None = None
    """If given, nothing is done if it would cut any other booking than these."""


@_strict
class Import(Archive):
    """Another system's records."""


class PermitCheck(_Body):
    nodes: list[str]
    """The ids of the nodes."""
    of: str | None = None
    """Another user, for an admin."""
    anew: bool = False
    """Whether to try again where the answer was yes a short while ago."""


class Password(_Body):
    name: str
    password: str


class Login(Password):
    label: str
    """For the new token, such as the name of the machine."""


class PasswordChange(_Body):
    current: str
    new: str


class TokenRequest(_Body):
    label: str
    kind: Literal["api", "feed"] = "api"
    """A feed's token opens `feeds/{secret}.ics`, and nothing else."""
    expires_at: datetime | None = None


class Link(_Body):
    token: str
    """The last part of the link."""


class Acceptance(Link):
    password: str


class Setup(Acceptance):
    name: str
    """The admin's Unix name."""
    email: str | None = None


class Signup(_Body):
    name: str
    """The Unix name."""


class SignupConfirmation(Signup):
    secret: str
    node: str | None = None
    """The name or address of the node on which the command was run. Null if there is only one."""
    password: str
    email: str | None = None


_Values = Mapping[str, tuple[str, ...]]


def _parsed(each: object) -> object:
    if isinstance(each, list) and all(isinstance(text, str) for text in each):
        return parse_sweep(each)
    return each


@_strict
@dataclass(frozen=True, kw_only=True)
class NewJobs(JobRequest):
    """One job, or with `each` a sweep, on `count` GPUs of each of `nodes` nodes."""

    each: Annotated[
        _Values, BeforeValidator(_parsed, json_schema_input_type=_Values | list[str])
    ] = field(default_factory=dict)
    """Each name's values as they are, or texts such as `seed=0..9`, as `--each` takes them."""


class Fetch(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """What was asked of a job's results, and has been saved."""

    rank: int | None = None
    """Null stands for all of its nodes."""
    attempt: int | None = None
    paths: tuple[str, ...] = ()
