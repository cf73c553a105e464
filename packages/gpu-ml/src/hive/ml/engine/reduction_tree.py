"""A reduction whose shape depends only on the number of partitions.

So its rounding, and with it the result, is the same whoever holds which partition. Each worker
combines the branches that it has whole, and passes on what is left.
"""

from collections.abc import Callable
from typing import Any

Branches = dict[tuple[int, int], Any]
"""Results by (height, number). A branch of height h covers 2**h neighbouring partitions."""


class ReductionTree:
    def __init__(self, count: int, combine: Callable[[Any, Any], Any]) -> None:
        self.branches: Branches = {}
        self._count = count
        self._combine = combine

    def add(self, height: int, number: int, result: Any) -> None:
        """A result of None stands for nothing."""
        while 1 << height < self._count:
            sibling = number ^ 1
            if sibling << height < self._count:
                if (height, sibling) not in self.branches:
                    break
                other = self.branches.pop((height, sibling))
                result = self._join(*((result, other) if number < sibling else (other, result)))
            height, number = height + 1, number // 2
        self.branches[height, number] = result

    def add_branches(self, branches: Branches) -> None:
        for (height, number), result in branches.items():
            self.add(height, number, result)

    def missing(self) -> list[int]:
        """The partitions that no branch covers."""
        covered = (range(n << height, (n + 1) << height) for height, n in self.branches)
        return sorted(set(range(self._count)).difference(*covered))

    def root(self) -> Any:
        (result,) = self.branches.values()
        return result

    def _join(self, left: Any, right: Any) -> Any:
        if left is None or right is None:
            return right if left is None else left
        return self._combine(left, right)
