"""Limits failed logins, and wrong invitation links and sign-up proofs.

The counts are kept in memory, so a restart clears them.
"""

import ipaddress
import math
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hive.core import NodeError
from hive.reserve.domain.errors import ForbiddenError, TooManyAttemptsError, UnauthenticatedError

WINDOW_S = 15 * 60
PER_NAME_AND_ADDRESS = 5
PER_NAME = 25
"""This exceeds the limit for one address, so that one machine cannot lock a user out."""
PER_ADDRESS = 50
"""How many attempts from one address may fail within the window, under all names."""

_MAX_KNOWN_SOURCES = 100_000

_Key = tuple[str | None, str | None]


@dataclass(frozen=True, eq=False)
class _Attempt:
    at: float
    limits: dict[_Key, int]


class LoginRateLimiter:
    """Counts recent failed attempts by address and by user name, and refuses too many."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._recent = OrderedDict[_Attempt, None]()
        self._counts = Counter[_Key]()
        self._known_sources = set[_Key]()
        """Each address and user of a past login. Others' failures cannot lock that pair out."""

    @contextmanager
    def counting(self, address: str, name: str | None = None) -> Iterator[None]:
        """Count the block as a failed attempt, unless it ends without an authentication error.

        It counts from its start, so that many simultaneous attempts cannot all pass the limit.
        """
        source = network_of(address), name
        limits = _limits(*source)
        if source in self._known_sources:
            limits.pop((None, name), None)
        attempt, was_wrong = self._begin(limits), False
        try:
            yield
            if name is not None and len(self._known_sources) < _MAX_KNOWN_SOURCES:
                self._known_sources.add(source)
        except (UnauthenticatedError, ForbiddenError, NodeError):
            was_wrong = True
            raise
        finally:
            if not was_wrong:
                with self._lock:
                    self._forget(attempt)

    def _begin(self, limits: dict[_Key, int]) -> _Attempt:
        with self._lock:
            now = self._clock()
            while (first := next(iter(self._recent), None)) and first.at <= now - WINDOW_S:
                self._forget(first)
            if full := [key for key, most in limits.items() if self._counts[key] >= most]:
                oldest = max(next(a.at for a in self._recent if key in a.limits) for key in full)
                raise _too_many(math.ceil(oldest + WINDOW_S - now))
            self._recent[attempt := _Attempt(now, limits)] = None
            self._counts.update(limits.keys())
            return attempt

    def _forget(self, attempt: _Attempt) -> None:
        if attempt not in self._recent:
            return
        del self._recent[attempt]
        self._counts.subtract(attempt.limits.keys())
        for key in attempt.limits:
            if not self._counts[key]:
                del self._counts[key]


def _limits(address: str, name: str | None) -> dict[_Key, int]:
    limits: dict[_Key, int] = {(address, None): PER_ADDRESS}
    if name is not None:
        limits |= {(address, name[:200]): PER_NAME_AND_ADDRESS, (None, name[:200]): PER_NAME}
    return limits


def network_of(address: str) -> str:
    """Return the address by which a sender is counted.

    For IPv6 that is its /64 network, in which a machine can choose any address.
    """
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address[:200]
    return str(parsed.ipv4_mapped or ipaddress.IPv6Address(int(parsed) >> 64 << 64))


def _too_many(wait_s: int) -> TooManyAttemptsError:
    return TooManyAttemptsError(
        "Too many attempts have failed.",
        remedy=f"Try again in {math.ceil(wait_s / 60)} min.",
        wait_s=wait_s,
    )
