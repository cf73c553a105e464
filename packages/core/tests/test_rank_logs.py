"""A detached rank's log keeps its start and its end, within a limit."""

import shutil
from pathlib import Path

import pytest

from hive.core import Program, RankLog, Run, block, run_folder

pytestmark = pytest.mark.integration

MIB = 1024**2
COUNT = 1_000_000
WHOLE = "".join(f"{number}\n" for number in range(1, COUNT + 1)).encode()


@pytest.fixture
def logged(connections, local_machine, monkeypatch):
    """Runs a shell line to its end under a limit of 1 MiB, and gives its target."""
    monkeypatch.setenv("HIVE_RUN__LOG_LIMIT", "1M")

    def logged(line):
        started = block(Run.start(connections, [local_machine.target], Program(line), detach=True))
        assert block(started.wait()).exit_code == 0
        return started.targets[0]

    return logged


def read(connections, target, **options):
    async def collect():
        connection = await connections.to(target.node)
        return b"".join([chunk async for chunk in RankLog(target, **options).read(connection)])

    return block(collect())


@pytest.mark.parametrize("dd", ["usual", "without a count of bytes"])
def test_a_long_log_keeps_its_start_and_its_end_within_the_limit(connections, logged, script, dd):
    if dd != "usual":
        script("dd", f'exec {shutil.which("dd")} status=noxfer "$@"')
    target = logged(f"seq {COUNT}")
    assert sum(path.stat().st_size for path in Path(run_folder(target)).glob("log*")) <= MIB
    start, rest = read(connections, target).split(b"\n[hive: ")
    end = rest.partition(b" of output was not kept]\n")[2]
    assert WHOLE.startswith(start)
    assert WHOLE.endswith(end)
    assert len(start) >= MIB / 8
    assert len(end) >= MIB / 2


@pytest.mark.parametrize("dd", ["usual", "without a count of bytes"])
def test_output_lost_to_a_full_disk_shows_as_a_gap(connections, logged, script, dd):
    if dd != "usual":
        script("dd", f'exec {shutil.which("dd")} status=noxfer "$@"')
    # Writes beyond this limit on a file's size fail, as they do on a full disk.
    script("tee", f'ulimit -f 100; exec {shutil.which("tee")} "$@"')
    log = RankLog(target := logged("seq 100000"))

    async def collect():
        return b"".join([chunk async for chunk in log.read(await connections.to(target.node))])

    assert b"of output was not kept]" in block(collect())
    assert log.offset == WHOLE.index(b"\n100001") + 1


def test_offsets_and_tails_count_in_the_whole_output(connections, logged):
    target = logged(f"seq {COUNT}")
    assert read(connections, target, offset=len(WHOLE) - 300_000) == WHOLE[-300_000:]
    assert read(connections, target, tail=40_000).split() == WHOLE.split()[-40_000:]
    assert read(connections, target, tail=0) == b""
    log, connection, pieces, more = RankLog(target), block(connections.to(target.node)), [], True
    while more:
        piece, more = block(log.read_chunk(connection))
        pieces.append(piece)
    assert (b"".join(pieces), log.offset) == (read(connections, target), len(WHOLE))


def test_a_log_of_many_small_writes_is_complete(connections, logged):
    target = logged("for n in $(seq 600); do echo $n; sleep 0.001; done; printf 'no newline'")
    assert read(connections, target).split()[:-2] == WHOLE.split()[:600]
    assert read(connections, target, tail=2) == b"600\nno newline"
