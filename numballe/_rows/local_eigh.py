"""Eigenpairs of the small symmetric matrix of one neighbourhood."""

import numpy as np

from numballe._rows.symmetric_qr import compute_eigenpairs_by_qr, get_workspace_size
from numballe._runtime import blas
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.errors import ConvergenceError
from numballe._runtime.kernels import subroutine
from numballe._runtime.threads import allocate_per_worker

# Up to this many rows, LAPACK's call overhead exceeds its computation time.
MAX_SMALL_SIZE = 32


def allocate_eigh_scratch(n_rows: int) -> tuple[Floats, Ints]:
    """Allocate each worker's ``work`` and ``integer_work`` for ``compute_top_eigenpairs``."""
    work_size = get_workspace_size(n_rows) if n_rows <= MAX_SMALL_SIZE else 64 * n_rows
    return allocate_per_worker(work_size), allocate_per_worker(12 * n_rows + 8, dtype=np.int32)


@subroutine
def compute_top_eigenpairs(
    matrix: Floats,
    n_eigenpairs: int,
    eigenvalues: Floats,
    eigenvectors: Floats,
    work: Floats,
    integer_work: Ints,
) -> None:
    """Compute the largest eigenpairs of a symmetric matrix, in descending order.

    The eigenvectors are stored as rows. With ``n_eigenpairs=0``, compute all eigenvalues and no
    eigenvectors. ``matrix`` is overwritten.
    """
    n_rows = matrix.shape[1]
    if n_rows <= MAX_SMALL_SIZE:
        compute_eigenpairs_by_qr(
            matrix, n_eigenpairs, eigenvalues, eigenvectors, work, integer_work
        )
        return
    for a in range(n_rows):
        for b in range(n_rows):
            matrix[a, b] = -matrix[a, b]  # LAPACK sorts in ascending order
    status = integer_work[:1]
    lapack_integer_work = integer_work[2 * n_rows + 2 :]
    # For more than a quarter of the eigenpairs, LAPACK is faster at computing all of them.
    n_computed = n_eigenpairs if 0 < 4 * n_eigenpairs <= n_rows else n_rows
    blas.dsyevr(
        (
            blas.VECTORS if n_eigenpairs else blas.NO_TRANSPOSE,
            blas.BY_INDEX,
            blas.LOWER,
            n_rows,
            matrix,
            n_rows,
            0.0,
            0.0,
            1,
            n_computed,
            0.0,
            integer_work[1:],
            eigenvalues,
            eigenvectors,
            n_rows,
            integer_work[2:],
            work,
            len(work),
            lapack_integer_work,
            len(lapack_integer_work),
            status,
        )
    )
    if status[0] or integer_work[1] < n_computed or np.isnan(eigenvalues[0]):
        raise ConvergenceError("LAPACK's dsyevr found no eigenvalues for a neighbourhood's matrix.")
    for a in range(n_computed):
        eigenvalues[a] = -eigenvalues[a]
