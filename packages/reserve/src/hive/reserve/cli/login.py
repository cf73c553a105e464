"""`hive reserve login`, `signup` and `logout`.

Passwords and tokens are read from a terminal or from standard input, never from an argument.
"""

import re
import socket
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import typer

from hive.core import HiveError, InputError, Node, fold_names, load_inventory
from hive.core.cli import note, print_json, print_line, progress, warn
from hive.reserve.client import logins
from hive.reserve.client.http.accounts import HttpAccounts, sign_up
from hive.reserve.client.http.calendar import read_certificates, transport_for, trusted
from hive.reserve.client.http.nodes import HttpNodes
from hive.reserve.client.http.transport import Transport
from hive.reserve.client.logins import Login, forget_nodes
from hive.reserve.domain.errors import UnauthenticatedError
from hive.reserve.domain.validation import host_of, is_loopback, server_url
from hive.reserve.settings import current_user, reserve_settings
from hive.reserve.store.node_lists import check_login, validate_node
from hive.reserve.wiring import server_in_use

_LINK = re.compile(r"#/(setup|invitation)/([\w-]+)\s*$")
_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)


class LoginFlow:
    """Logs in to one server with a password, a link, a token or a sign-up.

    Each method ends by storing a token and adding the server's nodes to the inventory.
    """

    def __init__(
        self, address: str | None, *, ca_file: Path | None, allow_http: bool, as_json: bool
    ) -> None:
        self._url, self._as_json = _url_of(address), as_json
        self._link = _LINK.search(address or "")
        self._previous_login = logins.logins().get(self._url)
        if not (allow_http or self._previous_login or _is_protected(self._url)):
            raise InputError(
                f"{self._url} has no TLS, so anyone on the way could read your password.",
                remedy="Use its https:// address, or pass --allow-http if you trust the network.",
            )
        self._ca = read_certificates(ca_file) if ca_file else None
        self._ca = self._ca or (self._previous_login.ca if self._previous_login else None)
        settings = reserve_settings()
        ca = trusted(self._ca, settings.server_ca)
        self._server = Transport(self._url, ca=ca, timeout=settings.server_timeout)
        self._accounts = HttpAccounts(self._server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def enter(self, name: str | None, *, from_stdin: bool) -> None:
        """Log in with a password, setting it first if a setup or invitation link was given."""
        self._check_server()
        if not self._link:
            name = self._name(name, ask=not from_stdin)
            password = read_password("Password", from_stdin=from_stdin)
        elif self._link[1] == "setup":
            name = self._name(name, ask=not from_stdin)
            password = new_password(from_stdin=from_stdin)
            self._accounts.set_up(self._link[2], name, password)
        else:
            invited = self._accounts.invited(self._link[2])
            if name not in (None, invited):
                raise InputError(f"This invitation is for {invited}.", remedy="Leave out --user.")
            note(f"This invitation is for {invited}.")
            name, password = invited, new_password(from_stdin=from_stdin)
            self._accounts.accept(self._link[2], password)
        self._log_in(name, password)

    def enter_with_token(self, *, alone: bool) -> None:
        """Log in with an API token from standard input.

        `alone` says that no user name or password flag was given, which a token requires.
        """
        if self._link or not alone:
            raise InputError("A token identifies you, so it needs no link, user or password.")
        if not _TOKEN.fullmatch(token := line_of_stdin("token").strip()):
            raise InputError("That is not a token.", remedy="`hive reserve tokens add` makes one.")
        self._check_server()
        self._store_login(token, own_token=False)

    def sign_up(
        self, name: str | None, node: str | None, email: str | None, *, from_stdin: bool
    ) -> None:
        """Create an account by proving ownership of a Unix account on a node, and log in."""
        self._check_server()
        name = self._name(name, ask=not from_stdin)
        proof_node, proof = _node_named(node, name), self._accounts.begin_sign_up(name)
        password = new_password(from_stdin=from_stdin)
        with progress(f"Proving on {proof_node.name} that you are {name}"):
            sign_up(self._accounts, proof, proof_node, password, email=email)
        self._log_in(name, password)

    def _check_server(self) -> None:
        """Contact the server, so that a wrong address fails before a password is typed."""
        with progress(f"Asking {self._url}"):
            self._accounts.server()

    def _name(self, given: str | None, *, ask: bool) -> str:
        name = given or (self._previous_login.user if self._previous_login else current_user())
        if not given and ask and has_terminal():
            name = str(typer.prompt("Unix name on the nodes", default=name, err=True)).strip()
        check_login(name)
        return name

    def _log_in(self, name: str, password: str) -> None:
        label = f"login on {socket.gethostname()[:64]}"
        self._store_login(self._accounts.log_in(name, password, label=label), own_token=True)

    def _store_login(self, token: str, *, own_token: bool) -> None:
        login = Login(url=self._url, user="", token=token, ca=self._ca, own_token=own_token)
        with closing(transport_for(login, reserve_settings())) as server:
            me = HttpAccounts(server).me()
            check_login(me.name)
            logins.remember(replace(login, user=me.name))
            names = [node.name for node in HttpNodes(server).refresh(me.name)]
        if self._previous_login and self._previous_login.token != token:
            with suppress(HiveError):
                _revoke(replace(self._previous_login, ca=self._ca))
        if self._as_json:
            print_json({"server": self._url, "name": me.name, "role": me.role, "nodes": names})
        else:
            print_line(f"Logged in to {self._url} as the {me.role} {me.name}.")
        if (in_use := server_in_use()) != self._url:
            switch = f"hive config set reserve.server {self._url}"
            warn(f"Your config names {in_use or 'no server'}. To use this one, run `{switch}`.")
        elif not self._as_json:
            note(
                f"Your inventory now has {fold_names(names)}."
                if names
                else "The server has no nodes."
            )
            note("Next: `hive reserve`, and before your first job `hive reserve authorize`.")


def log_out(address: str | None, *, as_json: bool) -> None:
    """Forget a server's login and nodes, and revoke its token.

    The login is forgotten even if the server is unreachable, so that a token can always be removed
    from a machine.
    """
    url = _url_of(address)
    if not (login := logins.logins().get(url)):
        raise InputError(f"You are not logged in to {url}.")
    logins.forget(url)
    forget_nodes(url)
    try:
        _revoke(login)
    except HiveError as error:
        warn(f"{error.message} Your token is still valid: revoke it under My account there.")
    if as_json:
        print_json({"server": url})
        return
    print_line(f"Logged out of {url}.")
    if (in_use := server_in_use()) != url:
        note(f"Commands now go to {in_use or 'the calendar of your config'}.")


def _revoke(login: Login) -> None:
    if login.own_token:
        server = transport_for(login, reserve_settings())
        with closing(server), suppress(UnauthenticatedError):
            HttpAccounts(server).log_out()


def _url_of(address: str | None) -> str:
    if address is None:
        if url := server_in_use():
            return url
        raise InputError(
            "You use no server yet.", remedy="Give its address, such as https://hive.lab.example."
        )
    try:
        return server_url(address)
    except ValueError as error:  # The address may hold a secret, so it is not shown.
        raise InputError(f"That is not a server's address: {error}.") from None


def _is_protected(url: str) -> bool:
    return url.startswith("https:") or is_loopback(host_of(url))


def _node_named(name: str | None, login: str) -> Node:
    """Return the node on which to prove the account.

    A new user has none of the server's nodes in the inventory yet, so any host name is accepted.
    """
    if name and name != "local":
        return load_inventory().get(name) or validate_node(Node(name=name))
    if login != current_user():
        raise InputError(
            f"You are not {login} on this machine.",
            remedy="Use --on to name a node on which you have that account.",
        )
    return Node(name=socket.gethostname().partition(".")[0], local=True)


_LONGEST_LINE = 16_384


def read_password(prompt: str, *, from_stdin: bool) -> str:
    """Read an existing password from standard input or from the terminal."""
    return line_of_stdin("password") if from_stdin else _prompt_password(prompt, twice=False)


def new_password(*, from_stdin: bool) -> str:
    """Read a new password from standard input, or ask for it twice on the terminal."""
    return (
        line_of_stdin("new password")
        if from_stdin
        else _prompt_password("New password", twice=True)
    )


def has_terminal() -> bool:
    """Return whether standard input is a terminal that can be prompted on."""
    return bool(sys.stdin and sys.stdin.isatty())


def line_of_stdin(what: str) -> str:
    """Read one line of standard input, without its line ending or a byte order mark.

    `what` names the expected value in error messages.
    """
    line = sys.stdin.buffer.readline(_LONGEST_LINE + 1) if sys.stdin else b""
    if len(line) > _LONGEST_LINE:
        raise InputError(f"The {what} is longer than the limit of {_LONGEST_LINE:,} bytes.")
    try:
        text = line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError(f"The {what} on standard input is not UTF-8.") from None
    if not text:
        raise InputError(f"Standard input has no {what}.")
    return text


def _prompt_password(prompt: str, *, twice: bool) -> str:
    if not has_terminal():
        raise InputError(
            "There is no terminal to ask for a password on.", remedy="Pass --password-stdin."
        )
    return str(typer.prompt(prompt, hide_input=True, confirmation_prompt=twice, err=True))
