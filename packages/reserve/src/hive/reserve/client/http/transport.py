"""Requests to a server: typed answers, retries, and failures in the user's terms."""

import os
import re
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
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
from hive.reserve.api import CLIENT_NAME, IDEMPOTENCY_KEY, PREFIX, REVISION, TIME_ZONE
from hive.reserve.api.responses import SEE_OPENAPI, Page, ServerInfo, rebuild
from hive.reserve.client.clock import local_zone_name
from hive.reserve.domain.errors import NotFoundError, ServerError, UnauthenticatedError

T = TypeVar("T")
Query = Mapping[str, object]

PAUSES_S = (0.25, 0.5, 1.0, 2.0)
"""The pauses before the retries, which together outlast a server's restart."""
CONNECT_TIMEOUT_S = 8.0
ANSWER_TIMEOUT = timedelta(minutes=2)
PAGE = 1000


class _NoServerBehindProxyError(Exception):
    """A proxy answered that it cannot reach the server."""


_GATEWAY_STATUSES = (502, 503, 504)
_UNANSWERED = (httpx.RequestError, _NoServerBehindProxyError)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


def own_version() -> str:
    """Return the installed version of hivectl-reserve."""
    return metadata.version(CLIENT_NAME)


def segment(name: object) -> str:
    """Escape a name, even `..`, so that it stays one segment of a URL's path."""
    return quote(str(name), safe="", errors="replace").replace(".", "%2E")


