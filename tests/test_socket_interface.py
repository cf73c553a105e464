"""Ranks find each other on hosts whose own name leads to 127.0.1.1, as on Debian."""

import sys

import pytest

from hive.core import Node, Program, Target, run
from hive.core.remote import shell
from hive_testing import needs

SHOW = 'echo "${GLOO_SOCKET_IFNAME-unset} ${NCCL_SOCKET_IFNAME-unset}"'
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("total", total.item())
dist.destroy_process_group()
"""


def shown(**options):
    here = Target(Node(name="local", local=True))
    return run([here], Program(SHOW, **options), distributed=True)[0].stdout.decode().strip()


def test_the_interface_is_set_only_where_the_user_has_not(monkeypatch, tmp_path, hive_home):
    assert shown() == "lo lo"
    assert shown(env={"GLOO_SOCKET_IFNAME": "ib0", "NCCL_SOCKET_IFNAME": ""}) == "ib0"
    assert shown(setup="set -eu; export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-ib1}") == "lo ib1"
    (tmp_path / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib2\n")
    assert shown(env={"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")}) == "lo unset"
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "^docker")
    (hive_home / "hive.toml").write_text('[run.env]\nGLOO_SOCKET_IFNAME = "ib3"\n')
    assert shown() == "ib3 ^docker"


@pytest.mark.lab
def test_each_rank_gets_the_interface_of_its_own_address(lab):
    lab.list_nodes(lab.laptop, "ann")
    lab.n2.sh(
        "root",
        "ip link add eth01 up type veth peer name spare; ip link set spare up\n"
        "ip address add 10.78.0.12/16 dev eth01; ip address add fd00::12/64 dev eth01 nodad\n"
        "ip address add 10.79.0.12/24 dev eth01 label eth01:1; ip route add default dev spare",
    )
    ranks = lab.json("ann", "cluster", "run", "--on", "all", "--distributed", "--", SHOW)
    assert [rank["stdout"] for rank in ranks] == ["eth0 eth0\n", "eth0 =eth0\n"]

    functions = shell.script("hive.core.launch", "scripts/interface.sh")
    without_ip = "mkdir /tmp/bin; ln -s /usr/bin/awk /tmp/bin; PATH=/tmp/bin\n"
    cases = {
        "hive_interface 10.78.0.12 10.77.0.11": "eth01",
        "hive_interface 10.79.0.12 10.77.0.11": "eth01:1",
        "hive_interface fd00:0::12 10.77.0.11": "eth01",
        "hive_interface 10.99.0.1 10.77.0.11": "eth0",  # Its address is that of a NAT.
        "hive_interface n2 10.77.0.11": "eth0",
        "hive_interface n2 localhost": "",
        f"{without_ip}hive_interface 10.77.0.12 10.77.0.11": "eth0",
        "hive_interface 10.78.0.12 10.78.200.1": "eth01",
        "hive_interface 10.78.0.12 10.99.0.1": "spare",
    }
    assert lab.n2.sh("ann", functions + "\n".join(cases)).splitlines() == list(cases.values())


@pytest.mark.lab
@pytest.mark.frameworks
def test_torchrun_reduces_across_two_hosts(lab):
    needs.module("torch")
    lab.list_nodes(lab.laptop, "ann")
    (lab.ledger / "reduce.py").write_text(ALL_REDUCE)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "/mnt/reduce.py"]
    ranks = lab.json("ann", "cluster", "run", "--on", "all", "--distributed", "--", *torchrun)
    assert [rank["stdout"] for rank in ranks] == ["total 3\n"] * 2
