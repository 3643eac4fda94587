"""Named and callable metrics, against scikit-learn's distances and the dense distance matrix."""

import copy
import pickle

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors
from support import (
    METHODS,
    compute_min_r2,
    compute_subspace_angle,
    fit_lle,
    make_roll,
    make_s_surface,
)

from numballe import (
    LinearLocalEmbedding,
    alignment_matrix,
    embedding_score,
    locally_linear_embedding,
)
from numballe._neighbors import metric_nndescent
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.distance_rows import MAX_EXACT_ROWS
from numballe._rows.metric_table import METRIC_ALIASES, METRIC_DEFINITIONS
from numballe._rows.selection import fit_preprocessor

pytestmark = [
    pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning"),
]

X, QUERIES = make_s_surface(400)[0], make_s_surface(30, seed=1)[0]
BOOLEAN_METRICS = [name for name, each in METRIC_DEFINITIONS.items() if each.is_boolean]


def compute_activations(points, n_active=10):
    """Return features that are positive only for the nearest ``n_active`` of 150 centres."""
    distances = cdist(points, X[:150])
    return (np.sort(distances)[:, n_active, None] - distances).clip(0)


def remove_values(points, fraction=0.1):
    wide = points @ np.random.default_rng(0).normal(size=(3, 30))
    return np.where(np.random.default_rng(1).random(wide.shape) < fraction, np.nan, wide)


def make_coordinates(n_samples, seed=0):
    """Return latitudes and longitudes on both sides of the antimeridian."""
    points = np.random.default_rng(seed).uniform(-0.3, 0.3, (n_samples, 2))
    return np.c_[points[:, 0] + 0.5, points[:, 1] % (2 * np.pi) - np.pi]


@numba.njit
def compute_scaled_manhattan(x, y, scales, factor=1.0):
    return factor * np.abs((x - y) * scales).sum()


def assert_search_matches(search, queries, expected, rtol=1e-12):
    distances, indices = search.kneighbors(queries, 8)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :8], rtol=rtol, atol=1e-14)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, 1), rtol, 1e-14)


@pytest.mark.parametrize("n_active", [10, 60], ids=["mostly zero", "dense"])
@pytest.mark.parametrize(
    "metric", ["manhattan", "chebyshev", "sqeuclidean", "braycurtis", "canberra", "hamming"]
)
def test_nbrs_matches_scikit_learn_on_signed_values(metric, n_active):
    signs = np.random.default_rng(0).choice([-1, 1, 1], (430, 150))
    values = np.ceil(4 * compute_activations(np.vstack([X, QUERIES]), n_active)) * signs
    data, queries = values[:400], values[400:]
    queries[0], data[:, 7] = 0, 0
    expected = pairwise_distances(queries, data, metric)
    for to_format in (np.array, sp.csr_array):
        search = fit_lle(to_format(data), "elastic", metric=metric).nbrs_
        assert_search_matches(search, queries, expected)
        assert_search_matches(search, sp.csr_array(queries), expected)


@pytest.mark.parametrize("metric", BOOLEAN_METRICS)
def test_boolean_metrics_match_scikit_learn(metric):
    data, queries = compute_activations(X), compute_activations(QUERIES, 12)
    expected = pairwise_distances(queries > 0, data > 0, metric.replace("matching", "hamming"))
    for values in (data, data > 0, sp.csr_array(data > 0)):
        assert_search_matches(fit_lle(values, "elastic", metric=metric).nbrs_, queries, expected)


@pytest.mark.parametrize("algorithm", ["brute", "ball_tree"])
@pytest.mark.parametrize(
    ("metric", "params", "scipy_params"),
    [
        ("minkowski", {"p": 3}, {}),
        ("minkowski", {"p": 0.5}, {}),
        ("minkowski", {"p": 1.5, "w": [1, 2, 0.5]}, {}),
        ("seuclidean", {}, {"V": X.var(axis=0, ddof=1)}),
        ("seuclidean", {"V": [1, 2, 3]}, {}),
        ("mahalanobis", {}, {"VI": np.linalg.inv(np.cov(X.T))}),
        ("sqeuclidean", {}, {}),
    ],
)
def test_metric_params_match_scipy(metric, params, scipy_params, algorithm):
    fitted = fit_lle(
        X, "elastic", metric=metric, metric_params=params, neighbors_algorithm=algorithm
    )
    expected = cdist(QUERIES, X, metric, **params, **scipy_params)
    assert_search_matches(
        fitted.nbrs_, QUERIES, expected, 1e-6 if metric == "mahalanobis" else 1e-12
    )


