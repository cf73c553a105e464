"""Moves the trust in a node from its launch's host key to a key that never leaves the node.

The launch key lets the first login be checked, but its private half is in the user data. A node's
own key is of another type, so sshd serves both, and a client asks for the type that it trusts. The
switch is therefore one tag, and a client that dies or has not seen the tag yet locks nobody out.
"""

import logging
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib import resources

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.instance_control import InstanceControl
from hive.cluster.providers.ec2.instances import Instance
from hive.cluster.providers.ec2.lifetime import AFTER_BOOT
from hive.cluster.remote import RETRY_S, on_each
from hive.core import Connection, Connections, HiveError, HostKeyError, Node, NodeError, fold_names

_KEY_FILE = '"${HIVE_ROOT-}/etc/ssh/ssh_host_ecdsa_key"'
_DATED_KEY = re.compile(r"(\d+)\n(ecdsa-sha2-nistp256 [A-Za-z0-9+/]{139}=)(?:\s|$)")
# An sshd with a broken config would not come back from a reload.
_RELOAD = "sshd -t && { systemctl reload sshd.service || systemctl reload ssh.service; }"
_TRIES_AFTER_RELOAD = 5
_CLOCK_MARGIN = timedelta(minutes=1)
_TIMEOUT = timedelta(minutes=15)

log = logging.getLogger("hive")


def key_command() -> list[str]:
    """Return the command with which root gives a node its own host key."""
    return ["sh", "-c", (resources.files(__package__) / "host_keys.sh").read_text()]


def trust_own_keys(
    nodes: Sequence[Node], instances: Iterable[Instance], control: InstanceControl
) -> list[Node]:
    """Tag each node that has only its launch key with its own, and return all the nodes.

    A node for which that fails is still usable, so it is named in a warning and raises no error.
    """
    pending = {instance.id: instance for instance in instances if instance.trusts_launch_key}
    keys: dict[str, str] = {}

    async def find_key(connection: Connection) -> None:
        node = connection.node
        key = await _read_key(connection, pending[node.id].created_at)
        await _verify_login(connection, replace(node, host_key=key))
        keys[node.id] = key

    failures = on_each([node for node in nodes if node.id in pending], find_key)
    tagged: dict[str, str] = {}
    try:
        for instance_id, key in keys.items():
            control.tag([instance_id], {tags.OWN_HOST_KEY: key})
            tagged[instance_id] = key
        if tagged:
            control.wait(tagged, lambda instance: not instance.trusts_launch_key)
    except HiveError as error:
        failures |= {node: error for node in nodes if node.id in keys.keys() - tagged.keys()}
    if failures:
        log.warning(
            "%s: still checked with the host key in the user data, which the node's users can "
            "read. %s The next `hive cluster up` tries again.",
            fold_names(node.name for node in failures),
            next(iter(failures.values())).message,
        )
    return [replace(node, host_key=tagged.get(node.id, node.host_key)) for node in nodes]


async def _read_key(connection: Connection, created_at: datetime) -> str:
    """Return the node's own public key. Without sudo, wait for cloud-init to make it."""
    answer = await connection.run(
        f"[ -s {_KEY_FILE} ] && [ -s {_KEY_FILE}.pub ] ||\n"
        f"sudo -n {shlex.join(key_command())} || {AFTER_BOOT}\n"
        f"stat -c %Y {_KEY_FILE} && cat {_KEY_FILE}.pub",
        timeout=_TIMEOUT,
    )
    if not (match := _DATED_KEY.match(answer.stdout.decode(errors="replace"))):
        cause = answer.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise HiveError(f"It has no ECDSA P-256 host key: {cause or 'the key is another kind'}.")
    if datetime.fromtimestamp(int(match[1]), UTC) < created_at - _CLOCK_MARGIN:
        raise HiveError(
            "Its /etc/ssh/ssh_host_ecdsa_key came with the AMI. Remove that file and its .pub."
        )
    return match[2]


async def _verify_login(connection: Connection, with_own_key: Node) -> None:
    """Verify a login with the node's own key, and reload sshd if it does not serve the key yet."""
    import tenacity

    try:
        await _log_in(with_own_key)
    except HostKeyError:
        # Since 9.8, OpenSSH reads its keys only when it starts or is reloaded.
        await connection.run(f"sudo -n sh -c {shlex.quote(_RELOAD)}", timeout=_TIMEOUT, check=True)
    else:
        return
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(NodeError),
        wait=tenacity.wait_fixed(RETRY_S),
        stop=tenacity.stop_after_attempt(_TRIES_AFTER_RELOAD),
        reraise=True,
    )
    try:
        await retrying(_log_in, with_own_key)
    except NodeError as error:
        raise HiveError(
            "A login with its ECDSA host key failed. See whether `HostKey` or "
            "`HostKeyAlgorithms` in its sshd_config leaves that key out."
        ) from error


async def _log_in(node: Node) -> None:
    async with Connections() as connections:
        await connections.to(node)
