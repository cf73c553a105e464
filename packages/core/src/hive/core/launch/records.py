"""What this machine remembers of the runs that it started, so that `run:ID` finds their nodes."""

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
_KEPT_S = 30 * 86400

log = logging.getLogger("hive")


def recent_runs() -> list[RunRecord]:
    """The runs started from this machine that have not been seen to end, newest first."""
    records = []
    for path in _folder().glob("*.json"):
        with suppress(HiveError):
            if not (stored := _read(path)):
                continue
            record, client = stored
            if record.detached or _exists(client):
                records.append(record)
            else:
                mark_ended(record.id)
    return sorted(records, key=lambda record: record.started_at, reverse=True)


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{1,32}", text))


def checked_id(text: str) -> str:
    """Return the text, or raise `InputError` if it cannot be a run's id."""
    if not is_id(text):
        raise InputError(f"'{text[:80]}' is not up to 32 hexadecimal digits.")
    return text


def find(run_id: str, *, partial: bool = False) -> RunRecord | None:
    """With `partial`, a record that lacks some ranks will do."""
    folders = (".", "ended", "partial") if partial else (".", "ended")
    for folder in folders if is_id(run_id) else ():
        if stored := _read(_folder() / folder / f"{run_id}.json"):
            return stored[0]
    return None


def save(record: RunRecord, *, complete: bool = True) -> None:
    """A run goes ahead without its record, since a full disk here is no reason to stop it."""
    document = {"client": os.getpid(), **asdict(record)}
    path = _folder() / ("." if complete else "partial") / f"{record.id}.json"
    try:
        write_versioned_json(path, FORMAT_VERSION, document, private=True, durable=False)
    except HiveError as error:
        log.warning("run:%s will not work as a selector. %s", record.id, error)


def mark_ended(run_id: str) -> None:
    ended = _folder() / "ended"
    with suppress(OSError):
        ended.mkdir(exist_ok=True)
        (_folder() / f"{run_id}.json").rename(ended / f"{run_id}.json").touch()
        for path in ended.iterdir() if run_id.endswith("0") else ():
            if path.stat().st_mtime < time.time() - _KEPT_S:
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
    """Keys that a later release added are passed over."""
    values = {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
    for name, value in values.items():
        if name.endswith("_at") and value:
            values[name] = datetime.fromisoformat(value)
        elif isinstance(value, list):
            values[name] = tuple(value)
    return kind(**values | parts)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
