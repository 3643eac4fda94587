"""Reading float32 and float64 arrays as float64, with one compiled kernel for both.

Numba compiles a kernel for each combination of its arguments' dtypes, and a fit mixes float32
samples with float64 queries, landmarks and coordinates. A byte view has one Numba type for both:
it has the array's shape, plus a last axis whose length tells the loads the dtype at run time.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from numballe._runtime.arrays import Floats
from numballe._runtime.simd_float64 import LANES, SimdVectorType

FloatBytes = NDArray[np.uint8]


def view_as_bytes(array: Floats) -> FloatBytes:
    """Return the byte view of a float32 or float64 array, which is copied if not C-contiguous."""
    return np.ascontiguousarray(array)[..., None].view(np.uint8)


def _emit_widening_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a load from ``row[index]`` of the intrinsic's return type, a float64 or a vector."""
    row_type, index = signature.args[0], values[1]
    row = context.make_array(row_type)(context, builder, values[0])
    shape = cgutils.unpack_tuple(builder, row.shape)
    double_type = context.get_value_type(signature.return_type)
    is_vector = isinstance(double_type, ir.VectorType)
    single_type = ir.VectorType(ir.FloatType(), LANES) if is_vector else ir.FloatType()
    if context.enable_boundscheck:
        for bound in (index, builder.add(index, index.type(LANES - 1 if is_vector else 0))):
            cgutils.do_boundscheck(context, builder, bound, shape[0])

    def emit_load(is_single: bool) -> Any:
        element_type = ir.FloatType() if is_single else ir.DoubleType()
        elements = builder.bitcast(row.data, element_type.as_pointer())
        loaded_type = single_type if is_single else double_type
        pointer = builder.bitcast(builder.gep(elements, [index]), loaded_type.as_pointer())
        value = builder.load(pointer, align=4)
        return builder.fpext(value, double_type) if is_single else value

    if row_type.dtype != types.uint8:
        return emit_load(row_type.dtype == types.float32)
    # The condition is loop invariant, so LLVM moves it out of the enclosing loop.
    result = cgutils.alloca_once(builder, double_type)
    with builder.if_else(builder.icmp_signed("==", shape[1], shape[1].type(4))) as branches:
        for is_single, branch in zip((True, False), branches, strict=True):
            with branch:
                builder.store(emit_load(is_single), result)
    return builder.load(result)


@intrinsic
def load_float(typing_context: Any, row: Any, index: Any) -> Any:
    """Return ``row[index]`` as float64. ``row`` is a contiguous float vector, or its byte view."""
    return types.float64(row, types.intp), _emit_widening_load


@intrinsic
def load_floats(typing_context: Any, row: Any, index: Any) -> Any:
    """Return ``row[index : index + LANES]`` as a SIMD vector of float64."""
    return SimdVectorType(LANES, 64)(row, types.intp), _emit_widening_load
