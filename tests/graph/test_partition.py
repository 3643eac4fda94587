"""Connected components are embedded separately, and arranged without overlap."""

import itertools

import numpy as np
import pytest
from fit_support import make_cluster
from scipy.linalg import subspace_angles
from sklearn.datasets import make_blobs
from support import (
    METHODS,
    assert_standardized,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_s_surface,
)

from numballe import EmbeddingWarning

SURFACE = make_s_surface(1000)[0]


def have_overlapping_bounds(first, second):
    return (
        (first.min(axis=0) < second.max(axis=0)) & (second.min(axis=0) < first.max(axis=0))
    ).all()


@pytest.mark.parametrize("method", METHODS)
def test_components_are_unrolled_and_arranged(method):
    sizes, offsets = [1000, 700, 500], [0, 100, 40]
    X = np.vstack(
        [
            SURFACE[:size] + np.array([offset, 0, 0])
            for size, offset in zip(sizes, offsets, strict=True)
        ]
    )
    with pytest.warns(EmbeddingWarning, match="3 separate components") as caught:
        model = fit_lle(X, method)
    assert len(caught) == 1
    labels = model.diagnostics_.piece_labels
    np.testing.assert_array_equal(labels, np.repeat([0, 1, 2], sizes))
    embeddings = [model.embedding_[labels == label] for label in range(3)]
    separate_models = [fit_lle(SURFACE[:size], method) for size in sizes]
    for embedding, separate in zip(embeddings, separate_models, strict=True):
        assert (
            compute_subspace_angle(embedding - embedding.mean(axis=0), separate.embedding_) < 1e-4
        )
        assert np.ptp(embedding, axis=0).min() > 0.1 * np.ptp(model.embedding_, axis=0).min()
    assert not any(have_overlapping_bounds(*pair) for pair in itertools.combinations(embeddings, 2))
    assert (
        abs(np.corrcoef([embedding[:, 0].mean() for embedding in embeddings], offsets)[0, 1]) > 0.95
    )
    assert model.reconstruction_error_ == pytest.approx(
        sum(separate.reconstruction_error_ for separate in separate_models)
    )
    assert_standardized(model.embedding_)


def test_sample_between_components_is_mapped_to_nearer_one():
    square = np.indices((20, 20)).reshape(2, -1).T + 0.1 * np.random.default_rng(0).random((400, 2))
    model = fit_without_warnings(np.vstack([square, square + np.array([60, 0])]), "ltsa", reg=1)
    transformed = model.transform([[39.5, 10], [39.6, 10]])
    for row, component in zip(transformed, np.split(model.embedding_, 2), strict=True):
        assert np.abs(component - row).max(axis=1).min() < 0.2 * np.ptp(component, axis=0).min()


def test_hundreds_of_components_do_not_overlap():
    rng = np.random.default_rng(0)
    X = np.vstack(
        [rng.random((20, 3)) * [1, 1, 0] + 9 * np.array(cell) for cell in np.ndindex(7, 7, 6)]
    )
    model = fit_without_warnings(X, "ltsa")
    assert model.diagnostics_.n_pieces == 294
    components = model.embedding_.reshape(-1, 20, 2)
    lower, upper = components.min(axis=1), components.max(axis=1)
    assert ((lower[:, None] < upper) & (lower < upper[:, None])).all(axis=2).sum() == 294


def test_concentric_components_do_not_overlap():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = np.c_[np.cos(angles), np.sin(angles)]
    model = fit_without_warnings(np.vstack([ring, 3 * ring]))
    assert not have_overlapping_bounds(*np.split(model.embedding_, 2))


def test_distant_cluster_is_separate_component():
    model = fit_without_warnings(np.vstack([SURFACE, make_cluster(20, [0, 30, 0], 0.1)]), "ltsa")
    assert (model.diagnostics_.n_pieces, model.n_neighbors_) == (2, 12)


def test_small_components_occupy_small_area():
    X = make_blobs([3000, *[20] * 6], n_features=10, random_state=0)[0]
    model = fit_without_warnings(X, "ltsa")
    Z, is_in_largest = model.embedding_, model.diagnostics_.piece_labels == 0
    assert model.diagnostics_.n_pieces == 7
    assert np.prod(np.ptp(Z[is_in_largest], axis=0) / np.ptp(Z, axis=0)) > 0.5


@pytest.mark.parametrize("n_centers", [2, 7, 20])
def test_arrangement_is_invariant_to_sample_order(n_centers):
    X = make_blobs(100 * n_centers, n_features=20, centers=n_centers, random_state=n_centers)[0]
    Z, order = fit_without_warnings(X).embedding_, np.random.default_rng(0).permutation(len(X))
    assert compute_subspace_angle(Z[order], fit_without_warnings(X[order]).embedding_) < 1e-4
    if n_centers > 2:  # Two connected components determine only the first axis.
        assert np.cos(subspace_angles(Z[1:], fit_without_warnings(X[1:]).embedding_).max()) > 0.9


@pytest.mark.parametrize("method", ["ltsa", "modified"])
def test_small_group_in_the_tail_of_a_plane_keeps_its_coordinates(method):
    rng = np.random.default_rng([0, 0])
    coordinates = rng.lognormal(0, 1.5, (5000, 2))
    embedding = fit_without_warnings(coordinates @ rng.normal(size=(2, 5)), method).embedding_
    assert compute_subspace_angle(embedding, coordinates - coordinates.mean(axis=0)) < 0.05
