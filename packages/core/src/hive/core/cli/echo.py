"""Copies the output of ranks to this command's stdout and stderr, byte for byte."""

import os
import re
import select
import threading
from collections.abc import Callable, Sequence

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError
from hive.core.remote.process import Stream

_MAX_LINE_BYTES = 64 * 1024
_LINE_END = re.compile(rb"\r\n|\n|\r(?=.)", re.DOTALL)


class Echo:
    """Prints the output of a run's ranks.

    With several targets, only whole lines are printed, and each starts with its node's name.

    Args:
        targets: The targets whose output will be written.
        on_closed: Called once when the output can no longer be written, such as after a broken
            pipe. Without it, the `OSError` is raised.
    """

    def __init__(
        self, targets: Sequence[Target], *, on_closed: Callable[[], object] | None = None
    ) -> None:
        self._failure: OSError | None = None
        self._write_lock = threading.Lock()
        self._on_closed = on_closed
        self._prefixed = len(targets) > 1
        self._shares_nodes = len({target.node.name for target in targets}) < len(targets)
        self._unfinished: dict[tuple[Target, Stream], bytes] = {}

    @property
    def closed(self) -> bool:
        """Whether writing has failed, so that further output is dropped."""
        return self._failure is not None

    def write(self, target: Target, stream: Stream, chunk: bytes) -> None:
        """Print a chunk of one rank's output. This method can serve as a run's `on_output`.

        Args:
            target: The rank that printed it.
            stream: `stdout` or `stderr`.
            chunk: The bytes, which may end in the middle of a line.

        Raises:
            OSError: The output cannot be written, and there is no `on_closed`.
        """
        if not self._prefixed:
            self._emit(stream, chunk)
            return
        *lines, rest = _LINE_END.split(self._unfinished.pop((target, stream), b"") + chunk)
        if len(rest) > _MAX_LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._unfinished[target, stream] = rest
        self._emit_lines(target, stream, lines)

    def finish(self) -> None:
        """Print the last lines that have no newline.

        Raises:
            HiveError: Output was lost for any reason other than a closed pipe.
        """
        if self._write_lock.locked():
            return
        for (target, stream), rest in self._unfinished.items():
            self._emit_lines(target, stream, [rest.rstrip(b"\r")])
        if self._failure and not isinstance(self._failure, BrokenPipeError):
            raise HiveError(f"Cannot write the output: {self._failure.strerror}.")

    def _emit_lines(self, target: Target, stream: Stream, lines: list[bytes]) -> None:
        name = f"{target.node.name}#{target.rank}" if self._shares_nodes else target.node.name
        prefix = f"{name}: ".encode()
        if lines:
            self._emit(stream, prefix + (b"\n" + prefix).join(lines) + b"\n")

    def _emit(self, stream: Stream, data: bytes) -> None:
        # This bypasses Python's buffer, whose lock a stalled write would still hold at exit.
        descriptor, remaining = 1 if stream == "stdout" else 2, memoryview(data)
        with self._write_lock:
            while remaining and not self.closed:
                try:
                    remaining = remaining[os.write(descriptor, remaining) :]
                except BlockingIOError:
                    select.select([], [descriptor], [])
                except OSError as error:
                    if not self._on_closed:
                        raise
                    self._failure = error
                    self._on_closed()
