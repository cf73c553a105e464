"""What is the same in every command of every package: flags, help, errors and endings."""

import json
import logging
import os
import re
import shlex
import signal
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from hive.core import cli
from hive.core.cli.main import main
from hive.reserve.cli import session
from hive_testing import needs, reference
from hive_testing.terminal import Terminal

COMMANDS = dict(reference.commands())
LEAVES = {words: c for words, c in COMMANDS.items() if not hasattr(c, "commands")}
PARAMETERS = [(words, each) for words, command in COMMANDS.items() for each in command.params]
OPTIONS = [(words, each) for words, each in PARAMETERS if each.param_type_name == "option"]
TABLE = "a,b\n1,2\n3,5\n4,4\n"
TRACE = {"traceEvents": [{"ph": "X", "name": "mm", "pid": 0, "tid": 1, "ts": 0, "dur": 9}]}


@pytest.fixture
def ending(monkeypatch, capsys):
    """Calls what ends the process, here. Gives the status, stdout and stderr."""

    def call(function, *arguments, **options):
        monkeypatch.setattr(logging.getLogger("hive"), "handlers", [])
        with pytest.raises(SystemExit) as ended:
            function(*arguments, **options)
        if session.opened.cache_info().currsize:
            session.opened()[0].close()
        session.opened.cache_clear()
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def typed(ending, monkeypatch):
    """A whole `hive` line, in a folder with a table and a trace."""
    Path("data.csv").write_text(TABLE)
    Path("trace.json").write_text(json.dumps(TRACE))

    def run(line, *words):
        monkeypatch.setattr(sys, "argv", ["hive", *shlex.split(line), *words])
        return ending(main)

    return run


@pytest.fixture
def invoked(ending):
    """One command of the tree, which is much quicker than building its group anew."""

    def run(words, *arguments):
        def work():
            return COMMANDS[words].main(arguments, prog_name=words, standalone_mode=False)

        return ending(cli.exit_after, work, as_json="--json" in arguments)

    return run


def test_every_flag_and_argument_is_explained_and_names_its_value():
    assert [(words, each.name) for words, each in PARAMETERS if not each.help] == []
    valued = [(words, each) for words, each in PARAMETERS if not getattr(each, "is_flag", False)]
    assert [(words, each.name) for words, each in valued if not each.metavar] == []


def test_a_flag_has_one_short_form_and_one_kind_of_value():
    spellings, values = defaultdict(set), defaultdict(set)
    for _, option in OPTIONS:
        for flag in (*option.opts, *option.secondary_opts):
            spellings[flag].add(frozenset(option.opts))
        # A list of choices is each command's own.
        if "|" not in (option.metavar or ""):
            values[max(option.opts, key=len)].add(option.metavar)
    assert [flag for flag, found in spellings.items() if len(found) > 1] == []
    assert {flag: found for flag, found in values.items() if len(found) > 1} == {
        "--on": {"SELECTOR", "NODE"},
        "--output": {"FILE", "DIR"},
    }


def test_only_what_reports_nothing_lacks_json():
    has_json = {words for words, option in OPTIONS if "--json" in option.opts}
    assert set(LEAVES) - has_json == {
        "hive cluster ssh",
        "hive reserve shell",
        "hive reserve serve",
        "hive reserve export",
    }


def test_every_help_fits_a_terminal_and_its_example_can_be_pasted(invoked, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for words, command in COMMANDS.items():
        status, text, _ = invoked(words, "--help")
        assert (words, status, [line for line in text.splitlines() if line[80:]]) == (words, 0, [])
        assert not re.search("<(str|int|list|path)", text), text
        shown = text.partition("Example:")[2].partition("\n\n")[0].replace("\\\n", "")
        assert shlex.split(shown) == shlex.split(command.help.partition("Example:")[2]) != []


def test_bad_usage_is_two_lines_and_status_2_and_json_in_every_command(invoked):
    for words in LEAVES:
        status, out, err = invoked(words, "--json", "--help=1")
        assert (words, status, len(err.splitlines())) == (words, 2, 2)
        assert json.loads(out) == {"error": {"code": "bad-input", "message": err[7:-1]}}


def test_an_empty_path_is_refused_and_never_means_this_folder(invoked):
    paths = [(w, each) for w, each in PARAMETERS if re.search("FILE|DIR|PATH", each.metavar or "")]
    assert len(paths) > 25
    for words, each in paths:
        if each.param_type_name == "option":
            arguments = [each.opts[0], ""]
        else:
            arguments = [*["1"] * COMMANDS[words].params.index(each), ""]
        status, _, err = invoked(words, *arguments)
        assert (words, status, "is empty" in err) == (words, 2, True)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("reserve ls", "Did you mean 'list'?"),
        ("cluster list", "Did you mean 'ls'?"),
        ("reserve users rm", "Did you mean 'remove'?"),
        ("ml zzz", "See `hive ml --help`."),
        ("zzz", "See `hive --help`."),
    ],
)
def test_a_wrong_command_is_answered_alike_at_every_level(typed, line, remedy):
    status, _, err = typed(line)
    assert (status, err.splitlines()[1:]) == (2, [remedy])
    assert err.splitlines()[0].endswith(f" has no command '{line.split()[-1]}'.")


