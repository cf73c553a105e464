"""A reader's message is a clause, such as "it is empty". `files` puts the path before it."""

from hive.core import InputError


class NotATraceError(InputError):
    """A file of some other kind, as opposed to a damaged trace."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message, remedy="Give a PyTorch trace (.json, .json.gz) or an XSpace (.xplane.pb)."
        )
