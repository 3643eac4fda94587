"""SIMD intrinsics on four float64 lanes, for loops too short for LLVM to vectorise.

``load_vector`` and ``store_vector`` address a C-contiguous array of any shape by flat offset.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 4
_LLVM_VECTOR_TYPE = ir.VectorType(ir.DoubleType(), LANES)


class SimdVectorType(types.Type):
    """The Numba type of a SIMD vector of ``n_lanes`` floats of ``bit_width`` bits."""

    def __init__(self, n_lanes: int, bit_width: int) -> None:
        self.n_lanes = n_lanes
        self.bit_width = bit_width
        super().__init__(name=f"Vector({n_lanes}, {bit_width})")


@register_model(SimdVectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVectorType) -> None:
        element_type = ir.DoubleType() if vector_type.bit_width == 64 else ir.FloatType()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.n_lanes))


_VECTOR_TYPE = SimdVectorType(LANES, 64)


def emit_vector_pointer(
    context: Any, builder: Any, signature: Any, values: Any, vector_type: Any = _LLVM_VECTOR_TYPE
) -> Any:
    """Emit a vector pointer to ``array.flat[offset]``, the intrinsic's first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    if context.enable_boundscheck:
        for offset in (values[1], builder.add(values[1], values[1].type(vector_type.count - 1))):
            cgutils.do_boundscheck(context, builder, offset, array.nitems)
    return builder.bitcast(builder.gep(array.data, [values[1]]), vector_type.as_pointer())


def emit_element_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a load of ``array.flat[offset]``, the intrinsic's first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, values[1], array.nitems)
    return builder.load(builder.gep(array.data, [values[1]]))


@intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_vector_pointer(context, builder, signature, values), align=8)

    return _VECTOR_TYPE(array, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], emit_vector_pointer(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _VECTOR_TYPE), generate_code


def emit_broadcast(builder: Any, value: Any, vector_type: Any = _LLVM_VECTOR_TYPE) -> Any:
    first_lane = builder.insert_element(vector_type(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.VectorType(cgutils.int32_t, vector_type.count)(None)
    )


@intrinsic
def broadcast_scalar(typing_context: Any, value: Any) -> Any:
    """Return a vector with ``value`` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_broadcast(builder, values[0])

    return _VECTOR_TYPE(types.float64), generate_code


@intrinsic
def scale_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Return ``array.flat[offset] * vector``. LLVM may fuse it with a subsequent addition."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = emit_element_load(context, builder, signature, values)
        return builder.fmul(emit_broadcast(builder, factor), values[2], flags=["contract"])

    return _VECTOR_TYPE(array, types.intp, _VECTOR_TYPE), generate_code


def _create_binary_intrinsic(instruction: str, *flags: str) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=flags)

    return intrinsic(
        lambda typing_context, left, right: (
            _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE),
            generate_code,
        )
    )


add_vectors = _create_binary_intrinsic("fadd", "contract")
subtract_vectors = _create_binary_intrinsic("fsub", "contract")
multiply_vectors = _create_binary_intrinsic("fmul")


@intrinsic
def add_squared_difference(typing_context: Any, accumulator: Any, left: Any, right: Any) -> Any:
    """Return ``accumulator + (left - right)**2`` without FMA, to round equally on every CPU."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        difference = builder.fsub(values[1], values[2])
        return builder.fadd(values[0], builder.fmul(difference, difference))

    return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE, _VECTOR_TYPE), generate_code


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, c, d = (builder.extract_element(values[0], cgutils.int32_t(i)) for i in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_VECTOR_TYPE), generate_code
