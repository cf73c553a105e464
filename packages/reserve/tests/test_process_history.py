"""History tells when a program was first and last seen, however coarse its samples are."""

import asyncio
from datetime import timedelta

from hive.reserve.domain.history import GpuSample, ProcessSample, Sample
from hive.reserve.domain.spans import HOUR, tick
from hive.reserve.store.session import pack
from hive.reserve.store.tables.watcher import samples
from hive.reserve.watcher.monitor import age


def test_the_times_are_those_of_the_readings_at_every_age_and_resolution(lab, make_rounds):
    lab.add("a", 1)
    start, rounds, seen = lab.now, make_rounds(lab), []
    rounds.after("7m")
    for pause, memory in {"2h13m5s": 5, "20s": 900, "1h1m": 7, "1h50m": 7, "1h58m": 6}.items():
        lab.start_process("a", 0, user="ann", command="python", memory_mib=memory)
        rounds.after(pause)
        seen.append(lab.now)
    lab.change_gpu("a", 0, processes=())
    rounds.after("5s")
    for wait in ("1s", "1h", "2d", "20d"):
        lab.wait(wait)
        asyncio.run(age(rounds.watch))
        for points in (1, 7, 2000):
            history = lab.calendar.nodes.history("bob", "a", start=start, points=points)
            runs = [(sample, run) for sample in history for run in sample.gpus[0].processes]
            assert (runs[0][1].first_seen, runs[-1][1].last_seen) == (seen[0], seen[-1])
            assert all(
                sample.at <= run.first_seen <= run.last_seen <= sample.until for sample, run in runs
            )
            assert max(run.memory_mib for _, run in runs) == 900


def test_a_sample_that_the_last_release_merged_gives_its_bounds_and_no_time(lab):
    lab.add("a", 1)
    lab.calendar.nodes.overview("ann")
    gpu = GpuSample(id="GPU-a-0", processes=(ProcessSample(user="ann", program="python"),))
    old = Sample(at=lab.now, readings=4000, gpus=(gpu,))
    with lab.database.transaction(write=True) as tx:
        row = {"node_id": "a", "step": 6 * HOUR, "at": tick(old.at), "packed": pack(old)}
        tx.history._connection.execute(samples.insert(), row)
    lab.wait("20d")
    (sample,) = lab.calendar.nodes.history("bob", "a", start=old.at + timedelta(hours=4))
    assert (sample.at, sample.until, sample.gpus) == (old.at, old.at + timedelta(hours=6), (gpu,))
