"""Asks the hook in a run for samples, and brings them home."""

import asyncio
import contextlib
import secrets
import shlex
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from hive.core import Connection, Connections, HiveError, Target, run_folder
from hive.profiler.capturing import injection
from hive.profiler.capturing.logdir import Capture, file_name, gathered
from hive.profiler.capturing.outcomes import outcomes_of
from hive.profiler.capturing.samples import write_trace

_ANSWER_S = 5
# The hook looks for requests five times a second, so some processes start and end a little late.
_STRAGGLE_S = 0.4
_PATIENCE = timedelta(minutes=1)
_NO_HOOK, _OTHER_VERSION, _NO_ANSWER = 70, 71, 72

_ASK = """
[ -f {profile}/version ] || exit {no_hook}
[ "$(cat {profile}/version)" = {version} ] || exit {other_version}
umask 077
mkdir -p {capture} && cd {capture} || exit
expires=$(($(date +%s) + {lifetime}))
echo "{request}" > draft && mv draft request || exit
tries=0
while [ $((tries += 1)) -le {tries} ]; do
    for file in *.samples; do [ -f "$file" ] && exit 0; done
    sleep 0.1
done
exit {no_answer}
"""


class NoSamplesError(HiveError):
    code = "no-samples"


def rank_name(target: Target) -> str:
    return f"rank {target.rank} of run:{target.run} on {target.node.name}"


async def sample_ranks(
    connections: Connections, targets: Sequence[Target], duration: timedelta, folder: Path
) -> list[Path | HiveError]:
    """Every node is reached first, so that all the ranks are sampled over the same time."""
    reached = await outcomes_of(connections.to(t.node, login=t.login) for t in targets)
    name = secrets.token_hex(6)

    async def sample(target: Target, connection: Connection | HiveError) -> Path:
        if isinstance(connection, HiveError):
            raise connection
        rank = _Rank(connection, target, name)
        try:
            await rank.ask(duration)
            await asyncio.sleep(duration.total_seconds() + _STRAGGLE_S)
            return await rank.fetch(folder)
        finally:
            await rank.clear()

    return await outcomes_of(map(sample, targets, reached))


async def collect_whole_run(targets: Sequence[Target], folder: Path) -> Capture:
    """The samples of a run that was sampled from its start. Those that cannot be saved stay put."""

    async def collect(target: Target) -> Path:
        connection = await connections.to(target.node, login=target.login)
        rank = _Rank(connection, target, injection.WHOLE_RUN)
        file = await rank.fetch(folder)
        await rank.clear()
        return file

    async with Connections() as connections:
        outcomes = await outcomes_of(map(collect, targets))
    return gathered(folder, [rank_name(target) for target in targets], outcomes)


class _Rank:
    """One capture's folder on one rank."""

    def __init__(self, connection: Connection, target: Target, capture: str) -> None:
        self._connection, self._target = connection, target
        self._profile = f"{run_folder(target)}/{injection.FOLDER}"
        self._capture = f"{self._profile}/captures/{capture}"
        self._finished = f"{self._profile}/finished-{capture}"

    async def ask(self, duration: timedelta) -> None:
        """Returns once the first process has begun."""
        script = _ASK.format(
            profile=shlex.quote(self._profile),
            capture=shlex.quote(self._capture),
            version=injection.VERSION,
            request=injection.request(str(duration.total_seconds()), "$expires"),
            lifetime=round(duration.total_seconds()) + _ANSWER_S + 1,
            tries=_ANSWER_S * 10,
            no_hook=_NO_HOOK,
            other_version=_OTHER_VERSION,
            no_answer=_NO_ANSWER,
        )
        done = await self._connection.run(script, timeout=_PATIENCE)
        if done.exit_code:
            raise self._refusal(done.exit_code, done.stderr.decode(errors="replace").strip())

    def _refusal(self, status: int, stderr: str) -> HiveError:
        name = rank_name(self._target)
        if status == _NO_HOOK:
            return NoSamplesError(
                f"There is no profiling hook in {name}.",
                remedy="Start it again with hivectl-profiler installed and [profile] hook on.",
            )
        if status == _OTHER_VERSION:
            return HiveError(
                f"A newer hive put the profiling hook in {name}.",
                remedy="Upgrade hivectl-profiler.",
            )
        if status == _NO_ANSWER:
            return NoSamplesError(
                f"No Python process answered in {name} within {_ANSWER_S} s.",
                remedy="It must still be running Python 3.8 or later, without -E, -I or -S, "
                "and not be in a call that holds the GIL.",
            )
        return HiveError(f"Cannot ask {name} for samples: {stderr}")

    async def fetch(self, folder: Path) -> Path:
        # Moving the logs stops the processes that still write to them, so they copy whole.
        move = ["mv", self._capture, self._finished]
        await self._connection.run(move, timeout=_PATIENCE, check=True)
        with tempfile.TemporaryDirectory(prefix="hive-samples-") as scratch:
            copy = Path(scratch, "capture")
            await self._connection.get(self._finished, copy)
            return await asyncio.to_thread(self._convert, copy, folder)

    def _convert(self, copy: Path, folder: Path) -> Path:
        target = self._target
        if not (logs := sorted(copy.glob("*.samples"))):
            raise NoSamplesError(
                f"No Python process was sampled in {rank_name(target)}.",
                remedy="The sampler needs Python 3.8 or later, without -E, -I or -S.",
            )
        name = file_name(f"{target.node.name}.{target.run}.{target.rank}", ".trace.json.gz")
        write_trace(logs, folder / name, rank=target.rank or 0)
        return folder / name

    async def clear(self) -> None:
        """This also stops any process that is still recording."""
        with contextlib.suppress(HiveError):
            remove = ["rm", "-rf", self._capture, self._finished]
            await self._connection.run(remove, timeout=_PATIENCE)