def test_aliases_and_minkowski_exponents_are_resolved():
    cases = [
        (alias, None, name) for alias, name in METRIC_ALIASES.items() if "minkowski" not in name
    ]
    cases += [("p", {"p": 1}, "manhattan"), ("minkowski", {"p": np.inf}, "chebyshev")]
    for metric, params, expected in [*cases, ("minkowski", None, "euclidean")]:
        data = compute_activations(X[:60]) if expected == "rogerstanimoto" else X[:60]
        fitted = fit_lle(data, "elastic", metric=metric, metric_params=params)
        assert fitted.nbrs_.effective_metric_ == expected


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_ties_go_to_the_lower_index(algorithm):
    grid = np.random.default_rng(0).permutation(np.indices((15, 15)).reshape(2, -1).T)
    search = fit_lle(grid, "elastic", metric="chebyshev", neighbors_algorithm=algorithm).nbrs_
    expected = np.argsort(cdist(grid, grid, "chebyshev"), kind="stable")[:, 1:11]
    np.testing.assert_array_equal(search.kneighbors(n_neighbors=10)[1], expected)


def assert_fit_matches_distance_matrix(data, queries, metric, method, to_format=np.array):
    distances = pairwise_distances(data, metric=metric)
    query_distances = pairwise_distances(queries, data, metric)
    expected = fit_lle(distances, method, metric="precomputed")
    fitted, queries = fit_lle(to_format(data), method, metric=metric), to_format(queries)
    tolerance = 1e-4 * np.abs(expected.embedding_).max()
    np.testing.assert_allclose(fitted.embedding_, expected.embedding_, atol=tolerance)
    np.testing.assert_allclose(
        fitted.transform(queries), expected.transform(query_distances), atol=tolerance
    )
    np.testing.assert_allclose(
        fitted.score_samples(queries), expected.score_samples(query_distances), atol=1e-6
    )
    assert fitted.score(queries) == pytest.approx(expected.score(query_distances), abs=1e-3)
    np.testing.assert_array_equal(fitted.transform(queries[3:4]), fitted.transform(queries)[3:4])


@pytest.mark.parametrize("method", [*METHODS, "rigid", "elastic", "auto"])
def test_every_method_matches_the_distance_matrix(method):
    assert_fit_matches_distance_matrix(np.vstack([X, X[:3]]), QUERIES, "manhattan", method)


@pytest.mark.parametrize(
    ("metric", "data", "queries", "to_format"),
    [
        ("braycurtis", compute_activations(X), compute_activations(QUERIES), sp.csr_array),
        ("haversine", make_coordinates(300), make_coordinates(30, seed=1), np.array),
        ("nan_euclidean", remove_values(X), remove_values(QUERIES), np.array),
        ("manhattan", np.vstack([X, X[:200] + 9, X[:20] - 9]), QUERIES, np.array),
    ],
    ids=["sparse", "haversine", "missing values", "components"],
)
def test_other_input_matches_the_distance_matrix(metric, data, queries, to_format):
    assert_fit_matches_distance_matrix(data, queries, metric, "ltsa", to_format)


def test_large_input_matches_the_distance_matrix_in_any_order():
    data = make_s_surface(MAX_EXACT_ROWS + 100)[0]
    data[:500] += 9
    expected = fit_lle(cdist(data, data, "cityblock"), "rigid", metric="precomputed").embedding_
    fitted = fit_lle(data, "rigid", metric="manhattan")
    assert fitted.diagnostics_.neighbor_route == "kd_tree"
    assert fitted.diagnostics_.n_pieces == 2
    for part in (slice(500), slice(500, None)):
        assert compute_min_r2(fitted.embedding_[part], expected[part]) > 0.99
    reverse = fit_lle(data[::-1], "rigid", metric="manhattan", neighbors_algorithm="brute")
    np.testing.assert_allclose(reverse.embedding_[::-1], fitted.embedding_, atol=1e-6)


