"""A real SMTP server on loopback, which insists on TLS and a login."""

import email
import email.policy
import ssl

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from hive_testing.processes import free_port

LOGIN = b"hive", b"correct horse"


class MailServer:
    """A context manager that receives mail. While `busy`, it tells senders to retry later."""

    def __init__(self, folder, *, security="starttls"):
        self.received, self.busy = [], False
        self._folder, self._security = folder, security
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        (folder / "password").write_bytes(LOGIN[1] + b"\n")
        # aiosmtpd does not notice TLS that was there from the start.
        tls = {"ssl_context": context, "auth_require_tls": False}
        if security == "starttls":
            tls = {"tls_context": context, "require_starttls": True, "auth_required": True}
        self._controller = Controller(
            self,
            "127.0.0.1",
            free_port(),
            server_hostname="localhost",
            ready_timeout=60,
            authenticator=self._authenticate,
            **tls,
        )

    def settings(self, **others):
        """Return the `[reserve.mail]` settings for this server."""
        return {
            "host": "127.0.0.1",
            "port": self._controller.port,
            "security": self._security,
            "user": LOGIN[0].decode(),
            "password_file": str(self._folder / "password"),
            "ca_file": str(self._folder / "ca.pem"),
            "sender": "hive@lab.example",
        } | others

    def to(self, address):
        return [message for message in self.received if message["To"] == address]

    def _authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == LOGIN, handled=False)

    async def handle_DATA(self, server, session, envelope):  # noqa: N802 - aiosmtpd's name
        if self.busy or not session.authenticated:
            return "451 Try again later"
        self.received.append(
            email.message_from_bytes(envelope.content, policy=email.policy.default)
        )
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
