"""Refusing a name that stands for nobody or nothing, which is most likely mistyped."""

import pwd
from collections.abc import Collection, Iterable

from hive.core import InputError, did_you_mean
from hive.reserve.domain.rules import Hardware
from hive.reserve.store.database import Transaction


def require_users(tx: Transaction, names: Iterable[str]) -> None:
    """Refuse the name of anyone who is not a user, has never booked and has no account here."""
    users = {user.name for user in tx.rules.policy().rules.users}
    for name in names:
        if name not in users and not tx.bookings.has_booked(name) and not _has_account(name):
            how = (
                f"If the name is right, add or invite them first: `hive reserve users add {name}`."
            )
            raise InputError(
                f"There is no user '{name}', and nobody of that name has ever booked.",
                remedy=" ".join(filter(None, [did_you_mean(name, users), how])),
            )


def _has_account(name: str) -> bool:
    """Return whether this machine has the Unix account."""
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


def require_hardware(tx: Transaction, hardware: Hardware, inventory: Collection[str]) -> None:
    """Refuse an id that neither the calendar knows, nor is among the inventory's node ids."""
    catalog = tx.registry.catalog()
    unknown = [
        *(("node", n) for n in hardware.nodes if n not in catalog.nodes and n not in inventory),
        *(("GPU", gpu_id) for gpu_id in hardware.devices if gpu_id not in catalog.gpus),
    ]
    for kind, wrong_id in unknown:
        raise InputError(
            f"No {kind} has the id {wrong_id[:100]!r}.",
            remedy="`admin.hardware` in the library and `GET /hardware` turn names into ids.",
        )
