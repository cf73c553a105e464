"""Importing the users, rules, bookings and jobs of a TensorHive installation."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pytest

from hive.core import Node, load_inventory
from hive.reserve.compat.tensorhive.hosts import locate_gpus
from hive.reserve.domain.nodes import Gpu
from hive.reserve.wiring import open_calendar
from hive_testing import needs
from hive_testing.openssh import USER

T4 = "GPU-00000000-0000-0000-0000-00000000000"
OLD_SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, username, created_at, _hashed_password);
CREATE TABLE roles (id INTEGER PRIMARY KEY, name, user_id);
CREATE TABLE reservations (id INTEGER PRIMARY KEY, user_id, title, description,
    protected_resource_id, _starts_at, _ends_at, created_at);
CREATE TABLE tasks (id INTEGER PRIMARY KEY, user_id, host, pid, status, command);
INSERT INTO users VALUES (1, 'old', NULL, '$pbkdf2-sha256$29000$c2FsdA$aGFzaA');
INSERT INTO roles VALUES (1, 'admin', 1);
INSERT INTO tasks VALUES (1, 1, 'a', NULL, 'not_running', 'python old.py');
"""


@pytest.fixture
def folder(tmp_path):
    copy = tmp_path / "TensorHive"
    copy.mkdir()
    for name in ("database.sqlite", "hosts_config.ini"):
        shutil.copyfile(needs.shared(f"data/tensorhive/{name}"), copy / name)
    return copy


@pytest.fixture
def run_import(reserve, folder):
    """Run the import with --no-probe, since the sample's host is not one of the tests' servers."""
    return lambda *flags, **options: reserve.json(
        "import tensorhive --no-probe", folder, *flags, **{"user": "alice"} | options
    )


def execute(folder, script):
    with closing(sqlite3.connect(folder / "database.sqlite")) as database:
        database.executescript(script)


def reservation(number, user, gpu, start, end, title="more"):
    uuid = f"GPU-0000000{gpu}-aaaa-bbbb-cccc-00000000000{gpu}"
    return (
        "INSERT INTO reservations (id, user_id, title, resource_id, _start, _end) "
        f"VALUES ({number}, {user}, '{title}', '{uuid}', '{start}', '{end}');"
    )


def reasons(report, kind):
    return [
        f"{item['name']}: {item['reason']}" for item in report["left_out"] if item["kind"] == kind
    ]


def test_an_imported_job_gives_each_task_its_own_gpu(run_import, reserve, tmp_path):
    run_import()
    assert run_import()["present"]["jobs"] == 2
    ddp, nightly = reserve.json("jobs", user="bob")
    assert (ddp["title"], ddp["state"], ddp["gpus"], ddp["nodes"]) == ("ddp", "cancelled", 2, 1)
    assert (nightly["command"], nightly["gpus"], nightly["duration_s"]) == ("true", 1, 3595)

    (tmp_path / "python").write_text(
        '#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $*"\n[ "$2" = --rank=1 ]'
    )
    (tmp_path / "python").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": "5,7"}
    result = subprocess.run(
        ["sh", "-c", ddp["command"]], env=variables, capture_output=True, text=True, check=False
    )
    assert sorted(result.stdout.splitlines()) == [
        "5 4 train.py --rank=0 --world-size=2",
        "7 4 train.py --rank=1 --world-size=2",
    ]
    assert result.returncode == 1


