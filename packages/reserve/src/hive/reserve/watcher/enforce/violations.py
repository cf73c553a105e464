"""Warns about processes on GPUs that their owner has not booked, and ends them if enabled.

Violations are kept in memory. After a restart or a gap in the readings, each one starts again with
a full grace period.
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
    """A process on a GPU that its owner has not booked. Only its first such GPU is recorded."""

    occupancy: GpuOccupancy
    occupant: Occupant
    since: datetime
    warned: bool = False
    signal: Signal = "TERM"
    signal_at: datetime | None = None

    @property
    def subject(self) -> str:
        """The subject of its audit entries: the affected booking, or else the node."""
        holder = self.occupancy.holder
        return f"booking:{holder.booking}" if holder else f"node:{self.occupancy.gpu.node}"

    @property
    def description(self) -> str:
        """A description of the process and its GPU, for notices and the audit log."""
        return describe_process(self.occupant, self.occupancy)

    @property
    def account(self) -> str:
        """The Unix account of the process. With a known owner, only a container's root has none."""
        process = self.occupant.process
        return (process.user if process else None) or "root"

    @property
    def terminal_account(self) -> str:
        """The account whose terminals get the warning.

        For a container it is the owner's, since a container's uid may be anyone's on the node.
        """
        process = self.occupant.process
        is_foreign = self.account == "root" or (process and process.container)
        return self.occupant.owner if is_foreign else self.account

    @property
    def can_be_ended(self) -> bool:
        """Whether enough is known about the process to signal it safely.

        Without its command it might be an ignored program. Without its start time, its pid might
        belong to another process by the time of the signal.
        """
        process = self.occupant.process
        is_certain = process and process.command and process.start_ticks is not None
        return bool(
            is_certain and self.occupancy.reading.boot_id and self.occupant.owner != UNKNOWN_USER
        )


class Violations:
    """Tracks the current violations from one round to the next."""

    def __init__(self) -> None:
        self._violations: dict[object, Violation] = {}

    def evaluate(self, round_: EnforcementRound) -> list[Violation]:
        """Send warnings and reports, and return the violations that are due a signal.

        Those signals are already in the audit log when it returns.
        """
        settings = round_.settings.protect
        if not (settings.warn or settings.kill):
            return []
        self._update(round_)
        by_owner = defaultdict(list)
        for violation in self._violations.values():
            if violation.occupancy.reading.taken_at >= violation.since + settings.tolerance:
                by_owner[violation.occupancy.gpu.node_id, violation.occupant.owner].append(
                    violation
                )
        for (_, owner), violations in by_owner.items():
            if owner != UNKNOWN_USER:
                _warn(round_, violations)
            _report(round_, violations)
        return [
            violation for violation in self._violations.values() if _order_signal(round_, violation)
        ]

    def _update(self, round_: EnforcementRound) -> None:
        current: dict[object, Violation] = {}
        for occupancy, occupant in _unbooked_processes(round_):
            process = occupant.process
            identity = (process.pid, process.start_ticks) if process else occupancy.gpu.id
            key = occupancy.gpu.node_id, occupancy.reading.boot_id, identity, occupant.owner
            if key not in current:
                violation = self._violations.get(key) or Violation(
                    occupancy=occupancy, occupant=occupant, since=round_.now
                )
                violation.occupancy, violation.occupant, current[key] = (
                    occupancy,
                    occupant,
                    violation,
                )
        self._violations = current


def _unbooked_processes(round_: EnforcementRound) -> Iterator[tuple[GpuOccupancy, Occupant]]:
    """Yield each process that is on a GPU without a booking of its owner's.

    Even in strict mode, GPUs in maintenance are exempt, since their testers cannot book them.
    """
    strict, now = round_.settings.protect.strict, round_.now
    blocks = [block.hardware for block in round_.maintenance() if block.start <= now]
    for occupancy in round_.occupancies.values():
        if holder := occupancy.holder:
            yield from (
                (occupancy, occupant)
                for occupant in occupancy.occupants
                if occupant.owner != holder.user
            )
        elif strict and not any(hardware.includes(occupancy.gpu) for hardware in blocks):
            yield from ((occupancy, occupant) for occupant in occupancy.occupants)


def _warn(round_: EnforcementRound, violations: Sequence[Violation]) -> None:
    """Warn one owner on one node. Each process gets a full grace period after it is first named."""
    settings, first = round_.settings.protect, violations[0]
    node, owner, repeat = (
        first.occupancy.gpu.node,
        first.occupant.owner,
        round_.settings.notices.repeat,
    )
    deadline = min(violation.signal_at or round_.now + settings.grace for violation in violations)
    consequence = (
        f" Otherwise it is ended at {when(max(deadline, round_.now))}." if settings.kill else ""
    )
    notice = Notice(
        kind="trespass",
        key=f"trespass:{first.occupancy.gpu.node_id}:{owner}",
        user=owner,
        title=f"You are using a GPU on {node} that you have not booked",
        text=f"{_describe_violations(violations)}\n\nPlease stop it.{consequence} "
        "`hive reserve` shows what is free.",
        node_id=first.occupancy.gpu.node_id,
        account=first.terminal_account,
        warning=True,
    )
    is_urgent = settings.kill and not all(violation.warned for violation in violations)
    if not round_.notify(notice, again_after=min(repeat, settings.grace) if is_urgent else repeat):
        return
    for violation in (violation for violation in violations if not violation.warned):
        round_.record("warn", violation.subject, f"{violation.description}, of {owner}")
        violation.warned, violation.signal_at = True, round_.now + settings.grace


