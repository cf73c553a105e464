"""All that a start needs on a node, and that can be given up without a trace."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from hive.core import Connection, HiveError, NodeError, TimedOutError
from hive.reserve.domain.jobs import Job, Place
from hive.reserve.monitor.watch import Watch
from hive.reserve.service.jobs import workplace
from hive.reserve.store.database import Transaction
from hive.reserve.store.snapshots import PIECES_AT_ONCE

_LOGIN_S = 60
_UPLOAD_S = 900


class UnusableNodeError(HiveError):
    """The job may well start on another node, or later."""

    def __init__(self, message: str, place: Place) -> None:
        super().__init__(message)
        self.node_id = place.node_id


async def prepare(watch: Watch, job: Job) -> tuple[Place, ...]:
    """Its places, each with the login that its rank runs under."""
    places = job.attempts[-1].places
    nodes = {place.node_id: place for place in places}
    found = await asyncio.gather(
        *(_prepare_node(watch, job, place) for place in nodes.values()), return_exceptions=True
    )
    logins = {}
    for node_id, login in zip(nodes, found, strict=True):
        if isinstance(login, BaseException):
            raise login
        logins[node_id] = login
    return tuple(replace(place, login=logins[place.node_id]) for place in places)


async def _prepare_node(watch: Watch, job: Job, place: Place) -> str | None:
    try:
        async with asyncio.timeout(_LOGIN_S):
            connection, login = await _log_in(watch, job.user, place)
        async with asyncio.timeout(_UPLOAD_S):
            await workplace.check_room(connection, login, job.attempts[-1].run)
            await _make_folder(watch, connection, job)
    except NodeError as error:
        raise UnusableNodeError(error.one_line, place) from error
    except (TimeoutError, TimedOutError) as error:
        raise UnusableNodeError(f"{place.node} does not answer.", place) from error
    return login


async def _log_in(watch: Watch, user: str, place: Place) -> tuple[Connection, str | None]:
    if not (node := watch.inventory.by_id(place.node_id)):
        raise UnusableNodeError(f"{place.node} is not in the inventory.", place)
    permit = await watch.access.permit(node, user)
    if not permit.run:
        raise UnusableNodeError(permit.problem or f"It may not run on {place.node}.", place)
    return await watch.connections.to(node, login=permit.login), permit.login


async def _make_folder(watch: Watch, connection: Connection, job: Job) -> None:
    """The folder of an earlier attempt stays, with its checkpoints."""
    if await workplace.has_folder(connection, job.cwd):
        return
    if not (digest := job.definition.work.snapshot):
        node = connection.node.name
        raise HiveError(f"The folder {job.cwd} does not exist on {node}, or is not open to you.")
    await workplace.unpack(connection, job.cwd, _pieces(watch, digest))


async def _pieces(watch: Watch, digest: str) -> AsyncIterator[bytes]:
    first = 0
    while data := await watch.read(partial(_read, digest, first)):
        yield data
        first += PIECES_AT_ONCE


def _read(digest: str, first: int, tx: Transaction) -> bytes:
    return tx.snapshots.read(digest, first)