class Transport:
    """Sends requests to one server, and decodes its answers and errors.

    Threads may share a transport. Redirects are not followed, so the token goes nowhere else.
    """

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
        headers = {"User-Agent": f"{CLIENT_NAME}/{own_version()} (api {REVISION})"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        if zone := local_zone_name():  # The server writes the times in its messages in it.
            headers[TIME_ZONE] = zone
        self._client = httpx.Client(
            base_url=f"{url}/{PREFIX.strip('/')}",
            headers=headers,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            verify=_tls_context(ca) if url.startswith("https:") else _NO_TLS,
            timeout=self._timeout,
        )

    def get(self, kind: type[T], path: str, **query: object) -> T:
        """Send a GET request, and decode the answer as `kind`."""
        return self.call(kind, "GET", path, **query)

    def get_if_any(self, kind: type[T], path: str) -> T | None:
        """Send a GET request, and decode the answer as `kind`, or as None if it is null."""
        answer = self.send("GET", path)
        return None if answer.content == b"null" else self._decoded(kind, answer)

    def call(
        self, kind: type[T], method: str, path: str, body: object = None, /, **query: object
    ) -> T:
        """Send a request with any method, and decode the answer as `kind`."""
        return self._decoded(kind, self.send(method, path, body, **query))

    def pages(
        self, kind: type[T], path: str, *, most: int | None = None, **query: object
    ) -> list[T]:
        """Return the items of every page of a list, or only the first `most`."""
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
        """Return the items of a list that the server sends as a single page."""
        return self._page(kind, self.send(method, path, body, **query))[0]

    def send(
        self, method: str, path: str, body: object = None, /, **query: object
    ) -> httpx.Response:
        """Send a request and return the raw answer. `body` goes as JSON, unless it is bytes."""
        return self._answer(self._request(method, path, body, query), stream=False)

    def download(self, path: str, /, **query: object) -> Generator[bytes, None, None]:
        """Yield the body of a GET request's answer in chunks, as it arrives."""
        with closing(self._answer(self._request("GET", path, None, query), stream=True)) as answer:
            try:
                yield from answer.iter_bytes()
            except httpx.RequestError as error:
                raise ServerError(f"What {self.url} sent was cut short.") from error

    def server_info(self) -> ServerInfo:
        """Ask the server about itself, and raise `ServerError` if it is too old for this client.

        A newer server is accepted. It refuses whichever requests this client is too old for.
        """
        try:
            info = self.get(ServerInfo, "server")
        except NotFoundError:
            raise ServerError(
                f"{self.url} does not have the API of this hive, {own_version()}.",
                remedy="Check the address's path, or install the server's version of hive.",
            ) from None
        if info.api_revision < REVISION:
            raise ServerError(
                f"The server {self.url} is too old for this hive. It speaks revision "
                f"{info.api_revision} of the API, and this hive needs revision {REVISION}.",
                remedy="Ask its admin to upgrade the server, or install the hive that it runs.",
            )
        return info

    def close(self) -> None:
        """Close the connections that are kept open between requests."""
        self._client.close()

    def _request(self, method: str, path: str, body: object, query: Query) -> httpx.Request:
        # Every try carries the same key, so a change whose answer was lost is not made twice.
        headers = {} if method == "GET" else {IDEMPOTENCY_KEY: secrets.token_urlsafe(18)}
        if body is not None:
            is_raw = isinstance(body, bytes)
            headers["Content-Type"] = "application/gzip" if is_raw else "application/json"
        with _encoding_errors():
            content = body if body is None or isinstance(body, bytes) else to_json(body)
            params = {key: _in_query(value) for key, value in query.items() if value is not None}
            return self._client.build_request(
                method, path, params=params, content=content, headers=headers
            )

    def _answer(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        """Send a request, and retry it if it fails in a way that may pass soon."""
        failures: list[Exception] = []

        def attempt() -> httpx.Response:
            try:
                return self._send_once(request, stream=stream)
            except _UNANSWERED as error:
                failures.append(error)
                raise

        try:
            return _with_retries(attempt)
        except _UNANSWERED as error:
            may_have_arrived = not all(isinstance(failure, _NEVER_SENT) for failure in failures)
            unsure = may_have_arrived and request.method != "GET"
            raise _unreachable_error(self.url, error, self._timeout, unsure=unsure) from error

    def _send_once(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        answer = self._client.send(request, stream=stream)
        if answer.is_success:
            return answer
        with closing(answer):
            body = answer.read()
        if not body.lstrip().startswith(b'{"error"'):
            raise self._foreign_error(answer)
        error = rebuild(answer.status_code, body)
        if isinstance(error, UnauthenticatedError) and self._token:
            raise UnauthenticatedError(
                f"{self.url} does not take your token. It may have been revoked, or have expired.",
                remedy=f"Run `hive reserve login {self.url}`.",
            )
        if error.remedy == SEE_OPENAPI:
            self._rule_out_old_server(request)
        raise error

    def _rule_out_old_server(self, request: httpx.Request) -> None:
        """Raise the clearer error if a request was misunderstood because the server is too old.

        The revision is otherwise checked only every few minutes.
        """
        if not request.url.path.endswith(f"{PREFIX}/server"):
            self.server_info()

    def _foreign_error(self, answer: httpx.Response) -> Exception:
        """Return the error for an answer that came from a proxy or from another program."""
        status = f"{answer.status_code} {httpx.codes.get_reason_phrase(answer.status_code)}".strip()
        if answer.status_code in _GATEWAY_STATUSES:
            return _NoServerBehindProxyError(f"its proxy says {status}")
        if answer.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return InputError(
                f"The proxy in front of {self.url} takes no request as large as this one.",
                remedy="Its admin can raise that limit, which nginx calls client_max_body_size.",
            )
        remedy = "Check the address, with its https:// and any path."
        if answer.next_request:
            target = str(answer.next_request.url).partition(PREFIX.strip("/"))[0].rstrip("/")
            remedy = f"It points to {target[:200]}. If you trust that, log in there."
        return ServerError(f"{self.url} does not answer as a hive server: {status}.", remedy=remedy)

    def _page(self, kind: type[T], answer: httpx.Response) -> tuple[list[T], str | None]:
        page = self._decoded(Page[kind], answer)  # type: ignore[valid-type]
        return page.items, page.next

    def _decoded(self, kind: type[T], answer: httpx.Response) -> T:
        try:
            decoded: T = _adapter(cast(Hashable, kind)).validate_json(answer.content)
        except (ValidationError, InputError) as error:
            if "json" not in answer.headers.get("Content-Type", ""):
                raise self._foreign_error(answer) from error
            self._rule_out_old_server(answer.request)
            raise ServerError(
                f"This hive, {own_version()}, cannot read what {self.url} answered.",
                remedy="`hive doctor` shows the server's version. Install the same one.",
            ) from error
        return decoded


_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""This context trusts nobody, and saves plain HTTP the time of loading certificates."""


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _tls_context(ca: str | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()  # The system's store may have the lab's own authority.
    if ca:
        context.load_verify_locations(cadata=ca)
    return context


def _in_query(value: object) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return list(value) if isinstance(value, set | frozenset) else value


@contextmanager
def _encoding_errors() -> Iterator[None]:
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


def _with_retries(attempt: Callable[[], T]) -> T:
    """Call `attempt`, and repeat it after each of `PAUSES_S` while its failure is transient."""
    try:
        return attempt()
    except _UNANSWERED as error:
        if not (PAUSES_S and _is_transient(error)):
            raise
    import tenacity  # Most commands never retry, and need not load it.

    time.sleep(PAUSES_S[0])
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES_S[1:] or [0])),
        stop=tenacity.stop_after_attempt(len(PAUSES_S)),
        reraise=True,
    )
    return retrying(attempt)


def _is_transient(error: BaseException) -> bool:
    """Return whether a retry could succeed soon."""
    if not isinstance(error, _UNANSWERED):
        return False
    if _cause(error, ssl.SSLEOFError):
        return True
    lasting = _cause(error, ssl.SSLError) or _cause(error, socket.gaierror)
    return not lasting and not isinstance(error, httpx.TimeoutException)


def _unreachable_error(
    url: str, error: Exception, timeout: httpx.Timeout, *, unsure: bool
) -> ServerError:
    if refusal := _cause(error, ssl.SSLCertVerificationError):
        return ServerError(
            f"The certificate of {url} is not trusted: {refusal.verify_message.rstrip('.')}.",
            remedy="Log in with --ca-file if your lab has its own authority, or tell the admin.",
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
_KIND_PREFIX = re.compile(r"[a-z][\w-]*:")
_LOCAL = re.compile(r"local(?=/|$)")


def for_server(selectors: Sequence[str]) -> tuple[str, ...]:
    """Rewrite the selectors that only this machine can resolve.

    `booking:12` becomes its GPUs, and `local` becomes this machine's name. The rest stay as typed.
    """
    return tuple(
        _TERM.sub(lambda term: _term_for_server(term[0]), selector) for selector in selectors
    )


def _term_for_server(term: str) -> str:
    if _KIND_PREFIX.match(term):
        return ",".join(name for target in select(term) for name in _names(target))
    if not _LOCAL.match(term):
        return term
    if not ((here := load_inventory().get("local")) and here.secondhand):
        raise InputError(
            "This machine is not one of the server's nodes.",
            remedy="`hive reserve` lists the server's nodes.",
        )
    return _LOCAL.sub(here.name, term)


def _names(target: Target) -> Iterator[str]:
    if target.devices is None:
        yield target.node.name
    for device in target.devices or ():
        yield f"{target.node.name}/{device}"
