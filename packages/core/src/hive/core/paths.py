"""Where hive keeps things on this machine."""

import os
import pwd
from pathlib import Path

import platformdirs


def state_dir() -> Path:
    """The folder for what hive must remember. It may not exist yet."""
    home = _hive_home()
    return home / "state" if home else platformdirs.user_state_path("hive")


def cache_dir() -> Path:
    """The folder for what hive can make again. It may not exist yet."""
    home = _hive_home()
    return home / "cache" if home else platformdirs.user_cache_path("hive")


def user_config_file() -> Path:
    if named := os.environ.get("HIVE_CONFIG"):
        return expanded(named)
    return (_hive_home() or platformdirs.user_config_path("hive")) / "hive.toml"


def system_config_file() -> Path:
    return Path(os.environ.get("HIVE_SYSTEM_CONFIG") or "/etc/hive/hive.toml")


def expanded(path: str | Path) -> Path:
    """Absolute, with `~` filled in. `Path.expanduser` would raise on an unknown user."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _hive_home() -> Path | None:
    home = os.environ.get("HIVE_HOME")
    return expanded(home) if home else None


def local_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER") or str(os.getuid())
