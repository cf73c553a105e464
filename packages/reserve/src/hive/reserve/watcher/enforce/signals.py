"""Sends one signal to one process, unless another has its pid by now."""

import asyncio
import shlex
from functools import partial

from hive.core import HiveError, TimedOutError
from hive.reserve.domain.notices import Notice, plain
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.store.database import Transaction
from hive.reserve.watcher.access import TIMEOUT, Access
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.enforce.violations import Case

_GONE = 3
# The 22nd field is the start. The name before it, in brackets, may hold anything.
_SIGNAL = """stat=$(cat /proc/{pid}/stat) && read -r boot </proc/sys/kernel/random/boot_id || exit 3
set -- ${{stat##*) }}
[ "${{20}} $boot" = {identity} ] || exit 3
kill -s {signal} {pid} || exit 1
kill -s CONT {pid}
exit 0"""


async def carry_out(watch: WatcherContext, case: Case) -> None:
    try:
        sent = await send_signal(watch.access, case)
    except HiveError as error:
        await watch.write(partial(_failed, watch, case, error))
        return
    if not sent:
        detail = f"{case.what} had ended, so no signal was sent"
        await watch.write(lambda tx: tx.audit.add(WATCHER, "spare", case.subject, plain(detail)))
    elif case.signal == "TERM":
        case.signal, case.signal_at = "KILL", watch.now() + watch.settings.protect.kill_after
        await watch.write(partial(_tell_owner, watch, case))


async def send_signal(access: Access, case: Case) -> bool:
    """Gives whether the process was still there."""
    reading, process = case.spot.reading, case.occupant.process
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


def _tell_owner(watch: WatcherContext, case: Case, tx: Transaction) -> None:
    gpu, owner = case.spot.gpu, case.occupant.owner
    notice = Notice(
        kind="trespass",
        key=f"ended:{gpu.node_id}:{owner}",
        user=owner,
        admins=True,
        title=f"A process of {owner}'s on {gpu.node} is being ended",
        text=f"{case.what} got SIGTERM after a warning, since {owner} has not booked that GPU.",
        node_id=gpu.node_id,
        account=case.terminals,
    )
    tx.notices.send(notice, again_after=watch.settings.protect.grace)


def _failed(watch: WatcherContext, case: Case, error: HiveError, tx: Transaction) -> None:
    spot, owner = case.spot, case.occupant.owner
    text = f"SIG{case.signal} did not reach {case.what}. {error.one_line}"
    tx.audit.add(WATCHER, "fail", case.subject, plain(text))
    notice = Notice(
        kind="trespass",
        key=f"unended:{case.subject}:{spot.gpu.node_id}:{owner}",
        user=spot.holder.user if spot.holder else None,
        admins=True,
        title=f"A process of {owner}'s on {spot.gpu.node} could not be ended",
        text=text,
    )
    tx.notices.send(notice, again_after=6 * watch.settings.notices.repeat)
