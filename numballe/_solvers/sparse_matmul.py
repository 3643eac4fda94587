"""Products and sums of CSR matrices, parallelized over rows (Gustavson 1978).

Unlike SciPy's, they keep entries that cancel, so a symmetric pattern stays exactly symmetric.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker
from numballe._solvers.sparse_products import CsrArrays


@parallel_kernel
def _multiply_csr_rows(
    worker: int,
    start: int,
    stop: int,
    left: CsrArrays,
    right: CsrArrays,
    out: CsrArrays,
    scratch: tuple[Ints, Ints, Floats],
) -> None:
    """Fill the rows of ``out``. If its ``data`` is empty, only count them into its ``indptr``."""
    markers, columns, sums = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    is_counting = len(out.data) == 0
    for row in range(start, stop):
        n_columns, marker = np.uint64(0), row + 1 if is_counting else -row - 1
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            middle, factor = left.indices[entry], left.data[entry]
            for term in range(np.uint64(right.indptr[middle]), np.uint64(right.indptr[middle + 1])):
                column = np.uint32(right.indices[term])
                columns[n_columns] = column
                n_columns += np.uint64(markers[column] != marker)
                markers[column] = marker
                if not is_counting:
                    sums[column] += factor * right.data[term]
        if is_counting:
            out.indptr[row + 1] = n_columns
            continue
        for entry, column in enumerate(columns[:n_columns], out.indptr[row]):
            out.indices[entry], out.data[entry], sums[column] = column, sums[column], 0.0


def _convert_to_arrays(matrix: Any) -> CsrArrays:
    indices = matrix.indices.astype(np.int32, copy=False)
    return CsrArrays(matrix.indptr.astype(np.int64), indices, matrix.data)


def multiply_csr(left: Any, right: Any) -> Any:
    """Return ``left @ right``. The column indices within a row are not sorted."""
    n_rows, n_columns = left.shape[0], right.shape[1]
    costs = 10 + np.diff(left.indptr) * (5 + 2 * right.nnz / right.shape[0])
    markers, columns = (allocate_per_worker(n_columns + 1, dtype=np.int32) for _ in range(2))
    scratch = markers, columns, allocate_per_worker(n_columns)
    left, right = _convert_to_arrays(left), _convert_to_arrays(right)
    indptr = np.zeros(n_rows + 1, np.int64)
    counts = CsrArrays(indptr, np.empty(0, np.int32), np.empty(0))
    _multiply_csr_rows.run_with_costs(costs, left, right, counts, scratch)
    nnz = np.cumsum(indptr, out=indptr)[-1]
    out = CsrArrays(indptr, np.empty(nnz, np.int32), np.empty(nnz))
    if nnz:
        _multiply_csr_rows.run_with_costs(costs, left, right, out, scratch)
    indptr = indptr.astype(np.int32) if nnz < 2**31 else indptr
    return sp.csr_array((out.data, out.indices, indptr), shape=(n_rows, n_columns))


def add_csr(left: Any, right: Any) -> Any:
    """Return ``left + right``, as the product of [I I] and the stacked matrices."""
    identity = sp.eye_array(left.shape[0], format="csr")
    return multiply_csr(sp.hstack([identity, identity], "csr"), sp.vstack([left, right], "csr"))
