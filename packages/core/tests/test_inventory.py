import os
import subprocess
import sys
from pathlib import Path

import pytest

from hive.core import InputError, add_nodes, load_inventory, read_hosts, select
from hive.core.inventory.editor import check_removable, remove_nodes
from hive.core.inventory.loader import host_name
from hive_testing import needs

LAB = """# The lab.
[nodes."gpu[01-04]"]  # rack one
labels = ["a100"]

# Ask before using this one.
[nodes.big]
address = "127.0.0.1"
labels = ["a100", "fat"]

# Logins.
[ssh]
user = "ubuntu"
"""


@pytest.fixture
def lab(config):
    config.write_text(LAB)


def names():
    return [node.name for node in load_inventory()]


def test_this_machine_is_the_inventory_until_the_config_names_nodes():
    assert [(target.node.name, target.node.local) for target in select(None)] == [
        (host_name(), True)
    ]
    add_nodes({"gpu": {}})
    assert names() == ["gpu"]
    add_nodes({"local": {"labels": ["mine"]}})
    assert select("local") == select("@mine") == select(host_name())
    assert select("local")[0].node.local


@pytest.mark.parametrize(
    ("on", "exclude", "expected"),
    [
        ("all", None, "gpu01 gpu02 gpu03 gpu04 big"),
        (None, "gpu[02-04]", "gpu01 big"),
        ("big,gpu[02-03],gpu02", None, "gpu02 gpu03 big"),
        (["@fat", "gpu01"], None, "gpu01 big"),
        ("@a100", ["@fat", "gpu01"], "gpu02 gpu03 gpu04"),
        ("gpu01/[0,2-3],gpu01/2,big/0:1", None, "gpu01/0,2,3 big/0:1"),
        ("gpu[01-02]/1,gpu02", None, "gpu01/1 gpu02"),
        ("@fat/7", None, "big/7"),
    ],
)
def test_selectors_give_targets_in_inventory_order(lab, on, exclude, expected):
    targets = select(on, exclude=exclude)
    shown = [f"{t.node.name}/{','.join(t.devices or ())}".rstrip("/") for t in targets]
    assert shown == expected.split()


@pytest.mark.parametrize(
    ("on", "exclude", "error_text"),
    [
        ("gpu[03-06]", None, r"no node gpu\[05-06\]"),
        ("gpu1", None, "Did you mean 'gpu01'"),
        ("a100", None, "Did you mean '@a100'"),
        ("@a10", None, "Did you mean '@a100'"),
        ("all", "bgi", "no node bgi"),
        ("big", "all", "Nothing is left"),
        ("", None, "empty"),
        ("gpu01/x", None, "does not name devices"),
        ("rnu:1", None, "Did you mean 'run:'"),
        ("local", None, "no node local"),
    ],
)
def test_a_selector_that_matches_nothing_is_an_error(lab, on, exclude, error_text):
    with pytest.raises(InputError, match=error_text):
        select(on, exclude=exclude)


def test_selectors_probe_nodes_to_find_uuids_and_exclude_devices(sandbox, config):
    with pytest.raises(InputError, match="--on: local, @sandbox or all"):
        select(None)
    (rest,) = select("sandbox-1", exclude="sandbox-1/[0-2]")
    assert select(rest.devices[0]) == [rest]
    config.write_text('[nodes.sandbox-1]\nlabels = ["mine"]')
    (overridden,) = select("@mine")
    assert (overridden.node.port, overridden.node.source) == (rest.node.port, "cluster")


def test_nodes_are_added_as_ranges_and_keep_their_padding(hive, config):
    hive("nodes", "add", "gpu[01-08]", "a001,a2", "--label", "x", "--user", "me")
    assert names() == [*(f"gpu0{n}" for n in range(1, 9)), "a001", "a2"]
    hive("nodes", "add", "n[1-2]", "--address", "127.0.0.[8-9]")
    assert "2 were in the inventory already" in hive("nodes", "add", "gpu[07-09]").stdout
    assert "other settings" in hive("nodes", "add", "a2", "--port", "5", status=2).stderr
    listed = {node["name"]: node for node in hive.json("nodes")}
    assert listed["n2"]["address"] == "127.0.0.9"
    assert (listed["a2"]["labels"], listed["a2"]["user"], listed["a2"]["port"]) == (
        ["x"],
        "me",
        None,
    )


def test_one_node_of_a_range_can_be_changed(hive, lab):
    hive("config", "set", "nodes.gpu03.port", "2222")
    changed = {node.name: (node.port, node.labels) for node in load_inventory() if node.port}
    assert (changed, len(names())) == ({"gpu03": (2222, ("a100",))}, 5)


def test_a_range_is_one_table(config):
    add_nodes({f"gpu0{n}": {"port": 2} for n in range(1, 9)})
    assert config.read_text() == 'version = 1\n\n[nodes."gpu[01-08]"]\nport = 2\n'


@pytest.mark.parametrize("name", ["all", "a b;c", "me@host", "a[0-100000]", "../x"])
def test_a_wrong_name_is_not_added(hive, config, name):
    hive("nodes", "add", name, status=2)
    assert not config.exists()


