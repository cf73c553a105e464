import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pytest

from hive.core import HiveError, InputError, Settings, load_inventory, load_settings, validate
from hive.core.config.editor import edit_config
from hive.core.config.sections import RunSettings, SshSettings


@pytest.fixture
def system():
    return Path(os.environ["HIVE_SYSTEM_CONFIG"])


def ssh():
    return load_settings("ssh", SshSettings)


def test_each_layer_overrides_the_one_before_key_by_key(system, config, monkeypatch):
    system.write_text('[ssh]\nuser = "lab"\nport = 1\nkey = "k"\n[run.env]\nA = "a"')
    config.write_text('[ssh]\nuser = "me"\nport = 2\n')
    monkeypatch.setenv("HIVE_SSH__PORT", "3")
    monkeypatch.setenv("HIVE_RUN__ENV__MixedCase", "b")
    assert (ssh().key, ssh().user, ssh().port) == ("k", "me", 3)
    assert load_settings("run", RunSettings).env == {"A": "a", "MixedCase": "b"}


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ('[ssh]\nusr = "x"', "unknown key 'ssh.usr'.\nDid you mean 'user'?"),
        ("[ssh]\nzzz = 1", "The valid keys are user, port,"),
        ('[shh]\nuser = "x"', "unknown section 'shh'.\nDid you mean 'ssh'?"),
        ('user = "x"', "Did you mean 'ssh.user'?"),
        ("[ssh]\nport = 70000", "'ssh.port' cannot be 70000: it should be less than or equal to"),
        ("[ssh]\nport = true", "it should be a number"),
        ('[ssh]\nsystem_jump = "ture"', "Did you mean 'true'?"),
        ('[ssh]\nuser = "-oProxyCommand=x"', "it should be one word"),
        ("[ssh]\nconnect_timeout = 5", "a duration such as 30s"),
        ("ssh = 1", "'ssh' cannot be 1: it should be a table"),
        ('[nodes."a[1-2]"]\nlabel = "x"', "'nodes.\"a[1-2]\".label'.\nDid you mean 'labels'?"),
        ('[nodes.a]\nlabels = ["x y"]', "'nodes.a.labels' cannot be 'x y'"),
        ('[nodes.a]\naddress = "me@host"', "`user` and `port` are other keys"),
        ("[nodes.big.lab]", 'needs quotes: [nodes."big.lab"]'),
        ("[nodes.gpu[1-2]]", "Put a range in quotes"),
        ('nodes = ["a"]', "should hold a table for each node"),
        ('[nodes."a[1-3]"]\n[nodes.a2]', "a2 is in both 'a[1-3]' and 'a2'"),
        ('[nodes."a[1-999999]"]', "limit of 100,000"),
        ("[ssh]\nuser = \u201cme\u201d", "straight quotes"),
        ("[ssh]\nuser = me", "line 2"),
        ("version = 2", "Upgrade hive"),
        ('version = "1"', "Write version = 1"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(config, text, error_text):
    config.write_text(text)
    with pytest.raises(InputError) as error:
        load_inventory(), ssh()
    assert str(error.value).startswith(f"{config}: ")
    assert error_text in str(error.value)


def test_a_mistake_is_blamed_on_the_layer_that_holds_it(system, config, monkeypatch):
    system.write_text('[ssh]\nport = "x"')
    config.write_text('[ssh]\nuser = "me"')
    with pytest.raises(InputError, match=f"^{system}: 'ssh.port'"):
        ssh()
    monkeypatch.setenv("HIVE_SSH__PORT", "y")
    with pytest.raises(InputError, match=r"^\$HIVE_SSH__PORT: 'ssh.port' cannot be 'y'"):
        ssh()


def test_a_wrong_choice_in_a_nested_table_gets_the_nearest_one():
    class Disk(Settings):
        kind: Literal["ssd", "spinning"]

    class Spec(Settings):
        disk: Disk | None = None

    with pytest.raises(InputError, match=r"spec: 'disk.kind' .*\nDid you mean 'spinning'"):
        validate(Spec, {"disk": {"kind": "spining"}}, source="spec")
    with pytest.raises(InputError, match=r"unknown key 'disk.knid'.\nDid you mean 'kind'"):
        validate(Spec, {"disk": {"knid": "ssd"}}, source="spec")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(config, encoding, newline):
    config.write_bytes(f'# Zoë{newline}[ssh]{newline}key = "clé"{newline}'.encode(encoding))
    assert ssh().key == "clé"


def test_an_oversized_or_binary_file_is_refused(config):
    config.write_bytes(b"\x89PNG\0\0")
    with pytest.raises(InputError, match="not a text file"):
        ssh()
    os.truncate(config, 10**10)
    with pytest.raises(InputError, match="limit of 16 MiB"):
        ssh()


def test_an_edit_keeps_comments_line_endings_bom_mode_and_link(hive, config, tmp_path):
    before = '\ufeff# ours\r\n[ssh]\r\nuser = "a"  # why\r\nport = 2\r\n\r\n# next\r\n[run]\r\n'
    real = tmp_path / "dotfiles.toml"
    real.write_bytes(before.encode())
    real.chmod(0o640)
    config.symlink_to(real)
    hive("config", "set", "ssh.user", "1000")
    hive("config", "unset", "ssh.port")
    assert real.read_bytes().decode() == before.replace('"a"', '"1000"').replace("port = 2\r\n", "")
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("key", "typed", "stored"),
    [
        ("ssh.port", "2222", 2222),
        ("run.env.START", "2024-01-01", "2024-01-01"),
        ("run.env.VERSION", "1.10", "1.10"),
        (
            "run.setup",
            "[ -d .venv ] && . .venv/bin/activate",
            "[ -d .venv ] && . .venv/bin/activate",
        ),
        ("nodes.gpu[1-2].labels", '["a", "b"]', ["a", "b"]),
        ("nodes.big.lab.shared_login", "true", True),
    ],
)
def test_a_value_is_stored_with_the_type_of_its_key(hive, key, typed, stored):
    hive("config", "set", key, typed)
    assert hive.json("config", "get", key) == stored


