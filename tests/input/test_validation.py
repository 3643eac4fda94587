"""Validation of input and parameters, and independence from the caller's arrays."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import config_context
from support import METHODS, compute_subspace_angle, fit_lle, fit_without_warnings, make_s_surface

import numballe

X = make_s_surface(400)[0] * [1, 3, 1]  # wide enough that "standard" finds both coordinates


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "rescale",
    [
        lambda X: X * 1e-300,
        lambda X: X * 1e300,
        lambda X: np.pad(X, [(0, 0), (0, 30)]) + 1e7,
        lambda X: np.c_[X * 1e-200, np.full(len(X), 1e200)],
    ],
)
def test_embedding_is_invariant_to_extreme_scales_and_offsets(rescale, method):
    expected = fit_lle(X, method).embedding_
    assert compute_subspace_angle(fit_lle(rescale(X), method).embedding_, expected) < 1e-4


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_model_shares_no_memory_with_caller(container, metric):
    values = np.c_[X, X**2]
    data = container(values)
    fitted = fit_without_warnings(data, metric=metric)
    expected = fitted.transform(values + 0.01)
    np.testing.assert_array_equal(data.toarray() if sp.issparse(data) else data, values)
    data *= 0
    fitted.embedding_[:] = 0
    np.testing.assert_array_equal(fitted.transform(values + 0.01), expected)


@pytest.mark.parametrize(
    ("data", "parameters", "message"),
    [
        (np.where(X[3, 1] == X, np.nan, X), {}, "NaN"),
        (np.where(X[3, 1] == X, np.inf, X), {}, "infinity"),
        (X[:0], {}, "0 sample"),
        (X[:, 0], {}, "2D array"),
        (X[:10], {}, "Use n_neighbors=9 or less"),
        (X, {"method": "hessian", "n_neighbors": 5}, "Use n_neighbors=6 or more"),
        (X, {"method": "ltsa", "n_neighbors": 3}, "Use n_neighbors=4 or more"),
        (X, {"method": "modified", "n_neighbors": 2}, "Use n_neighbors=3 or more"),
        (X, {"n_components": 4}, "Use n_components=3 or less"),
        (np.ones((50, 3)), {}, "All samples of X are equal.*at least 3 distinct samples"),
        (np.vstack([X, [[1e200, 0, 0]]]), {}, "Remove or clip"),
        (X, {"reg": 0}, "Use reg=1e-3"),
        (X, {"reg": -1}, "'reg' parameter"),
        (X, {"tol": np.nan}, "'tol' parameter"),
        (X, {"n_neighbors": 2.5}, "'n_neighbors' parameter must be an integer >= 1 or 'auto'"),
        (X, {"method": "isomap"}, "'method' parameter must be one of"),
        (X, {"n_jobs": 0}, "'n_jobs' parameter"),
        (X, {"n_landmarks": 5}, "Use 13 or more"),
        (np.ones((400, 400)), {"n_landmarks": 50, "metric": "precomputed"}, "needs features"),
    ],
)
def test_invalid_input_error_names_cause(data, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_lle(data, **parameters)


def test_matrix_functions_validate_n_neighbors():
    with pytest.raises(ValueError, match="Use n_neighbors=399 or less"):
        numballe.barycenter_kneighbors_graph(X, 400)
    with pytest.raises(ValueError, match="must be an integer here"):
        numballe.alignment_matrix(X, n_neighbors="auto", n_components=2)


def test_failed_refit_preserves_previous_model():
    fitted = fit_lle(X)
    with pytest.raises(ValueError, match="equal"):
        fitted.fit(np.ones((50, 7)))
    np.testing.assert_array_equal(fitted.transform(X), fitted.embedding_)


def test_embedding_score_rejects_nan_under_assume_finite():
    with config_context(assume_finite=True), pytest.raises(ValueError, match="Z contains NaN"):
        numballe.embedding_score(X, np.full((len(X), 2), np.nan))
