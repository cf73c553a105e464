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
    LIFETIMES,
    PROOF_LIFETIME_MINUTES,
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
"""The most tokens that one user can have."""

_LAST_USE_INTERVAL = timedelta(minutes=5)


class AccountService:
    """Manages logins, tokens and the ways to join a server.

    An account's name is its Unix name. Hashing is slow, so it never happens inside a transaction.
    """

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def identify(self, kind: Kind, secret: str) -> Credential | None:
        """Return the valid credential that has this secret, if any, and record that it was used."""
        with self._uow.read() as tx:
            credential = _find_credential(tx, kind, secret)
        if credential and (
            not credential.last_used_at or tx.now - credential.last_used_at > _LAST_USE_INTERVAL
        ):
            # A database that is locked, or whose disk is full, can still be read.
            with suppress(DatabaseError), self._uow.write_without_waiting() as tx:
                tx.credentials.mark_used(credential)
        return credential

    def profile(self, user: str) -> User:
        """Return the user's record, or the defaults if they have none."""
        with self._uow.read() as tx:
            return _user_or_default(tx, user)

    def require_admin(self, user: str, deed: str) -> None:
        """Raise `ForbiddenError`, naming the `deed`, unless the user may administer."""
        with self._uow.read() as tx:
            require_admin(tx, user, deed)

    def log_in(
        self, name: str, password: str, *, token_label: str | None = None
    ) -> IssuedCredential:
        """Check a password, and return a new session or, with `token_label`, an API token.

        A password hash of an outdated kind is replaced.
        """
        wrong = UnauthenticatedError("The name or the password is wrong.")
        if not (stored := self._matching_hash(name, password)):
            raise wrong
        upgraded = passwords.hash_password(password) if passwords.is_outdated(stored) else None
        with self._uow.write() as tx:
            _require_set_up(tx)
            if tx.rules.password_hash(name) != stored:  # It was reset, or the user was removed.
                raise wrong
            if upgraded:
                tx.rules.save_password_hash(name, upgraded)
            if token_label is None:
                return _issue(tx, "session", name)
            return _add_token(tx, name, "api", token_label, None)

    def log_out(self, login: Credential) -> None:
        """Revoke the session or token that the request came with."""
        with self._uow.write() as tx:
            _revoke(tx, login.user, login)

    def change_password(self, login: Credential, current: str, new: str) -> None:
        """Set a new password, and end the user's other sessions. Their tokens stay valid."""
        passwords.check_new_password(new)
        wrong = ForbiddenError("The current password is wrong.")
        if not (stored := self._matching_hash(login.user, current)):
            raise wrong
        password_hash = passwords.hash_password(new)
        with self._uow.write() as tx:
            if tx.rules.password_hash(login.user) != stored:
                raise wrong
            tx.rules.save_password_hash(login.user, password_hash)
            sessions = tx.credentials.find("session", user=login.user)
            tx.credentials.remove(*(session for session in sessions if session.id != login.id))
            tx.audit.add(login.user, "change", f"user:{login.user}", "password")

    def tokens(self, user: str, *, of: str | None = None) -> list[Credential]:
        """Return the user's API and feed tokens or, for an admin, those of the user `of`."""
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
        """Create a token, and return it with its secret, which is not stored."""
        check_times(expires_at)
        with self._uow.write() as tx:
            if expires_at and expires_at <= tx.now:
                raise InputError("The token's expiry is in the past.")
            return _add_token(tx, user, kind, label, expires_at)

    def revoke_token(self, user: str, token_id: int) -> None:
        """Revoke one of the user's tokens. An admin can revoke anyone's."""
        with self._uow.write() as tx:
            credential = tx.credentials.get(token_id)
            if not credential or credential.kind not in ("api", "feed"):
                raise NotFoundError(f"There is no token {token_id}.")
            if credential.user != user and not is_admin(tx, user):
                raise ForbiddenError(f"Token {token_id} belongs to someone else.")
            _revoke(tx, user, credential)

    def needs_setup(self) -> bool:
        """Return whether no admin has a password yet."""
        with self._uow.read() as tx:
            return _needs_setup(tx)

    def setup_token(self) -> str | None:
        """Return a new secret for the setup link, or None if an admin can already log in."""
        with self._uow.write() as tx:
            return _issue(tx, "setup", "").secret if _needs_setup(tx) else None

    def set_up(
        self, token: str, name: str, password: str, *, email: str | None = None
    ) -> IssuedCredential:
        """Use the setup link to create an admin with a password, and return their session."""
        with self._uow.read() as tx:
            _require_link(tx, "setup", token)
        password_hash = _new_hash(password)
        with self._uow.write() as tx:
            _require_link(tx, "setup", token)
            tx.credentials.remove(*tx.credentials.find("setup"))
            account = replace(_with_email(_user_or_default(tx, name), email), role="admin")
            tx.rules.save_user(account)
            return _activate_account(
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
        """Create a link that sets a user's password, and add the user if they do not exist.

        An existing user is not changed, and must be at `version` if that is given. A retry with the
        same `key` creates a new link for the user that the first call added.
        """
        call = IdempotentCall(user, key if version == ABSENT else None, ("invite", account))
        with self._uow.write() as tx:
            require_admin(tx, user, "invite")
            added, subject = call.earlier_ids(tx), f"user:{account.name}"
            permissions.require_rule_version(tx, subject, added[0] if added else version)
            if not _find_user(tx, account.name):
                entry = rules.save_user(tx, account, default_groups=default_groups)
                tx.audit.add(user, *entry)
                call.record(tx, [tx.rules.version(subject)])
            return _invite(tx, user, account.name, inviter=user)

    def recover(self, user: str, name: str) -> IssuedCredential:
        """Create an invitation without an admin, for someone who can open the database itself."""
        with self._uow.write() as tx:
            if not _find_user(tx, name):
                names = (account.name for account in tx.rules.policy().rules.users)
                raise NotFoundError(f"There is no user {name!r}.", remedy=did_you_mean(name, names))
            return _invite(tx, user, name, inviter="")

    def invitations(self, user: str) -> list[Credential]:
        """Return the open invitations, which only admins may see."""
        with self._uow.read() as tx:
            require_admin(tx, user, "see invitations")
            return tx.credentials.find("invitation")

    def withdraw(self, user: str, invitation_id: int) -> None:
        """Delete an open invitation, so that its link stops working."""
        with self._uow.write() as tx:
            require_admin(tx, user, "withdraw an invitation")
            credential = tx.credentials.get(invitation_id)
            if not credential or credential.kind != "invitation":
                raise NotFoundError(f"There is no open invitation {invitation_id}.")
            tx.credentials.remove(credential)
            tx.audit.add(user, "withdraw", f"user:{credential.user}", "their invitation")

    def invitation(self, token: str) -> Credential:
        """Return the invitation that a link's token belongs to, or refuse an invalid link."""
        with self._uow.read() as tx:
            return _require_link(tx, "invitation", token)

    def accept(self, token: str, password: str) -> IssuedCredential:
        """Use an invitation to set a password, and return a new session."""
        self.invitation(token)
        password_hash = _new_hash(password)
        with self._uow.write() as tx:
            _require_set_up(tx)
            return _activate_account(
                tx, _require_link(tx, "invitation", token).user, password_hash, "by invitation"
            )

    def sign_up(
        self, proof: SignupProof, node: Node, password: str, *, email: str | None = None
    ) -> IssuedCredential:
        """Create an account for someone who has proved on a node that the Unix name is theirs.

        Whether the name is taken is revealed only after that proof.
        """
        passwords.check_new_password(password)
        if not proof.is_proven_by(block(_inspect(proof, node))):
            raise UnauthenticatedError(
                f"{node.name} shows no proof that you are {proof.name}.",
                remedy=f"Run the command there as {proof.name}, and confirm within "
                f"{PROOF_LIFETIME_MINUTES} minutes. "
                "Root and the server's own login cannot sign up.",
            )
        password_hash = passwords.hash_password(password)
        with self._uow.write() as tx:
            _require_set_up(tx)
            if is_admin(tx, proof.name) or tx.rules.password_hash(proof.name):
                raise RefusedError(
                    f"{proof.name} already has an account.",
                    remedy="An admin can send you a link that sets a new password.",
                )
            if not _find_user(tx, proof.name) and tx.rules.was_ever_changed(f"user:{proof.name}"):
                raise RefusedError(
                    f"An admin has removed {proof.name} from this server.",
                    remedy="Ask an admin for an invitation.",
                )
            tx.rules.save_user(_with_email(_user_or_default(tx, proof.name), email))
            return _activate_account(tx, proof.name, password_hash, f"by proof on {node.name}")

    def _matching_hash(self, name: str, password: str) -> str | None:
        check_text(name, "user's name", MAX_NAME_LENGTH)
        check_text(password, "password", passwords.MAX_LENGTH)
        with self._uow.read() as tx:
            stored = tx.rules.password_hash(name)
        return stored if passwords.verify_password(password, stored) else None


def _require_set_up(tx: Transaction) -> None:
    """Refuse logins while there is no admin, since anyone may administer such a calendar."""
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
            f"You have reached the limit of {MAX_TOKENS} tokens.",
            remedy="Revoke one under My account in the web app.",
        )
    token = _issue(tx, kind, user, label=label, expires_at=expires_at)
    tx.audit.add(user, "add", f"token:{token.id}", _describe_token(token))
    return token