def test_no_stage_computes_all_pairwise_distances(monkeypatch):
    data = make_roll(8000)[0]
    rows_class, sizes = type(fit_preprocessor(data, "manhattan", None).transform(data)), []
    compute_known_distances = rows_class.compute_known_distances

    def record_size(self, queries, query_ids, ids):
        sizes.append(len(ids))
        return compute_known_distances(self, queries, query_ids, ids)

    monkeypatch.setattr(rows_class, "compute_known_distances", record_size)
    fit_lle(np.vstack([data[:4000], data[4000:] + 99]), "ltsa", metric="manhattan")
    assert 0 < sum(sizes) < len(data) ** 2 / 5


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units_do_not_change_the_embedding(scale):
    expected = fit_lle(X, "ltsa", metric="manhattan").embedding_
    fitted = fit_lle(scale * X, "ltsa", metric="manhattan")
    np.testing.assert_allclose(fitted.embedding_, expected, atol=1e-7)


def test_callable_takes_metric_params_and_sparse_input_and_pickles():
    scales = np.array([1.0, 2.0, 0.5])
    params = {"scales": scales.copy(), "factor": 3.0}
    fitted = fit_lle(sp.csr_array(X), metric=compute_scaled_manhattan, metric_params=params)
    params["scales"][:] = 0
    expected = 3 * cdist(QUERIES * scales, X * scales, "cityblock")
    for model in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert_search_matches(model.nbrs_, QUERIES, expected)
    with pytest.raises(ValueError, match="the callable metric=compute_scaled_manhattan"):
        fitted.inverse_transform(fitted.embedding_)


@numba.njit
def compute_faulty_distance(x, y, fault):
    if fault == 0 and x[0] > 100:
        raise ValueError("out of range")
    distance = abs(x[0] - y[0]) + abs(x[1] - y[1])
    return (distance, -distance, 1 / (1 + distance), max(x[0] - y[0], 0.0))[fault]


def test_invalid_callable_raises_value_error():
    def fit_faulty(params):
        return fit_lle(X, metric=compute_faulty_distance, metric_params=params)

    for fault, message in enumerate(["negative", "itself", "symmetric"], start=1):
        with pytest.raises(ValueError, match=message):
            fit_faulty({"fault": fault})
    with pytest.raises(ValueError, match="raised an error"):
        fit_faulty({"fault": 0}).transform(QUERIES + 200)
    with pytest.raises(ValueError, match=r"missing a required.*'fault'"):
        fit_faulty(None)
    with pytest.raises(ValueError, match="cannot compile"):
        fit_faulty({"fault": None})


@pytest.mark.parametrize(
    ("data", "metric", "params", "message"),
    [
        (X, "manhatan", None, "'metric' parameter must be one of"),
        (X, lambda x, y: 0.0, None, r"numba\.njit"),
        (X, "manhattan", 3, "a dict or None"),
        (X, "euclidean", {"p": 3}, "takes none"),
        (X, "minkowski", {"q": 3}, r"takes only \['w', 'p'\]"),
        (X, "minkowski", {"p": 0}, "must be a number > 0"),
        (X, "minkowski", {"w": [1, 2]}, r"shape \(3,\)"),
        (X, "minkowski", {"w": [1, 2, -1]}, "nonnegative"),
        (X * [1, 0, 1], "seuclidean", None, "feature 1"),
        (X[:, [0, 1, 1]], "mahalanobis", None, "singular"),
        (X, "mahalanobis", {"VI": -np.eye(3)}, "semi-definite"),
        (X, "haversine", None, "2 features"),
        (np.degrees(make_coordinates(50)), "haversine", None, r"np\.radians"),
        (remove_values(X), "euclidean", None, r"(?s)NaN.*metric='nan_euclidean'"),
        (remove_values(X).astype(np.float16), "jaccard", None, "metric='nan_euclidean'"),
        (np.vstack([X, [np.nan] * 3]), "nan_euclidean", None, "NaN in every feature"),
        (np.vstack([X, [np.inf] * 3]), "nan_euclidean", None, "infinity"),
        (np.vstack([X, [np.inf] * 3]), "manhattan", None, "infinity"),
        (np.abs(X) + 1, "jaccard", None, "All samples of X are equal"),
    ],
)
def test_invalid_input_raises_value_error(data, metric, params, message):
    with pytest.raises(ValueError, match=message):
        fit_lle(data, metric=metric, metric_params=params)


