"""The record of who changed what, and when."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    id: int
    at: datetime
    user: str
    action: str
    """A verb, such as `book`, `cancel`, `add` or `remove`."""
    subject: str
    """Such as `booking:12`, `user:ann` or `grant:nights`."""
    detail: str
