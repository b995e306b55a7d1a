"""Machine operations that numba lacks, in portable LLVM IR: on scalars, and on runs of an array.

Each is a numba intrinsic, which only compiled code can call. Its outer function receives the types of the arguments,
and returns a signature and a `generate` function. That receives their LLVM values, and emits the instructions.

None takes part in numba's bounds checks, so the caller must make sure that every lane lies inside the array.
"""

import struct
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

MASK_LANES = 64  # The values that `mask_greater`, `mask_between` and `mask_not_equal` compare.
EQUAL_LANES = 32  # The values that `mask_equal` compares.
COPY_BYTES = 64  # The bytes that `copy_block` copies.
COMPRESS_LANES = 8  # The entries that `compress_above` handles.

_WINDOW = 16
_N_PIVOTS = 8
_PIVOT_STRIDE = 16
SHORT_SEARCH_LIMIT = (_N_PIVOTS + 1) * _PIVOT_STRIDE  # The most values that `search_short` can search.

_INT8 = ir.IntType(8)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
# Tells LLVM that a count of leading or trailing zeros must be defined for 0 too.
_DEFINED_AT_ZERO = ir.IntType(1)(0)


# Scalars


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start loading ``array[at]`` into the cache. Any index is safe, even outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array, at = args
        address = emit_pointer(context, builder, signature.args[0], array, at, _INT8)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading = _INT32(0)
        into_all_levels = _INT32(3)
        as_data = _INT32(1)
        builder.call(function, [address, for_reading, into_all_levels, as_data])

    return types.void(array, types.int64), generate


@intrinsic
def load_uint64(typing: Any, data: Any, at: Any) -> Any:
    """The eight bytes ``data[at : at + 8]`` as one integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, at = args
        return _load(context, builder, signature.args[0], data, at, _INT64)

    return types.uint64(data, types.int64), generate


@intrinsic
def branchless_select(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Pick one of two integers without a branch, for a condition that the processor cannot predict."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _branchless_select(builder, *args)

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def zero_unless(typing: Any, condition: Any, value: Any) -> Any:
    """`value` or 0.0, without a branch. Unlike a product, it also turns NaN into 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        condition, value = args
        mask = builder.sext(condition, _INT64)
        return builder.bitcast(builder.and_(builder.bitcast(value, _INT64), mask), value.type)

    return types.float64(types.boolean, types.float64), generate


