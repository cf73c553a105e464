"""Notices to users and admins, and the state of their delivery."""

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
    """Return the text cut to `limit`, without characters that a terminal or database mishandles."""
    return _NOT_TEXT.sub("\ufffd", text[:limit].replace("\t", " "))


@dataclass(frozen=True, kw_only=True)
class Notice:
    """A message for a user, the admins or both."""

    kind: Kind
    key: str
    """The key for deduplication. Notices with the same key are sent only once."""
    title: str
    text: str = ""
    public_text: str | None = None
    """The text for webhooks, if other members may not read `text`."""
    user: str | None = None
    admins: bool = False
    """Whether the admins get the notice too."""
    node_id: str | None = None
    """The node on which the notice is also written to the user's terminals."""
    account: str | None = None
    """The Unix account of those terminals, if it differs from the user's name."""
    warning: bool = False
    """Whether the admins are told if the notice does not reach the user."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", plain(self.key, 2 * MAX_TITLE_LENGTH))
        object.__setattr__(self, "title", plain(" ".join(self.title.split()), MAX_TITLE_LENGTH))
        object.__setattr__(self, "text", plain(self.text))


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """The delivery of one notice to one address."""

    channel: Channel
    address: str
    """A mail address, a webhook's name, or for terminals ACCOUNT@NODE."""
    personal: bool = False
    """Whether the address belongs to the notice's user."""
    state: DeliveryState = "waiting"
    tries: int = 0
    error: str | None = None
    id: int = 0


@dataclass(frozen=True, kw_only=True)
class StoredNotice:
    """A notice as the calendar stores it, with its deliveries."""

    id: int
    at: datetime
    notice: Notice
    routed: bool
    """Whether the watcher has decided where to deliver it."""
    deliveries: tuple[Delivery, ...] = ()
