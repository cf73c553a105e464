"""Orders the queue by fair share: the user with the least recent GPU time goes first."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from hive.reserve.domain.quotas import Use
from hive.reserve.domain.scheduler.entries import Entry
from hive.reserve.domain.spans import DAY

FAIR_SHARE_WINDOW = 7 * DAY
"""How far back a user's GPU time counts against their place in the queue."""


def recent_usage(uses: Iterable[Use], now: int) -> int:
    """Return the GPU time held in the last week, including the rest of the current holds."""
    since = now - FAIR_SHARE_WINDOW
    return sum(end - max(start, since) for start, end, _ in uses if start <= now and end > since)


def fair_share_order(
    entries: Iterable[Entry], uses: Mapping[str, Iterable[Use]], now: int
) -> Iterator[Entry]:
    """Yield the jobs so that the user who has had the least GPU time goes next.

    Each user's jobs stay in order, and each job counts against its user as if it had run.
    """
    queues: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in sorted(entries, key=lambda entry: entry.id):
        queues[entry.user].append(entry)
    turns = [
        (recent_usage(uses.get(user, ()), now), queue[0].id, user) for user, queue in queues.items()
    ]
    heapq.heapify(turns)
    while turns:
        usage, _, user = heapq.heappop(turns)
        yield (entry := queues[user].popleft())
        if queues[user]:
            usage += entry.length * entry.shape.total(entry.pool)
            heapq.heappush(turns, (usage, queues[user][0].id, user))
