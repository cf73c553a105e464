import json
import os
import signal
from pathlib import Path

import pytest

from hive_testing.processes import eventually, is_alive

BOOKINGS = """
from hive.core import Claim, hookimpl

@hookimpl
def hive_claims(nodes):
    return [Claim(node=node.name, holder="ada", what="booking:12") for node in nodes]

@hookimpl
def hive_nodes_changed(added, removed):
    with open("changes", "a") as file:
        print(len(added), len(removed), file=file)
"""

PAPER_PROVIDER = """
from pathlib import Path
from hive.cluster import Provider, ProviderKind, Spec, hookimpl
from hive.core import HiveError, Node

class PaperSpec(Spec):
    stock: int = 9

class Paper(Provider):
    spec_model = PaperSpec

    def nodes(self):
        if Path("offline").exists():
            raise HiveError("The mill does not answer.")
        return [
            Node(name=path.stem, cluster=self.spec.name, rank=int(path.stem[-1]), state="running")
            for path in sorted(Path().glob("*.sheet"))
        ]

    def launch(self, ranks, undo):
        for rank in ranks:
            if rank >= self.spec.stock:
                raise HiveError("Out of paper.")
            path = Path(f"{self.spec.name}-{rank}.sheet")
            undo.callback(path.unlink)
            path.touch()
        return [node for node in self.nodes() if node.rank in ranks]

    def start(self, nodes, undo):
        raise HiveError("Paper never stops.")

    def remove(self, nodes):
        for node in nodes:
            Path(f"{node.name}.sheet").unlink()

    def destroy(self):
        self.remove(self.nodes())

@hookimpl
def hive_cluster_providers():
    return [ProviderKind("paper", "paper:Paper")]
"""


@pytest.fixture
def typed():
    """Return a function that gives a terminal on which the user has typed some lines."""
    user_fd, program_fd = os.openpty()

    def type_in(text):
        os.write(user_fd, text.encode())
        return program_fd

    yield type_in
    os.close(user_fd)
    os.close(program_fd)


def test_a_newcomer_gets_the_sandbox_uses_it_and_removes_it(hive, files_left):
    assert "launched sandbox-[0-1]" in hive("cluster", "up").stdout
    assert "4 simulated per node" in hive("cluster", "ls").stdout

    ranks = hive.json("cluster", "run", "-w", "@sandbox", "--", "nvidia-smi", "-L")
    assert [(r["node"], r["stdout"].count("Simulated")) for r in ranks] == [
        ("sandbox-0", 4),
        ("sandbox-1", 4),
    ]

    assert "Pass --yes" in hive("cluster", "down", status=2).stderr
    assert "Did you mean 'sandbox'" in hive("cluster", "down", "sandbx", status=2).stderr
    assert hive.json("cluster", "down", "--yes")["removed"] == ["sandbox-0", "sandbox-1"]
    assert hive.json("cluster", "ls") == []
    assert files_left() == []


def test_run_passes_its_options_on_and_returns_the_programs_status(hive, lab, tmp_path):
    lab(nodes=3).up(wait=False)
    run = ["cluster", "run", "-w", "@lab", "-x", "lab-1"]

    options = ["--env", "A=1", "--setup", "export B=2", "--cwd", tmp_path, "--fanout", 1]
    ranks = hive.json(*run, *options, "--", "echo $A $B; pwd; exit $((HIVE_RANK + 2))", status=3)
    assert [(rank["node"], rank["stdout"]) for rank in ranks] == [
        (node, f"1 2\n{tmp_path}\n") for node in ("lab-0", "lab-2")
    ]

    line = "echo $WORLD_SIZE; sleep 60"
    ranks = hive.json(*run, "--distributed", "--timeout", "2s", "--", line, status=124)
    assert [rank["stdout"] for rank in ranks] == ["2\n", "2\n"]


def test_two_ups_at_once_make_one_cluster(hive, spec_file):
    spec_file(nodes=3)
    both = [hive.start("cluster", "up", "--json", "--no-wait") for _ in range(2)]

    first, second = (json.loads(process.communicate()[0]) for process in both)

    assert len(first["nodes"]) == 3
    assert [first] == [second] == hive.json("cluster", "ls")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_up_leaves_nothing_that_down_cannot_remove(
    hive, hive_home, spec_file, files_left, number
):
    spec_file(nodes=2)
    # A test run that was started with `&` ignores SIGINT, and hive would inherit that.
    process = hive.start(
        "cluster", "up", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    eventually((hive_home / "state/sandboxes/lab/1/server.pid").exists)

    os.killpg(process.pid, number)

    assert process.wait() != 0
    if number == signal.SIGKILL:
        hive("cluster", "down", "lab", "--yes")
    assert files_left() == []


def test_shrinking_and_down_name_bookings_and_ask_once(hive, spec_file, plugin, typed):
    plugin("bookings", BOOKINGS)
    hive("cluster", "up", "--no-wait", spec_file("three", nodes=3))
    spec_file(nodes=2)

    declined = hive("cluster", "up", stdin=typed("n\n"), status=1).stderr
    assert "ada holds lab-2 with booking:12" in declined
    agreed = hive("cluster", "up", "--no-wait", stdin=typed("y\n"))
    assert agreed.stderr.count("[y/N]") == 1
    assert "removed lab-2" in agreed.stdout

    assert "ada holds lab-[0-1] with booking:12" in hive("cluster", "down", "three", "-y").stderr
    assert Path("changes").read_text().splitlines() == ["3 0", "2 1", "0 2"]


def test_ls_and_doctor_report_a_dead_node_and_up_restarts_it(hive, lab, hive_home):
    lab(name="sandbox", nodes=3).up()
    pid = int((hive_home / "state/sandboxes/sandbox/1/server.pid").read_text())
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))

    assert "2 running, 1 stopped" in hive("cluster", "ls").stdout
    assert "sandbox-1: not running" in hive("doctor", status=None).stdout
    assert hive("cluster", "up", "--no-wait").stdout == "sandbox is up: started sandbox-1.\n"


def test_a_third_party_adds_a_provider_and_a_broken_one_fails_alone(hive, plugin, spec_file):
    plugin("paper", PAPER_PROVIDER, group="hive.cluster")
    plugin("torn", "raise RuntimeError('torn in two')", group="hive.cluster")

    spec_file(provider="paper", nodes=2)
    assert "'torn' failed: torn in two" in hive("cluster", "up", "--no-wait").stderr

    spec_file(provider="paper", nodes=4, stock=3)
    assert "Out of paper" in hive("cluster", "up", "--no-wait", status=1).stderr
    assert sorted(path.stem for path in Path().glob("*.sheet")) == ["lab-0", "lab-1"]

    spec_file(provider="local")
    assert "already a cluster lab" in hive("cluster", "down", "--yes", status=2).stderr

    Path("offline").touch()
    [listed] = hive.json("cluster", "ls")
    assert (listed["state"], listed["error"]) == (None, "The mill does not answer.")

    Path("offline").unlink()
    hive("cluster", "down", "lab", "--yes")
    assert not list(Path().glob("*.sheet"))


def test_help_imports_nothing_heavy(hive):
    imports = hive("cluster", "up", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    assert "Example: hive cluster up" in imports.stdout
    assert not [name for name in ("asyncssh", "psutil", "ruamel") if name in imports.stderr]
