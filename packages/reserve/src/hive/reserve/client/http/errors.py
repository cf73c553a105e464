"""What can go wrong between here and a server."""

from hive.core import HiveError


class ServerError(HiveError):
    """The server cannot be reached, or what answers is not one that this hive can talk to."""

    code = "server"
