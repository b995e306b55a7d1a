"""Machine operations that numba has no words for, in portable LLVM IR. None of them is bounds-checked."""

import struct
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES, WINDOW, BLOCK, PACKED, SHORT = 64, 32, 64, 8, 9 * 16
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, to: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), to.as_pointer())


def splat(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, value, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, lanes), None))


@intrinsic
def load_uint64(typing: Any, data: Any, at: Any) -> Any:
    """The eight bytes ``data[at : at + 8]`` as one number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(pointer(context, builder, data, args[0], args[1], _INT64), align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start loading ``array[at]`` into the cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), generate


@intrinsic
def lanes_above(typing: Any, values: Any, at: Any, limit: Any) -> Any:
    """A mask whose bit i is set where ``values[at + i] > limit``, for `LANES` floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = splat(builder, args[2], LANES)
        lanes = builder.load(pointer(context, builder, values, args[0], args[1], limits.type), align=1)
        return builder.bitcast(builder.fcmp_ordered(">", lanes, limits), _INT64)

    return types.int64(values, types.int64, values.dtype), generate


@intrinsic
def lanes_equal(typing: Any, values: Any, at: Any, wanted: Any) -> Any:
    """A mask whose bit i is set where ``values[at + i] == wanted``, for `WINDOW` integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        copies = splat(builder, args[2], WINDOW)
        lanes = builder.load(pointer(context, builder, values, args[0], args[1], copies.type), align=1)
        return builder.zext(builder.bitcast(builder.icmp_signed("==", lanes, copies), ir.IntType(WINDOW)), _INT64)

    return types.int64(values, types.int64, values.dtype), generate


@intrinsic
def place_in_short(typing: Any, values: Any, start: Any, end: Any, wanted: Any) -> Any:
    """Where `wanted` stands in sorted ``values[start:end]``, or -1, in two comparisons and with no branch.

    The first is with every 16th value, and the second with the 16 that it points to. There must be from 1 to `SHORT`
    values, and 15 more must follow. They must not change, since a loop of calls reads the first set only once.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def least(left: Any, right: Any) -> Any:
            return builder.select(builder.icmp_signed("<", left, right), left, right)

        def mask_of(lanes: Any) -> Any:
            return builder.zext(builder.bitcast(lanes, ir.IntType(lanes.type.count)), _INT64)

        last, pivots = builder.sub(args[2], _INT64(1)), ir.VectorType(args[3].type, 8)(ir.Undefined)
        for lane in range(8):
            at = least(builder.add(args[1], _INT64(16 * lane + 15)), last)
            pivot = builder.load(pointer(context, builder, values, args[0], at, args[3].type))
            pivot.set_metadata("invariant.load", builder.module.add_metadata([]))
            pivots = builder.insert_element(pivots, pivot, _INT32(lane))
        n_passed = builder.ctpop(mask_of(builder.icmp_signed("<", pivots, splat(builder, args[3], 8))))
        first = least(builder.add(args[1], builder.shl(n_passed, _INT64(4))), last)
        copies = splat(builder, args[3], 16)
        window = builder.load(pointer(context, builder, values, args[0], first, copies.type), align=1)
        at = builder.add(first, builder.cttz(mask_of(builder.icmp_signed("==", window, copies)), ir.IntType(1)(0)))
        found = builder.select(
            builder.icmp_signed("<", at, least(args[2], builder.add(first, _INT64(16)))), at, _INT64(-1)
        )
        found.set_metadata("unpredictable", builder.module.add_metadata([]))
        return found

    return types.int64(values, types.int64, types.int64, values.dtype), generate