def test_samples_with_no_common_feature_are_not_neighbors():
    data = remove_values(X, 0.0)
    data[:20, :15] = data[20:40, 15:] = np.nan
    fitted = fit_lle(data, "elastic", metric="nan_euclidean")
    assert np.isfinite(fitted.embedding_).all() and np.isfinite(fitted.score(data))
    expected = np.nan_to_num(pairwise_distances(data[:40], data, "nan_euclidean"), nan=np.inf)
    distances, _ = fitted.nbrs_.kneighbors(data[:40], 8)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :8], atol=1e-6)


def test_inverse_transform_and_jacobian_are_in_the_units_of_the_features():
    data, queries = 1000 * make_s_surface(1500)[0], 1000 * QUERIES
    fitted = fit_lle(data, "ltsa", metric="seuclidean")
    Z = fitted.transform(queries)
    assert np.median(np.abs(fitted.inverse_transform(Z) - queries)) < 10
    nearest = fitted.nbrs_.kneighbors(queries, 1)[1][:, 0]
    predicted = np.einsum("iaf,if->ia", fitted.jacobian(queries), data[nearest] - queries)
    steps = fitted.embedding_[nearest] - Z
    assert np.linalg.norm(predicted - steps) < 0.2 * np.linalg.norm(steps)


@pytest.mark.parametrize("to_format", [np.array, sp.csr_array])
def test_mostly_zero_features_come_back_in_the_format_of_the_input(to_format):
    data = compute_activations(X)
    fitted = fit_lle(to_format(data), "elastic", metric="braycurtis")
    restored = fitted.inverse_transform(fitted.embedding_)
    assert type(restored) is type(to_format(data))
    assert np.abs(restored - data).max() < 1e-12
    assert fitted.jacobian(data[:2]).any()
    landmarks = fit_lle(to_format(data), "elastic", metric="braycurtis", n_landmarks=100)
    assert_search_matches(landmarks.nbrs_, data, cdist(data, landmarks.landmarks_, "braycurtis"))
    assert landmarks.score(data) > 0.5


def test_means_under_haversine_respect_the_antimeridian():
    data = make_coordinates(600)
    fitted = fit_lle(data, "rigid", metric="haversine", n_landmarks=150)
    assert np.abs(fitted.landmarks_[:, 1]).min() > np.pi - 0.3
    restored = fitted.inverse_transform(fitted.embedding_)
    assert pairwise_distances(restored, data, "haversine").diagonal().max() < 0.01


def test_inverse_transform_imputes_missing_values():
    fitted = fit_lle(remove_values(X), "ltsa", metric="nan_euclidean")
    complete = remove_values(X, 0.0)
    errors = fitted.inverse_transform(fitted.embedding_) - complete
    assert np.abs(errors[np.isnan(remove_values(X))]).mean() < 0.2 * complete.std()


def test_landmarks_denoise_a_roll():
    data, truth = make_roll(4000, noise=0.6)
    fitted = fit_lle(
        data, "ltsa", 8, metric="minkowski", metric_params={"w": [2, 2, 2]}, n_landmarks="auto"
    )
    assert fitted.n_landmarks_ and compute_min_r2(fitted.embedding_, truth) > 0.9


def test_operations_without_a_meaning_say_why():
    bits = compute_activations(X) > 0
    fitted = fit_lle(bits, "elastic", metric="jaccard")
    for operation in (
        lambda: fitted.inverse_transform(fitted.embedding_),
        lambda: fitted.jacobian(bits),
        lambda: fit_lle(bits, metric="jaccard", n_landmarks=50),
    ):
        with pytest.raises(ValueError, match="metric='jaccard' treats them as categories"):
            operation()
    with pytest.raises(ValueError, match="longitude wraps around"):
        fit_lle(make_coordinates(100), metric="haversine").jacobian(make_coordinates(2))
    with pytest.raises(ValueError, match="inner product"):
        LinearLocalEmbedding(metric="manhattan").fit(X)


