"""A sweep's value stays text wherever its placeholder is, as judged by real shells."""

import random
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from hive.core import InputError
from hive.reserve.cli import session
from hive.reserve.domain import sweeps
from hive.reserve.domain.jobs import CommandSpec
from hive_testing.watcher import watcher

SHELLS = ["bash", "dash"]
CODE = "a[$(touch RAN)]"
SHELL_SPECIAL_VALUE = 'it\'s "$(touch RAN)"  `touch RAN`; * \\ }) #\nEOF\ntouch RAN'
PIECES = [*"'\"\\`$(){};&|*?#<>~! \t", "$(touch RAN)", "`touch RAN`", "\nEOF\n", "é", "{f}", "-n"]
TOKEN = "T0KEN"


def run_in_shell(shell, command):
    words = [shell, "-c", command] if isinstance(command, str) else command
    result = subprocess.run(words, capture_output=True, text=True, check=False, input="")
    assert not Path("RAN").exists(), command
    return result.stdout, result.stderr, result.returncode


def assert_stays_text(shell, line, value):
    """Check that the line prints the value wherever it would print a harmless word."""
    expected, stderr, _ = run_in_shell(shell, line.replace("{f}", TOKEN))
    assert (TOKEN in expected, stderr) == (True, ""), line
    filled = sweeps.fill_command(line, {"f": value})
    assert run_in_shell(shell, filled) == (expected.replace(TOKEN, value), "", 0), line


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    "line",
    [
        'printf %s "$(printf %s "{f}")"',
        "printf %s \"$(printf %s '{f}' {f})\"",
        'printf %s "`printf %s {f} \\"{f}\\"`"',
        'x=`printf %s "\\`printf %s {f}\\`"`; printf %s "$x"',
        "# it's a comment\nprintf %s {f} # and {f}'s\nprintf %s a#'{f}'",
        "cat <<EOF\n{f} '{f}' \"{f}\" $(printf %s {f})\nEOF\nprintf %s {f}",
        "cat <<'EOF'\n{f} $HOME `x` \\{f} \\\nEOF\nprintf %s {f}",
        "cat <<-A; cat <<\\B\n\tit's {f}\n\tA\n\"{f}\nB\nprintf %s {f}",
        'printf %s "$(case a in a) printf %s {f};; (b) :;; esac) {f}"',
        'printf %s "${none:-{f}}" ${none:-{f}} ${none:-"{f}"} ${none:-\'{f}\'}',
        'printf %s "$((1 << 2)) {f}" "$( (printf %s {f}) | cat)"',
        "f=other; show() { printf %s {f}; }; show",
        "sh -c 'printf %s \"$1\"' sh {f}",
        'eval "$(echo :)"; echo : | sh; export x={f}; printf %s "$x"',
    ],
)
def test_a_value_stays_text(shell, line):
    assert_stays_text(shell, line, SHELL_SPECIAL_VALUE)


@pytest.mark.parametrize(
    "line",
    [
        "printf %s $'\\t\\'{f}\\t' {f}",
        "cat <<<{f}; cat <(printf %s {f})",
        "a=({f} '{f}' # it's\n); printf %s \"${a[@]}\"",
        "[[ {f} == {f} && 1 -lt 2 ]] && ((1 << 2)) && printf %s {f}",
        'x=a; printf %s "${x/a/{f}}"; ((printf %s {f}) | cat)',
        "show() { printf %s {f}; }; export -f show; bash -c show",
    ],
)
def test_a_value_stays_text_in_the_syntax_of_bash(line):
    assert_stays_text("bash", line, SHELL_SPECIAL_VALUE + "&")


def random_text(rng, depth, quotes):
    """Return random text that is valid inside double quotes or a here-document."""
    parts = ["{f}", " ", "'", "#", ")", "\\$ ", "\\\\", quotes, "${none:-{f}}", "$((1+(2)))"]
    chosen = rng.choices(parts, k=3)
    if depth and rng.random() < 0.6:
        chosen.insert(rng.randrange(4), f"$( {random_command(rng, depth - 1)}\n)")
    return "".join(chosen)


def random_command(rng, depth):
    text, document = random_text(rng, depth, '\\"'), random_text(rng, depth, '"')
    word = "".join(rng.sample(["{f}", "'\"{f} #'", f'"{text}"', "\\'", "a#"], 3))
    simple, end = f"printf '<%s>' {word} {{f}}", f"END{depth}"
    escaped = simple.replace("\\", "\\\\").replace("`", "\\`").replace("$", "\\$")
    return rng.choice(
        [
            simple,
            f"# don't \"(\n{simple}",
            f"case a in b|a) {simple};; esac",
            f"( {simple} ) | cat",
            f"cat <<{end}\n{{f}}{document}\n{end}",
            f"cat <<'{end}'\n{{f}}'$x\\ \n{end}",
            *[f'x=`{escaped}`; printf %s "$x"'] * ("<<" not in simple),
        ]
    )


@pytest.mark.parametrize("shell", SHELLS)
def test_random_values_stay_text_in_random_lines(shell):
    rng = random.Random(12)
    for _ in range(100):
        line = f"{random_command(rng, 2)}\n{random_command(rng, 1)}"
        assert_stays_text(shell, line, "".join(rng.choices(PIECES, k=6)) + ".")


@pytest.mark.parametrize("start", ["sh -c", "env A=1 /bin/bash --norc -o pipefail -ec"])
def test_a_value_stays_text_in_a_script_that_is_given_as_a_word(start):
    words = (*shlex.split(start), 'printf "<%s>" {f} "$(printf %s "{f}")" "$1"', "sh", "{f}")
    assert run_in_shell(None, sweeps.fill_command(words, {"f": SHELL_SPECIAL_VALUE})) == (
        f"<{SHELL_SPECIAL_VALUE}>" * 3,
        "",
        0,
    )


