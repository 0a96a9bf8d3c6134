"""Short vectors for Numba: several neighbouring values that one instruction works on.

Numba vectorises only the simplest loops by itself. With these, a loop uses vectors explicitly, and
LLVM maps them to the registers that the processor has. Vectors take ``+ - * /``.

Loads and stores run along an array's last axis, which must be contiguous, and check no bounds.
``lanes`` must be a constant.
"""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .jit import processor

INT32 = ir.IntType(32)
HAS_AVX512 = "+avx512f" in processor()[2]
REGISTER = 16 if HAS_AVX512 else 8  # values of 32 bits. Sorting is slower on longer vectors
INTEGERS = ir.VectorType(INT32, REGISTER)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Code:
    """Writes an `instruction`. It has the calls of llvmlite's builder, and those below."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types = context, builder, signature.args
        self.result = context.get_value_type(signature.return_type)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def llvm(self, name: str, *arguments: Any, result: Any = None) -> Any:
        """Call a function of LLVM's. Its name is completed with the type of the first vector."""
        kinds = [argument.type for argument in arguments]
        vector = next((k for k in [result, *kinds] if isinstance(k, ir.VectorType)), None)
        name = name.format(vector and f"v{vector.count}{vector.element.intrinsic_name}")
        kind = ir.FunctionType(result or vector, kinds)
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)

    def place(self, array: Any, index: Sequence[Any], kind: Any, line: int = 0) -> Any:
        """Return a pointer to a `kind` at ``array[index]``, or as many lines further down."""
        address = self.bitcast(self.gep(array.data, [index[-1]]), cgutils.voidptr_t)
        for axis, position in enumerate(index[:-1]):
            position = self.add(position, position.type(line * (axis == len(index) - 2)))
            offset = self.mul(position, self.extract_value(array.strides, axis))
            address = self.gep(address, [offset])
        return self.bitcast(address, kind.as_pointer())

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        """Join two vectors, and return the chosen lanes."""
        return self.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))

    def repeat(self, scalar: Any, lanes: int) -> Any:
        single = self.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT32(0))
        return self.shuffle(single, single, [0] * lanes)

    def if_whole(self, count: Any, kind: Any) -> Any:
        """Branch on whether `count` values fill a vector. Masks are slow on some processors."""
        return self.if_else(self.icmp_signed(">=", count, count.type(kind.count)), likely=True)

    def first_lanes(self, count: Any, kind: Any) -> Any:
        lanes = ir.VectorType(INT32, kind.count)(list(range(kind.count)))
        return self.icmp_signed("<", lanes, self.repeat(self.trunc(count, INT32), kind.count))


def instruction(result: Callable[..., Any] = lambda *_: types.void) -> Any:
    """Make a call for compiled code from ``write(code, *arguments)``, which writes it as LLVM.

    `result` gives its type from those of the arguments. An index arrives as a list of integers.
    """

    def decorate(write: Callable[..., Any]) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def unpacked(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.BaseTuple):
                    items = zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
                    return [context.cast(builder, *item, types.intp) for item in items]
                is_array = isinstance(kind, types.Array)
                return context.make_array(kind)(context, builder, value) if is_array else value

            found = write(Code(context, builder, signature), *map(unpacked, signature.args, values))
            if isinstance(found, list):
                return context.make_tuple(builder, signature.return_type, found)
            return context.get_dummy_value() if found is None else found

        typed = wraps(write)(lambda _, *kinds: (result(*kinds)(*kinds), emit))
        return intrinsic(prefer_literal=True)(typed)

    return decorate


like_first = instruction(lambda first, *_: first)


@instruction(lambda array, index, lanes, count: Vector(array.dtype, lanes.literal_value))
def load(code: Code, array: Any, index: Any, lanes: Any, count: Any) -> Any:
    """Read `lanes` values from ``array[index]`` on. Those past `count` are not read, and are 0."""
    kind = code.result
    source, result = code.place(array, index, kind), cgutils.alloca_once(code.builder, kind)
    with code.if_whole(count, kind) as (whole, part):
        with whole:
            code.store(code.load(source, align=1), result)
        with part:
            arguments = source, INT32(1), code.first_lanes(count, kind), kind(None)
            code.store(code.llvm("llvm.masked.load.{}.p0", *arguments, result=kind), result)
    return code.load(result)


@instruction()
def store(code: Code, array: Any, index: Any, vector: Any, count: Any) -> None:
    """Write the vector from ``array[index]`` on, but no more than `count` values."""
    if code.types[0].dtype != code.types[2].dtype:
        raise TypeError(f"{code.types[2]} cannot be stored in {code.types[0]}")
    target = code.place(array, index, vector.type)
    with code.if_whole(count, vector.type) as (whole, part):
        with whole:
            code.store(vector, target, align=1)
        with part:
            arguments = vector, target, INT32(1), code.first_lanes(count, vector.type)
            code.llvm("llvm.masked.store.{}.p0", *arguments, result=ir.VoidType())


@instruction()
def prefetch(code: Code, array: Any, index: Any) -> None:
    """Start bringing ``array[index]`` into the cache. An index past the end is harmless."""
    address, settings = code.place(array, index, ir.IntType(8)), (0, 3, 1)  # read, keep it, data
    code.llvm("llvm.prefetch.p0", address, *map(INT32, settings), result=ir.VoidType())


@instruction(lambda value, lanes: Vector(types.unliteral(value), lanes.literal_value))
def splat(code: Code, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return code.repeat(value, code.result.count)


@instruction(lambda factor, vector, total: vector)
def multiply_add(code: Code, factor: Any, vector: Any, total: Any) -> Any:
    """Return ``factor * vector + total`` for a scalar `factor`, in one instruction if possible."""
    factor = code.context.cast(code.builder, factor, code.types[0], code.types[1].dtype)
    return code.llvm("llvm.fmuladd.{}", code.repeat(factor, vector.type.count), vector, total)


absolute = like_first(lambda code, a: code.llvm("llvm.fabs.{}", a))
square_root = like_first(lambda code, a: code.llvm("llvm.sqrt.{}", a))
# These two give the second vector's value if either is NaN.
minimum = like_first(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b))
maximum = like_first(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b))


@instruction(lambda vector: Vector(types.float64, vector.lanes))
def to_float64(code: Code, vector: Any) -> Any:
    return code.fpext(vector, code.result)


@instruction(lambda *_: types.boolean)
def any_less(code: Code, first: Any, second: Any) -> Any:
    """Return whether any lane of the first vector is below that of the second."""
    flags = code.bitcast(code.fcmp_ordered("<", first, second), ir.IntType(first.type.count))
    return code.icmp_unsigned("!=", flags, flags.type(0))


def _add_operator(symbol: Any, name: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    lower_builtin(symbol, Vector, Vector)(lambda _, code, __, values: getattr(code, name)(*values))


for _symbol, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _add_operator(getattr(operator, _symbol), _name)
    _add_operator(getattr(operator, f"i{_symbol}"), _name)
