"""Which processes count as a run's: beside tmux, and on a system without /proc."""

import shlex
import subprocess
import sys
import tempfile

import pytest

from hive.core import Program, Run, block
from hive_testing import needs
from hive_testing.processes import HIVE, eventually, is_alive

pytestmark = pytest.mark.integration


@pytest.fixture
def tmux(monkeypatch):
    """Calls a tmux whose server is this test's own."""
    program = needs.program("tmux")
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.setenv("HIVE_RUN__GRACE", "1s")

    def tmux(*words):
        return subprocess.run([program, *words], capture_output=True, text=True, check=False).stdout

    with tempfile.TemporaryDirectory(prefix="hive-tmux-") as folder:  # A socket's path is short.
        monkeypatch.setenv("TMUX_TMPDIR", folder)
        yield tmux
        tmux("kill-server")


def panes(tmux):
    listed = tmux("list-panes", "-a", "-F", "#{session_name} #{pane_pid}")
    return dict(line.split() for line in listed.splitlines())


@pytest.mark.parametrize("ending", ["exits", "is stopped"])
def test_a_run_that_starts_the_tmux_server_ends_only_its_own_sessions(
    connections, local_machine, tmux, tmp_path, ending
):
    line = "tmux new -d -s board 'sleep 300'; touch up; until [ -e go ]; do sleep 0.05; done"
    started = block(Run.start(connections, [local_machine.target], Program(line)))
    eventually((tmp_path / "up").exists)
    tmux("new", "-d", "-s", "thesis", "(setsid sleep 300 & echo $! >daemon); exec sleep 300")
    daemon = eventually(
        lambda: (tmp_path / "daemon").exists() and (tmp_path / "daemon").read_text()
    )
    before = panes(tmux)
    (tmp_path / "go").touch() if ending == "exits" else block(started.stop())
    block(started.wait())
    was_spared = is_alive(daemon)
    subprocess.run(["kill", daemon.strip()], check=False)
    assert not is_alive(before["board"])
    assert is_alive(before["thesis"])
    assert was_spared
    eventually(lambda: list(panes(tmux)) == ["thesis"])


def test_a_session_that_a_run_opens_in_another_runs_server_ends_with_that_run(
    connections, local_machine, tmux
):
    def start(name):
        program = Program(f"tmux new -d -s {name} 'sleep 300'; sleep 300")
        started = block(Run.start(connections, [local_machine.target], program))
        return started, eventually(lambda: panes(tmux).get(name))

    (first, its_pane), (second, other_pane) = start("first"), start("second")
    block(first.stop())
    assert (is_alive(its_pane), is_alive(other_pane)) == (False, True)
    block(second.stop())
    assert not is_alive(other_pane)


def test_a_tmux_server_with_only_the_runs_sessions_ends_with_it(connections, local_machine, tmux):
    line = "tmux new -d 'sleep 300'; tmux new-window 'sleep 300'; tmux list-panes -aF '#{pid} #D'"
    started = block(Run.start(connections, [local_machine.target], Program(line)))
    server = block(started.wait())[0].stdout.split()[0]
    assert not is_alive(server)


# What hive asks of macOS's ps, with its padding, from a /proc that is mounted elsewhere.
MACOS_PS = """
import os, sys, time
def fields(pid):
    state, parent, group, *rest = open(f"{PROC}/{pid}/stat").read().rpartition(") ")[2].split()
    return state, parent, group, time.asctime(time.gmtime(int(rest[16]) // 100))
def words(pid, name):
    text = open(f"{PROC}/{pid}/{name}", errors="replace").read()
    return text.replace("\\0", " ").replace("\\n", " ")
if "-p" in sys.argv:
    try:
        state, _, _, start = fields(sys.argv[-1])
    except OSError:
        sys.exit(1)
    print(f"{state:<4} " * ("state" in sys.argv[2]) + f"{start:<28}")
else:
    assert sys.argv[1] == "-axEww"
    for pid in filter(str.isdigit, os.listdir(PROC)):
        try:
            print(f"{pid:>5}", *fields(pid)[:3], words(pid, "cmdline"), words(pid, "environ"))
        except OSError:
            pass
"""


def test_a_run_is_seen_alive_and_is_ended_without_proc(script, tmp_path):
    unshare = [needs.program("unshare"), "--map-root-user", "--mount"]
    needs.need(not subprocess.call([*unshare, "true"]), "mount namespaces are not allowed")
    (tmp_path / "proc").mkdir()
    (tmp_path / "ps.py").write_text(f"PROC = {str(tmp_path / 'proc')!r}\n{MACOS_PS}")
    script("ps", f'exec {shlex.quote(sys.executable)} -IS {tmp_path}/ps.py "$@"')
    steps = f"""
mount --rbind /proc proc && mount -t tmpfs none /proc
id=$({HIVE} cluster run -w local -d --timeout 1h -- 'sleep 300 & echo $! >pid; wait')
until [ -s pid ]; do sleep 0.1; done
{HIVE} cluster runs -w local
{HIVE} cluster kill "$id"
"""
    result = subprocess.run(
        [*unshare, "sh", "-ec", steps], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert " running " in result.stdout
    assert "Ended run:" in result.stdout
    assert not is_alive((tmp_path / "pid").read_text())
