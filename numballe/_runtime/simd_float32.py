"""SIMD intrinsics on float32 panels, for the matrix products of the neighbour search.

A panel occupies two vector registers, with one lane per row. As in ``simd_float64``, a C-contiguous
array of any shape is addressed by flat offset.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numballe._runtime.numba_internals import get_target_features
from numballe._runtime.simd_float64 import (
    SimdVectorType,
    emit_broadcast,
    emit_element_load,
    emit_vector_pointer,
)

# The target may have fewer features than the host, so that one cache serves several CPUs.
PANEL_WIDTH = 32 if "+avx512f" in get_target_features() else 16
LLVM_PANEL_TYPE = ir.VectorType(ir.FloatType(), PANEL_WIDTH)
PANEL_TYPE = SimdVectorType(PANEL_WIDTH, 32)


@intrinsic
def load_panel(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, signature, values, LLVM_PANEL_TYPE)
        return builder.load(pointer, align=4)

    return PANEL_TYPE(array, types.intp), generate_code


@intrinsic
def store_panel(typing_context: Any, array: Any, offset: Any, panel: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, signature, values, LLVM_PANEL_TYPE)
        builder.store(values[2], pointer, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, PANEL_TYPE), generate_code


@intrinsic
def multiply_add_panel(
    typing_context: Any, array: Any, offset: Any, panel: Any, accumulator: Any
) -> Any:
    """Return ``array.flat[offset] * panel + accumulator``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = emit_element_load(context, builder, signature, values)
        factor = emit_broadcast(builder, element, LLVM_PANEL_TYPE)
        product = builder.fmul(factor, values[2], flags=["contract"])
        return builder.fadd(product, values[3], flags=["contract"])

    return PANEL_TYPE(array, types.intp, PANEL_TYPE, PANEL_TYPE), generate_code


@intrinsic
def compare_greater_equal(typing_context: Any, array: Any, offset: Any, panel: Any) -> Any:
    """Return a bit mask in which bit ``i`` is set if ``panel[i] >= array.flat[offset]``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = emit_element_load(context, builder, signature, values)
        threshold = emit_broadcast(builder, element, LLVM_PANEL_TYPE)
        bits = builder.bitcast(
            builder.fcmp_ordered(">=", values[2], threshold), ir.IntType(PANEL_WIDTH)
        )
        return builder.zext(bits, ir.IntType(64))

    return types.int64(array, types.intp, PANEL_TYPE), generate_code


@intrinsic
def count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code
