"""The alignment matrices of the spectral methods, and their assembly."""

import numpy as np
import pytest
import reference
from patches.local_datasets import DATASETS
from support import (
    METHODS,
    compute_min_r2,
    compute_subspace_angle,
    fit_lle,
    make_roll,
    make_s_surface,
    rotate_into_dimension,
)

from numballe import alignment_matrix
from numballe._runtime import memory


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("method", METHODS)
def test_alignment_matrix_matches_reference(name, method):
    X, k, d = DATASETS[name]
    M = alignment_matrix(X, n_neighbors=k, n_components=d, method=method, reg=0.02)
    assert M.has_canonical_format
    np.testing.assert_allclose(
        M.toarray(), reference.build_alignment_matrix(X, k, d, method, reg=0.02), atol=1e-9
    )


@pytest.mark.parametrize("method", METHODS)
def test_batches_and_threads_change_only_rounding(method, monkeypatch, force_parallel):
    X, k, d = DATASETS["wide"]
    unbatched = alignment_matrix(X, n_neighbors=k, n_components=d, method=method, n_jobs=1)
    monkeypatch.setattr(memory, "BATCH_BYTES", 1)
    batched = alignment_matrix(X, n_neighbors=k, n_components=d, method=method, n_jobs=-1)
    np.testing.assert_allclose(batched.toarray(), unbatched.toarray(), rtol=0, atol=1e-13)


@pytest.mark.parametrize("method", ["hessian", "ltsa"])
def test_affine_functions_of_flat_data_are_annihilated(method):
    plane = np.random.default_rng(0).random((300, 2))
    X = rotate_into_dimension((plane, None), 5)[0]
    M = alignment_matrix(X, n_neighbors=9, n_components=2, method=method)
    assert np.abs(M @ np.c_[np.ones(300), plane]).max() < 1e-12
    assert np.abs(M @ plane[:, 0] ** 2).max() > 1e-3


def test_modified_on_flat_data_does_not_depend_on_rounding():
    plane = np.random.default_rng(0).random((201, 2))
    flat, rotated = (
        alignment_matrix(X, n_neighbors=8, n_components=2, method="modified").toarray()
        for X in (plane, rotate_into_dimension((plane, None), 20)[0])
    )
    np.testing.assert_allclose(rotated, flat, atol=1e-8)


@pytest.mark.parametrize("make_data", [make_roll, make_s_surface])
def test_hessian_recovers_intrinsic_coordinates(make_data):
    X, truth = make_data(5000)
    assert compute_min_r2(fit_lle(X, "hessian").embedding_, truth) >= 0.999


def test_hessian_embedding_matches_reference():
    X = make_s_surface(600)[0]
    M = reference.build_alignment_matrix(X, 12, 2, "hessian")
    expected = reference.compute_bottom_eigenpairs(M, 2)[1]
    assert compute_subspace_angle(fit_lle(X, "hessian").embedding_, expected) < 1e-6


@pytest.mark.parametrize("modified_tol", [1e-12, 1e-3, 0.5])
@pytest.mark.parametrize("distance", [1e2, 1e4, 1e6, 1e9])
def test_modified_annihilates_the_constant_despite_far_outliers(distance, modified_tol):
    X = np.vstack([make_roll(300)[0], distance * np.random.default_rng(0).normal(size=(4, 3))])
    M = alignment_matrix(
        X, n_neighbors=8, n_components=2, method="modified", modified_tol=modified_tol
    )
    assert np.abs(M @ np.ones(len(X))).max() < 1e-12
    assert np.linalg.eigvalsh(M.toarray())[0] > -1e-12
