"""Class labels that steer the selection of neighbours."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from support import METHODS, make_s_surface

from benchmarks.updates import compute_agreement
from numballe import LocallyLinearEmbedding

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def make_classes(n_samples):
    return make_classification(
        n_samples, 40, n_informative=8, n_classes=4, n_clusters_per_class=1, random_state=0
    )


def fit_supervised(X, y, method="elastic", supervision=0.5, **parameters):
    parameters = {"n_neighbors": 12, **parameters}
    return LocallyLinearEmbedding(method=method, supervision=supervision, **parameters).fit(X, y)


def test_default_ignores_y():
    X, y = make_classes(200)
    expected = fit_supervised(X, None, supervision=0).embedding_
    np.testing.assert_array_equal(fit_supervised(X, y + 0.5, supervision=0).embedding_, expected)


@pytest.mark.parametrize("method", [*METHODS, "elastic", "auto"])
def test_labels_raise_held_out_accuracy_in_pipeline(method):
    X, y = make_classes(1000)
    scores = [
        make_pipeline(
            LocallyLinearEmbedding(method=method, n_neighbors=12, supervision=supervision),
            KNeighborsClassifier(10),
        )
        .fit(X[:600], y[:600])
        .score(X[600:], y[600:])
        for supervision in (0, 0.5)
    ]
    assert scores[1] > scores[0] + 0.02


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_neighbors_are_nearest_candidates_by_penalized_distance(metric):
    X, y = make_classes(200)
    y[::5] = -1
    squared_distances = cdist(X, X, "sqeuclidean") + np.diag(np.full(200, np.inf))
    squared_distances[squared_distances.argsort().argsort() >= 48] = np.inf
    squared_distances[(y != y[:, None]) & (y >= 0) & (y[:, None] >= 0)] /= np.sqrt(1 - 0.3)
    X = cdist(X, X) if metric == "precomputed" else X
    model = fit_supervised(X, y, supervision=0.3, metric=metric)._model
    ids = model.search_index.rows.ids
    expected = np.sort(squared_distances.argsort()[ids, :12])
    np.testing.assert_array_equal(np.sort(ids[model.neighbor_indices]), expected)


def test_label_types_are_equivalent():
    X, y = make_classes(200)
    y[::3] = -1
    names = np.array(["a", "b", "c", "d", -1], object)[y]
    expected = fit_supervised(X, y).embedding_
    for labels in (names, names.astype(str), pd.Series(names, dtype="category"), 2.0 * y + 1):
        np.testing.assert_array_equal(fit_supervised(X, labels).embedding_, expected)


@pytest.mark.parametrize("method", ["standard", "rigid"])
@pytest.mark.parametrize("n_neighbors", [5, 12, "auto"])
def test_labels_do_not_disconnect_graph(method, n_neighbors):
    X, truth = make_s_surface(500)
    model = fit_supervised(X, truth[:, 0].round(), method, 1, n_neighbors=n_neighbors)
    unsupervised = fit_supervised(X, None, method, 0, n_neighbors=n_neighbors)
    assert model.diagnostics_.n_pieces == 1
    assert model.diagnostics_.n_closed_groups <= unsupervised.diagnostics_.n_closed_groups
    assert not np.allclose(model.embedding_, unsupervised.embedding_)


def test_wide_input_equals_its_narrow_form():
    X, y = make_classes(200)
    wide = np.pad(X, ((0, 0), (0, 6000)))
    expected, actual = (fit_supervised(each, y, n_neighbors=8).embedding_ for each in (X, wide))
    assert compute_agreement(actual, y) == pytest.approx(compute_agreement(expected, y), abs=0.03)


def test_duplicate_takes_known_label_and_conflict_gives_none():
    X, y = make_classes(200)
    X, y = np.vstack([X, X[:40]]), np.append(y, y[:40])
    incomplete = y.copy()
    incomplete[:20], incomplete[20:40] = -1, y[20:40] + 1
    y[20:40] = y[220:] = -1
    expected = fit_supervised(X, y).embedding_
    np.testing.assert_array_equal(fit_supervised(X, incomplete).embedding_, expected)


def test_partial_fit_uses_old_and_new_labels_after_loading():
    X, y = make_classes(700)
    names = np.array(list("abcd"))[y]
    saved = pickle.dumps(fit_supervised(X[:600], names[:600]))
    labeled, unlabeled = (
        compute_agreement(
            pickle.loads(saved).partial_fit(X[600:], labels).embedding_, y, slice(600, None)
        )
        for labels in (names[600:], None)
    )
    assert labeled > unlabeled + 0.1
    with pytest.raises(ValueError, match="mixed types"):
        pickle.loads(saved).partial_fit(X[600:], y[600:])


@pytest.mark.parametrize(
    ("y", "parameters", "message"),
    [
        (np.linspace(0, 1, 50), {}, "y is continuous"),
        (None, {}, "y is None"),
        (np.zeros(49), {}, r"shape \(49,\)"),
        (np.zeros((50, 2)), {}, r"shape \(50, 2\)"),
        ([np.nan, 1] * 25, {}, "missing values"),
        (["a", None] * 25, {}, "missing values"),
        (pd.Series(["a", None] * 25, dtype="string"), {}, "missing values"),
        (np.zeros(50), {"supervision": 1.5}, "from 0 to 1"),
        (np.zeros(50), {"n_landmarks": 20}, "n_landmarks=20"),
    ],
)
def test_invalid_input_is_rejected(y, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_supervised(make_classes(50)[0], y, **parameters)


def test_precomputed_neighbors_are_rejected():
    X, y = make_classes(50)
    with pytest.raises(ValueError, match="cannot be used with neighbors"):
        LocallyLinearEmbedding(supervision=0.5).fit(X, y, neighbors=np.zeros((50, 1), int))


def test_partial_fit_that_labels_old_samples_selects_their_neighbors_again():
    X, y = make_classes(400)
    updated = fit_supervised(X, np.r_[y[:10], np.full(390, -1)], supervision=0.9)
    updated.partial_fit(X, y)
    expected = fit_supervised(X, y, supervision=0.9)
    edges = [
        {(ids[i], ids[j]) for i, row in enumerate(model.neighbor_indices) for j in row}
        for model in (updated._model, expected._model)
        for ids in [model.search_index.rows.ids]
    ]
    assert edges[0] == edges[1]
