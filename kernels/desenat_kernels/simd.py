"""Explicit vectors for numba, which LLVM splits into the registers that the CPU has.

Operators work lane by lane, and a number beside a vector takes the vector's dtype. Nothing is reordered or
fused unless `fma` asks for it, so each lane rounds as plain torch does. Indices are tuples, and unchecked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from desenat_kernels.sources import source_digest


def cached_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile at the first call, to run without the GIL, and keep the result on disk if there is a place."""
    # numba names its cache's files after the function, so each state of the sources gets its own.
    function.__qualname__ += f"_{source_digest(function.__code__.co_filename)}"
    jit = partial(njit, nogil=True, error_model="numpy", **options)
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # no folder can be written to, as in a read-only container
        return jit(function)


# Kernels allocate nothing, so they can do without reference counts, which cost an atomic for each array.
kernel = partial(cached_jit, _nrt=False, no_cfunc_wrapper=True)
helper = njit(
    error_model="numpy", forceinline=True, _nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True
)


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.width))


class _Emitter:
    """Writes the LLVM instructions of one operation."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type

    def vector(self, position: int, kind: Vector) -> Any:
        """An argument, repeated in every lane if it is a number."""
        value, given = self.values[position], self.kinds[position]
        if isinstance(given, Vector):
            return value
        return self.repeat(self.context.cast(self.builder, value, given, kind.dtype), kind.width)

    def repeat(self, value: Any, width: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, cgutils.int32_t(0))
        return self.shuffle(single, [0] * width)

    def shuffle(self, vector: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(vector, vector, _integers(lanes))

    def call(self, name: str, vector: Any, result: Any, *values: Any) -> Any:
        """An LLVM intrinsic. `name` has a gap for the type of `vector`."""
        name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def place(self, kind: Vector) -> tuple[Any, Any, Any]:
        """For `array, index`: the address, whether a whole vector fits in the row, and which lanes do."""
        context, builder = self.context, self.builder
        array = context.make_array(self.kinds[0])(context, builder, self.values[0])
        index = zip(cgutils.unpack_tuple(builder, self.values[1]), self.kinds[1], strict=True)
        index_values = [context.cast(builder, value, given, types.intp) for value, given in index]
        address = cgutils.get_item_pointer(context, builder, self.kinds[0], array, index_values)
        left = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index_values[-1])
        limit = self.repeat(builder.trunc(left, cgutils.int32_t), kind.width)
        return (
            builder.bitcast(address, context.get_value_type(kind).as_pointer()),
            builder.icmp_signed(">=", left, left.type(kind.width)),
            builder.icmp_signed("<", _integers(range(kind.width)), limit),
        )

    def combine(self, name: str, dtype: Any, a: Any, b: Any) -> Any:
        floating = isinstance(dtype, types.Float)
        if name in ("min", "max"):
            return self.builder.select(self.combine("<" if name == "min" else ">", dtype, a, b), a, b)
        if name[0] in "<>=":
            return (self.builder.fcmp_ordered if floating else self.builder.icmp_signed)(name, a, b)
        return getattr(self.builder, {"div": "fdiv"}.get(name, f"f{name}" if floating else name))(a, b)


def _integers(values: Any) -> Any:
    return ir.VectorType(cgutils.int32_t, len(values))([cgutils.int32_t(value) for value in values])


def _operation(result: Any, kinds: tuple[Any, ...], emit: Callable[[_Emitter], Any]) -> Any:
    return result(*kinds), lambda *arguments: emit(_Emitter(*arguments))


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define(function: Callable[..., Any], name: str) -> None:
    def result(a: Any, b: Any) -> Vector | None:
        kind = _first_vector(a, b)
        return Vector(types.boolean, kind.width) if kind and name[0] in "<>=" else kind

    def lower(*arguments: Any) -> Any:
        emitter = _Emitter(*arguments)
        kind = _first_vector(*emitter.kinds)
        return emitter.combine(name, kind.dtype, emitter.vector(0, kind), emitter.vector(1, kind))

    type_callable(function)(lambda context: result)
    for pair in ((Vector, Vector), (Vector, types.Number), (Vector, types.Boolean), (types.Number, Vector)):
        lower_builtin(function, *pair)(lower)


def minimum(a: Any, b: Any) -> Any:
    """`a if a < b else b`, so `b` where either is NaN."""
    raise NotImplementedError("for kernels only")


def maximum(a: Any, b: Any) -> Any:
    """`a if a > b else b`, so `b` where either is NaN."""
    raise NotImplementedError("for kernels only")


for _function, _name in {
    **dict.fromkeys((operator.add, operator.iadd), "add"),
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.eq: "==",
    minimum: "min",
    maximum: "max",
}.items():
    _define(_function, _name)

_sized = partial(intrinsic, prefer_literal=True)


@_sized()
def full(_: Any, value: Any, width: Any) -> Any:
    kind = Vector(types.unliteral(value), width.literal_value)
    return _operation(kind, (value, width), lambda e: e.vector(0, kind))


@_sized()
def arange(_: Any, width: Any) -> Any:
    """int32."""
    count = width.literal_value
    return _operation(Vector(types.int32, count), (width,), lambda e: _integers(range(count)))


@_sized()
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` values of a contiguous row."""
    kind = Vector(array.dtype, width.literal_value)
    return _operation(kind, (array, index, width), lambda e: e.builder.load(e.place(kind)[0], align=1))


