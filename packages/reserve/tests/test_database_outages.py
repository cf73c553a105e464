"""A PostgreSQL server that stops answering, and what the watcher and /healthz make of it."""

import re
import threading
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa

from hive.core import HiveError
from hive.core.event_loop import in_daemon_thread
from hive.reserve.store.database import Database
from hive_testing.processes import eventually
from hive_testing.relay import Relay
from hive_testing.server import ServerProcess

pytestmark = pytest.mark.slow


@pytest.fixture
def database(postgres):
    Database(url := postgres.create()).close()
    with closing(Database(url, timeout=timedelta(seconds=1))) as database:
        yield database


def error_message_of(call):
    """Return the message of the error that a call raises, and fail if the call hangs."""
    error = in_daemon_thread(call).exception(timeout=30)
    assert isinstance(error, HiveError)
    return error.message


def lease_holder(database):
    with database.transaction(write=True) as tx:
        return tx.lease.holder()


def test_a_call_to_a_stopped_server_fails_and_the_next_one_works(postgres, database):
    with postgres.frozen():
        assert "timeout expired" in error_message_of(lambda: lease_holder(database))
    assert lease_holder(database) is None


@pytest.mark.parametrize("step", ["query", "commit", "rollback"])
def test_each_step_of_a_transaction_has_a_deadline(postgres, database, step):
    begun, frozen = threading.Event(), threading.Event()

    def transact():
        with database.transaction(write=True) as tx:
            begun.set()
            frozen.wait()
            if step == "query":
                tx.lease.holder()
            elif step == "rollback":
                raise HiveError("It was refused.")

    future = in_daemon_thread(transact)
    assert begun.wait(30)
    with postgres.frozen():
        frozen.set()
        assert "no answer within 1 s" in error_message_of(future.result)
    assert lease_holder(database) is None


def test_a_migration_may_take_longer_than_a_call(database):
    backend = database.backend
    with backend.engine.connect() as connection, backend.upgrade_transaction(connection):
        assert connection.scalar(sa.text("SELECT 1 FROM pg_sleep(1.3)")) == 1


def test_the_watcher_reports_a_power_cycled_database_and_recovers(postgres, hive_home, two_t4s):
    with Relay(postgres.socket) as relay:
        url = re.sub(r"host=[^&]+", f"host=127.0.0.1&port={relay.port}", postgres.create())
        (hive_home / "hive.toml").write_text(
            f'[reserve]\ndatabase = "{url}"\ndatabase_timeout = "3s"\n'
            '[reserve.watch]\ninterval = "200ms"\nlease = "1500ms"\n'
        )
        with ServerProcess() as server:
            api = server.api()

            def health():
                return api.get(f"{server.url}/healthz", timeout=30)

            eventually(lambda: health().json() == {"status": "ok", "watching": True})
            relay.cut()
            eventually(lambda: "The watcher has stalled" in health().text, 60)
            assert health().status_code == 503
            relay.forget_connections()
            eventually(lambda: health().json() == {"status": "ok", "watching": True}, 60)
        assert server.process.returncode == 0
