"""SIMD vectors as values in compiled loops. Nothing here checks an array's bounds.

LLVM vectorises a plain loop along one axis only. A matrix product is fast only while a block of its
result stays in registers along the other axis, and that has to be written out.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, registry
from numba.extending import intrinsic, models, register_model

from hive.ml.arrays import Floats

Vector = Any


def _vector_bytes() -> int:
    """Return the vector size of the processor that numba compiles for and keys its cache by."""
    _, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    known = features.split(",")
    return 64 if "+avx512f" in known else 32 if "+avx" in known else 16


VECTOR_BYTES = _vector_bytes()
_CACHE_LINE = 64
_INDEX = ir.IntType(32)


def aligned_zeros(rows: int, columns: int, dtype: np.dtype[Any]) -> Floats:
    """Return a zero matrix with room for whole pairs of vectors, aligned to cache lines.

    A row takes an odd number of lines. Otherwise a column would crowd into a few of the cache's
    sets.
    """
    line = _CACHE_LINE // dtype.itemsize
    columns += -columns % (2 * line) + line
    space = np.zeros(rows * columns + line, dtype)
    start = -space.ctypes.data % _CACHE_LINE // dtype.itemsize
    return space[start : start + rows * columns].reshape(rows, columns)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, known: Any, vector: _VectorType) -> None:
        element = known.lookup(vector.dtype).get_value_type()
        super().__init__(known, vector, ir.VectorType(element, vector.lanes))


def _instruction(define: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Make a numba intrinsic. `define` maps argument types to a signature and a code emitter."""
    return cast("Callable[..., Any]", intrinsic(define))


@_instruction
def zeros(_: Any, like: Any) -> Any:
    """Return a vector of zeros with the element type of the array `like`."""

    def emit(context: Any, _builder: Any, signature: Any, _arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _VectorType(like.dtype)(like), emit


@_instruction
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Load the vector that starts at `array[row, column]`."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=1)

    return _VectorType(array.dtype)(array, types.intp, types.intp), emit


@_instruction
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Store a vector starting at `array[row, column]`."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, array, *arguments[:3]), align=1)

    return types.void(array, types.intp, types.intp, vector), emit


@_instruction
def multiply_add(_: Any, total: Any, number: Any, vector: Any) -> Any:
    """Return `total + number * vector`, as one fused instruction where there is one."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        before, factor, values = arguments
        first = builder.insert_element(ir.Constant(values.type, None), factor, _INDEX(0))
        factors = _shuffle(builder, first, first, [0] * vector.lanes)
        product = builder.fmul(factors, values, flags=["contract"])
        return builder.fadd(before, product, flags=["contract"])

    return total(total, vector.dtype, vector), emit


@_instruction
def transpose(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Transpose the square, one vector wide, that starts at `source[row, column]` into `target`."""
    lanes = _VectorType(source.dtype).lanes
    half = lanes // 2
    zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def addresses(kind: Any, array: Any, top: Any, left: Any) -> list[Any]:
            rows = (builder.add(top, top.type(step)) for step in range(lanes))
            return [_address(context, builder, kind, array, address, left) for address in rows]

        old, new, i, j = arguments
        square = [builder.load(address, align=1) for address in addresses(source, old, i, j)]
        for _ in range(half.bit_length()):  # This many interleavings transpose it.
            square = [
                _shuffle(builder, upper, lower, part)
                for upper, lower in zip(square[:half], square[half:], strict=True)
                for part in (zipped[:lanes], zipped[lanes:])
            ]
        for vector, address in zip(square, addresses(target, new, j, i), strict=True):
            builder.store(vector, address, align=1)

    return types.void(source, target, types.intp, types.intp), emit


@_instruction
def prefetch(_: Any, address: Any) -> Any:
    """Start loading a cache line into the L2 cache. Any address is safe."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        reading, level, data = _INDEX(0), _INDEX(2), _INDEX(1)
        builder.call(
            call, [builder.inttoptr(arguments[0], cgutils.voidptr_t), reading, level, data]
        )

    return types.void(types.intp), emit


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    parts = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, parts, [row, column])
    return builder.bitcast(first, context.get_value_type(_VectorType(kind.dtype)).as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(lanes))
