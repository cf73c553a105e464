"""Stores a record of each run that this machine started, so that `run:ID` finds its nodes."""

import logging
import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from hive.core import paths
from hive.core.domain.nodes import Node, Target
from hive.core.domain.runs import RunRecord
from hive.core.errors import HiveError, InputError
from hive.core.versioned_json import read_versioned_json, write_versioned_json

FORMAT_VERSION = 1
_RETENTION_S = 30 * 86400

log = logging.getLogger("hive")


def recent_runs() -> list[RunRecord]:
    """List the runs that were started from this machine and are not known to have ended.

    Returns:
        Their records, newest first. A record that cannot be read is skipped.
    """
    records = []
    for path in _folder().glob("*.json"):
        with suppress(HiveError):
            if not (stored := _read(path)):
                continue
            record, client = stored
            if record.detached or _is_process_alive(client):
                records.append(record)
            else:
                mark_ended(record.id)
    return sorted(records, key=lambda record: record.started_at, reverse=True)


def is_id(text: str) -> bool:
    """Return whether the text has the form of a run's id."""
    return bool(re.fullmatch(r"[0-9a-f]{1,32}", text))


def checked_id(text: str) -> str:
    """Return the text, or raise `InputError` if it cannot be a run's id."""
    if not is_id(text):
        raise InputError(f"'{text[:80]}' is not a run id, which is up to 32 hexadecimal digits.")
    return text


def find(run_id: str, *, partial: bool = False) -> RunRecord | None:
    """Return a run's record or None. With `partial`, accept a record that lacks some ranks."""
    folders = (".", "ended", "partial") if partial else (".", "ended")
    for folder in folders if is_id(run_id) else ():
        if stored := _read(_folder() / folder / f"{run_id}.json"):
            return stored[0]
    return None


def save(record: RunRecord, *, complete: bool = True) -> None:
    """Store a run's record. A failure is only logged, as it is no reason to stop the run."""
    document = {"client": os.getpid(), **asdict(record)}
    path = _folder() / ("." if complete else "partial") / f"{record.id}.json"
    try:
        write_versioned_json(path, FORMAT_VERSION, document, private=True, durable=False)
    except HiveError as error:
        log.warning("run:%s will not work as a selector. %s", record.id, error)


def mark_ended(run_id: str) -> None:
    """Move a run's record to the ended runs, and occasionally delete the old ones there."""
    ended = _folder() / "ended"
    with suppress(OSError):
        ended.mkdir(exist_ok=True)
        (_folder() / f"{run_id}.json").rename(ended / f"{run_id}.json").touch()
        for path in ended.iterdir() if run_id.endswith("0") else ():
            if path.stat().st_mtime < time.time() - _RETENTION_S:
                path.unlink()


def _folder() -> Path:
    return paths.state_dir() / "launched"


def _read(path: Path) -> tuple[RunRecord, int] | None:
    """Return the record in a file and the pid of its client, or None if the file is missing."""
    return read_versioned_json(path, FORMAT_VERSION, _parse, remedy="Remove it.")


def _parse(document: dict[str, Any]) -> tuple[RunRecord, int]:
    targets = tuple(
        _build(Target, target, node=_build(Node, target["node"])) for target in document["targets"]
    )
    return _build(RunRecord, document, targets=targets), int(document["client"])


def _build(kind: type[Any], stored: dict[str, Any], **parts: object) -> Any:
    """Build a dataclass from stored JSON, ignoring keys that a later release added."""
    values = {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
    for name, value in values.items():
        if name.endswith("_at") and value:
            values[name] = datetime.fromisoformat(value)
        elif isinstance(value, list):
            values[name] = tuple(value)
    return kind(**values | parts)


def _is_process_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
