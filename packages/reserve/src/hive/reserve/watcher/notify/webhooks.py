"""Posts notices to webhooks. A webhook's URL is a secret, so it appears in no message."""

import asyncio
import functools
import html
import ssl

import httpx

from hive.core import HiveError
from hive.reserve.domain.notices import StoredNotice
from hive.reserve.settings import WebhookSettings

TIMEOUT_S = 15


async def post(name: str, webhook: WebhookSettings, stored: StoredNotice) -> None:
    """Post a notice to a webhook in its configured format, or raise `HiveError` with the reason."""
    body = _slack_body(stored) if webhook.format == "slack" else _json_body(stored)
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            httpx.AsyncClient(verify=_tls_context(), timeout=None) as client,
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
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _json_body(stored: StoredNotice) -> dict[str, object]:
    notice = stored.notice
    return {
        "version": 1,
        "id": stored.id,
        "at": stored.at.isoformat(timespec="seconds"),
        "kind": notice.kind,
        "user": notice.user,
        "title": notice.title,
        "text": notice.public_text or notice.text,
    }


def _slack_body(stored: StoredNotice) -> dict[str, object]:
    """Return a Slack message, escaped so that a title cannot ping a channel or pose as a link."""
    notice = stored.notice
    addressee = f"For {notice.user}: " if notice.user else ""
    text = f"{addressee}{notice.title}\n{notice.public_text or notice.text}"
    return {"text": html.escape(text.strip(), quote=False), "mrkdwn": False}
