"""Sends notices by mail, through one SMTP server."""

import asyncio
import socket
import ssl
from email.message import EmailMessage
from email.utils import format_datetime, make_msgid

import aiosmtplib

from hive.core import HiveError, InputError, read_text
from hive.reserve.domain.notices import StoredNotice
from hive.reserve.settings import MailSettings

TIMEOUT_S = 60
MAX_CONNECTIONS = 4
"""The limit on concurrent connections. Mail servers reject a client that opens many."""

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class Mailer:
    """Sends notices through the configured SMTP server. Invalid settings raise `InputError`."""

    def __init__(self, settings: MailSettings) -> None:
        _check_settings(settings)
        self._settings = settings
        self._host_name = socket.gethostname()
        self._sender = settings.sender or f"hive@{settings.domain or self._host_name}"
        file = settings.password_file
        self._password = read_text(file).strip("\n") if file else None
        self._tls_context = _tls_context(settings)
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def send(self, stored: StoredNotice, address: str) -> None:
        """Mail a notice to one address, or raise `HiveError` with the reason."""
        settings = self._settings
        port = settings.port or _PORTS[settings.security]
        try:
            async with self._slots, asyncio.timeout(TIMEOUT_S):
                await aiosmtplib.send(
                    self._message(stored, address),
                    sender=self._sender,
                    recipients=[address],
                    hostname=settings.host,
                    port=port,
                    local_hostname=self._host_name,
                    username=settings.user,
                    password=self._password,
                    use_tls=settings.security == "tls",
                    start_tls=settings.security == "starttls",
                    tls_context=self._tls_context,
                )
        except (aiosmtplib.SMTPException, OSError, ValueError) as error:
            reason = str(error).rstrip(".") or f"no answer within {TIMEOUT_S} s"
            raise HiveError(
                f"Cannot send mail by {settings.host} port {port}: {reason}."
            ) from error

    def _message(self, stored: StoredNotice, address: str) -> EmailMessage:
        message = EmailMessage()
        message["From"], message["To"] = self._sender, address
        # A header would decode "=?utf-8?b?...?=" in a user's text, line breaks and all.
        message["Subject"] = f"[hive] {stored.notice.title}".replace("=?", "= ?")
        message["Date"] = format_datetime(stored.at)
        message["Message-ID"] = make_msgid(domain=self._sender.rpartition("@")[2])
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(
            f"{stored.notice.title}\n\n{stored.notice.text}", cte="quoted-printable"
        )
        return message


def _check_settings(settings: MailSettings) -> None:
    if bool(settings.user) != bool(settings.password_file):
        raise InputError("`[reserve.mail]` needs both `user` and `password_file`, or neither.")
    if settings.user and settings.security == "none":
        raise InputError(
            "`[reserve.mail]` would send its password unencrypted.",
            remedy='Set `security` to "starttls" or "tls".',
        )


def _tls_context(settings: MailSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        reason = "it has no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"Cannot use `[reserve.mail]`'s {settings.ca_file}: {reason}.") from error
