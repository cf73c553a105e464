"""Lists, a page at a time. A cursor is the id of the last item, or else a place in the list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from fastapi import Depends, Query

from hive.reserve.api.responses import Page

USUAL_SIZE, LARGEST_SIZE = 100, 1000


class _Numbered(Protocol):
    @property
    def id(self) -> int: ...


@dataclass(frozen=True)
class Pager:
    limit: int
    cursor: int | None

    @property
    def wanted(self) -> int:
        """One more than a page, which tells whether there is another."""
        return self.limit + 1

    @property
    def after(self) -> int:
        """The id that the items of this page are above."""
        return self.cursor or 0

    def cut(self, following: Sequence[_Numbered]) -> Page[Any]:
        """Of the items that follow the cursor."""
        items = list(following[: self.limit])
        return Page(items=items, next=str(items[-1].id) if following[self.limit :] else None)

    def by_id(self, every: Sequence[_Numbered]) -> Page[Any]:
        """An item that comes or goes meanwhile shifts no other."""
        return self.cut([one for one in every if one.id > self.after])

    def by_place(self, every: Sequence[object]) -> Page[Any]:
        start = self.cursor or 0
        end = start + self.limit
        return Page(items=list(every[start:end]), next=str(end) if end < len(every) else None)


def whole(items: Sequence[object]) -> Page[Any]:
    """For a list whose length the request itself has set."""
    return Page(items=list(items))


async def _pager(
    limit: Annotated[int, Query(ge=1, le=LARGEST_SIZE)] = USUAL_SIZE,
    cursor: Annotated[
        str | None, Query(pattern="^[0-9]{1,9}$", description="The `next` of the page before.")
    ] = None,
) -> Pager:
    return Pager(limit, int(cursor) if cursor else None)


Paged = Annotated[Pager, Depends(_pager)]
