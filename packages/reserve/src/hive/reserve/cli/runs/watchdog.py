"""A small process that releases a booking if the command that made it dies.

The process reads a pipe that only the command holds open. If the pipe closes without a dismissal,
as it does after SIGKILL, the process waits until the nodes show that the booking's run has ended,
and then releases the booking. Ending the run itself is left to `hive.core`.
"""

import os
import subprocess
import sys
import time
from contextlib import closing, suppress

from hive.core import HiveError, InputError, RefusedError

_SETTINGS_VARIABLE = "HIVE_KEPT_CALENDAR"
_LONGEST_PAUSE_S = 30


class ReleaseWatchdog:
    """Starts and controls the watchdog process from the command's side."""

    def __init__(self, user: str) -> None:
        """Start the process, and tell it where the calendar is, since the config may change."""
        from hive.reserve.wiring import calendar_settings_json

        # -P keeps the modules of the user's working folder from shadowing ours.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, user],
            # The settings go in the environment, since `ps` would show an argument.
            env={**os.environ, _SETTINGS_VARIABLE: calendar_settings_json()},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, booking_id: int) -> None:
        """Tell the process which booking to release, replacing any earlier one."""
        assert self._process.stdin
        with suppress(OSError):  # Someone has killed the process.
            self._process.stdin.write(b"%d\n" % booking_id)

    def dismiss(self) -> None:
        """Kill the process, so that it releases nothing."""
        with self._process:
            self._process.kill()


def _release_when_ended(settings_json: str, user: str, booking_id: int) -> bool:
    """Release the booking if its run has ended, and return whether nothing is left to do."""
    # Imported this late so that a short run never pays for it.
    from hive.reserve.client.runs import release_if_ended
    from hive.reserve.settings import ReserveSettings
    from hive.reserve.wiring import existing_user_calendar

    if not (opened := existing_user_calendar(ReserveSettings.model_validate_json(settings_json))):
        return True
    with closing(opened[0]) as calendar:
        return release_if_ended(calendar, user, booking_id)


def _release_with_retries(settings_json: str, user: str, booking_id: int) -> None:
    pause = 0.5
    while True:
        try:
            if _release_when_ended(settings_json, user, booking_id):
                return
        except (RefusedError, InputError):
            return
        except HiveError:
            pass  # The calendar or a node is unreachable, so try again.
        time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE_S))


if __name__ == "__main__" and (booking_ids := sys.stdin.read().split()):
    _release_with_retries(os.environ[_SETTINGS_VARIABLE], sys.argv[1], int(booking_ids[-1]))
