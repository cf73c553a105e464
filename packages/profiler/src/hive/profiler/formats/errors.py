"""The errors that the readers raise.

A reader's message is a clause, such as "it is empty". `file_reader.py` puts the path before it.
"""

from hive.core import InputError


class NotATraceError(InputError):
    """The file is of some other kind, as opposed to a damaged trace."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message, remedy="Give a PyTorch trace (.json, .json.gz) or an XSpace (.xplane.pb)."
        )


class LimitError(InputError):
    """The file exceeds one of hive's limits, as opposed to having damage that can be skipped."""

    def __init__(self, message: str) -> None:
        super().__init__(message, remedy="Capture for a shorter time.")
