"""The `[cluster]` section of the config."""

from datetime import timedelta

from pydantic import Field

from hive.cluster.spec import Duration
from hive.core import Settings, load_settings


class ClusterSettings(Settings):
    """The settings for launching and reaching EC2 nodes."""

    check_ip_url: str = Field(default="https://checkip.amazonaws.com", pattern=r"^https?://")
    ssh_port: int = Field(default=22, ge=1, le=65535)
    poll_interval: Duration = timedelta(seconds=5)


def settings() -> ClusterSettings:
    """Load the `[cluster]` section of the config."""
    return load_settings("cluster", ClusterSettings)
