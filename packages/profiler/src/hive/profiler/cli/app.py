"""The commands. Each imports what it needs when it runs, so that help stays quick."""

from typing import Annotated

import typer

from hive.core.cli import Cwd, Env, Except, Json, On, Setup, Words, new_app, program_from, progress
from hive.profiler.cli import reports

app = new_app(
    """Capture traces, and see where time goes. Alone, it lists what can be profiled now.

    Example: hive profile gpu01:9012 --duration 2s --logdir runs
    """,
    default="capture",
)

Logdir = Annotated[
    str, typer.Option(metavar="DIR", help="Traces go to a new folder under DIR/plugins/profile.")
]


@app.callback(invoke_without_command=True)
def overview(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        from hive.core import recent_runs
        from hive.profiler.cli.output import show_runs

        show_runs(recent_runs(), as_json=as_json)
    elif as_json:
        context.default_map = {context.invoked_subcommand: {"as_json": True}}


@app.command()
def capture(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="A profiler server's HOST:PORT, or run:ID."),
    ],
    duration: Annotated[
        str, typer.Option("--duration", "-d", metavar="TIME", help="How long to record.")
    ] = "2s",
    logdir: Logdir = "profiles",
    as_json: Json = False,
) -> None:
    """Record a running job. The word `capture` can be left out.

    Example: hive profile 'gpu[01-04]:9012' --duration 2s --logdir runs
    """
    from hive import profiler
    from hive.profiler.cli.output import show_capture

    with progress(f"Recording for {duration}"):
        captured = profiler.capture(*sources, duration=duration, logdir=logdir)
    show_capture(captured, as_json=as_json)


@app.command()
def run(
    words: Words,
    on: On = None,
    exclude: Except = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Start the nodes as the ranks of one job.")
    ] = False,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    logdir: Logdir = "profiles",
    as_json: Json = False,
) -> None:
    """Sample a whole Python program. It runs here, or --on nodes.

    Example: hive profile run -- python train.py
    """
    from hive.profiler.cli.whole_run import run_sampled, targets_for

    program = program_from(words, env=env, cwd=cwd, setup=setup)
    targets = targets_for(on, exclude)
    raise typer.Exit(
        run_sampled(targets, program, logdir, distributed=distributed, as_json=as_json)
    )


app.add_typer(reports.commands)
