"""The commands that record. Each imports what it needs when it runs, so that help stays quick."""

from typing import Annotated

import typer

from hive.core import InputError
from hive.core.cli import (
    Cwd,
    Distributed,
    Env,
    Except,
    Json,
    On,
    Setup,
    Words,
    new_app,
    program_from,
    progress,
)
from hive.profiler.cli import reports

app = new_app(
    """Capture traces, and say why a job is slow. With no command, list what can be profiled now.

    Example: hive profile gpu01:9012 --duration 2s --logdir runs
    """,
    default="capture",
)

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SOURCE]...",
        help="What to record: a profiler server's HOST:PORT, run:ID, job:ID, booking:ID or "
        "pid:N[@NODE].",
    ),
]
Tpu = Annotated[
    str | None,
    typer.Option(
        metavar="NAME[:PORT]",
        help="Record every worker of this Cloud TPU. The default port is 8466.",
    ),
]
Zone = Annotated[str | None, typer.Option("--zone", metavar="ZONE", help="The TPU's zone.")]
Project = Annotated[str | None, typer.Option(metavar="ID", help="The TPU's project.")]
Logdir = Annotated[
    str,
    typer.Option(
        metavar="DIR",
        help="Save the traces under DIR/plugins/profile. DIR may be a gs:// or s3:// URL.",
    ),
]
Stacks = Annotated[
    bool, typer.Option("--stacks", help="Sample Python's stacks, whatever the framework.")
]
Memory = Annotated[bool, typer.Option("--memory", help="Record PyTorch's allocations too.")]


@app.callback(invoke_without_command=True)
def list_active_runs(context: typer.Context, as_json: Json = False) -> None:
    """List what can be profiled now, if no command was given."""
    if context.invoked_subcommand is None:
        from hive.profiler.cli.active_runs import show_active_runs

        show_active_runs(as_json=as_json)


@app.command()
def capture(
    sources: Sources = None,
    duration: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long to record. The default is 2s."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help="Record this many PyTorch steps instead of a duration."),
    ] = None,
    logdir: Logdir = "profiles",
    stacks: Stacks = False,
    memory: Memory = False,
    attempts: Annotated[
        int, typer.Option(metavar="COUNT", help="How many times to try each profiler server.")
    ] = 3,
    tpu: Tpu = None,
    zone: Zone = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Record a running job. The word `capture` can be left out.

    Ctrl-C ends the capture early and keeps the data.

    Example: hive profile 'gpu[01-04]:9012' --duration 2s --logdir runs
    """
    from hive import profiler
    from hive.profiler.cli.output import show_capture

    all_sources = _with_tpu(sources, tpu, zone, project)
    length = f"{steps} steps" if steps else f"for {duration or '2s'}"
    with progress(f"Recording {length} (Ctrl-C ends it early)"):
        captured = profiler.capture(
            *all_sources,
            duration=duration,
            steps=steps,
            logdir=logdir,
            stacks=stacks,
            memory=memory,
            attempts=attempts,
        )
    show_capture(captured, as_json=as_json)


@app.command()
def run(
    words: Words,
    on: On = None,
    exclude: Except = None,
    distributed: Distributed = False,
    steps: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help="Number of PyTorch steps to trace. The default is 10."),
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Record for this long instead of counting steps."),
    ] = None,
    skip: Annotated[
        int,
        typer.Option(
            metavar="COUNT", min=2, help="Number of PyTorch steps to skip before tracing."
        ),
    ] = 2,
    stacks: Stacks = False,
    memory: Memory = False,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    logdir: Logdir = "profiles",
    as_json: Json = False,
) -> None:
    """Run a program on this machine, or on the nodes of --on, and profile it.

    PyTorch is traced on every rank, and any other Python is sampled from start to end. The traces
    are fetched when the program ends, by itself or by Ctrl-C.

    Example: hive profile run --steps 5 -- torchrun --nproc-per-node 2 train.py
    """
    from hive.profiler.captures.options import CaptureOptions, parse_optional_duration
    from hive.profiler.cli.run import run_recorded, targets_for

    options = CaptureOptions(
        duration=parse_optional_duration(duration),
        steps=steps,
        skip=skip,
        stacks=stacks,
        memory=memory,
    )
    program = program_from(words, env=env, cwd=cwd, setup=setup)
    targets = targets_for(on, exclude)
    raise typer.Exit(
        run_recorded(targets, program, options, logdir, distributed=distributed, as_json=as_json)
    )


@app.command()
def monitor(
    sources: Sources = None,
    duration: Annotated[
        str, typer.Option(metavar="DURATION", help="How long each measurement lasts.")
    ] = "1s",
    every: Annotated[str, typer.Option(metavar="DURATION", help="How often to measure.")] = "5s",
    count: Annotated[
        int | None, typer.Option(metavar="COUNT", min=1, help="Stop after this many measurements.")
    ] = None,
    tpu: Tpu = None,
    zone: Zone = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Show a job's step time and device idle share, until Ctrl-C.

    Example: hive profile monitor job:7 --every 10s
    """
    from hive.core import parse_duration
    from hive.profiler.captures.sources import resolve
    from hive.profiler.cli.output import show_readings
    from hive.profiler.monitor import Monitor

    window, interval = parse_duration(duration), parse_duration(every)
    job_monitor = Monitor(resolve(_with_tpu(sources, tpu, zone, project)), window)
    show_readings(job_monitor.rounds(every=interval, count=count), as_json=as_json)


def _with_tpu(
    sources: list[str] | None, tpu: str | None, zone: str | None, project: str | None
) -> list[str]:
    from hive.profiler.captures.tpu import PROFILER_PORT, tpu_workers

    if not tpu:
        if zone or project:
            raise InputError("--zone and --project say where a TPU is.", remedy="Add --tpu NAME.")
        return sources or []
    name, _, port = tpu.rpartition(":")
    if not (name and port.isdecimal()):
        name, port = tpu, str(PROFILER_PORT)
    with progress(f"Looking up {name}"):
        return [*(sources or []), *tpu_workers(name, zone=zone, project=project, port=int(port))]


app.add_typer(reports.commands)
