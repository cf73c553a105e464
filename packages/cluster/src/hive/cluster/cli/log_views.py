"""A run's logs as text, as one JSON document, or as JSON Lines."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Protocol

from hive.core import Target, cli

_KEPT_IN_ALL = 64 * 1024**2


class View(Protocol):
    def write(self, rank: Target, chunk: bytes) -> None: ...

    def finish(self, errors: Mapping[Target, str]) -> None: ...


def view_for(ranks: Sequence[Target], *, follow: bool, as_json: bool) -> View:
    if as_json:
        return _Lines(ranks) if follow else _Document(ranks)
    return _Text(ranks, in_turn=not follow)


class _Text:
    def __init__(self, ranks: Sequence[Target], *, in_turn: bool) -> None:
        self._ranks = ranks
        self._in_turn = in_turn
        self._last = ranks[0]
        self._echo = self._new_echo()

    def write(self, rank: Target, chunk: bytes) -> None:
        if self._in_turn and rank != self._last:  # The last one's unfinished line goes first.
            self._echo.finish()
            self._last, self._echo = rank, self._new_echo()
        self._echo.write(rank, "stdout", chunk)

    def finish(self, errors: Mapping[Target, str]) -> None:
        self._echo.finish()

    def _new_echo(self) -> cli.Echo:
        return cli.Echo(self._ranks)


class _Document:
    def __init__(self, ranks: Sequence[Target]) -> None:
        self._kept = {rank: bytearray() for rank in ranks}
        self._truncated: set[Target] = set()
        self._limit = _KEPT_IN_ALL // len(ranks)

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


class _Lines:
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
