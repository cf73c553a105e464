"""What people are told, and how far it has got."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Kind = Literal["trespass", "ahead", "idle", "failure", "reminder", "job", "undelivered", "test"]
Channel = Literal["terminal", "mail", "webhook"]
DeliveryState = Literal["waiting", "sent", "failed"]

MAX_TITLE_LENGTH = 200
MAX_TEXT_LENGTH = 8000

_NOT_TEXT = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str, limit: int = MAX_TEXT_LENGTH) -> str:
    """Without what a terminal would act on, or a database refuse."""
    return _NOT_TEXT.sub("\ufffd", text[:limit].replace("\t", " "))


@dataclass(frozen=True, kw_only=True)
class Notice:
    kind: Kind
    key: str
    """Notices with one key say the same thing, and are sent once."""
    title: str
    text: str = ""
    public_text: str | None = None
    """What webhooks get in place of a text that other members may not read."""
    user: str | None = None
    admins: bool = False
    """Whether they get it too."""
    node_id: str | None = None
    """A node on which it also goes to the user's terminals."""
    account: str | None = None
    """The Unix account of those terminals, where it is not the user's name."""
    warning: bool = False
    """Whether the admins should hear of it if it does not reach the user."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", plain(self.key, 2 * MAX_TITLE_LENGTH))
        object.__setattr__(self, "title", plain(" ".join(self.title.split()), MAX_TITLE_LENGTH))
        object.__setattr__(self, "text", plain(self.text))


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One notice on its way to one place."""

    channel: Channel
    address: str
    """A mail address, a webhook's name, or for terminals ACCOUNT@NODE."""
    personal: bool = False
    """Whether it leads to the notice's user."""
    state: DeliveryState = "waiting"
    tries: int = 0
    error: str | None = None
    id: int = 0


@dataclass(frozen=True, kw_only=True)
class StoredNotice:
    id: int
    at: datetime
    notice: Notice
    routed: bool
    """Whether the watcher has worked out its deliveries."""
    deliveries: tuple[Delivery, ...] = ()
