import numpy as np
import pytest
from support import compute_subspace_angle, fit_without_warnings, make_roll

from numballe import barycenter_kneighbors_graph


@pytest.mark.parametrize(("n_samples", "eigen_solver"), [(140, "auto"), (800, "dense")])
def test_dense_solver_resolves_eigenvalues_below_rounding_error(n_samples, eigen_solver):
    X = make_roll(n_samples)[0]
    residual = np.eye(n_samples) - barycenter_kneighbors_graph(X, 10, reg=1e-7).toarray()
    expected = np.linalg.svd(np.vstack([residual, np.ones(n_samples)]))[2][-2:].T
    fitted = fit_without_warnings(X, n_neighbors=10, reg=1e-7, eigen_solver=eigen_solver)
    assert fitted.diagnostics_.solver_route == "dense"
    assert compute_subspace_angle(fitted.embedding_, expected) < 1e-5