def test_a_real_installation_is_imported_completely(run_import, reserve):
    report = run_import()
    counts = {"hosts": 1, "gpus": 4, "groups": 2, "users": 4, "grants": 2, "bookings": 5}
    assert report["added"] == counts | {"jobs": 2}
    assert report["left_out"] == []

    (node,) = load_inventory()
    assert (node.name, node.user, node.port) == ("127.0.0.1", "root", 42222)
    assert [(user["name"], user["role"], user["groups"]) for user in reserve.json("users")] == [
        ("alice", "admin", ["users"]),
        ("bob", "user", ["users"]),
        ("carol", "user", ["users"]),
        ("dmitri", "user", ["students"]),
    ]
    assert [group["name"] for group in reserve.json("groups") if group["default"]] == ["users"]
    with closing(open_calendar()) as calendar:
        assert calendar.accounts.log_in("alice", "correct-horse-1").user == "alice"

    always, nights = reserve.json("grants")
    assert (always["hardware"]["everything"], always["audience"]["groups"]) == (True, ["users"])
    assert nights["audience"] == {"everyone": False, "users": ["carol"], "groups": ["students"]}
    assert nights["hardware"]["devices"] == ["GPU-00000003-aaaa-bbbb-cccc-000000000003"]
    assert nights["hours"] == [
        {"days": [1, 2, 3, 4, 5], "start": "18:00", "end": "08:00", "zone": "UTC"}
    ]

    bookings = {booking["title"]: booking for booking in reserve.json("list --all")}
    assert sum(len(booking["devices"]) for booking in bookings.values()) == 7
    bert = bookings["BERT fine-tune"]
    assert (bert["user"], bert["description"], len(bert["devices"])) == ("bob", "two-GPU run", 2)
    assert datetime.fromisoformat(bert["start"]) == datetime(2026, 12, 26, 8, tzinfo=UTC)
    assert bookings["will be cancelled"]["state"] == "cancelled"
    assert bookings["eval: zażółć 模型"]["user"] == "alice"
    assert "42% load, 17% memory" in bookings["ablation"]["description"]


def test_a_dry_run_reports_the_same_and_changes_nothing(run_import, reserve, hive_home):
    planned = run_import("--dry-run")
    assert reserve.json("list --all") == reserve.json("users") == reserve.json("audit") == []
    assert not (hive_home / "hive.toml").exists()
    assert run_import() == planned | {"dry_run": False}


def test_an_import_works_the_same_through_a_server(connection_mode, run_import, reserve):
    assert run_import()["added"]["bookings"] == len(reserve.json("list --all")) == 5
    assert [job["title"] for job in reserve.json("jobs", user="bob")] == ["ddp", "nightly"]


def test_importing_again_adds_only_what_is_new_and_never_touches_the_source(run_import, folder):
    def files():
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}

    execute(folder, "PRAGMA journal_mode = WAL")
    before, first, second = files(), run_import(), run_import()
    assert (second["present"], set(second["added"].values())) == (first["added"], {0})
    assert files() == before
    execute(folder, "UPDATE reservations SET title = 'renamed' WHERE id = 5")
    execute(folder, reservation(8, 2, 0, "2027-01-01 08:00:00", "2027-01-01 09:00:00"))
    assert run_import()["added"] == second["added"] | {"bookings": 1}


def test_a_gpu_added_to_an_imported_booking_is_imported_once(run_import, reserve, folder):
    day = ("2027-01-01 08:00:00", "2027-01-01 09:00:00")
    for number, gpu in ((8, 0), (9, 1)):
        execute(folder, reservation(number, 2, gpu, *day))
        assert reasons(run_import(), "booking") == []
    assert run_import()["added"]["bookings"] == 0
    added_bookings = [
        booking for booking in reserve.json("list --all") if booking["title"] == "more"
    ]
    assert [gpu["index"] for booking in added_bookings for gpu in booking["devices"]] == [0, 1]


def test_only_the_first_import_fills_in_an_existing_users_details(run_import, reserve, folder):
    execute(folder, "UPDATE users SET email = username || '@old.example'")
    reserve("users add alice --admin", user="alice")
    reserve("users add bob --email bob@new.example", user="alice")
    assert run_import()["present"]["users"] == 2
    alice, bob, *_ = reserve.json("users", user="alice")
    assert alice["email"] == "alice@old.example"
    assert (alice["groups"], bob["email"]) == (["users"], "bob@new.example")
    with closing(open_calendar()) as calendar:
        assert calendar.accounts.log_in("alice", "correct-horse-1").user == "alice"
    reserve("users set alice --leave users --yes", user="alice")
    run_import()
    assert reserve.json("users")[0]["groups"] == []


