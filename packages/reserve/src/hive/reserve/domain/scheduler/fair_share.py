"""Fair share: whoever has had least lately goes first."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from hive.reserve.domain.quotas import Use
from hive.reserve.domain.scheduler.entries import Entry
from hive.reserve.domain.spans import DAY

MEMORY = 7 * DAY


def charge(uses: Iterable[Use], now: int) -> int:
    """GPU time held in the last week, with all that is left of what is held now."""
    since = now - MEMORY
    return sum(end - max(start, since) for start, end, _ in uses if start <= now and end > since)


def in_fair_order(
    entries: Iterable[Entry], uses: Mapping[str, Iterable[Use]], now: int
) -> Iterator[Entry]:
    """Each user's jobs stay in order, and each counts against its user as if it had run."""
    lines: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in sorted(entries, key=lambda entry: entry.id):
        lines[entry.user].append(entry)
    turns = [(charge(uses.get(user, ()), now), line[0].id, user) for user, line in lines.items()]
    heapq.heapify(turns)
    while turns:
        charged, _, user = heapq.heappop(turns)
        yield (entry := lines[user].popleft())
        if lines[user]:
            charged += entry.length * entry.shape.total(entry.pool)
            heapq.heappush(turns, (charged, lines[user][0].id, user))
