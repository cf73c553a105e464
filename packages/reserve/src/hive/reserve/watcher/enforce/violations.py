"""Processes on GPUs that their owner has not booked: warned first, and then perhaps ended.

Violations are kept in memory. A restart or a gap in the readings begins them anew, with a full
grace period.
"""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.core import HiveError, TimedOutError, format_duration
from hive.reserve.domain.nodes import UNKNOWN_USER
from hive.reserve.domain.notices import Notice
from hive.reserve.service.descriptions import when
from hive.reserve.service.nodes.gpu_status import Occupant
from hive.reserve.service.notices import send_notice
from hive.reserve.service.watcher.enforcement import (
    EnforcementRound,
    describe_process,
    record_action,
    report_failure,
)
from hive.reserve.service.watcher.recorder import GpuOccupancy
from hive.reserve.watcher.access import TIMEOUT, UserConnections
from hive.reserve.watcher.context import WatcherContext

Signal = Literal["TERM", "KILL"]


@dataclass(kw_only=True, eq=False)
class Violation:
    """One process, on the first GPU on which it should not be."""

    occupancy: GpuOccupancy
    occupant: Occupant
    since: datetime
    warned: bool = False
    signal: Signal = "TERM"
    signal_at: datetime | None = None

    @property
    def subject(self) -> str:
        holder = self.occupancy.holder
        return f"booking:{holder.booking}" if holder else f"node:{self.occupancy.gpu.node}"

    @property
    def what(self) -> str:
        return describe_process(self.occupant, self.occupancy)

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
            is_certain and self.occupancy.reading.boot_id and self.occupant.owner != UNKNOWN_USER
        )


class Violations:
    def __init__(self) -> None:
        self._cases: dict[object, Violation] = {}

    def judge(self, look: EnforcementRound) -> list[Violation]:
        """Gives those whose signal is due, which is already on record."""
        settings = look.settings.protect
        if not (settings.warn or settings.kill):
            return []
        self._follow(look)
        by_owner = defaultdict(list)
        for case in self._cases.values():
            if case.occupancy.reading.taken_at >= case.since + settings.tolerance:
                by_owner[case.occupancy.gpu.node_id, case.occupant.owner].append(case)
        for (_, owner), cases in by_owner.items():
            if owner != UNKNOWN_USER:
                _warn(look, cases)
            _report(look, cases)
        return [case for case in self._cases.values() if _order_signal(look, case)]

    def _follow(self, look: EnforcementRound) -> None:
        current: dict[object, Violation] = {}
        for occupancy, occupant in _trespassers(look):
            process = occupant.process
            which = (process.pid, process.start_ticks) if process else occupancy.gpu.id
            key = occupancy.gpu.node_id, occupancy.reading.boot_id, which, occupant.owner
            if key not in current:
                case = self._cases.get(key) or Violation(
                    occupancy=occupancy, occupant=occupant, since=look.now
                )
                case.occupancy, case.occupant, current[key] = occupancy, occupant, case
        self._cases = current


def _trespassers(look: EnforcementRound) -> Iterator[tuple[GpuOccupancy, Occupant]]:
    """GPUs in maintenance cannot be booked, so whoever tests them need not."""
    strict, now = look.settings.protect.strict, look.now
    blocks = [block.hardware for block in look.maintenance() if block.start <= now]
    for occupancy in look.occupancies.values():
        if holder := occupancy.holder:
            yield from ((occupancy, one) for one in occupancy.occupants if one.owner != holder.user)
        elif strict and not any(hardware.includes(occupancy.gpu) for hardware in blocks):
            yield from ((occupancy, one) for one in occupancy.occupants)


def _warn(look: EnforcementRound, cases: Sequence[Violation]) -> None:
    """Each process gets a whole grace period after a warning that names it."""
    settings, first = look.settings.protect, cases[0]
    node, owner, repeat = (
        first.occupancy.gpu.node,
        first.occupant.owner,
        look.settings.notices.repeat,
    )
    deadline = min(case.signal_at or look.now + settings.grace for case in cases)
    threat = f" Otherwise it is ended at {when(max(deadline, look.now))}." if settings.kill else ""
    notice = Notice(
        kind="trespass",
        key=f"trespass:{first.occupancy.gpu.node_id}:{owner}",
        user=owner,
        title=f"You are using a GPU on {node} that you have not booked",
        text=f"{_lines(cases)}\n\nPlease stop it.{threat} `hive reserve` shows what is free.",
        node_id=first.occupancy.gpu.node_id,
        account=first.terminals,
        warning=True,
    )
    is_urgent = settings.kill and not all(case.warned for case in cases)
    if not look.notify(notice, again_after=min(repeat, settings.grace) if is_urgent else repeat):
        return
    for case in (case for case in cases if not case.warned):
        look.record("warn", case.subject, f"{case.what}, of {owner}")
        case.warned, case.signal_at = True, look.now + settings.grace