def test_invalid_rows_are_listed_and_the_rest_are_imported(run_import, folder):
    day = ("2027-01-01 08:00:00", "2027-01-01 09:00:00")
    execute(
        folder,
        reservation(8, 3, 0, "2026-12-26 09:00:00", "2026-12-26 10:00:00", "overlap")
        + reservation(9, 99, 0, *day, "orphan")
        + reservation(10, 2, 9, *day, "sold GPU")
        + reservation(11, 2, 1, *reversed(day), "backwards")
        + reservation(12, 2, 2, "soon", day[1], "garbled")
        + "UPDATE restriction_schedules SET hour_end = hour_start;",
    )
    report = run_import()
    assert (report["added"]["bookings"], report["added"]["grants"]) == (5, 1)
    assert len(reasons(report, "booking")) == 5
    for title in ("overlap", "orphan", "sold GPU", "backwards", "garbled"):
        assert title in str(reasons(report, "booking"))
    assert "allow no time" in reasons(report, "grant")[0]


def test_tensorhives_placeholder_values_and_duplicate_names_are_handled(
    run_import, reserve, folder
):
    execute(
        folder,
        """UPDATE users SET email = '<email_missing>'; UPDATE groups SET name = 'lab';
        UPDATE restrictions SET name = NULL; UPDATE reservations SET gpu_util_avg = -1;
        UPDATE restriction_schedules SET hour_end = '23:59:00.000000';
        UPDATE reservations SET is_cancelled = 1 WHERE id = 2;""",
    )
    assert run_import()["added"]["bookings"] == 6
    assert {user["email"] for user in reserve.json("users")} == {None}
    assert [group["members"] for group in reserve.json("groups")][1] == ["dmitri"]
    assert reserve.json("grants")[1]["hours"][0]["end"] == "00:00"
    assert "% load" not in str(reserve.json("list --all"))


def test_a_host_that_the_inventory_has_under_another_name_is_not_added(
    run_import, reserve, hive_home
):
    (hive_home / "hive.toml").write_text('[nodes.big]\naddress = "127.0.0.1"\nport = 42222')
    assert run_import()["present"]["hosts"] == 1
    assert {gpu["node"] for b in reserve.json("list --all") for gpu in b["devices"]} == {"big"}


def test_without_a_hosts_file_the_inventory_says_where_the_gpus_are(run_import, folder, hive_home):
    (folder / "hosts_config.ini").unlink()
    assert len(reasons(run_import(), "gpu")) == 4
    (hive_home / "hive.toml").write_text('[nodes.big]\naddress = "127.0.0.1"')
    assert run_import()["added"]["bookings"] == 5


def test_the_main_config_says_where_the_files_are(run_import, folder):
    (folder / "database.sqlite").rename(folder / "lab.db")
    config = "[database]\r\n  path = ~/.config/TensorHive/lab.db\r\n[auth]\r\nsecret_key = 5%x\r\n"
    (folder / "main_config.ini").write_text(config, encoding="utf-16")
    report = run_import()
    assert report["added"]["bookings"] == 5
    assert reasons(report, "file") == ["main_config.ini: hive has its own settings."]


def test_only_an_admin_imports(run_import, reserve, hive_home):
    reserve("users add ann --admin")
    run_import(user="bob", status=3)
    assert not (hive_home / "hive.toml").exists()


