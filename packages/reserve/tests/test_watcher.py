"""The watcher on OpenSSH nodes with simulated GPUs, which real accounts share."""

import json
import os
import pwd
import select
import signal
import termios
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import Program, Target, block, load_inventory, probe, run
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.requests import BookingRequest
from hive.reserve.domain.rules import User
from hive.reserve.hooks import doctor
from hive.reserve.service.nodes.gpu_status import Occupant
from hive.reserve.service.watcher.recorder import GpuOccupancy
from hive.reserve.settings import AccessSettings
from hive.reserve.watcher import keys, monitor
from hive.reserve.watcher.access import UserConnections
from hive.reserve.watcher.enforce.violations import Violation, send_signal
from hive.reserve.watcher.notify.sender import write_to_terminals
from hive.reserve.wiring import open_calendar
from hive_testing.accounts import SharedNodes
from hive_testing.mail import MailServer
from hive_testing.processes import eventually
from hive_testing.watcher import watcher

IGNORES_SIGTERM = ("sh", "-c", "trap 'echo asked' TERM; while :; do sleep 1 & wait; done")


@pytest.fixture(scope="module")
def machines():
    with SharedNodes(3) as shared:
        yield shared


@pytest.fixture
def shared(machines):
    yield machines
    for node in machines.nodes:
        node.end_processes()


@pytest.fixture
def configure(shared, hive_home):
    """Writes the config, with the first `count` nodes and these tables of `[reserve]`."""

    def configure(count=1, *, sudo=True, **tables):
        text = shared.config(sudo=sudo)
        for node in shared.nodes[count:]:
            table = f'[nodes.{node.name}]\naddress = "127.0.0.1"\nport = {node.sshd.port}\n'
            text = text.replace(table, "")
        for name, table in tables.items():
            text += f"[reserve.{name}]\n"
            text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        (hive_home / "draft").write_text(text)
        (hive_home / "draft").replace(hive_home / "hive.toml")

    return configure


@contextmanager
def watching():
    with closing(open_calendar()) as calendar, watcher():
        yield calendar


@pytest.fixture
def terminal_of():
    """A function that opens a terminal owned by an account, and returns both of its ends."""
    with ExitStack() as ends:

        def terminal_of(user):
            near, far = os.openpty()
            ends.callback(os.close, near)
            ends.callback(os.close, far)
            os.fchown(far, pwd.getpwnam(user).pw_uid, -1)
            return near, far

        yield terminal_of


def shown_on(terminal, text):
    seen = bytearray()

    def has_come():
        if select.select([terminal[0]], [], [], 0)[0]:
            seen.extend(os.read(terminal[0], 65536))
        return text in " ".join(seen.decode(errors="replace").split())

    eventually(has_come, 60)
    return seen.decode()


def book(calendar, user, on):
    return calendar.bookings.create(
        user, BookingRequest(count=None, on=(on,), duration=timedelta(hours=1))
    )


def states(calendar):
    return {state.name: state for state in calendar.nodes.readings("root")}


def actions(calendar, booking):
    return [
        e.action
        for e in calendar.reports.audit("root", actor="hive:watcher")
        if e.subject == f"booking:{booking.id}"
    ]


@pytest.mark.slow
def test_an_intruder_is_warned_and_killed_and_an_idle_booking_released(
    shared, configure, hive, terminal_of, tmp_path
):
    node, pauses = shared.nodes[0], {"tolerance": "1ms", "grace": "1s", "kill_after": "1s"}
    protect = {"kill": True, "release_idle": True, "idle_after": "1s", "idle_grace": "1s"}
    with MailServer(tmp_path) as mail, closing(open_calendar()) as calendar:
        configure(protect=protect | pauses, mail=mail.settings(domain="lab.example"))
        calendar.rules.save("root", User(name="root", role="admin"))
        held, idle = book(calendar, shared.a, "gpu1/0"), book(calendar, shared.a, "gpu1/1")
        holders = node.use_gpu(shared.a, 0)
        intruders = node.use_gpu(
            shared.b, 0, *IGNORES_SIGTERM, stdout=(output := (tmp_path / "out").open("w"))
        )
        output.close()
        terminal = terminal_of(shared.b)
        server = hive.start("reserve", "serve", "--watch-only")

        shown_on(terminal, f"pid {intruders.pid} (sh) on gpu1/0 (simulated): {shared.a} holds it")
        assert intruders.wait(90) == -signal.SIGKILL
        assert (tmp_path / "out").read_text() == "asked\n"
        assert actions(calendar, held) == ["warn", "terminate", "kill"]
        eventually(lambda: calendar.bookings.get("root", idle.id).state == "ended")
        assert actions(calendar, idle) == ["warn", "release"]
        expected = {
            (shared.b, "You are using a GPU on gpu1 that you have not booked"),
            (shared.a, f"{shared.b} is using a GPU of {shared.a}'s on gpu1"),
            ("root", f"{shared.b} is using a GPU of {shared.a}'s on gpu1"),
            (shared.a, f"Your idle booking {idle.id} was released"),
        }
        expected_mail = {(f"{name}@lab.example", f"[hive] {title}") for name, title in expected}
        eventually(
            lambda: (
                expected_mail <= {(message["To"], message["Subject"]) for message in mail.received}
            )
        )
        assert (holders.poll(), calendar.bookings.get("root", held.id).state) == (None, "active")

        server.terminate()
        assert server.wait(60) == 0
        assert "error" not in server.stderr.read()
        assert calendar.watcher.get("root") is None


