"""`[profile]` in the config."""

from hive.core import Settings, load_settings


class ProfileSettings(Settings):
    hook: bool = True
    """Whether runs get the hook through which they can be profiled."""
    tpu_endpoint: str = "https://tpu.googleapis.com"
    """The address of the Cloud TPU API."""


def profile_settings() -> ProfileSettings:
    return load_settings("profile", ProfileSettings)
