"""What a job wrote in its snapshot: it is never removed, and `get` saves it whole or not at all."""

import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import Connections, HiveError, Node, add_nodes, block, claims_on, load_inventory
from hive.reserve.domain.jobs import CommandSpec, JobRequest
from hive.reserve.execution import folders, job_files
from hive.reserve.execution.snapshots import list_snapshot, pack
from hive.reserve.service.jobs.service import JobService
from hive_testing.processes import eventually
from hive_testing.watcher import watcher

pytestmark = pytest.mark.integration

# As where a file system keeps whole seconds, and everything happens within one of them.
FIND_WITHIN_A_SECOND = f"""#!/bin/bash
words=("${{@//%[CT]@/1.0}}")
[[ $* != *-cnewer* ]] || touch .hive-unpacked
exec {shutil.which("find")} "${{words[@]}}"
"""
HOUR = timedelta(hours=1)
ODD_NAME = "a b\\n\n-c"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "src").mkdir(parents=True)
    for name in ("loss", "src/model.py", ODD_NAME):
        (folder / name).write_text("0.00")
    (folder / "latest").symlink_to("aa")
    return folder


@pytest.fixture
def whole_seconds(nvidia_smi):
    nvidia_smi.with_name("find").write_text(FIND_WITHIN_A_SECOND)
    nvidia_smi.with_name("find").chmod(0o755)


@pytest.fixture
def run(client, hive_home, project, monkeypatch):
    """Runs shell lines as jobs, each in a snapshot of the project, and waits for the clean-up."""
    with (hive_home / "hive.toml").open("a") as config:
        config.write('[reserve.watch]\ninterval = "0.2s"\n')
    jobs, tidied, prune = client._calendar.jobs, [], job_files.remove_if_unchanged

    async def counting(connection, folder):
        try:
            return await prune(connection, folder)
        finally:
            tidied.append(folder)

    monkeypatch.setattr(job_files, "remove_if_unchanged", counting)

    def run(*lines):
        digest = jobs.keep_snapshot("ann", pack(list_snapshot(project, limit_mib=1)))
        works = (CommandSpec(command=line, snapshot=digest) for line in lines)
        made = [jobs.submit("ann", JobRequest(work=w, count=1, duration=HOUR))[0] for w in works]
        with watcher():
            eventually(lambda: all(job.cwd in tidied for job in made), 90)
        return [jobs.get("ann", job.id) for job in made]

    return run


def folder_of(job):
    return Path(job.cwd).expanduser()


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def unfetched():
    return [claim.what for claim in claims_on(list(load_inventory()))]


def test_results_are_known_by_their_contents_and_not_by_their_times(run, client, whole_seconds):
    jobs = run(
        "echo 0.93 >accuracy",
        "printf 0.25 >loss",
        'for file in a\\ b*; do printf 0.50 >"$file"; done',
        "ln -sfn bb latest",
        "mkdir done",
        "cat loss; mkdir src/__pycache__; echo >src/__pycache__/model.pyc",
    )
    assert [folder_of(job).exists() for job in jobs] == [True] * 5 + [False]
    fetched = [client.jobs.fetch(job.id, f"out{job.id}") for job in jobs]
    names = [[path.name for path in paths] for paths in fetched]
    assert names == [["accuracy"], ["loss"], [ODD_NAME], ["latest"], [], []]
    assert (contents("out2"), Path("out5/done").is_dir()) == ({"loss": "0.25"}, True)


@pytest.mark.parametrize("result", [None, "0.25"])
def test_the_copy_of_a_run_is_kept_if_any_contents_changed(project, whole_seconds, result):
    async def run_and_tidy():
        async with Connections() as pool:
            here = [await pool.to(Node(name="local", local=True))]
            copy = await folders.upload(here, list_snapshot(project, limit_mib=1))
            if result:
                (Path.home() / copy.folder / "loss").write_text(result)
            await folders.remove_if_unchanged(here, copy)
            return Path.home() / copy.folder

    assert block(run_and_tidy()).exists() == bool(result)


