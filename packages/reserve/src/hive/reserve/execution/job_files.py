"""Operations on a job's files on a node: its snapshot, its log and its results."""

import asyncio
import gzip
import re
import secrets
import shlex
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from datetime import timedelta
from pathlib import PurePosixPath

from hive.core import Connection, InputError, NodeError, RankLog, Target, quote_path, run_folder
from hive.reserve.domain.jobs import Job, LogPiece
from hive.reserve.execution.folders import manifest_functions

EMPTY_ARCHIVE = gzip.compress(bytes(2 * tarfile.BLOCKSIZE), mtime=0)
"""A gzipped tar with no members."""

_TIMEOUT = timedelta(minutes=1)
_GZIP_TRAILER_BYTES = 8
_MIN_CHUNK_BYTES = 64 * 1024
"""A download below this size fails before its first byte, so a server can still send the error."""
# The folder appears whole or not at all, even if another node unpacks it into a shared home too.
_UNPACK = """
mkdir -p -m 700 "${folder%/*}" && mkdir -m 700 "$draft" || exit
tar -xzf - --no-same-owner -C "$draft" && (cd "$draft" && hive_write_manifest) &&
    mv -T "$draft" "$folder"
status=$?
rm -rf "$draft"
[ -d "$folder" ] || exit $status
"""
# A missing snapshot counts as removed only if its parent folder exists, and so is mounted.
_STOP_IF_REMOVED = """
if ! (cd "${folder%/*}") 2>/dev/null; then
    echo "${folder%/*} is missing. Its file system may not be mounted." >&2
    exit 1
fi
[ -e "$folder" ] || exit 0
"""
_CHECK_UNCHANGED = f"""{_STOP_IF_REMOVED}
hive_is_idle "$folder" && (cd "$folder" && hive_is_unchanged) || exit
"""
_TRY_WRITING = """
umask 077
mkdir -p "$runs" && trial=$(mktemp "$runs/.trial.XXXXXX") || exit
echo >"$trial"
status=$?
rm -f "$trial"
exit $status
"""


async def check_writable(connection: Connection, login: str | None, run: str) -> None:
    """Raise NodeError unless a file can be written in the node's folder of runs.

    A node with a full disk would otherwise take one job after another, and fail them all.
    """
    runs = run_folder(Target(connection.node, login=login, run=run, rank=0)).rsplit("/", 2)[0]
    result = await connection.run(f"runs={quote_path(runs)}\n{_TRY_WRITING}", timeout=_TIMEOUT)
    if result.exit_code:
        cause = result.stderr.decode(errors="replace").strip().rpartition(": ")[2]
        raise NodeError(f"Nothing can be written in {runs} on {connection.node.name}: {cause}.")


async def has_folder(connection: Connection, folder: str) -> bool:
    """Return whether the folder exists on the node and can be entered."""
    return not (await connection.run(f"cd {quote_path(folder)}", timeout=_TIMEOUT)).exit_code


async def unpack(connection: Connection, folder: str, packed: AsyncIterator[bytes]) -> None:
    """Stream a gzipped tar to the node, and unpack it atomically as `folder` with a manifest."""
    draft = quote_path(f"{folder}.{secrets.token_hex(6)}")
    script = f"{manifest_functions()}folder={quote_path(folder)}\ndraft={draft}\n{_UNPACK}"
    async with connection.stream(script, stdin=True, on_abort=f"rm -rf {draft}") as process:
        async for chunk in packed:
            await process.write(chunk)
        process.close_stdin()
        output = b"".join([chunk async for _, chunk in process]).decode(errors="replace")
    if process.exit_code:
        cause = output.strip().partition("\n")[0]
        raise NodeError(f"Its snapshot could not be unpacked on {connection.node.name}: {cause}")


async def is_unchanged(connection: Connection, folder: str) -> bool:
    """Return whether a snapshot is gone, or is proved to be idle and as it was unpacked."""
    return await _run_if_unchanged(connection, folder, "true")


async def remove_if_unchanged(connection: Connection, folder: str) -> bool:
    """Remove a snapshot that is proved to be as it was unpacked. Return whether it is gone."""
    return await _run_if_unchanged(connection, folder, 'rm -rf "$folder"')


