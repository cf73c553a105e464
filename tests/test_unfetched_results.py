"""Taking down a cluster on which jobs have left results."""

import json

import hive.reserve as reserve
from hive.core import Program
from hive_testing.watcher import watcher


def test_cluster_down_names_the_jobs_whose_results_were_never_fetched(hive, sandbox):
    on_node = Program("echo 0.93 >accuracy.$HIVE_JOB", cwd="~")
    with watcher(), reserve.connect() as client:
        programs = on_node, on_node, "true"  # The last runs in this folder, which the node shares.
        jobs = [client.jobs.submit(1, one, on="sandbox-1", duration="1h") for one in programs]
        assert {client.jobs.wait(job.id, timeout="90s").state for job in jobs} == {"succeeded"}
        client.jobs.fetch(1, "out", paths=["accuracy.1"])
    warning = "has never fetched the results of job:2, which are on sandbox-1."
    assert warning in hive("cluster", "down", "sandbox", status=2).stderr
    done = hive("cluster", "down", "sandbox", "--yes", "--json")
    assert warning in done.stderr
    unfetched = {"what": "job:2", "holder": jobs[1].user, "node": "sandbox-1"}
    assert json.loads(done.stdout)["unfetched"] == [unfetched]