def _revoke(tx: Transaction, user: str, credential: Credential) -> None:
    tx.credentials.remove(credential)
    if credential.kind != "session":
        tx.audit.add(user, "remove", f"token:{credential.id}", _describe_token(credential))


def _describe_token(token: Credential) -> str:
    return f"{token.user}'s {token.kind} token '{token.label}'"


def _issue(
    tx: Transaction, kind: Kind, user: str, *, label: str = "", expires_at: datetime | None = None
) -> IssuedCredential:
    secret = new_secret()
    end = tx.now + LIFETIMES[kind] if kind in LIFETIMES else expires_at
    draft = Credential(id=0, kind=kind, user=user, label=label, created_at=tx.now, expires_at=end)
    return IssuedCredential(**asdict(tx.credentials.add(draft, digest_of(secret))), secret=secret)


def _find_credential(tx: Transaction, kind: Kind, secret: str) -> Credential | None:
    credential = tx.credentials.with_digest(digest_of(secret))
    return credential if credential and credential.kind == kind else None


def _find_user(tx: Transaction, name: str) -> User | None:
    return next((user for user in tx.rules.policy().rules.users if user.name == name), None)


def _user_or_default(tx: Transaction, name: str) -> User:
    return _find_user(tx, name) or User(name=name, groups=tx.rules.policy().default_groups)


