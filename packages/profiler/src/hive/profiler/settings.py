"""The `[profile]` section of the config."""

from hive.core import Settings, load_settings


class ProfileSettings(Settings):
    """The settings for capturing traces."""

    hook: bool = True
    """Whether hive adds the profiling hook to each run, so that the run can be profiled."""
    tpu_endpoint: str = "https://tpu.googleapis.com"
    """The address of the Cloud TPU API."""


def profile_settings() -> ProfileSettings:
    """Load the `[profile]` settings from the config and the environment."""
    return load_settings("profile", ProfileSettings)
