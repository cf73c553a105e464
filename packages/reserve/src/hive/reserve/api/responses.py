"""What a server answers, where that is not simply one of the service's values.

A document of a booking or a job has every field of that value, so a client reads it as one.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import AliasPath, BaseModel, ConfigDict, Field

from hive.reserve.domain.availability import Availability
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Hold, State
from hive.reserve.domain.jobs import Attempt, JobSpec, JobState
from hive.reserve.domain.rules import Maintenance, Role
from hive.reserve.execution.folders import FolderSharing

T = TypeVar("T")


class _Document(BaseModel):
    model_config = ConfigDict(
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
        frozen=True,
    )


class Page(_Document, Generic[T]):
    items: list[T]
    next: str | None = None
    """The `cursor` of the next page. Null on the last."""


class BookingDocument(_Document):
    id: int
    user: str
    title: str | None
    description: str | None
    state: State
    start: datetime
    end: datetime
    holds: tuple[Hold, ...]
    as_of: datetime
    created_at: datetime
    cancelled_at: datetime | None
    lease_end: datetime | None
    """For a leased booking, when it ends unless it is renewed."""
    version: int
    """Send it with a change, which is then refused if the booking has changed meanwhile."""
    changed_at: datetime | None


class JobDocument(_Document):
    """Of another's job, a member sees neither the command nor the folder nor any variable."""

    id: int
    user: str
    title: str | None
    state: JobState
    exit_code: int | None
    reason: str | None
    """Why it waits, or what ended it, where its state does not tell."""
    command: str
    cwd: str
    gpus: str | None = Field(None, validation_alias=AliasPath("attempt", "gpus"))
    """As a selector."""
    simulated: bool | None = Field(None, validation_alias=AliasPath("attempt", "simulated"))
    booking: int | None
    submission: int
    sweep: int | None
    values: Mapping[str, str]
    """Its own among those of its sweep."""
    definition: JobSpec
    folder: str
    submitted_at: datetime
    queued_at: datetime
    expected_start: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    attempts: tuple[Attempt, ...]


class OverviewDocument(_Document):
    gpus: tuple[Availability, ...]
    unread: dict[str, str]
    """The error of each node that could not be read, by name."""
    stale: dict[str, datetime]
    """Of those, the ones that have an old reading, with its time."""
    bookings: tuple[BookingDocument, ...]
    """Yours, active and upcoming."""
    as_of: datetime


class OutcomeDocument(_Document):
    applied: bool
    """If not, nothing has changed: repeat the request with the ids of `cancels` as `cancel`."""
    cancels: tuple[BookingDocument, ...]
    """The bookings of which no grant covers some part after the change."""
    cuts: tuple[Cut, ...]
    """What each of them loses."""
    version: int | None
    """The new version of what was saved."""


class BlockageDocument(_Document):
    maintenance: Maintenance
    hits: tuple[BookingDocument, ...]
    applied: bool
    """If not, it was a dry run, or would cancel more than was agreed."""
    cuts: tuple[Cut, ...]
    """With `cancel`, what each of the hits loses."""
    version: int


class NodeDocument(_Document):
    """How a member reaches a node. The server's own key and login are not in it."""

    id: str
    name: str
    address: str | None = None
    port: int | None = None
    user: str | None = None
    """Only where everyone shares one login."""
    jump: str | None = None
    host_key: str | None = None
    peer_address: str | None = None
    labels: tuple[str, ...] = ()
    cluster: str | None = None
    rank: int | None = None
    state: str | None = None
    expires_at: datetime | None = None
    hourly_price: float | None = None
    shared_login: bool = False
    on_server: bool = False
    """Whether it is the machine that the server runs on."""
    retired: bool = False
    """Whether only the calendar's history has it."""


class Me(_Document):
    name: str
    """Also your Unix name."""
    role: Role
    email: str | None
    groups: tuple[str, ...]


class NewSession(Me):
    session_key: str
    """It is shown this once. The cookie counts only with this, in the header Hive-Session-Key."""


class ServerInfo(_Document):
    version: str
    """Of hivectl-reserve."""
    now: datetime
    needs_setup: bool
    sign_up: bool
    snapshot_limit_mib: int
    me: Me | None


class Token(_Document):
    id: int
    user: str
    label: str
    kind: Literal["api", "feed"]
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class NewToken(Token):
    secret: str
    """It is shown this once."""


class Invitation(_Document):
    id: int
    name: str
    expires_at: datetime | None


class NewInvitation(Invitation):
    token: str
    link: str


class Challenge(_Document):
    secret: str
    """Keep it to yourself, and send it with the confirmation."""
    command: str
    """Run it on a node, under the Unix account that you claim."""


class WatcherKey(_Document):
    public_key: str


class SnapshotDigest(_Document):
    digest: str
    """For a job's `work.snapshot`."""


class SharedFolder(_Document):
    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    path: str | None
    """Null unless every node that the job may get has proved that it shares the folder."""
    sharing: FolderSharing | None = None
    """Present if every node that answered has. Its `cwd` and `witnesses` go in the job's `work`."""


class Health(_Document):
    status: Literal["ok"] = "ok"
    watching: bool
    """Whether a watcher is running, here or elsewhere."""
