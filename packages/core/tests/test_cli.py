"""The root command, plugins, and the ways in which every command behaves."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from hive import core
from hive.core import Claim, cli, hookimpl, plugins
from hive.core.cli import print_json, print_table
from hive_testing import needs
from hive_testing.processes import HIVE, eventually, is_alive

pytestmark = pytest.mark.integration

HEAVY = ("boto3", "dask", "sqlalchemy", "grpc", "asyncssh", "numpy", "pydantic", "rich", "asyncio")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a plugin from its source, for the commands that the test runs."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", f"{site}:{os.environ['PYTHONPATH']}")

    def write(name, source):
        metadata = site / f"{name}-1.2.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
        (metadata / "entry_points.txt").write_text(f"[hive]\n{name} = {name}\n")
        prelude = "from hive.core import Command, hookimpl\nimport hive.core as core\n"
        (site / f"{name}.py").write_text(prelude + textwrap.dedent(source))

    return write


def test_help_lists_every_package_and_imports_nothing_heavy(hive, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = hive("--help")
    commands = re.findall(r"(?m)^  (\w+)  ", result.stdout.partition("Commands:")[2])
    assert set(commands) == {"nodes", "config", "doctor", "cluster", "reserve", "ml", "profile"}
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint(HEAVY)


def test_version_names_every_package(hive):
    packages = {f"hivectl-{name}" for name in ("core", "cluster", "reserve", "gpu-ml", "profiler")}
    assert set(hive("--version").stdout.split()[::2]) == packages == set(hive.json("--version"))


@pytest.mark.parametrize(
    ("line", "offered"),
    [("hive no", "nodes"), ("hive nodes im", "import"), ("hive nodes -w big,@a", "big,@a100")],
)
def test_the_shell_completes_commands_and_selectors(hive, config, line, offered):
    config.write_text('[nodes.big]\nlabels = ["a100"]')
    asked = {
        "_HIVE_COMPLETE": "complete_bash",
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
    }
    assert hive(env=os.environ | asked).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("arguments", "error_text"),
    [
        (["ndoes"], "Did you mean 'nodes'?"),
        (["nodes", "--prob"], "--probe"),
        (["nodes", "remvoe"], "remove"),
        (["nodes", "-w", "nope"], "no node nope"),
    ],
)
def test_a_usage_error_prints_two_lines_or_json_and_exits_with_2(hive, arguments, error_text):
    result = hive(*arguments, "--json", status=2)
    assert error_text in result.stderr
    assert len(result.stderr.splitlines()) == 2
    assert json.loads(result.stdout)["error"]["code"] == "bad-input"


def test_debug_adds_the_traceback(hive):
    assert "Traceback" in hive("nodes", "-w", "nope", "--debug", status=2).stderr


def test_a_third_party_uses_every_hook(hive, install, tmp_path):
    install(
        "acme",
        """
        from hive.core.cli import new_app, print_line
        app = new_app("Greets.")
        class Acme(core.Settings):
            greeting: str = "hello"
        @app.command()
        def greet(): print_line(core.load_settings("acme", Acme).greeting)
        def rack(argument, inventory): return [core.Target(inventory.get("local"))]
        @hookimpl
        def hive_commands(): return [Command("greet", "Greets.", "acme:app")]
        @hookimpl
        def hive_settings(): return [core.ConfigSection("acme", "acme:Acme")]
        @hookimpl
        def hive_nodes(): return [core.Node(name="acme1", local=True, labels=["acme"])]
        @hookimpl
        def hive_selectors(): return [core.SelectorKind("rack", "acme:rack")]
        @hookimpl
        def hive_claims(nodes):
            return [core.Claim(node=nodes[0].name, holder="ann", what="lease:1")]
        @hookimpl
        def hive_nodes_changed(added, removed):
            print(len(added), len(removed), file=open("changes", "a"), flush=True)
        @hookimpl
        def hive_prepare_launch():
            return core.Preparation(files={"a/b": b"%s\\\\\\0"}, env={"A": "x"}, prepend={"P": "a"})
        @hookimpl
        def hive_checks():
            return [core.Check("acme", lambda: [core.Diagnosis("failed", "No", remedy="Do so")])]
        """,
    )
    hive("config", "set", "acme.greeting", "hi")
    assert hive("greet").stdout == "hi\n"
    assert hive.json("nodes", "-w", "@acme")[0]["source"] == "acme"
    assert hive("cluster", "run", "-w", "rack:1", "--", "echo $A; cat $P/b").stdout == "x\n%s\\\0"
    failed = {"check": "acme", "status": "failed", "message": "No", "remedy": "Do so"}
    assert failed in hive.json("doctor", status=1)
    hive("nodes", "add", "n[1-2]")
    assert "ann holds n1 with lease:1" in hive("nodes", "remove", "n1", status=2).stderr
    hive("nodes", "remove", "n1", "--yes")
    assert (tmp_path / "changes").read_text() == "2 0\n0 1\n"


def test_a_broken_plugin_is_named_and_does_not_affect_the_others(hive, install):
    broken = {
        "exits": "raise SystemExit(3)",
        "misnamed": "@hookimpl\ndef hive_nodez(): pass",
        "misspelt": "@hookimpl\ndef hive_claims(nodez): pass",
        "raises": "@hookimpl\ndef hive_nodes(): 1 / 0",
        "rubbish": "@hookimpl\ndef hive_nodes(): return ['gpu01']",
    }
    for name, source in broken.items():
        install(name, source)
    install("hollow", "@hookimpl\ndef hive_commands(): return [Command('gone', '', 'nowhere:app')]")
    install("thief", "@hookimpl\ndef hive_commands(): return [Command('nodes', '', 'thief:app')]")
    result = hive("nodes", "--json")
    assert len(json.loads(result.stdout)) == 1
    assert set(re.findall(r"The plugin '(\w+)'", result.stderr)) == {*broken, "thief"}
    assert "plugin 'hollow' failed" in hive("gone", status=1).stderr
    failures = [row["message"] for row in hive.json("doctor", status=1) if row["status"] != "ok"]
    assert {message.split("'")[1] for message in failures} == {*broken, "hollow", "thief"}


def test_removing_nodes_needs_confirmation_when_a_plugin_cannot_report_claims(hive, install):
    install("away", "@hookimpl\ndef hive_claims(nodes): raise core.HiveError('No answer.')")
    hive("nodes", "add", "n[1-2]")
    output = hive("nodes", "remove", "n1", status=2).stderr
    assert "cannot tell whether anyone holds n1" in output
    assert [node["name"] for node in hive.json("nodes")] == ["n1", "n2"]
    assert hive("nodes", "remove", "n1", "--yes").stdout == "Removed n1.\n"


def test_two_plugins_cannot_provide_nodes_of_the_same_name(hive, install):
    for name in ("one", "two"):
        install(name, "@hookimpl\ndef hive_nodes(): return [core.Node(name='x')]")
    assert "one from one and one from two" in hive("nodes", status=2).stderr


def test_a_secondhand_node_gives_way_to_another_of_its_name(hive, install):
    nodes_source = "[core.Node(name=name, secondhand=True) for name in 'xy']"
    install("one", f"@hookimpl\ndef hive_nodes(): return {nodes_source}")
    install("two", "@hookimpl\ndef hive_nodes(): return [core.Node(name='x')]")
    sources = {node["name"]: node["source"] for node in hive.json("nodes")}
    assert (sources["x"], sources["y"]) == ("two", "one")


def test_a_plugin_that_hangs_does_not_block_a_teardown(monkeypatch, caplog):
    class Hangs:
        @hookimpl
        def hive_claims(self):
            eventually(lambda: loaded.failures)

    class Answers:
        @hookimpl
        def hive_claims(self):
            return [Claim(node="n", holder="ann", what="x:1")]

    monkeypatch.setattr(plugins.metadata, "entry_points", lambda group: [])
    loaded = plugins.Plugins()
    loaded._register("hangs", Hangs())
    loaded._register("answers", Answers())
    assert [name for name, _ in loaded.collect("hive_claims", Claim, timeout=1)] == ["answers"]
    assert "'hangs' failed in hive_claims: It gave no answer" in caplog.text


def test_doctor_passes_on_a_fresh_machine_and_names_a_wrong_setting(hive, config):
    assert {row["status"] for row in hive.json("doctor")} <= {"ok", "warning"}
    config.write_text("[run]\ngrase = 1")
    assert "Did you mean 'grace'?" in hive("doctor", status=1).stdout


@pytest.mark.parametrize(("offset", "way"), [("+3 hours", "ahead of"), ("-3 hours", "behind")])
def test_doctor_reports_clock_skew(hive, tmp_path, monkeypatch, offset, way):
    assert "clock" not in hive("doctor").stdout
    (tmp_path / "date").write_text(f'#!/bin/sh\nexec {needs.program("date")} -d "{offset}" "$@"')
    (tmp_path / "date").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    [row] = [row for row in hive.json("doctor") if "clock" in row["message"]]
    assert re.search(rf"its clock is (3h|2h59m\w*) {way} this machine", row["message"])
    assert "set-ntp" in row["remedy"]


def test_a_users_text_stays_text_in_tables_and_json(capsys):
    text = "[red]a[/red] :smile: \x1b[2J\u202e\nb"
    print_table(["A", "B"], [[text, None]])
    assert capsys.readouterr().out.splitlines()[1] == r"[red]a[/red] :smile: \x1b[2J\u202e b  -"
    print_json({"text": text + "\x7f", "odd": float("nan")})
    assert json.loads(capsys.readouterr().out) == {"text": text + "\x7f", "odd": None}


def test_ctrl_c_is_forwarded_and_a_repeated_one_stops_the_run(hive, monkeypatch):
    monkeypatch.setenv("HIVE_RUN__GRACE", "1h")
    line = "trap 'echo INT' INT; trap 'echo TERM' TERM; echo up; while :; do sleep 0.1; done"
    process = hive.start("cluster", "run", "--", line)
    for expected in ("up\n", "INT\n", "TERM\n"):
        assert process.stdout.readline() == expected
        process.send_signal(signal.SIGINT)
    assert process.wait() == 137


def test_a_closed_pipe_ends_the_run_quietly(tmp_path):
    line = f"{HIVE} cluster run -- 'echo $$ >pid; exec yes' | head -n 1"
    result = subprocess.run(
        line, shell=True, capture_output=True, stdin=subprocess.DEVNULL, check=True
    )
    assert (result.stdout, result.stderr) == (b"y\n", b"")
    assert not is_alive((tmp_path / "pid").read_text())


@pytest.mark.parametrize("command", ["cluster run -- echo hi", "nodes"])
def test_unwritable_output_is_an_error_but_a_closed_stdout_is_not(command):
    needs.need(Path("/dev/full").exists(), "there is no /dev/full")
    full, closed = (
        subprocess.run(f"{HIVE} {command} <&- {to}", shell=True, capture_output=True, check=False)
        for to in (">/dev/full", ">&-")
    )
    assert (full.returncode, closed.returncode) == (1, 0)
    assert full.stderr.endswith(b"No space left on device.\n")


def test_sigterm_ends_a_client_whose_output_nobody_reads(hive, monkeypatch):
    monkeypatch.setenv("HIVE_RUN__GRACE", "100ms")
    process = hive.start("cluster", "run", "--", "yes")
    process.stdout.readline()
    process.terminate()
    assert process.wait(60) == 143


def test_a_missing_command_gets_a_hint(hive):
    assert "--setup 'conda activate" in hive("cluster", "run", "--", "pythno", status=127).stderr


@pytest.mark.parametrize("package", [core, cli])
def test_every_public_name_can_be_imported(package):
    assert all(getattr(package, name) is not None for name in package.__all__)
    assert not any(isinstance(getattr(package, name), type(sys)) for name in package.__all__)
