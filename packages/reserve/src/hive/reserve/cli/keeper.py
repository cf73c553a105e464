"""A small process that ties a booking to the life of the command that made it.

It reads a pipe that only the command holds open, and releases the booking when that closes, as it
does even after SIGKILL. Until then it renews the lease, also while the command is suspended. If
both die, say with their machine, the lease runs out.
"""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hive.core import HiveError

RENEWAL_INTERVAL_S = 30.0
_DATABASE = "HIVE_KEPT_DATABASE"


@contextmanager
def keeping(database: str | None, user: str, booking_id: int) -> Iterator[None]:
    """`database` is the setting as it is now, since the config may change under a long run."""
    # -P keeps the modules of the user's working folder from shadowing ours.
    command = [sys.executable, "-P", "-m", __name__, user, str(booking_id)]
    with subprocess.Popen(
        command,
        env={**os.environ, _DATABASE: database or ""},  # `ps` would show a password in an argument.
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as keeper:
        try:
            yield
        finally:
            keeper.kill()


def _keep(database: str | None, user: str, booking_id: int) -> None:
    while True:
        orphaned = bool(select.select([sys.stdin], [], [], RENEWAL_INTERVAL_S)[0])
        # Imported this late so that a short run never pays for it.
        from hive.reserve.settings import ReserveSettings
        from hive.reserve.wiring import existing_calendar

        with suppress(HiveError):
            if calendar := existing_calendar(ReserveSettings(database=database)):
                (calendar.release if orphaned else calendar.renew)(user, booking_id)
                calendar.close()
        if orphaned:
            return


if __name__ == "__main__":
    _keep(os.environ[_DATABASE] or None, sys.argv[1], int(sys.argv[2]))