def _report(round_: EnforcementRound, violations: Sequence[Violation]) -> None:
    """Tell the affected holders and the admins about one owner's violations on one node."""
    by_holder = defaultdict(list)
    for violation in violations:
        booked = violation.occupancy.holder
        by_holder[booked.user if booked else None].append(violation)
    gpu, owner = violations[0].occupancy.gpu, violations[0].occupant.owner
    for holder, group in by_holder.items():
        whose = f"a GPU of {holder}'s" if holder else "a GPU without a booking"
        notice = Notice(
            kind="trespass",
            key=f"report:{gpu.node_id}:{owner}:{holder}",
            user=holder,
            admins=True,
            title=f"{'Someone' if owner == UNKNOWN_USER else owner} is using {whose} on {gpu.node}",
            text=f"{_describe_violations(group)}\n\n{_describe_next_step(round_, owner)}",
        )
        # An unknown owner is reported less often: it may be the holder's long-running container.
        pause = round_.settings.notices.repeat * (36 if owner == UNKNOWN_USER else 6)
        if round_.notify(notice, again_after=pause) and owner == UNKNOWN_USER:
            for violation in group:
                round_.record("report", violation.subject, f"{violation.description}, of {owner}")


def _describe_next_step(round_: EnforcementRound, owner: str) -> str:
    settings = round_.settings.protect
    if owner == UNKNOWN_USER:
        return (
            "hive cannot tell whose it is, and leaves it alone. To be identified, start programs "
            "with `hive reserve run`, and containers with the flags of `hive reserve env --docker`."
        )
    ending = f" It is ended after {format_duration(settings.grace)}." if settings.kill else ""
    return f"{owner} is being warned.{ending}"


def _describe_violations(violations: Sequence[Violation]) -> str:
    def line(violation: Violation) -> str:
        if holder := violation.occupancy.holder:
            return f"{violation.description}: {holder.user} holds it until {when(holder.end)}"
        return f"{violation.description}: it is not booked"

    return "\n".join(map(line, violations))


def _order_signal(round_: EnforcementRound, violation: Violation) -> bool:
    """Return whether a signal is due, and if so record it in the audit log.

    The reading must be from after the deadline. A signal that fails is ordered again later.
    """
    is_due = (
        violation.signal_at is not None
        and violation.occupancy.reading.taken_at >= violation.signal_at
    )
    if not (round_.settings.protect.kill and is_due and violation.can_be_ended):
        return False
    action = "terminate" if violation.signal == "TERM" else "kill"
    round_.record(
        action,
        violation.subject,
        f"SIG{violation.signal} to {violation.description}, of {violation.occupant.owner}",
    )
    violation.signal_at = round_.now + round_.settings.notices.repeat
    return True


_EXIT_GONE = 3
# Field 22 of `stat` is the start time. The name before it, in brackets, may contain anything.
_SIGNAL_SCRIPT = """\
stat=$(cat /proc/{pid}/stat) && read -r boot </proc/sys/kernel/random/boot_id || exit 3
set -- ${{stat##*) }}
[ "${{20}} $boot" = {identity} ] || exit 3
kill -s {signal} {pid} || exit 1
kill -s CONT {pid}
exit 0"""


async def signal_and_report(context: WatcherContext, violation: Violation) -> None:
    """Send the signal that is due, and record or report the result."""
    try:
        sent = await send_signal(context.access, violation)
    except HiveError as error:
        notice, pause = _failure_notice(violation, error), 6 * context.settings.notices.repeat
        await context.write(report_failure, violation.subject, notice, again_after=pause)
        return
    if not sent:
        detail = f"{violation.description} had ended, so no signal was sent"
        await context.write(record_action, "spare", violation.subject, detail)
    elif violation.signal == "TERM":
        violation.signal = "KILL"
        violation.signal_at = context.now() + context.settings.protect.kill_after
        await context.write(
            send_notice, _owner_notice(violation), again_after=context.settings.protect.grace
        )


async def send_signal(access: UserConnections, violation: Violation) -> bool:
    """Signal the process unless its pid was reused, and return whether it was still there."""
    reading, process = violation.occupancy.reading, violation.occupant.process
    assert process
    identity = shlex.quote(f"{process.start_ticks} {reading.boot_id}")
    script = _SIGNAL_SCRIPT.format(pid=process.pid, identity=identity, signal=violation.signal)
    try:
        # The timeout includes the login, so that no signal comes long after its reading.
        async with asyncio.timeout(TIMEOUT.total_seconds()):
            result = await (await access.over(reading.node, violation.account)).run(script)
    except TimeoutError:
        raise TimedOutError(f"{reading.node.name} did not answer.") from None
    if result.exit_code not in (0, _EXIT_GONE):
        raise HiveError(result.stderr.decode(errors="replace").strip() or "It was not permitted.")
    return result.exit_code == 0


def _owner_notice(violation: Violation) -> Notice:
    gpu, owner = violation.occupancy.gpu, violation.occupant.owner
    return Notice(
        kind="trespass",
        key=f"ended:{gpu.node_id}:{owner}",
        user=owner,
        admins=True,
        title=f"A process of {owner}'s on {gpu.node} is being ended",
        text=f"{violation.description} got SIGTERM after a warning, "
        f"since {owner} has not booked that GPU.",
        node_id=gpu.node_id,
        account=violation.terminal_account,
    )


def _failure_notice(violation: Violation, error: HiveError) -> Notice:
    occupancy, owner = violation.occupancy, violation.occupant.owner
    text = f"SIG{violation.signal} did not reach {violation.description}. {error.one_line}"
    return Notice(
        kind="trespass",
        key=f"unended:{violation.subject}:{occupancy.gpu.node_id}:{owner}",
        user=occupancy.holder.user if occupancy.holder else None,
        admins=True,
        title=f"A process of {owner}'s on {occupancy.gpu.node} could not be ended",
        text=text,
    )
