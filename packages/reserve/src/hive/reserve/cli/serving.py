"""`hive reserve serve`."""

import asyncio
import signal
from contextlib import suppress

from hive.core.cli import note
from hive.reserve.cli.wording import calendar_name
from hive.reserve.monitor.keeper import Keeper
from hive.reserve.service.values import CalendarName
from hive.reserve.service.wording import plural
from hive.reserve.wiring import open_watcher


def serve_until_stopped() -> None:
    keeper = open_watcher()
    backend = keeper.watch.database.backend
    note(calendar_name(CalendarName(location=backend.location, private=backend.private)))
    asyncio.run(_serve(keeper))
    note("Stopped watching. Jobs that are running go on.")


async def _serve(keeper: Keeper) -> None:
    watch = keeper.watch

    def announce() -> None:
        protect = watch.settings.protect
        steps = {
            "ends intruders' processes": protect.kill,
            "releases idle bookings": protect.release_idle,
            "moves bookings off failed GPUs": protect.move_bookings,
        }
        does = ", ".join(step for step, is_on in steps.items() if is_on) or "only warns"
        nodes = plural(len(watch.inventory), "node")
        note(f"Watching {nodes} every {watch.interval:g} s. It {does}.")

    running = asyncio.create_task(keeper.run(announce))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    with suppress(asyncio.CancelledError):
        await running
