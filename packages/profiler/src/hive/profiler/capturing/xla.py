"""The gRPC profiler service of JAX, TensorFlow and PyTorch/XLA."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc

from hive.core import Connections, HiveError, InputError, TimedOutError, atomic_write
from hive.profiler import protos
from hive.profiler.capturing.errors import (
    BusyError,
    IdleError,
    InterruptedCaptureError,
    NoServerError,
)
from hive.profiler.capturing.leftovers import Leftover
from hive.profiler.capturing.options import Options
from hive.profiler.capturing.session import Session
from hive.profiler.capturing.sources import Server

_SERVICE = "/tensorflow.ProfilerService"
_CHANNEL = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Or a new attempt would share the last one's connection, and sit out gRPC's own back-off.
    ("grpc.use_local_subchannel_pool", 1),
)
_CONNECT_S = 10
_REPLY_S = 300
_LEAD_NS = 500_000_000
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 8


class UnsupportedError(NoServerError):
    """Something answers, but it does not have the method."""


async def record(session: Session, server: Server) -> None:
    file = session.file_for(str(server), ".xplane.pb")

    async def attempt() -> None:
        leftover = Leftover(session.connections, server)
        async with _channel(session.connections, server) as channel:
            ready_ns = await session.all_ready(str(server))
            start_ns = ready_ns + _LEAD_NS if ready_ns else 0
            response = await _profile(session, channel, server, leftover, start_ns)
        if response.empty_trace:
            await leftover.remove()
            raise InterruptedCaptureError(server) if session.stopping.is_set() else _idle(server)
        if xspace := response.xspace:
            await asyncio.to_thread(_save, xspace, file)
        else:
            await leftover.move_to(file)

    await _with_retries(session, attempt)
    session.files[file] = str(server)
    if server.node:
        session.nodes[file] = server.node


def _save(xspace: bytes, file: Path) -> None:
    with atomic_write(file) as draft:
        draft.write_bytes(xspace)


async def ask_monitor(
    connections: Connections, server: Server, *, seconds: float, level: int, timestamp: bool
) -> Any:
    """The server's MonitorResponse. Raises `UnsupportedError` where it has no such call."""
    request = protos.encode(
        "MonitorRequest", duration_ms=round(seconds * 1000), level=level, timestamp=timestamp
    )
    async with _channel(connections, server) as channel:
        reply = await _call(channel, server, "Monitor", request, seconds + _REPLY_S)
    return _decode(server, "MonitorResponse", reply)


async def _with_retries(session: Session, attempt: Callable[[], Awaitable[None]]) -> None:
    for failures in range(session.options.attempts - 1):
        try:
            return await attempt()
        except UnsupportedError:
            raise
        except (NoServerError, BusyError, IdleError) as error:
            if not await session.pause(min(_FIRST_PAUSE_S * 2**failures, _LONGEST_PAUSE_S)):
                raise
            # That a host was idle while the others worked is an answer too.
            if isinstance(error, IdleError) and session.files:
                raise
    return await attempt()


@contextlib.asynccontextmanager
async def _channel(connections: Connections, server: Server) -> AsyncIterator[grpc.aio.Channel]:
    async with contextlib.AsyncExitStack() as stack:
        if server.node:
            connection = await connections.to(server.node, login=server.login)
            port = await stack.enter_async_context(connection.tunnel(server.port))
            route = f"ipv4:127.0.0.1:{port}"
        else:
            route = await _direct_route(server)
        yield await stack.enter_async_context(grpc.aio.insecure_channel(route, _CHANNEL))


