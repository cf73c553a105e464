"""What the rules come to for each user."""

from dataclasses import dataclass
from datetime import datetime

from hive.reserve.domain.bookings import Booking, Hold, remaining
from hive.reserve.domain.grants import not_granted
from hive.reserve.domain.rules import Audience, Grant, Limit, Quota, Rules
from hive.reserve.domain.spans import Span, span


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The rules that apply to one user."""

    grants: tuple[Grant, ...] | None
    """None where nobody needs one."""
    limits: tuple[Limit, ...]
    quotas: tuple[Quota, ...]


class Policy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.admins = tuple(user.name for user in rules.users if user.role == "admin")
        self.default_groups = tuple(group.name for group in rules.groups if group.default)
        self._groups = {user.name: user.groups for user in rules.users}

    def applies(self, audience: Audience, user: str) -> bool:
        return audience.includes(user, self._groups.get(user, self.default_groups))

    def terms(self, user: str) -> Terms:
        rules = self.rules
        grants = tuple(grant for grant in rules.grants if self.applies(grant.audience, user))
        return Terms(
            grants=grants if rules.grants else None,
            limits=tuple(limit for limit in rules.limits if self.applies(limit.audience, user)),
            quotas=tuple(quota for quota in rules.quotas if self.applies(quota.audience, user)),
        )

    def covers(self, booking: Booking) -> bool:
        """Whether what is left of it lies within its holder's grants."""
        return not any(self.closed(booking.user, booking.as_of, h) for h in remaining(booking))

    def closed(self, user: str, now: datetime, hold: Hold) -> list[Span]:
        """Return the parts of a hold, from now on, that no grant of the user allows."""
        if (grants := self.terms(user).grants) is None:
            return []
        own = [grant for grant in grants if grant.hardware.includes(hold.gpu)]
        return not_granted(own, span(max(hold.start, now), hold.end))
