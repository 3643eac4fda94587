"""Products and sums of CSR matrices, against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

from numballe._runtime.threads import acquire_global_lock
from numballe._solvers.sparse_matmul import add_csr, multiply_csr


@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_product_matches_numpy(density):
    left = sp.random_array((40, 30), density=density, format="csr", rng=0)
    right = sp.random_array((30, 50), density=density, format="csr", rng=1)
    with acquire_global_lock(None):
        product = multiply_csr(left, right)
    np.testing.assert_allclose(product.toarray(), left.toarray() @ right.toarray(), atol=1e-13)


def test_sum_keeps_entries_that_cancel():
    left, right = sp.csr_array([[1.0, 2.0], [2.0, 0.0]]), sp.csr_array([[0.0, -2.0], [1.0, 5.0]])
    with acquire_global_lock(None):
        total = add_csr(left, right)
    np.testing.assert_array_equal(total.toarray(), [[1, 0], [3, 5]])
    assert total.nnz == 4
