"""Where a sandbox node keeps its things."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NodeFolder:
    """`sandboxes/NAME/RANK` in the state folder. Its path also marks the node's processes."""

    path: Path

    @property
    def rank(self) -> int:
        return int(self.path.name)

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}-{self.rank}"

    @property
    def record(self) -> Path:
        return self.path / "node.json"

    @property
    def home(self) -> Path:
        return self.path / "home"

    @property
    def bin(self) -> Path:
        return self.path / "bin"

    @property
    def host_key(self) -> Path:
        return self.path / "host_key"

    @property
    def login_key(self) -> Path:
        return self.path.parent / "key"

    @property
    def pid_file(self) -> Path:
        """Locked for as long as the server lives, so a pid under the lock is never a reused one."""
        return self.path / "server.pid"

    @property
    def log(self) -> Path:
        return self.path.parent / "server.log"
