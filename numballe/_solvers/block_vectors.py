"""Products of tall, narrow blocks of vectors. A basis has the shape (n_blocks, n_rows, width)."""

import numpy as np
from scipy.linalg.blas import dgemm

from numballe._runtime.arrays import Floats
from numballe._runtime.simd_float64 import LANES


def compute_inner_products(blocks: Floats, block: Floats) -> Floats:
    """Return ``hstack(blocks).T @ block``."""
    return (blocks.mT @ block).reshape(-1, block.shape[1])


def combine_blocks(blocks: Floats, coefficients: Floats, add_to: Floats | None = None) -> Floats:
    """Return ``hstack(blocks) @ coefficients``.

    If the C-contiguous ``add_to`` is given, the product is added to it in place.
    """
    out = np.zeros((blocks.shape[1], coefficients.shape[1])) if add_to is None else add_to
    coefficient_blocks = coefficients.reshape(len(blocks), blocks.shape[2], out.shape[1])
    for block, block_coefficients in zip(blocks, coefficient_blocks, strict=True):
        out = dgemm(1.0, block_coefficients.T, block.T, 1.0, out.T, overwrite_c=True).T
    return out


def project_out_basis(basis: Floats, block: Floats) -> Floats:
    """Subtract from ``block``, in place, its projection onto the orthonormal ``basis``."""
    return combine_blocks(basis[None], -compute_inner_products(basis[None], block), add_to=block)


def pad_to_lanes(block: Floats) -> Floats:
    """Return a copy of ``block``, zero-padded to a multiple of ``LANES`` columns."""
    padded = np.zeros((len(block), block.shape[1] + -block.shape[1] % LANES))
    padded[:, : block.shape[1]] = block
    return padded
