"""`[profile]` in the config."""

from hive.core import Settings, load_settings


class ProfileSettings(Settings):
    hook: bool = True
    """Whether runs get the hook through which they can be sampled."""


def hook_is_on() -> bool:
    return load_settings("profile", ProfileSettings).hook