def test_a_user_lets_the_watcher_in_with_its_key_and_out_again(
    shared, configure, reserve, monkeypatch
):
    node = shared.nodes[0]
    configure(sudo=False, protect={"tolerance": "1ms"})
    assert "hive reserve serve" in reserve("authorize", status=3).err
    with watching() as calendar:
        book(calendar, shared.a, "gpu1/0")
        node.use_gpu(shared.b, 0)
        undelivered = eventually(
            lambda: [
                e
                for e in calendar.reports.audit("root", actor="hive:watcher")
                if e.action == "undelivered"
            ]
        )
        assert f"{shared.b} can allow it with `hive reserve authorize`" in undelivered[0].detail
        monkeypatch.setenv("LOGNAME", shared.b)
        last = list(doctor.examine_watcher())[-1]
        assert (last.status, last.message) == (
            "warning",
            f"gpu1, for {shared.b}: run no, warn no, kill no.",
        )

        own_keys = node.home(shared.b) / ".ssh/authorized_keys"
        script = "mkdir -p .ssh; printf '# mine' >.ssh/authorized_keys"
        run([Target(load_inventory().get("gpu1"), login=shared.b)], Program(script))
        reserve("authorize", user=shared.b, status=2)
        for _ in range(2):
            assert reserve.json("authorize --yes", user=shared.b) == [
                {"node": "gpu1", "error": None}
            ]
        assert own_keys.read_text() == f"# mine\n{reserve('authorize --print').out}"
        monkeypatch.setenv("LOGNAME", shared.b)  # Each command has left it at ann.
        last = list(doctor.examine_watcher())[-1]
        assert last.message == f"gpu1, for {shared.b}, with its key: run yes, warn yes, kill yes."
        assert not calendar.watcher.permits(shared.a, ["gpu1"])[0].run

    reserve("authorize --remove", user=shared.b)
    assert own_keys.read_text() == "# mine\n"
    assert shared.b in reserve("history --on gpu1/0").out
    (history,) = reserve.json("history --since 1h --on gpu1/1")
    assert {gpu["id"] for s in history["samples"] for gpu in s["gpus"]} == {node.uuid(1)}
    assert "cannot act as" in reserve("notices", user=shared.b).out


def test_the_key_is_not_installed_where_the_watcher_has_no_use_for_it(shared, configure, reserve):
    with watching():
        assert reserve.json("authorize --yes") == []
    configure(sudo=True)
    with watching():
        assert "of no use" in reserve("authorize", user=shared.a).err
    assert not (shared.nodes[0].home(shared.a) / ".ssh").exists()
    assert not (Path.home() / ".ssh/authorized_keys").exists()


@pytest.mark.parametrize(("sudo", "warned"), [("all", True), ([], False)])
def test_doctor_warns_of_a_shared_login_that_has_sudo(hive_home, sudo, warned):
    access = f'[reserve.access]\nshared_login = "all"\nsudo = {json.dumps(sudo)}\n'
    (hive_home / "hive.toml").write_text(f'[nodes.gpu1]\naddress = "127.0.0.1"\n{access}')
    assert (
        any("job on gpu1" in diagnosis.message for diagnosis in doctor.examine_watcher()) == warned
    )