def test_a_wrong_edit_changes_nothing_and_a_wrong_key_can_be_removed(hive, config):
    config.write_text("[ssh]\nprot = 1\n")
    assert "Did you mean 'port'" in hive("config", "set", "ssh.user", "me", status=2).stderr
    assert config.read_text() == "[ssh]\nprot = 1\n"
    hive("config", "unset", "ssh.prot")
    assert hive("config", "get", "run.grace").stdout == "10s\n"


def test_a_failed_write_leaves_the_file_intact(config, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    config.write_text("# mine\n")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(HiveError, match="No space left"), edit_config(lambda _: None) as draft:
        draft.set({("ssh", "user"): "me"})
    assert [path.read_text() for path in config.parent.iterdir() if path.is_file()] == ["# mine\n"]


def test_concurrent_edits_are_all_saved():
    def add(number):
        with edit_config(lambda _: None) as draft:
            draft.set({("nodes", f"n{number}"): {}})

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(16)))
    assert len(load_inventory()) == 16


def test_the_listing_gives_sources_and_hides_passwords(hive, system, monkeypatch):
    system.write_text('[run.env]\nDB = "postgresql://me:s3cr@t@db/x?password=y"\nHF_TOKEN = "z"')
    monkeypatch.setenv("HIVE_SSH__USER", "me")
    assert hive.json("config") == [
        {
            "key": "run.env.DB",
            "value": "postgresql://me:***@db/x?password=***",
            "source": str(system),
        },
        {"key": "run.env.HF_TOKEN", "value": "***", "source": str(system)},
        {"key": "ssh.user", "value": "me", "source": "$HIVE_SSH__USER"},
    ]


def test_the_listing_hides_a_webhooks_address(hive, system):
    system.write_text('[reserve.webhooks.chat]\nurl = "https://chat.example/hooks/T0/s3cret"')
    assert [row["value"] for row in hive.json("config")] == ["***"]


def test_another_file_can_take_the_place_of_the_users(hive, config, tmp_path):
    config.write_text("[nodes.mine]")
    assert "Cannot read" in hive("--config", "other.toml", "nodes", status=2).stderr
    (tmp_path / "other.toml").write_text("[nodes.other]")
    assert [node["name"] for node in hive.json("--config", "other.toml", "nodes")] == ["other"]


"""Reading, validating and editing the layered config."""
