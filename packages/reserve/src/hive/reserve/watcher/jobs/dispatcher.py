"""The watcher's duty to the queue: plan rounds, and keep an attendant on every running job."""

import asyncio
import time

from hive.reserve.domain.jobs import Job
from hive.reserve.service.jobs import scheduling
from hive.reserve.service.jobs.agenda import Proposal, SchedulingRound, borrows, submission_key
from hive.reserve.service.stock import GpuSnapshot, sync_catalog
from hive.reserve.store.database import Transaction
from hive.reserve.watcher.access import SILENT_AFTER
from hive.reserve.watcher.context import KeyedTasks, WatcherContext
from hive.reserve.watcher.jobs.preparation import UnprovedFolderError, UnusableNodeError
from hive.reserve.watcher.jobs.supervisor import AttemptSupervisor

_LOOK_EVERY_S = 0.5
_SHARE_OF_A_CORE = 0.1
_SHUN_S = 300
"""How long a node gets none of a user's jobs after one could not be started there."""
_PROOF_ROUNDS = 12
"""After how many rounds a node is asked again to prove that it shares a folder."""
_TIDY_EVERY_S = 60


async def run_jobs(watch: WatcherContext) -> None:
    async with KeyedTasks(watch) as errands, asyncio.TaskGroup() as tasks:
        dispatcher = Dispatcher(watch, errands)
        every = min(_LOOK_EVERY_S, watch.interval)
        tasks.create_task(watch.repeat(dispatcher.look, every=every))
        tasks.create_task(watch.repeat(dispatcher.tidy, every=_TIDY_EVERY_S))


class Dispatcher:
    def __init__(self, watch: WatcherContext, errands: KeyedTasks) -> None:
        self._watch, self._errands, self._settings = watch, errands, watch.settings.jobs
        self._graces = scheduling.Graces(
            usual=watch.run_settings.grace, preempted=self._settings.notice
        )
        self._attendants: dict[str, AttemptSupervisor] = {}
        self._trouble: dict[tuple[str, str], tuple[str, float]] = {}
        self._last_change: int | None = None
        self._due = self._rested = 0.0
        self._waits_until = time.monotonic() + watch.interval

    async def look(self) -> None:
        """Every change to the calendar is in its audit log, and the nodes change by the round."""
        now, change = time.monotonic(), await self._watch.read(_last_change)
        if now < self._rested or (change == self._last_change and now < self._due):
            return
        # A plan from before the first readings would find no GPU, and drop every forecast.
        if now < self._waits_until and len(self._watch.latest) < len(self._watch.inventory):
            return
        await self._round()
        self._last_change = change
        self._due = now + self._watch.interval

    async def tidy(self) -> None:
        """Remove what was kept only for `rerun`, once that time is over."""
        kept = self._settings.keep_snapshots

        def remove_some(tx: Transaction) -> None:
            tx.receipts.forget_expired()  # Their fingerprints are hashes over the variables.
            tx.snapshots.forget_one(tx.now - kept)
            tx.jobs.erase_env(ended_before=tx.now - kept)

        await self._watch.write(remove_some)

    async def _round(self) -> None:
        jobs, stock = await self._watch.write(self._catch_up)
        self._attend(jobs)
        if stock:
            now = time.monotonic()
            trouble = {key: why for key, (why, until) in self._trouble.items() if until > now}

            def propose(tx: Transaction) -> Proposal:
                began = time.thread_time()
                proposal = SchedulingRound(tx, stock, self._settings, trouble).propose()
                self._rested = now + (time.thread_time() - began) / _SHARE_OF_A_CORE
                return proposal

            proposal = await self._watch.read(propose)
            await self._watch.write(lambda tx: scheduling.carry_out(tx, proposal, self._graces))
            self._attend(await self._watch.read(lambda tx: tx.jobs.in_state("running")))

    def _catch_up(self, tx: Transaction) -> tuple[list[Job], GpuSnapshot | None]:
        """The stock is taken only if there is something to plan."""
        jobs = scheduling.catch_up(tx, self._graces)
        if all(job.attempt and not borrows(job, job.attempt) for job in jobs):
            return jobs, None
        return jobs, sync_catalog(tx, self._watch.fleet.survey())

    def _attend(self, jobs: list[Job]) -> None:
        attempts = {job.attempt.run: (job.id, job.attempt) for job in jobs if job.attempt}
        for run in self._attendants.keys() - attempts.keys():
            self._attendants[run].notice(None)
        self._attendants = {
            run: self._attendants.get(run)
            or AttemptSupervisor(self._watch, job_id, run, on_trouble=self._shun)
            for run, (job_id, _) in attempts.items()
        }
        for run, attendant in self._attendants.items():
            attendant.notice(attempts[run][1])
            self._errands.start(run, attendant.attend)

    def _shun(self, job: Job, error: UnusableNodeError) -> None:
        whom, seconds = job.user, float(_SHUN_S)
        if isinstance(error, UnprovedFolderError):  # The user's other jobs may start there.
            whom, seconds = submission_key(job.submission), _PROOF_ROUNDS * self._watch.interval
        node = self._watch.inventory.by_id(error.node_id)
        if node and self._watch.connections.silent_for(node) >= SILENT_AFTER:
            # Its readings keep jobs away while it is cut off, and it can have some once it is back.
            seconds = 2 * self._watch.interval
        now = time.monotonic()
        self._trouble = {key: kept for key, kept in self._trouble.items() if kept[1] > now}
        self._trouble[whom, error.node_id] = error.message, now + seconds


def _last_change(tx: Transaction) -> int:
    newest = tx.audit.newest(1, subject=None, actor=None, since=None, only_bookings=False)
    return newest[0].id if newest else 0