@pytest.mark.parametrize(
    ("keys", "status"), [("what\nYes\n", 0), ("\n", 1), ("\x03", 130), ("\x04", 130)]
)
def test_a_question_takes_yes_no_and_ctrl_c(keys, status):
    script = "from hive.core import cli; cli.exit_after(lambda: cli.confirm('Go?', yes=False))"
    with Terminal([sys.executable, "-c", script]) as terminal:
        terminal.expect("Go? [y/N]")
        terminal.type(keys)
        assert terminal.wait() == status


def test_a_number_that_is_none_is_called_so(typed):
    status, _, err = typed("cluster run --fanout many -- true")
    assert status == 2
    assert err.startswith("Error: Invalid value for '--fanout': it should be a whole number.\n")


@pytest.mark.parametrize(
    "line",
    [
        "nodes import",
        "cluster up --dry-run",
        "reserve import tensorhive",
        "ml fit kmeans data.csv -o",
        "profile report",
    ],
)
def test_a_path_that_cannot_be_is_bad_input(typed, line):
    Path("empty").mkdir()
    Path("loop").symlink_to("loop")
    odd = ["empty", "x" * 5000, "data.csv/x", "loop/x"]
    for path in odd if "-o" in line else [*odd, "~no-such-user/x", "caf\udce9\x1b[2J"]:
        status, _, err = typed(line, path)
        assert (path, status) == (path, 2), err
        assert re.fullmatch(r"(.*\.\.\.\n)?Error: [^\x1b\n]+\n(.+\n)?", err), err


def test_an_output_never_replaces_a_folder_or_a_pipe(typed):
    assert typed("profile report trace.json --html .")[0] == 2
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert typed("profile report trace.json --perfetto pipe")[0] == 0
        assert json.load(pipe)["traceEvents"]
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("line", ["--json config path", "config --json path", "--json nodes"])
def test_json_may_come_before_the_command(typed, line):
    status, out, _ = typed(line)
    assert (status, bool(json.loads(out))) == (0, True)


@pytest.mark.parametrize("line", ["nodes --probe add x", "reserve -w x list"])
def test_a_groups_own_flags_are_not_dropped_before_a_command(typed, line):
    status, _, err = typed(line)
    assert (status, "Options go after" in err) == (2, True)


@pytest.fixture
def redirect(monkeypatch):
    """Points "stdout" or "stderr" at a descriptor."""
    with suppress(OSError), ExitStack() as files:

        def point(name, descriptor):
            for each in ("stdout", "stderr"):  # Typer replaces both at a closed pipe.
                monkeypatch.setattr(sys, each, getattr(sys, each))
            monkeypatch.setattr(sys, name, files.enter_context(os.fdopen(descriptor, "w")))

        yield point


def full_disk():
    needs.need(Path("/dev/full").exists(), "there is no /dev/full")
    return os.open("/dev/full", os.O_WRONLY)


REPORTS = [
    "--help",
    "nodes",
    "cluster up --dry-run --json",
    "reserve export --format csv",
    "profile report trace.json",
]


@pytest.mark.parametrize("line", REPORTS)
def test_a_closed_pipe_ends_a_command_quietly_as_sigpipe_would(typed, redirect, line):
    reader, writer = os.pipe()
    os.close(reader)
    redirect("stdout", writer)
    status, _, err = typed(line)
    assert (status, "Error" in err) == (128 + signal.SIGPIPE, False)


@pytest.mark.parametrize("line", REPORTS)
def test_a_result_that_a_full_disk_loses_is_a_failure(typed, redirect, line):
    redirect("stdout", full_disk())
    status, _, err = typed(line)
    assert (status, err.splitlines()[-1]) == (1, "Error: No space left on device.")


def test_a_hint_that_is_lost_changes_no_status(typed, redirect):
    redirect("stderr", full_disk())
    assert typed("nodes add n1")[:2] == (0, "Added n1.\n")
    assert typed("nodes -w n2")[0] == 2


def test_a_working_folder_that_is_gone_is_named(typed, tmp_path):
    (tmp_path / "gone").mkdir()
    os.chdir("gone")
    (tmp_path / "gone").rmdir()
    assert "working folder no longer exists" in typed("cluster init")[2]


def test_a_home_that_cannot_be_written_stops_a_run_but_not_a_fit(hive, monkeypatch):
    # A file in place of the folder stops root as well.
    Path("home").touch()
    Path("data.csv").write_text(TABLE)
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    for name in ("HIVE_HOME", "CUPY_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    assert "Cannot write in" in hive("cluster", "run", "--", "true", status=125).stderr
    assert hive.json("ml", "fit", "standard-scaler", "data.csv", "-o", "m.npz")["rows"] == 3
