"""The commands that use booked GPUs from a program, a new terminal or the current shell."""

import re
import shlex
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import typer

from hive.core import InputError, Node, NodeReading, RefusedError
from hive.core.cli import (
    Cwd,
    Env,
    Forwards,
    Json,
    Setup,
    Tail,
    Words,
    forwards_from,
    new_app,
    note,
    print_json,
    print_line,
    program_from,
    spread_flags,
)
from hive.reserve.cli.options import BookingFlags, argument, option
from hive.reserve.cli.session import opened
from hive.reserve.client.references import booking_id_of, named_job
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.requests import BookingRequest, parse_booking_id

app = new_app()

CountOrBooking = Annotated[
    str, argument("N|booking:ID", "The number of GPUs to book, or one of your bookings.")
]
CountBookingOrJob = Annotated[
    str,
    argument("N|booking:ID|job:ID", "The number of GPUs to book, or one of your bookings or jobs."),
]
Extend = Annotated[
    bool,
    option(
        "--extend/--no-extend",
        None,
        "Whether to extend the booking when its end is near. The default is to extend it.",
    ),
]
Detach = Annotated[
    bool, option("--detach -d", None, "Start the program, and return without waiting for it.")
]


@app.command()
@spread_flags
def run(
    what: CountOrBooking,
    words: Words,
    flags: BookingFlags,
    forwards: Forwards = None,
    extend: Extend = True,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Book GPUs, run a program on them, and release them.

    The program runs in this folder, or in a snapshot of it if the node does not share the folder.
    The command exits with the program's status. An existing booking that you name is not released.

    Example: hive reserve run 2 --for 4h -- python train.py
    """
    from hive.reserve.cli.runs.launch import Launch

    if (flags.at or flags.until) and re.fullmatch(r"[0-9][0-9:]*([ap]m)?", words[0].lower()):
        raise InputError(
            f"'{words[0]}' would be run as the program.",
            remedy='Put quotes around a time that has a space, as in "fri 9:00".',
        )
    program = program_from(words, env=env, cwd=cwd, setup=setup)
    source = _request_or_booking_id(what, flags)
    if detach and forwards:
        raise InputError(
            "A detached run has no client to forward a port.",
            remedy="Give -L to `hive reserve attach` instead.",
        )
    launch = Launch(
        program,
        flags,
        forwards=forwards_from(forwards),
        extend=extend,
        detach=detach,
        as_json=as_json,
    )
    raise typer.Exit(launch.run(source))


@app.command()
def attach(
    booking: Annotated[str, argument("booking:ID", "The booking in which the program runs.")],
    tail: Tail = None,
    forwards: Forwards = None,
    as_json: Json = False,
) -> None:
    """Follow the program that runs in a booking, and return its exit status.

    Use this for a program that was detached, or whose client was disconnected. While you are
    attached, the booking is extended as it is under `run`. Ctrl-C leaves the program running.

    Example: hive reserve attach booking:12
    """
    from hive.reserve.cli.runs.launch import attach

    booking_id, ports = parse_booking_id(booking), forwards_from(forwards)
    raise typer.Exit(attach(booking_id, tail=tail, forwards=ports, as_json=as_json))


@app.command()
@spread_flags
def shell(
    what: CountBookingOrJob,
    flags: BookingFlags,
    forwards: Forwards = None,
    extend: Extend = True,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
) -> None:
    """Open a terminal that sees only your booked GPUs.

    The booking continues after you leave, and `shell booking:ID` enters it again. `shell job:ID`
    opens a terminal on a running job's GPUs and in its folder, and never extends the job.

    Example: hive reserve shell 2 --for 4h -L 8888
    """
    from hive.reserve.cli.runs.launch import SHELL, Launch

    if what.startswith("job:") and (job := named_job(*opened(), what)):
        flags, cwd = _job_defaults(job, flags, cwd)
        what, extend = f"booking:{booking_id_of(*opened(), what)}", False
    program = program_from([SHELL], env=env, cwd=cwd, setup=setup)
    source = _request_or_booking_id(what, flags)
    launch = Launch(program, flags, forwards=forwards_from(forwards), extend=extend)
    raise typer.Exit(launch.shell(source))


def _job_defaults(
    job: Job, flags: BookingFlags, cwd: str | None
) -> tuple[BookingFlags, str | None]:
    """Default to a running job's own GPUs and folder, since it may share its booking."""
    if job.finished or not (attempt := job.attempt):
        raise RefusedError(
            f"Job {job.id} {'has ended' if job.finished else 'has not started yet'}.",
            remedy=f"A shell needs it to be running. `hive reserve jobs {job.id}` shows it.",
        )
    # Under a shared login, the job's folder may be in a home that is not the user's.
    has_folder = attempt.phase == "running" and attempt.places[0].login in (None, job.user)
    return replace(flags, on=flags.on or [attempt.gpus]), cwd or (job.cwd if has_folder else None)


def _request_or_booking_id(what: str, flags: BookingFlags) -> BookingRequest | int:
    """Return the request to book, or the id of the existing booking to use."""
    if re.fullmatch(r"[0-9]{1,9}", what):
        return flags.request(int(what))
    if not what.startswith("booking:"):
        raise InputError(
            f"'{what[:80]}' is neither a number of GPUs nor a booking.",
            remedy="Start with a number such as 2, or a booking such as booking:12.",
        )
    if flags != BookingFlags(on=flags.on, wait=flags.wait):
        raise InputError(
            f"{what} is booked already, so only --on can say which part of it to use.",
            remedy="Change it with `hive reserve extend` or `hive reserve move`.",
        )
    return parse_booking_id(what)


@app.command("env")
def print_environment(
    booking: Annotated[str | None, argument("[ID]", "Use only this booking's GPUs.")] = None,
    docker: Annotated[bool, option("--docker", None, "Print flags for `docker run`.")] = False,
    as_json: Json = False,
) -> None:
    """Print the shell exports that select your booked GPUs on this machine.

    If you hold no GPU here now, the exports hide every GPU, and the exit status is 3.

    With --docker, the command prints flags that give a container those GPUs and label it as yours.

    Example: eval "$(hive reserve env)"
    """
    from hive.core import RunSettings, device_variables, load_inventory, load_settings, probe

    held = _held_now(None if booking is None else parse_booking_id(booking))
    # GPUs are matched by device id, since the inventory may list this machine as an SSH node.
    name = socket.gethostname().partition(".")[0]
    (reading,) = probe([load_inventory().get("local") or Node(name=name, local=True)])
    here = [device.id for device in reading.devices if device.id in held]
    names = load_settings("run", RunSettings).device_variables
    variables = device_variables(reading, here, names=names)
    if docker and here:
        flags = _docker_flags(reading, here, variables, opened()[1])
        print_json(flags) if as_json else print_line(" ".join(flags))
        return
    if docker:
        raise _no_local_gpu_error(held, reading.error)
    if not as_json:
        print_line("\n".join(map(_export, variables, variables.values())))
    if not here:
        raise _no_local_gpu_error(held, reading.error)
    if as_json:
        print_json(variables)
    elif len({held[device].end for device in here}) > 1:
        note("These GPUs are of bookings that end at different times.")


def _held_now(booking_id: int | None) -> dict[str, Booking]:
    """Return the user's active bookings, keyed by the id of each GPU that they hold."""
    calendar, user = opened()
    bookings = (
        calendar.bookings.list(user)
        if booking_id is None
        else [calendar.bookings.get(user, booking_id)]
    )
    active = (booking for booking in bookings if booking.user == user and booking.state == "active")
    return {hold.gpu.id: booking for booking in active for hold in remaining(booking)}


def _docker_flags(
    reading: NodeReading, ids: Sequence[str], variables: Mapping[str, str | None], user: str
) -> list[str]:
    """Return the `docker run` flags that pass these devices to a container.

    No flag contains a space, so `$(...)` passes them unchanged. The value of --gpus is quoted
    because Docker reads it as CSV.
    """
    devices = reading.select_devices(ids)
    label = f"--label=hive.holder={user}"
    if any(device.vendor == "amd" for device in devices):
        visible = (
            f"--env={name}={value}"
            for name, value in variables.items()
            if value and name.endswith("_VISIBLE_DEVICES")
        )
        return ["--device=/dev/kfd", "--device=/dev/dri", *visible, label]
    names = (reading.unshared_uuid(device) or device.name for device in devices)
    return [f'--gpus="device={",".join(names)}"', label]


def _export(name: str, value: str | None) -> str:
    return f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};"


def _no_local_gpu_error(held: dict[str, Booking], probe_error: str | None) -> RefusedError:
    remedy = "Book some with `hive reserve 1 --for 4h`."
    if elsewhere := next(iter(held.values()), None):
        remedy = f"`hive reserve shell booking:{elsewhere.id}` takes you to the ones that you hold."
    return RefusedError("You hold no GPU on this machine now.", remedy=probe_error or remedy)
