"""Sets up what the manual's examples assume: nodes, files, a booking, a job and a server."""

import getpass
import os
import re
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import hive.reserve
from hive.cluster import Cluster
from hive_testing.needs import REPOSITORY
from hive_testing.processes import Hive, eventually
from hive_testing.server import PASSWORD, ServerProcess
from hive_testing.watcher import watcher

TRACE = REPOSITORY / "examples/input_bound.pt.trace.json.gz"
CONFIG = """
[nodes."gpu[01-02]"]
labels = ["a100", "train"]

[reserve.watch]
stale_after = "10m"  # However busy this machine is.
"""
TRAIN = """
import pathlib, time
for folder in ("out", "runs/1"):
    pathlib.Path(folder).mkdir(parents=True, exist_ok=True)
    pathlib.Path(folder, "metrics.json").write_text("{}")
time.sleep(1)
"""
KEEP_BUSY = "import pathlib, time; pathlib.Path('started').touch()\nwhile True: time.sleep(0.01)"


@contextmanager
def machines(folder):
    """Start two sandbox nodes under a separate hive home, and yield their SSH config."""
    spec = {"name": "lab", "provider": "local", "nodes": 2, "simulated_gpus": 16}
    spec["files"] = {"train.py": str(_write(folder / "train.py", TRAIN))}

    @contextmanager
    def lab_environment():
        with pytest.MonkeyPatch.context() as patch:
            for name in ("HOME", "HIVE_HOME"):
                patch.setenv(name, str(folder))
            patch.setenv("HIVE_SYSTEM_CONFIG", os.devnull)
            patch.setenv("PATH", _path_with_fake_torchrun(folder))
            yield

    with lab_environment():
        cluster = Cluster.from_dict(spec)
        cluster.up()
        hosts = [
            f"Host {name}\nHostName 127.0.0.1\nPort {node.port}\nIdentityFile {node.key}\n"
            for name, node in zip(("gpu01", "gpu02"), cluster.nodes, strict=True)
        ]
    try:
        yield "".join(hosts)
    finally:
        with lab_environment():
            cluster.down()


@contextmanager
def prepared(example, ssh_config, *, served):
    """Set up what `example` mentions, and yield the environment variables that it needs."""
    _write(Path.home() / ".ssh/config", ssh_config)
    if "hive nodes add" not in example:
        _write_config(Path(os.environ["HIVE_HOME"]))
    for pattern, make in FILES.items():
        if re.search(pattern, example):
            make()
    with ExitStack() as stack:
        variables = {"USER": getpass.getuser(), "PATH": _path_with_fake_torchrun(Path.home())}
        if served:
            variables["HIVE_URL"] = stack.enter_context(_server())
        elif re.search(r"logs -f 1|jobs\.wait", example):
            stack.enter_context(watcher())
        elif re.search(r"(?m)^[^#\n]*job:1", example):
            stack.enter_context(_running_job())
        if "booking:1" in example and "prints booking:1" not in example:
            with hive.reserve.connect() as client:
                client.book(on="gpu01/0", duration="1h")
        yield variables


def _path_with_fake_torchrun(folder):
    """Return a PATH whose torchrun runs plain Python, so that PyTorch is not needed."""
    _write(folder / "bin/torchrun", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    return f"{folder / 'bin'}:{os.environ['PATH']}"


def _write_config(hive_home):
    _write(hive_home / "hive.toml", CONFIG)


@contextmanager
def _server():
    home = Path("server").resolve()
    _write_config(home)
    with ServerProcess(os.environ | {"HIVE_HOME": str(home)}) as server:
        api = server.api(token := server.set_up(getpass.getuser()))
        Hive()("reserve", "login", server.url, "--token-stdin", input=token)
        _write("password.txt", PASSWORD)
        eventually(lambda: len(api.get("gpus").json()["items"]) == 32, 120)
        yield server.url


@contextmanager
def _running_job():
    with hive.reserve.connect() as client, watcher():
        job = client.jobs.submit(1, [sys.executable, "-c", KEEP_BUSY], duration="1h")
        try:
            eventually(Path("started").exists, 120)
            yield
        finally:
            client.jobs.kill(job.id)
            client.jobs.wait(job.id)


def _write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _copy_traces():
    for folder in ("examples", "runs/main", "runs/branch"):
        Path(folder).mkdir(parents=True)
        shutil.copy(TRACE, folder)


def _write_tables():
    import numpy as np
    import pandas as pd

    numbers = np.random.default_rng(0).normal(size=(100, 40))
    table = pd.DataFrame(numbers[:, :20]).add_prefix("x")
    table = table.assign(id=table.index, price=numbers[:, 0] * 2, label=(numbers[:, 1] > 0) * 1)
    texts = pd.DataFrame({"id": table.index, "embedding": list(numbers)})
    for name in ("data.parquet", "train.parquet", "sales/0.parquet"):
        table.to_parquet(_write(name, ""))
    for name in ("queries.parquet", "docs/0.parquet"):
        texts.to_parquet(_write(name, ""))
    table.to_csv("new.csv", index=False)


FILES = {
    r"train\.py|eval\.py": lambda: [_write(name, TRAIN) for name in ("train.py", "eval.py")],
    r"job\.py": lambda: _write("job.py", "print('done')"),
    r"\bsrc\b": lambda: _write("src/model.py", ""),
    r'"data"': lambda: _write("data/log", "a line\n"),
    r"import hostfile": lambda: _write("hostfile", "gpu03 slots=8\n"),
    r"from_file": lambda: _write("cluster.yaml", "name: mine\nprovider: local\n"),
    r"examples/|report runs|\"runs\"\)": _copy_traces,
    r"\.parquet": _write_tables,
}