async def _run_if_unchanged(connection: Connection, folder: str, command: str) -> bool:
    script = f"{manifest_functions()}folder={quote_path(folder)}\n{_CHECK_UNCHANGED}{command}"
    return not (await connection.run(script, timeout=_TIMEOUT)).exit_code


async def wrote_outside(connection: Connection, folder: str, paths: Sequence[str]) -> bool:
    """Return whether the job may have written any file in its snapshot besides these paths."""
    normalized = {PurePosixPath(path).as_posix() for path in paths}
    if "." in normalized:
        return False
    escaped = (re.sub(r"[][\\.*^$+?(){}|]", r"\\\g<0>", path) for path in sorted(normalized))
    inside = shlex.quote(f"^\\./({'|'.join(escaped)})(/|$)")
    files = "xargs -0r sh -c 'find \"$@\" -maxdepth 0 ! -type d' sh"
    script = f"cd {quote_path(folder)} && hive_written | grep -azvE {inside} | {files} | head -n 1"
    result = await connection.run(manifest_functions() + script, timeout=_TIMEOUT)
    return bool(result.exit_code or result.stdout)


async def read_log(
    connection: Connection, target: Target, offset: int, lines: int | None
) -> LogPiece:
    """Return the next chunk of a rank's log, from `offset` or from its last `lines` lines."""
    log = RankLog(target, offset=offset, tail=lines)
    try:
        async with asyncio.timeout(_TIMEOUT.total_seconds()):
            data, more = await log.read_chunk(connection)
    except TimeoutError:
        raise NodeError(f"{target.node.name} does not answer.") from None
    return LogPiece(data=data, offset=log.offset, more=more)


async def missing_paths(connection: Connection, job: Job, paths: Sequence[str]) -> list[str]:
    """Return those of the paths that the job's folder lacks on this node."""
    names = (shlex.quote(f"./{path}") for path in paths)
    checks = (f"ls -d {name} >/dev/null 2>&1 && echo {n}" for n, name in enumerate(names))
    guard = _STOP_IF_REMOVED if job.definition.work.snapshot else ""
    script = [f"folder={quote_path(job.cwd)}", guard, 'cd "$folder" || exit', *checks, "true"]
    result = await connection.run("\n".join(script), timeout=_TIMEOUT)
    if result.exit_code:
        raise _fetch_error(connection, job, result.stderr)
    present = set(map(int, result.stdout.split()))
    return [path for n, path in enumerate(paths) if n not in present]


async def stream_results(
    connection: Connection, job: Job, paths: Sequence[str]
) -> AsyncGenerator[bytes, None]:
    """Yield a gzipped tar of these paths or, with no paths, of all that the job wrote.

    The archive's closing checksum is held back until the command on the node has succeeded. Someone
    who saves a failed download without noticing thus has an archive that every tool rejects.
    """
    script = f"{manifest_functions()}folder={quote_path(job.cwd)}\n"
    if paths:
        names = " ".join(shlex.quote(f"./{path}") for path in paths)
        script += f'cd "$folder" && ls -d {names} >/dev/null && hive_send_paths {names}'
    else:
        script += f'{_STOP_IF_REMOVED}cd "$folder" && hive_send_written'
    stderr = buffered = b""
    async with connection.stream(script) as process:
        async for stream, chunk in process:
            if stream == "stdout":
                if len(buffered := buffered + chunk) > _MIN_CHUNK_BYTES:
                    yield buffered[:-_GZIP_TRAILER_BYTES]
                    buffered = buffered[-_GZIP_TRAILER_BYTES:]
            elif b"\n" not in stderr:
                stderr += chunk
    if process.exit_code:
        raise _fetch_error(connection, job, stderr)
    yield buffered or EMPTY_ARCHIVE


def _fetch_error(connection: Connection, job: Job, stderr: bytes) -> InputError:
    cause = stderr.decode(errors="replace").partition("\n")[0]
    return InputError(f"Cannot get the files from {job.cwd} on {connection.node.name}: {cause}")
