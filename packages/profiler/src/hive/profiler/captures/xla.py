"""The client of the gRPC profiler service that JAX, TensorFlow and PyTorch/XLA offer."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc
import tenacity

from hive.core import (
    Connection,
    Connections,
    HiveError,
    InputError,
    Node,
    TimedOutError,
    atomic_write,
)
from hive.profiler import protos
from hive.profiler.captures.errors import (
    BusyError,
    IdleError,
    InterruptedCaptureError,
    NoServerError,
)
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import Server

_SERVICE = "/tensorflow.ProfilerService"
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Without this, a retry would share the last attempt's connection and wait out gRPC's back-off.
    ("grpc.use_local_subchannel_pool", 1),
)
_CONNECT_TIMEOUT_S = 10
_REPLY_TIMEOUT_S = 300
_START_DELAY_NS = 500_000_000
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 8

_HOST_ROOT, _HOST_STEM = "/tmp", "trace"


class UnsupportedError(NoServerError):
    """A gRPC server answers, but it does not have the method that was called."""


class _HostTraceFile:
    """The file on the server's host where an older server saves the trace that it cannot send.

    Each request has its own. A server that can send its trace writes nothing there.
    """

    def __init__(self, connections: Connections, server: Server) -> None:
        self._connections, self._server = connections, server
        self.session_id = f"hive-profile-{secrets.token_hex(8)}"
        self._folder = f"{_HOST_ROOT}/{self.session_id}"

    @property
    def request_fields(self) -> dict[str, str]:
        return {
            "repository_root": _HOST_ROOT,
            "session_id": self.session_id,
            "host_name": _HOST_STEM,
        }

    async def move_to(self, file: Path) -> None:
        saved = f"{self._folder}/{_HOST_STEM}.xplane.pb"
        try:
            await (await self._host()).get(saved, file, overwrite=True)
        except HiveError as error:
            raise HiveError(
                f"The profiler at {self._server} is too old to send its trace, and saved it on its "
                f"host as {saved}.",
                remedy="Copy it from there. hive does that itself for a host in `hive nodes`.",
            ) from error
        await self.remove()

    async def remove(self) -> None:
        with contextlib.suppress(HiveError):
            await (await self._host()).run(["rm", "-rf", self._folder])

    async def _host(self) -> Connection:
        """Connect to the server's host. One that is not a node is readable only if it is local."""
        node = self._server.node or Node(name="local", local=True)
        return await self._connections.to(node, login=self._server.login)


async def record(session: CaptureSession, server: Server) -> None:
    """Record an XSpace from a profiler server, with retries, and add it to the session."""
    file = session.trace_path(str(server), ".xplane.pb")

    async def attempt() -> None:
        host_file = _HostTraceFile(session.connections, server)
        async with _channel(session.connections, server) as channel:
            ready_ns = await session.wait_for_other_sources(str(server))
            start_ns = ready_ns + _START_DELAY_NS if ready_ns else 0
            response = await _profile(session, channel, server, host_file, start_ns)
        if response.empty_trace:
            await host_file.remove()
            raise InterruptedCaptureError(server) if session.stopping.is_set() else _idle(server)
        if xspace := response.xspace:
            await asyncio.to_thread(_save, xspace, file)
        else:
            await host_file.move_to(file)

    await _with_retries(session, attempt)
    session.files[file] = str(server)
    if server.node:
        session.nodes[file] = server.node


def _save(xspace: bytes, file: Path) -> None:
    with atomic_write(file) as draft:
        draft.write_bytes(xspace)


async def call_monitor(
    connections: Connections, server: Server, *, seconds: float, level: int, timestamp: bool
) -> Any:
    """Return the server's MonitorResponse, or raise `UnsupportedError` if it has no such call."""
    request = protos.encode(
        "MonitorRequest", duration_ms=round(seconds * 1000), level=level, timestamp=timestamp
    )
    async with _channel(connections, server) as channel:
        reply = await _call(channel, server, "Monitor", request, seconds + _REPLY_TIMEOUT_S)
    return _decode(server, "MonitorResponse", reply)


