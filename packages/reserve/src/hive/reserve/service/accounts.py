"""The use cases for accounts: passwords, tokens, the setup link, invitations and sign-up."""

from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Literal

from hive.core import (
    Connections,
    HiveError,
    InputError,
    Node,
    NodeError,
    RefusedError,
    block,
    did_you_mean,
)
from hive.reserve.domain import passwords
from hive.reserve.domain.accounts import (
    LASTS_MINUTES,
    LIFETIMES,
    Credential,
    IssuedCredential,
    Kind,
    SignupProof,
    digest_of,
    new_secret,
)
from hive.reserve.domain.errors import (
    DatabaseError,
    ForbiddenError,
    NotFoundError,
    UnauthenticatedError,
)
from hive.reserve.domain.requests import ABSENT
from hive.reserve.domain.rules import User
from hive.reserve.domain.validation import MAX_NAME_LENGTH, check_name, check_text, check_times
from hive.reserve.service import descriptions, permissions, rules
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.permissions import is_admin, require_admin
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

TokenKind = Literal["api", "feed"]

MAX_TOKENS = 100
"""Of one user."""

_USE_NOTED_EVERY = timedelta(minutes=5)


class AccountService:
    """An account's name is its Unix name. No password is hashed inside a transaction."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def identify(self, kind: Kind, secret: str) -> Credential | None:
        with self._uow.read() as tx:
            found = recognised(tx, kind, secret)
        if found and (not found.last_used_at or tx.now - found.last_used_at > _USE_NOTED_EVERY):
            # A database that is locked, or whose disk is full, can still be read.
            with suppress(DatabaseError), self._uow.write_without_waiting() as tx:
                tx.credentials.mark_used(found)
        return found

    def profile(self, user: str) -> User:
        with self._uow.read() as tx:
            return user_or_newcomer(tx, user)

    def require_admin(self, user: str, deed: str) -> None:
        with self._uow.read() as tx:
            require_admin(tx, user, deed)

    def log_in(
        self, name: str, password: str, *, token_label: str | None = None
    ) -> IssuedCredential:
        """A session, or with a label an API token. A hash of an older kind is replaced."""
        wrong = UnauthenticatedError("The name or the password is wrong.")
        if not (stored := self._matching_hash(name, password)):
            raise wrong
        upgraded = passwords.hash_password(password) if passwords.is_outdated(stored) else None
        with self._uow.write() as tx:
            require_set_up(tx)
            if tx.rules.password_hash(name) != stored:  # It was reset, or the user was removed.
                raise wrong
            if upgraded:
                tx.rules.save_password_hash(name, upgraded)
            if token_label is None:
                return issue(tx, "session", name)
            return _add_token(tx, name, "api", token_label, None)

    def log_out(self, used: Credential) -> None:
        with self._uow.write() as tx:
            _revoke(tx, used.user, used)

    def change_password(self, used: Credential, current: str, new: str) -> None:
        """The user's other sessions end. Their tokens stay."""
        passwords.check_new_password(new)
        wrong = ForbiddenError("The current password is wrong.")
        if not (stored := self._matching_hash(used.user, current)):
            raise wrong
        password_hash = passwords.hash_password(new)
        with self._uow.write() as tx:
            if tx.rules.password_hash(used.user) != stored:
                raise wrong
            tx.rules.save_password_hash(used.user, password_hash)
            sessions = tx.credentials.find("session", user=used.user)
            tx.credentials.remove(*(one for one in sessions if one.id != used.id))
            tx.audit.add(used.user, "change", f"user:{used.user}", "password")

    def tokens(self, user: str, *, of: str | None = None) -> list[Credential]:
        check_text(of, "user's name", MAX_NAME_LENGTH)
        with self._uow.read() as tx:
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
    ) -> IssuedCredential:
        check_times(expires_at)
        with self._uow.write() as tx:
            if expires_at and expires_at <= tx.now:
                raise InputError("The token's expiry is in the past.")
            return _add_token(tx, user, kind, label, expires_at)

    def revoke_token(self, user: str, token_id: int) -> None:
        with self._uow.write() as tx:
            found = tx.credentials.get(token_id)
            if not found or found.kind not in ("api", "feed"):
                raise NotFoundError(f"There is no token {token_id}.")
            if found.user != user and not is_admin(tx, user):
                raise ForbiddenError(f"Token {token_id} is someone else's.")
            _revoke(tx, user, found)

    def needs_setup(self) -> bool:
        with self._uow.read() as tx:
            return _needs_setup(tx)

    def setup_token(self) -> str | None:
        """A new one, for whoever runs the server, as long as no admin can log in."""
        with self._uow.write() as tx:
            return issue(tx, "setup", "").secret if _needs_setup(tx) else None

    def set_up(
        self, token: str, name: str, password: str, *, email: str | None = None
    ) -> IssuedCredential:
        with self._uow.read() as tx:
            _link(tx, "setup", token)
        password_hash = _new_hash(password)
        with self._uow.write() as tx:
            _link(tx, "setup", token)
            tx.credentials.remove(*tx.credentials.find("setup"))
            account = replace(_with_email(user_or_newcomer(tx, name), email), role="admin")
            tx.rules.save_user(account)
            return _admit(
                tx, name, password_hash, f"by the setup link: {descriptions.user(account)}"
            )

    def invite(
        self,
        user: str,
        account: User,
        *,
        default_groups: bool = True,
        version: int | None = None,
        key: str | None = None,
    ) -> IssuedCredential:
        """Make a link that sets a user's password, and add the user if there is none.

        A user who exists stays as they are. `version` is the one that they must be at. A repeat
        with the same `key` makes a new link for the user that the first call added.
        """
        call = IdempotentCall(user, key if version == ABSENT else None, ("invite", account))
        with self._uow.write() as tx:
            require_admin(tx, user, "invite")
            added, subject = call.earlier_ids(tx), f"user:{account.name}"
            permissions.require_rule_version(tx, subject, added[0] if added else version)
            if not known_user(tx, account.name):
                entry = rules.save_user(tx, account, default_groups=default_groups)
                tx.audit.add(user, *entry)
                call.record(tx, [tx.rules.version(subject)])
            return _invite(tx, user, account.name, voucher=user)

    def recover(self, user: str, name: str) -> IssuedCredential:
        """An invitation for whoever can open the database, when no admin is left to give one."""
        with self._uow.write() as tx:
            if not known_user(tx, name):
                names = (one.name for one in tx.rules.policy().rules.users)
                raise NotFoundError(f"There is no user {name!r}.", remedy=did_you_mean(name, names))
            return _invite(tx, user, name, voucher="")

    def invitations(self, user: str) -> list[Credential]:
        with self._uow.read() as tx:
            require_admin(tx, user, "see invitations")
            return tx.credentials.find("invitation")

    def withdraw(self, user: str, invitation_id: int) -> None:
        with self._uow.write() as tx:
            require_admin(tx, user, "withdraw an invitation")
            found = tx.credentials.get(invitation_id)
            if not found or found.kind != "invitation":
                raise NotFoundError(f"There is no open invitation {invitation_id}.")
            tx.credentials.remove(found)
            tx.audit.add(user, "withdraw", f"user:{found.user}", "their invitation")

    def invitation(self, token: str) -> Credential:
        with self._uow.read() as tx:
            return _link(tx, "invitation", token)

    def accept(self, token: str, password: str) -> IssuedCredential:
        self.invitation(token)
        password_hash = _new_hash(password)
        with self._uow.write() as tx:
            require_set_up(tx)
            return _admit(tx, _link(tx, "invitation", token).user, password_hash, "by invitation")

    def sign_up(
        self, proof: SignupProof, node: Node, password: str, *, email: str | None = None
    ) -> IssuedCredential:
        """Whether a name is taken is told only to someone who has proved that it is theirs."""
        passwords.check_new_password(password)
        if not proof.is_shown_by(block(_inspect(proof, node))):
            raise UnauthenticatedError(
                f"{node.name} shows no proof that you are {proof.name}.",
                remedy=f"Run the command there as {proof.name}, and confirm within "
                f"{LASTS_MINUTES} minutes. Root and the server's own login cannot sign up.",
            )
        password_hash = passwords.hash_password(password)
        with self._uow.write() as tx:
            require_set_up(tx)
            if is_admin(tx, proof.name) or tx.rules.password_hash(proof.name):
                raise RefusedError(
                    f"{proof.name} already has an account.",
                    remedy="An admin can send you a link that sets a new password.",
                )
            if not known_user(tx, proof.name) and tx.rules.was_ever_changed(f"user:{proof.name}"):
                raise RefusedError(
                    f"An admin has removed {proof.name} from this server.",
                    remedy="Ask an admin for an invitation.",
                )
            tx.rules.save_user(_with_email(user_or_newcomer(tx, proof.name), email))
            return _admit(tx, proof.name, password_hash, f"by proof on {node.name}")

    def _matching_hash(self, name: str, password: str) -> str | None:
        check_text(name, "user's name", MAX_NAME_LENGTH)
        check_text(password, "password", passwords.MAX_LENGTH)
        with self._uow.read() as tx:
            stored = tx.rules.password_hash(name)
        return stored if passwords.verify_password(password, stored) else None


