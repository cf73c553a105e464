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

_POLL_S = 0.5
_MAX_CPU_SHARE = 0.1
"""The most CPU time that planning may take. The dispatcher pauses to stay below it."""
_EXCLUDE_NODE_S = 300
"""How long a node gets none of a user's jobs after one could not be started there."""
_PROOF_ROUNDS = 12
"""After how many rounds a node is asked again to prove that it shares a folder."""
_PRUNE_EVERY_S = 60


async def run_jobs(context: WatcherContext) -> None:
    """Plan the queue, supervise the running jobs, and delete expired job data."""
    async with KeyedTasks(context) as keyed_tasks, asyncio.TaskGroup() as tasks:
        dispatcher = Dispatcher(context, keyed_tasks)
        every = min(_POLL_S, context.interval)
        tasks.create_task(context.repeat(dispatcher.poll, every=every))
        tasks.create_task(context.repeat(dispatcher.prune, every=_PRUNE_EVERY_S))


class Dispatcher:
    """Runs the scheduling rounds, and keeps an `AttemptSupervisor` for each running job."""

    def __init__(self, context: WatcherContext, keyed_tasks: KeyedTasks) -> None:
        self._context, self._keyed_tasks, self._settings = (
            context,
            keyed_tasks,
            context.settings.jobs,
        )
        self._graces = scheduler.Graces(
            usual=context.run_settings.grace, preempted=self._settings.notice
        )
        self._supervisors: dict[str, AttemptSupervisor] = {}
        self._node_problems: dict[tuple[str, str], tuple[str, float]] = {}
        self._last_change: int | None = None
        self._next_round = self._paused_until = 0.0
        self._startup_deadline = time.monotonic() + context.interval

    async def poll(self) -> None:
        """Run a scheduling round if the calendar has changed, or an interval has passed.

        Every change to the calendar shows in its audit log. The nodes are read once an interval.
        """
        now, change = time.monotonic(), await self._context.read(latest_change_id)
        if now < self._paused_until or (change == self._last_change and now < self._next_round):
            return
        # A plan from before the first readings would find no GPU, and drop every forecast.
        if now < self._startup_deadline and len(self._context.latest) < len(
            self._context.inventory
        ):
            return
        await self._round()
        self._last_change = change
        self._next_round = now + self._context.interval

    async def prune(self) -> None:
        """Delete the snapshots and variables that were kept for `rerun` and have expired."""
        await self._context.write(prune_rerun_data, self._settings.keep_snapshots)

    async def _round(self) -> None:
        context = self._context
        jobs, gpu_snapshot = await context.write(scheduler.begin_round, context.fleet, self._graces)
        self._supervise(jobs)
        if gpu_snapshot:
            now = time.monotonic()
            problems = {
                key: reason for key, (reason, until) in self._node_problems.items() if until > now
            }
            proposal, cpu_s = await context.read(
                scheduler.propose, gpu_snapshot, self._settings, problems
            )
            self._paused_until = now + cpu_s / _MAX_CPU_SHARE
            await context.write(scheduler.apply_proposal, proposal, self._graces)
            self._supervise(await context.read(scheduler.running_jobs))

    def _supervise(self, jobs: list[Job]) -> None:
        attempts = {job.attempt.run: (job.id, job.attempt) for job in jobs if job.attempt}
        for run in self._supervisors.keys() - attempts.keys():
            self._supervisors[run].update(None)
        self._supervisors = {
            run: self._supervisors.get(run)
            or AttemptSupervisor(self._context, job_id, run, on_unusable_node=self._exclude_node)
            for run, (job_id, _) in attempts.items()
        }
        for run, supervisor in self._supervisors.items():
            supervisor.update(attempts[run][1])
            self._keyed_tasks.start(run, supervisor.supervise)

    def _exclude_node(self, job: Job, error: UnusableNodeError) -> None:
        """Keep a user's jobs, or one submission, off a node for a while after a failed start."""
        scope, seconds = job.user, float(_EXCLUDE_NODE_S)
        if isinstance(error, UnprovedFolderError):  # The user's other jobs may start there.
            scope, seconds = submission_key(job.submission), _PROOF_ROUNDS * self._context.interval
        node = self._context.inventory.by_id(error.node_id)
        if node and self._context.connections.silent_for(node) >= SILENT_AFTER:
            # Missing readings keep jobs off an unreachable node, so it need not stay excluded.
            seconds = 2 * self._context.interval
        now = time.monotonic()
        self._node_problems = {
            key: problem for key, problem in self._node_problems.items() if problem[1] > now
        }
        self._node_problems[scope, error.node_id] = error.message, now + seconds
