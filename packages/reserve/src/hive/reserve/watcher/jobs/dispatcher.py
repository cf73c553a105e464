"""The loop that plans the queue, and keeps a supervisor on every running job."""

import asyncio
import time

from hive.reserve.domain.jobs import Job
from hive.reserve.service.jobs import scheduler
from hive.reserve.service.jobs.scheduler import submission_key
from hive.reserve.service.jobs.submission import prune_rerun_data
from hive.reserve.service.reports import latest_change_id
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
    async with KeyedTasks(watch) as keyed_tasks, asyncio.TaskGroup() as tasks:
        dispatcher = Dispatcher(watch, keyed_tasks)
        every = min(_LOOK_EVERY_S, watch.interval)
        tasks.create_task(watch.repeat(dispatcher.look, every=every))
        tasks.create_task(watch.repeat(dispatcher.tidy, every=_TIDY_EVERY_S))


class Dispatcher:
    def __init__(self, watch: WatcherContext, keyed_tasks: KeyedTasks) -> None:
        self._watch, self._keyed_tasks, self._settings = watch, keyed_tasks, watch.settings.jobs
        self._graces = scheduler.Graces(
            usual=watch.run_settings.grace, preempted=self._settings.notice
        )
        self._supervisors: dict[str, AttemptSupervisor] = {}
        self._trouble: dict[tuple[str, str], tuple[str, float]] = {}
        self._last_change: int | None = None
        self._due = self._rested = 0.0
        self._waits_until = time.monotonic() + watch.interval

    async def look(self) -> None:
        """Every change to the calendar is in its audit log, and the nodes change by the round."""
        now, change = time.monotonic(), await self._watch.read(latest_change_id)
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
        await self._watch.write(prune_rerun_data, self._settings.keep_snapshots)

    async def _round(self) -> None:
        watch = self._watch
        jobs, gpu_snapshot = await watch.write(scheduler.begin_round, watch.fleet, self._graces)
        self._supervise(jobs)
        if gpu_snapshot:
            now = time.monotonic()
            trouble = {key: why for key, (why, until) in self._trouble.items() if until > now}
            proposal, cpu_s = await watch.read(
                scheduler.propose, gpu_snapshot, self._settings, trouble
            )
            self._rested = now + cpu_s / _SHARE_OF_A_CORE
            await watch.write(scheduler.carry_out, proposal, self._graces)
            self._supervise(await watch.read(scheduler.running_jobs))

    def _supervise(self, jobs: list[Job]) -> None:
        attempts = {job.attempt.run: (job.id, job.attempt) for job in jobs if job.attempt}
        for run in self._supervisors.keys() - attempts.keys():
            self._supervisors[run].notice(None)
        self._supervisors = {
            run: self._supervisors.get(run)
            or AttemptSupervisor(self._watch, job_id, run, on_trouble=self._shun)
            for run, (job_id, _) in attempts.items()
        }
        for run, supervisor in self._supervisors.items():
            supervisor.notice(attempts[run][1])
            self._keyed_tasks.start(run, supervisor.supervise)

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
