"""Prints a job's logs and downloads its results, for `hive reserve logs` and `get`."""

import codecs
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import typer

from hive.core import HiveError, InputError, Node, Target, plural
from hive.core.cli import Echo, note, print_json, print_line, progress, unwind_on_signals, warn
from hive.reserve.cli.jobs import warn_if_unwatched
from hive.reserve.cli.session import opened
from hive.reserve.cli.views import jobs as job_views
from hive.reserve.client.downloads import LogReader, fetch
from hive.reserve.domain.jobs import Job, parse_job_id
from hive.reserve.execution.targets import last_started_attempt


def logs(
    reference: str, *, follow: bool, tail: int | None, attempt: int | None, as_json: bool
) -> None:
    """Print a job's output. With `follow`, wait for the job to end and exit with its status."""
    calendar, user = opened()
    job = calendar.jobs.get(user, parse_job_id(reference))
    view = _JsonView(lines=follow) if as_json else _PlainView()
    errors: Sequence[HiveError]
    reader = LogReader(calendar.jobs, user, job.id, view.write, tail=tail)
    if follow:
        if not job.finished:
            warn_if_unwatched("no job starts, and no job's end is noticed")
        job, errors = reader.follow(_note_progress)
    else:
        try:
            errors = reader.read(job, _attempt_number(job, attempt))
        except HiveError as error:
            if not view.has_begun:
                raise
            errors = [error]  # The output is completed before the error is raised.
    view.finish()
    if errors:
        raise errors[0]
    if follow:
        note(" ".join(filter(None, [f"Job {job.id}: {job_views.outcome(job)}.", job.reason])))
        raise typer.Exit(
            0 if job.state == "succeeded" else job.exit_code or _FALLBACK_EXIT_CODES[job.state]
        )


_FALLBACK_EXIT_CODES = {"lost": 255, "cancelled": 1, "failed": 1}


def _attempt_number(job: Job, attempt: int | None) -> int:
    last_started_attempt(job)
    if attempt is not None and not 0 < attempt <= len(job.started):
        attempts = plural(len(job.started), "attempt")
        raise InputError(f"Job {job.id} has had {attempts}, so there is no attempt {attempt}.")
    return attempt or len(job.started)


def _note_progress(job: Job) -> None:
    if job.state == "queued" or job.reason:
        note(f"Job {job.id} is {job.state}. {job_views.outlook(job)}".strip())


class _PlainView:
    def __init__(self) -> None:
        self._echoes: dict[int, tuple[Echo, list[Target]]] = {}

    @property
    def has_begun(self) -> bool:
        return bool(self._echoes)

    def write(self, job: Job, attempt: int, rank: int, data: bytes) -> None:
        if attempt not in self._echoes:
            places = enumerate(job.started[attempt - 1].places)
            targets = [Target(Node(name=place.node), rank=number) for number, place in places]
            self._echoes[attempt] = Echo(targets), targets
        echo, targets = self._echoes[attempt]
        echo.write(targets[rank], "stdout", data)

    def finish(self) -> None:
        for echo, _ in self._echoes.values():
            echo.finish()


class _JsonView:
    """Prints each chunk of a log as it arrives, as a JSON line or as part of one document."""

    def __init__(self, *, lines: bool) -> None:
        self._lines = lines
        self._open: tuple[str, int, int] | None = None
        """The node, rank and attempt of the log whose text is being printed."""
        self._decoders = defaultdict[object, codecs.IncrementalDecoder](
            lambda: codecs.getincrementaldecoder("utf-8")("replace")
        )

    @property
    def has_begun(self) -> bool:
        return self._open is not None

    def write(self, job: Job, attempt: int, rank: int, data: bytes) -> None:
        key = job.started[attempt - 1].places[rank].node, rank, attempt
        text = self._decoders[key].decode(data)
        if self._lines:
            print_json(_log_document(*key, text), one_line=True)
            return
        if key != self._open:
            opening = json.dumps(_log_document(*key, "")).removesuffix('"}')
            sys.stdout.write(('"},' if self._open else "[") + f"\n  {opening}")
            self._open = key
        sys.stdout.write(json.dumps(text)[1:-1])

    def finish(self) -> None:
        if not self._lines:
            print_line('"}\n]' if self._open else "[]")


def _log_document(node: str, rank: int, attempt: int, text: str) -> dict[str, object]:
    return {"node": node, "rank": rank, "attempt": attempt, "log": text}


def get(
    reference: str, paths: Sequence[str], into: Path | None, *, overwrite: bool, as_json: bool
) -> None:
    """Download a job's results, and exit with 1 if a differing local file was kept."""
    unwind_on_signals()  # So that no partial download is left behind.
    calendar, user = opened()
    job_id = parse_job_id(reference)
    into = into or Path(f"job-{job_id}")
    with progress("Copying"):
        fetched = fetch(calendar.jobs, user, job_id, paths, into, overwrite=overwrite)
    for name in fetched.left_out:
        warn(f"{name} was left out: it is a device, or a link that leads out of the folder.")
    for path in fetched.kept:
        warn(f"{path} was kept: it differs from what job {job_id} has under that name.")
    if as_json:
        print_json({"folder": into, **vars(fetched)})
    elif fetched.files:
        print_line(f"Copied {plural(len(fetched.files), 'file')} to {into}")
    elif not fetched.kept:
        note(f"Job {job_id} has left no files in its folder, or they have been removed since.")
    if fetched.kept:
        alternative = "move yours away" if overwrite else "replace them with --overwrite"
        note(f"To get the job's versions, name another folder with -o, or {alternative}.")
        raise typer.Exit(1)
