"""Vectors of floats as values in kernels, so that a row of a dense matrix stays in SIMD registers.

`_simd.py` says how an intrinsic is written. Unlike its loads, `load_vector` and `store_vector` check their bounds.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, models, overload, register_model

from fts_batch._runtime._jit import Array, step
from fts_batch._runtime._simd import emit_pointer, emit_splat

VECTOR_WIDTH = 16  # A vector's length, and the width of a padded row, are multiples of this.
_CACHE_LINE = 64
_INT32 = ir.IntType(32)

# A vector's length must be known at compile time. It is passed as a tuple with one item for each `VECTOR_WIDTH` floats,
# because the length of a tuple is a part of its numba type.
VectorSize: TypeAlias = tuple[int, ...]


def padded_zeros(n_rows: int, n_columns: int, dtype: Any) -> Array:
    """A matrix of zeros whose rows start on cache lines, and are widened to a multiple of `VECTOR_WIDTH`."""
    width = (n_columns + VECTOR_WIDTH - 1) // VECTOR_WIDTH * VECTOR_WIDTH
    n_bytes = n_rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(n_rows, width)


def pad_rows(matrix: Array, dtype: Any) -> Array:
    """A copy of `matrix` in the layout of `padded_zeros`."""
    n_rows, n_columns = matrix.shape
    result = padded_zeros(n_rows, n_columns, dtype)
    result[:, :n_columns] = matrix
    return result


def vector_size_for(matrix: Array) -> VectorSize:
    """The length of the vectors to read a padded matrix with.

    It is twice `VECTOR_WIDTH` if that divides a row, or else `VECTOR_WIDTH`. Longer vectors would spill out of
    AVX2's registers.
    """
    return (0,) if matrix.shape[1] % (2 * VECTOR_WIDTH) else (0, 0)


class _Vector(types.Type):
    """The numba type of `count` floats in SIMD registers."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


@intrinsic
def zero_vector(typing: Any, matrix: Any, lanes: Any) -> Any:
    """A vector of zeros, of the type that `load_vector` gives for the same arguments."""
    vector_type = _Vector(matrix.dtype, VECTOR_WIDTH * len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector_type), None)

    return vector_type(matrix, lanes), generate


@intrinsic
def load_vector(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Read a vector from ``matrix[row, column:]``. The matrix must be contiguous."""
    vector_type = _Vector(matrix.dtype, VECTOR_WIDTH * len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_pointer(context, builder, matrix, args, vector_type), align=1)

    return vector_type(matrix, types.int64, types.int64, lanes), generate


@intrinsic
def store_vector(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector to ``matrix[row, column:]``. The matrix must be contiguous and writable."""
    if not matrix.mutable:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[-1], _vector_pointer(context, builder, matrix, args, vector), align=1)

    return types.void(matrix, types.int64, types.int64, vector), generate


def _vector_pointer(context: Any, builder: Any, matrix_type: Any, args: Any, vector_type: _Vector) -> Any:
    """Emit the address of a vector in a matrix. `args` starts with the matrix, the row and the column."""
    matrix, row, column = args[:3]
    shape = context.make_array(matrix_type)(context, builder, matrix).shape
    height, width = cgutils.unpack_tuple(builder, shape)
    if config.BOUNDSCHECK:
        last_column = builder.add(column, column.type(vector_type.count - 1))
        cgutils.do_boundscheck(context, builder, row, height)
        cgutils.do_boundscheck(context, builder, last_column, width)
    at = builder.add(builder.mul(row, width), column)
    return emit_pointer(context, builder, matrix_type, matrix, at, context.get_value_type(vector_type))


def vector_max(vector: Any, floor: Any) -> Any:
    """The element-wise maximum of `vector` and `floor`."""
    return np.maximum(vector, floor)


def _overload_for_vectors(operation: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let `operation` take a vector on the left, and a vector or a scalar on the right. `emit` gives its IR."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        is_scalar = right != left

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector, other = args
            if is_scalar:
                other = emit_splat(builder, other, left.count)
            return emit(builder, vector, other)

        return left(left, left.dtype if is_scalar else left), generate

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(operation, jit_options={"_nrt": False, "forceinline": True})
    def implementation_for(left: Any, right: Any) -> Any:
        return implementation if isinstance(left, _Vector) else None


# "contract" lets LLVM fuse a multiplication and an addition into one instruction.
_overload_for_vectors(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_overload_for_vectors(operator.iadd, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_overload_for_vectors(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_overload_for_vectors(operator.sub, lambda builder, a, b: builder.fsub(a, b))
_overload_for_vectors(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_overload_for_vectors(vector_max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def vector_sum(typing: Any, vector: Any) -> Any:
    """The horizontal sum of a vector. Its elements are added in the same order on every processor."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_horizontal_sums(builder, args), _INT32(0))

    return vector.dtype(vector), generate


@intrinsic
def vector_sum4(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The `vector_sum` of each of four vectors, as a vector of four, in half the instructions of four calls."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _horizontal_sums(builder, args)

    return _Vector(first.dtype, 4)(first, second, third, fourth), generate


def _horizontal_sums(builder: Any, vectors: Sequence[Any]) -> Any:
    """Emit a vector that holds the sum of each of `vectors`, whose number must be a power of two.

    Each round adds the upper half of every input's partial sums to their lower half. While several vectors are left,
    a round also joins them in pairs, so that the registers stay full.
    """
    partial_sums = [_add_groups(builder, vector) for vector in vectors]
    half = VECTOR_WIDTH // 2
    while half:
        n_lanes = partial_sums[0].type.count
        if len(partial_sums) == 1:
            pairs = [(partial_sums[0], partial_sums[0])]
        else:
            pairs = list(zip(partial_sums[::2], partial_sums[1::2], strict=True))
            n_lanes *= 2
        lower = [lane for lane in range(n_lanes) if not lane & half]
        upper = [lane + half for lane in lower]
        partial_sums = [builder.fadd(_shuffle(builder, pair, lower), _shuffle(builder, pair, upper)) for pair in pairs]
        half //= 2
    return partial_sums[0]


def _add_groups(builder: Any, vector: Any) -> Any:
    """Cut a vector into parts of `VECTOR_WIDTH` elements, and emit their sum."""
    starts = range(0, vector.type.count, VECTOR_WIDTH)
    groups = [_shuffle(builder, (vector, vector), range(start, start + VECTOR_WIDTH)) for start in starts]
    return reduce(builder.fadd, groups)


@step
def dot(left: Array, left_row: int, right: Array, right_row: int, lanes: VectorSize) -> Any:
    """The dot product of ``left[left_row]`` and ``right[right_row]``, for padded matrices of one width."""
    size = VECTOR_WIDTH * len(lanes)
    products = load_vector(left, left_row, 0, lanes) * load_vector(right, right_row, 0, lanes)
    for column in range(size, left.shape[1], size):
        products += load_vector(left, left_row, column, lanes) * load_vector(right, right_row, column, lanes)
    return vector_sum(products)


def _shuffle(builder: Any, pair: tuple[Any, Any], lanes: Sequence[int]) -> Any:
    """The chosen `lanes` of two vectors that are laid end to end."""
    return builder.shuffle_vector(*pair, ir.VectorType(_INT32, len(lanes))(list(lanes)))
