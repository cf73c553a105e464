"""Passes the output of ranks to this command's own, byte for byte."""

import os
import re
import select
import threading
from collections.abc import Callable, Sequence

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError
from hive.core.remote.process import Stream

_LONGEST_LINE = 64 * 1024
_LINE_END = re.compile(rb"\r\n|\n|\r(?=.)", re.DOTALL)


class Echo:
    """With several targets, lines are kept whole and each starts with its node's name.

    Once nothing more can be written, it calls `on_closed`, or else raises the `OSError`.
    """

    def __init__(
        self, targets: Sequence[Target], *, on_closed: Callable[[], object] | None = None
    ) -> None:
        self._failure: OSError | None = None
        self._writing = threading.Lock()
        self._on_closed = on_closed
        self._prefixed = len(targets) > 1
        self._shares_nodes = len({target.node.name for target in targets}) < len(targets)
        self._unfinished: dict[tuple[Target, Stream], bytes] = {}

    @property
    def closed(self) -> bool:
        return self._failure is not None

    def write(self, target: Target, stream: Stream, chunk: bytes) -> None:
        if not self._prefixed:
            self._emit(stream, chunk)
            return
        *lines, rest = _LINE_END.split(self._unfinished.pop((target, stream), b"") + chunk)
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[target, stream] = rest
        self._emit_lines(target, stream, lines)

    def finish(self) -> None:
        """Write the last lines. Output that was lost to anything but a closed pipe is an error."""
        if self._writing.locked():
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
        # Past Python's buffer, whose lock a stalled write would still hold at exit.
        descriptor, left = 1 if stream == "stdout" else 2, memoryview(data)
        with self._writing:
            while left and not self.closed:
                try:
                    left = left[os.write(descriptor, left) :]
                except BlockingIOError:
                    select.select([], [descriptor], [])
                except OSError as error:
                    if not self._on_closed:
                        raise
                    self._failure = error
                    self._on_closed()
