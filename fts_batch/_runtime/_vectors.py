"""SIMD vectors as values in kernels, so that a row of topics stays in registers.

A vector's length must be known at compile time. It travels as `lanes`, a tuple with one item for each
`GROUP` numbers, because a tuple's length is part of its numba type. Loads and stores are checked where
numba's bounds checks are on.
"""

import operator
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, models, overload, register_model

from fts_batch._runtime._intrinsics import pointer, splat
from fts_batch._runtime._jit import Array, step

GROUP = 16
_CACHE_LINE = 64

Lanes: TypeAlias = tuple[int, ...]


def padded_zeros(n_rows: int, n_columns: int, dtype: Any) -> Array:
    """A matrix whose rows are whole groups, and start on cache lines."""
    width = -(-n_columns // GROUP) * GROUP
    size = n_rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(n_rows, width)


def padded(matrix: Array, dtype: Any) -> Array:
    result = padded_zeros(matrix.shape[0], matrix.shape[1], dtype)
    result[:, : matrix.shape[1]] = matrix
    return result


def lanes_for(matrix: Array) -> Lanes:
    """Two groups if they divide a padded row, or else one. More would spill out of AVX2's registers."""
    return (0,) if matrix.shape[1] % (2 * GROUP) else (0, 0)


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def _address(context: Any, builder: Any, matrix_type: Any, args: Any, kind: _Vector) -> Any:
    matrix, row, column = args[:3]
    height, width = cgutils.unpack_tuple(builder, context.make_array(matrix_type)(context, builder, matrix).shape)
    if config.BOUNDSCHECK:
        cgutils.do_boundscheck(context, builder, row, height)
        cgutils.do_boundscheck(context, builder, builder.add(column, column.type(kind.count - 1)), width)
    at = builder.add(builder.mul(row, width), column)
    return pointer(context, builder, matrix_type, matrix, at, context.get_value_type(kind))


@intrinsic
def load_vector(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """A vector from a row of a contiguous matrix, from `column` on."""
    kind = _Vector(matrix.dtype, GROUP * len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, matrix, args, kind), align=1)

    return kind(matrix, types.int64, types.int64, lanes), generate


@intrinsic
def store_vector(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """The reverse of `load_vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, matrix, args, vector), align=1)

    return (types.void(matrix, types.int64, types.int64, vector), generate) if matrix.mutable else None


@intrinsic
def zero_vector(typing: Any, matrix: Any, lanes: Any) -> Any:
    """A vector of zeros, of the type that `load_vector` gives."""
    kind = _Vector(matrix.dtype, GROUP * len(lanes))
    return kind(matrix, lanes), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def vector_sum(typing: Any, vector: Any) -> Any:
    """The sum of a vector's numbers, by halves, in the same order on every processor."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_sums(builder, list(args)), ir.IntType(32)(0))

    return vector.dtype(vector), generate


@intrinsic
def four_sums(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """A vector of each one's `vector_sum`, in half the instructions."""
    signature = _Vector(first.dtype, 4)(first, second, third, fourth)
    return signature, lambda context, builder, signature, args: _sums(builder, list(args))


def _sums(builder: Any, vectors: list[Any]) -> Any:
    """The vectors lie end to end, and each round adds the upper half of every one to its lower half."""

    def picked(left: Any, right: Any, places: Any) -> Any:
        return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(places))(list(places)))

    starts = range(0, vectors[0].type.count, GROUP)
    values = [reduce(builder.fadd, [picked(one, one, range(at, at + GROUP)) for at in starts]) for one in vectors]
    half = GROUP
    while half := half // 2:
        pairs = list(zip(values[::2], values[1::2], strict=False))
        lower = [place for place in range(values[0].type.count * (2 if pairs else 1)) if not place & half]
        upper = [place + half for place in lower]
        values = [
            builder.fadd(picked(*pair, lower), picked(*pair, upper)) for pair in pairs or [(values[0], values[0])]
        ]
    return values[0]


def _define(operations: tuple[Any, ...], emit: Any) -> None:
    """Let `operations` take a vector, and a vector or a number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, args[0], args[1] if right == left else splat(builder, args[1], left.count))

        return left(left, left if right == left else left.dtype), generate

    for operation in operations:
        overload(operation, jit_options={"_nrt": False, "forceinline": True})(
            lambda left, right: (lambda left, right: apply(left, right)) if isinstance(left, _Vector) else None
        )


def at_least(vector: Any, floor: Any) -> Any:
    """Each number raised to `floor` if it is below it."""
    return np.maximum(vector, floor)


_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define((operator.mul,), lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define((operator.sub,), lambda builder, a, b: builder.fsub(a, b))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define((at_least,), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@step
def dot(left: Array, left_row: int, right: Array, right_row: int, lanes: Lanes) -> Any:
    """The dot product of two rows."""
    size = GROUP * len(lanes)
    products = load_vector(left, left_row, 0, lanes) * load_vector(right, right_row, 0, lanes)
    for column in range(size, left.shape[1], size):
        products += load_vector(left, left_row, column, lanes) * load_vector(right, right_row, column, lanes)
    return vector_sum(products)
