"""Who may do what."""

import logging
from dataclasses import replace

from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.domain.requests import no_such_booking
from hive.reserve.domain.rules import User
from hive.reserve.service import versions
from hive.reserve.store.database import Transaction

MAX_ADMINS_NAMED = 5


def is_admin(tx: Transaction, user: str) -> bool:
    return user in tx.rules.policy().admins


def may_administer(tx: Transaction, user: str) -> bool:
    """Anyone may, until there is an admin."""
    return is_admin(tx, user) or not tx.rules.policy().admins


def is_mere_member(tx: Transaction, user: str) -> bool:
    """Whether they may have come in through a server, and are no admin."""
    return not is_admin(tx, user) and tx.rules.has_passwords()


def require_admin(tx: Transaction, user: str, deed: str) -> None:
    if not may_administer(tx, user):
        admins = ", ".join(tx.rules.policy().admins[:MAX_ADMINS_NAMED])
        raise ForbiddenError(
            f"Only an admin can {deed}, and {user} is none.", remedy=f"Ask {admins}."
        )


def make_first_admin(tx: Transaction, user: str) -> None:
    """Whoever first sets rules, so that they can neither be locked out nor overruled by anyone."""
    policy = tx.rules.policy()
    if user in policy.admins:
        return
    known = (one for one in policy.rules.users if one.name == user)
    account = next(known, None) or User(name=user, groups=policy.default_groups)
    tx.rules.save_user(replace(account, role="admin"))
    tx.audit.add(user, "promote", f"user:{user}", "admin, as the first to set rules")
    logging.getLogger("hive").warning("This calendar had no admin, so %s is now one.", user)


def any_booking(tx: Transaction, booking_id: int) -> Booking:
    if booking := tx.bookings.get(booking_id):
        return booking
    raise no_such_booking(booking_id)


def own_booking(
    tx: Transaction, user: str, booking_id: int, *, version: int | None = None
) -> Booking:
    """Return a booking that the user may change, provided that it is at `version`, if given."""
    booking = any_booking(tx, booking_id)
    if booking.user != user and not is_admin(tx, user):
        raise ForbiddenError(
            f"Booking {booking_id} is {booking.user}'s.",
            remedy="Only its holder or an admin can change it.",
        )
    versions.require(f"booking:{booking_id}", booking.version, version)
    return booking
