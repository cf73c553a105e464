"""The reasons for which a source gives no trace. Each has its own code in `--json`."""

from hive.core import HiveError


class NoServerError(HiveError):
    code = "no-server"


class IdleError(HiveError):
    code = "idle"


class BusyError(HiveError):
    code = "busy"


class NoAnswerError(HiveError):
    code = "no-answer"


class EndedError(HiveError):
    code = "ended"


class NotPermittedError(HiveError):
    code = "not-permitted"


class InterruptedCaptureError(HiveError):
    code = "interrupted"
    exit_code = 130

    def __init__(self, source: object) -> None:
        super().__init__(f"The capture was interrupted before {source} had recorded anything.")
