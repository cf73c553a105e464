"""Checks the conventions that all commands share: flags, help, errors and exit statuses."""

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
PARAMETERS = [(words, param) for words, command in COMMANDS.items() for param in command.params]
OPTIONS = [(words, param) for words, param in PARAMETERS if param.param_type_name == "option"]
TABLE = "a,b\n1,2\n3,5\n4,4\n"
TRACE = {"traceEvents": [{"ph": "X", "name": "mm", "pid": 0, "tid": 1, "ts": 0, "dur": 9}]}


@pytest.fixture
def run_to_exit(monkeypatch, capsys):
    """Call a function that raises SystemExit, and return the status, stdout and stderr."""

    def call(function, *arguments, **options):
        monkeypatch.setattr(logging.getLogger("hive"), "handlers", [])
        with pytest.raises(SystemExit) as exit_info:
            function(*arguments, **options)
        if session.opened.cache_info().currsize:
            session.opened()[0].close()
        session.opened.cache_clear()
        return exit_info.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def run_line(run_to_exit, monkeypatch):
    """Run a whole `hive` command line in this process, in a folder with a table and a trace."""
    Path("data.csv").write_text(TABLE)
    Path("trace.json").write_text(json.dumps(TRACE))

    def run(line, *words):
        monkeypatch.setattr(sys, "argv", ["hive", *shlex.split(line), *words])
        return run_to_exit(main)

    return run


@pytest.fixture
def run_command(run_to_exit):
    """Run one command of the loaded tree, which is much quicker than building its group again."""

    def run(words, *arguments):
        def work():
            return COMMANDS[words].main(arguments, prog_name=words, standalone_mode=False)

        return run_to_exit(cli.exit_after, work, as_json="--json" in arguments)

    return run


def test_every_flag_and_argument_is_explained_and_names_its_value():
    assert [(words, param.name) for words, param in PARAMETERS if not param.help] == []
    with_value = [
        (words, param) for words, param in PARAMETERS if not getattr(param, "is_flag", False)
    ]
    assert [(words, param.name) for words, param in with_value if not param.metavar] == []


def test_a_flag_has_one_short_form_and_one_kind_of_value():
    spellings, values = defaultdict(set), defaultdict(set)
    for _, option in OPTIONS:
        for flag in (*option.opts, *option.secondary_opts):
            spellings[flag].add(frozenset(option.opts))
        # Commands may offer different choices for the same flag.
        if "|" not in (option.metavar or ""):
            values[max(option.opts, key=len)].add(option.metavar)
    assert [flag for flag, variants in spellings.items() if len(variants) > 1] == []
    assert {flag: variants for flag, variants in values.items() if len(variants) > 1} == {
        "--on": {"SELECTOR", "NODE"},
        "--output": {"FILE", "DIR"},
    }


def test_only_commands_without_a_report_lack_json():
    has_json = {words for words, option in OPTIONS if "--json" in option.opts}
    assert set(LEAVES) - has_json == {
        "hive cluster ssh",
        "hive reserve shell",
        "hive reserve serve",
        "hive reserve export",
    }


