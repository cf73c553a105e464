"""The job queue."""

import re
from pathlib import Path
from typing import Annotated

from hive.core import InputError
from hive.core.cli import Cwd, Env, Except, Follow, Json, On, Setup, Tail, new_app, program_from
from hive.reserve.cli.options import (
    At,
    For,
    Memory,
    Model,
    argument,
    duration_from,
    option,
    time_from,
)
from hive.reserve.domain.requests import parse_booking_id
from hive.reserve.domain.validation import parse_memory

app = new_app()

JobId = Annotated[str, argument("ID", "The job's number.")]
JobIds = Annotated[list[str], argument("ID...", "Jobs' numbers, or sweep:3 for all of a sweep.")]


@app.command()
def submit(
    words: Annotated[
        list[str], argument("N -- COMMAND...", "How many GPUs, and what to run on them.")
    ],
    duration: For = None,
    at: At = None,
    inside: Annotated[
        str | None, option("--in", "BOOKING", "Run in this booking of yours; N may be left out.")
    ] = None,
    nodes: Annotated[int, option("--nodes", "COUNT", "Run on N GPUs of each of so many.")] = 1,
    servers: Annotated[
        int, option("--parameter-servers", "COUNT", "More ranks, as TensorFlow's ps tasks.")
    ] = 0,
    preemptible: Annotated[
        bool, option("--preemptible", None, "Borrow gaps too, and yield to bookings.")
    ] = False,
    each: Annotated[
        list[str] | None,
        option("--each", "NAME=VALUES", "A job for each of lr=1e-3,1e-4 or seed=0..9, as {NAME}."),
    ] = None,
    max_running: Annotated[
        int | None, option("--max-running", "COUNT", "Run at most so many of the sweep at once.")
    ] = None,
    model: Model = None,
    min_memory: Memory = None,
    on: On = None,
    exclude: Except = None,
    title: Annotated[str | None, option("--title", "TEXT", "What it is for.")] = None,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    as_json: Json = False,
) -> None:
    """Queue a job, which runs as soon as GPUs are free.

    It runs in this folder, or in a snapshot of it as it is now if the nodes do not share it.
    `hive reserve serve` starts it, and it is ended when the time of --for is up.

    Example: hive reserve submit 2 --for 4h -- python train.py
    """
    from hive.reserve.cli import queueing
    from hive.reserve.client.submit import work_of
    from hive.reserve.domain.job_requests import JobRequest
    from hive.reserve.domain.sweeps import parse_each

    count = int(words.pop(0)) if re.fullmatch(r"[0-9]{1,9}", words[0]) else None
    if at and words and re.fullmatch(r"[0-9][0-9:]*([ap]m)?", words[0].lower()):
        raise InputError(f"'{words[0]}' would be the program.", remedy='Quote a time: "fri 9:00".')
    wanted = JobRequest(
        work=work_of(program_from(words, env=env, cwd=cwd, setup=setup)),
        count=count,
        nodes=nodes,
        duration=duration_from(duration),
        start=time_from(at),
        inside=None if inside is None else parse_booking_id(inside),
        on=tuple(on or ()),
        exclude=tuple(exclude or ()),
        model=model,
        min_memory_mib=None if min_memory is None else parse_memory(min_memory),
        preemptible=preemptible,
        parameter_servers=servers,
        each=parse_each(each or ()),
        max_running=max_running,
        title=title,
    )
    queueing.submit(wanted, as_json=as_json)


@app.command()
def jobs(
    ids: Annotated[list[str] | None, argument("[ID]...", "Only these, or sweep:3.")] = None,
    everything: Annotated[
        bool, option("--all -a", None, "Everyone's, and those that ended over a day ago.")
    ] = False,
    limit: Annotated[
        int, option("--limit", "COUNT", "Of those that have ended, the newest so many.")
    ] = 1000,
    as_json: Json = False,
) -> None:
    """List your jobs, with when each is expected to start.

    Example: hive reserve jobs --all
    """
    from hive.reserve.cli import queueing

    queueing.show(ids or [], everything=everything, limit=limit, as_json=as_json)


@app.command()
def logs(
    job: JobId,
    follow: Follow = False,
    tail: Tail = None,
    attempt: Annotated[
        int | None, option("--attempt", "NUMBER", "Of an earlier attempt, counted from 1.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what a job has printed.

    Example: hive reserve logs -f 7
    """
    from hive.reserve.cli import job_output

    if follow and attempt is not None:
        raise InputError("--follow goes on from the last attempt.", remedy="Leave out --attempt.")
    job_output.logs(job, follow=follow, tail=tail, attempt=attempt, as_json=as_json)


@app.command()
def get(
    job: JobId,
    paths: Annotated[
        list[str] | None, argument("[PATH]...", "In its folder. By default all that it wrote.")
    ] = None,
    into: Annotated[
        Path | None, option("--output -o", "DIR", "Where to. By default job-ID.")
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace your own files and links that are in the way.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Copy a job's results here.

    Nothing is saved until all of a node's results have arrived. A file of yours that differs is
    kept and named, and the exit status is then 1.

    Example: hive reserve get 7 checkpoints -o results
    """
    from hive.reserve.cli import job_output

    job_output.get(job, paths or [], into, overwrite=overwrite, as_json=as_json)


@app.command()
def kill(
    ids: JobIds,
    force: Annotated[
        bool, option("--force", None, "If its node does not answer, give it up as lost.")
    ] = False,
    as_json: Json = False,
) -> None:
    """End jobs, or take them out of the queue.

    Example: hive reserve kill 7 sweep:3
    """
    from hive.reserve.cli import queueing

    queueing.kill(ids, force=force, as_json=as_json)


@app.command()
def rerun(
    job: Annotated[str, argument("ID", "A job's number, or sweep:3.")],
    duration: For = None,
    failed: Annotated[
        bool, option("--failed", None, "Only those that ended without success.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Queue a job again, with the same command and snapshot.

    Example: hive reserve rerun sweep:3 --failed
    """
    from hive.reserve.cli import queueing

    queueing.rerun(job, duration_from(duration), failed=failed, as_json=as_json)
