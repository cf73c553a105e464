from pathlib import Path

import pytest

from hive.cluster import Cluster
from hive.core import InputError

CLEAN = "name: lab\nprovider: local\nnodes: 2\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def read(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Cluster.from_file("c.yaml").spec


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# café\n{CLEAN}".encode("cp1252"),
        f"---\n{CLEAN}simulated_gpus:\n...\n",
        CLEAN.replace("2", '"2"  # two').rstrip(),
        CLEAN.replace("lab", "\N{NO-BREAK SPACE}lab\N{NO-BREAK SPACE}"),
        CLEAN.replace(": ", ":\t"),
        '{"name": "lab", "provider": "local", "nodes": 2}',
    ],
)
def test_a_spec_reads_the_same_however_it_was_saved(content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize("name", ["007", "no", "1e3", "2024-01-01"])
def test_a_name_stays_text(name):
    assert read(CLEAN.replace("lab", name)).name == name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no keys and values"),
        ("- a\n", "has no keys and values"),
        (
            CLEAN + "simulated_gpu: 2\n",
            "unknown key 'simulated_gpu'.\nDid you mean 'simulated_gpus'",
        ),
        (CLEAN.replace("provider", "provder"), "Did you mean 'provider'"),
        ("name: lab\nsimulated_gpus: 2\n", "'provider' is missing"),
        (CLEAN.replace("local", "locl"), "no provider 'locl'.\nDid you mean 'local'"),
        (CLEAN.replace("local", "[local]"), "'provider' cannot be"),
        (CLEAN.replace("lab", "../lab"), "'name' cannot be '../lab'"),
        (CLEAN.replace("2", "0"), "greater than or equal to 1"),
        (CLEAN.replace("2", "65"), "less than or equal to 64"),
        (CLEAN.replace("2", "true"), "'nodes' cannot be 'true'"),
        (CLEAN.replace("2", "2.5"), "'nodes' cannot be '2.5'"),
        (CLEAN + "simulated_gpus: 17\n", "less than or equal to 16"),
        (CLEAN + "nodes: 3\n", 'line 4: found duplicate key "nodes"'),
        (CLEAN + "  simulated_gpus: 2\n", "line 4"),
        (f"{CLEAN}---\n{CLEAN}", "line 4"),
        (CLEAN + "\x01", "cannot be read as YAML"),
        (CLEAN + "a:\n" + "- " * 2000, "cannot be read as YAML"),
        (CLEAN + "#" * 100_000, "limit of 100,000 characters"),
        (CLEAN + BOMB, "limit of 100,000 values"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_wrong_spec_is_refused_with_its_file_and_the_cause(content, message):
    with pytest.raises(InputError, match=r"^c\.yaml") as caught:
        read(content)

    assert message in str(caught.value)