@intrinsic
def lanes_differ(typing: Any, left: Any, at: Any, right: Any, start: Any) -> Any:
    """A mask whose bit i is set where ``left[at + i] != right[start + i]``, for `LANES` bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), LANES)
        sides = [pointer(context, builder, side, args[n], args[n + 1], kind) for side, n in ((left, 0), (right, 2))]
        return builder.bitcast(builder.icmp_unsigned("!=", *(builder.load(side, align=1) for side in sides)), _INT64)

    return types.int64(left, types.int64, right, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Pick one of two integers without a branch, for conditions that no processor can predict."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def lanes_between(typing: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """A mask whose bit i is set where ``low <= data[at + i] <= high``, for `LANES` integers and low <= high."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lows, spans = splat(builder, args[2], LANES), splat(builder, builder.sub(args[3], args[2]), LANES)
        lanes = builder.load(pointer(context, builder, data, args[0], args[1], lows.type), align=1)
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(lanes, lows), spans), _INT64)

    return types.uint64(data, types.int64, data.dtype, data.dtype), generate


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:
    """As Python's, of a number taken as unsigned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(_INT64(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), generate


@intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    """An integer that orders floats as their values do, except that -0.0 is below 0.0, which is 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(value.bitwidth))
        sign = builder.ashr(bits, bits.type(value.bitwidth - 1))
        return builder.sext(builder.xor(bits, builder.lshr(sign, bits.type(1))), _INT64)

    return types.int64(value), generate


@intrinsic
def copy_block(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Copy `BLOCK` bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.IntType(8), BLOCK)
        block = builder.load(pointer(context, builder, source, args[0], args[1], kind), align=1)
        builder.store(block, pointer(context, builder, target, args[2], args[3], kind), align=1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def as_float32(typing: Any, bits: Any) -> Any:
    """The float that has these 32 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.FloatType())

    return types.float32(types.int32), generate


@intrinsic
def nth_float32(typing: Any, first: Any, gap: Any, n: Any, least: Any) -> Any:
    """The float with the bits ``first + n * gap``, or 0 where `n` is under `least`.

    numba would widen all that to 64 bits, and so halve the lanes of a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.add(args[0], builder.mul(args[1], args[2]))
        return builder.bitcast(builder.select(builder.icmp_signed("<", *args[2:]), _INT32(0), bits), ir.FloatType())

    return types.float32(*[types.int32] * 4), generate


# For each mask of `PACKED` bits, the places of those that are set, and then the others.
_SET_BITS = b"".join(
    struct.pack("8i", *sorted(range(PACKED), key=lambda lane: not mask >> lane & 1)) for mask in range(1 << PACKED)
)


@intrinsic
def pack_above(typing: Any, values: Any, at: Any, limit: Any, size: Any, arrays: Any) -> Any:
    """Of `PACKED` entries from `at` on, in each of `arrays`, move those whose `values` are over `limit` to `size`.

    Returns the new size. It has no branch, and may overwrite all `PACKED` entries from `size` on.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits, places = splat(builder, args[2], PACKED), ir.VectorType(_INT32, PACKED)
        lanes = builder.load(pointer(context, builder, values, args[0], args[1], limits.type), align=1)
        mask = builder.zext(builder.bitcast(builder.fcmp_ordered(">", lanes, limits), ir.IntType(PACKED)), _INT64)
        table = context.insert_unique_const(builder.module, "set_bits", cgutils.make_bytearray(_SET_BITS))
        order, moves = builder.load(builder.gep(builder.bitcast(table, places.as_pointer()), [mask]), align=1), []
        for kind, array in zip(arrays, cgutils.unpack_tuple(builder, args[4]), strict=True):
            vector = ir.VectorType(ir.IntType(kind.dtype.bitwidth), PACKED)
            old = builder.load(pointer(context, builder, kind, array, args[1], vector), align=1)
            target = pointer(context, builder, kind, array, args[3], vector)
            moves.append((_permuted(context, builder, old, order), target))
        for new, target in moves:
            builder.store(new, target, align=1)
        return builder.add(args[3], builder.ctpop(mask))

    return types.int64(values, types.int64, values.dtype, types.int64, arrays), generate


def _permuted(context: Any, builder: Any, vector: Any, order: Any) -> Any:
    """LLVM has no portable word for this, and does not find AVX2's one instruction by itself."""
    if vector.type == order.type and "+avx2" in context.codegen().magic_tuple()[2].split(","):
        kind = ir.FunctionType(order.type, [order.type] * 2)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd"), [vector, order]
        )
    result = vector
    for lane in map(_INT32, range(PACKED)):
        entry = builder.extract_element(vector, builder.extract_element(order, lane))
        result = builder.insert_element(result, entry, lane)
    return result
