"""Processes on GPUs that their owner has not booked: warned first, and then perhaps ended.

Cases live in memory. A restart or a gap in the readings begins them anew, with a full grace period.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.core import format_duration
from hive.reserve.domain.nodes import UNKNOWN_USER
from hive.reserve.domain.notices import Notice
from hive.reserve.service.descriptions import when
from hive.reserve.service.sightings import Occupant
from hive.reserve.watcher.enforce.rounds import Round, described
from hive.reserve.watcher.monitor.occupancy import GpuOccupancy

Signal = Literal["TERM", "KILL"]


@dataclass(kw_only=True, eq=False)
class Case:
    """One process, on the first GPU on which it should not be."""

    spot: GpuOccupancy
    occupant: Occupant
    since: datetime
    warned: bool = False
    signal: Signal = "TERM"
    signal_at: datetime | None = None

    @property
    def subject(self) -> str:
        holder = self.spot.holder
        return f"booking:{holder.booking}" if holder else f"node:{self.spot.gpu.node}"

    @property
    def what(self) -> str:
        return described(self.occupant, self.spot)

    @property
    def account(self) -> str:
        """Only a container's root is a known owner's without a name."""
        process = self.occupant.process
        return (process.user if process else None) or "root"

    @property
    def terminals(self) -> str:
        """Whose are its owner's. A container's uid may be anyone's on the node."""
        process = self.occupant.process
        is_foreign = self.account == "root" or (process and process.container)
        return self.occupant.owner if is_foreign else self.account

    @property
    def can_be_ended(self) -> bool:
        """Without its command it might be an ignored one, and without its start, any process."""
        process = self.occupant.process
        is_certain = process and process.command and process.start_ticks is not None
        return bool(
            is_certain and self.spot.reading.boot_id and self.occupant.owner != UNKNOWN_USER
        )


class Trespasses:
    def __init__(self) -> None:
        self._cases: dict[object, Case] = {}

    def judge(self, look: Round) -> list[Case]:
        """Gives those whose signal is due, which is already on record."""
        settings = look.settings.protect
        if not (settings.warn or settings.kill):
            return []
        self._follow(look)
        by_owner = defaultdict(list)
        for case in self._cases.values():
            if case.spot.reading.taken_at >= case.since + settings.tolerance:
                by_owner[case.spot.gpu.node_id, case.occupant.owner].append(case)
        for (_, owner), cases in by_owner.items():
            if owner != UNKNOWN_USER:
                _warn(look, cases)
            _report(look, cases)
        return [case for case in self._cases.values() if _order_signal(look, case)]

    def _follow(self, look: Round) -> None:
        current: dict[object, Case] = {}
        for spot, occupant in _trespassers(look):
            process = occupant.process
            which = (process.pid, process.start_ticks) if process else spot.gpu.id
            key = spot.gpu.node_id, spot.reading.boot_id, which, occupant.owner
            if key not in current:
                case = self._cases.get(key) or Case(spot=spot, occupant=occupant, since=look.now)
                case.spot, case.occupant, current[key] = spot, occupant, case
        self._cases = current


def _trespassers(look: Round) -> Iterator[tuple[GpuOccupancy, Occupant]]:
    """GPUs in maintenance cannot be booked, so whoever tests them need not."""
    strict, now = look.settings.protect.strict, look.now
    blocks = [block.hardware for block in look.tx.rules.maintenance() if block.start <= now]
    for spot in look.spots.values():
        if holder := spot.holder:
            yield from ((spot, one) for one in spot.occupants if one.owner != holder.user)
        elif strict and not any(hardware.includes(spot.gpu) for hardware in blocks):
            yield from ((spot, one) for one in spot.occupants)


def _warn(look: Round, cases: Sequence[Case]) -> None:
    """Each process gets a whole grace period after a warning that names it."""
    settings, first = look.settings.protect, cases[0]
    node, owner, repeat = first.spot.gpu.node, first.occupant.owner, look.settings.notices.repeat
    deadline = min(case.signal_at or look.now + settings.grace for case in cases)
    threat = f" Otherwise it is ended at {when(max(deadline, look.now))}." if settings.kill else ""
    notice = Notice(
        kind="trespass",
        key=f"trespass:{first.spot.gpu.node_id}:{owner}",
        user=owner,
        title=f"You are using a GPU on {node} that you have not booked",
        text=f"{_lines(cases)}\n\nPlease stop it.{threat} `hive reserve` shows what is free.",
        node_id=first.spot.gpu.node_id,
        account=first.terminals,
        warning=True,
    )
    is_urgent = settings.kill and not all(case.warned for case in cases)
    if not look.tell(notice, again_after=min(repeat, settings.grace) if is_urgent else repeat):
        return
    for case in (case for case in cases if not case.warned):
        look.record("warn", case.subject, f"{case.what}, of {owner}")
        case.warned, case.signal_at = True, look.now + settings.grace


def _report(look: Round, cases: Sequence[Case]) -> None:
    by_holder = defaultdict(list)
    for case in cases:
        by_holder[case.spot.holder.user if case.spot.holder else None].append(case)
    gpu, owner = cases[0].spot.gpu, cases[0].occupant.owner
    for holder, own in by_holder.items():
        whose = f"a GPU of {holder}'s" if holder else "a GPU without a booking"
        notice = Notice(
            kind="trespass",
            key=f"report:{gpu.node_id}:{owner}:{holder}",
            user=holder,
            admins=True,
            title=f"{'Someone' if owner == UNKNOWN_USER else owner} is using {whose} on {gpu.node}",
            text=f"{_lines(own)}\n\n{_prospect(look, owner)}",
        )
        # The holder's own container may well be what is reported, and runs for days.
        pause = look.settings.notices.repeat * (36 if owner == UNKNOWN_USER else 6)
        if look.tell(notice, again_after=pause) and owner == UNKNOWN_USER:
            for case in own:
                look.record("report", case.subject, f"{case.what}, of {owner}")


def _prospect(look: Round, owner: str) -> str:
    settings = look.settings.protect
    if owner == UNKNOWN_USER:
        return (
            "hive cannot tell whose it is, and leaves it alone. To be known, start programs with "
            "`hive reserve run`, and containers with the flags of `hive reserve env --docker`."
        )
    ending = f" It is ended after {format_duration(settings.grace)}." if settings.kill else ""
    return f"{owner} is being warned.{ending}"


def _lines(cases: Sequence[Case]) -> str:
    def line(case: Case) -> str:
        if holder := case.spot.holder:
            return f"{case.what}: {holder.user} holds it until {when(holder.end)}"
        return f"{case.what}: it is not booked"

    return "\n".join(map(line, cases))


def _order_signal(look: Round, case: Case) -> bool:
    """The reading must be from after the deadline. A signal that fails is ordered again."""
    is_due = case.signal_at is not None and case.spot.reading.taken_at >= case.signal_at
    if not (look.settings.protect.kill and is_due and case.can_be_ended):
        return False
    action = "terminate" if case.signal == "TERM" else "kill"
    look.record(action, case.subject, f"SIG{case.signal} to {case.what}, of {case.occupant.owner}")
    case.signal_at = look.now + look.settings.notices.repeat
    return True
