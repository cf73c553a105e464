"""Proving to a server that a Unix account on one of its nodes is mine."""

from contextlib import AsyncExitStack, suppress
from datetime import timedelta

from hive.core import Connections, HiveError, Node, block
from hive.reserve.domain.proofs import Proof
from hive.reserve.remote.accounts import RemoteAccounts

_PATIENCE = timedelta(seconds=30)


def sign_up(
    accounts: RemoteAccounts, proof: Proof, node: Node, password: str, *, email: str | None
) -> None:
    stack = AsyncExitStack()
    try:
        connections = block(stack.enter_async_context(Connections()))
        connection = block(connections.to(node, login=proof.name))
        block(connection.run(proof.command, timeout=_PATIENCE, check=True))
        try:
            accounts.confirm_sign_up(proof, node.name, password, email=email)
        finally:
            with suppress(HiveError):
                block(connection.run(proof.removal, timeout=_PATIENCE))
    finally:
        block(stack.aclose())