def test_removing_keeps_the_rest_of_a_range_and_every_comment(hive, lab, config):
    hive("nodes", "remove", "gpu02", "big")
    assert names() == ["gpu01", "gpu03", "gpu04"]
    text = config.read_text()
    assert '[nodes."gpu[01,03-04]"]  # rack one\nlabels = ["a100"]' in text
    assert "# Logins.\n[ssh]" in text


@pytest.mark.parametrize(
    "text",
    [
        '[nodes]\n"a[1-3]" = { port = 2 }\n',
        "nodes.'a[1-3]'.port = 2\nnodes.'a[1-3]'.user = 'me'\n",
        "[nodes.a1]\nport = 2\n[ssh]\n[nodes.a2]\n[run]\n[nodes.a3]\nport = 2",
        "nodes = { a1 = { port = 2 }, a2 = {}, a3 = { port = 2 } }\n",
    ],
)
def test_nodes_are_edited_however_their_tables_are_written(config, text):
    config.write_text(text)
    remove_nodes([target.node for target in select("a2")])
    add_nodes({"b": {"port": 2}})
    assert {node.name: node.port for node in load_inventory()} == {"a1": 2, "a3": 2, "b": 2}


def test_the_systems_nodes_can_be_adjusted_but_not_removed(config):
    Path(os.environ["HIVE_SYSTEM_CONFIG"]).write_text(LAB)
    config.write_text('[nodes.gpu02]\nuser = "me"')
    node = load_inventory().get("gpu02")
    assert (node.user, node.labels) == ("me", ("a100",))
    with pytest.raises(InputError, match=r"system\.toml, which hive does not edit"):
        check_removable([node])


HOSTFILE = """# Two racks
gpu01 slots=4 max_slots = 8
me@gpu02:4   # MPICH
gpu01
n[1-2] port=2222
::1 slots=1
localhost slots=2
"""
TENSORHIVE = """[DEFAULT]
user = lab
[gpu01.lab]
port = 2222 ; moved
[gpu02]
  user = 50%
[proxy_tunneling]
enabled = yes
proxy_host = gate
proxy_user = me
"""
SSH_CONFIG = """Host *.lab !old.lab
  User nobody
Host gpu01 one
  HostName 127.0.0.2
  ProxyJump gate
Host gate
  Port 2222
  IdentityFile ~/.ssh/gate
Host github.com
  User git
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        (
            HOSTFILE,
            {
                "gpu01": {},
                "gpu02": {"user": "me"},
                "n1": {"port": 2222},
                "n2": {"port": 2222},
                "ip6---1": {"address": "::1"},
                "local": {},
            },
        ),
        (
            TENSORHIVE,
            {
                "gpu01.lab": {"user": "lab", "port": 2222, "jump": "me@gate:22"},
                "gpu02": {"user": "50%", "jump": "me@gate:22"},
            },
        ),
        (
            SSH_CONFIG,
            {
                "gpu01": {"address": "127.0.0.2", "jump": "gate"},
                "gate": {"port": 2222, "key": "~/.ssh/gate"},
            },
        ),
    ],
    ids=["hostfile", "tensorhive", "ssh"],
)
def test_other_tools_hosts_are_read_as_people_save_them(tmp_path, text, hosts, encoding):
    (tmp_path / "hosts").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_hosts(tmp_path / "hosts") == hosts


def test_a_real_tensorhive_file_is_imported_once(hive):
    path = needs.shared("data/tensorhive/hosts_config.ini")
    assert len(hive.json("nodes", "import", path, "--dry-run")) == 1
    (node,) = hive.json("nodes", "import", path, "--label", "old")
    assert [node[key] for key in ("name", "user", "port", "labels")] == [
        "127.0.0.1",
        "root",
        42222,
        ["old"],
    ]
    assert hive.json("nodes", "import", path) == []


def test_settings_are_not_copied_from_the_users_own_ssh_config(hive, config):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/config").write_text(SSH_CONFIG)
    assert "github.com, which is a Git host" in hive("nodes", "import").stderr
    assert [(node.name, node.address) for node in load_inventory()] == [
        ("gpu01", None),
        ("gate", None),
    ]


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ("gpu01\nour two machines\n", "line 2: 'two' is not KEY=VALUE"),
        ("gpu01\ngpu$2\n", "line 2: 'gpu\\$2' cannot be a node's name"),
        ("[a]\nuser = me\nport = high\n", r"\[a\]: 'port' cannot be 'high'"),
        ("[a]\nport = 1\n", "'user' is missing"),
        ("[a]\nuser=me\n[proxy_tunneling]\nenabled = on\n", "proxy_host"),
        ("# nothing\n", "names no hosts"),
    ],
)
def test_an_error_in_a_hosts_file_names_its_line(tmp_path, text, error_text):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(InputError, match=error_text):
        read_hosts(tmp_path / "hosts")


def test_a_script_that_sets_up_no_logging_still_shows_warnings():
    script = (
        "import logging, hive.core; hive.core.select('local');"
        "logging.getLogger('hive').warning('A node is left out.')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert result.stderr == b"A node is left out.\n"


"""The inventory, its selectors, and adding, importing and removing nodes."""
