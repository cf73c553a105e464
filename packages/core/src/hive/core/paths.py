"""Where hive keeps its files on this machine, and which user it runs as."""

import os
import pwd
from pathlib import Path

import platformdirs


def state_dir() -> Path:
    """Return the folder for data that hive must not lose.

    Returns:
        `$HIVE_HOME/state`, or else the platform's state folder. It may not exist yet.
    """
    home = _hive_home()
    return home / "state" if home else platformdirs.user_state_path("hive")


def cache_dir() -> Path:
    """Return the folder for data that hive can recreate.

    Returns:
        `$HIVE_HOME/cache`, or else the platform's cache folder. It may not exist yet.
    """
    home = _hive_home()
    return home / "cache" if home else platformdirs.user_cache_path("hive")


def user_config_file() -> Path:
    """Return the path of the user's hive.toml, which `$HIVE_CONFIG` overrides."""
    if override := os.environ.get("HIVE_CONFIG"):
        return expanded(override)
    return (_hive_home() or platformdirs.user_config_path("hive")) / "hive.toml"


def system_config_file() -> Path:
    """Return the path of the hive.toml that applies to all users of this machine."""
    return Path(os.environ.get("HIVE_SYSTEM_CONFIG") or "/etc/hive/hive.toml")


def expanded(path: str | Path) -> Path:
    """Make a path absolute, and expand `~`. Unlike `Path.expanduser`, accept an unknown user."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _hive_home() -> Path | None:
    home = os.environ.get("HIVE_HOME")
    return expanded(home) if home else None


def local_user() -> str:
    """Return the name of the account that this process runs as."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER") or str(os.getuid())
