"""Manages the timer with which a node stops itself. It is set at boot, and later over SSH."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib import resources

from hive.cluster.plan import RUNNING
from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.instance_control import InstanceControl
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.remote import on_each, raise_failures
from hive.cluster.spec import format_limit, parse_limit
from hive.core import Connection, HiveError, Node

# cloud-init sets the first deadline late in the boot, and must not overwrite a newer one.
AFTER_BOOT = "! command -v cloud-init >/dev/null || cloud-init status --wait >/dev/null 2>&1"
# Prints nothing if the timer was never set up.
_READ_DEADLINE = f"""
state=${{HIVE_ROOT-}}/var/lib/hive
[ ! -e "$state/lifetime" ] || cat "$state/deadline" 2>/dev/null || echo {tags.NEVER}
"""
_TIMEOUT = timedelta(minutes=15)
_FAILED = "The max_lifetime timer cannot be set"

log = logging.getLogger("hive")


def deadline_for(lifetime: timedelta | None, siblings: Iterable[Instance] = ()) -> datetime | None:
    """Return when new nodes stop: with their running siblings, or a whole lifetime from now."""
    now = datetime.now(UTC).replace(microsecond=0)
    sibling_deadlines = [
        sibling.expires_at
        for sibling in siblings
        if sibling.state == RUNNING and sibling.expires_at
    ]
    from_now = now + lifetime if lifetime else None
    return max((timestamp for timestamp in sibling_deadlines if timestamp > now), default=from_now)


def tagged_lifetime(
    instances: Iterable[Instance], *, otherwise: timedelta | None
) -> timedelta | None:
    """Return the lifetime that the last `up` tagged, which may differ from the local spec's."""
    tagged = next(
        (instance.tags[tags.LIFETIME] for instance in instances if tags.LIFETIME in instance.tags),
        "",
    )
    return parse_limit(tagged) if tagged else otherwise


def timer_command(deadline: datetime | None) -> list[str]:
    """Return the command with which root sets a node's timer."""
    script = (resources.files(__package__) / "lifetime.sh").read_text()
    return ["sh", "-c", script, "hive", str(int(deadline.timestamp())) if deadline else tags.NEVER]


@dataclass(frozen=True)
class LifetimeTimers:
    """Sets the nodes' timers, and mirrors each deadline in a tag for `ls` and other machines.

    The timer on the node is the source of truth.
    """

    control: InstanceControl

    def confirm(self, nodes: Sequence[Node], lifetime: timedelta | None, *, renew: bool) -> None:
        """Set each timer again to prove that it exists, and renew any that has run out."""
        current = _deadlines_on(nodes)
        deadlines = set(filter(None, current.values()))
        if renew or any(deadline <= datetime.now(UTC) for deadline in deadlines):
            renewed = deadline_for(lifetime)
            if renewed or deadlines or any(node.expires_at for node in nodes):
                self.move(nodes, renewed and max([renewed, *deadlines]))
            return
        for deadline in set(current.values()):
            group = [node for node in nodes if current[node] == deadline]
            if deadline:
                raise_failures(_FAILED, _set_on(group, deadline))
            self._mirror([node for node in group if node.expires_at != deadline], deadline)

    def move(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        """Set a new deadline on the nodes first, so that a tag never promises too much."""
        failures = _set_on(nodes, deadline)
        self._mirror([node for node in nodes if node not in failures], deadline)
        raise_failures(_FAILED, failures)

    def tag_lifetime(self, instances: Iterable[Instance], lifetime: timedelta | None) -> None:
        """Record a changed `max_lifetime`, for a `start` from any machine."""
        wanted = format_limit(lifetime)
        changed = [i.id for i in instances if i.tags.get(tags.LIFETIME, tags.NEVER) != wanted]
        if changed:
            self._tag(changed, tags.LIFETIME, wanted)
            log.warning(
                "The new max_lifetime counts from the next start. To apply it now, run "
                "`hive cluster extend %s --for %s`.",
                *(self.control.resources.cluster, wanted),
            )

    def _mirror(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        if nodes:
            self._tag([node.id for node in nodes], tags.EXPIRES_AT, tags.format_timestamp(deadline))

    def _tag(self, ids: Sequence[str], key: str, value: str) -> None:
        self.control.tag(ids, {key: value})
        self.control.wait(ids, lambda instance: instance.tags.get(key) == value)


def _deadlines_on(nodes: Sequence[Node]) -> dict[Node, datetime | None]:
    """Return each node's deadline from its timer, or from its tag if it has no timer."""
    deadlines: dict[str, datetime | None] = {}

    async def read(connection: Connection) -> None:
        answer = await connection.run(AFTER_BOOT + _READ_DEADLINE, timeout=_TIMEOUT, check=True)
        if (text := answer.stdout.strip()).isdigit():
            deadlines[connection.node.id] = datetime.fromtimestamp(int(text), UTC)
        elif text == tags.NEVER.encode():
            deadlines[connection.node.id] = None

    raise_failures(_FAILED, on_each(nodes, read))
    return {node: deadlines.get(node.id, node.expires_at) for node in nodes}


def _set_on(nodes: Sequence[Node], deadline: datetime | None) -> dict[Node, HiveError]:
    async def set_timer(connection: Connection) -> None:
        line = f"{AFTER_BOOT}\nsudo -n {shlex.join(timer_command(deadline))}"
        await connection.run(line, timeout=_TIMEOUT, check=True)

    return on_each(nodes, set_timer)
