"""From a node to this machine."""

import asyncio
import tarfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from hive.core.errors import HiveError
from hive.core.remote import shell
from hive.core.remote.transfer import checksums
from hive.core.remote.transfer.commands import CommandRunner
from hive.core.remote.transfer.destination import Destination
from hive.core.remote.transfer.entries import (
    CopyResult,
    Entry,
    Meter,
    OnProgress,
    PartialCopyError,
    in_batches,
    name_list,
)
from hive.core.remote.transfer.history import CopyRecords, Pair
from hive.core.remote.transfer.ownership import Ownership
from hive.core.remote.transfer.remote_source import Listed, Listing, RemoteSource
from hive.core.remote.transfer.tar_reader import Receiver

BATCH_BYTES = 256 * 1024**2
"""Files are moved into place after about this much, so that a broken copy can be resumed."""

_NAMED_IN_ERROR = 20
_FILE_CHANGED = 1
"""GNU tar's status for a file that changed while it was read."""
_SEND_LISTED = """
cd "$root" || exit 2
export TAR_OPTIONS=-b128
exec tar -chf - --hard-dereference --warning=no-file-changed --warning=no-file-shrank \\
    --no-recursion --no-unquote --null -T -
"""
_SEND_ALL = 'COPYFILE_DISABLE=1 exec tar -chf - "$@"'


async def get(
    connection: CommandRunner,
    remote: str,
    local: Path,
    *,
    into: bool,
    exclude: Iterable[str],
    overwrite: bool,
    on_progress: OnProgress | None,
) -> CopyResult:
    source, records = RemoteSource(remote, exclude, may_be_glob=into), CopyRecords()
    try:
        listing, stop = await source.list(connection), threading.Event()
        ownership = Ownership(
            records, connection.node.name, folder=listing.folder, now_ns=listing.now_ns, stop=stop
        )
        destination = Destination(
            local, ownership, stands_for="." if into else source.name, overwrite=overwrite
        )
        download = _Download(connection, source, destination, records, stop)
        return await download.run(listing, on_progress)
    except (tarfile.TarError, ValueError, OverflowError) as error:  # Such as a NUL in a name.
        raise HiveError(f"Cannot copy from {connection.node.name}: {error}") from error
    finally:
        await asyncio.to_thread(records.save)


class _Download:
    """Fetches all that can be fetched, and only then raises what went wrong with the rest."""

    def __init__(
        self,
        connection: CommandRunner,
        source: RemoteSource,
        destination: Destination,
        records: CopyRecords,
        stop: threading.Event,
    ) -> None:
        self._connection = connection
        self._source = source
        self._destination = destination
        self._records = records
        self._stop = stop
        self._complaints: list[str] = []
        self._changing: list[str] = []

    async def run(self, listing: Listing, on_progress: OnProgress | None) -> CopyResult:
        if listing.complaint:
            self._complaints.append(listing.complaint)
        wanted = await self._choose(listing.entries or {})
        meter = Meter(wanted.values(), on_progress)
        receiver = Receiver(self._source, self._destination, wanted, meter)
        if listing.entries is None:
            await self._fetch(receiver, self._source.selection + _SEND_ALL, [])
        script = f"root={shell.quote_path(self._source.root)}{_SEND_LISTED}"
        for names in in_batches(wanted, lambda name: wanted[name].size, BATCH_BYTES):
            await self._fetch(receiver, script, names)
        if receiver.lost_twins:
            twins = _some_of(receiver.lost_twins)
            self._complaints.append(f"its tar sent {twins} as a hard link to a file left out")
        return self._result()

    async def _choose(self, listed: Mapping[str, Listed]) -> dict[str, Entry]:
        """Make the folders and the links, and return the files to fetch."""
        destination = self._destination
        wanted: set[str] = set()
        doubtful: dict[str, Pair] = {}

        def look() -> None:
            for name, (entry, link) in listed.items():
                if entry.is_folder:
                    destination.make_folder(name, entry.mode)
                elif entry.is_link:
                    destination.make_link(name, link)
                elif isinstance(answer := destination.wants(name, entry), Pair):
                    doubtful[name] = answer
                elif answer:
                    wanted.add(name)

        def settle() -> None:
            for name, pair in doubtful.items():
                if destination.wants_compared(name, pair, equal.get(name)):
                    wanted.add(name)

        await self._in_thread(look)
        equal = await checksums.equal_files(self._connection, self._source.root, doubtful)
        await self._in_thread(settle)
        return {name: entry for name, (entry, _) in listed.items() if name in wanted}

    async def _fetch(self, receiver: Receiver, script: str, names: Sequence[str]) -> None:
        try:
            status, complaint = await receiver.receive(self._connection, script, name_list(names))
            if status:
                if complaint or status != _FILE_CHANGED:
                    self._complaints.append(complaint or f"status {status}")
                await self._discard_torn_drafts()
            await self._in_thread(self._destination.land_drafts)
            await self._in_thread(self._records.save)
        finally:
            self._destination.discard_drafts()

    async def _discard_torn_drafts(self) -> None:
        """Check each draft against the node, since tar fills what it cannot read with zeros.

        A file that has only grown may be a log, or a checkpoint that is half written. So its draft
        is accepted only if it loses nothing of the copy that is here already.
        """
        connection, root, destination = self._connection, self._source.root, self._destination
        drafts = dict(destination.drafts)
        whole = await checksums.remote_digests(connection, root, list(drafts))
        sizes = {name: d.size for name, d in drafts.items() if whole.get(name) != d.digest}
        starts = await checksums.remote_start_digests(connection, root, sizes)
        for name in sizes:
            has_grown = starts.get(name) == drafts[name].digest
            if not (has_grown and await asyncio.to_thread(destination.only_appends, name)):
                destination.discard(name)
                self._changing.append(name)

    async def _in_thread(self, work: Callable[[], None]) -> None:
        """Run `work` in a thread. A cancellation waits for it, so that no clean-up overtakes it."""
        working = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            await asyncio.shield(working)
        except asyncio.CancelledError:
            self._stop.set()
            await asyncio.gather(working, return_exceptions=True)
            raise

    def _result(self) -> CopyResult:
        copied, node = self._destination.copied, self._connection.node.name
        problems = [
            f"Cannot copy from {node}: {text.rstrip('.')}." for text in self._complaints[:1]
        ]
        remedies = []
        if clashes := list(self._destination.clashes.values()):
            problems += clashes[:_NAMED_IN_ERROR]
            remedies.append("Move away what cannot be written.")
        if self._changing:
            problems.append(f"{_some_of(self._changing)} changed on {node} during the copy.")
            remedies.append("Fetch again once the program has finished writing.")
        if copied.kept:
            problems.append(
                f"Kept {_some_of(copied.kept)}: what is here differs from what {node} has, and "
                "is not an unedited copy from there."
            )
            remedies.append("Choose another destination, or replace your version with --overwrite.")
        if problems:
            raise PartialCopyError(" ".join(problems), copied, remedy=" ".join(remedies) or None)
        return copied


def _some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_IN_ERROR
    return ", ".join(names[:_NAMED_IN_ERROR]) + (f" and {more:,} more" if more > 0 else "")
