"""Names the hidden files that downloads arrive in, and removes those that a killed hive left."""

import os
import re
import secrets
import socket
import zlib
from contextlib import suppress
from pathlib import Path


class DraftNames:
    """A draft's name holds its machine and its process, which tell when it has been abandoned."""

    def __init__(self) -> None:
        self._prefix = f".hive-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
        self._pattern = re.compile(rf"{re.escape(self._prefix)}([0-9]{{1,9}})-[0-9a-f]{{12}}")
        self._prepared: set[Path] = set()

    def beside(self, path: Path) -> Path:
        """Return an unused name in the folder of `path`, which is made if it is missing."""
        self.prepare(path.parent)
        return path.parent / f"{self._prefix}{os.getpid()}-{secrets.token_hex(6)}"

    def prepare(self, folder: Path) -> None:
        """Make the folder if it is missing, and remove the abandoned drafts in it."""
        if folder not in self._prepared:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                self._remove_abandoned(folder)
            self._prepared.add(folder)

    def _remove_abandoned(self, folder: Path) -> None:
        with os.scandir(folder) as entries:
            for entry in entries:
                if (found := self._pattern.fullmatch(entry.name)) and _has_ended(int(found[1])):
                    Path(entry.path).unlink()


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
