"""Where a sandbox node keeps its things."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path

SHELL = "/bin/sh"
MARKER = "SANDBOX_NODE"

_FOR_SESSIONS = ("PATH", "LANG", "LANGUAGE", "TZ", "TMPDIR")
_FOR_PYTHON = ("HOME", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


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


def login_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        # A container may run as a uid that has no account.
        return "sandbox"


def for_server() -> dict[str, str]:
    return _inherited(*_FOR_SESSIONS, *_FOR_PYTHON) | {"USER": login_name()}


def for_sessions(folder: NodeFolder) -> dict[str, str]:
    return _inherited(*_FOR_SESSIONS) | {
        "PATH": f"{folder.bin}{os.pathsep}{os.environ.get('PATH') or os.defpath}",
        "HOME": str(folder.home),
        "USER": login_name(),
        "LOGNAME": login_name(),
        "SHELL": SHELL,
        "CUDA_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "",
        "ROCR_VISIBLE_DEVICES": "-1",
        MARKER: str(folder.path),
    }


def _inherited(*names: str) -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key in names or key[:3] == "LC_"}
