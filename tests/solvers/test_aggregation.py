import numpy as np

from numballe._solvers.iterative.aggregation import build_tentative_prolongator


def test_tentative_prolongator_is_orthonormal_and_drops_dependent_candidates():
    labels = np.repeat(np.arange(4), [1, 2, 9, 9])
    candidates = np.random.default_rng(0).normal(size=(21, 3))
    candidates[labels == 3, 1] = 2 * candidates[labels == 3, 0]
    prolongator, coarse_candidates, column_labels = build_tentative_prolongator(labels, candidates)
    np.testing.assert_array_equal(np.bincount(column_labels), [1, 2, 3, 2])
    np.testing.assert_allclose(prolongator @ coarse_candidates, candidates)
    np.testing.assert_allclose((prolongator.T @ prolongator).toarray(), np.eye(8), atol=1e-14)