def require_set_up(tx: Transaction) -> None:
    """Anyone may administer a calendar that has no admin, so nobody is let into one."""
    if not tx.rules.policy().admins:
        raise RefusedError(
            "This server has no admin yet.",
            remedy="Open the link that `hive reserve serve` printed.",
        )


def _add_token(
    tx: Transaction, user: str, kind: TokenKind, label: str, expires_at: datetime | None
) -> IssuedCredential:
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


def issue(
    tx: Transaction, kind: Kind, user: str, *, label: str = "", expires_at: datetime | None = None
) -> IssuedCredential:
    secret = new_secret()
    end = tx.now + LIFETIMES[kind] if kind in LIFETIMES else expires_at
    draft = Credential(id=0, kind=kind, user=user, label=label, created_at=tx.now, expires_at=end)
    return IssuedCredential(**asdict(tx.credentials.add(draft, digest_of(secret))), secret=secret)


def recognised(tx: Transaction, kind: Kind, secret: str) -> Credential | None:
    found = tx.credentials.with_digest(digest_of(secret))
    return found if found and found.kind == kind else None


def known_user(tx: Transaction, name: str) -> User | None:
    return next((one for one in tx.rules.policy().rules.users if one.name == name), None)


def user_or_newcomer(tx: Transaction, name: str) -> User:
    return known_user(tx, name) or User(name=name, groups=tx.rules.policy().default_groups)


