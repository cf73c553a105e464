"""Parses every example in the manual with the real code, and runs those not in `NOT_RUN`."""

import getpass
import json
import os
import re
import tomllib
from pathlib import Path

import pytest
import typer

import hive.cluster
import hive.core
from hive.cluster import Cluster
from hive.core import load_inventory, load_settings
from hive.core.config import layers
from hive_testing import example_lab, manual, needs, reference
from hive_testing.ec2.fixture import ec2  # noqa: F401 - a fixture
from hive_testing.processes import output_of

# A shell line, or a Python block, that matches one of these is not run.
NOT_RUN = {
    "it installs or tests hive, as `nox -s install` does": r"pip |venv|nox|quickstart|\.ci/run",
    "it needs root": r"^sudo ",
    "it needs AWS": r"cluster init|cluster up --|@train -- nvidia|extend train|down train|regions",
    "it needs a TPU": r"--tpu",
    "it needs a profiler server or PyTorch": r":901\d|--steps|run:ID",
    "it needs Docker": r"^docker ",
    "it needs TensorHive's files": r"import tensorhive",
    "it needs a terminal": r"reserve shell|cluster ssh|^ssh |reserve login http|authorize",
    "it goes on until it is stopped": r"reserve serve|--watch",
    "the quickstart's test does the same": r"ml fit .* --on booking",
    "it needs a cluster that the server lacks": r"reserve register",
    "it needs a second, empty calendar": r"reserve restore",
    "it would listen on every interface": r"jax\.distributed",
}
# These substitutions fit the examples to the small sandbox that the tests run on.
SUBSTITUTIONS = {
    r"gpu\[01-0[48]\]": "gpu[01-02]",
    r"gpu\[07-08\]": "gpu02",
    r"--user (ubuntu|ann)": f"--user {getpass.getuser()}",
    r"--gpu-model a100": "--gpu-model simulated",
    r"--min-memory 40G": "--min-memory 20G",
    r"conda activate x": "true",
    r"connect\(\"@train\"\)": 'connect("gpu01/0")',
    r"s3://lab/": "",
    r"/shared/": "{folder}/",
    r"\bURL\b": "$HIVE_URL",
    # In a new calendar, every id is 1.
    r"(booking:|release )12\b|(job:|logs -f |get )7\b|(sweep:)3\b": r"\1\2\g<3>1",
}


def is_run(text):
    return not any(re.search(pattern, text) for pattern in NOT_RUN.values())


def runnable(block):
    if block.language == "python":
        return block.text if is_run(block.text) else ""
    return "\n".join(line for line in block.lines if is_run(line.partition(" #")[0]))


RUN = [block for block in manual.blocks("sh", "python") if runnable(block)]


def parse(words, commands):
    """Run the real command up to the point where it would act."""
    if words[0] == "--config":
        words = words[2:]
    if not words[0].startswith("-"):
        commands[f"hive {words[0]}"].main(words[1:], f"hive {words[0]}", standalone_mode=False)


def test_every_command_in_the_manual_and_in_help_is_understood():
    commands = dict(reference.commands())
    lines = [line for block in manual.blocks("sh", "console", "text") for line in block.lines]
    for command in commands.values():
        command.callback = None
        examples = (command.help or "").partition("Example")[2]
        lines += re.findall(r"(?m)^(?:s?:)? *(.*\bhive .*)", examples.replace("\\\n", ""))
    calls = [words for line in lines for words in manual.calls(line)]
    refused = []
    for words in calls:
        try:
            parse(words, commands)
        except typer.TyperException as error:
            refused.append((words, error.format_message()))
    assert refused == []
    assert len(calls) > len(commands)


@pytest.mark.parametrize("block", manual.blocks("toml"), ids=str)
def test_toml_is_a_valid_config_or_names_real_hooks(block, hive_home):
    if project := tomllib.loads(block.text).get("project"):
        [group] = project["entry-points"]
        assert group in {hook.project_name for hook in (hive.core.hookimpl, hive.cluster.hookimpl)}
        return
    (hive_home / "hive.toml").write_text(block.text)
    load_inventory()
    for section in layers.declared_sections():
        load_settings(section, layers.model_of(section))


@pytest.mark.parametrize("block", manual.blocks("yaml"), ids=str)
def test_yaml_is_a_valid_spec(block):
    opening = "" if "provider:" in block.text else "name: mine\nprovider: local\n"
    Path("cluster.yaml").write_text(opening + block.text)
    assert Cluster.from_file("cluster.yaml").name


@pytest.mark.parametrize("block", manual.blocks("json"), ids=str)
def test_json_is_well_formed(block):
    assert json.loads(block.text)


def test_every_exclusion_and_substitution_matches_an_example():
    examples = "\n".join(block.text for block in manual.blocks("sh", "python"))
    assert [
        p for p in (*NOT_RUN.values(), *SUBSTITUTIONS) if not re.search(f"(?m){p}", examples)
    ] == []


@pytest.fixture(scope="module")
def ssh_config(tmp_path_factory):
    with example_lab.machines(tmp_path_factory.mktemp("lab")) as config:
        yield config


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("block", RUN, ids=str)
def test_the_example_works(block, ssh_config, request):
    example = runnable(block)
    for pattern, replacement in SUBSTITUTIONS.items():
        example = re.sub(pattern, replacement.replace("{folder}", str(Path.cwd())), example)
    if "curl" in example:
        needs.program("curl")
    served = block.page.stem in ("team-server", "http-api")
    with example_lab.prepared(example, ssh_config, served=served) as variables:
        if "ConfigCluster" in example:
            request.getfixturevalue("ec2").legacy_spec()
        elif "cluster up" in example:
            request.addfinalizer(remove_the_sandbox)
        if block.language == "python":
            exec(compile(example, str(block), "exec"), {"__name__": "__main__"})
        else:
            output_of(["bash", "-eux", "-c", example], variables)


def remove_the_sandbox():
    if Path(os.environ["HIVE_HOME"], "state/sandboxes/sandbox").exists():
        Cluster.named("sandbox", provider="local").down()
