"""Checks that workers reach each other. If they cannot, Dask tries for ever and a fit hangs."""

import asyncio
from collections.abc import Mapping
from typing import Any

from distributed import Client

from hive.core import HiveError

TIMEOUT_S = 30


def check_reach(client: Client) -> None:
    """Each calls the next, in a ring."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    ring = sorted(workers)
    following = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    for address, reached in client.run(_reaches_next, following).items():
        if not reached:
            caller, called = (workers[at]["name"] for at in (address, following[address]))
            raise HiveError(
                f"The worker on {caller} cannot reach that on {called}, at {following[address]}.",
                remedy="Let the nodes reach each other's TCP ports, or set their peer_address.",
            )


async def _reaches_next(following: Mapping[str, str], dask_worker: Any) -> bool:
    try:
        await asyncio.wait_for(
            dask_worker.rpc(following[dask_worker.address]).identity(), TIMEOUT_S
        )
    except OSError:
        return False
    return True
