"""The requests to a server for users, groups and rules."""

from collections.abc import Collection
from typing import Literal

from hive.reserve.api.documents.rules import OutcomeDocument, read_outcome
from hive.reserve.client.http.transport import Transport, segment
from hive.reserve.domain.requests import Outcome
from hive.reserve.domain.rules import Group, Rule, RuleKind, Rules, User, subject_of


class HttpRules:
    """Implements `api.protocol.RulesApi` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def get(self, user: str) -> Rules:
        """Return every user, group and rule, with their versions."""
        return self._server.get(Rules, "rules")

    def save(
        self,
        user: str,
        item: User | Group | Rule,
        *,
        default_groups: bool = True,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        """Add a user, a group or a rule, or replace the one of its kind and name."""
        kind, _, name = subject_of(item).partition(":")
        query = {"default_groups": default_groups} if isinstance(item, User) else {}
        return self._change(kind, name, item, cancel, version=version, **query)

    def remove(
        self,
        user: str,
        kind: Literal["user", "group"] | RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        """Remove a user, a group or a rule. A user's jobs are killed."""
        return self._change(kind, name, None, cancel, version=version)

    def _change(
        self, kind: str, name: str, body: object, cancel: Collection[int], **query: object
    ) -> Outcome:
        method, path = "PUT" if body else "DELETE", f"{kind}s/{segment(name)}"
        document = self._server.call(
            OutcomeDocument, method, path, body, cancel=list(cancel), **query
        )
        return read_outcome(document)
