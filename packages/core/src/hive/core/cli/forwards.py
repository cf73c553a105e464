"""Carries out `-L` for a command."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from hive.core.blocking import background_loop, block
from hive.core.cli.output import note
from hive.core.launch.port_forwarder import PortForwarder
from hive.core.remote.connection import Connection


@contextmanager
def forwarding(
    connection: Connection, forwards: Iterable[tuple[int, str, int | str]]
) -> Iterator[Callable[..., object]]:
    """Listen on the ports of `forwards_from`, and give the function that starts forwarding.

    Call that with the run's target on this node, as in `start(run.targets[0])`, and only that
    rank's own ports are reached. With no target, any port that is not another user's is.
    """
    forwarder = block(PortForwarder(connection, forwards, on_message=note).__aenter__())
    try:
        yield lambda *ranks: background_loop()[0].call_soon_threadsafe(forwarder.start, *ranks)
    finally:
        block(forwarder.__aexit__())
