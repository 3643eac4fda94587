"""The check of the BLAS integer width."""

import ctypes

import pytest

from numballe._runtime import blas


def test_ilp64_blas_is_rejected():
    int64_pointer = ctypes.POINTER(ctypes.c_int64)
    double_pointer = ctypes.POINTER(ctypes.c_double)

    @ctypes.CFUNCTYPE(None, int64_pointer, double_pointer, double_pointer, int64_pointer)
    def dscal(length, factor, values, stride):
        for i in range(length[0]):
            values[i * stride[0]] *= factor[0]

    with pytest.raises(ImportError, match="64-bit"):
        blas.require_32_bit_integers(ctypes.cast(dscal, ctypes.c_void_p).value)
