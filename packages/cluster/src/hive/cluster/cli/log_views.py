"""Prints a run's logs as text, as one JSON document, or as JSON Lines."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Protocol

from hive.core import Target, cli

_MAX_TOTAL_BYTES = 64 * 1024**2


class LogView(Protocol):
    """An output format for the logs of a run's ranks."""

    def write(self, rank: Target, chunk: bytes) -> None:
        """Take the next chunk of a rank's log."""

    def finish(self, errors: Mapping[Target, str]) -> None:
        """Print whatever is still buffered, given the errors of the logs that could not be read."""


def view_for(ranks: Sequence[Target], *, follow: bool, as_json: bool) -> LogView:
    """Return the view that the `--follow` and `--json` flags select."""
    if as_json:
        return _JsonLinesView(ranks) if follow else _JsonView(ranks)
    return _TextView(ranks, rank_by_rank=not follow)


class _TextView:
    def __init__(self, ranks: Sequence[Target], *, rank_by_rank: bool) -> None:
        self._ranks = ranks
        self._rank_by_rank = rank_by_rank
        self._last = ranks[0]
        self._echo = self._new_echo()

    def write(self, rank: Target, chunk: bytes) -> None:
        if self._rank_by_rank and rank != self._last:  # End the previous rank's last line.
            self._echo.finish()
            self._last, self._echo = rank, self._new_echo()
        self._echo.write(rank, "stdout", chunk)

    def finish(self, errors: Mapping[Target, str]) -> None:
        self._echo.finish()

    def _new_echo(self) -> cli.Echo:
        return cli.Echo(self._ranks)


class _JsonView:
    def __init__(self, ranks: Sequence[Target]) -> None:
        self._kept = {rank: bytearray() for rank in ranks}
        self._truncated: set[Target] = set()
        self._limit = _MAX_TOTAL_BYTES // len(ranks)

    def write(self, rank: Target, chunk: bytes) -> None:
        self._kept[rank] += chunk
        if len(self._kept[rank]) > self._limit:
            del self._kept[rank][: -self._limit]
            self._truncated.add(rank)

    def finish(self, errors: Mapping[Target, str]) -> None:
        cli.print_json(
            [
                _record(rank, kept.decode(errors="replace"))
                | {"truncated": rank in self._truncated, "error": errors.get(rank)}
                for rank, kept in self._kept.items()
            ]
        )


class _JsonLinesView:
    def __init__(self, ranks: Sequence[Target]) -> None:
        self._decoders = {rank: codecs.getincrementaldecoder("utf-8")("replace") for rank in ranks}

    def write(self, rank: Target, chunk: bytes) -> None:
        if text := self._decoders[rank].decode(chunk, final=not chunk):
            cli.print_json(_record(rank, text), one_line=True)

    def finish(self, errors: Mapping[Target, str]) -> None:
        for rank in self._decoders:
            self.write(rank, b"")


def _record(rank: Target, text: str) -> dict[str, object]:
    return {"node": rank.node.name, "rank": rank.rank, "log": text}
