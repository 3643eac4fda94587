"""Dense matrix products on the thread pool."""

import numpy as np
import pytest

from numballe._rows.matmul import multiply_matrices
from numballe._runtime.threads import acquire_global_lock


@pytest.mark.parametrize("shape", [(1000, 300, 40), (129, 4000, 100), (3, 5, 2)])
def test_product_is_independent_of_thread_count(shape):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    with acquire_global_lock(1):
        serial_product = multiply_matrices(np.asfortranarray(left), right)
    with acquire_global_lock(2):
        parallel_product = multiply_matrices(np.asfortranarray(left), right)
    np.testing.assert_array_equal(parallel_product, serial_product)
    np.testing.assert_allclose(parallel_product, left @ right, atol=1e-11)