_INSPECTION_TIMEOUT = timedelta(seconds=15)
_NEW_LINK_REMEDY: dict[Kind, str] = {
    "setup": "While no admin has a password, `hive reserve serve` prints a new one as it starts.",
    "invitation": "Ask an admin for a new one.",
}


def _invite(tx: Transaction, user: str, name: str, *, inviter: str) -> IssuedCredential:
    tx.credentials.remove(*tx.credentials.find("invitation", user=name))
    tx.audit.add(user, "invite", f"user:{name}")
    return _issue(tx, "invitation", name, label=inviter)


def _needs_setup(tx: Transaction) -> bool:
    return not any(map(tx.rules.password_hash, tx.rules.policy().admins))


def _require_link(tx: Transaction, kind: Kind, token: str) -> Credential:
    credential = _find_credential(tx, kind, token)
    is_orphan = credential and credential.label and not is_admin(tx, credential.label)
    if not credential or is_orphan or (kind == "setup" and not _needs_setup(tx)):
        raise UnauthenticatedError(
            "This link has been used, has expired or is incomplete.", remedy=_NEW_LINK_REMEDY[kind]
        )
    return credential


def _new_hash(password: str) -> str:
    passwords.check_new_password(password)
    return passwords.hash_password(password)


def _with_email(account: User, email: str | None) -> User:
    return replace(account, email=email or account.email)


def _activate_account(tx: Transaction, name: str, password_hash: str, how: str) -> IssuedCredential:
    """Set the password, revoke every earlier credential of the name, and return a session."""
    tx.credentials.remove_all_of(name)
    tx.rules.save_password_hash(name, password_hash)
    tx.audit.add(name, "join", f"user:{name}", how)
    return _issue(tx, "session", name)


async def _inspect(proof: SignupProof, node: Node) -> str:
    """Run the proof's check on the node. Error details are hidden, as the caller has no account."""
    try:
        async with Connections() as connections:
            result = await (await connections.to(node)).run(
                proof.inspection, timeout=_INSPECTION_TIMEOUT
            )
    except HiveError as error:
        raise NodeError(
            f"The server cannot reach {node.name}.", remedy="Try another node."
        ) from error
    return result.stdout.decode(errors="replace")
