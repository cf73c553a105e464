"""The folder and the environment variables of a sandbox node."""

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
    """A node's folder, `sandboxes/NAME/RANK`, whose path also marks the node's processes."""

    path: Path

    @property
    def rank(self) -> int:
        """The node's rank, which is the folder's name."""
        return int(self.path.name)

    @property
    def name(self) -> str:
        """The node's name in the inventory."""
        return f"{self.path.parent.name}-{self.rank}"

    @property
    def record(self) -> Path:
        """The file with the node's id, port, public host key and GPUs."""
        return self.path / "node.json"

    @property
    def home(self) -> Path:
        """The home folder of the node's sessions."""
        return self.path / "home"

    @property
    def bin(self) -> Path:
        """The folder with the node's simulated tools, which comes first on its PATH."""
        return self.path / "bin"

    @property
    def host_key(self) -> Path:
        """The private host key of the node's SSH server."""
        return self.path / "host_key"

    @property
    def login_key(self) -> Path:
        """The private key that logs in to every node of the sandbox."""
        return self.path.parent / "key"

    @property
    def pid_file(self) -> Path:
        """The server's pid file. It is locked while the server lives, so its pid is not stale."""
        return self.path / "server.pid"

    @property
    def log(self) -> Path:
        """The log that all servers of the sandbox share."""
        return self.path.parent / "server.log"


def login_name() -> str:
    """Return the name with which the current user logs in to sandbox nodes."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        # A container may run as a uid that has no account.
        return "sandbox"


def for_server() -> dict[str, str]:
    """Return the environment of a node's SSH server."""
    return _inherited(*_FOR_SESSIONS, *_FOR_PYTHON) | {"USER": login_name()}


def for_sessions(folder: NodeFolder) -> dict[str, str]:
    """Return the environment of a command on the node, in which the real GPUs are hidden."""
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
