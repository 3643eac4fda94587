"""Adding samples to a fitted model."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors
from support import assert_standardized, compute_min_r2, fit_lle, make_roll, make_s_surface

from benchmarks.updates import compute_agreement, compute_shift
from numballe import EmbeddingWarning, LocallyLinearEmbedding
from numballe._neighbors.neighbor_graph import NeighborIndex

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def make_classes(n_samples=880, cluster_std=5.0):
    return make_blobs(n_samples, 20, centers=11, cluster_std=cluster_std, random_state=0)


def test_first_call_equals_fit():
    X, y = make_classes(300)
    first, second = (LocallyLinearEmbedding(method="elastic", supervision=0.5) for _ in range(2))
    np.testing.assert_array_equal(first.partial_fit(X, y).embedding_, second.fit_transform(X, y))


@pytest.mark.parametrize("cluster_std", [1.0, 5.0], ids=["disconnected", "overlapping"])
def test_new_class_gets_own_region_and_old_samples_stay(cluster_std):
    X, y = make_classes(cluster_std=cluster_std)
    X, y = X[y.argsort()], np.sort(y)
    model = fit_lle(X[:800], "elastic")
    previous = model.embedding_
    Z = model.partial_fit(X[800:]).embedding_
    assert compute_shift(Z, previous) < 0.1
    expected = compute_agreement(fit_lle(X, "elastic").embedding_, y, y == 10)
    assert compute_agreement(Z, y, y == 10) > expected - 0.03
    np.testing.assert_array_equal(model.transform(X), Z)


def test_new_end_of_roll_continues_its_own_layer():
    X, truth = make_roll(2200)
    order = truth[:, 0].argsort()
    model = fit_lle(X[order[:2000]], "elastic").partial_fit(X[order[2000:]])
    assert compute_min_r2(model.embedding_, truth[order, :1]) > 0.97


def test_twenty_updates_match_new_fit_and_search_only_new_samples(monkeypatch):
    X, y = make_classes()
    expected, model = fit_lle(X, "elastic"), fit_lle(X[:400], "elastic")
    monkeypatch.setattr(NeighborIndex, "build_graph", None)
    for batch in np.split(X[400:], 20):
        model = pickle.loads(pickle.dumps(model)).partial_fit(batch)
    assert compute_agreement(model.embedding_, y) > compute_agreement(expected.embedding_, y) - 0.02
    ids = model._model.search_index.rows.ids
    exact = NearestNeighbors(n_neighbors=12).fit(X).kneighbors(return_distance=False)[ids]
    actual = ids[model._model.neighbor_indices]
    assert (exact[:, :, None] == actual[:, None]).any(axis=2).mean() > 0.9


@pytest.mark.parametrize("method", ["standard", "ltsa", "rigid", "auto"])
def test_other_methods_solve_again_in_previous_orientation(method):
    X = make_s_surface(660)[0]
    init = fit_lle(X[:600], method).embedding_ @ [[0.6, 0.8], [0.8, -0.6]]
    model = LocallyLinearEmbedding(method=method, n_neighbors=12).fit(X[:600], init=init)
    Z = model.partial_fit(X[600:]).embedding_
    assert compute_shift(Z, init) < (0.3 if method == "standard" else 0.1)
    assert compute_min_r2(Z, fit_lle(X, method).embedding_) > 1 - 1e-6
    np.testing.assert_array_equal(model.transform(X), Z)
    if method in ("standard", "ltsa"):
        assert_standardized(Z)


@pytest.mark.parametrize("method", ["ltsa", "rigid"])
def test_connected_components_keep_their_orientations(method):
    parts = [make_roll(1100, seed=seed)[0] + offset for seed, offset in enumerate([0, 200])]
    model = fit_lle(np.vstack([part[:1000] for part in parts]), method)
    init = model.embedding_.copy()
    init[:1000] = 2 * init[:1000].mean(axis=0) - init[:1000]
    previous = model.fit_transform(np.vstack([part[:1000] for part in parts]), init=init)
    model.partial_fit(np.vstack([part[1000:] for part in parts]))
    assert model.diagnostics_.n_pieces == 2
    assert compute_shift(previous, init) < 0.1
    assert compute_shift(model.embedding_, previous) < 0.1


def test_auto_keeps_its_method():
    X = make_classes()[0]
    X[:200, 2:] = 0
    model = fit_lle(X[:200], "auto")
    assert (model.method_, fit_lle(X, "auto").method_) == ("rigid", "elastic")
    assert model.partial_fit(X[200:]).method_ == "rigid"


@pytest.mark.parametrize(("scale", "offset"), [(1e30, 0.0), (1.0, -1e6)])
def test_samples_outside_first_range_are_stored_exactly(scale, offset):
    X = make_s_surface(300)[0] + 1000
    X[250:] = scale * X[250:] + offset
    model = fit_lle(X[:250], "elastic").partial_fit(X[250:])
    distances, indices = model.nbrs_.kneighbors(X, 1)
    assert not distances.any()
    np.testing.assert_array_equal(indices[:, 0], np.arange(300))
    assert compute_agreement(model.embedding_, np.arange(300) < 250) > 0.98


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize(
    ("convert_old", "convert_new"),
    [(np.float32, np.float32), (sp.csr_array, np.asarray), (np.asarray, sp.csc_matrix)],
)
def test_duplicates_and_zero_rows_in_every_format(metric, convert_old, convert_new):
    X = make_classes(220)[0].clip(0)
    X[[5, 210]], X[[9, 205, 215]] = 0, X[3]
    model = fit_lle(convert_old(X[:200]), "elastic", metric=metric)
    Z = model.partial_fit(convert_new(X[200:])).embedding_
    np.testing.assert_array_equal(Z[[9, 205, 215, 210]], Z[[3, 3, 3, 5]])
    expected = fit_lle(convert_old(X), "elastic", metric=metric)
    assert model.diagnostics_.repairs == expected.diagnostics_.repairs
    np.testing.assert_allclose(
        model.nbrs_.kneighbors()[0], expected.nbrs_.kneighbors()[0], atol=1e-6
    )


def test_batch_of_only_duplicates_and_single_sample():
    X = make_classes(301)[0]
    model = fit_lle(X[:300], "elastic")
    previous = model.embedding_
    Z = model.partial_fit(X[:7]).partial_fit(X[300:]).embedding_
    np.testing.assert_array_equal(Z[300:307], Z[:7])
    assert len(Z) == 308 and compute_shift(Z, previous) < 0.1


@pytest.mark.parametrize("n_components", [1, 2])
def test_first_batch_may_be_tiny(n_components):
    X, y = make_classes(300, cluster_std=1.0)
    model = fit_lle(X[:14], "elastic", n_components=n_components)
    for batch in np.split(X[14:], [1, 8, 60]):
        model.partial_fit(batch)
    assert compute_agreement(model.embedding_, y) > 0.8


def test_changed_n_neighbors_applies():
    X = make_classes(330)[0]
    model = fit_lle(X[:300], "elastic").set_params(n_neighbors=20).partial_fit(X[300:])
    assert model.n_neighbors_ == model._model.neighbor_indices.shape[1] == 20


@pytest.mark.parametrize(
    "change",
    [
        {"method": "ltsa"},
        {"metric": "cosine"},
        {"n_components": 3},
        {"supervision": 0.5},
        {"n_landmarks": 50},
    ],
    ids=str,
)
def test_incompatible_parameter_change_is_rejected(change):
    X, y = make_classes(110)
    with pytest.raises(ValueError, match=f"cannot change {next(iter(change))}="):
        fit_lle(X[:100], "elastic").set_params(**change).partial_fit(X[100:], y[100:])


def test_unsupported_models_give_the_reason():
    X = make_s_surface(200)[0]
    with pytest.raises(ValueError, match="holds only n_landmarks_=50"):
        fit_lle(X, n_landmarks=50).partial_fit(X)
    graph = NearestNeighbors(n_neighbors=12).fit(X).kneighbors_graph()
    with pytest.raises(ValueError, match="given as neighbors"):
        LocallyLinearEmbedding().fit(X, neighbors=graph).partial_fit(X)
    with pytest.raises(AttributeError, match="metric='precomputed'"):
        LocallyLinearEmbedding(metric="precomputed").partial_fit(X)


def test_failed_call_leaves_model_unchanged(monkeypatch):
    X = pd.DataFrame(make_s_surface(330)[0], columns=list("xyz"))
    model = fit_lle(X[:300], "elastic")
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match="feature names"):
        model.partial_fit(X[list("zyx")][300:])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X[300:] * np.nan)
    with monkeypatch.context() as patch, pytest.raises(EmbeddingWarning):
        patch.setattr("numballe._pipeline.format_warning", lambda _: "at the last stage")
        with warnings.catch_warnings(action="error"):
            model.partial_fit(X[300:])
    assert pickle.dumps(model) == expected
    assert list(model.partial_fit(X[300:]).feature_names_in_) == list("xyz")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", [1, 2, 3])
def test_models_of_earlier_formats_can_be_updated(version):
    path = Path(__file__).parents[1] / "models" / f"format-{version}.pickle"
    for model, queries, _ in pickle.loads(path.read_bytes()):
        if hasattr(model, "partial_fit") and model.n_landmarks is None:
            n_samples = len(model.embedding_)
            Z = model.partial_fit(queries).embedding_
            np.testing.assert_allclose(model.transform(queries), Z[n_samples:], atol=1e-9)
