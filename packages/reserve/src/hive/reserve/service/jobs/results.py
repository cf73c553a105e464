"""Reads a job's results from its nodes, and joins their archives into one as they arrive."""

import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

from hive.core import Connection, HiveError, InputError, block
from hive.reserve.domain.jobs import Job, ResultSource, result_sources
from hive.reserve.domain.validation import check_text
from hive.reserve.execution import folders, job_files
from hive.reserve.execution.job_files import EMPTY_ARCHIVE

MAX_PATH_LENGTH = 4096


class JobResults:
    """Reads the named paths in a job's folder, or else all that it wrote in its snapshot."""

    def __init__(
        self,
        job: Job,
        paths: Sequence[str],
        connect: Callable[[ResultSource], Connection],
        removed: Collection[str],
    ) -> None:
        """Find the nodes that have results. `removed` has the ids of the removed nodes."""
        _check_paths(job, paths)
        self._job, self._paths, self._connect = job, paths, connect
        # Whoever removed the node of an earlier attempt agreed to lose the files on it.
        self.sources = [
            source
            for source in result_sources(job)
            if not (source.is_earlier and source.place.node_id in removed)
        ]

    def of_all_nodes(self) -> Generator[bytes, None, None]:
        """Yield one gzipped tar, with the folders that `hive reserve get` would make."""
        if [source.subfolder for source in self.sources] == ["."]:
            yield from self.of_node(self.sources[0].place.node_id)
            return
        with ExitStack() as stack:
            yield from _join_archives(
                {
                    source.subfolder: stack.enter_context(closing(self._read(source)))
                    for source in self.sources
                }
            )

    def of_node(self, node_id: str) -> Generator[bytes, None, None]:
        """Yield a gzipped tar of the results on one node."""
        if source := next(
            (candidate for candidate in self.sources if candidate.place.node_id == node_id), None
        ):
            yield from self._read(source)
        else:
            yield EMPTY_ARCHIVE

    def covers_everything_on(self, source: ResultSource) -> bool:
        """Return whether the paths include all that the job wrote in its snapshot on this node."""
        if not (self._paths and self._job.definition.work.snapshot):
            return True
        return not block(job_files.wrote_outside(self._connect(source), self._job.cwd, self._paths))

    def _read(self, source: ResultSource) -> Generator[bytes, None, None]:
        if source.is_earlier and self._is_repeated(source):
            yield EMPTY_ARCHIVE
            return
        paths = self._paths_from(source) if self._paths and self.sources[1:] else self._paths
        if self._paths and not paths:
            yield EMPTY_ARCHIVE
            return
        chunks = job_files.stream_results(self._connect(source), self._job, paths)

        async def take() -> bytes | None:
            return await anext(chunks, None)

        try:
            while (chunk := block(take())) is not None:
                yield chunk
        finally:
            block(chunks.aclose())

    def _is_repeated(self, source: ResultSource) -> bool:
        """Return whether the node of a later attempt has the same folder, as in a shared home."""
        job, connection = self._job, self._connect(source)
        folder = posixpath.dirname(job.cwd) if job.definition.work.snapshot else job.cwd
        for later in self.sources[: self.sources.index(source)]:
            with suppress(HiveError):
                if block(folders.is_shared(self._connect(later), connection, folder)):
                    return True
        return False

    def _paths_from(self, source: ResultSource) -> list[str]:
        """Leave out the paths that only other nodes have. One that no node has stays, and fails."""

        def absent(on: ResultSource, paths: Sequence[str]) -> list[str]:
            return block(job_files.missing_paths(self._connect(on), self._job, paths))

        nowhere = not_here = absent(source, self._paths)
        for other in self.sources:
            if nowhere and other != source:
                with suppress(HiveError):
                    nowhere = absent(other, nowhere)
        return [path for path in self._paths if path in nowhere or path not in not_here]


def _check_paths(job: Job, paths: Sequence[str]) -> None:
    if not paths and not job.definition.work.snapshot:
        raise InputError(
            f"Job {job.id} ran in {job.cwd}, not in a snapshot, so its results are there.",
            remedy=f"To copy some here, name them: hive reserve get {job.id} PATH",
        )
    for path in paths:
        check_text(path, "path", MAX_PATH_LENGTH)
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise InputError(f"'{path}' is not inside the job's folder, {job.cwd}.")


_CHUNK_BYTES = 256 * 1024
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_WITH_GZIP_HEADER = 16 + zlib.MAX_WBITS


def _join_archives(archives: Mapping[str, Iterator[bytes]]) -> Generator[bytes, None, None]:
    """Yield one archive that has each of these archives in the folder that its key names.

    All of them are started before anything is yielded, so most failures come before the first
    chunk. After a later failure the archive lacks its end marker, so it cannot pass for complete.
    """
    started = {folder: chain([next(chunks)], chunks) for folder, chunks in archives.items()}
    compressor = zlib.compressobj(1, wbits=_WITH_GZIP_HEADER)
    for folder, chunks in started.items():
        try:
            yield from filter(None, map(compressor.compress, _members_in_folder(chunks, folder)))
        except (tarfile.TarError, zlib.error, gzip.BadGzipFile, EOFError) as error:
            raise HiveError(f"The results for '{folder}' arrived damaged: {error}.") from error
    yield compressor.compress(_END_OF_ARCHIVE) + compressor.flush()


def _members_in_folder(chunks: Iterator[bytes], folder: str) -> Iterator[bytes]:
    """Yield the blocks of an archive's members, with their names moved into the folder."""
    with gzip.GzipFile(fileobj=io.BufferedReader(_ChunkReader(chunks))) as stream:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK_BYTES) as archive:
            while member := archive.next():
                content = archive.extractfile(member) if member.isfile() else None
                member.name = posixpath.normpath(f"{folder}/{member.name}")
                if member.islnk():
                    member.linkname = posixpath.normpath(f"{folder}/{member.linkname}")
                yield member.tobuf(tarfile.GNU_FORMAT)
                while content and (chunk := content.read(_CHUNK_BYTES)):
                    yield chunk
                yield bytes(-member.size % tarfile.BLOCKSIZE)
        # Only the end of the stream shows whether the node could read everything.
        while stream.read(_CHUNK_BYTES):
            pass


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._chunk.readinto(buffer)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
            count = self._chunk.readinto(buffer)
        return count