def test_every_help_fits_a_terminal_and_its_example_can_be_pasted(run_command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for words, command in COMMANDS.items():
        status, text, _ = run_command(words, "--help")
        assert (words, status, [line for line in text.splitlines() if line[80:]]) == (words, 0, [])
        assert not re.search("<(str|int|list|path)", text), text
        shown = text.partition("Example:")[2].partition("\n\n")[0].replace("\\\n", "")
        assert shlex.split(shown) == shlex.split(command.help.partition("Example:")[2]) != []


def test_bad_usage_is_two_lines_and_status_2_and_json_in_every_command(run_command):
    for words in LEAVES:
        status, out, err = run_command(words, "--json", "--help=1")
        assert (words, status, len(err.splitlines())) == (words, 2, 2)
        assert json.loads(out) == {"error": {"code": "bad-input", "message": err[7:-1]}}


def test_an_empty_path_is_refused_and_never_means_this_folder(run_command):
    paths = [
        (w, param) for w, param in PARAMETERS if re.search("FILE|DIR|PATH", param.metavar or "")
    ]
    assert len(paths) > 25
    for words, param in paths:
        if param.param_type_name == "option":
            arguments = [param.opts[0], ""]
        else:
            arguments = [*["1"] * COMMANDS[words].params.index(param), ""]
        status, _, err = run_command(words, *arguments)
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
def test_an_unknown_command_gets_the_same_error_at_every_level(run_line, line, remedy):
    status, _, err = run_line(line)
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


def test_a_value_that_is_not_a_number_is_refused_in_plain_words(run_line):
    status, _, err = run_line("cluster run --fanout many -- true")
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
def test_an_unusable_path_is_bad_input(run_line, line):
    Path("empty").mkdir()
    Path("loop").symlink_to("loop")
    bad_paths = ["empty", "x" * 5000, "data.csv/x", "loop/x"]
    for path in bad_paths if "-o" in line else [*bad_paths, "~no-such-user/x", "caf\udce9\x1b[2J"]:
        status, _, err = run_line(line, path)
        assert (path, status) == (path, 2), err
        assert re.fullmatch(r"(.*\.\.\.\n)?Error: [^\x1b\n]+\n(.+\n)?", err), err


def test_an_output_never_replaces_a_folder_or_a_pipe(run_line):
    assert run_line("profile report trace.json --html .")[0] == 2
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert run_line("profile report trace.json --perfetto pipe")[0] == 0
        assert json.load(pipe)["traceEvents"]
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("line", ["--json config path", "config --json path", "--json nodes"])
def test_json_may_come_before_the_command(run_line, line):
    status, out, _ = run_line(line)
    assert (status, bool(json.loads(out))) == (0, True)


@pytest.mark.parametrize("line", ["nodes --probe add x", "reserve -w x list"])
def test_a_groups_own_flags_are_not_dropped_before_a_command(run_line, line):
    status, _, err = run_line(line)
    assert (status, "Options go after" in err) == (2, True)


@pytest.fixture
def redirect(monkeypatch):
    """Redirect "stdout" or "stderr" to a file descriptor."""
    with suppress(OSError), ExitStack() as files:

        def redirect_stream(name, descriptor):
            for stream in ("stdout", "stderr"):  # Typer replaces both at a closed pipe.
                monkeypatch.setattr(sys, stream, getattr(sys, stream))
            monkeypatch.setattr(sys, name, files.enter_context(os.fdopen(descriptor, "w")))

        yield redirect_stream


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
def test_a_closed_pipe_ends_a_command_quietly_as_sigpipe_would(run_line, redirect, line):
    reader, writer = os.pipe()
    os.close(reader)
    redirect("stdout", writer)
    status, _, err = run_line(line)
    assert (status, "Error" in err) == (128 + signal.SIGPIPE, False)


@pytest.mark.parametrize("line", REPORTS)
def test_a_command_fails_if_stdout_is_on_a_full_disk(run_line, redirect, line):
    redirect("stdout", full_disk())
    status, _, err = run_line(line)
    assert (status, err.splitlines()[-1]) == (1, "Error: No space left on device.")


def test_a_full_disk_on_stderr_does_not_change_the_exit_status(run_line, redirect):
    redirect("stderr", full_disk())
    assert run_line("nodes add n1")[:2] == (0, "Added n1.\n")
    assert run_line("nodes -w n2")[0] == 2


def test_a_deleted_working_folder_is_reported(run_line, tmp_path):
    (tmp_path / "gone").mkdir()
    os.chdir("gone")
    (tmp_path / "gone").rmdir()
    assert "working folder no longer exists" in run_line("cluster init")[2]


def test_a_home_that_cannot_be_written_stops_a_run_but_not_a_fit(hive, monkeypatch):
    # A file in place of the folder stops root as well.
    Path("home").touch()
    Path("data.csv").write_text(TABLE)
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    for name in ("HIVE_HOME", "CUPY_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    assert "Cannot write in" in hive("cluster", "run", "--", "true", status=125).stderr
    assert hive.json("ml", "fit", "standard-scaler", "data.csv", "-o", "m.npz")["rows"] == 3
