"""The calendar of one command."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from hive.core import InputError
from hive.core.cli import note
from hive.reserve.cli import wording

if TYPE_CHECKING:
    from hive.reserve.api.protocol import AnyCalendar
    from hive.reserve.client.http.accounts import RemoteAccounts
    from hive.reserve.client.http.calendar import RemoteCalendar


@functools.cache
def opened() -> tuple[AnyCalendar, str]:
    """The calendar, and the user who acts on it."""
    from hive.reserve.wiring import open_mine

    return open_mine()


def my_server() -> tuple[RemoteCalendar, str]:
    """As `opened`, for what only a server has."""
    from hive.reserve.client.http.calendar import RemoteCalendar
    from hive.reserve.wiring import server_in_use

    if not server_in_use():
        raise InputError(
            "This needs a team's server, and you use none.", remedy="Run `hive reserve login URL`."
        )
    calendar, user = opened()
    assert isinstance(calendar, RemoteCalendar)
    return calendar, user


def my_account() -> RemoteAccounts:
    return my_server()[0].accounts


def name_calendar() -> None:
    note(wording.calendar_name(opened()[0].name()))


def say_no_gpus() -> None:
    from hive.reserve.service.descriptions import HOW_A_SERVER_GETS_GPUS, HOW_TO_GET_GPUS
    from hive.reserve.wiring import server_in_use

    note(f"No GPU was found. {HOW_A_SERVER_GETS_GPUS if server_in_use() else HOW_TO_GET_GPUS}")