_PATIENCE = timedelta(seconds=15)
_NEW_LINK: dict[Kind, str] = {
    "setup": "While no admin has a password, `hive reserve serve` prints a new one as it starts.",
    "invitation": "Ask an admin for a new one.",
}


def _invite(tx: Transaction, user: str, name: str, *, voucher: str) -> IssuedCredential:
    tx.credentials.remove(*tx.credentials.find("invitation", user=name))
    tx.audit.add(user, "invite", f"user:{name}")
    return issue(tx, "invitation", name, label=voucher)


def _needs_setup(tx: Transaction) -> bool:
    return not any(map(tx.rules.password_hash, tx.rules.policy().admins))


def _link(tx: Transaction, kind: Kind, token: str) -> Credential:
    found = recognised(tx, kind, token)
    is_orphan = found and found.label and not is_admin(tx, found.label)
    if not found or is_orphan or (kind == "setup" and not _needs_setup(tx)):
        raise UnauthenticatedError(
            "This link has been used, has expired or is incomplete.", remedy=_NEW_LINK[kind]
        )
    return found


def _new_hash(password: str) -> str:
    passwords.check_new_password(password)
    return passwords.hash_password(password)


def _with_email(account: User, email: str | None) -> User:
    return replace(account, email=email or account.email)


def _admit(tx: Transaction, name: str, password_hash: str, how: str) -> IssuedCredential:
    """Whatever let anyone in under this name before no longer does."""
    tx.credentials.remove_all_of(name)
    tx.rules.save_password_hash(name, password_hash)
    tx.audit.add(name, "join", f"user:{name}", how)
    return issue(tx, "session", name)


async def _inspect(proof: SignupProof, node: Node) -> str:
    """What went wrong is not for someone who has no account yet."""
    try:
        async with Connections() as connections:
            said = await (await connections.to(node)).run(proof.inspection, timeout=_PATIENCE)
    except HiveError as error:
        raise NodeError(f"The server cannot reach {node.name}.", remedy="Try another.") from error
    return said.stdout.decode(errors="replace")