@pytest.mark.slow
def test_a_node_that_hangs_or_vanishes_holds_up_no_other_and_comes_back(
    shared, configure, monkeypatch
):
    """The hung probe never times out, so the healthy node's readings cannot have waited for it."""
    monkeypatch.setattr(monitor, "PROBE_TIMEOUT_S", 3600)
    _, hung, gone = shared.nodes
    configure(2)
    with watching() as calendar:
        configure(3)
        eventually(lambda: not any(state.stale for state in states(calendar).values()), 60)
        assert len(calendar.nodes.gpus("root")) == 6
        logins = shared.nodes[0].sshd.logins
        hung.hang()
        gone.stop()
        seen = {"gpu1": set(), "gpu2": set()}

        def readings_of_the_healthy_node():
            for name, times in seen.items():
                times.add(states(calendar)[name].reading.taken_at)
            return len(seen["gpu1"])

        eventually(lambda: states(calendar)["gpu3"].stale)
        eventually(lambda: readings_of_the_healthy_node() >= 8, 90)
        assert len(seen["gpu2"]) <= 2
        assert shared.nodes[0].sshd.logins == logins
        assert states(calendar)["gpu3"].reading.devices
        assert calendar.nodes.overview("root").stale.keys() >= {"gpu3"}

        hung.hang(False)
        gone.start()
        eventually(lambda: not states(calendar)["gpu3"].stale, 60)
        configure(1)
        calendar.nodes.update("root", added={}, removed=frozenset({"gpu2", "gpu3"}))
        before = states(calendar)["gpu1"].reading.taken_at
        eventually(
            lambda: states(calendar)["gpu1"].reading.taken_at > before + timedelta(seconds=1)
        )
        assert {gpu.node for gpu in calendar.nodes.gpus("root")} == {"gpu1"}


@pytest.fixture
def access(configure, tmp_path):
    """A factory of `UserConnections`, which takes keys of `[reserve.access]`."""
    configure()
    keys.ensure_key(tmp_path / "key")
    made = []

    def access(owner=None, **settings):
        made.append(
            UserConnections(AccessSettings(key=tmp_path / "key", **settings), load_inventory, owner)
        )
        return made[-1]

    yield access
    for connections in made:
        block(connections.__aexit__())


def test_nobody_runs_under_anothers_account_unless_an_admin_allows_it(shared, access):
    node = load_inventory().get("gpu1")
    by_sudo, closed = access(sudo=["@absent", "gpu1"]), access()

    def login_method(access, user, node=node):
        permit = block(access.permit(node, user))
        assert permit.run == permit.kill == (permit.problem is None)
        return permit.problem or (permit.how, permit.login)

    assert login_method(by_sudo, shared.a) == ("sudo", shared.a)
    assert login_method(closed, shared.server) == ("login", shared.server)
    assert login_method(access(shared_login="all"), "ann") == ("shared", None)
    assert login_method(access(owner="ann"), "ann") == ("login", None)
    assert "shared_login" in login_method(closed, "ann", replace(node, shared_login=True))
    assert "sudoers" in login_method(by_sudo, "no-such-user")
    assert "cannot be an account's name" in login_method(by_sudo, "#0")
    assert "nothing as root" in login_method(by_sudo, "root")


def test_a_signal_spares_a_process_that_only_has_the_pid_of_the_one_that_was_seen(shared, access):
    running, by_sudo = shared.nodes[0].use_gpu(shared.b, 0), access(sudo="all")
    (reading,) = probe(load_inventory())
    (process,) = reading.devices[0].processes

    def signalled(reading, process):
        occupancy = GpuOccupancy(gpu=None, reading=reading, occupants=[], holder=None)
        case = Violation(
            occupancy=occupancy, occupant=Occupant(shared.b, process), since=reading.taken_at
        )
        return block(send_signal(by_sudo, case))

    assert not signalled(reading, replace(process, start_ticks=process.start_ticks - 1))
    assert not signalled(replace(reading, boot_id="earlier"), process)
    assert running.poll() is None
    assert signalled(reading, process)
    assert running.wait(30) == -signal.SIGTERM
    assert not signalled(reading, process)


@pytest.mark.slow
def test_a_stopped_terminal_keeps_no_other_from_a_notice_which_stays_text(
    shared, access, terminal_of
):
    stopped, working, others = map(terminal_of, (shared.server, shared.server, shared.b))
    termios.tcflow(stopped[1], termios.TCOOFF)
    notice = Notice(kind="test", key="", title="$(echo %s)", text="\x1b[2J over")
    block(write_to_terminals(access(), load_inventory().get("gpu1"), shared.server, notice))
    assert "\x1b" not in shown_on(working, "hive: $(echo %s) \ufffd[2J over")
    os.write(others[1], b"end")
    assert "over" not in shown_on(others, "end")
