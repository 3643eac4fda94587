"""Compatibility with scikit-learn: its results, its estimator checks, and its own LLE tests."""

import inspect
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import manifold
from sklearn.base import clone
from sklearn.manifold import _locally_linear
from sklearn.manifold.tests import test_locally_linear as sklearn_tests
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import (
    METHODS,
    assert_standardized,
    compute_subspace_angle,
    fit_lle,
    make_anisotropic_gaussian,
    make_roll,
    make_s_surface,
    make_solid,
)

import numballe
from numballe import LinearLocalEmbedding, LocallyLinearEmbedding

WELL_POSED = {
    "roll": (make_roll(800, noise=0.1, seed=1)[0], 9, 2),
    "solid": (make_solid(600)[0], 15, 3),
    "wide": (make_anisotropic_gaussian(300, 30) * np.r_[4, 4, np.ones(28)], 20, 2),
}
CHECKED_ESTIMATORS = [
    estimator(method=method, n_neighbors=6 if method == "hessian" else 5)
    for estimator in (LocallyLinearEmbedding, LinearLocalEmbedding)
    for method in METHODS
] + [
    *(LocallyLinearEmbedding(method=method) for method in ("rigid", "elastic", "auto")),
    LocallyLinearEmbedding(method="elastic", supervision=0.5),
    LocallyLinearEmbedding(max_iter=5),
    *(LocallyLinearEmbedding(metric=name) for name in ("precomputed", "nan_euclidean")),
    LocallyLinearEmbedding(n_neighbors="auto"),
]
ignore_embedding_warnings = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


@pytest.mark.parametrize("name", WELL_POSED)
@pytest.mark.parametrize("method", ["standard", "modified", "ltsa"])
def test_matrix_embedding_and_error_match_sklearn(name, method, monkeypatch):
    X, k, d = WELL_POSED[name]
    parameters = {"n_neighbors": k, "n_components": d, "method": method}
    # Record scikit-learn's matrix during its fit, because it is slow to build.
    matrices, null_space = [], _locally_linear.null_space

    def record_matrix(M, *arguments, **options):
        matrices.append(M.copy())
        return null_space(M, *arguments, **options)

    monkeypatch.setattr(_locally_linear, "null_space", record_matrix)
    expected = manifold.LocallyLinearEmbedding(eigen_solver="dense", **parameters).fit(X)
    actual = LocallyLinearEmbedding(**parameters).fit(X)
    assert actual.diagnostics_.repairs == {}
    assert compute_subspace_angle(actual.embedding_, expected.embedding_) < 1e-5
    assert actual.reconstruction_error_ == pytest.approx(expected.reconstruction_error_, abs=1e-12)

    queries = X[:50] + 0.01
    change_of_basis = np.linalg.lstsq(expected.embedding_, actual.embedding_, rcond=None)[0]
    np.testing.assert_allclose(
        actual.transform(queries), expected.transform(queries) @ change_of_basis, atol=1e-6
    )

    (expected_matrix,) = matrices
    np.testing.assert_allclose(
        numballe.alignment_matrix(X, **parameters).toarray(), expected_matrix, atol=1e-9
    )


def test_ltsa_matches_sklearn_hessian():
    X = make_s_surface(400)[0]
    expected = manifold.LocallyLinearEmbedding(
        n_neighbors=12, method="hessian", eigen_solver="dense"
    )
    assert compute_subspace_angle(fit_lle(X, "ltsa").embedding_, expected.fit_transform(X)) < 1e-5


@pytest.mark.parametrize("name", ["LocallyLinearEmbedding", "locally_linear_embedding"])
def test_signature_includes_sklearn_parameters_and_defaults(name):
    actual, expected = (
        inspect.signature(getattr(module, name)).parameters for module in (numballe, manifold)
    )
    for parameter in expected.values():
        assert (actual[parameter.name].default, actual[parameter.name].kind) == (
            parameter.default,
            parameter.kind,
        )


def get_expected_failures(estimator):
    is_precomputed = estimator.metric == "precomputed"
    return {"check_estimators_nan_inf": "inf is an unknown distance"} if is_precomputed else {}


