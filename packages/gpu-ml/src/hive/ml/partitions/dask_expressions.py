"""Rewrites the expressions of Dask data frames so that their rows stay together.

Dask's optimiser pushes each selection of columns below a merge or a shuffle. So `df[features]` and
`df["y"]` become two shuffles, and each gives its rows in another order. The expressions here keep
them on one:

    merge -> _Barrier -> _FusedBarrier -> [features] -> _Tuples
                                       -> ["y"]      ->

The optimiser cannot push a selection through `_Barrier`, so the merge stays one. It then fuses
everything from `_FusedBarrier` on into one task for each partition, which returns X and y together.
A side input, such as the mean in `X - X.mean()`, reads `_Barrier` instead, since a step that
another task also uses would not be fused.

This is the only module that knows Dask's expression classes. Importing it takes long, so it is
imported only once a Dask frame exists.
"""

# Dask's expression classes have no type annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any
from uuid import uuid4

from dask._collections import new_collection
from dask._task_spec import Alias
from dask.dataframe.dask_expr._concat import Concat
from dask.dataframe.dask_expr._cumulative import CumulativeAggregations
from dask.dataframe.dask_expr._expr import (
    Binop,
    Blockwise,
    DelayedsExpr,
    Expr,
    Fused,
    MapOverlap,
    MapPartitions,
    Partitions,
    Projection,
    _DelayedExpr,
)
from dask.dataframe.dask_expr._groupby import GroupByCumulative
from dask.dataframe.dask_expr._reductions import Reduction
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._shuffle import SetIndex, SetIndexBlockwise
from dask.dataframe.dask_expr.io import IO, FromGraph
from dask.dataframe.dask_expr.io._delayed import FromDelayed
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from hive.ml import engine
from hive.ml.partitions.dask_graphs import Graph, has_shuffle

TaskBuilder = Callable[..., Sequence[Delayed]]
"""Takes the delayed partitions of each of some frames, and returns a task for each partition."""

_ORDER_KEEPING = (
    *(IO, Blockwise, Repartition, Concat, Partitions),
    *(Reduction, _DelayedExpr, DelayedsExpr),
)


def joint_partitions(collections: Sequence[Any]) -> list[Delayed] | None:
    """Return one task for each partition, which gives that partition of every collection.

    The result is None unless all are computed partition by partition from one frame.
    """
    roots = [node.expr for node in collections]
    ancestors = list(_common_ancestors(roots))
    if not ancestors:
        return None
    joint = _join_through(ancestors[0], roots)
    # Below the nearest ancestor, the optimiser may still split a shuffle in two.
    if len(ancestors) > 1 and _may_reorder(ancestors[0]) and not _has_one_origin(joint.simplify()):
        joint = _join_through(ancestors[-1], roots)
    joint = joint.optimize()
    # Separate tasks could be redone separately after a worker is lost, from two evaluations.
    if not any(isinstance(node, _FusedBarrier) for node in _fused_parts(joint)):
        return None
    partitions: list[Delayed] = new_collection(joint).to_delayed(optimize_graph=False)
    return partitions


def column_pins(frame: Any) -> list[Any]:
    """Return extra arguments for `map_partitions` that keep its result on `frame`'s own shuffle.

    Dask shuffles only the columns that are used. If the result used fewer than the caller's frame,
    computing the two together would shuffle twice.
    """
    *_, origin = _common_ancestors([frame.expr])
    return [new_collection(_AllColumns(origin))] if _may_reorder(origin) else []


def with_tasks(tasks: TaskBuilder, *frames: Any) -> Any:
    """Return the results of `tasks`, as an argument for `map_partitions` on the first frame.

    Unlike the result of `from_delayed`, it is aligned with that frame in Dask's eyes.
    """
    return new_collection(_Tasks(_Opaque(tasks), *(frame.expr for frame in frames)))


def index_may_count_shuffled_rows(frame: Any) -> bool:
    """Return whether the index may come from the rows' positions after a shuffle.

    Such an index, as from `cumsum` or `from_dask_array`, is sorted and unique in every evaluation,
    but each label may be that of another row.
    """
    steps = list(frame.expr.walk())
    before_index = [
        earlier
        for step in steps
        if isinstance(step, SetIndex | SetIndexBlockwise)
        for earlier in step.frame.walk()
        if isinstance(earlier, CumulativeAggregations | GroupByCumulative | MapPartitions)
    ]
    sources = [step for step in steps if isinstance(step, FromGraph | FromDelayed)]
    return any(has_shuffle(new_collection(step).dask) for step in (*before_index, *sources))


def persisted_graphs(frame: Any) -> list[Graph]:
    """Return the graphs that the frame starts from, which have its persisted partitions."""
    return [step.operand("layer") for step in frame.expr.find_operations(FromGraph)]


class _Barrier(Blockwise):
    """Passes its partitions through unchanged, and stops any optimisation from crossing it."""

    _parameters = ["frame"]  # noqa: RUF012

    @staticmethod
    def operation(partition: Any) -> Any:
        return partition


class _FusedBarrier(_Barrier):
    """A barrier that only one task uses, so that Dask fuses everything after it into that task."""


class _AllColumns(Blockwise):
    """Tells the optimiser that all of a frame's columns are used. Its partitions are None."""

    _parameters = ["frame"]  # noqa: RUF012

    @staticmethod
    def operation(_: Any) -> None:
        return None

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta


