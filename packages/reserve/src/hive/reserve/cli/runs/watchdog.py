"""A small process that releases a booking which its command has left behind.

It reads a pipe that only the command holds open. If that closes without a dismissal, as it does
after SIGKILL, it waits until the nodes show that the booking's run has ended, and then releases
the booking. Ending the run is core's part.
"""

import os
import subprocess
import sys
import time
from contextlib import closing, suppress

from hive.core import HiveError, InputError, RefusedError

_CALENDAR = "HIVE_KEPT_CALENDAR"
_LONGEST_PAUSE_S = 30


class ReleaseWatchdog:
    def __init__(self, user: str) -> None:
        """Start the process, and tell it where the calendar is, since the config may change."""
        from hive.reserve.wiring import calendar_settings_json

        # -P keeps the modules of the user's working folder from shadowing ours.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, user],
            env={
                **os.environ,
                _CALENDAR: calendar_settings_json(),
            },  # `ps` would show it as an argument.
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def keep(self, booking_id: int) -> None:
        assert self._process.stdin
        with suppress(OSError):  # Someone has killed it.
            self._process.stdin.write(b"%d\n" % booking_id)

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()


def _release_when_ended(calendar_settings_json: str, user: str, booking_id: int) -> bool:
    """Return whether nothing is left to do."""
    # Imported this late so that a short run never pays for it.
    from hive.reserve.client.runs import release_if_ended
    from hive.reserve.settings import ReserveSettings
    from hive.reserve.wiring import existing_user_calendar

    if not (
        mine := existing_user_calendar(ReserveSettings.model_validate_json(calendar_settings_json))
    ):
        return True
    with closing(mine[0]) as calendar:
        return release_if_ended(calendar, user, booking_id)


def _keep(calendar_settings_json: str, user: str, booking_id: int) -> None:
    pause = 0.5
    while True:
        try:
            if _release_when_ended(calendar_settings_json, user, booking_id):
                return
        except (RefusedError, InputError):
            return
        except HiveError:
            pass  # The calendar or a node is away for now.
        time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE_S))


if __name__ == "__main__" and (kept := sys.stdin.read().split()):
    _keep(os.environ[_CALENDAR], sys.argv[1], int(kept[-1]))
