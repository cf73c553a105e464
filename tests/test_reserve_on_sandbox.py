"""Bookings on the sandbox's nodes, over SSH."""

import pytest

import hive.reserve as reserve
from hive_testing import needs
from hive_testing.processes import eventually, is_alive


def test_a_booking_is_used_by_cluster_run_and_ends_with_its_cluster(hive, sandbox):
    booking = hive.json("reserve", 2, "--for", "1h", "--on", "sandbox-1")
    line = "echo $CUDA_VISIBLE_DEVICES"
    (result,) = hive.json("cluster", "run", "--on", f"booking:{booking['id']}", "--", line)
    assert result["node"] == "sandbox-1"
    assert result["stdout"].strip().split(",") == [gpu["uuid"] for gpu in booking["devices"]]
    assert "sandbox-1/[0-1] (simulated)" in hive("reserve").stdout
    assert "held by" in hive("reserve", 3, "--for", "1h", "--on", "sandbox-1", status=3).stderr

    assert f"booking:{booking['id']}" in hive("cluster", "down", "sandbox", "--yes").stderr
    (after,) = hive.json("reserve", "list", "--all")
    assert (after["state"], after["devices"][0]["node"]) == ("ended", "sandbox-1")


def test_a_killed_client_leaves_no_program_and_no_booking_on_a_node(hive, sandbox):
    line = "echo $$; exec sleep 300"
    process = hive.start("reserve", "run", 1, "--for", "1h", "--on", "sandbox-0", "--", line)
    pid = int(process.stdout.readline())
    gpu = next(gpu for gpu in hive.json("reserve")["devices"] if gpu["node"] == "sandbox-0")
    assert (gpu["state"], gpu["users"]) == ("booked", [gpu["holder"]["user"]])
    process.kill()
    eventually(lambda: not is_alive(pid))
    with reserve.connect() as client:
        eventually(lambda: not client.bookings())


def test_a_real_gpu_keeps_simulated_ones_from_being_picked_unasked(
    hive, sandbox, tmp_path, monkeypatch
):
    capture = "data/gpu-tools/exporter/linux-x86_64__nvidia-h200__590.48.01.txt"
    (tmp_path / "nvidia-smi").symlink_to(needs.shared("tools/replay-nvidia-smi"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("REPLAY_CAPTURE", str(needs.shared(capture)))
    monkeypatch.setenv("REPLAY_STATE", "idle")
    assert hive.json("reserve", 1, "--for", "1h")["devices"][0]["model"] == "NVIDIA H200"
    assert "only by name" in hive("reserve", 1, "--for", "1h", "--on", "all", status=3).stderr
    assert hive.json("reserve", 1, "--for", "1h", "--on", "@sandbox")["devices"][0]["simulated"]


@pytest.mark.slow
def test_one_booking_of_two_nodes_serves_a_run_and_a_shell(hive, sandbox):
    booking = hive.json("reserve", 2, "--nodes", 2, "--for", "1h", "--on", "@sandbox")
    uuids = [",".join(gpu["uuid"] for gpu in booking["devices"][at : at + 2]) for at in (0, 2)]
    ranks = hive.json("reserve", "run", "booking:1", "--", "echo $RANK $CUDA_VISIBLE_DEVICES")
    assert [rank["stdout"].split() for rank in ranks] == [["0", uuids[0]], ["1", uuids[1]]]

    with hive.in_terminal("reserve", "shell", "booking:1", "--on", "sandbox-1") as terminal:
        terminal.type("echo $CUDA_VISIBLE_DEVICES; nvidia-smi -L; exit\n")
        terminal.expect(uuids[1])
        terminal.expect("GPU 3: Simulated")
        assert terminal.wait() == 0
