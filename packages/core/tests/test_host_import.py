"""`hive nodes import` keeps every setting of a host, or names the ones that it cannot keep."""

import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive.core import InputError, load_inventory, read_hosts


@pytest.fixture
def read(tmp_path):
    def read(text, kind=None):
        (tmp_path / "hosts").write_text(text)
        return read_hosts(tmp_path / "hosts", kind)

    return read


@pytest.fixture
def own_config():
    (Path.home() / ".ssh").mkdir()
    return Path.home() / ".ssh/config"


@pytest.mark.parametrize(
    ("text", "kind", "hosts"),
    [
        (
            "ann@a:2222\nb:22\nc",
            None,
            {"a": {"user": "ann", "port": 2222}, "b": {"port": 22}, "c": {}},
        ),
        ("a:2222 ann", None, {"a": {"user": "ann", "port": 2222}}),
        ("a ann\nb:4", "pssh", {"a": {"user": "ann"}, "b": {"port": 4}}),
        ("a:2048 binding=rr\nb:30", "mpich", {"a": {}, "b": {}}),
        (
            "a:8 user=ann ifhn=a-ib\nb:128",
            None,
            {"a": {"user": "ann", "peer_address": "a-ib"}, "b": {}},
        ),
        (
            "a:64\nb:32 user=ann\nann@c:8",
            None,
            {"a": {}, "b": {"user": "ann"}, "c": {"user": "ann"}},
        ),
        ("a:80 port=2222\nb:30 ifhn=ib", None, {"a": {"port": 2222}, "b": {"peer_address": "ib"}}),
        ("ann@a:80\nb:8", "pssh", {"a": {"user": "ann", "port": 80}, "b": {"port": 8}}),
        ("ssh://ann@a:80", None, {"a": {"user": "ann", "port": 80}}),
        ("ann@lab.test@a:2222", None, {"a": {"user": "ann@lab.test", "port": 2222}}),
        ("ann@[::1]:24", None, {"ip6---1": {"address": "::1", "user": "ann", "port": 24}}),
        ("n[1-2]:2222", None, {"n1": {"port": 2222}, "n2": {"port": 2222}}),
        ("localhost:2222", None, {"localhost": {"port": 2222}}),
        ("a\na\nann@a slots=2", None, {"a": {"user": "ann"}}),
        (
            "gw\nann@gw:2201\nbob@gw:2202",
            None,
            {
                "gw": {},
                "gw-2201": {"address": "gw", "user": "ann", "port": 2201},
                "gw-2202": {"address": "gw", "user": "bob", "port": 2202},
            },
        ),
    ],
)
def test_every_part_of_a_hostfiles_line_is_kept(read, text, kind, hosts):
    assert read(text, kind) == hosts


LOGINS = st.tuples(
    st.sampled_from([None, "ann", "b.b"]),
    st.sampled_from(["a", "b.lab", "127.0.0.2", "::1"]),
    st.sampled_from([None, 22, 1024, 2222, 65535]),
)


@given(st.lists(LOGINS, min_size=1, unique_by=lambda login: (login[1], login[2] or 22)))
def test_any_list_of_logins_is_imported_without_loss(tmp_path_factory, logins):
    def line(user, host, port):
        host = f"[{host}]" if ":" in host and port else host
        return f"{user}@" * bool(user) + host + f":{port}" * bool(port)

    path = tmp_path_factory.getbasetemp() / "logins"
    path.write_text("\n".join(line(*login) for login in logins))
    nodes = read_hosts(path).items()
    assert {(n.get("user"), n.get("address", name), n.get("port")) for name, n in nodes} == {
        *logins
    }


@pytest.mark.parametrize("kind", [None, "hostfile"])
@pytest.mark.parametrize(
    "text",
    ["ann@a:80", "a:80", "a:800", "a:1000", "ann@a:64", "a:64 slots=4", "a:8\nb:80", "a:8\nb:2200"],
)
def test_a_number_that_may_be_a_port_is_never_dropped(read, text, kind):
    with pytest.raises(InputError, match=r"(?s)could be a port.*--format pssh.*--format mpich"):
        read(text, kind)


def test_numbers_that_are_read_as_slots_are_pointed_out(read, caplog):
    assert read("a:4") == {"a": {}}
    assert "read as slots. For ports, add `--format pssh`" in caplog.text


PROXY = "[a]\nuser = ann\n[proxy_tunneling]\n"


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_quotes_change_no_value_of_tensorhives_file(read, quote):
    values = {"enabled": "Yes", "proxy_host": "::1", "proxy_user": "bob", "proxy_port": "2022"}
    text = PROXY + "".join(f"{key} = {quote}{value}{quote}\n" for key, value in values.items())
    assert read(text) == {"a": {"user": "ann", "jump": "bob@[::1]:2022"}}


