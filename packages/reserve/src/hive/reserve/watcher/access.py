"""How the watcher acts as a user on a node: with its own SSH key, or by sudo where allowed."""

import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from hive.core import (
    Connection,
    Connections,
    HiveError,
    InputError,
    Inventory,
    Node,
    NodeError,
    TimedOutError,
    UnreachableError,
    select,
)
from hive.reserve.domain.watcher import Permit
from hive.reserve.settings import AccessSettings

ROOT = "root"
TIMEOUT = timedelta(seconds=15)
SILENT_AFTER = timedelta(seconds=1)
"""A node that leaves a request unanswered for this long is treated as unreachable."""

_CACHE_SUCCESS_S = 300
_CACHE_REFUSAL_S = 60
"""How long a refusal is cached, since a node may ban a client after repeated failed logins."""
_CACHE_NO_ANSWER_S = 5
_NO_ANSWER_ERRORS = (UnreachableError, TimedOutError)


class UserConnections(Connections):
    """Connects to nodes as a given user, by whichever method each node allows.

    `owner` is the user of a private calendar, for whom each node's login is their own account.
    `is_non_admin_member` tells whether a user comes in through a server and is not an admin.
    """

    def __init__(
        self,
        settings: AccessSettings,
        inventory: Callable[[], Inventory],
        owner: str | None,
        is_non_admin_member: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        super().__init__()
        self.owner = owner
        self._is_non_admin_member = is_non_admin_member
        self._settings = settings
        self._inventory = inventory
        self._selected: dict[tuple[str, ...], tuple[Inventory, set[str]]] = {}
        self._own_logins: dict[Node, str] = {}
        self._permits: dict[tuple[Node, str], tuple[float, Permit]] = {}

    async def to(self, node: Node, *, login: str | None = None) -> Connection:
        """Return a connection that runs commands as `login`, or as the node's own login."""
        if login is None or login == await self._own_login(node):
            return await super().to(node)
        if self._selects(self._settings.sudo, node):
            return (await super().to(node)).through_sudo(login)
        return await super().to(replace(node, key=str(self._settings.key_file)), login=login)

    async def over(self, node: Node, account: str) -> Connection:
        """Return a connection that can signal the account's processes and reach its terminals."""
        own_login = await self._own_login(node)
        if own_login in (ROOT, account):
            return await self.to(node)
        if account == ROOT and not self._selects(self._settings.sudo, node):
            raise HiveError(f"The watcher has no rights over root on {node.name}.")
        if account != ROOT and (permit := await self._account_permit(node, account)).problem:
            raise HiveError(permit.problem)
        return await self.to(node, login=account)

    def is_shared(self, node: Node) -> bool:
        """Return whether several people use the node under one login."""
        return node.shared_login or self._selects(self._settings.shared_login, node)

    async def permit(self, node: Node, user: str, *, anew: bool = False) -> Permit:
        """Return what the watcher may do for a user on a node: run jobs, warn and kill.

        With `anew`, a cached answer is ignored. It raises `NodeError` if the node is unreachable.
        """
        own_login = await self._own_login(node)
        full_permit = Permit(
            node_id=node.id, node=node.name, user=user, run=True, warn=True, kill=True
        )
        if user in (own_login, self.owner) and await self._may_have_own_login(user):
            return replace(full_permit, how="login", login=user if user == own_login else None)
        if self._selects(self._settings.shared_login, node):
            return replace(full_permit, how="shared")
        if user == own_login:
            problem = f"{user} is the server's own login on {node.name}, which only an admin gets."
            return replace(full_permit, run=False, problem=problem)
        if anew:
            self._permits.pop((node, user), None)
        permit = await self._account_permit(node, user)
        return replace(permit, warn=True, kill=True) if own_login == ROOT else permit

    def close_idle(self) -> None:
        """Close the unused connections, and drop the cached logins and the expired permits."""
        super().close_idle()
        self._own_logins.clear()
        self._permits = {
            key: cached for key, cached in self._permits.items() if cached[0] > time.monotonic()
        }

    async def _may_have_own_login(self, user: str) -> bool:
        """Return whether the user may run under the watcher's own login.

        A server's ordinary member may not: that login can read the watcher's key, and there are
        many ways for a member to get an account with the same name.
        """
        return not (self._is_non_admin_member and await self._is_non_admin_member(user))

    async def _account_permit(self, node: Node, user: str) -> Permit:
        """Return whether the watcher can act as the user's own account, and cache the answer."""
        until, permit = self._permits.get((node, user), (0, None))
        if permit and time.monotonic() < until:
            return permit
        permit = Permit(node_id=node.id, node=node.name, user=user)
        error = await self._test_login(node, user)
        if isinstance(
            error, _NO_ANSWER_ERRORS
        ):  # An outage may have ended just after that attempt.
            error = await self._test_login(node, user)
        if error:
            reason = error.message.rpartition("It said: ")[2].rstrip(".")
            problem = f"The watcher cannot act as {user} on {node.name}: {reason}."
            permit = replace(permit, problem=f"{problem} {self._remedy(node, user)}".strip())
            cache_s = (
                _CACHE_NO_ANSWER_S if isinstance(error, _NO_ANSWER_ERRORS) else _CACHE_REFUSAL_S
            )
        else:
            sudo = self._selects(self._settings.sudo, node)
            permit = replace(permit, how="sudo" if sudo else "key", login=user)
            permit = replace(permit, run=True, warn=True, kill=True)
            cache_s = _CACHE_SUCCESS_S
        self._permits[node, user] = time.monotonic() + cache_s, permit
        return permit

    async def _test_login(self, node: Node, user: str) -> HiveError | None:
        """Run a command as the user, and return any error. Raise if the whole node is down."""
        as_root = HiveError("it starts nothing as root.")
        if user == ROOT:
            return as_root
        try:
            connection = await self.to(node, login=user)
            result = await connection.run("id -u", timeout=TIMEOUT, check=True)
        except HiveError as error:
            if self.silent_for(node) >= SILENT_AFTER:
                raise NodeError(error.message) from error
            await (await self.to(node)).run("true", timeout=TIMEOUT)
            return error
        return as_root if result.stdout.strip() == b"0" else None

    def _remedy(self, node: Node, user: str) -> str:
        if user == ROOT:
            return ""
        if self._selects(self._settings.sudo, node):
            return "An admin must allow that in sudoers, with NOPASSWD."
        if node.shared_login:
            return "An admin can allow its shared login, in `[reserve.access] shared_login`."
        if node.local:
            return "An admin can allow it by `[reserve.access] sudo`, or list the node with SSH."
        return f"{user} can allow it with `hive reserve authorize`."

    async def _own_login(self, node: Node) -> str:
        if (login := self._own_logins.get(node)) is None:
            result = await (await super().to(node)).run("id -un || id -u", timeout=TIMEOUT)
            login = self._own_logins[node] = result.stdout.decode(errors="replace").strip()
        return login

    def _selects(self, selectors: tuple[str, ...], node: Node) -> bool:
        inventory, cached = self._inventory(), self._selected.get(selectors)
        if not cached or cached[0] is not inventory:
            cached = self._selected[selectors] = inventory, node_ids(selectors, inventory)
        return node.id in cached[1]


def node_ids(selectors: Iterable[str], inventory: Inventory) -> set[str]:
    """Return the ids of the nodes that the selectors match.

    A selector that matches nothing is skipped, since its cluster may not be launched yet.
    """
    matched: set[str] = set()
    for selector in selectors:
        with suppress(InputError):
            matched.update(target.node.id for target in select(selector, inventory=inventory))
    return matched
