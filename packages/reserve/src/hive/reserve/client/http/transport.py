"""Requests to a server: typed answers, retries, and failures in the user's terms."""

import os
import re
import secrets
import socket
import ssl
import time
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib import metadata
from typing import Any, TypeVar, cast
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from hive.core import InputError, Target, load_inventory, select
from hive.reserve.api import IDEMPOTENCY_KEY, PREFIX, TIME_ZONE
from hive.reserve.api.errors import rebuild
from hive.reserve.api.responses import Page
from hive.reserve.client.clock import local_zone_name
from hive.reserve.domain.errors import ServerError, UnauthenticatedError

T = TypeVar("T")
Query = Mapping[str, object]

PAUSES_S = (0.25, 0.5, 1.0, 2.0)
"""Before each further try, which together outlast a server's restart."""
CONNECT_TIMEOUT_S = 8.0
ANSWER_TIMEOUT = timedelta(minutes=2)
PAGE = 1000

_GATEWAY_STATUSES = (502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


def own_version() -> str:
    return metadata.version("hivectl-reserve")


def segment(name: object) -> str:
    """As one part of a path, which even `..` stays."""
    return quote(str(name), safe="", errors="replace").replace(".", "%2E")


class Transport:
    """Threads may share one. Redirects are not followed, so the token goes nowhere else."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        ca: str | None = None,
        timeout: timedelta = ANSWER_TIMEOUT,
    ) -> None:
        self.url = url
        seconds = timeout.total_seconds()
        self._timeout = httpx.Timeout(seconds, connect=min(seconds, CONNECT_TIMEOUT_S))
        self._token = token
        headers = {"User-Agent": f"hivectl-reserve/{own_version()}"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        if zone := local_zone_name():  # For the times in a refusal.
            headers[TIME_ZONE] = zone
        self._client = httpx.Client(
            base_url=f"{url}/{PREFIX.strip('/')}",
            headers=headers,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            verify=_trusting(ca) if url.startswith("https:") else _NO_TLS,
            timeout=self._timeout,
        )

    def get(self, kind: type[T], path: str, **query: object) -> T:
        return self.call(kind, "GET", path, **query)

    def get_if_any(self, kind: type[T], path: str) -> T | None:
        answer = self.send("GET", path)
        return None if answer.content == b"null" else self._decoded(kind, answer)

    def call(
        self, kind: type[T], method: str, path: str, body: object = None, /, **query: object
    ) -> T:
        return self._decoded(kind, self.send(method, path, body, **query))

    def pages(
        self, kind: type[T], path: str, *, most: int | None = None, **query: object
    ) -> list[T]:
        """The items of every page, or the first so many."""
        items: list[T] = []
        cursor = None
        while most is None or len(items) < most:
            limit = min(PAGE, most - len(items)) if most else PAGE
            page, cursor = self._page(
                kind, self.send("GET", path, **query, limit=limit, cursor=cursor)
            )
            items += page
            if cursor is None:
                break
        return items

    def items(
        self, kind: type[T], method: str, path: str, body: object = None, /, **query: object
    ) -> list[T]:
        """Of a list that comes whole."""
        return self._page(kind, self.send(method, path, body, **query))[0]

    def send(
        self, method: str, path: str, body: object = None, /, **query: object
    ) -> httpx.Response:
        """`body` goes as JSON, unless it is bytes."""
        return self._answer(self._request(method, path, body, query), stream=False)

    def download(self, path: str, /, **query: object) -> Generator[bytes, None, None]:
        with closing(self._answer(self._request("GET", path, None, query), stream=True)) as answer:
            try:
                yield from answer.iter_bytes()
            except httpx.RequestError as error:
                raise ServerError(f"What {self.url} sent was cut short.") from error

    def close(self) -> None:
        self._client.close()

    def _request(self, method: str, path: str, body: object, query: Query) -> httpx.Request:
        # Every try carries the same key, so a change whose answer was lost is not made twice.
        headers = {} if method == "GET" else {IDEMPOTENCY_KEY: secrets.token_urlsafe(18)}
        if body is not None:
            is_raw = isinstance(body, bytes)
            headers["Content-Type"] = "application/gzip" if is_raw else "application/json"
        with _as_text():
            content = body if body is None or isinstance(body, bytes) else to_json(body)
            params = {key: _in_query(value) for key, value in query.items() if value is not None}
            return self._client.build_request(
                method, path, params=params, content=content, headers=headers
            )

    def _answer(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        pauses, may_have_arrived = iter(PAUSES_S), False
        while True:
            try:
                return self._try(request, stream=stream)
            except (httpx.RequestError, _NoServerBehindProxyError) as error:
                may_have_arrived |= not isinstance(error, _NEVER_SENT)
                if not _may_pass(error) or (pause := next(pauses, None)) is None:
                    unsure = may_have_arrived and request.method != "GET"
                    raise _unreachable(self.url, error, self._timeout, unsure=unsure) from error
            time.sleep(pause)

    def _try(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        answer = self._client.send(request, stream=stream)
        if answer.is_success:
            return answer
        with closing(answer):
            body = answer.read()
        if not body.lstrip().startswith(b'{"error"'):
            raise self._foreign(answer)
        error = rebuild(answer.status_code, body)
        if isinstance(error, UnauthenticatedError) and self._token:
            raise UnauthenticatedError(
                f"{self.url} does not take your token. It may have been revoked, or have expired.",
                remedy=f"Run `hive reserve login {self.url}`.",
            )
        raise error

    def _foreign(self, answer: httpx.Response) -> Exception:
        """For an answer that is a proxy's, or another program's."""
        said = f"{answer.status_code} {httpx.codes.get_reason_phrase(answer.status_code)}".strip()
        if answer.status_code in _GATEWAY_STATUSES:
            return _NoServerBehindProxyError(f"its proxy says {said}")
        if answer.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return InputError(
                f"The proxy in front of {self.url} takes no request as large as this one.",
                remedy="Its admin can raise that limit, which nginx calls client_max_body_size.",
            )
        remedy = "Check the address, with its https:// and any path."
        if answer.next_request:
            target = str(answer.next_request.url).partition(PREFIX.strip("/"))[0].rstrip("/")
            remedy = f"It points to {target[:200]}. If you trust that, log in there."
        return ServerError(f"{self.url} does not answer as a hive server: {said}.", remedy=remedy)

    def _page(self, kind: type[T], answer: httpx.Response) -> tuple[list[T], str | None]:
        page = self._decoded(Page[kind], answer)  # type: ignore[valid-type]
        return page.items, page.next

    def _decoded(self, kind: type[T], answer: httpx.Response) -> T:
        try:
            decoded: T = _adapter(cast(Hashable, kind)).validate_json(answer.content)
        except (ValidationError, InputError) as error:
            if "json" not in answer.headers.get("Content-Type", ""):
                raise self._foreign(answer) from error
            raise ServerError(
                f"This hive, {own_version()}, cannot read what {self.url} answered.",
                remedy="`hive doctor` shows the server's version. Install the same one.",
            ) from error
        return decoded


class _NoServerBehindProxyError(Exception):
    pass


_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""It trusts nobody, and spares plain HTTP the loading of certificates."""


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _trusting(ca: str | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()  # Where a lab's own authority is, if its machines know it.
    if ca:
        context.load_verify_locations(cadata=ca)
    return context


def _in_query(value: object) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return list(value) if isinstance(value, set | frozenset) else value


@contextmanager
def _as_text() -> Iterator[None]:
    try:
        yield
    except (UnicodeError, PydanticSerializationError):
        raise InputError("An argument has bytes that are not text.") from None
    except httpx.InvalidURL:
        raise InputError("The arguments are too long for a request.") from None


def _cause(error: BaseException | None, kind: type[T]) -> T | None:
    while error and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, kind) else None


def _may_pass(error: Exception) -> bool:
    """Whether another try could go better, and soon."""
    if _cause(error, ssl.SSLEOFError):
        return True
    lasting = _cause(error, ssl.SSLError) or _cause(error, socket.gaierror)
    return not lasting and not isinstance(error, httpx.TimeoutException)


def _unreachable(
    url: str, error: Exception, timeout: httpx.Timeout, *, unsure: bool
) -> ServerError:
    if refusal := _cause(error, ssl.SSLCertVerificationError):
        return ServerError(
            f"The certificate of {url} is not trusted: {refusal.verify_message.rstrip('.')}.",
            remedy="If your lab has its own authority, log in with --ca-file. Else tell the admin.",
        )
    remedy = "Check your network, or ask its admin whether it is running."
    if isinstance(error, httpx.TimeoutException):
        seconds = timeout.connect if isinstance(error, _NEVER_SENT) else timeout.read
        reason = f"no answer within {seconds:g} s"
    elif _cause(error, socket.gaierror):
        reason = "no such host name"
    elif _cause(error, ssl.SSLError):
        reason, remedy = "it does not speak TLS", "Check the port, and whether it is http://."
    elif (failure := _cause(error, OSError)) and failure.errno:
        reason = os.strerror(failure.errno).lower()
    elif isinstance(error, httpx.RemoteProtocolError):
        reason = "it hung up"
    else:
        reason = str(error).rstrip(".")
    if unsure:
        remedy = "The change may have been made all the same. Look before you repeat it."
    return ServerError(f"Cannot reach the server {url}: {reason}.", remedy=remedy)


_TERM = re.compile(r"(?:\[[^\]]*\]?|[^\s,\[])+")
_OF_A_KIND = re.compile(r"[a-z][\w-]*:")
_LOCAL = re.compile(r"local(?=/|$)")


def for_server(selectors: Sequence[str]) -> tuple[str, ...]:
    """`booking:12` becomes its GPUs, and `local` this machine's name. The rest stays as typed."""
    return tuple(_TERM.sub(lambda term: _shared(term[0]), selector) for selector in selectors)


def _shared(term: str) -> str:
    if _OF_A_KIND.match(term):
        return ",".join(name for target in select(term) for name in _names(target))
    if not _LOCAL.match(term):
        return term
    if not ((here := load_inventory().get("local")) and here.secondhand):
        raise InputError(
            "This machine is not one of the server's nodes.", remedy="`hive reserve` shows those."
        )
    return _LOCAL.sub(here.name, term)


def _names(target: Target) -> Iterator[str]:
    if target.devices is None:
        yield target.node.name
    for device in target.devices or ():
        yield f"{target.node.name}/{device}"