def test_a_folder_that_the_last_release_unpacked_gives_its_results(run, client):
    (job,) = run("echo 0.93 >accuracy")
    stamp, result = folder_of(job) / ".hive-unpacked", folder_of(job) / "accuracy"
    stamp.write_text("")
    os.utime(stamp, ns=(0, result.stat().st_ctime_ns - 1))
    assert [path.name for path in client.jobs.fetch(job.id, "fine")] == ["accuracy"]
    os.utime(stamp, (0, int(result.stat().st_ctime) + 1))
    client.jobs.fetch(job.id, "coarse")
    assert contents("coarse").keys() == {"accuracy", "loss", "src/model.py", ODD_NAME}


@pytest.mark.parametrize("ending", ["an error", "silence"])
def test_an_interrupted_download_changes_nothing(run, reserve, monkeypatch, ending):
    (job,) = run("echo 1 >a; head -c 3000000 /dev/urandom >model.pt")
    reserve("get 1")
    good = Path("job-1/model.pt").read_bytes()
    (folder_of(job) / "a").write_text("2")
    (folder_of(job) / "model.pt").write_bytes(os.urandom(3000000))
    whole = JobService.results

    def cut_short(*arguments, **options):
        yield b"".join(whole(*arguments, **options))[:1500000]
        if ending == "an error":
            raise HiveError("The connection was lost.")

    monkeypatch.setattr(JobService, "results", cut_short)
    reserve("get 1", status=1)
    assert Path("job-1/model.pt").read_bytes() == good
    assert (names_in("job-1"), Path("job-1/a").read_text()) == (["a", "model.pt"], "1\n")
    reserve("get 1 -o new", status=1)
    assert not Path("new").exists()


def change_while_it_is_read(client, job, name, text, *, mode, paths=()):
    """Start a download, write to one of its files, and return the chunks that are left."""
    chunks = client._calendar.jobs.results("ann", job.id, paths=paths)
    next(chunks)  # tar now waits in the middle of the file for more to be taken.
    with (folder_of(job) / name).open(mode) as file:
        file.write(text)
    return chunks


@pytest.mark.parametrize("paths", [(), ["logs/"]])
@pytest.mark.parametrize("name", ["logs/train.log", "logs/été  10:30\\1.log"])
def test_a_log_that_grows_while_it_is_read_is_sent(run, client, name, paths):
    (job,) = run("mkdir logs")
    (folder_of(job) / name).write_text(os.urandom(4_000_000).hex())
    chunks = change_while_it_is_read(client, job, name, b"\n", mode="ab", paths=paths)
    assert sum(map(len, chunks)) > 2_000_000


@pytest.mark.parametrize(("is_text", "mode"), [(True, "r+b"), (False, "r+b"), (False, "ab")])
def test_any_other_change_while_a_file_is_read_fails_the_download(run, client, is_text, mode):
    (job,) = run("echo >started")
    noise = os.urandom(4_000_000)
    (folder_of(job) / "model").write_bytes(noise.hex().encode() if is_text else b"\0" + noise)
    chunks = change_while_it_is_read(client, job, "model", b"1" * 9_000_000, mode=mode)
    with pytest.raises(HiveError, match="model: file changed as we read it"):
        list(chunks)


def test_results_on_a_file_system_that_is_not_mounted_do_not_count_as_fetched(run, client):
    (job,) = run("echo 0.93 >accuracy")
    snapshots = folder_of(job).parent
    disk = snapshots.rename(snapshots.with_name("disk"))
    with pytest.raises(HiveError, match="hive-snapshots is missing"):
        client.jobs.fetch(job.id, "out")
    assert unfetched() == ["job:1"]
    disk.rename(snapshots)
    client.jobs.fetch(job.id, "out")
    assert (contents("out"), unfetched()) == ({"accuracy": "0.93\n"}, [])