def test_a_key_that_tensorhive_ignores_is_named_without_its_value(read, caplog):
    assert read("[a]\nuser = ann\nprot = 2222\npassword = secret\n") == {"a": {"user": "ann"}}
    assert "'prot' is not imported" in caplog.text
    assert "Did you mean 'port'?" in caplog.text
    assert "'password'" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("text", "error_text"),
    [
        ("a:222", "line 1: 222 in 'a:222' could be a port or a number of slots"),
        ("a:2222\nb:4", "line 2: 4 in 'b:4' could be a port"),
        ("a:99999", "line 1: 'port' cannot be 99999"),
        ("a ansible_host=127.0.0.2", "line 1: unknown key 'ansible_host'"),
        ("a prot=2222", "unknown key 'prot'.\nDid you mean 'port'"),
        ("a username=-x", "line 1: 'username' cannot be '-x'"),
        ("a port=", "line 1: 'port' cannot be ''"),
        ("ann@a user=bob", "line 1: 'user' is both ann and bob"),
        ("a:2222 port=2200", "line 1: 'port' is both 2222 and 2200"),
        ("ann@a\nbob@a", "line 2: a has the 'user' bob here, and ann further up"),
        ("ann@a,bob@b", r"line 1: the first word is not \[USER@\]HOST"),
        ("ann:secret@a", r"line 1: the first word is not \[USER@\]HOST"),
        ("a:2222\na\na-2222", "a-2222 is both a host and port 2222 of a"),
        (PROXY + "enabled = maybe", r"\[proxy_tunneling\]: 'enabled' cannot be 'maybe'"),
        (PROXY + "enabled = 1\nproxy_host = g\nproxy_port = x", "'proxy_port' cannot be 'x'"),
        (PROXY + "enabled = 1\nproxy_host = g:22", "'proxy_host' cannot be 'g:22'"),
        (PROXY + "enabled = 1\nproxy_host = g\nproxy_user = a b", "'proxy_user' cannot be 'a b'"),
        ("[DEFAULT]\nuser = a\n[proxy]\nproxy_host = g", r"\[proxy\]: 'proxy_host' belongs in"),
        ("[a]\nuser ann", r"line 2 is not a \[section\] or a KEY = VALUE"),
        ("Host a\nHostName b:22", r"line 1 \(a\): 'Hostname' cannot be 'b:22'"),
        ("Host a\nPort high", "line 2: Port cannot be 'high'"),
    ],
)
def test_an_error_names_its_line_and_its_key(read, text, error_text):
    with pytest.raises(InputError, match=error_text):
        read(text)


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("ProxyCommand nc gate 22", "ProxyCommand"),
        ("IdentityFile /one\nIdentityFile /two", "IdentityFile"),
        ("CertificateFile /cert", "CertificateFile"),
        ("HostKeyAlias pin\nStrictHostKeyChecking yes", "HostKeyAlias, StrictHostKeyChecking"),
        ("UserKnownHostsFile /pins", "UserKnownHostsFile"),
        ("CanonicalizeHostname yes\nCanonicalDomains lab.test", "CanonicalizeHostname"),
        ("Match host a exec 'touch ran'\nPort 7", "a Port that depends on Match exec"),
        ("ProxyJump gate1\nHost gate*\nHostName 127.0.0.2", "the options of the jump host gate1"),
        ("ProxyJump two\nHost one two\nHostName 127.0.0.2", "the options of the jump host two"),
        ("ProxyJump gate\nHost gate\nProxyCommand nc", "the options of the jump host gate"),
    ],
)
def test_a_host_of_another_ssh_config_is_imported_completely_or_skipped(read, caplog, lines, named):
    hosts = read(f"Host b\nPort 2\nHost a\n{lines}\n")
    assert ("a" in hosts, hosts["b"]) == (False, {"port": 2})
    assert f"Left out a: {named}" in caplog.text
    assert not Path("ran").exists()


def test_the_remedy_for_a_host_that_was_left_out_works(read, own_config, caplog):
    text = "Host a\nProxyCommand nc gate 22\n"
    with pytest.raises(InputError, match="names no hosts"):
        read(text)
    own_config.write_text(caplog.text.split("`")[1])
    assert read(text) == {"a": {}}


def test_a_generated_config_is_copied_and_its_preferences_are_named(read, caplog):
    text = """Host default
  HostName 127.0.0.1
  Port 2222
  UserKnownHostsFile /dev/null
  StrictHostKeyChecking no
  IdentityFile keys/%n
  IdentitiesOnly yes
  ProxyJump ann@gate.lab
  LogLevel FATAL
"""
    key = str(Path("keys/default").absolute())
    settings = {"address": "127.0.0.1", "port": 2222, "jump": "ann@gate.lab", "key": key}
    assert read(text) == {"default": settings}
    assert "Not copied for default: IdentitiesOnly." in caplog.text
    assert read("Host a\nProxyJump none") == {"a": {"jump": "none"}}


@pytest.mark.parametrize("name", ["localhost", "local", socket.gethostname().partition(".")[0]])
def test_a_host_of_the_ssh_config_never_turns_into_this_machine(hive, own_config, name):
    own_config.write_text(f"Host {name}\nPort 2222\n")
    hive("nodes", "import")
    (node,) = load_inventory()
    assert (node.local, node.address or node.name) == (False, name)


def test_an_import_names_the_settings_that_an_existing_node_does_not_get(hive, config):
    config.write_text('[nodes."gpu[1-3]"]\nuser = "ann"\n')
    Path("hosts").write_text("ann@gpu[1-2]:2222\nann@gpu3\n")
    output = hive("nodes", "import", "hosts").stderr
    assert "has gpu[1-2] already, and keeps its own port." in output
    assert [node.port for node in load_inventory()] == [None] * 3
