"""What this machine remembers of the runs that it started, so that `run:ID` finds their nodes."""

import json
import logging
import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from hive.core import paths
from hive.core.errors import HiveError, InputError
from hive.core.files import atomic_write
from hive.core.inventory.node import Node, Target

FORMAT_VERSION = 1
_KEPT_S = 30 * 86400

log = logging.getLogger("hive")


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    id: str
    command: str
    started_at: datetime
    detached: bool
    distributed: bool
    targets: tuple[Target, ...]


def recent_runs() -> list[RunRecord]:
    """The runs started from this machine that have not been seen to end, newest first."""
    records = []
    for path in _folder().glob("*.json"):
        with suppress(HiveError):
            record, client = _read(path)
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
        if (path := _folder() / folder / f"{run_id}.json").exists():
            return _read(path)[0]
    return None


def save(record: RunRecord, *, complete: bool = True) -> None:
    """A run goes ahead without its record, since a full disk here is no reason to stop it."""
    document = {"version": FORMAT_VERSION, "client": os.getpid(), **asdict(record)}
    path = _folder() / ("." if complete else "partial") / f"{record.id}.json"
    try:
        with atomic_write(path, private=True, durable=False) as draft:
            draft.write_text(json.dumps(document, default=datetime.isoformat))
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


def _read(path: Path) -> tuple[RunRecord, int]:
    try:
        document = json.loads(path.read_text())
        if document["version"] != FORMAT_VERSION:
            raise HiveError(f"{path} is from a newer hive.", remedy="Upgrade hive.")
        targets = tuple(
            _build(Target, target, node=_build(Node, target["node"]))
            for target in document["targets"]
        )
        return _build(RunRecord, document, targets=targets), int(document["client"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HiveError(f"Cannot read {path}: {error}") from error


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