def test_release_0_3_has_its_gpus_found_by_reading_its_hosts(reserve, openssh, hive_home, tmp_path):
    server = openssh()
    (hive_home / "hive.toml").write_text(f'[ssh]\nkey = "{server.key}"')
    (tmp_path / "hosts_config.ini").write_text(f"[127.0.0.1]\nuser = {USER}\nport = {server.port}")
    times = "'2019-05-01 08:00:00.000000', '2019-05-01 09:00:00.000000', NULL"
    rows = (
        f"INSERT INTO reservations VALUES ({i}, 1, 'a', '', '{T4}{i}', {times});" for i in (0, 1)
    )
    execute(tmp_path, OLD_SCHEMA + "".join(rows))

    assert "No host that could be read" in reserve("import tensorhive . --no-probe --dry-run").out
    assert "task 'python old.py'" in reserve("import tensorhive .").out
    (booking,) = reserve.json("list --all")
    assert [(gpu["node"], gpu["index"]) for gpu in booking["devices"]] == [
        ("127.0.0.1", 0),
        ("127.0.0.1", 1),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "database is not at"),
        ("database.sqlite", "", "it has no table users"),
        ("database.sqlite", "user,title\n" * 50, "not a database"),
        ("main_config.ini", "[auth]\nsecret-without-a-key", "line 2 is not"),
    ],
)
def test_a_folder_that_is_not_tensorhives_is_refused(reserve, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    error = reserve("import tensorhive .", status=2).err
    assert message in error
    assert "secret" not in error


def test_importing_again_lists_what_was_moved_or_cancelled_meanwhile(run_import, folder):
    for number, title in enumerate(("moved", "cancelled", "same"), start=8):
        day = f"2150-01-{number:02}"
        execute(folder, reservation(number, 2, 0, f"{day} 08:00:00", f"{day} 09:00:00", title))
    before = reasons(run_import(), "booking")
    assert reasons(run_import(), "booking") == before
    execute(folder, "UPDATE reservations SET _end = '2150-01-08 12:00:00' WHERE id = 8")
    execute(folder, "UPDATE reservations SET is_cancelled = 1 WHERE id = 9")
    moved, cancelled = (
        reason for reason in reasons(run_import(), "booking") if reason not in before
    )
    assert ("'moved'" in moved, "other times or GPUs" in moved) == (True, True)
    assert ("'cancelled'" in cancelled, "still has it" in cancelled) == (True, True)


def test_a_host_that_the_inventory_has_with_other_settings_is_listed(run_import, folder):
    assert reasons(run_import(), "host") == reasons(run_import(), "host") == []
    (folder / "hosts_config.ini").write_text("[127.0.0.1]\nuser = root\nport = 42223\n")
    assert reasons(run_import(), "host") == [
        "127.0.0.1: The inventory has it already, and keeps its own port."
    ]


def test_importing_again_lists_one_cancelled_gpu_of_a_booking(run_import, folder):
    period = "2150-01-08 08:00:00", "2150-01-08 09:00:00"
    execute(folder, reservation(8, 2, 0, *period, "pair") + reservation(9, 2, 1, *period, "pair"))
    before = reasons(run_import(), "booking")
    execute(folder, "UPDATE reservations SET is_cancelled = 1 WHERE id = 9")
    [listed] = (reason for reason in reasons(run_import(), "booking") if reason not in before)
    assert ("'pair'" in listed, "still has it" in listed) == (True, True)

    execute(folder, reservation(10, 2, 1, *period, "made again"))
    assert not any("still has it" in reason for reason in reasons(run_import(), "booking"))


def test_of_gpus_that_share_a_uuid_the_one_on_the_recorded_host_is_taken():
    nodes = {name: Node(name=name) for name in "abc"}
    known = [Gpu(id=f"{n}:0", uuid="GPU-same", node_id=n, node=n, index=0) for n in "ab"]
    rows = [{"id": "GPU-same", "hostname": "a"}, {"id": "GPU-new", "hostname": "b"}]

    for order in (known, known[::-1]):
        gpus = locate_gpus(rows, nodes, [], order)
        assert (gpus["GPU-same"].id, gpus["GPU-new"].index) == ("a:0", 1)
