"""SIMD intrinsics for dot products of int16 vectors, which have twice the throughput of float32.

Two int16 coordinates are packed into one int32, and a panel holds one such pair for each lane. The
vectors travel in the type of a float32 panel, whose bits are reinterpreted.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numballe._runtime.simd_float32 import LLVM_PANEL_TYPE, PANEL_TYPE, PANEL_WIDTH
from numballe._runtime.simd_float64 import emit_broadcast, emit_element_load

_INT32 = ir.IntType(32)
_SUMS_TYPE = ir.VectorType(_INT32, PANEL_WIDTH)
_PAIRS_TYPE = ir.VectorType(ir.IntType(16), 2 * PANEL_WIDTH)
_PAIR_LANES = list(range(2 * PANEL_WIDTH))
_PRODUCTS_TYPE = ir.VectorType(_INT32, 2 * PANEL_WIDTH)


@intrinsic
def make_zero_sums(typing_context: Any) -> Any:
    return PANEL_TYPE(), lambda *_: LLVM_PANEL_TYPE(None)


@intrinsic
def multiply_add_pairs(typing_context: Any, array: Any, offset: Any, panel: Any, sums: Any) -> Any:
    """Add to each lane of the int32 ``sums`` its pair's dot product with ``array.flat[offset]``.

    LLVM compiles this pattern to ``pmaddwd`` on x86 and to ``smlal`` on ARM.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = emit_element_load(context, builder, signature, values)
        left, right = (
            builder.sext(builder.bitcast(each, _PAIRS_TYPE), _PRODUCTS_TYPE)
            for each in (emit_broadcast(builder, pair, _SUMS_TYPE), values[2])
        )
        products = builder.mul(left, right)
        even, odd = (
            builder.shuffle_vector(products, products, _SUMS_TYPE(lanes))
            for lanes in (_PAIR_LANES[::2], _PAIR_LANES[1::2])
        )
        total = builder.add(builder.add(even, odd), builder.bitcast(values[3], _SUMS_TYPE))
        return builder.bitcast(total, LLVM_PANEL_TYPE)

    return PANEL_TYPE(array, types.intp, PANEL_TYPE, PANEL_TYPE), generate_code


@intrinsic
def scale_sums(typing_context: Any, sums: Any, scales: Any) -> Any:
    """Convert the int32 ``sums`` to float32, and multiply each lane by its scale."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = builder.sitofp(builder.bitcast(values[0], _SUMS_TYPE), LLVM_PANEL_TYPE)
        return builder.fmul(floats, values[1])

    return PANEL_TYPE(PANEL_TYPE, PANEL_TYPE), generate_code
