"""`hive.reserve` and its hooks, on this machine's GPUs."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import hive.reserve
from hive.core import (
    InputError,
    Inventory,
    Node,
    RefusedError,
    announce_nodes,
    claims_on,
    load_inventory,
    select,
    state_dir,
)
from hive.reserve.hooks.doctor import examine_calendar
from hive.reserve.wiring import open_calendar
from hive_testing import needs

local_and_server = pytest.mark.usefixtures("connection_mode")


def test_the_public_names_are_few_and_all_there():
    names = {name for name in hive.reserve.__all__ if getattr(hive.reserve, name)}
    assert names == {
        *("Booking", "Client", "Gpu", "HeldBooking", "Hold", "Job", "NoRoomError", "connect"),
        *("Audience", "Grant", "Group", "Limit", "Quota", "User", "WeeklyHours", "ConflictError"),
    }


@local_and_server
def test_a_with_block_releases_its_booking_even_after_an_error(client):
    with client.book(2, duration="4h", title="fit") as booking:
        assert (booking.user, booking.state, booking.title) == ("ann", "active", "fit")
        assert booking.end - booking.start == timedelta(hours=4)
        with pytest.raises(RefusedError, match="held by ann"):
            client.book(1, duration="1h")
    with pytest.raises(ZeroDivisionError), client.book(2, duration=timedelta(hours=1)):
        raise ZeroDivisionError
    assert [booking.state for booking in client.bookings(past=True)] == ["ended", "ended"]


@local_and_server
def test_a_booking_that_was_cancelled_in_its_block_stays_cancelled(client):
    with client.book(1, duration="1h", on=["local"], exclude="local/0") as booking:
        assert booking.holds[0].gpu.index == 1
        client.cancel(booking.id)
    assert client.booking(booking.id).state == "cancelled"


@local_and_server
def test_a_booking_is_made_and_changed_with_times_as_people_type_them(client):
    booking = client.book(2, at="tomorrow 9:00", until="11:00", gpu_model="t4", min_memory="16G")
    assert (booking.state, booking.start.astimezone().hour) == ("upcoming", 9)
    with pytest.raises(hive.reserve.NoRoomError) as caught:
        client.book(on="local/1", at=booking.start, duration="1h")
    assert caught.value.fits_at == booking.end
    client.move(booking.id, at="tomorrow 13:00")
    client.retitle(booking.id, "later")
    client.release(booking.id, on="local/0")
    after = client.extend(booking.id, by="1h")
    assert (after.title, after.end.astimezone().hour) == ("later", 16)
    assert [hold.cancelled for hold in after.holds] == [True, False]
    assert client.bookings(start="tomorrow 12:00", end="14:00")[0].id == booking.id
    assert client.book(1, duration="1m", wait=True).state == "active"


@local_and_server
def test_rules_are_set_from_the_library(client, tmp_path):
    admin = client.admin
    admin.save(hive.reserve.Group(name="team"))
    admin.save(hive.reserve.User(name="bob", groups=("team",)))
    admin.save(hive.reserve.Grant(name="second", hardware=admin.hardware("local/1")))
    booking = client.book(1, duration="1h", holder="bob")
    assert (booking.user, booking.holds[0].gpu) == ("bob", client.gpus()[1])
    (hit,) = admin.block("local", until="in 2h").hits
    assert hit.id == booking.id
    admin.unblock(admin.maintenance()[0].maintenance.id)
    for kind, name in (("grant", "second"), ("user", "bob"), ("group", "team")):
        admin.remove(kind, name)
    assert [user.name for user in admin.rules().users] == ["ann"]
    assert [entry.action for entry in admin.audit(subject="user:bob")] == ["add", "remove"]
    admin.backup(tmp_path / "copy.db")
    assert (tmp_path / "copy.db").read_bytes().startswith(b"SQLite")


def test_the_configured_database_serves_the_library_and_the_hooks(
    two_t4s, new_location, monkeypatch
):
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(new_location()))
    with hive.reserve.connect() as client, client.book(1, duration="1h") as booking:
        assert abs(booking.start - datetime.now(UTC)) < timedelta(minutes=1)
        assert select(f"booking:{booking.id}")[0].expires_at == booking.end
    assert next(examine_calendar()).status == "ok"


@local_and_server
def test_a_booking_selects_its_gpus_and_expires_with_them(client):
    booking = client.book(1, duration="1h", on="local/1")
    (target,) = select(f"booking:{booking.id}")
    assert target.node.local
    assert (target.devices, target.expires_at) == ((booking.holds[0].gpu.uuid,), booking.end)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("booking:1", "Booking 1 ended at"),
        ("booking:2", "Booking 2 was cancelled at"),
        ("booking:3", "There is no booking 3"),
        ("booking:x", "'x' is not a booking's number"),
    ],
)
def test_only_an_active_booking_can_be_selected(client, selector, message):
    client.release(client.book(1, duration="1h").id)
    client.cancel(client.book(1, duration="1h").id)
    with pytest.raises(InputError, match=message):
        select(selector)


def test_a_booking_on_a_node_outside_my_inventory_says_so(client):
    client.book(1, duration="1h")
    with pytest.raises(InputError, match="not in your inventory"):
        select("booking:1", inventory=Inventory([Node(name="elsewhere")]))


def test_live_bookings_claim_their_node_until_it_is_removed(client):
    client.cancel(client.book(1, duration="1h").id)
    booking = client.book(2, duration="1h")
    (node,) = load_inventory()
    (claim,) = claims_on([node, Node(name="other")])
    assert (claim.node, claim.holder, claim.what) == (node.name, "ann", "booking:2")
    assert claim.until == booking.end
    announce_nodes(removed=[node])
    assert claims_on([node]) == []
    assert client.booking(booking.id).state == "ended"


def test_no_hook_creates_a_calendar(caplog):
    nodes = list(load_inventory())
    assert claims_on(nodes) == []
    announce_nodes(added=nodes, removed=nodes)
    with pytest.raises(InputError, match="no booking 1"):
        select("booking:1")
    assert [diagnosis.status for diagnosis in examine_calendar()] == ["ok"]
    assert not list(state_dir().glob("reserve*"))
    assert not caplog.text


@pytest.mark.parametrize("spelling", ["{}/a %?.db", "~/a %?.db", "sqlite:///{}/a %.db"])
def test_the_database_is_a_path_or_a_url(tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", spelling.format(tmp_path))
    hive.reserve.connect().close()
    assert [path.name for path in tmp_path.iterdir()] == [spelling.rpartition("/")[2]]


@pytest.mark.parametrize(
    ("database", "reason"),
    [
        ("mysql://ann:hunter2@localhost/hive", "or postgresql://HOST/NAME"),
        ("sqlite://", "should be an SQLite file"),
        ("sqlite:///:memory:", "full path"),
        ("team.db", "full path"),
        ("", "full path"),
        ("~", "is a folder"),
        ("sqlite:////a.db?mode=ro", "cannot have options"),
    ],
)
def test_any_other_database_is_refused_with_the_reason(hive_home, database, reason):
    (hive_home / "hive.toml").write_text(f'[reserve]\ndatabase = "{database}"\n')
    with pytest.raises(InputError, match=f"hive.toml: 'reserve.database' .*{reason}") as caught:
        hive.reserve.connect()
    assert "hunter2" not in str(caught.value)


def test_the_doctor_warns_of_a_shared_calendar_that_others_cannot_write(tmp_path, monkeypatch):
    monkeypatch.setenv("HIVE_RESERVE__DATABASE", str(path := tmp_path / "team.db"))
    path.touch()
    path.chmod(0o644)
    assert [diagnosis.status for diagnosis in examine_calendar()] == ["ok", "warning"]
    path.chmod(0o660)
    assert [diagnosis.status for diagnosis in examine_calendar()] == ["ok"]
    path.chmod(0o600)
    with closing(open_calendar()) as served:
        served.accounts.set_up(served.accounts.setup_token(), "ann", "a long password")
    assert [diagnosis.status for diagnosis in examine_calendar()] == ["ok"]


def test_the_slices_of_a_recorded_h100_are_booked_one_by_one(nvidia_smi, monkeypatch):
    capture = "data/gpu-tools/exporter/linux-x86_64__nvidia-h100-mig__590.48.01.txt"
    nvidia_smi.symlink_to(needs.shared("tools/replay-nvidia-smi"))
    monkeypatch.setenv("REPLAY_CAPTURE", str(needs.shared(capture)))
    monkeypatch.setenv("REPLAY_STATE", "idle")
    with hive.reserve.connect() as client:
        first, second = (client.book(1, duration="1h").holds[0].gpu for _ in range(2))
    assert (first.number, second.number) == ("0:0", "0:1")
    assert first.uuid.startswith("MIG-")
