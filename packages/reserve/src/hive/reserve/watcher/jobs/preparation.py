"""Prepares the nodes for an attempt: the login, the shared folder's check and the snapshot.

No program has started at this stage, so the attempt can be given up without leaving a record.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace

from hive.core import Connection, HiveError, Node, NodeError, TimedOutError
from hive.reserve.domain.jobs import Job, Place
from hive.reserve.execution import folders, job_files
from hive.reserve.service.jobs.lifecycle import add_witness
from hive.reserve.service.jobs.submission import read_snapshot
from hive.reserve.service.nodes.catalog import retired_node_ids
from hive.reserve.watcher.context import WatcherContext

_LOGIN_TIMEOUT_S = 60
_UPLOAD_TIMEOUT_S = 900
_MAX_WITNESSES_ASKED = 4


class UnusableNodeError(HiveError):
    """A node cannot be used for the job at the moment. It may start on another one, or later."""

    def __init__(self, message: str, place: Place) -> None:
        super().__init__(message)
        self.node_id = place.node_id


class UnprovedFolderError(UnusableNodeError):
    """The node cannot prove yet that it has the folder in which the job was submitted."""


class UnsharedFolderError(UnusableNodeError):
    """The node does not share the folder in which the job was submitted."""


async def prepare(context: WatcherContext, job: Job) -> tuple[Place, ...]:
    """Prepare all of the attempt's nodes, and return its places with each rank's login."""
    places = job.attempts[-1].places
    nodes = {place.node_id: place for place in places}
    results = await asyncio.gather(
        *(_prepare_node(context, job, place) for place in nodes.values()), return_exceptions=True
    )
    logins = {}
    for node_id, login in zip(nodes, results, strict=True):
        if isinstance(login, BaseException):
            raise login
        logins[node_id] = login
    return tuple(replace(place, login=logins[place.node_id]) for place in places)


async def _prepare_node(context: WatcherContext, job: Job, place: Place) -> str | None:
    try:
        async with asyncio.timeout(_LOGIN_TIMEOUT_S):
            connection, login = await _log_in(context, job.user, place)
        async with asyncio.timeout(_UPLOAD_TIMEOUT_S):
            await job_files.check_writable(connection, login, job.attempts[-1].run)
            if job.definition.work.witnesses is not None:
                await _require_shared(context, connection, job, place)
            await _make_folder(context, connection, job)
    except NodeError as error:
        raise UnusableNodeError(error.one_line, place) from error
    except (TimeoutError, TimedOutError) as error:
        raise UnusableNodeError(f"{place.node} does not answer.", place) from error
    return login


async def _log_in(
    context: WatcherContext, user: str, place: Place
) -> tuple[Connection, str | None]:
    if not (node := context.inventory.by_id(place.node_id)):
        raise UnusableNodeError(f"{place.node} is not in the inventory.", place)
    permit = await context.access.permit(node, user)
    if not permit.run:
        raise UnusableNodeError(permit.problem or f"It may not run on {place.node}.", place)
    return await context.connections.to(node, login=permit.login), permit.login


async def _require_shared(
    context: WatcherContext, connection: Connection, job: Job, place: Place
) -> None:
    """Check that the node has the submitter's folder, and not another one of the same name.

    A witness is a node that has proved this before, which holds while its mount is unchanged. Any
    other node must see a file that a witness writes, and then becomes a witness itself.
    """
    witnesses = job.definition.work.witnesses or {}
    location = await folders.mount_checksum(connection, job.cwd)
    if _is_as_witnessed(witnesses, place.node_id, location):
        return
    shared = await _ask_witnesses(context, connection, job)
    folder = f"{job.cwd}, where the job was submitted"
    if shared and location:
        await context.write(add_witness, job.id, place.node_id, location)
    elif place.node_id not in witnesses:
        if shared is None:
            if witnesses.keys() <= await context.read(retired_node_ids):
                raise HiveError(
                    f"Every node that was known to share {folder}, has been removed.",
                    remedy="Submit it again from that folder.",
                )
            reason = (
                f"{place.node} cannot prove that it shares {folder}, until a node that does is up."
            )
            raise UnprovedFolderError(reason, place)
        raise UnsharedFolderError(f"{place.node} does not share {folder}.", place)
    elif location or shared is not None:  # Otherwise the folder is gone, which fails the job.
        reason = f"{place.node} no longer has the folder {folder}. Its mount may be missing."
        raise UnprovedFolderError(reason, place)


def _is_as_witnessed(witnesses: Mapping[str, str], node_id: str, location: str | None) -> bool:
    return location is not None and witnesses.get(node_id) in (location, "")


async def _ask_witnesses(context: WatcherContext, connection: Connection, job: Job) -> bool | None:
    """Return whether the node shares the folder with a witness, or None if none can be asked."""
    witnesses = job.definition.work.witnesses or {}
    nodes = (
        context.inventory.by_id(node_id) for node_id in witnesses if node_id != connection.node.id
    )
    # An unreadable node comes last, since asking it may take until the timeout.
    in_order = sorted(filter(None, nodes), key=lambda node: not _is_readable(context, node))
    for node in in_order[:_MAX_WITNESSES_ASKED]:
        with suppress(HiveError, TimeoutError):
            async with asyncio.timeout(_LOGIN_TIMEOUT_S):
                if not (permit := await context.access.permit(node, job.user)).run:
                    continue
                witness = await context.connections.to(node, login=permit.login)
                if _is_as_witnessed(
                    witnesses, node.id, await folders.mount_checksum(witness, job.cwd)
                ):
                    return await folders.is_shared(witness, connection, job.cwd)
    return None


def _is_readable(context: WatcherContext, node: Node) -> bool:
    latest = context.latest.get(node.id)
    return bool(latest and not latest.error and latest.fresh(context.now()))


async def _make_folder(context: WatcherContext, connection: Connection, job: Job) -> None:
    """Unpack the job's snapshot, unless an earlier attempt left the folder and its checkpoints."""
    if await job_files.has_folder(connection, job.cwd):
        return
    if not (digest := job.definition.work.snapshot):
        node = connection.node.name
        raise HiveError(f"The folder {job.cwd} does not exist on {node}, or is not open to you.")
    await job_files.unpack(connection, job.cwd, _snapshot_chunks(context, digest))


async def _snapshot_chunks(context: WatcherContext, digest: str) -> AsyncIterator[bytes]:
    data, next_chunk = await context.read(read_snapshot, digest, 0)
    while data:
        yield data
        data, next_chunk = await context.read(read_snapshot, digest, next_chunk)
