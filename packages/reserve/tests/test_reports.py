"""Readings, history and usage reports, as the watcher records them and users read them."""

import asyncio
import csv
import io
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from hive.core import InputError, RefusedError, announce_nodes
from hive.reserve.cli import session
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.rules import Group, User
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.service.nodes.readings import WatchedNodes
from hive.reserve.watcher.monitor import age


@pytest.fixture
def rounds(lab, make_rounds):
    lab.add("a", 4)
    return make_rounds(lab)


def hours(lab, since, **options):
    report = lab.calendar.reports.usage("bob", start=since, **options)
    return {row.name: tuple(round(n, 2) for n in row.figures().values()) for row in report.rows}


def simulate_working_day(lab, rounds):
    """Ann uses one of two GPUs for two of four hours, the last unwatched. Bob never books."""
    lab.book(2, "4h", on="a/[0-1]")
    lab.start_process("a", 0, user="ann", command="python --token=secret")
    lab.start_process("a", 1, user="bob")
    lab.start_process("a", 2, user=None, container=True)
    rounds.after(timedelta())
    rounds.after("1h")
    rounds.after("1h")
    lab.change_gpu("a", 0, processes=())
    rounds.after("1h")
    lab.wait("2h")


def test_a_report_tells_booked_from_used_idle_unwatched_and_unbooked(lab, rounds):
    start = lab.now
    lab.calendar.rules.save("root", Group(name="vision"))
    lab.calendar.rules.save("root", Group(name="staff"))
    lab.calendar.rules.save("root", User(name="ann", groups=("staff", "vision")))
    lab.calendar.bookings.cancel("ann", lab.book(1, after="1h").id)
    simulate_working_day(lab, rounds)
    lab.book(1, after="1h")
    ann = (8, 2, 4, 2, 0)
    assert hours(lab, start) == {"ann": ann, "bob": (0, 0, 0, 0, 3), None: (0, 0, 0, 0, 3)}
    assert hours(lab, start, by="group") == {"staff": ann, "vision": ann, None: (0, 0, 0, 0, 6)}
    assert hours(lab, start, by="node") == {"a": (8, 2, 4, 2, 6)}
    assert hours(lab, start, end=start + timedelta(minutes=30))["ann"] == (1, 0.5, 0.5, 0, 0)


def test_time_in_which_a_node_was_not_read_counts_as_neither_used_nor_idle(lab, rounds):
    start = lab.now
    lab.book(1, "5h")
    rounds.after(timedelta())
    rounds.after("3h")
    assert hours(lab, start) == {"ann": (3, 0, 0, 3, 0)}


def test_history_keeps_every_figure_and_unknown_is_not_zero(lab, rounds):
    start = lab.now
    lab.change("a", memory_used_mib=10, disk_used_mib=7)
    lab.start_process("a", 0, user="ann", command="/bin/python --token=x", memory_mib=5)
    for number, load in enumerate([10, None, 40]):
        lab.change("a", cpu_ticks=(25 * number, 100 * number))
        lab.change_gpu(
            "a", 0, utilization_pct=load, memory_used_mib=9, power_w=70, temperature_c=50
        )
        rounds.after("5s")
    lab.wait("45s")
    (sample,) = lab.calendar.nodes.history("bob", "a", start=start, points=1)
    assert (sample.readings, sample.cpu_pct, sample.memory_used_mib) == (3, 25, 10)
    assert (sample.disk_used_mib, sample.disk_total_mib) == (7, None)
    busy, other = sample.gpus[:2]
    assert (busy.utilization_pct, busy.memory_used_mib, busy.power_w) == (25, 9, 70)
    assert (busy.temperature_c, other.utilization_pct) == (50, None)
    assert [(p.user, p.program, p.memory_mib) for p in busy.processes] == [("ann", "python", 5)]
    with pytest.raises(InputError, match="knows no node 'b'"):
        lab.calendar.nodes.history("bob", "b", start=start)


