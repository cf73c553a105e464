"""A reduction tree whose shape depends only on the number of partitions.

The rounding, and therefore the result, is the same whichever worker holds which partition. Each
worker combines the subtrees that it has in full, and passes on the rest.
"""

from collections.abc import Callable
from typing import Any

Branches = dict[tuple[int, int], Any]
"""Partial results by (height, number). A branch of height h covers 2**h adjacent partitions."""


class ReductionTree:
    """Combines partial results, which may arrive in any order, along a fixed binary tree."""

    def __init__(self, count: int, combine: Callable[[Any, Any], Any]) -> None:
        self.branches: Branches = {}
        self._count = count
        self._combine = combine

    def add(self, height: int, number: int, result: Any) -> None:
        """Add one branch's result, and combine it with every sibling that is already present.

        A result of None is an empty result, which leaves its sibling unchanged.
        """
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
        """Add the partial results of another tree of the same size."""
        for (height, number), result in branches.items():
            self.add(height, number, result)

    def missing(self) -> list[int]:
        """Return the numbers of the partitions that no branch covers."""
        covered = (range(n << height, (n + 1) << height) for height, n in self.branches)
        return sorted(set(range(self._count)).difference(*covered))

    def root(self) -> Any:
        """Return the final result, once every partition has been added."""
        (result,) = self.branches.values()
        return result

    def _join(self, left: Any, right: Any) -> Any:
        if left is None or right is None:
            return right if left is None else left
        return self._combine(left, right)