def test_what_a_killed_download_left_is_removed_by_the_next(run, reserve):
    run("echo 0.93 >accuracy")
    killed = (
        "import os, pathlib; from hive.reserve import connect\n"
        "pathlib.Path.replace = lambda *_: os._exit(9); connect().jobs.fetch(1, 'out')"
    )
    assert subprocess.run([sys.executable, "-c", killed], check=False).returncode == 9
    assert [name.startswith(".hive-") for name in names_in("out")] == [True]
    reserve("get 1 -o out")
    assert names_in("out") == ["accuracy"]


def test_get_keeps_and_names_what_is_the_users(run, reserve, client):
    run(*["mkdir ck; echo $HIVE_JOB | tee score linked ck/model own$HIVE_JOB; echo >same"] * 2)
    for folder in ("out", "scratch"):
        Path(folder).mkdir()
    Path("notes").write_text("mine")
    Path("out/ck").symlink_to("../scratch")
    Path("out/linked").symlink_to("../notes")
    assert reserve.json("get 1 -o out", status=1)["kept"] == ["out/ck", "out/linked"]
    stderr = reserve("get 2 -o out", status=1).err
    assert ("out/score was kept" in stderr, "same" in stderr, "--overwrite" in stderr) == (1, 0, 1)
    with pytest.raises(HiveError, match="Kept out/ck, out/linked, out/score"):
        client.jobs.fetch(2, "out")
    mine = {"linked": "mine", "own1": "1\n", "own2": "2\n", "same": "\n", "score": "1\n"}
    assert (contents("out"), Path("out/ck").is_symlink()) == (mine, True)
    assert unfetched() == ["job:1", "job:2"]

    reserve("get 2 -o out --overwrite")
    assert contents("out") == mine | dict.fromkeys(["ck/model", "linked", "score"], "2\n")
    assert (Path("notes").read_text(), contents("scratch")) == ("mine", {})
    Path("out/own1").unlink()
    Path("out/own1/thesis").mkdir(parents=True)
    with pytest.raises(HiveError, match="Kept out/own1, which"):
        client.jobs.fetch(1, "out", overwrite=True)
    assert (Path("out/own1/thesis").is_dir(), contents("out")["score"]) == (True, "1\n")


def test_get_brings_an_earlier_download_up_to_date_unless_it_was_edited_or_would_shrink(
    run, reserve
):
    (job,) = run("echo 1 | tee log edited checkpoint; exit 1")
    reserve("get 1")
    Path("job-1/edited").write_text("x\n")
    for name, text in {"log": "1\n2\n", "edited": "1\n2\n", "checkpoint": "2"}.items():
        (folder_of(job) / name).write_text(text)
    assert reserve.json("get 1", status=1)["kept"] == ["job-1/checkpoint", "job-1/edited"]
    assert contents("job-1") == {"log": "1\n2\n", "edited": "x\n", "checkpoint": "1\n"}


def test_results_claim_their_node_until_all_of_them_are_fetched(run, reserve):
    run("mkdir -p out/a; echo >out/a/model; echo >'loss (1).txt'", "echo >model")
    assert unfetched() == ["job:1", "job:2"]
    reserve("get 1 out/a")
    reserve("get 2")
    assert unfetched() == ["job:1"]
    reserve("get 1 ./out/a/ 'loss (1).txt'")
    assert unfetched() == []


def test_nodes_remove_asks_before_it_drops_results_that_were_never_fetched(run, reserve, hive):
    add_nodes({"local": {"labels": ["box"]}})
    run("echo 0.93 >accuracy")
    stderr = hive("nodes", "remove", "@box", status=2).stderr
    assert "never fetched the results of job:1" in stderr
    assert ("Pass --yes" in stderr, unfetched()) == (True, ["job:1"])
    reserve("get 1")
    assert hive("nodes", "remove", "@box").stdout.startswith("Removed")
