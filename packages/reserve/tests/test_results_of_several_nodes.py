"""Results on several nodes, of one attempt or of several, come whole or with a named failure."""

import gzip
import io
import os
import re
import shutil
import tarfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from hive.core import HiveError, PartialCopyError, load_inventory
from hive.reserve import connect
from hive.reserve.client.jobs import Queue
from hive.reserve.domain.job_outcomes import PREEMPTED, JobOutcome
from hive.reserve.domain.jobs import Attempt, CommandSpec, JobRequest, Place
from hive.reserve.execution.snapshots import list_snapshot, pack
from hive.reserve.hooks.claims import unfetched_in
from hive.reserve.service.jobs import lifecycle
from hive_testing.processes import eventually
from hive_testing.server import ThreadServer
from hive_testing.watcher import watcher
from hive_testing.web import dialog, ignore_http_errors, log_in, press

SUCCEEDED = JobOutcome("succeeded", 0)
LONG_NAME = "é " + "n" * 150


class TwoNodeJob:
    """A calendar whose nodes a and b are OpenSSH servers, and ann's job 1 in a snapshot."""

    def __init__(self, lab, openssh):
        self.lab, self.sshd = lab, {name: openssh() for name in "ab"}
        for name, sshd in self.sshd.items():
            lab.add(name, 1)
            lab.change(name, node=sshd.node(name))
        jobs = lab.calendar.jobs
        self.queue = Queue(jobs, "ann")
        work = CommandSpec(command="true", snapshot=jobs.keep_snapshot("ann", b"packed"))
        (self.job,) = jobs.submit("ann", JobRequest(work=work, count=1, duration=timedelta(1)))

    def folder(self, node):
        return self.sshd[node].home / self.job.folder

    def run(self, verdict, **files_by_node):
        """Add an attempt on these nodes, which writes these files and ends with the verdict."""
        for node, files in files_by_node.items():
            self.folder(node).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (self.folder(node) / name).write_bytes(content)
        times = dict.fromkeys(("started_at", "limit", "deadline", "held_until"), self.lab.now)
        places = tuple(Place(node_id=n, node=n, devices=(f"GPU-{n}-0",)) for n in files_by_node)
        attempt = Attempt(
            run="a1", places=places, gpus="", simulated=False, grace=timedelta(), **times
        )
        with self.lab.database.transaction(write=True) as tx:
            job = tx.jobs.get(1)
            attempts = (*job.attempts, replace(attempt, phase="running"))
            job = tx.jobs.save(replace(job, state="running", attempts=attempts))
            if verdict:
                lifecycle.conclude(tx, job, verdict)

    def remove(self, node):
        del self.lab.readings[node]
        self.lab.calendar.nodes.update("root", added={}, removed=frozenset({node}))

    def unfetched(self):
        nodes = [sshd.node(name) for name, sshd in self.sshd.items()]
        return "".join(claim.node for claim in unfetched_in(self.lab.calendar, "bob", nodes))

    def fetch(self, into="out", **options):
        return sorted(str(path.relative_to(into)) for path in self.queue.fetch(1, into, **options))


@pytest.fixture
def two_nodes(open_lab, openssh, tmp_path):
    return TwoNodeJob(open_lab(tmp_path / "lab.db"), openssh)


@pytest.fixture
def server(two_nodes, fast_password_hashing):
    with ThreadServer(two_nodes.lab.calendar) as server:
        server.set_up("root")
        server.join("ann", invited_by="root")
        yield server


def unpacked(packed):
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(packed))) as archive:
        files = (member for member in archive if not member.isdir())
        return {
            os.path.normpath(member.name): archive.extractfile(member).read() for member in files
        }


def test_one_archive_has_every_nodes_files_where_get_puts_them(two_nodes, server):
    model, ann = os.urandom(1_000_001), server.client("ann")
    two_nodes.run(SUCCEEDED, a={"loss": b"1", "model": model}, b={"loss": b"2", LONG_NAME: b""})
    (two_nodes.folder("b") / "soft").symlink_to("loss")
    (two_nodes.folder("b") / "hard").hardlink_to(two_nodes.folder("b") / "loss")
    files = unpacked(ann.get("jobs/1/results").content)
    links = dict.fromkeys(("b/loss", "b/soft", "b/hard"), b"2")
    assert files == {"a/loss": b"1", "a/model": model, f"b/{LONG_NAME}": b"", **links}
    assert unpacked(ann.get("jobs/1/results?rank=0").content).keys() == {"loss", "model"}
    assert two_nodes.unfetched() == "ab"
    ann.post("jobs/1/results/fetched", json={}).raise_for_status()
    assert two_nodes.unfetched() == ""
    assert two_nodes.fetch() == sorted(files)


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_a_job_that_wrote_nothing_gives_an_archive_with_no_files(two_nodes, server, nodes):
    two_nodes.run(SUCCEEDED, **{node: {} for node in nodes})
    two_nodes.folder("a").rmdir()  # As the watcher does with an unchanged copy.
    for query in ("", "?rank=0"):
        assert unpacked(server.client("ann").get(f"jobs/1/results{query}").content) == {}
    assert two_nodes.fetch() == []