def test_history_thins_with_age_keeps_its_means_and_is_gone_in_the_end(lab, rounds, raw_connection):
    start, sql = lab.now, raw_connection(lab.location)
    lab.book(1, "3h")
    for load in range(0, 100, 10):
        lab.change_gpu("a", 0, utilization_pct=load)
        rounds.after("20s" if load < 80 else "1h")
    with lab.database.transaction(write=True) as tx:
        tx.notices.send(Notice(kind="test", key="", title=""))
        tx.notices.route(1, [])
    used = hours(lab, start)["ann"][2]

    def rows_after(duration):
        lab.wait(duration)
        asyncio.run(age(rounds.watch))
        tables = ("samples", "gpu_time", "notices WHERE id = 1")
        return [sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]

    # Ann's time and the free GPUs' are kept for nine quarters, then three hours, then a day.
    kept = {"1h": [5, 18, 1], "2d": [3, 18, 1], "7d": [3, 6, 1], "50d": [1, 2, 0]}
    for duration, rows in kept.items():
        assert rows_after(duration) == rows
        end = start + timedelta(days=1)
        (mean,) = lab.calendar.nodes.history("ann", "a", start=start, end=end, points=1)
        assert (mean.readings, mean.gpus[0].utilization_pct) == (10, 45)
        assert hours(lab, start)["ann"][2] == used > 2
    assert rows_after("400d") == [0, 0, 0]


def recorded_state(lab, start):
    notice_keys = [posted.notice.key for posted in lab.calendar.notices.list("root", everyone=True)]
    return hours(lab, start), lab.calendar.nodes.history("ann", "a", start=start), notice_keys


@pytest.mark.parametrize("backup", ["copy.db", Path(__file__).with_name("formats") / "watched.db"])
def test_a_backup_restores_history_usage_and_notices_but_not_the_lease(
    lab, rounds, open_lab, new_location, backup
):
    start, other = lab.now, open_lab(new_location())
    simulate_working_day(lab, rounds)
    rounds.after()
    lab.calendar.backup("root", "copy.db")
    other.now = lab.now
    other.calendar.restore("root", str(backup))
    assert all(recorded_state(lab, start))
    assert recorded_state(other, start) == recorded_state(lab, start)
    assert lab.calendar.watcher.get("ann")
    assert not other.calendar.watcher.get("ann")


def test_only_admins_see_others_arguments_notices_and_permits(lab, rounds):
    lab.calendar.rules.save("root", User(name="ann"))
    lab.start_process("a", 0, user="ann", command="/bin/python --token=secret")
    rounds.after()
    commands = [
        lab.calendar.nodes.readings(user)[0].reading.devices[0].processes[0].command
        for user in ("root", "ann", "bob")
    ]
    assert commands == ["/bin/python --token=secret"] * 2 + ["python"]
    for call in (
        lambda: lab.calendar.notices.list("bob", everyone=True),
        lambda: lab.calendar.watcher.permits("bob", ["a"], of="ann"),
        lambda: lab.calendar.notices.send_test("bob"),
    ):
        with pytest.raises(RefusedError, match="Only an admin"):
            call()


@pytest.fixture
def probed(lab, reserve, monkeypatch):
    """Point `reserve` at the lab, and list the nodes that it has to probe itself."""
    names = []

    def probe(nodes):
        names.extend(node.name for node in nodes)
        return lab.fleet.read(nodes)

    fleet = replace(lab.fleet, read=WatchedNodes(lab.database, probe).read)
    monkeypatch.setattr(
        "hive.reserve.wiring.open_calendar", lambda _: LocalCalendar(lab.database, fleet)
    )
    session.opened.cache_clear()
    return names


def test_commands_go_by_a_running_watchers_readings_and_probe_the_rest(
    lab, rounds, reserve, probed
):
    lab.start_process("a", 0, user="me")
    rounds.after()
    lab.add("mine", 1)
    states = [device["state"] for device in reserve.json()["devices"]]
    assert states == ["busy", "free", "free", "free", "free"]
    assert len(reserve.json("3 --for 1h")["devices"]) == 3
    assert set(probed) == {"mine"}
    lab.wait("1m")
    reserve()
    assert "a" in probed


def test_a_stale_reading_is_shown_as_stale_and_not_booked_from(lab, rounds, reserve, probed):
    rounds.after()
    rounds.after("3h", silent=["a"])
    shown = reserve()
    assert shown.out.count(" stale ") == 4
    assert "is stale" in shown.err
    device = reserve.json()["devices"][0]
    assert (device["state"], device["stale_since"][:10]) == ("unknown", "2030-05-01")
    reserve("1 --for 1h", status=3)
    assert lab.calendar.nodes.readings("ann")[0].stale
    assert probed == []


