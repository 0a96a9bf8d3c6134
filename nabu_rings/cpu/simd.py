"""Short vectors for Numba: several neighbouring values that one instruction works on.

Numba vectorises only the simplest loops by itself. With these, a loop uses vectors explicitly, and
LLVM maps them to the registers that the processor has. Vectors take ``+ - * /``.

Loads and stores run along an array's last axis, which must be contiguous, and check no bounds.
``lanes`` must be a constant.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .code_cache import processor
from .networks import Network

_INT32, _BYTE = ir.IntType(32), ir.IntType(8)

HAS_AVX512 = "+avx512f" in processor()[2]
REGISTER = 16 if HAS_AVX512 else 8  # values of 32 bits. Sorting is slower on longer vectors


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any, count: Any) -> Any:
    """Read `lanes` values from ``array[index]`` on. Those past `count` are not read, and are 0."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        source = pointer_to(context, builder, array, values[0], index, values[1], kind)
        result = cgutils.alloca_once(builder, kind)
        wanted = context.cast(builder, values[3], count, types.intp)
        with builder.if_else(_fills(builder, wanted, kind), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(source, align=1), result)
            with part:
                mask = _first_lanes(builder, wanted, kind)
                arguments = [source, _INT32(1), mask, ir.Constant(kind, None)]
                builder.store(_call(builder, "llvm.masked.load", kind, arguments), result)
        return builder.load(result)

    return vector(array, index, lanes, count), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Write the vector from ``array[index]`` on, but no more than `count` values."""
    if vector.dtype != array.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, kind = values[2], values[2].type
        target = pointer_to(context, builder, array, values[0], index, values[1], kind)
        wanted = context.cast(builder, values[3], count, types.intp)
        with builder.if_else(_fills(builder, wanted, kind), likely=True) as (whole, part):
            with whole:
                builder.store(value, target, align=1)
            with part:
                arguments = [value, target, _INT32(1), _first_lanes(builder, wanted, kind)]
                _call(builder, "llvm.masked.store", ir.VoidType(), arguments, kind)
        return context.get_dummy_value()

    return types.void(array, index, vector, count), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing ``array[index]`` into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = pointer_to(context, builder, array, values[0], index, values[1], ir.IntType(8))
        arguments = [address, _INT32(0), _INT32(3), _INT32(1)]  # for reading, keep it, data
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, arguments)
        return context.get_dummy_value()

    return types.void(array, index), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in every lane."""
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeat(builder, values[0], vector.lanes)

    return vector(value, lanes), emit


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    """Return ``factor * vector + total`` for a scalar `factor`, in one instruction if possible."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = context.cast(builder, values[0], factor, vector.dtype)
        factors = _repeat(builder, scalar, vector.lanes)
        return _call(builder, "llvm.fmuladd", factors.type, [factors, *values[1:]])

    return vector(factor, vector, total), emit


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "llvm.fabs", values[0].type, list(values))

    return vector(vector), emit


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "llvm.sqrt", values[0].type, list(values))

    return vector(vector), emit


def _chooser(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *values), *values)

        return first(first, first), emit

    return choose


minimum, maximum = _chooser("<"), _chooser(">")  # of two vectors; the second if either is NaN


@intrinsic
def to_float64(_: Any, vector: Any) -> Any:
    wide = Vector(types.float64, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(values[0], context.get_value_type(wide))

    return wide(vector), emit


@intrinsic
def any_less(_: Any, first: Any, second: Any) -> Any:
    """Return whether any lane of the first vector is below that of the second."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(first.lanes))
        return builder.icmp_unsigned("!=", flags, flags.type(0))

    return types.boolean(first, first), emit


