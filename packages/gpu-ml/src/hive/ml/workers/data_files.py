"""Gives workers files that they can read themselves: checks that they can, or copies them."""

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
    """Every node must see the same as this machine, which itself need not see anything."""
    ours = None
    if not pattern.startswith(S3):
        with suppress(NotFoundError):
            ours = find_files([pattern])
    seen = _run_on_each_node(workers, partial(_confirm, ours) if ours else partial(_find, pattern))
    remedy = (
        _CREDENTIALS_REMEDY if pattern.startswith(S3) else _UPLOAD_REMEDY if ours else _COPY_REMEDY
    )
    for fault in (each for each in seen.values() if isinstance(each, str)):
        nodes = fold_names([node for node, each in seen.items() if each == fault])
        raise InputError(f"{nodes}: {fault}", remedy=remedy)
    first, reference = ("this machine", _confirm(ours)) if ours else next(iter(seen.items()))
    if others := [node for node, each in seen.items() if each != reference]:
        raise InputError(f"{fold_names(others)} has another {pattern} than {first}.", remedy=remedy)
    assert not isinstance(reference, str)
    return reference[0]


def upload_files(workers: Workers, pattern: str) -> list[DataFile]:
    """Each node gets a copy, which goes when its workers do. They read `s3://` themselves."""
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
    there = find_files([file.location for file in files])
    named = [replace(found, name=file.name) for found, file in zip(there, files, strict=False)]
    return named, _checksums(named)


def _checksums(files: Sequence[DataFile]) -> list[int]:
    return [file.checksum() for file in files[:MAX_CHECKSUMMED_FILES]]


def _run_on_each_node(workers: Workers, function: Callable[[], T]) -> dict[str, T | str]:
    """Its result, or its error's message."""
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
