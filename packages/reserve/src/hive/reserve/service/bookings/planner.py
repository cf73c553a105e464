"""Finds where and when a request fits, given the bookings and rules of one transaction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from hive.reserve.domain.availability import Holder
from hive.reserve.domain.blackouts import Blackout, blackouts
from hive.reserve.domain.nodes import OWN_LOGIN, Gpu
from hive.reserve.domain.placement import Fit, Pool, Shape, all_of, at_least, avoiding, place
from hive.reserve.domain.quotas import Allowance, Demand, Excess, Use, counted_span
from hive.reserve.domain.rules import Quota
from hive.reserve.domain.spans import DAY, HOUR, Span, edges, tick
from hive.reserve.service.nodes.catalog import with_pending_remaps
from hive.reserve.store.database import Transaction

SOON = HOUR // 12
"""A booking that starts within this time expects a GPU's current processes to be there still."""
FIRST_SLICE = DAY
SEARCH_REACH = 366 * DAY


@dataclass(frozen=True, kw_only=True)
class PlacementRequest:
    """The GPUs and the time that the planner should find. Times are in ticks."""

    requester: str
    holder: str
    pool: Pool
    shape: Shape
    start: int
    length: int
    made_at: int
    replaces: int = 0
    """The id of the booking that is being changed, whose own holds are ignored."""
    prefer_node: str | None = None
    kept: tuple[Use, ...] = ()
    """The holds of that booking that stay as they are, and still count towards quotas."""

    @property
    def span(self) -> Span:
        """The requested start and end."""
        return self.start, self.start + self.length


class Planner:
    """Finds the GPUs and the earliest start for one request."""

    def __init__(self, tx: Transaction, placement: PlacementRequest) -> None:
        self.placement = placement
        self.now = tick(tx.now)
        self._catalog = tx.nodes.catalog()
        self.terms = with_pending_remaps(tx.rules.policy().terms(placement.holder), self._catalog)
        self.starts_soon = placement.start < self.now + SOON
        self._tx = tx

    def place(self, period: Span) -> list[Gpu] | None:
        """Return the GPUs that the request would get in this period, ignoring limits and quotas."""
        placement, pool = self.placement, self.placement.pool
        unusable = self._taken(period)
        unusable.update(*(blackout.gpus for blackout in self.blackouts(period)))
        unusable |= pool.broken
        if self.starts_soon:
            unusable |= self.unpredictable if period[0] > self.now else self._busy | pool.unread
        return place(
            placement.shape,
            pool,
            unusable=unusable,
            last_resort=pool.in_use if period[0] < self.now + SOON else pool.unread,
            prefer_node=placement.prefer_node,
        )

    def excess(self, period: Span) -> Excess | None:
        """Return the first quota that the request would exceed in this period, if any."""
        excesses = (allowance.excess(period[0]) for allowance in self._allowances(period))
        return next(filter(None, excesses), None)

    def earliest(self, *, optimistic: bool = False) -> int | None:
        """Return the first start at which the request fits, ignoring limits.

        With `optimistic`, the `unpredictable` GPUs count as available.

        Bookings are read in ever longer slices, since the answer is usually near. Bookings beyond a
        slice can only delay the start, so the next slice begins at this slice's answer.
        """
        left_out = self.placement.pool.broken | (frozenset() if optimistic else self.unpredictable)
        start, reach, last = self.placement.start, FIRST_SLICE, self.placement.start + SEARCH_REACH
        while start <= last:
            latest = min(start + reach, last)
            start = self._fit((start, latest + self.placement.length), left_out, latest)(start)
            if start <= latest:
                return start
            reach *= 8
        return None

    @cached_property
    def unpredictable(self) -> frozenset[str]:
        """The GPUs that may never become free: unreadable, or in use without a booking."""
        if not self.starts_soon:
            return frozenset()
        return self.placement.pool.unread | (self._busy - self._taken((self.now, self.now + 1)))

    def blackouts(self, within: Span) -> Iterator[Blackout]:
        """Yield the maintenance, node expiries and gaps in grants that overlap a period."""
        return blackouts(
            self.placement.pool,
            within,
            catalog=self._catalog,
            grants=self.terms.grants,
            maintenance=self._tx.rules.maintenance(),
        )

    def holders(self, within: Span) -> dict[str, Holder]:
        """Return the first booking that holds each GPU in a period, by the GPU's id."""
        return first_holders(self._tx, within, ignoring=self.placement.replaces)

    @cached_property
    def _busy(self) -> frozenset[str]:
        placement = self.placement
        return placement.pool.busy(
            [placement.holder, *([OWN_LOGIN] if placement.requester == placement.holder else [])]
        )

    def _taken(self, within: Span) -> set[str]:
        held = self._tx.holds.taken(within, ignoring=self.placement.replaces)
        return self._catalog.with_relatives(held)

    def _fit(self, within: Span, left_out: frozenset[str], latest: int) -> Fit:
        shape, gpus = self.placement.shape, self._gpu_fits(within, left_out, latest)
        if shape.count is None:
            room = at_least(shape.total(self.placement.pool), list(gpus.values()), latest=latest)
        else:
            nodes = [
                at_least(
                    shape.count, [gpus[gpu_id] for gpu_id in node.offered - left_out], latest=latest
                )
                for node in self.placement.pool.nodes
            ]
            room = at_least(shape.nodes, nodes, latest=latest)
        return all_of(
            [room, *(allowance.fit for allowance in self._allowances(within))], latest=latest
        )

    def _gpu_fits(self, within: Span, left_out: frozenset[str], latest: int) -> dict[str, Fit]:
        length = self.placement.length
        own = self._tx.holds.edges(within, ignoring=self.placement.replaces)
        held = self._catalog.shared_with_relatives(own)
        closed = defaultdict(list)
        for blackout in self.blackouts(within):
            fit = avoiding(edges(blackout.spans), length)
            for gpu_id in blackout.gpus:
                closed[gpu_id].append(fit)
        return {
            gpu_id: all_of([avoiding(held.get(gpu_id, []), length), *closed[gpu_id]], latest=latest)
            for gpu_id in self.placement.pool.statuses.keys() - left_out
        }

    def _allowances(self, within: Span) -> list[Allowance]:
        placement = self.placement
        demand = Demand(
            gpus=placement.shape.total(placement.pool),
            length=placement.length,
            made_at=placement.made_at,
        )
        return [
            Allowance(
                quota,
                [*self._uses(quota, counted_span(quota, within)), *placement.kept],
                demand,
                now=self.now,
            )
            for quota in self.terms.quotas
        ]

    def _uses(self, quota: Quota, within: Span) -> Iterable[Use]:
        holds, policy = self._tx.holds, self._tx.rules.policy()
        if not quota.pooled:
            return holds.uses(self.placement.holder, within, ignoring=self.placement.replaces)
        by_user = holds.uses_by_user(within, ignoring=self.placement.replaces)
        members = (user for user in by_user if policy.applies(quota.audience, user))
        return [use for user in members for use in by_user[user]]


def first_holders(tx: Transaction, within: Span, *, ignoring: int = 0) -> dict[str, Holder]:
    """Return the first booking in a period of each GPU, or of its MIG parent or slices."""
    own = tx.holds.first_holders(within, ignoring=ignoring)
    return {
        gpu_id: min(holders, key=lambda holder: holder.start)
        for gpu_id, holders in tx.nodes.catalog().shared_with_relatives(own).items()
        if holders
    }
