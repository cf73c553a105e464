"""What becomes of a job in a shared folder when its node has never proved that it shares it."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import InputError
from hive.reserve.domain.jobs import Attempt, CommandSpec, JobRequest
from hive.reserve.service.jobs import lifecycle
from hive_testing.processes import eventually
from hive_testing.watcher import watcher


def job_request(witnesses, *, cwd="/shared", **options):
    work = CommandSpec(command="true", cwd=cwd, witnesses=witnesses)
    return JobRequest(work=work, count=1, duration=timedelta(hours=1), **options)


def test_a_job_waits_for_a_witness_and_fails_once_all_of_them_are_removed(client, hive_home):
    (hive_home / "hive.toml").write_text('[reserve.watch]\ninterval = "0.1s"\n')
    calendar = client._calendar
    calendar.nodes.update("ann", added={"away": "away"}, removed=frozenset())
    (job,) = calendar.jobs.submit("ann", job_request({"away": ""}, cwd=str(Path.cwd())))
    with watcher():
        eventually(lambda: "cannot prove" in (client.jobs.job(job.id).reason or ""), 90)
        calendar.nodes.update("ann", added={}, removed=frozenset(["away"]))
        job = client.jobs.wait(job.id, timeout="90s")
    assert (job.state, job.exit_code, job.started) == ("failed", 125, [])
    assert "has been removed" in job.reason


@pytest.mark.parametrize(("nodes", "state"), [(1, "queued"), (2, "failed")])
def test_a_job_is_kept_off_a_node_for_good_and_fails_if_too_few_are_left(lab, nodes, state):
    for name in "ab":
        lab.add(name, 1)
    (job,) = lab.calendar.jobs.submit("ann", job_request({"a": ""}, nodes=nodes))
    with lab.database.transaction(write=True) as tx:
        times = dict.fromkeys(("started_at", "limit", "deadline", "held_until"), lab.now)
        attempt = Attempt(run="1", places=(), gpus="", simulated=False, grace=timedelta(), **times)
        lifecycle.exclude_node(
            tx, replace(job, state="running", attempts=(attempt,)), "b", "Not on b."
        )
    job = lab.calendar.jobs.get("ann", job.id)
    assert (job.state, job.reason.startswith("Not on b.")) == (state, True)
    assert len(job.definition.where.nodes) == nodes


@pytest.mark.parametrize(("witnesses", "cwd"), [({}, "/a"), ({"a": ""}, None), ({"\0": ""}, "/a")])
def test_witnesses_that_make_no_sense_are_refused(witnesses, cwd):
    with pytest.raises(InputError, match="witness"):
        job_request(witnesses, cwd=cwd)