async def _with_retries(session: CaptureSession, attempt: Callable[[], Awaitable[None]]) -> None:
    """Retry with exponential back-off while the server is absent, busy or idle."""

    async def pause_or_give_up(state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        stopped = not await session.pause(backoff(state))
        # If other hosts gave traces meanwhile, that this one was idle is a result in itself.
        if error and (stopped or (isinstance(error, IdleError) and session.files)):
            raise error

    backoff = tenacity.wait_exponential(multiplier=_FIRST_PAUSE_S, max=_LONGEST_PAUSE_S)
    await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(_is_temporary),
        stop=tenacity.stop_after_attempt(session.options.attempts),
        before_sleep=pause_or_give_up,  # Unlike tenacity's own sleep, this one ends at Ctrl-C.
        reraise=True,
    )(attempt)


def _is_temporary(error: BaseException) -> bool:
    if isinstance(error, UnsupportedError):
        return False
    return isinstance(error, NoServerError | BusyError | IdleError)


@contextlib.asynccontextmanager
async def _channel(connections: Connections, server: Server) -> AsyncIterator[grpc.aio.Channel]:
    async with contextlib.AsyncExitStack() as stack:
        if server.node:
            connection = await connections.to(server.node, login=server.login)
            port = await stack.enter_async_context(connection.tunnel(server.port))
            route = f"ipv4:127.0.0.1:{port}"
        else:
            route = await _direct_route(server)
        yield await stack.enter_async_context(grpc.aio.insecure_channel(route, _CHANNEL_OPTIONS))


async def _direct_route(server: Server) -> str:
    """Connect once, and return the address that worked as a gRPC target.

    gRPC's own resolver skips the system's name services, and does not say what failed.
    """
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            _, writer = await asyncio.open_connection(server.host, server.port)
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(
            f"The host '{server.host}' is not known.", remedy="`hive nodes` lists the nodes."
        ) from error
    except TimeoutError as error:
        raise TimedOutError(
            f"{server} did not answer within {_CONNECT_TIMEOUT_S} s.",
            remedy="A firewall may be in the way. A host in `hive nodes` is reached through SSH.",
        ) from error
    except OSError as error:
        raise _no_server(server, "cannot connect") from error
    address = writer.get_extra_info("peername")[0]
    writer.close()
    return f"ipv6:[{address}]:{server.port}" if ":" in address else f"ipv4:{address}:{server.port}"


async def _profile(
    session: CaptureSession,
    channel: grpc.aio.Channel,
    server: Server,
    host_file: _HostTraceFile,
    start_ns: int,
) -> Any:
    if session.stopping.is_set():
        raise InterruptedCaptureError(server)
    request = _request(session.options, host_file, start_ns)
    timeout = session.options.seconds + _REPLY_TIMEOUT_S
    call = asyncio.ensure_future(_call(channel, server, "Profile", request, timeout))
    try:
        if await session.is_stopped_before(call):
            await _terminate(channel, server, host_file.session_id)
        return _decode(server, "ProfileResponse", await call)
    except (NoServerError, asyncio.CancelledError):
        call.cancel()
        # Without this, the job would go on recording after the client has gone.
        await _terminate(channel, server, host_file.session_id)
        raise


def _request(options: CaptureOptions, host_file: _HostTraceFile, start_ns: int) -> bytes:
    duration_ms = round(options.seconds * 1000)
    profile_options = {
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
        opts=profile_options,
        emit_xspace=True,
        **host_file.request_fields,
    )


async def _terminate(channel: grpc.aio.Channel, server: Server, name: str) -> None:
    with contextlib.suppress(HiveError):
        request = protos.encode("TerminateRequest", session_id=name)
        await _call(channel, server, "Terminate", request, _CONNECT_TIMEOUT_S)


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


def _no_server(
    server: Server, reason: str, error_class: type[HiveError] = NoServerError
) -> HiveError:
    return error_class(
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
            f"The profiler at {server} sent nothing within {_REPLY_TIMEOUT_S} s of the end.",
            remedy="Capture for a shorter time, and check that host's clock.",
        )
    return HiveError(f"The profiler at {server} failed: {details}")