@intrinsic
def array_at(typing: Any, address: Any, size: Any, dtype: Any) -> Any:
    """The read-only array of `size` numbers at `address`. This is `numba.carray`, which needs numba's runtime."""
    array_type = types.Array(dtype.instance_type, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, size, _ = args
        item_size = _INT64(array_type.dtype.bitwidth // 8)
        structure = cgutils.alloca_once(builder, context.get_value_type(array_type), zfill=True)
        array = context.make_array(array_type)(context, builder, ref=structure)
        array.data = builder.inttoptr(address, array.data.type)
        array.nitems = size
        array.itemsize = item_size
        array.shape = cgutils.pack_array(builder, [size])
        array.strides = cgutils.pack_array(builder, [item_size])
        return builder.load(structure)

    return array_type(types.uint64, types.int64, dtype), generate


@intrinsic
def trailing_zeros(typing: Any, mask: Any) -> Any:
    """The number of trailing zeros, which is the index of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], _DEFINED_AT_ZERO)

    return types.int64(types.int64), generate


@intrinsic
def popcount(typing: Any, mask: Any) -> Any:
    """The number of set bits."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:
    """Python's `int.bit_length`, with `value` taken as unsigned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        leading_zeros = builder.ctlz(args[0], _DEFINED_AT_ZERO)
        return builder.sub(_INT64(64), leading_zeros)

    return types.int64(types.int64), generate


@intrinsic
def float_sort_key(typing: Any, value: Any) -> Any:
    """An integer that sorts as the float `value` does. It is 0 for 0.0, and -1 for -0.0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(value.bitwidth))
        # Negative floats sort in the reverse order of their bits, so all their bits but the sign are flipped.
        ones_if_negative = builder.ashr(bits, bits.type(value.bitwidth - 1))
        to_flip = builder.lshr(ones_if_negative, bits.type(1))
        return builder.sext(builder.xor(bits, to_flip), _INT64)

    return types.int64(value), generate


@intrinsic
def as_float32(typing: Any, bits: Any) -> Any:
    """The float that has these 32 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.FloatType())

    return types.float32(types.int32), generate


@intrinsic
def as_float64(typing: Any, bits: Any) -> Any:
    """The float that has these 64 bits."""
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def nth_float32(typing: Any, first: Any, gap: Any, n: Any, least: Any) -> Any:
    """The float whose bits are ``first + n * gap``, or 0 if `n` is below `least`.

    numba would do this arithmetic in 64 bits, which halves the lanes of a vectorised loop.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, gap, n, least = args
        bits = builder.add(first, builder.mul(gap, n))
        is_zero = builder.icmp_signed("<", n, least)
        return builder.bitcast(builder.select(is_zero, _INT32(0), bits), ir.FloatType())

    return types.float32(types.int32, types.int32, types.int32, types.int32), generate


# Runs of an array: comparing, searching and moving many values at once


@intrinsic
def mask_greater(typing: Any, values: Any, at: Any, limit: Any) -> Any:
    """A mask whose bit i is set where ``values[at + i] > limit``, for `MASK_LANES` floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, at, limit = args
        limits = emit_splat(builder, limit, MASK_LANES)
        loaded = _load(context, builder, signature.args[0], values, at, limits.type)
        return _bit_mask(builder, builder.fcmp_ordered(">", loaded, limits))

    return types.int64(values, types.int64, values.dtype), generate


@intrinsic
def mask_between(typing: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """A mask whose bit i is set where ``low <= data[at + i] <= high``, for `MASK_LANES` integers.

    `low` must not be above `high`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, at, low, high = args
        lows = emit_splat(builder, low, MASK_LANES)
        widths = emit_splat(builder, builder.sub(high, low), MASK_LANES)
        loaded = _load(context, builder, signature.args[0], data, at, lows.type)
        # A value below `low` wraps around, so one unsigned comparison tests both ends.
        return _bit_mask(builder, builder.icmp_unsigned("<=", builder.sub(loaded, lows), widths))

    return types.uint64(data, types.int64, data.dtype, data.dtype), generate


@intrinsic
def mask_equal(typing: Any, values: Any, at: Any, wanted: Any) -> Any:
    """A mask whose bit i is set where ``values[at + i] == wanted``, for `EQUAL_LANES` integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, at, wanted = args
        copies = emit_splat(builder, wanted, EQUAL_LANES)
        loaded = _load(context, builder, signature.args[0], values, at, copies.type)
        return _bit_mask(builder, builder.icmp_signed("==", loaded, copies))

    return types.int64(values, types.int64, values.dtype), generate


@intrinsic
def mask_not_equal(typing: Any, left: Any, at: Any, right: Any, start: Any) -> Any:
    """A mask whose bit i is set where ``left[at + i] != right[start + i]``, for `MASK_LANES` bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, at, right, start = args
        left_type, _, right_type, _ = signature.args
        vector_type = ir.VectorType(_INT8, MASK_LANES)
        left_bytes = _load(context, builder, left_type, left, at, vector_type)
        right_bytes = _load(context, builder, right_type, right, start, vector_type)
        return _bit_mask(builder, builder.icmp_unsigned("!=", left_bytes, right_bytes))

    return types.int64(left, types.int64, right, types.int64), generate


def _index_in(n_windows: int) -> Any:
    @intrinsic
    def index_in(typing: Any, values: Any, start: Any, size: Any, wanted: Any) -> Any:
        """The index of `wanted` in ``values[start : start + size]``, counted from `start`, or else `size` or more.

        `size` is from 1 to 16 times `n_windows`. Up to 15 values past the end are read. The values must not change
        while the kernel runs, since a loop of calls loads them only once.
        """

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values, start, size, wanted = args
            copies = emit_splat(builder, wanted, _WINDOW)
            # A window past the end repeats the last one, so that it loads no further cache line.
            last_window = builder.and_(builder.sub(size, _INT64(1)), _INT64(-_WINDOW))
            matches = []
            for window in range(n_windows):
                offset = _minimum(builder, _INT64(window * _WINDOW), last_window) if window else _INT64(0)
                loaded = _load(context, builder, signature.args[0], values, builder.add(start, offset), copies.type)
                loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
                matches.append(builder.icmp_signed("==", loaded, copies))
            while len(matches) > 1:
                lanes = list(range(2 * matches[0].type.count))
                in_order = ir.VectorType(_INT32, len(lanes))(lanes)
                matches = [builder.shuffle_vector(*matches[at : at + 2], in_order) for at in range(0, len(matches), 2)]
            return builder.cttz(_bit_mask(builder, matches[0]), _DEFINED_AT_ZERO)

        return types.int64(values, types.int64, types.int64, values.dtype), generate

    return index_in


index_in_16 = _index_in(1)
index_in_64 = _index_in(4)


@intrinsic
def search_short(typing: Any, values: Any, start: Any, end: Any, wanted: Any) -> Any:
    """The index of `wanted` in sorted ``values[start:end]``, or -1, in two SIMD comparisons and with no branch.

    The first comparison is with the pivots, which are every 16th value. The second is with the window of 16 values
    that the pivots point to.

    There must be from 1 to `SHORT_SEARCH_LIMIT` values, and the array must have 15 more after `end`. The values
    must not change while the kernel runs, since a loop of calls loads the pivots only once.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, start, end, wanted = args
        array_type = signature.args[0]
        last = builder.sub(end, _INT64(1))

        pivots = ir.VectorType(wanted.type, _N_PIVOTS)(ir.Undefined)
        for lane in range(_N_PIVOTS):
            window_last = builder.add(start, _INT64(_PIVOT_STRIDE * (lane + 1) - 1))
            at = _minimum(builder, window_last, last)
            pivot = builder.load(emit_pointer(context, builder, array_type, values, at, wanted.type))
            pivot.set_metadata("invariant.load", builder.module.add_metadata([]))
            pivots = builder.insert_element(pivots, pivot, _INT32(lane))

        is_below = builder.icmp_signed("<", pivots, emit_splat(builder, wanted, _N_PIVOTS))
        n_skipped = builder.mul(builder.ctpop(_bit_mask(builder, is_below)), _INT64(_PIVOT_STRIDE))
        window_start = _minimum(builder, builder.add(start, n_skipped), last)

        copies = emit_splat(builder, wanted, _PIVOT_STRIDE)
        window = _load(context, builder, array_type, values, window_start, copies.type)
        matches = _bit_mask(builder, builder.icmp_signed("==", window, copies))
        at = builder.add(window_start, builder.cttz(matches, _DEFINED_AT_ZERO))
        window_end = _minimum(builder, end, builder.add(window_start, _INT64(_PIVOT_STRIDE)))
        return _branchless_select(builder, builder.icmp_signed("<", at, window_end), at, _INT64(-1))

    return types.int64(values, types.int64, types.int64, values.dtype), generate


@intrinsic
def copy_block(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Copy `COPY_BYTES` bytes from ``source[start:]`` to ``target[at:]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, start, target, at = args
        source_type, _, target_type, _ = signature.args
        block = _load(context, builder, source_type, source, start, ir.VectorType(_INT8, COPY_BYTES))
        builder.store(block, emit_pointer(context, builder, target_type, target, at, block.type), align=1)

    return types.void(source, types.int64, target, types.int64), generate


def _compress_order(mask: int) -> list[int]:
    """The lanes whose bits are set in `mask`, and then the other lanes."""
    return sorted(range(COMPRESS_LANES), key=lambda lane: not mask >> lane & 1)


# A table of int32, with a row for each possible mask.
_COMPRESS_ORDERS = b"".join(
    struct.pack(f"{COMPRESS_LANES}i", *_compress_order(mask)) for mask in range(1 << COMPRESS_LANES)
)


@intrinsic
def compress_above(typing: Any, values: Any, at: Any, limit: Any, size: Any, arrays: Any) -> Any:
    """Filter a tuple of parallel `arrays` in place, `COMPRESS_LANES` entries at a time and with no branch.

    Of the entries from index `at` on, those whose `values` are above `limit` move to index `size` and on. Returns
    `size` plus their number. All `COMPRESS_LANES` entries from `size` on may be overwritten.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, at, limit, size, arrays = args
        values_type, *_, array_types = signature.args

        limits = emit_splat(builder, limit, COMPRESS_LANES)
        loaded = _load(context, builder, values_type, values, at, limits.type)
        mask = _bit_mask(builder, builder.fcmp_ordered(">", loaded, limits))

        table = context.insert_unique_const(builder.module, "compress_orders", cgutils.make_bytearray(_COMPRESS_ORDERS))
        rows = builder.bitcast(table, ir.VectorType(_INT32, COMPRESS_LANES).as_pointer())
        order = builder.load(builder.gep(rows, [mask]), align=1)

        # Every array is loaded before any is stored, so that no load waits for a store that might overlap it.
        stores = []
        for array_type, array in zip(array_types, cgutils.unpack_tuple(builder, arrays), strict=True):
            vector_type = ir.VectorType(ir.IntType(array_type.dtype.bitwidth), COMPRESS_LANES)
            entries = _load(context, builder, array_type, array, at, vector_type)
            target = emit_pointer(context, builder, array_type, array, size, vector_type)
            stores.append((_permute(context, builder, entries, order), target))
        for entries, target in stores:
            builder.store(entries, target, align=1)
        return builder.add(size, builder.ctpop(mask))

    return types.int64(values, types.int64, values.dtype, types.int64, arrays), generate


def _permute(context: Any, builder: Any, vector: Any, order: Any) -> Any:
    """Emit ``vector[order]``, for an order that is known only at run time.

    LLVM has no portable instruction for this, and does not find AVX2's by itself.
    """
    _, _, cpu_features = context.codegen().magic_tuple()
    if vector.type == order.type and "+avx2" in cpu_features.split(","):
        function_type = ir.FunctionType(order.type, [order.type, order.type])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.permd")
        return builder.call(function, [vector, order])
    result = vector
    for lane in map(_INT32, range(COMPRESS_LANES)):
        entry = builder.extract_element(vector, builder.extract_element(order, lane))
        result = builder.insert_element(result, entry, lane)
    return result


# Pieces of IR that the intrinsics share


def emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, value_type: Any) -> Any:
    """The address of ``array[at]``, as a pointer to `value_type`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), value_type.as_pointer())


def _load(context: Any, builder: Any, array_type: Any, array: Any, at: Any, value_type: Any) -> Any:
    """An unaligned load of a `value_type` that starts at ``array[at]``."""
    return builder.load(emit_pointer(context, builder, array_type, array, at, value_type), align=1)


def emit_splat(builder: Any, value: Any, n_lanes: int) -> Any:
    """A vector with `value` in every lane."""
    blank = ir.Constant(ir.VectorType(value.type, n_lanes), ir.Undefined)
    in_first_lane = builder.insert_element(blank, value, _INT32(0))
    all_zero = ir.Constant(ir.VectorType(_INT32, n_lanes), None)
    return builder.shuffle_vector(in_first_lane, blank, all_zero)


def _bit_mask(builder: Any, comparison: Any) -> Any:
    """A vector of booleans as the low bits of a 64-bit integer."""
    bits = builder.bitcast(comparison, ir.IntType(comparison.type.count))
    return builder.zext(bits, _INT64)


def _minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed("<", left, right), left, right)


def _branchless_select(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A select that LLVM will not turn back into a branch."""
    selected = builder.select(condition, if_true, if_false)
    selected.set_metadata("unpredictable", builder.module.add_metadata([]))
    return selected
