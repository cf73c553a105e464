"""Copies files from a node to this machine."""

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
    FileEntry,
    OnProgress,
    PartialCopyError,
    ProgressMeter,
    in_batches,
    name_list,
)
from hive.core.remote.transfer.history import CopyHistory, FilePair
from hive.core.remote.transfer.overwrite_policy import Ownership
from hive.core.remote.transfer.remote_source import ListedPath, Listing, RemoteSource
from hive.core.remote.transfer.tar_reader import TarReader

BATCH_BYTES = 256 * 1024**2
"""Files are moved into place after about this much, so that a broken copy can be resumed."""

_MAX_NAMES_IN_ERROR = 20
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
    """Download a file, folder or glob. `Connection.get` describes the arguments."""
    source, history = RemoteSource(remote, exclude, may_be_glob=into), CopyHistory()
    try:
        listing, stop = await source.list(connection), threading.Event()
        ownership = Ownership(
            history, connection.node.name, folder=listing.folder, now_ns=listing.now_ns, stop=stop
        )
        destination = Destination(
            local, ownership, stands_for="." if into else source.name, overwrite=overwrite
        )
        download = _Download(connection, source, destination, history, stop)
        return await download.run(listing, on_progress)
    except (tarfile.TarError, ValueError, OverflowError) as error:  # Such as a NUL in a name.
        raise HiveError(f"Cannot copy from {connection.node.name}: {error}") from error
    finally:
        await asyncio.to_thread(history.save)


class _Download:
    """Fetches everything that it can, and only then reports the files that failed."""

    def __init__(
        self,
        connection: CommandRunner,
        source: RemoteSource,
        destination: Destination,
        history: CopyHistory,
        stop: threading.Event,
    ) -> None:
        self._connection = connection
        self._source = source
        self._destination = destination
        self._history = history
        self._stop = stop
        self._errors: list[str] = []
        self._changing: list[str] = []

    async def run(self, listing: Listing, on_progress: OnProgress | None) -> CopyResult:
        if listing.error_text:
            self._errors.append(listing.error_text)
        wanted = await self._select_files(listing.entries or {})
        meter = ProgressMeter(wanted.values(), on_progress)
        receiver = TarReader(self._source, self._destination, wanted, meter)
        if listing.entries is None:
            await self._fetch(receiver, self._source.selection + _SEND_ALL, [])
        script = f"root={shell.quote_path(self._source.root)}{_SEND_LISTED}"
        for names in in_batches(wanted, lambda name: wanted[name].size, BATCH_BYTES):
            await self._fetch(receiver, script, names)
        if receiver.broken_hard_links:
            links = _abbreviated(receiver.broken_hard_links)
            self._errors.append(f"its tar sent {links} as a hard link to a file left out")
        return self._result()

    async def _select_files(self, listed: Mapping[str, ListedPath]) -> dict[str, FileEntry]:
        """Make the folders and the links, and return the files to fetch."""
        destination = self._destination
        wanted: set[str] = set()
        to_compare: dict[str, FilePair] = {}

        def check_metadata() -> None:
            for name, (entry, link) in listed.items():
                if entry.is_folder:
                    destination.make_folder(name, entry.mode)
                elif entry.is_link:
                    destination.make_link(name, link)
                elif isinstance(answer := destination.wants(name, entry), FilePair):
                    to_compare[name] = answer
                elif answer:
                    wanted.add(name)

        def check_digests() -> None:
            for name, pair in to_compare.items():
                if destination.wants_compared(name, pair, equal.get(name)):
                    wanted.add(name)

        await self._in_thread(check_metadata)
        equal = await checksums.equal_files(self._connection, self._source.root, to_compare)
        await self._in_thread(check_digests)
        return {name: entry for name, (entry, _) in listed.items() if name in wanted}

    async def _fetch(self, receiver: TarReader, script: str, names: Sequence[str]) -> None:
        try:
            status, error_text = await receiver.receive(self._connection, script, name_list(names))
            if status:
                if error_text or status != _FILE_CHANGED:
                    self._errors.append(error_text or f"status {status}")
                await self._discard_corrupt_files()
            await self._in_thread(self._destination.commit_staged)
            await self._in_thread(self._history.save)
        finally:
            self._destination.discard_staged()

    async def _discard_corrupt_files(self) -> None:
        """Verify each staged file against the node, since tar pads unreadable data with zeros.

        A file that has only grown may be a log, or a half-written checkpoint. It is accepted only
        if it starts with the whole of the existing local copy.
        """
        connection, root, destination = self._connection, self._source.root, self._destination
        staged = dict(destination.staged)
        digests = await checksums.remote_digests(connection, root, list(staged))
        sizes = {name: d.size for name, d in staged.items() if digests.get(name) != d.digest}
        starts = await checksums.remote_start_digests(connection, root, sizes)
        for name in sizes:
            has_grown = starts.get(name) == staged[name].digest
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
        problems = [f"Cannot copy from {node}: {text.rstrip('.')}." for text in self._errors[:1]]
        remedies = []
        if clashes := list(self._destination.clashes.values()):
            problems += clashes[:_MAX_NAMES_IN_ERROR]
            remedies.append("Move away what cannot be written.")
        if self._changing:
            problems.append(f"{_abbreviated(self._changing)} changed on {node} during the copy.")
            remedies.append("Fetch again once the program has finished writing.")
        if copied.kept:
            problems.append(
                f"Kept {_abbreviated(copied.kept)}: what is here differs from what {node} has, and "
                "is not an unedited copy from there."
            )
            remedies.append("Choose another destination, or replace your version with --overwrite.")
        if problems:
            raise PartialCopyError(" ".join(problems), copied, remedy=" ".join(remedies) or None)
        return copied


def _abbreviated(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES_IN_ERROR
    return ", ".join(names[:_MAX_NAMES_IN_ERROR]) + (f" and {more:,} more" if more > 0 else "")
