"""Tracks how long the selected GPUs may be used, as a booking can be extended or cancelled."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hive.core import HiveError, InputError, Target, format_time, load_inventory, select

Selector = str | Sequence[str]


class Lease:
    """The targets that a selector names, and the time until which they may be used."""

    def __init__(self, on: Selector, exclude: Selector | None) -> None:
        self._on, self._exclude = on, exclude
        selected = select(on, exclude=exclude)
        self.end = _earliest_expiry(selected)
        # The client moves the workers' time limit itself, so their runs need no second timer.
        self.targets = [replace(target, expires_at=None, claim=None) for target in selected]
        self._revoked: str | None = None

    @property
    def time_left(self) -> timedelta | None:
        """The time until the lease ends, or None if it has no end."""
        return max(self.end - datetime.now(UTC), timedelta()) if self.end else None

    @property
    def end_reason(self) -> str | None:
        """The reason why the targets may no longer be used, or None while they may."""
        if self.end and not self._revoked and not self.time_left:
            name = self._on if isinstance(self._on, str) else ",".join(self._on)
            return f"The time of {name} ran out at {format_time(self.end)}."
        return self._revoked

    def refresh(self) -> None:
        """Resolve the selector again, to learn of an extension or a cancellation.

        An unreadable config or an unreachable calendar changes nothing, because it must not end
        anyone's work.
        """
        try:
            inventory = load_inventory()
        except HiveError:
            return
        try:
            targets = select(self._on, exclude=self._exclude, inventory=inventory)
        except InputError as error:
            self._revoked = error.message
        except HiveError:
            return
        else:
            self.end = _earliest_expiry(targets) or self.end
            if not _devices(self.targets) <= _devices(targets):
                self._revoked = "Some of the workers' GPUs have been released."


def _earliest_expiry(targets: Sequence[Target]) -> datetime | None:
    return min(filter(None, (target.expires_at for target in targets)), default=None)


def _devices(targets: Sequence[Target]) -> set[tuple[str, str]]:
    return {(target.node.id, device) for target in targets for device in target.devices or ()}
