"""Logging in, and a user's own password and tokens."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

from hive.core import InputError, RefusedError
from hive.reserve.domain import passwords
from hive.reserve.domain.accounts import Credential, Issued, Kind
from hive.reserve.domain.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from hive.reserve.domain.rules import User
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_name, check_text, check_times
from hive.reserve.service.accounts.issuing import issue, recognised, user_or_newcomer
from hive.reserve.service.permissions import is_admin, require_admin
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.backend import DatabaseError
from hive.reserve.store.database import Transaction

TokenKind = Literal["api", "feed"]

MAX_TOKENS = 100
"""Of one user."""

_USE_NOTED_EVERY = timedelta(minutes=5)


class Accounts:
    """An account's name is its Unix name. No password is hashed inside a transaction."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def identify(self, kind: Kind, secret: str) -> Credential | None:
        with self._uow.reading() as tx:
            found = recognised(tx, kind, secret)
        if found and (not found.last_used_at or tx.now - found.last_used_at > _USE_NOTED_EVERY):
            # A database whose disk is full can still be read.
            with suppress(DatabaseError), self._uow.changing() as tx:
                tx.credentials.mark_used(found)
        return found

    def profile(self, user: str) -> User:
        with self._uow.reading() as tx:
            return user_or_newcomer(tx, user)

    def require_admin(self, user: str, deed: str) -> None:
        with self._uow.reading() as tx:
            require_admin(tx, user, deed)

    def log_in(self, name: str, password: str, *, token_label: str | None = None) -> Issued:
        """A session, or with a label an API token. A hash of an older kind is replaced."""
        wrong = UnauthenticatedError("The name or the password is wrong.")
        if not (stored := self._matching_hash(name, password)):
            raise wrong
        upgraded = passwords.hashed(password) if passwords.is_outdated(stored) else None
        with self._uow.changing() as tx:
            require_set_up(tx)
            if tx.rules.password_hash(name) != stored:  # It was reset, or the user was removed.
                raise wrong
            if upgraded:
                tx.rules.save_password_hash(name, upgraded)
            if token_label is None:
                return issue(tx, "session", name)
            return _add_token(tx, name, "api", token_label, None)

    def log_out(self, used: Credential) -> None:
        with self._uow.changing() as tx:
            _revoke(tx, used.user, used)

    def change_password(self, used: Credential, current: str, new: str) -> None:
        """The user's other sessions end. Their tokens stay."""
        passwords.check_new(new)
        wrong = ForbiddenError("The current password is wrong.")
        if not (stored := self._matching_hash(used.user, current)):
            raise wrong
        password_hash = passwords.hashed(new)
        with self._uow.changing() as tx:
            if tx.rules.password_hash(used.user) != stored:
                raise wrong
            tx.rules.save_password_hash(used.user, password_hash)
            sessions = tx.credentials.find("session", user=used.user)
            tx.credentials.remove(*(one for one in sessions if one.id != used.id))
            tx.audit.add(used.user, "change", f"user:{used.user}", "password")

    def tokens(self, user: str, *, of: str | None = None) -> list[Credential]:
        check_text(of, "user's name", MAX_NAME_LENGTH)
        with self._uow.reading() as tx:
            if of and of != user:
                require_admin(tx, user, "see others' tokens")
            return tx.credentials.find("api", "feed", user=of or user)

    def add_token(
        self,
        user: str,
        label: str,
        *,
        kind: TokenKind = "api",
        expires_at: datetime | None = None,
    ) -> Issued:
        check_times(expires_at)
        with self._uow.changing() as tx:
            if expires_at and expires_at <= tx.now:
                raise InputError("The token's expiry is in the past.")
            return _add_token(tx, user, kind, label, expires_at)

    def revoke_token(self, user: str, token_id: int) -> None:
        with self._uow.changing() as tx:
            found = tx.credentials.get(token_id)
            if not found or found.kind not in ("api", "feed"):
                raise NotFoundError(f"There is no token {token_id}.")
            if found.user != user and not is_admin(tx, user):
                raise ForbiddenError(f"Token {token_id} is someone else's.")
            _revoke(tx, user, found)

    def _matching_hash(self, name: str, password: str) -> str | None:
        check_text(name, "user's name", MAX_NAME_LENGTH)
        check_text(password, "password", passwords.LONGEST)
        with self._uow.reading() as tx:
            stored = tx.rules.password_hash(name)
        return stored if passwords.matches(password, stored) else None


def require_set_up(tx: Transaction) -> None:
    """Anyone may administer a calendar that has no admin, so nobody is let into one."""
    if not tx.rules.policy().admins:
        raise RefusedError(
            "This server has no admin yet.",
            remedy="Open the link that `hive reserve serve` printed.",
        )


def _add_token(
    tx: Transaction, user: str, kind: TokenKind, label: str, expires_at: datetime | None
) -> Issued:
    check_name(label, "token")
    if len(tx.credentials.find("api", "feed", user=user)) >= MAX_TOKENS:
        raise RefusedError(
            f"You have the limit of {MAX_TOKENS} tokens.",
            remedy="Revoke one under My account in the web app.",
        )
    token = issue(tx, kind, user, label=label, expires_at=expires_at)
    tx.audit.add(user, "add", f"token:{token.id}", _in_words(token))
    return token


def _revoke(tx: Transaction, user: str, one: Credential) -> None:
    tx.credentials.remove(one)
    if one.kind != "session":
        tx.audit.add(user, "remove", f"token:{one.id}", _in_words(one))


def _in_words(token: Credential) -> str:
    return f"{token.user}'s {token.kind} token '{token.label}'"