class _Tuples(Blockwise):
    """Each partition is a tuple of the operands' partitions."""

    @staticmethod
    def operation(*partitions: Any) -> tuple[Any, ...]:
        return partitions

    @cached_property
    def _meta(self) -> Any:
        return self.operands[0]._meta

    def _divisions(self) -> Any:
        return (None,) * (self.operands[0].npartitions + 1)


class _Opaque:
    """Keeps Dask from hashing a function, which may refer to a whole data set."""

    def __init__(self, tasks: TaskBuilder) -> None:
        self.tasks, self._token = tasks, uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class _TaskLayer(Expr):
    """The tasks of `with_tasks`. Any frames after the first are extra operands."""

    _parameters = ["function", "frame"]  # noqa: RUF012

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> Any:
        return self.frame.divisions

    def _layer(self) -> dict[Any, Any]:
        keys = [frame.__dask_keys__() for frame in self.dependencies()]
        inputs = [[Delayed(key, {key: None}) for key in frame_keys] for frame_keys in keys]
        with engine.repeatable_keys(self._name):
            results = self.function.tasks(*inputs)
        placeholders = {key for frame_keys in keys for key in frame_keys}
        graph = HighLevelGraph.merge(*(result.dask for result in results)).to_dict()
        layer = {key: task for key, task in graph.items() if key not in placeholders}
        pairs = zip(self.__dask_keys__(), results, strict=True)
        return layer | {key: Alias(key, result.key) for key, result in pairs}


class _Tasks(_TaskLayer, Blockwise):
    """Blockwise while Dask decides what is aligned, and lowered before it could be fused."""

    def _lower(self) -> Any:
        return _TaskLayer(*self.operands)


def _common_ancestors(roots: Sequence[Any]) -> Iterator[Any]:
    """Yield the expressions that all the rows of `roots` come from, the nearest first.

    This replaces the latest step among the roots by its inputs, again and again. Whenever only one
    expression is left, that is a common ancestor.
    """

    @cache
    def height(name: str) -> int:
        return 1 + max((height(node._name) for node in _row_inputs(named[name])), default=0)

    named = {node._name: node for root in roots for node in root.walk()}
    frontier = {root._name for root in roots}
    while True:
        highest = named[max(frontier, key=height)]
        if len(frontier) == 1:
            yield highest
        if not (inputs := _row_inputs(highest)):
            return
        frontier = (frontier - {highest._name}) | {node._name for node in inputs}


def _row_inputs(expr: Any) -> list[Any]:
    """Return the inputs from whose partitions, one to one, `expr` takes its rows."""
    if not isinstance(expr, Blockwise) or isinstance(expr, IO | MapOverlap):
        return []
    return [node for node in expr.dependencies() if not _is_side_input(node, expr)]


def _is_side_input(expr: Any, parent: Any) -> bool:
    """Return whether the order of `expr`'s rows does not matter, as for the mean in `X - mean`."""
    if isinstance(expr, _AllColumns | _Tasks) or expr.ndim == 0:
        return True
    # To tell a sorted frame's number of partitions, Dask reads it.
    if len(parent.dependencies()) == 1 or expr.npartitions > 1:
        return False
    by_column = isinstance(parent, Binop) and getattr(parent, "axis", 1) not in (0, "index")
    return bool(parent.npartitions > 1 or (by_column and expr.ndim < parent.ndim))


def _may_reorder(expr: Any) -> bool:
    """Return whether `expr` has any step that is not known to keep the order of rows."""
    return not all(isinstance(node, _ORDER_KEEPING) for node in expr.walk())


def _has_one_origin(expr: Any) -> bool:
    """Return whether all of `expr`'s rows lead back to one source or one shuffle."""
    *_, last = _common_ancestors([expr])
    return not _row_inputs(last)


def _join_through(ancestor: Any, roots: Sequence[Any]) -> Any:
    """Join `roots` on one evaluation of `ancestor`, of which only the used columns are computed."""
    joint = _rebase(roots, ancestor, _Barrier(ancestor)).simplify()
    users = [
        (node, source)
        for node in joint.walk()
        for source in node.dependencies()
        if isinstance(source, _Barrier)
    ]
    barrier = next(source for _, source in users if type(source) is _Barrier)
    selections = [node for node, _ in users if not isinstance(node, _Barrier)]
    if ancestor.ndim == 1 or not all(isinstance(node, Projection) for node in selections):
        return joint
    # The barrier also stops Dask from leaving out unused columns, so select the used ones here.
    used = {column for node in selections for column in node.columns}
    columns = [column for column in ancestor.columns if column in used]
    return joint.substitute(barrier, _Barrier(Projection(ancestor, columns)))


def _rebase(roots: Sequence[Any], old: Any, barrier: Any) -> Any:
    """Replace `old` with a barrier. Side inputs use `barrier` itself, and rows a fused copy."""
    done = {old._name: _FusedBarrier(barrier)}

    def rebuild(expr: Any) -> Any:
        if expr._name not in done:
            done[expr._name] = type(expr)(*(operand(node, expr) for node in expr.operands))
        return done[expr._name]

    def operand(value: Any, parent: Any) -> Any:
        if not isinstance(value, Expr):
            return value
        if isinstance(value, _AllColumns):
            return None
        return value.substitute(old, barrier) if _is_side_input(value, parent) else rebuild(value)

    return _Tuples(*map(rebuild, roots))


def _fused_parts(expr: Any) -> Iterator[Any]:
    """Yield `expr` and the steps that Dask has fused into its tasks."""
    yield expr
    for part in expr.exprs if isinstance(expr, Fused) else ():
        yield from _fused_parts(part)
