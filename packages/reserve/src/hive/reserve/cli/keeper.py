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
from contextlib import closing, contextmanager, suppress

from hive.core import HiveError

RENEWAL_INTERVAL_S = 30.0
_CALENDAR = "HIVE_KEPT_CALENDAR"


@contextmanager
def keeping(user: str, booking_id: int) -> Iterator[None]:
    """It is told where the calendar is now, since the config may change under a long run."""
    from hive.reserve.wiring import whereabouts

    # -P keeps the modules of the user's working folder from shadowing ours.
    command = [sys.executable, "-P", "-m", __name__, user, str(booking_id)]
    with subprocess.Popen(
        command,
        env={**os.environ, _CALENDAR: whereabouts()},  # `ps` would show a password in an argument.
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as keeper:
        try:
            yield
        finally:
            keeper.kill()


def _keep(whereabouts: str, user: str, booking_id: int) -> None:
    while True:
        orphaned = bool(select.select([sys.stdin], [], [], RENEWAL_INTERVAL_S)[0])
        # Imported this late so that a short run never pays for it.
        from hive.reserve.settings import ReserveSettings
        from hive.reserve.wiring import existing_mine

        with suppress(HiveError):
            if mine := existing_mine(ReserveSettings.model_validate_json(whereabouts)):
                with closing(mine[0]) as calendar:
                    (calendar.release if orphaned else calendar.renew)(user, booking_id)
        if orphaned:
            return


if __name__ == "__main__":
    _keep(os.environ[_CALENDAR], sys.argv[1], int(sys.argv[2]))