def _report(look: EnforcementRound, cases: Sequence[Violation]) -> None:
    by_holder = defaultdict(list)
    for case in cases:
        by_holder[case.occupancy.holder.user if case.occupancy.holder else None].append(case)
    gpu, owner = cases[0].occupancy.gpu, cases[0].occupant.owner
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
        if look.notify(notice, again_after=pause) and owner == UNKNOWN_USER:
            for case in own:
                look.record("report", case.subject, f"{case.what}, of {owner}")


def _prospect(look: EnforcementRound, owner: str) -> str:
    settings = look.settings.protect
    if owner == UNKNOWN_USER:
        return (
            "hive cannot tell whose it is, and leaves it alone. To be known, start programs with "
            "`hive reserve run`, and containers with the flags of `hive reserve env --docker`."
        )
    ending = f" It is ended after {format_duration(settings.grace)}." if settings.kill else ""
    return f"{owner} is being warned.{ending}"


def _lines(cases: Sequence[Violation]) -> str:
    def line(case: Violation) -> str:
        if holder := case.occupancy.holder:
            return f"{case.what}: {holder.user} holds it until {when(holder.end)}"
        return f"{case.what}: it is not booked"

    return "\n".join(map(line, cases))


def _order_signal(look: EnforcementRound, case: Violation) -> bool:
    """The reading must be from after the deadline. A signal that fails is ordered again."""
    is_due = case.signal_at is not None and case.occupancy.reading.taken_at >= case.signal_at
    if not (look.settings.protect.kill and is_due and case.can_be_ended):
        return False
    action = "terminate" if case.signal == "TERM" else "kill"
    look.record(action, case.subject, f"SIG{case.signal} to {case.what}, of {case.occupant.owner}")
    case.signal_at = look.now + look.settings.notices.repeat
    return True


_GONE = 3
# The 22nd field is the start. The name before it, in brackets, may hold anything.
_SIGNAL = """stat=$(cat /proc/{pid}/stat) && read -r boot </proc/sys/kernel/random/boot_id || exit 3
set -- ${{stat##*) }}
[ "${{20}} $boot" = {identity} ] || exit 3
kill -s {signal} {pid} || exit 1
kill -s CONT {pid}
exit 0"""


async def carry_out(watch: WatcherContext, case: Violation) -> None:
    try:
        sent = await send_signal(watch.access, case)
    except HiveError as error:
        notice, pause = _failure_notice(case, error), 6 * watch.settings.notices.repeat
        await watch.write(report_failure, case.subject, notice, again_after=pause)
        return
    if not sent:
        detail = f"{case.what} had ended, so no signal was sent"
        await watch.write(record_action, "spare", case.subject, detail)
    elif case.signal == "TERM":
        case.signal, case.signal_at = "KILL", watch.now() + watch.settings.protect.kill_after
        await watch.write(
            send_notice, _owner_notice(case), again_after=watch.settings.protect.grace
        )


async def send_signal(access: UserConnections, case: Violation) -> bool:
    """Gives whether the process was still there."""
    reading, process = case.occupancy.reading, case.occupant.process
    assert process
    identity = shlex.quote(f"{process.start_ticks} {reading.boot_id}")
    script = _SIGNAL.format(pid=process.pid, identity=identity, signal=case.signal)
    try:
        # With the login, or the signal might come long after the reading that called for it.
        async with asyncio.timeout(TIMEOUT.total_seconds()):
            result = await (await access.over(reading.node, case.account)).run(script)
    except TimeoutError:
        raise TimedOutError(f"{reading.node.name} did not answer.") from None
    if result.exit_code not in (0, _GONE):
        raise HiveError(result.stderr.decode(errors="replace").strip() or "It was not permitted.")
    return result.exit_code == 0


def _owner_notice(case: Violation) -> Notice:
    gpu, owner = case.occupancy.gpu, case.occupant.owner
    return Notice(
        kind="trespass",
        key=f"ended:{gpu.node_id}:{owner}",
        user=owner,
        admins=True,
        title=f"A process of {owner}'s on {gpu.node} is being ended",
        text=f"{case.what} got SIGTERM after a warning, since {owner} has not booked that GPU.",
        node_id=gpu.node_id,
        account=case.terminals,
    )


def _failure_notice(case: Violation, error: HiveError) -> Notice:
    occupancy, owner = case.occupancy, case.occupant.owner
    text = f"SIG{case.signal} did not reach {case.what}. {error.one_line}"
    return Notice(
        kind="trespass",
        key=f"unended:{case.subject}:{occupancy.gpu.node_id}:{owner}",
        user=occupancy.holder.user if occupancy.holder else None,
        admins=True,
        title=f"A process of {owner}'s on {occupancy.gpu.node} could not be ended",
        text=text,
    )
