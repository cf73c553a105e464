"""Taking in the folders that jobs run in."""

import hashlib

from hive.core import InputError, RefusedError, format_memory
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction
from hive.reserve.store.snapshots import PIECE_BYTES, PIECES_AT_ONCE

MAX_SNAPSHOT_BYTES = 2 * 1024**3
_PIECES_PER_MIB = 1024**2 // PIECE_BYTES


def keep(uow: UnitOfWork, user: str, packed: bytes, quota_mib: int | None) -> str:
    if not 0 < len(packed) <= MAX_SNAPSHOT_BYTES:
        raise InputError("A packed snapshot must have between one byte and 2 GiB.")
    digest = hashlib.sha256(user.encode() + b"\0" + hashlib.sha256(packed).digest()).hexdigest()
    numbers = range(-(-len(packed) // PIECE_BYTES))
    with uow.changing() as tx:
        tx.snapshots.begin(user, digest, len(numbers))
        if quota_mib is not None:
            _make_room(tx, user, digest, quota_mib)
    for first in numbers[::PIECES_AT_ONCE]:
        some = numbers[first : first + PIECES_AT_ONCE]
        with uow.changing() as tx:
            if not tx.snapshots.has(digest):
                raise RefusedError(
                    "Another of your snapshots has taken the room of this one.",
                    remedy="Submit one at a time.",
                )
            tx.snapshots.write(digest, {n: _piece(packed, n) for n in some})
    return digest


def _make_room(tx: Transaction, user: str, newest: str, quota_mib: int) -> None:
    """Those that are kept only for `rerun` give way, from the oldest on."""
    sizes, needed = tx.snapshots.sizes(user), {newest, *tx.snapshots.of_unfinished_jobs(user)}
    room = quota_mib * _PIECES_PER_MIB
    if sum(size for digest, size in sizes.items() if digest in needed) > room:
        raise RefusedError(
            "This snapshot and those of your unfinished jobs are over the limit of "
            f"{format_memory(quota_mib)}.",
            remedy="Wait for some jobs, or kill them. The server's `snapshot_quota` sets the size.",
        )
    excess = sum(sizes.values()) - room
    for digest, size in sizes.items():
        if excess > 0 and digest not in needed:
            tx.snapshots.forget(digest)
            excess -= size


def _piece(packed: bytes, number: int) -> bytes:
    return packed[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]