def test_functions_take_the_metric():
    metric, distances = (
        {"metric": "minkowski", "metric_params": {"p": 3}},
        cdist(X, X, "minkowski", p=3),
    )
    sizes = {"n_neighbors": 12, "n_components": 2}
    fitted = fit_lle(X, **metric)
    search = NearestNeighbors(metric="minkowski", p=3).fit(X)
    for data, params in ((X, metric), (fitted.nbrs_, {}), (search, metric)):
        Z = locally_linear_embedding(data, **sizes, **params)[0]
        assert compute_subspace_angle(Z, fitted.embedding_) < 1e-6
    expected = alignment_matrix(distances, **sizes, metric="precomputed")
    assert abs(alignment_matrix(X, **sizes, **metric) - expected).max() < 1e-8
    expected_score = embedding_score(distances, Z, metric="precomputed")
    assert embedding_score(X, Z, **metric) == pytest.approx(expected_score)
    np.testing.assert_array_equal(
        copy.deepcopy(fitted).transform(QUERIES), fitted.transform(QUERIES)
    )


@pytest.mark.parametrize(
    ("metric", "expected_metric"), [("dice", "bit_jaccard"), ("braycurtis", "braycurtis")]
)
def test_approximate_graph_is_reranked_and_verified(metric, expected_metric, monkeypatch):
    """pynndescent takes a minute to compile, so its candidates are simulated."""
    data = np.unique(compute_activations(X), axis=0)
    rows = fit_preprocessor(data, metric, None).transform(data)
    exact = NeighborIndex(rows, 8, "brute").build_graph(8, 0).knn

    def find_candidates(values, name, keywords, n_candidates, seed):
        assert name == expected_metric
        if name == "bit_jaccard":
            return np.argsort(cdist(*[np.unpackbits(values, axis=1)] * 2, "jaccard"))[
                :, :n_candidates
            ]
        return np.argsort(cdist(*[values.toarray()] * 2, name))[:, :n_candidates]

    monkeypatch.setattr(metric_nndescent, "call_third_party_parallel", lambda call: call())
    monkeypatch.setattr(metric_nndescent, "_run_nndescent", find_candidates)
    graph = NeighborIndex(rows, 8, "nndescent").build_graph(8, 0)
    assert (graph.algorithm, graph.recall) == ("nndescent", 1.0)
    np.testing.assert_array_equal(graph.knn.squared_distances, exact.squared_distances)

    poor_candidates = np.tile(np.arange(12), (len(data), 1))
    monkeypatch.setattr(metric_nndescent, "_run_nndescent", lambda *_: poor_candidates)
    graph = NeighborIndex(rows, 8, "nndescent").build_graph(8, 0)
    assert graph.algorithm == "sparse"
    np.testing.assert_array_equal(graph.knn.indices, exact.indices)


@pytest.mark.parametrize("to_format", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("metric", "data"), [("braycurtis", compute_activations(X)), ("seuclidean", X)]
)
def test_partial_fit_keeps_the_metric(metric, data, to_format):
    fitted = fit_lle(to_format(data[:300]), "elastic", metric=metric)
    params = fitted.nbrs_.effective_metric_params_
    fitted.partial_fit(to_format(data[300:]))
    assert_search_matches(fitted.nbrs_, data, cdist(data, data, metric, **params))


def test_values_beyond_float32_are_searched_exactly():
    data = np.vstack([X, np.full(X.shape[1], 1e40)])
    rows = fit_preprocessor(data, "canberra", None).transform(data)
    graph = NeighborIndex(rows, 8, "nndescent").build_graph(8, 0)
    assert graph.algorithm != "nndescent"
    expected = np.argsort(cdist(X, X, "canberra"))[:, 1:9]
    np.testing.assert_array_equal(graph.knn.indices[:-1], expected)
