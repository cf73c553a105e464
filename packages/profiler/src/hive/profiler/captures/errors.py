"""The reasons why a source gives no trace. Each has its own code in `--json`."""

from hive.core import HiveError


class NoServerError(HiveError):
    """No profiler server answers at the address."""

    code = "no-server"


class IdleError(HiveError):
    """The profiler server answered, but the job did nothing while it recorded."""

    code = "idle"


class BusyError(HiveError):
    """The profiler is in use by another capture or by the job itself."""

    code = "busy"


class NoAnswerError(HiveError):
    """No Python process recorded anything, or the run has no hook."""

    code = "no-answer"


class EndedError(HiveError):
    """The run has ended, or belongs to another account."""

    code = "ended"


class NotPermittedError(HiveError):
    """The operating system does not let py-spy read the process."""

    code = "not-permitted"


class InterruptedCaptureError(HiveError):
    """Ctrl-C ended the capture before the source had recorded anything."""

    code = "interrupted"
    exit_code = 130

    def __init__(self, source: object) -> None:
        super().__init__(f"The capture was interrupted before {source} had recorded anything.")
