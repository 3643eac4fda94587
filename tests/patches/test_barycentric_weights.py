"""Barycentric weights, compared with the reference implementation."""

import numpy as np
import pytest
import reference
from patches.local_datasets import DATASETS
from support import (
    make_anisotropic_gaussian,
    make_roll,
)

from numballe import barycenter_kneighbors_graph


@pytest.mark.parametrize("name", DATASETS)
def test_weights_match_reference(name):
    X, k, _ = DATASETS[name]
    W = barycenter_kneighbors_graph(X, k)
    np.testing.assert_allclose(W.toarray(), reference.build_weight_matrix(X, k), atol=1e-11)


def test_weights_keep_float32_and_allow_one_neighbor():
    X = make_roll(50)[0].astype(np.float32)
    W = barycenter_kneighbors_graph(X, 1)
    assert W.dtype == np.float32
    np.testing.assert_array_equal(W.toarray(), np.eye(50)[reference.find_neighbors(X, 1)[:, 0]])


def test_weights_include_duplicates_but_exclude_the_row_itself():
    X = np.repeat(make_roll(20)[0], 3, axis=0)
    W = barycenter_kneighbors_graph(X, 2).toarray()
    np.testing.assert_array_equal(W, np.kron(np.eye(20), (1 - np.eye(3)) / 2))


def test_reg_zero_is_exact_where_the_weights_are_determined():
    X = make_anisotropic_gaussian(100, 20)
    W = barycenter_kneighbors_graph(X, 6, reg=0)
    np.testing.assert_allclose(W.toarray(), reference.build_weight_matrix(X, 6, reg=0), atol=1e-9)
