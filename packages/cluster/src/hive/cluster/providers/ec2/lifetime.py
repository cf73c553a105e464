"""The timer with which a node stops itself, set at its first boot and later over SSH."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib import resources

from hive.cluster.plan import RUNNING
from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.instance_control import States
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
    """When new nodes stop: with their running siblings, or else a whole lifetime from now."""
    now = datetime.now(UTC).replace(microsecond=0)
    theirs = [each.expires_at for each in siblings if each.state == RUNNING and each.expires_at]
    own = now + lifetime if lifetime else None
    return max((moment for moment in theirs if moment > now), default=own)


def noted_lifetime(
    instances: Iterable[Instance], *, otherwise: timedelta | None
) -> timedelta | None:
    """What the last `up` gave them, perhaps by a flag or from another machine."""
    noted = next((each.tags[tags.LIFETIME] for each in instances if tags.LIFETIME in each.tags), "")
    return parse_limit(noted) if noted else otherwise


def timer_command(deadline: datetime | None) -> list[str]:
    script = (resources.files(__package__) / "lifetime.sh").read_text()
    return ["sh", "-c", script, "hive", str(int(deadline.timestamp())) if deadline else tags.NEVER]


@dataclass(frozen=True)
class Timers:
    """A node's timer is what counts, and its tag mirrors that for `ls` and for other machines."""

    states: States

    def confirm(self, nodes: Sequence[Node], lifetime: timedelta | None, *, renew: bool) -> None:
        """Set each timer again, which proves that it is there, and move any that has run out."""
        kept = _deadlines_on(nodes)
        deadlines = set(filter(None, kept.values()))
        if renew or any(deadline <= datetime.now(UTC) for deadline in deadlines):
            renewed = deadline_for(lifetime)
            if renewed or deadlines or any(node.expires_at for node in nodes):
                self.move(nodes, renewed and max([renewed, *deadlines]))
            return
        for deadline in set(kept.values()):
            alike = [node for node in nodes if kept[node] == deadline]
            if deadline:
                raise_failures(_FAILED, _set_on(alike, deadline))
            self._mirror([node for node in alike if node.expires_at != deadline], deadline)

    def move(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        """The node comes first, so that the tag never promises what the node will not do."""
        failures = _set_on(nodes, deadline)
        self._mirror([node for node in nodes if node not in failures], deadline)
        raise_failures(_FAILED, failures)

    def note_lifetime(self, instances: Iterable[Instance], lifetime: timedelta | None) -> None:
        """Record a changed `max_lifetime`, for a `start` from any machine."""
        wanted = format_limit(lifetime)
        changed = [i.id for i in instances if i.tags.get(tags.LIFETIME, tags.NEVER) != wanted]
        if changed:
            self._tag(changed, tags.LIFETIME, wanted)
            log.warning(
                "The new max_lifetime counts from the next start. To apply it now, run "
                "`hive cluster extend %s --for %s`.",
                *(self.states.resources.cluster, wanted),
            )

    def _mirror(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        if nodes:
            self._tag([node.id for node in nodes], tags.EXPIRES_AT, tags.format_moment(deadline))

    def _tag(self, ids: Sequence[str], key: str, value: str) -> None:
        self.states.tag(ids, {key: value})
        self.states.wait(ids, lambda each: each.tags.get(key) == value)


def _deadlines_on(nodes: Sequence[Node]) -> dict[Node, datetime | None]:
    """Each node's own deadline. Only for one without a timer is it the tag's."""
    deadlines: dict[str, datetime | None] = {}

    async def read(connection: Connection) -> None:
        answer = await connection.run(AFTER_BOOT + _READ_DEADLINE, timeout=_TIMEOUT, check=True)
        if (said := answer.stdout.strip()).isdigit():
            deadlines[connection.node.id] = datetime.fromtimestamp(int(said), UTC)
        elif said == tags.NEVER.encode():
            deadlines[connection.node.id] = None

    raise_failures(_FAILED, on_each(nodes, read))
    return {node: deadlines.get(node.id, node.expires_at) for node in nodes}


def _set_on(nodes: Sequence[Node], deadline: datetime | None) -> dict[Node, HiveError]:
    async def set_timer(connection: Connection) -> None:
        line = f"{AFTER_BOOT}\nsudo -n {shlex.join(timer_command(deadline))}"
        await connection.run(line, timeout=_TIMEOUT, check=True)

    return on_each(nodes, set_timer)