def test_a_path_needs_to_be_on_only_one_of_the_nodes(two_nodes, server):
    two_nodes.run(SUCCEEDED, a={"log": b""}, b={"log": b"", "model": b"1"})
    assert two_nodes.fetch(paths=["model"]) == ["b/model"]
    assert unpacked(server.client("ann").get("jobs/1/results?path=model").content) == {
        "b/model": b"1"
    }
    with pytest.raises(HiveError, match="modle"):
        two_nodes.fetch(paths=["log", "modle"])
    assert two_nodes.unfetched() == "ab"


@pytest.mark.parametrize("failure", ["stopped", "removed"])
def test_a_node_that_is_gone_is_named_and_holds_back_no_other(two_nodes, server, failure):
    two_nodes.run(SUCCEEDED, a={"loss": b"1"}, b={"loss": b"2"})
    two_nodes.sshd["a"].stop() if failure == "stopped" else two_nodes.remove("a")
    assert server.client("ann").get("jobs/1/results").status_code == 502
    with pytest.raises(PartialCopyError, match="results on a were not copied"):
        two_nodes.fetch()
    assert (Path("out/b/loss").read_text(), two_nodes.unfetched()) == ("2", "a")


def fail_after_packing(sshd):
    """Make a node's tar send a whole archive, and then report a file that it could not read."""
    script = f'#!/bin/sh\n{shutil.which("tar")} "$@"; echo "tar: ./x: Input/output error" >&2\n'
    (sshd.bin / "tar").write_text(script)
    (sshd.bin / "tar").chmod(0o755)


@pytest.mark.parametrize("nodes", ["b", "ab"])
def test_a_download_that_fails_late_is_never_a_whole_archive(two_nodes, server, nodes):
    two_nodes.run(SUCCEEDED, **{node: {"model": b"small"} for node in nodes})
    fail_after_packing(two_nodes.sshd["b"])
    assert "Input/output" in server.client("ann").get("jobs/1/results").json()["error"]["message"]
    (two_nodes.folder("b") / "model").write_bytes(os.urandom(1_000_000))
    chunks = []
    with (
        pytest.raises(httpx.TransportError),
        server.client("ann").stream("GET", "jobs/1/results") as answer,
    ):
        chunks.extend(answer.iter_bytes())
    with pytest.raises(EOFError):
        gzip.decompress(b"".join(chunks))


def test_what_earlier_attempts_left_is_named_and_fetched(two_nodes, server):
    two_nodes.run(PREEMPTED, a={"checkpoint": b"1"})
    assert two_nodes.unfetched() == "a"
    two_nodes.run(None, b={"checkpoint": b"2"})
    both = ["attempt-1-on-a/checkpoint", "checkpoint"]
    assert (two_nodes.fetch("early"), two_nodes.unfetched()) == (both, "")
    two_nodes.run(PREEMPTED, a={})
    two_nodes.run(SUCCEEDED, b={"model": b"3"})
    server.client("ann").post("jobs/1/results/fetched", json={"rank": 0, "attempt": 1})
    assert two_nodes.unfetched() == "ab"
    assert two_nodes.fetch("part", paths=["model"]) == ["model"]
    files = unpacked(server.client("ann").get("jobs/1/results").content)
    assert files == {"attempt-3-on-a/checkpoint": b"1", "checkpoint": b"2", "model": b"3"}
    assert (two_nodes.fetch(), two_nodes.unfetched()) == (sorted(files), "")


def test_an_earlier_attempts_node_may_be_removed_but_not_silently_down(two_nodes, server):
    two_nodes.run(PREEMPTED, a={"checkpoint": b"1"})
    two_nodes.run(SUCCEEDED, b={"model": b"2"})
    two_nodes.sshd["a"].stop()
    with pytest.raises(PartialCopyError, match="results on a were not copied"):
        two_nodes.fetch()
    two_nodes.remove("a")
    assert two_nodes.fetch() == ["model"]


def test_a_home_that_the_attempts_share_is_fetched_once(two_nodes):
    two_nodes.run(PREEMPTED, a={"checkpoint": b"1"})
    two_nodes.folder("b").parent.symlink_to(two_nodes.folder("a").parent)
    two_nodes.run(SUCCEEDED, b={"model": b"2"})
    assert (two_nodes.fetch(), two_nodes.unfetched()) == (["checkpoint", "model"], "")