async def _direct_route(server: Server) -> str:
    """gRPC's own resolver skips the system's name services, and does not say what failed."""
    try:
        async with asyncio.timeout(_CONNECT_S):
            _, writer = await asyncio.open_connection(server.host, server.port)
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(
            f"The host '{server.host}' is not known.", remedy="`hive nodes` lists the nodes."
        ) from error
    except TimeoutError as error:
        raise TimedOutError(
            f"{server} did not answer within {_CONNECT_S} s.",
            remedy="A firewall may be in the way. A host in `hive nodes` is reached through SSH.",
        ) from error
    except OSError as error:
        raise _no_server(server, "cannot connect") from error
    address = writer.get_extra_info("peername")[0]
    writer.close()
    return f"ipv6:[{address}]:{server.port}" if ":" in address else f"ipv4:{address}:{server.port}"


async def _profile(
    session: Session, channel: grpc.aio.Channel, server: Server, leftover: Leftover, start_ns: int
) -> Any:
    if session.stopping.is_set():
        raise InterruptedCaptureError(server)
    request = _request(session.options, leftover, start_ns)
    timeout = session.options.seconds + _REPLY_S
    call = asyncio.ensure_future(_call(channel, server, "Profile", request, timeout))
    try:
        if await session.is_stopped_before(call):
            await _terminate(channel, server, leftover.session_id)
        return _decode(server, "ProfileResponse", await call)
    except (NoServerError, asyncio.CancelledError):
        call.cancel()
        # Or the job would go on recording for nobody.
        await _terminate(channel, server, leftover.session_id)
        raise


def _request(options: Options, leftover: Leftover, start_ns: int) -> bytes:
    duration_ms = round(options.seconds * 1000)
    wanted = {
        "version": 1,
        "include_dataset_ops": options.dataset_ops,
        "host_tracer_level": options.host_level,
        "device_tracer_level": 1,
        "enable_hlo_proto": True,
        "start_timestamp_ns": start_ns,
        "duration_ms": duration_ms,
    }
    return protos.encode(
        "ProfileRequest",
        duration_ms=duration_ms,
        opts=wanted,
        emit_xspace=True,
        **leftover.request_fields,
    )


async def _terminate(channel: grpc.aio.Channel, server: Server, name: str) -> None:
    with contextlib.suppress(HiveError):
        request = protos.encode("TerminateRequest", session_id=name)
        await _call(channel, server, "Terminate", request, _CONNECT_S)


async def _call(
    channel: grpc.aio.Channel, server: Server, method: str, request: bytes, timeout: float
) -> bytes:
    call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
    call = channel.unary_unary(f"{_SERVICE}/{method}")
    try:
        return await call(request, timeout=timeout)
    except grpc.aio.AioRpcError as error:
        raise _failure(server, error) from error


def _decode(server: Server, message: str, reply: bytes) -> Any:
    try:
        return protos.decode(message, reply)
    except InputError as error:
        raise _no_server(server, "another service is there", UnsupportedError) from error


def _idle(server: Server) -> HiveError:
    return IdleError(
        f"The job at {server} was idle: its profiler recorded nothing.",
        remedy="Capture while it computes, or for longer.",
    )


def _no_server(server: Server, reason: str, kind: type[HiveError] = NoServerError) -> HiveError:
    return kind(
        f"No profiler server answers at {server} ({reason}).",
        remedy=f"Start one in the job, as with jax.profiler.start_server({server.port}).",
    )


def _failure(server: Server, error: grpc.aio.AioRpcError) -> HiveError:
    code, details = error.code(), error.details() or error.code().name
    if code == grpc.StatusCode.ALREADY_EXISTS or "another profiling session" in details.lower():
        return BusyError(
            f"The profiler at {server} is busy with another capture.",
            remedy="Try again when that one has ended.",
        )
    if code == grpc.StatusCode.UNAVAILABLE or "stream removed" in details.lower():
        return _no_server(server, "the connection failed or was lost")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return _no_server(server, "another service is there", UnsupportedError)
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return TimedOutError(
            f"The profiler at {server} sent nothing within {_REPLY_S} s of the end.",
            remedy="Capture for a shorter time, and check that host's clock.",
        )
    return HiveError(f"The profiler at {server} failed: {details}")
