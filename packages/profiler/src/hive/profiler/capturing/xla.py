"""The gRPC profiler service of JAX, TensorFlow and PyTorch/XLA."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from pathlib import Path

import grpc

from hive.core import Connections, HiveError, InputError, TimedOutError, replacing
from hive.profiler import protos
from hive.profiler.capturing.logdir import file_name
from hive.profiler.capturing.outcomes import outcomes_of
from hive.profiler.capturing.sources import Server

_METHOD = "/tensorflow.ProfilerService/Profile"
_CHANNEL = (("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0))
_CONNECT_S = 10
_REPLY_S = 300
_LEAD_NS = 500_000_000


class NoServerError(HiveError):
    code = "no-server"

    def __init__(self, server: Server, reason: str) -> None:
        super().__init__(
            f"No profiler server answers at {server} ({reason}).",
            remedy=f"Start one in the job, as with jax.profiler.start_server({server.port}).",
        )


class IdleError(HiveError):
    code = "idle"


class BusyError(HiveError):
    code = "busy"


async def capture_servers(
    connections: Connections, servers: Sequence[Server], duration: timedelta, folder: Path
) -> list[Path | HiveError]:
    """Every route is opened first, so that all the servers can start at one moment."""
    async with contextlib.AsyncExitStack() as opened:
        routes = await outcomes_of(
            opened.enter_async_context(_route(connections, server)) for server in servers
        )
        request = _request(duration, time.time_ns() + _LEAD_NS if len(servers) > 1 else 0)

        async def save(server: Server, route: str | HiveError) -> Path:
            if isinstance(route, HiveError):
                raise route
            xspace = await _profile(server, route, request, duration)
            file = folder / file_name(str(server), ".xplane.pb")
            with replacing(file) as draft:
                draft.write_bytes(xspace)
            return file

        return await outcomes_of(map(save, servers, routes))


@contextlib.asynccontextmanager
async def _route(connections: Connections, server: Server) -> AsyncIterator[str]:
    """The server as a gRPC target."""
    if server.node is None:
        yield await _direct_route(server)
        return
    connection = await connections.to(server.node)
    async with connection.tunnel(server.port) as port:
        yield f"ipv4:127.0.0.1:{port}"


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
        raise NoServerError(server, f"no reply in {_CONNECT_S} s") from error
    except OSError as error:
        raise NoServerError(server, "cannot connect") from error
    address = writer.get_extra_info("peername")[0]
    writer.close()
    return f"ipv6:[{address}]:{server.port}" if ":" in address else f"ipv4:{address}:{server.port}"


def _request(duration: timedelta, start_ns: int) -> bytes:
    options = {
        "version": 1,
        "include_dataset_ops": True,
        "host_tracer_level": 2,
        "device_tracer_level": 1,
        "enable_hlo_proto": True,
        "start_timestamp_ns": start_ns,
        "duration_ms": duration // timedelta(milliseconds=1),
    }
    # Without emit_xspace, the server writes the trace into the job's own folder.
    return protos.encode(
        "ProfileRequest", opts=options, session_id=secrets.token_hex(8), emit_xspace=True
    )


async def _profile(server: Server, route: str, request: bytes, duration: timedelta) -> bytes:
    try:
        async with grpc.aio.insecure_channel(route, _CHANNEL) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHOD)
            reply = await call(request, timeout=duration.total_seconds() + _REPLY_S)
        response = protos.decode("ProfileResponse", reply)
    except grpc.aio.AioRpcError as error:
        raise _failure(server, error) from error
    except InputError as error:
        raise NoServerError(server, "another service is there") from error
    if response.empty_trace or not (xspace := response.xspace):
        raise IdleError(
            f"The job at {server} was idle: its profiler recorded nothing.",
            remedy="Capture while it computes, or raise --duration.",
        )
    return bytes(xspace)


def _failure(server: Server, error: grpc.aio.AioRpcError) -> HiveError:
    details = error.details() or error.code().name
    if "another profiling session" in details.lower():
        return BusyError(
            f"The profiler at {server} is busy with another capture.",
            remedy="Try again when that one has ended.",
        )
    match error.code():
        case grpc.StatusCode.UNAVAILABLE:
            return NoServerError(server, "the connection failed or was lost")
        case grpc.StatusCode.UNIMPLEMENTED:
            return NoServerError(server, "another service is there")
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return TimedOutError(
                f"The profiler at {server} sent no trace within {_REPLY_S} s of the end.",
                remedy="Lower --duration, and check that host's clock.",
            )
    return HiveError(f"The profiler at {server} failed: {details}")
