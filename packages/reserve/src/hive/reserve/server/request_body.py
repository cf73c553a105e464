"""Reads a request's body within its limits, without delaying other requests."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

import pydantic_core
from fastapi import Request, UploadFile
from fastapi.concurrency import run_in_threadpool

from hive.core import HiveError, InputError, format_memory
from hive.reserve.domain.errors import TooLargeError

BODY_TAKES_S = 600
ARRIVING_PER_USER = 2
IN_MEMORY = 4
NO_NUL = "A request cannot hold the character NUL."


class LimitedRequest(Request):
    """A request whose body is limited in size, and whose JSON a database can store."""

    def __init__(self, request: Request, limit_mib: int) -> None:
        super().__init__(request.scope, request.receive)
        self._limit_mib = limit_mib
        self._require_within(int(self.headers.get("content-length", 0)))

    async def stream(self) -> AsyncGenerator[bytes, None]:
        """Yield the body's chunks, and raise an error once it is too large or too slow."""
        size, chunks = 0, super().stream()
        deadline = asyncio.get_running_loop().time() + BODY_TAKES_S
        while (chunk := await _next_by(deadline, chunks)) is not None:
            self._require_within(size := size + len(chunk))
            yield chunk

    async def json(self) -> Any:
        """Parse the body, and refuse NUL, NaN and invalid UTF-8."""
        return _parsed(await self.body())

    def _require_within(self, size: int) -> None:
        if size > self._limit_mib * 1024**2:
            limit = format_memory(self._limit_mib)
            raise TooLargeError(f"The request is larger than the limit of {limit}.")


class LargeRequest(Request):
    """A request whose large body has arrived. `validate` turns its JSON into the route's type."""

    def __init__(self, request: Request, body: bytes, validate: Callable[[Any], Any]) -> None:
        super().__init__(request.scope, request.receive)
        self._content, self._validate = body, validate

    async def body(self) -> bytes:
        """Return the body, which has already been received."""
        return self._content

    async def json(self) -> Any:
        """Parse and validate the body in a worker thread."""
        return await run_in_threadpool(lambda: self._validate(_by_item(_parsed(self._content))))


class LargeBodies:
    """Spools large bodies to disk, so that a slow upload delays only its sender's others."""

    def __init__(self) -> None:
        self._arriving = WeakValueDictionary[str, asyncio.Semaphore]()
        self._in_memory = asyncio.Semaphore(IN_MEMORY)

    @asynccontextmanager
    async def receive(self, request: LimitedRequest, user: str) -> AsyncIterator[bytes]:
        """Receive a body to disk, and yield it once there is room for it in memory."""
        async with self._arriving.setdefault(user, asyncio.Semaphore(ARRIVING_PER_USER)):
            with tempfile.SpooledTemporaryFile(1024**2) as file:
                await _save(request, spool := UploadFile(file))  # type: ignore[arg-type]
                async with self._in_memory:
                    yield await spool.read()


async def _save(request: Request, spool: UploadFile) -> None:
    try:
        async for chunk in request.stream():
            await spool.write(chunk)
        await spool.seek(0)
    except OSError as error:
        raise HiveError(
            f"The server cannot keep the request in its temporary folder: {error.strerror}."
        ) from error


async def _next_by(deadline: float, chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        async with asyncio.timeout_at(deadline):
            return await anext(chunks, None)
    except TimeoutError:
        raise InputError(f"The body did not arrive within {BODY_TAKES_S} s.") from None


def _parsed(body: bytes) -> Any:
    if rb"\u0000" in body.replace(rb"\\", b""):
        raise InputError(NO_NUL)
    try:
        return pydantic_core.from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"The body is not JSON in UTF-8: {error}.") from None


def _by_item(document: Any) -> Any:
    """Turn the document's lists into generators, so that the event loop keeps running.

    pydantic holds the GIL while it validates a whole list, but not between a generator's items.
    """
    if not isinstance(document, dict):
        return document
    return {
        key: (item for item in value) if isinstance(value, list) else value
        for key, value in document.items()
    }