@_sized()
def load_padded(_: Any, array: Any, index: Any, width: Any, fill: Any) -> Any:
    """As `load`, with `fill` past the end of the row."""
    kind = Vector(array.dtype, width.literal_value)

    def emit(e: _Emitter) -> Any:
        address, whole, lanes = e.place(kind)
        other = e.vector(3, kind)
        result = cgutils.alloca_once(e.builder, other.type)
        with e.builder.if_else(whole, likely=True) as (inside, at_end):
            with inside:
                e.builder.store(e.builder.load(address, align=1), result)
            with at_end:
                arguments = address, cgutils.int32_t(1), lanes, other
                e.builder.store(e.call("llvm.masked.load.{}.p0", other.type, other.type, *arguments), result)
        return e.builder.load(result)

    return _operation(kind, (array, index, width, fill), emit)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes that fit in the row."""
    assert array.dtype == vector.dtype

    def emit(e: _Emitter) -> None:
        address, whole, lanes = e.place(vector)
        value = e.values[2]
        with e.builder.if_else(whole, likely=True) as (inside, at_end):
            with inside:
                e.builder.store(value, address, align=1)
            with at_end:
                arguments = value, address, cgutils.int32_t(1), lanes
                e.call("llvm.masked.store.{}.p0", value.type, ir.VoidType(), *arguments)

    return _operation(types.none, (array, index, vector), emit)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    kind = _first_vector(a, b)
    return _operation(
        kind, (mask, a, b), lambda e: e.builder.select(e.values[0], e.vector(1, kind), e.vector(2, kind))
    )


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the CPU can."""
    kind = _first_vector(a, b, c)

    def emit(e: _Emitter) -> Any:
        values = [e.vector(position, kind) for position in range(3)]
        return e.call("llvm.fmuladd.{}", values[0].type, values[0].type, *values)

    return _operation(kind, (a, b, c), emit)


@intrinsic
def reinterpret(_: Any, vector: Any) -> Any:
    """The bits of floats as integers, or the reverse."""
    family = "int" if isinstance(vector.dtype, types.Float) else "float"
    kind = Vector(getattr(types, f"{family}{vector.dtype.bitwidth}"), vector.width)
    return _operation(
        kind, (vector,), lambda e: e.builder.bitcast(e.values[0], e.context.get_value_type(kind))
    )


@intrinsic
def bit_mask(_: Any, mask: Any) -> Any:
    """An integer with a bit for each lane."""

    def emit(e: _Emitter) -> Any:
        return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(mask.width)), ir.IntType(64))

    return _operation(types.int64, (mask,), emit)


def _reduction(name: str) -> Any:
    def reduce(_: Any, vector: Any) -> Any:
        def emit(e: _Emitter) -> Any:
            value = e.values[0]
            while half := value.type.count // 2:
                halves = e.shuffle(value, range(half)), e.shuffle(value, range(half, 2 * half))
                value = e.combine(name, vector.dtype, *halves)
            return e.builder.extract_element(value, cgutils.int32_t(0))

        return _operation(vector.dtype, (vector,), emit)

    return intrinsic(reduce)


least, greatest, total = map(_reduction, ("min", "max", "add"))
