"""The three ways to an account: the setup link, an invitation, and proof of the Unix account.

Each ends with a password and a session.
"""

from dataclasses import replace
from datetime import timedelta

from hive.core import Connections, HiveError, Node, NodeError, RefusedError, block, did_you_mean
from hive.reserve.domain import passwords
from hive.reserve.domain.accounts import LASTS_MINUTES, Credential, Issued, Kind, Proof
from hive.reserve.domain.errors import NotFoundError, UnauthenticatedError
from hive.reserve.domain.requests import ABSENT
from hive.reserve.domain.rules import User
from hive.reserve.service import administration, descriptions, versions
from hive.reserve.service.accounts.calls import require_set_up
from hive.reserve.service.accounts.issuing import issue, known_user, recognised, user_or_newcomer
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.permissions import is_admin, require_admin
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

_PATIENCE = timedelta(seconds=15)
_NEW_LINK: dict[Kind, str] = {
    "setup": "While no admin has a password, `hive reserve serve` prints a new one as it starts.",
    "invitation": "Ask an admin for a new one.",
}


class Joining:
    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def needs_setup(self) -> bool:
        with self._uow.reading() as tx:
            return _needs_setup(tx)

    def setup_token(self) -> str | None:
        """A new one, for whoever runs the server, as long as no admin can log in."""
        with self._uow.changing() as tx:
            return issue(tx, "setup", "").secret if _needs_setup(tx) else None

    def set_up(self, token: str, name: str, password: str, *, email: str | None = None) -> Issued:
        with self._uow.reading() as tx:
            _link(tx, "setup", token)
        password_hash = _new_hash(password)
        with self._uow.changing() as tx:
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
    ) -> Issued:
        """Make a link that sets a user's password, and add the user if there is none.

        A user who exists stays as they are. `version` is the one that they must be at. A repeat
        with the same `key` makes a new link for the user that the first call added.
        """
        call = IdempotentCall(user, key if version == ABSENT else None, ("invite", account))
        with self._uow.changing() as tx:
            require_admin(tx, user, "invite")
            added, subject = call.receipt(tx), f"user:{account.name}"
            versions.require_rule(tx, subject, added[0] if added else version)
            if not known_user(tx, account.name):
                entry = administration.save_user(account, tx, default_groups=default_groups)
                tx.audit.add(user, *entry)
                call.remember(tx, [tx.rules.version(subject)])
            return _invite(tx, user, account.name, voucher=user)

    def recover(self, user: str, name: str) -> Issued:
        """An invitation for whoever can open the database, when no admin is left to give one."""
        with self._uow.changing() as tx:
            if not known_user(tx, name):
                names = (one.name for one in tx.rules.policy().rules.users)
                raise NotFoundError(f"There is no user {name!r}.", remedy=did_you_mean(name, names))
            return _invite(tx, user, name, voucher="")

    def invitations(self, user: str) -> list[Credential]:
        with self._uow.reading() as tx:
            require_admin(tx, user, "see invitations")
            return tx.credentials.find("invitation")

    def withdraw(self, user: str, invitation_id: int) -> None:
        with self._uow.changing() as tx:
            require_admin(tx, user, "withdraw an invitation")
            found = tx.credentials.get(invitation_id)
            if not found or found.kind != "invitation":
                raise NotFoundError(f"There is no open invitation {invitation_id}.")
            tx.credentials.remove(found)
            tx.audit.add(user, "withdraw", f"user:{found.user}", "their invitation")

    def invitation(self, token: str) -> Credential:
        with self._uow.reading() as tx:
            return _link(tx, "invitation", token)

    def accept(self, token: str, password: str) -> Issued:
        self.invitation(token)
        password_hash = _new_hash(password)
        with self._uow.changing() as tx:
            require_set_up(tx)
            return _admit(tx, _link(tx, "invitation", token).user, password_hash, "by invitation")

    def sign_up(
        self, proof: Proof, node: Node, password: str, *, email: str | None = None
    ) -> Issued:
        """Whether a name is taken is told only to someone who has proved that it is theirs."""
        passwords.check_new(password)
        if not proof.is_shown_by(block(_inspect(proof, node))):
            raise UnauthenticatedError(
                f"{node.name} shows no proof that you are {proof.name}.",
                remedy=f"Run the command there as {proof.name}, and confirm within "
                f"{LASTS_MINUTES} minutes. Root and the server's own login cannot sign up.",
            )
        password_hash = passwords.hashed(password)
        with self._uow.changing() as tx:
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


def _invite(tx: Transaction, user: str, name: str, *, voucher: str) -> Issued:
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
    passwords.check_new(password)
    return passwords.hashed(password)


def _with_email(account: User, email: str | None) -> User:
    return replace(account, email=email or account.email)


def _admit(tx: Transaction, name: str, password_hash: str, how: str) -> Issued:
    """Whatever let anyone in under this name before no longer does."""
    tx.credentials.remove_all_of(name)
    tx.rules.save_password_hash(name, password_hash)
    tx.audit.add(name, "join", f"user:{name}", how)
    return issue(tx, "session", name)


async def _inspect(proof: Proof, node: Node) -> str:
    """What went wrong is not for someone who has no account yet."""
    try:
        async with Connections() as connections:
            said = await (await connections.to(node)).run(proof.inspection, timeout=_PATIENCE)
    except HiveError as error:
        raise NodeError(f"The server cannot reach {node.name}.", remedy="Try another.") from error
    return said.stdout.decode(errors="replace")
