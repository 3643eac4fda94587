"""SciPy's BLAS and LAPACK, callable from kernels without making them uncacheable.

Each routine takes one tuple of its Fortran arguments. Scalars are passed by reference, and an
array is passed as the address of its first element. Matrices are column-major.
"""

import ctypes
from typing import Any

import numpy as np
import scipy.linalg.cython_blas
import scipy.linalg.cython_lapack
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

NO_TRANSPOSE, TRANSPOSE, LEFT, LOWER, UPPER, UNIT, VECTORS, BY_INDEX = (
    np.uint8(ord(letter)) for letter in "NTLLUUVI"
)


def require_32_bit_integers(dscal_address: int) -> None:
    """Reject an ILP64 BLAS, which would misread the 32-bit integers that kernels pass."""
    # Read as 32 bits this length is 1. Read as 64 bits it is negative, and dscal does nothing.
    length, stride = ctypes.c_int64(1 - 2**32), ctypes.c_int64(1)
    factor, value = ctypes.c_double(2), ctypes.c_double(1)
    arguments: list[Any] = [length, factor, value, stride]
    dscal_function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(dscal_address)
    dscal_function(*map(ctypes.byref, arguments))
    if value.value != 2:
        raise ImportError(
            "numballe needs a SciPy whose BLAS takes 32-bit integers, and this one takes 64-bit "
            "integers (ILP64). Install SciPy from a wheel, or build it without ILP64."
        )


require_32_bit_integers(get_cython_function_address("scipy.linalg.cython_blas", "dscal"))


def _bind_routine(module: Any, name: str) -> Any:
    """Create an intrinsic that calls the routine ``name`` of a SciPy Cython ``module``."""
    symbol = f"numballe_{name}"
    binding.add_symbol(symbol, get_cython_function_address(module.__name__, name))

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for argument_type, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True
        ):
            if isinstance(argument_type, types.Array):
                pointer = context.make_array(argument_type)(context, builder, value).data
            else:
                if isinstance(argument_type, types.Integer) and argument_type != types.uint8:
                    value = context.cast(builder, value, argument_type, types.int32)
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return context.get_dummy_value()

    return intrinsic(lambda typing_context, arguments: (types.none(arguments), generate_code))


dgemm, dsyrk, dtrsm = (
    _bind_routine(scipy.linalg.cython_blas, name) for name in ("dgemm", "dsyrk", "dtrsm")
)
dpotrf, dgetrf, dsyevr = (
    _bind_routine(scipy.linalg.cython_lapack, name) for name in ("dpotrf", "dgetrf", "dsyevr")
)
