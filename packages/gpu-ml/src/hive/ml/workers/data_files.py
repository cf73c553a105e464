"""Makes data files readable on the workers, by checking that they are shared or copying them."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from hive.core import HiveError, InputError, block, fold_names
from hive.ml.io.files import S3, DataFile, NotFoundError, find_files
from hive.ml.workers.dask_run import UPLOADS
from hive.ml.workers.lifecycle import Workers
from hive.ml.workers.serve import SCRATCH_VARIABLE

T = TypeVar("T")

MAX_CHECKSUMMED_FILES = 16
_UPLOAD_REMEDY = "Put it in a folder that the nodes share, or add --upload."
_COPY_REMEDY = "Every node needs the same files there. `hive cluster put` copies them."
_CREDENTIALS_REMEDY = (
    "Give the nodes AWS credentials, or pass on yours with --env AWS_ACCESS_KEY_ID ..."
)


def find_shared_files(workers: Workers, pattern: str) -> list[DataFile]:
    """Return the files that match a pattern, after checking that every node sees the same ones.

    If this machine has the files too, the nodes' copies must match them.
    """
    local_files = None
    if not pattern.startswith(S3):
        with suppress(NotFoundError):
            local_files = find_files([pattern])
    by_node = _run_on_each_node(
        workers, partial(_confirm, local_files) if local_files else partial(_find, pattern)
    )
    remedy = (
        _CREDENTIALS_REMEDY
        if pattern.startswith(S3)
        else _UPLOAD_REMEDY
        if local_files
        else _COPY_REMEDY
    )
    for message in (result for result in by_node.values() if isinstance(result, str)):
        nodes = fold_names([node for node, result in by_node.items() if result == message])
        raise InputError(f"{nodes}: {message}", remedy=remedy)
    first, reference = (
        ("this machine", _confirm(local_files)) if local_files else next(iter(by_node.items()))
    )
    if others := [node for node, result in by_node.items() if result != reference]:
        raise InputError(
            f"{fold_names(others)} has a different {pattern} from {first}.", remedy=remedy
        )
    assert not isinstance(reference, str)
    return reference[0]


def upload_files(workers: Workers, pattern: str) -> list[DataFile]:
    """Copy the matching files to each node, where they stay until its workers end.

    Files on S3 are not copied, because the workers read those themselves.
    """
    if pattern.startswith(S3):
        return find_shared_files(workers, pattern)
    files = {uuid4().hex: file for file in find_files([pattern])}
    block(workers._dask_run.upload({key: Path(file.location) for key, file in files.items()}))
    return [
        replace(file, location=f"{UPLOADS}/{key}", root=SCRATCH_VARIABLE)
        for key, file in files.items()
    ]


def _find(pattern: str) -> tuple[list[DataFile], list[int]]:
    files = find_files([pattern])
    if pattern.startswith("~/"):  # Each node may have another home.
        inside = [(file, os.path.relpath(file.location, Path.home())) for file in files]
        files = [DataFile(f"~/{path}", path, file.size, root="HOME") for file, path in inside]
    return files, _checksums(files)


def _confirm(files: Sequence[DataFile]) -> tuple[list[DataFile], list[int]]:
    node_files = find_files([file.location for file in files])
    named = [
        replace(node_file, name=file.name)
        for node_file, file in zip(node_files, files, strict=False)
    ]
    return named, _checksums(named)


def _checksums(files: Sequence[DataFile]) -> list[int]:
    return [file.checksum() for file in files[:MAX_CHECKSUMMED_FILES]]


def _run_on_each_node(workers: Workers, function: Callable[[], T]) -> dict[str, T | str]:
    """Run a function on one worker of each node, and return its result or error message by node."""
    client = workers.client
    known = client.scheduler_info(n_workers=-1)["workers"]
    nodes = {info["name"].partition("/")[0]: address for address, info in known.items()}
    task = partial(_result_or_message, function)
    results = client.run(_in_thread, task, workers=list(nodes.values()))
    return {node: results[address] for node, address in sorted(nodes.items())}


async def _in_thread(function: Callable[[], T]) -> T:
    return await asyncio.to_thread(function)


def _result_or_message(function: Callable[[], T]) -> T | str:
    try:
        return function()
    except HiveError as error:
        return error.message
