"""A reader's message is a clause, such as "it is empty". `contents` puts the path before it."""

from hive.core import InputError


class NotATraceError(InputError):
    """A file of some other kind, as opposed to a damaged trace."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message, remedy="Give a PyTorch trace (.json, .json.gz) or an XSpace (.xplane.pb)."
        )


class LimitError(InputError):
    """More than hive reads, as opposed to damage that it can step over."""

    def __init__(self, message: str) -> None:
        super().__init__(message, remedy="Capture for a shorter time.")
