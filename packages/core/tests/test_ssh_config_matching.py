"""An SSH config gives each host the options that OpenSSH gives it."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hive.core import InputError, NodeError, block
from hive.core.ssh_config import evaluation, installed_ssh, local_machine, reader, syntax
from hive.core.ssh_config.evaluation import Login
from hive.core.ssh_config.reader import OpenSshConfig
from hive_testing import needs, ssh_configs
from hive_testing.ssh_configs import LOCAL_USER

pytestmark = pytest.mark.integration


@pytest.fixture
def write():
    (Path.home() / ".ssh").mkdir()

    def write(text, name="config"):
        (Path.home() / ".ssh" / name).write_text(text)
        return Path.home() / ".ssh" / name

    return write


def options(path, host="box", **login):
    return block(OpenSshConfig().options_for(Login(host, **login), [path]))


def test_random_configs_mean_what_they_mean_to_ssh(monkeypatch):
    needs.program("ssh")
    monkeypatch.setenv("HIVE_TEST_WORD", "word")
    reports, accepted = ssh_configs.differences(range(160))
    assert reports == []
    assert accepted > 450


def test_random_configs_canonicalize_names_as_ssh_does(tmp_path):
    for program in ("ssh", "unshare", "ip"):
        needs.program(program)
    isolated = ["unshare", "--map-root-user", "--mount", "--net"]
    needs.need(subprocess.run([*isolated, "true"]).returncode == 0, "no user namespaces")
    (tmp_path / "hosts").write_text(ssh_configs.HOSTS)
    (tmp_path / "nsswitch.conf").write_text("passwd: files\nhosts: files\n")
    setup = "ip link set lo up; mount --bind hosts /etc/hosts"
    script = f'{setup}; mount --bind nsswitch.conf /etc/nsswitch.conf; exec "$@"'
    # This namespace has no network, so names other than localhost may be looked up in it.
    variables = os.environ | {"PYTHONPATH": "", "HIVE_TEST_WORD": "word"}
    command = [*isolated, "sh", "-ec", script, "sh", sys.executable, "-P", ssh_configs.__file__]
    result = subprocess.check_output([*command, "60"], env=variables, text=True)
    *reports, summary = result.splitlines()
    assert reports == []
    assert int(summary.split()[-1]) > 130


@pytest.mark.parametrize(
    ("since", "text", "matches"),
    [
        ((9, 4), "Match localnetwork 127.0.0.0/8", True),
        ((9, 4), "Match host box localnetwork 224.0.0.0/4,ff00::/8", False),
        ((9, 4), "Match !localnetwork=224.0.0.0/4", True),
        ((9, 4), "Tag red\nTag blue\nMatch tagged r*,!blue", True),
        ((9, 4), "Match tagged red\nPort 1\nHost *\nTag red\nMatch tagged blue", False),
        ((9, 4), "Match final tagged red\nUser ann\nHost *\nTag red\nHost other", True),
        ((9, 4), "Match tagged red", False),
        ((10, 0), 'Match tagged ""', True),
        ((10, 0), "Match sessiontype exec command sh", True),
        ((10, 0), 'Match sessiontype shell,none command ""', False),
        ((10, 0), "Match version OpenSSH_*", True),
        ((10, 0), "Match version OpenSSH_5*", False),
    ],
)
def test_criteria_of_newer_releases_are_understood(write, since, text, matches):
    needs.program("ssh")
    path = write(f"{text}\nUser ann\n")
    assert (options(path).get("User") == "ann") == matches
    if not ssh_configs.ssh_is_before(*since):
        assert (ssh_configs.according_to_ssh(path, Login("box"))["User"] == "ann") == matches


def test_user_and_include_have_tokens_where_the_installed_ssh_expands_them(write, monkeypatch):
    needs.program("ssh")
    monkeypatch.setenv("WORD", "word")
    write("Port 7", "box-word")
    path = write("User %u-${WORD}\nInclude %h-${WORD}\n")
    from_hive, from_ssh = options(path), ssh_configs.according_to_ssh(path, Login("box"))
    assert (from_hive["User"], str(from_hive.get("Port", 22))) == (
        from_ssh["User"],
        from_ssh["Port"],
    )
    monkeypatch.setattr(installed_ssh, "_evaluated", lambda config: [])  # As without any ssh.
    assert (options(path)["User"], options(path)["Port"]) == (f"{LOCAL_USER}-word", 7)


def test_tokens_that_ssh_does_not_print_are_expanded_as_it_expands_them(write):
    path = write(
        "Host box\nHostName %h.Lab\nUser ann\nPort 2200\nHostKeyAlias pin\n"
        "IdentityFile /keys/%h-%n-%p-%r-%k-%u-%%-${HOME}\n"
        "ProxyCommand echo %h %n %p %r %k %% ${PORT:-22} >said\n"
    )
    command = [needs.program("ssh"), "-vF", path, "box", "true"]
    log = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stderr
    actual = options(path)
    assert f"identity file {actual['IdentityFile'][0]} type" in log
    assert f"Executing proxy command: exec {actual['ProxyCommand']}" in log


def test_an_include_in_the_systems_file_starts_at_its_folder(write, tmp_path, monkeypatch):
    system = tmp_path / "ssh_config"
    for module in (syntax, evaluation):
        monkeypatch.setattr(module, "SYSTEM_FILE", system)
    system.write_text("Include more\n")
    (tmp_path / "more").write_text("User system\nPort 2\n")
    write("User wrong\n", "more")
    paths = [write("Port 1\nHost other\n"), system]
    actual = block(OpenSshConfig().options_for(Login("box"), paths))
    assert (actual["User"], actual["Port"]) == ("system", 1)


@pytest.mark.parametrize(
    "line",
    [
        "Match host other from-the-future yes",
        "Match from-the-future yes host other",
        "Host other\nPort many\nUser 'unclosed\nHostnme x\nIdentityFile ${UNSET}",
        "UseKeychain yes",
        "IgnoreUnknown Us*\nUsername bob",
    ],
)
def test_options_that_do_not_affect_a_login_are_ignored(write, line):
    assert options(write(f"{line}\nHost box\nPort 7\n"))["Port"] == 7


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ("Match host box from-the-future yes", "line 1: 'from-the-future' is not a criterion"),
        ("Match host", "line 1: Match host has no value"),
        ("Match localnetwork office", "line 1: Match localnetwork is wrong"),
        ("Host 'box", "line 1: Host has a quote that is not closed"),
        ("\nHostnme gpu1", "line 2: 'Hostnme' is not an SSH option.\nDid you mean 'Hostname'"),
        ("Username ann", "Did you mean 'User'"),
        ("Prot 2222", "Did you mean 'Port'"),
        ("ProxyJmp gate", "Did you mean 'ProxyJump'"),
        ("User ann bob", "User cannot be 'ann bob'"),
        ("Port 70000", "Port cannot be '70000'"),
        ("StrictHostKeyChecking ys", "StrictHostKeyChecking cannot be 'ys'"),
        ("IdentityFile ${UNSET}/key", r"IdentityFile has \$\{UNSET\}, which is not set"),
        ("Hostname %x", "Hostname has %x"),
    ],
)
def test_a_mistake_that_could_mislead_a_login_is_named(write, text, error_text):
    with pytest.raises(InputError, match=error_text):
        options(write(text))


def test_no_option_that_ssh_knows_is_taken_for_a_misspelling(write):
    result = subprocess.check_output([needs.program("ssh"), "-TGF", "none", "box"], text=True)
    older = "Protocol UseKeychain UseRoaming Cipher RSAAuthentication PubkeyAcceptedKeyTypes"
    unset = "LocalCommand RemoteCommand LocalForward ControlPath SetEnv SendEnv PKCS11Provider"
    lines = [*result.splitlines(), *(f"{name} x" for name in f"{older} {unset}".split())]
    assert options(write("\n".join(lines)))["Hostname"] == "box"


@pytest.mark.parametrize("line", ["Match exec 'echo %r'", "ProxyCommand echo %r"])
def test_a_name_with_shell_syntax_is_not_expanded_into_a_command(write, line):
    with pytest.raises(InputError, match="a shell would interpret it"):
        options(write(line), given={"User": "a;touch ran"})
    assert not Path("ran").exists()


def test_commands_run_in_the_users_shell_unless_it_refuses_all(write, monkeypatch):
    path = write("Match exec '[[ %h == b* ]]'\nUser ann\nMatch exec true\nPort 7")
    monkeypatch.setenv("SHELL", needs.program("bash"))
    assert options(path)["User"] == "ann"
    monkeypatch.setenv("SHELL", "/usr/sbin/nologin")
    assert options(path)["Port"] == 7


def test_a_fan_out_starts_no_process_but_one_for_each_distinct_command(write, script):
    script("ssh", "echo ssh >>ran")
    path = write("Match final all\nMatch exec 'echo hook >>ran'\nHostName %h.lab\n")
    config = OpenSshConfig()

    async def fan_out():
        logins = (config.options_for(Login(f"n{number}"), [path]) for number in range(256))
        return await asyncio.gather(*logins)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_machine, "RESULT_CACHE_S", 3600)
        assert [item["Hostname"] for item in block(fan_out())] == [f"n{n}.lab" for n in range(256)]
    assert Path("ran").read_text() == "hook\n"


def test_a_command_that_hangs_holds_up_only_its_own_host(write, monkeypatch):
    monkeypatch.setattr(local_machine, "COMMAND_TIMEOUT_S", 0.5)
    path, config = write("Match host slow exec 'exec sleep 300'\nHost *\nPort 7\n"), OpenSshConfig()

    async def both():
        slow = asyncio.create_task(config.options_for(Login("slow"), [path]))
        await asyncio.sleep(0)
        assert (await config.options_for(Login("box"), [path]))["Port"] == 7
        assert not slow.done()
        await slow

    with pytest.raises(NodeError, match="Match exec did not end"):
        block(both())


def test_a_long_running_process_sees_an_edit_to_the_config(write, monkeypatch):
    monkeypatch.setattr(reader, "FILE_CACHE_S", 0)
    config = OpenSshConfig()
    for port in (1, 2):
        assert block(config.options_for(Login("box"), [write(f"Port {port}")]))["Port"] == port