@ignore_embedding_warnings
@parametrize_with_checks(CHECKED_ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def generate_sklearn_test_cases():
    choices = {
        "global_dtype": [np.float32, np.float64],
        "method": METHODS,
        "solver": ["dense", "arpack"],
    }
    for name, test in vars(sklearn_tests).items():
        if name.startswith("test_") and name != "test_singular_matrix":  # that is ARPACK's message
            for values in itertools.product(
                *(choices[key] for key in inspect.signature(test).parameters)
            ):
                yield pytest.param(
                    test, values, id="-".join([name, *(getattr(v, "__name__", v) for v in values)])
                )


@ignore_embedding_warnings
@pytest.mark.parametrize(("test", "values"), list(generate_sklearn_test_cases()))
def test_sklearn_lle_tests_pass_on_numballe(test, values, monkeypatch):
    monkeypatch.setattr(sklearn_tests, "manifold", numballe)
    monkeypatch.setattr(
        sklearn_tests, "barycenter_kneighbors_graph", numballe.barycenter_kneighbors_graph
    )
    test(*values)


@pytest.mark.parametrize("method", METHODS)
def test_components_are_orthonormal_ordered_and_signed(method):
    X = make_solid(700)[0]
    fitted = fit_lle(X, method, 15, n_components=3)
    Z = fitted.embedding_
    assert_standardized(Z)
    np.testing.assert_allclose(Z.T @ Z, np.eye(3), atol=1e-12)
    M = numballe.alignment_matrix(X, n_neighbors=15, n_components=3, method=method)
    assert (np.diff(np.diag(Z.T @ (M @ Z))) > 0).all()
    assert (Z.max(axis=0) >= -Z.min(axis=0)).all()
    for random_state in (7, np.random.RandomState(3)):
        other = fit_lle(X, method, 15, n_components=3, random_state=random_state, tol=0)
        np.testing.assert_allclose(other.embedding_, Z, atol=1e-6)
    np.testing.assert_array_equal(fit_lle(X, method, 15, n_components=3).embedding_, Z)


def test_transform_reproduces_embedding_and_is_batch_invariant():
    X, queries = make_roll(1500)[0], make_roll(40, seed=1)[0]
    fitted = fit_lle(X)
    np.testing.assert_array_equal(fitted.transform(X), fitted.embedding_)
    np.testing.assert_array_equal(
        np.vstack([fitted.transform([row]) for row in queries]), fitted.transform(queries)
    )


def test_function_accepts_fitted_nearest_neighbors():
    """This pins ``_fit_X``, the one private attribute of scikit-learn's that numballe reads."""
    X = make_s_surface(400)[0] * [1, 3, 1]
    expected = fit_lle(X)
    Z, error = numballe.locally_linear_embedding(
        NearestNeighbors().fit(X), n_neighbors=12, n_components=2
    )
    np.testing.assert_array_equal(Z, expected.embedding_)
    assert error == expected.reconstruction_error_


def test_pipeline_supports_grid_search_clone_and_pickle():
    X, truth = make_s_surface(600)
    pipeline = make_pipeline(LocallyLinearEmbedding(method="ltsa"), KNeighborsRegressor())
    search = GridSearchCV(pipeline, {"locallylinearembedding__n_neighbors": [12, 16]}, cv=2)
    assert search.fit(X, truth[:, 0]).best_score_ > 0.99
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(
        restored.predict(X), clone(restored).fit(X, truth[:, 0]).predict(X)
    )


@pytest.mark.parametrize(("kind", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_returns_dataframe(kind, frame):
    X = make_s_surface(400)[0] * [1, 3, 1]
    table = frame(dict(zip("xyz", X.T, strict=True)))
    estimator = LocallyLinearEmbedding(n_neighbors=12).set_output(transform=kind)
    for out in (estimator.fit_transform(table), estimator.transform(table)):
        assert isinstance(out, frame)
        assert list(out.columns) == ["locallylinearembedding0", "locallylinearembedding1"]
        np.testing.assert_array_equal(out.to_numpy(), fit_lle(X).embedding_)
    assert list(estimator.feature_names_in_) == ["x", "y", "z"]
