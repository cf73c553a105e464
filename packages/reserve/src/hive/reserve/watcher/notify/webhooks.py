"""Posts notices to web addresses. An address is a secret, and appears in no message."""

import asyncio
import functools
import html
import ssl

import httpx

from hive.core import HiveError
from hive.reserve.domain.notices import StoredNotice
from hive.reserve.settings import WebhookSettings

TIMEOUT_S = 15


async def post(name: str, webhook: WebhookSettings, posted: StoredNotice) -> None:
    body = _for_slack(posted) if webhook.format == "slack" else _document(posted)
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            httpx.AsyncClient(verify=_trust(), timeout=None) as client,
            client.stream("POST", webhook.url, json=body) as response,
        ):
            if response.is_success:
                return
            reason = f"it answered {response.status_code}"
    except TimeoutError:
        reason = f"no answer within {TIMEOUT_S} s"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        reason = str(error).rstrip(".") if isinstance(error, httpx.NetworkError) else ""
        reason = reason or type(error).__name__
    raise HiveError(f"Cannot post to the webhook {name}: {reason}.")


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def _document(posted: StoredNotice) -> dict[str, object]:
    notice = posted.notice
    return {
        "version": 1,
        "id": posted.id,
        "at": posted.at.isoformat(timespec="seconds"),
        "kind": notice.kind,
        "user": notice.user,
        "title": notice.title,
        "text": notice.public_text or notice.text,
    }


def _for_slack(posted: StoredNotice) -> dict[str, object]:
    """Escaped, so that a booking's title can neither ping a channel nor pose as a link."""
    notice = posted.notice
    addressee = f"For {notice.user}: " if notice.user else ""
    text = f"{addressee}{notice.title}\n{notice.public_text or notice.text}"
    return {"text": html.escape(text.strip(), quote=False), "mrkdwn": False}