@intrinsic
def copy_transposed(_: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """Copy a square of `REGISTER` x `REGISTER` values of 32 bits, and swap its rows and columns.

    Each index gives a corner. The square lies along the last two axes of each array.
    """
    kind, half = ir.VectorType(_INT32, REGISTER), REGISTER // 2
    mixed = [lane + side for lane in range(REGISTER) for side in (0, REGISTER)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def rows_of(array_type: Any, array: Any, index_type: Any, index: Any) -> list[Any]:
            corner = pointer_to(context, builder, array_type, array, index_type, index, _BYTE)
            strides = context.make_array(array_type)(context, builder, array).strides
            step = builder.extract_value(strides, array_type.ndim - 2)
            offsets = (builder.mul(step, step.type(i)) for i in range(REGISTER))
            starts = (builder.gep(corner, [offset]) for offset in offsets)
            return [builder.bitcast(start, kind.as_pointer()) for start in starts]

        places = rows_of(source, values[0], source_index, values[1])
        rows = [builder.load(place, align=4) for place in places]
        for _ in range(half.bit_length()):  # interleaving the halves log2(n) times transposes
            rows = [
                shuffle(builder, rows[i], rows[half + i], lanes)
                for i in range(half)
                for lanes in (mixed[:REGISTER], mixed[REGISTER:])
            ]
        for row, place in zip(
            rows, rows_of(target, values[2], target_index, values[3]), strict=True
        ):
            builder.store(row, place, align=4)
        return context.get_dummy_value()

    return types.void(source, source_index, target, target_index), emit


@intrinsic
def gather(_: Any, rows: Any, index: Any) -> Any:
    """Return ``rows[index[lane], lane]`` for each lane. `rows` is contiguous, one vector wide."""
    vector = Vector(rows.dtype, index.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, wide = context.get_value_type(vector), ir.VectorType(ir.IntType(64), index.lanes)
        data = context.make_array(rows)(context, builder, values[0]).data
        first = _repeat(builder, builder.ptrtoint(data, wide.element), index.lanes)
        first = builder.add(first, ir.Constant(wide, list(range(0, 4 * index.lanes, 4))))
        steps = builder.mul(builder.zext(values[1], wide), constant(first, 4 * index.lanes))
        pointers = ir.VectorType(data.type, index.lanes)
        addresses = builder.inttoptr(builder.add(first, steps), pointers)
        everywhere = ir.Constant(ir.VectorType(ir.IntType(1), index.lanes), [1] * index.lanes)
        arguments = [addresses, _INT32(4), everywhere, kind(None)]
        return _call(builder, "llvm.masked.gather", kind, arguments)

    return vector(rows, index), emit


@intrinsic
def deinterleave(_: Any, first: Any, second: Any) -> Any:
    """Join two vectors, and return the even lanes and the odd lanes."""
    lanes = range(2 * first.lanes)
    return _shuffled_pair(first, lanes[::2], lanes[1::2])


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    """Undo `deinterleave`."""
    lanes = [lane + side for lane in range(even.lanes) for side in (0, even.lanes)]
    return _shuffled_pair(even, lanes[: even.lanes], lanes[even.lanes :])


def _add_operator(symbols: tuple[Any, Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values)

        return left(left, right), emit

    def choose(left: Any, right: Any) -> Callable[..., Any] | None:
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol, strict=False)(choose)


_add_operator((operator.add, operator.iadd), "fadd")
_add_operator((operator.sub, operator.isub), "fsub")
_add_operator((operator.mul, operator.imul), "fmul")
_add_operator((operator.truediv, operator.itruediv), "fdiv")
_add_operator((operator.and_, operator.iand), "and_")


# The rest writes LLVM instructions, for the calls above and for other modules' intrinsics.


def pointer_to(
    context: Any, builder: Any, array_type: Any, array: Any, index_type: Any, index: Any, kind: Any
) -> Any:
    """Return the address of ``array[index]`` as a pointer to `kind`. `index` is a tuple."""
    array = context.make_array(array_type)(context, builder, array)
    strides = cgutils.unpack_tuple(builder, array.strides)
    strides[-1] = context.get_constant(types.intp, array_type.dtype.bitwidth // 8)
    address = builder.bitcast(array.data, cgutils.voidptr_t)
    positions = zip(index_type, cgutils.unpack_tuple(builder, index), strides, strict=True)
    for position_type, position, stride in positions:
        position = context.cast(builder, position, position_type, types.intp)
        address = builder.gep(address, [builder.mul(position, stride)])
    return builder.bitcast(address, kind.as_pointer())


def run_network(builder: Any, network: Network, read: Callable[[int], Any]) -> list[Any]:
    """Run `network` on vectors of integers. ``read(i)`` gives input ``i`` when it is needed."""
    known: dict[int, Any] = {}

    def value(index: int) -> Any:
        if index not in known:
            known[index] = read(index)
        return known[index]

    minima: dict[tuple[int, int], Any] = {}
    for result, kind, a, b in network.operations:
        if HAS_AVX512 and kind == "max" and (a, b) in minima:
            # One instruction too, but more of the processor's ports can run it.
            known[result] = builder.xor(builder.xor(value(a), value(b)), minima[a, b])
        else:
            known[result] = _call(builder, f"llvm.s{kind}", value(a).type, [value(a), value(b)])
        if kind == "min":
            minima[a, b] = known[result]
    return [value(output) for output in network.outputs]


def constant(like: Any, value: int) -> Any:
    """Return a vector of the type of `like`, with `value` in every lane."""
    return ir.Constant(like.type, [value] * like.type.count)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Join two vectors, and return the chosen lanes."""
    chosen = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, chosen)


def _shuffled_pair(vector: Vector, *choices: Any) -> Any:
    pair = types.UniTuple(vector, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [shuffle(builder, values[0], values[1], lanes) for lanes in choices]
        return context.make_tuple(builder, pair, halves)

    return pair(vector, vector), emit


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return shuffle(builder, single, single, [0] * lanes)


def _fills(builder: Any, count: Any, kind: Any) -> Any:
    return builder.icmp_signed(">=", count, count.type(kind.count))


def _first_lanes(builder: Any, count: Any, kind: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(_INT32, kind.count), list(range(kind.count)))
    counts = _repeat(builder, builder.trunc(count, _INT32), kind.count)
    return builder.icmp_signed("<", lanes, counts)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], kind: Any = None) -> Any:
    kind = result if kind is None else kind
    pointers = f".v{kind.count}p0" if "gather" in name else ".p0" if "masked" in name else ""
    name += f".v{kind.count}{kind.element.intrinsic_name}{pointers}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