EVALUATED_POSITIONS = [
    ("echo $(({f} + 1))", "8"),
    ("((x = {f})); echo $x", "7"),
    ("let x={f}; echo $x", "7"),
    ("declare -i x={f}; echo $x", "7"),
    ("[[ 1 && {f} -eq 7 ]] && echo yes", "yes"),
    ("a[{f}]=b; a=([{f}]=c); echo ${a[{f}]}", "c"),
    ("x=0123456789; echo ${x:{f}} $[{f}]", "789 7"),
    ("echo {6..{f}}", "6 7"),
    ("printf -v x{f} y; read z{f} <<<a; echo $x7", "y"),
    ("eval echo {f}", "7"),
    ("if true; then A=1 command eval 'echo {f}'; fi", "7"),
    ("trap 'echo {f}' EXIT", "7"),
    ('timeout 9 bash -ec "echo {f}"', "7"),
    ('"$BASH" -c "echo {f}"', "7"),
    (("echo", "sh", "-c", "{f}.log"), "sh -c 7.log"),
    ("echo echo {f} |\n sh", "7"),
    ("for x in {f}; do echo echo $x; done | bash -s", "7"),
    ("bash <<EOF\necho {f}\nEOF", "7"),
    ("cat <<'EOF' | sh\necho {f}\nEOF", "7"),
    ("source <(echo echo {f})", "7"),
    ("echo a >&{f}x; cat 7x", "a"),
    (("sh", "-c", "eval echo {f}"), "7"),
]


@pytest.mark.parametrize(("command", "expected"), EVALUATED_POSITIONS)
def test_where_text_is_evaluated_only_a_harmless_value_is_taken(command, expected):
    sweeps.check_placeholders(command, {"f": ("7",)})
    assert run_in_shell("bash", sweeps.fill_command(command, {"f": "7"})) == (
        f"{expected}\n",
        "",
        0,
    )
    with pytest.raises(InputError, match="might not stay text") as refusal:
        sweeps.check_placeholders(command, {"f": ("7", CODE)})
    assert CODE in refusal.value.message
    assert refusal.value.remedy


@pytest.mark.parametrize("words", ["bash -c {f}", "ssh host sh -c 'echo {f}'", "eval echo {f}"])
def test_words_that_would_run_a_value_are_refused(words):
    with pytest.raises(InputError, match="runs as shell code") as refusal:
        sweeps.check_placeholders(tuple(shlex.split(words)), {"f": ("touch RAN",)})
    assert '"$f"' in refusal.value.remedy


@pytest.mark.parametrize(
    "line",
    [
        'echo "\\{f}"',
        "cat <<{f}\na\n",
        "echo `cat <<'EOF'\n{f}\nEOF\n`",
        "{f}=1 env",
        "ls ~{f}/data",
        "echo \"${x:-'{f}'}\"",
        "$(" * 20_000 + "{f}",
    ],
    ids=lambda line: line[:20],
)
def test_a_position_that_no_variable_can_fill_is_refused(line):
    with pytest.raises(InputError, match="a value might not stay text"):
        sweeps.check_placeholders(line, {"f": ("a",)})


def test_a_stored_job_with_an_unsafe_value_is_shown_and_fails_without_running():
    line, values = "echo started; eval echo {f}", {"f": "$(touch RAN)"}
    assert sweeps.display_command(line, values) == "echo started; eval echo '$(touch RAN)'"
    stdout, stderr, status = run_in_shell("bash", sweeps.fill_command(line, values))
    assert (stdout, status) == ("", 125)
    assert "`eval` runs as shell code" in stderr


def test_a_command_is_displayed_with_its_values():
    values = {"lr": "1e-3", "f": "a b"}
    assert (
        sweeps.display_command("train --lr {lr} {f} ${lr}", values) == "train --lr 1e-3 'a b' ${lr}"
    )
    assert sweeps.display_command(("train", "{f}", "{other}"), values) == "train 'a b' '{other}'"


def test_any_text_can_be_filled_in_and_never_gets_a_value_as_text():
    rng = random.Random(12)
    pieces = [*PIECES, "{f}", "<<", "<<'", "$(", "((", "${", "=(", "case ", "[[ ", "\n", "sh ", "["]
    for _ in range(2000):
        line = "".join(rng.choices(pieces, k=rng.randrange(1, 12)))
        filled = sweeps.fill_command(line, {"f": TOKEN}).removeprefix(
            f"export HIVE_EACH_f={TOKEN}; "
        )
        assert TOKEN not in filled or filled.endswith("exit 125"), line


@pytest.mark.slow
def test_values_stay_text_in_new_jobs_and_in_stored_ones(hive, hive_home, reserve, client):
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.3s"\n')
    submit = "submit 1 --for 1h --each 'f=$(touch RAN)' --"
    assert "runs as shell code" in reserve(submit, "eval echo {f}", status=2).err
    reserve(submit, 'echo "$(basename "{f}")"')
    reserve(submit, "true")
    stored, work = client.jobs.job(2), CommandSpec(command="eval echo {f}", cwd=str(Path.cwd()))
    with session.opened()[0]._database.transaction(write=True) as tx:
        tx.jobs.redefine(stored.submission, replace(stored.definition, work=work))
    assert reserve.json("jobs")[1]["command"] == "eval echo '$(touch RAN)'"
    with watcher():
        assert hive("reserve", "logs", "-f", 1).stdout == "$(touch RAN)\n"
        assert "runs as shell code" in hive("reserve", "logs", "-f", 2, status=125).stdout
    assert not Path("RAN").exists()
