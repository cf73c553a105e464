"""A real server and its watcher, and members who have nothing but its address."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from hive.core import Program
from hive.reserve import connect
from hive.reserve.hooks.doctor import examine_watcher
from hive_testing.accounts import SharedNodes
from hive_testing.processes import eventually
from hive_testing.server import PASSWORD, ServerProcess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420)]


@pytest.fixture
def serve(tmp_path_factory):
    """Starts a server that has its own home and config. A second call finds the first's state."""
    home = tmp_path_factory.mktemp("server")
    with ExitStack() as servers:

        def serve(config, *arguments):
            (home / "hive.toml").write_text(config)
            env = os.environ | {"HIVE_HOME": str(home), "HOME": str(home)}
            return servers.enter_context(ServerProcess(env, *arguments))

        yield serve


def test_a_newcomer_signs_up_runs_a_program_and_follows_a_job(
    serve, hive, reserve, hive_home, tmp_path
):
    with SharedNodes() as shared:
        config = shared.config(sudo=False) + '[reserve.serve]\nsign_up = "all"\n'
        server, (node,), me = serve(config), shared.nodes, shared.a
        server.set_up("admin")
        ssh = f'[ssh]\nkey = "{shared.key}"\n'
        known = f'[nodes.gpu1]\naddress = "127.0.0.1"\nport = {node.sshd.port}\n'
        (hive_home / "hive.toml").write_text(ssh + known)
        proofs = set(Path("/tmp").glob("hive-signup-*"))
        reserve("signup --password-stdin --on gpu1 --user", me, server.url, stdin=PASSWORD)
        assert not [
            p for p in set(Path("/tmp").glob("hive-signup-*")) - proofs if me in str(p.readlink())
        ]
        (hive_home / "hive.toml").write_text(ssh)

        (tmp_path / "train.sh").write_text('id -un; echo "$CUDA_VISIBLE_DEVICES" >loss')
        assert hive("reserve", "run", 1, "--for", "1h", "--", "sh train.sh").stdout == f"{me}\n"
        assert [booking["state"] for booking in reserve.json("list --all")] == ["ended"]

        assert "hive reserve authorize" in reserve("submit 1 --for 1h -- true", status=3).err
        assert reserve.json("authorize --yes") == [{"node": "gpu1", "error": None}]
        assert not (Path.home() / ".ssh" / "authorized_keys").exists()
        line = "sh train.sh; until [ -e ~/go ]; do sleep 0.1; done; echo done; exit 7"
        assert "in a snapshot" in reserve("submit 1 --for 1h --", line).err
        follower = hive.start("reserve", "logs", "-f", 1)
        assert follower.stdout.readline() == f"{me}\n"
        assert hive("cluster", "run", "--on", "job:1", "--", "id", "-un").stdout == f"{me}\n"

        server.process.terminate()
        assert any("Still waiting" in line_of_stderr for line_of_stderr in follower.stderr)
        serve(config, "--port", server.url.rpartition(":")[2])
        (node.home(me) / "go").touch()
        assert (follower.stdout.read(), follower.wait(120)) == ("done\n", 7)

        reserve("get 1")
        assert [file.name for file in (tmp_path / "job-1").iterdir()] == ["loss"]
        assert reserve.json("rerun 1")["id"] == 2
        assert reserve.json("kill 2")[0]["state"] in ("cancelled", "failed")
        with connect() as client:
            _, last = client.jobs.sweep(
                1, Program("echo {n}", cwd="/"), each={"n": "a,b"}, duration="1m"
            )
            assert client.jobs.wait(last.id, timeout="2m").state == "succeeded"
            assert client.jobs.log(last.id) == "b\n"
        assert [job["id"] for job in reserve.json(f"jobs 1 sweep:{last.sweep}")] == [1, 3, 4]
        assert [job["id"] for job in reserve.json("jobs")] == [1, 2, 3, 4]
        assert me in [row["name"] for row in reserve.json("report")["rows"]]
        assert [history["node"] for history in reserve.json("history")] == ["gpu1"]
        assert reserve.json("notices --limit 5") == reserve.json("notices")
        assert f"gpu1, for {me}, with its key: run yes" in str(list(examine_watcher()))


def test_an_admins_cluster_is_the_teams_from_up_until_down(serve, hive, reserve, hive_home):
    server = serve("")
    reserve("login --password-stdin", server.setup_link, stdin=PASSWORD)
    try:
        assert "sandbox-[0-1] can now be booked" in hive("cluster", "up", cwd=hive_home).stderr
        booking = reserve.json("4 --nodes 2 --for 1h --on @sandbox --user bob")
        assert {device["node"] for device in booking["devices"]} == {"sandbox-0", "sandbox-1"}

        assert "with booking:1" in reserve("register --on sandbox-1 --remove", status=2).err
        reserve("register --on sandbox-1 --remove --yes")
        assert "can now be booked" not in hive("cluster", "up", cwd=hive_home).stderr
        reserve("--on sandbox-1", status=2)
        reserve("register --on sandbox-1 --yes")
        eventually(lambda: reserve.json("--on sandbox-1")["devices"][0]["state"] == "free")

        assert "bob holds sandbox-0" in hive("cluster", "down", "sandbox", status=2).stderr
    finally:
        hive("cluster", "down", "sandbox", "--yes")
    assert reserve.json("show 1")["state"] == "ended"
    assert "sandbox" not in hive("nodes").stdout