@pytest.mark.slow
def test_a_preempted_jobs_copy_stays_only_where_it_wrote(openssh, two_t4s, nvidia_smi, hive_home):
    homes, config = {}, '[reserve.watch]\ninterval = "0.3s"\n[reserve.jobs]\nnotice = "1s"\n'
    for number, name in enumerate("abc", 1):
        sshd = openssh()
        own_uuids = nvidia_smi.read_text().replace("GPU-00000000", f"GPU-0000000{number}")
        (sshd.bin / "nvidia-smi").write_text(own_uuids)
        (sshd.bin / "nvidia-smi").chmod(0o755)
        homes[name], config = sshd.home, config + sshd.config(name)
    (hive_home / "hive.toml").write_text(config)
    Path("project").mkdir()
    Path("project/train.sh").write_text(
        "case $HIVE_ATTEMPT in 1) echo 1 >checkpoint ;; 3) echo 3 >model; exit ;; esac\n"
        "echo started; exec sleep 600"
    )
    with watcher(), connect() as client:
        jobs, packed = client._calendar.jobs, pack(list_snapshot(Path("project"), limit_mib=1))
        work = CommandSpec(command="sh train.sh", snapshot=jobs.keep_snapshot("ann", packed))
        request = JobRequest(work=work, count=1, duration=timedelta(hours=1), preemptible=True)
        jobs.submit("ann", request)
        for attempt in (1, 2):
            eventually(lambda n=attempt: len(client.jobs.job(1).started) == n, 90)
            eventually(lambda: "started" in client.jobs.log(1), 90)
            node = client.jobs.job(1).attempt.places[0].node
            client.book(2, duration="1h", on=node, earliest=True)
        job = client.jobs.wait(1, timeout="90s")
        first, second, last = (attempt.places[0].node for attempt in job.attempts)

        def unfetched():
            return {claim.node for claim in unfetched_in(client._calendar, "ann", load_inventory())}

        eventually(lambda: unfetched() == {first, last}, 90)
        assert not (homes[second] / job.folder).exists()
        files = {str(path) for path in client.jobs.fetch(1, "out")}
        assert (files, unfetched()) == (
            {"out/model", f"out/attempt-1-on-{first}/checkpoint"},
            set(),
        )


@pytest.fixture
def job_page(server, browser):
    def job_page():
        page = browser.open(f"{server.url}/#/jobs/1")
        log_in(page, "ann")
        expect(page.get_by_role("heading", name="Job 1")).to_be_visible()
        return page

    yield job_page
    for context in browser._contexts:
        ignore_http_errors(browser, context.pages[0], 400, 502, None)


def download(page, label="Download results"):
    with page.expect_download() as saved:
        press(page, label)
    return saved.value.suggested_filename, unpacked(saved.value.path().read_bytes())


@pytest.mark.slow
def test_the_page_saves_every_nodes_results_also_from_a_new_tab(two_nodes, job_page):
    model = os.urandom(1_000_000)
    two_nodes.run(SUCCEEDED, a={"loss": b"1"}, b={"model": model})
    first = job_page()
    page = first.context.new_page()
    page.goto(first.url)
    with page.expect_response("**/results/fetched"):
        assert download(page) == ("job-1.tar.gz", {"a/loss": b"1", "b/model": model})
    assert two_nodes.unfetched() == ""


@pytest.mark.slow
def test_the_page_says_that_a_job_wrote_nothing(two_nodes, job_page):
    two_nodes.run(SUCCEEDED, a={})
    two_nodes.folder("a").rmdir()
    page, saved = job_page(), []
    page.on("download", saved.append)
    press(page, "Download results")
    expect(page.locator(".toast")).to_contain_text("Job 1 has left no files")
    assert saved == []


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["a dead node", "a late failure", "a proxy that hides it"])
def test_the_page_saves_no_failed_download_and_offers_each_node(two_nodes, job_page, trouble):
    two_nodes.run(SUCCEEDED, a={"loss": b"1"}, b={"model": os.urandom(1_000_000)})
    page = job_page()
    if trouble == "a dead node":
        two_nodes.remove("b")
    elif trouble == "a late failure":
        fail_after_packing(two_nodes.sshd["b"])
    else:
        page.route(
            re.compile(r"/results\??$"), lambda route: route.fulfill(body=route.fetch().body()[:-8])
        )
    press(page, "Download results")
    cause = "is on b" if trouble == "a dead node" else "did not arrive whole"
    expect(dialog(page, "The results were not saved")).to_contain_text(cause)
    assert two_nodes.unfetched() == "ab"
    with page.expect_response("**/results/fetched"):
        assert download(page, "Only from a") == ("job-1-a.tar.gz", {"loss": b"1"})
    assert two_nodes.unfetched() == "b"
