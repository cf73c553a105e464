"""What a sandbox node inherits from the shell that started it, which is little."""

import os
import pwd

from hive.cluster.providers.local.folders import NodeFolder

SHELL = "/bin/sh"
MARKER = "SANDBOX_NODE"

_FOR_SESSIONS = ("PATH", "LANG", "LANGUAGE", "TZ", "TMPDIR")
_FOR_PYTHON = ("HOME", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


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
