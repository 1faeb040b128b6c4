"""Runs of eight-lane float32 vectors that numba keeps in registers.

The compiler does not block loops for registers by itself, and that is most of a Gibbs sweep's speed. The vectors
are LLVM's own, so any processor can run them. Offsets count floats from an array's start and are not checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), LANES)
intrinsic: Callable[[Any], Callable[..., Any]] = _intrinsic(prefer_literal=True)


def padded(matrix: NDArray[Any], rows: int, columns: int) -> NDArray[np.float32]:
    """A float32 copy that starts on a cache line, with zeros added up to multiples of `rows` and `columns`."""
    height, width = -(-matrix.shape[0] // rows) * rows, -(-matrix.shape[1] // columns) * columns
    space = np.empty(height * width + 16, np.float32)
    out = space[-space.ctypes.data % 64 // 4 :][: height * width].reshape(height, width)
    out[: len(matrix), : matrix.shape[1]] = matrix
    out[len(matrix) :] = out[:, matrix.shape[1] :] = 0
    return out


class Vectors(types.Type):  # type: ignore[misc]
    """The numba type of `count` vectors. In ``+ - * /``, a single vector is paired with each of several."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Vectors({count})")


@register_model(Vectors)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, kind.count))


def _addresses(context: Any, builder: Any, signature: Any, args: Any, count: int, kind: Any) -> list[Any]:
    """Pointers to `count` places, for the arguments (array, offset, stride, ...)."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    first = builder.gep(data, [args[1]])
    places = [builder.gep(first, [builder.mul(args[2], args[2].type(i))]) for i in range(count)]
    return [builder.bitcast(place, kind.as_pointer()) for place in places]


def _in_all_lanes(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _LANE_NUMBERS(None))


@intrinsic
def load(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """`count` vectors, `stride` floats apart."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _addresses(context, builder, signature, args, count.literal_value, _VECTOR)
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return Vectors(count.literal_value)(array, types.intp, types.intp, count), build


@intrinsic
def spread(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """`count` floats, `stride` apart, each filling a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _addresses(context, builder, signature, args, count.literal_value, ir.FloatType())
        return cgutils.pack_array(builder, [_in_all_lanes(builder, builder.load(place)) for place in places])

    return Vectors(count.literal_value)(array, types.intp, types.intp, count), build


@intrinsic
def fill(_: Any, value: Any, count: Any) -> Any:
    """`count` vectors that hold one value throughout."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_in_all_lanes(builder, args[0])] * count.literal_value)

    return Vectors(count.literal_value)(types.float32, count), build


@intrinsic
def store(_: Any, array: Any, offset: Any, stride: Any, vectors: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, place in enumerate(_addresses(context, builder, signature, args, vectors.count, _VECTOR)):
            builder.store(builder.extract_value(args[3], i), place, align=4)

    return types.void(array, types.intp, types.intp, vectors), build


@intrinsic
def transpose(_: Any, tile: Any) -> Any:
    """Eight vectors with rows and lanes exchanged."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, args[0], LANES)
        for bit in (1, 2, 4):  # each round exchanges one bit of the row's number with that of the lane's
            low = _LANE_NUMBERS([LANES + lane - bit if lane & bit else lane for lane in range(LANES)])
            high = _LANE_NUMBERS([LANES + lane if lane & bit else lane + bit for lane in range(LANES)])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low) for i in range(LANES)
            ]
        return cgutils.pack_array(builder, rows)

    return tile(tile), build


@intrinsic
def root(_: Any, vector: Any, least: Any) -> Any:
    """The square root of one vector, or of `least` in the lanes where that is larger."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, bound = (builder.extract_value(arg, 0) for arg in args)
        sqrt = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), "llvm.sqrt.v8f32")
        larger = builder.select(builder.fcmp_ordered(">", value, bound), value, bound)
        return cgutils.pack_array(builder, [builder.call(sqrt, [larger])])

    return vector(vector, least), build


def _define(operation: Any, instruction: str) -> None:
    def result(left: Any, right: Any) -> Vectors | None:
        both = isinstance(left, Vectors) and isinstance(right, Vectors)
        return Vectors(max(left.count, right.count)) if both else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = signature.return_type.count
        sides = [[builder.extract_value(arg, i % arg.type.count) for i in range(count)] for arg in args]
        # Fused multiply-adds, but no reordering: that would spill the sums from their registers.
        apply = partial(getattr(builder, instruction), flags=["contract"])
        return cgutils.pack_array(builder, list(map(apply, *sides)))

    type_callable(operation)(lambda _: result)
    lower_builtin(operation, Vectors, Vectors)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