def test_a_report_comes_as_a_table_csv_or_json(lab, make_rounds, reserve, probed):
    lab.add("a", 4, model="Simulated GPU")
    lab.book(1, "4h", on="a/3", user="=cmd()")
    simulate_working_day(lab, make_rounds(lab))
    line = "report --since 2030-05-01"
    table = [" ".join(row.split()) for row in reserve(line).out.splitlines()]
    assert table[:2] == [
        "USER BOOKED USED IDLE UNWATCHED UNBOOKED",
        "ann (simulated) 8.0 2.0 4.0 2.0 0.0",
    ]
    rows = list(csv.DictReader(io.StringIO(reserve(f"{line} --format csv").out)))
    assert [row["user"] for row in rows] == ["ann", "'=cmd()", "", "bob"]
    (row,) = reserve.json(f"{line} --by node")["rows"]
    assert (row["name"], row["simulated"], row["idle_gpu_hours"]) == ("a", True, 7)
    assert "in the future" in reserve("report --since 2031-01-01", status=2).err
    reserve("report --by planet", status=2)


def test_a_nodes_price_gives_the_cost_of_idle_time_and_unknown_is_not_zero(
    lab, make_rounds, reserve, probed
):
    lab.add("a", 4, hourly_price=10)
    lab.add("free", 1, hourly_price=0)
    lab.add("unpriced", 2)
    lab.book(1, "4h", on="free", user="cy")
    lab.book(1, "4h", on="unpriced", user="di")
    lab.book(1, "4h", on="a/3", user="di")
    lab.book(1, "4h", on="unpriced", user="ed")
    lab.start_process("unpriced", 1, user="ed")
    simulate_working_day(lab, make_rounds(lab))
    line = "report --since 2030-05-01"

    def costs(by):
        return {row["name"]: row["idle_cost"] for row in reserve.json(f"{line} --by {by}")["rows"]}

    assert costs("user") == {"ann": 10, "bob": 0, "cy": 0, "di": None, "ed": None, None: 0}
    assert costs("node") == {"a": 17.5, "free": 0, "unpriced": None}
    table = [row.split() for row in reserve(f"{line} --by node").out.splitlines()]
    assert [row[-1] for row in table] == ["COST", "$17.50", "-", "$0.00"]
    rows = csv.DictReader(io.StringIO(reserve(f"{line} --by node --format csv").out))
    assert [row["idle_cost"] for row in rows] == ["17.5", "", "0.0"]


def test_idle_time_keeps_the_price_of_its_day_after_the_node_is_gone(lab, make_rounds):
    lab.add("a", 4, hourly_price=8)
    start, rounds = lab.now, make_rounds(lab)
    lab.book(1, "2h")
    rounds.after(timedelta())
    rounds.after("30m")
    lab.change("a", node=replace(lab.readings["a"].node, hourly_price=20))
    rounds.after("1h")
    del lab.readings["a"]
    lab.calendar.nodes.update("ann", added={}, removed=frozenset({"a"}))
    for duration in ("1h", "50d"):  # By then the hours have been merged into days.
        lab.wait(duration)
        asyncio.run(age(rounds.watch))
        (row,) = lab.calendar.reports.usage("ann", start=start).rows
        assert (row.idle, row.idle_cost) == (1.5, 0.5 * 2 + 1 * 5)


def test_idle_time_from_before_a_node_had_a_price_counts_at_todays(lab, rounds):
    start = lab.now
    lab.book(1, "4h")
    rounds.after(timedelta())
    rounds.after("1h")
    lab.change("a", node=replace(lab.readings["a"].node, hourly_price=8))
    rounds.after("1h")
    assert lab.calendar.reports.usage("ann", start=start).rows[0].idle_cost == 4
    del lab.readings["a"]
    assert lab.calendar.reports.usage("ann", start=start).rows[0].idle_cost is None


def test_a_started_nodes_bookings_have_its_new_gpus_before_anyone_looks(lab, monkeypatch):
    lab.add("a", 1, cluster="train")
    booking = lab.book(1)
    lab.change_gpu("a", 0, id="GPU-new")
    monkeypatch.setattr("hive.reserve.hooks.handlers.existing_calendar", lambda: lab.calendar)
    announce_nodes(added=[lab.readings["a"].node])
    assert lab.reread(booking).holds[0].gpu.id == "GPU-new"
