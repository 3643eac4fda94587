"""Time each feature and interface against scikit-learn, and alone at ten times n_samples.

Arguments select the scenarios whose names contain them.
"""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.datasets import make_blobs
from sklearn.neighbors import kneighbors_graph

import numballe
from benchmarks import data
from benchmarks.cases import METHODS
from benchmarks.measure import measure_min_time


def make_surface(n_samples):
    return data.make_s_surface(n_samples, noise=0.002, seed=5)[0]


def create_box_generator(dimension, n_features):
    return lambda n_samples: data.rotate_into_dimension(
        data.make_curved_box(n_samples, dimension, seed=5), n_features, 0.001
    )[0]


def make_contaminated_surface(n_samples):
    X = make_surface(n_samples)
    rng = np.random.default_rng(5)
    near_duplicates = np.repeat(X[:5], 30, axis=0) + 1e-6 * rng.normal(size=(150, 3))
    duplicates = X[: n_samples // 10]
    outliers = rng.normal(0, 30, (8, 3))
    second_component = X[: n_samples // 4] + 20
    return np.vstack([X, duplicates, near_duplicates, outliers, second_component])


def _create_estimator(library, numballe_parameters, parameters):
    extra_parameters = numballe_parameters if library is numballe else {}
    return library.LocallyLinearEmbedding(**{"n_neighbors": 12, **parameters, **extra_parameters})


def create_fit_scenario(generate_data, numballe_parameters=None, **parameters):
    """Return a scenario that times ``fit``. Only numballe gets ``numballe_parameters``."""

    def prepare_call(library, n_samples):
        X = generate_data(n_samples)
        estimator = _create_estimator(library, numballe_parameters or {}, parameters)
        return lambda: estimator.fit(X)

    return prepare_call


def create_model_scenario(action, generate_data=make_surface, **parameters):
    """Return a scenario that times ``action(model, X_new)`` on a fitted model."""

    def prepare_call(library, n_samples):
        X = generate_data(2 * n_samples)
        model = _create_estimator(library, {}, parameters).fit(X[:n_samples])
        return lambda: action(model, X[n_samples:])

    return prepare_call


def prepare_function_call(library, n_samples):
    X = make_surface(n_samples)
    return lambda: library.locally_linear_embedding(X, n_neighbors=12, n_components=2)


def prepare_precomputed_neighbors(library, n_samples):
    X = make_surface(n_samples)
    graph = kneighbors_graph(X, 12, mode="distance")
    return lambda: library.LocallyLinearEmbedding().fit(X, neighbors=graph)


def prepare_linear_fit(library, n_samples):
    X = create_box_generator(3, 100)(n_samples)
    return lambda: library.LinearLocalEmbedding(n_neighbors=12).fit(X)


def make_distance_matrix(n_samples):
    return cdist(make_surface(n_samples), make_surface(n_samples))


def make_documents(n_samples):
    return data.make_documents(n_samples, 20_000)[0]


def make_many_components(n_samples):
    return make_blobs(
        n_samples, 4, centers=n_samples // 40, center_box=(-200, 200), random_state=5
    )[0]


def make_distant_surfaces(n_samples):
    return create_box_generator(2, 50)(n_samples) + 500 * (np.arange(n_samples) % 2)[:, None]


def make_clusters(n_samples):
    return make_blobs(n_samples, 20, centers=8, random_state=5)[0]


# Name: n_samples, a function that prepares the timed call, and whether scikit-learn supports it.
SCENARIOS = {
    **{
        f"tiny {method}": (200, create_fit_scenario(make_surface, method=method), True)
        for method in METHODS
    },
    **{
        f"surface {method}": (3000, create_fit_scenario(make_surface, method=method), True)
        for method in METHODS
    },
    "function": (3000, prepare_function_call, True),
    "k=5": (3000, create_fit_scenario(make_surface, n_neighbors=5), True),
    "k=300 standard": (
        1000,
        create_fit_scenario(create_box_generator(2, 30), n_neighbors=300),
        True,
    ),
    "k=300 ltsa": (
        400,
        create_fit_scenario(create_box_generator(2, 30), n_neighbors=300, method="ltsa"),
        True,
    ),
    "k=100 D=500 modified": (
        400,
        create_fit_scenario(create_box_generator(5, 500), n_neighbors=100, method="modified"),
        True,
    ),
    "curve d=1": (
        3000,
        create_fit_scenario(lambda n_samples: data.make_helix(n_samples, 5)[0], n_components=1),
        True,
    ),
    "d=50 standard": (
        2000,
        create_fit_scenario(create_box_generator(30, 100), n_neighbors=60, n_components=50),
        True,
    ),
    "d=50 ltsa": (
        500,
        create_fit_scenario(
            create_box_generator(30, 100), n_neighbors=60, n_components=50, method="ltsa"
        ),
        True,
    ),
    "d=5 hessian": (
        1000,
        create_fit_scenario(
            create_box_generator(5, 20), n_neighbors=30, n_components=5, method="hessian"
        ),
        True,
    ),
    "excess components ltsa": (
        3000,
        create_fit_scenario(
            create_box_generator(2, 30), n_neighbors=20, n_components=8, method="ltsa"
        ),
        True,
    ),
    "D=4000": (1500, create_fit_scenario(create_box_generator(4, 4000)), True),
    "intrinsic 6": (3000, create_fit_scenario(create_box_generator(6, 40), n_neighbors=15), True),
    "intrinsic 12 k=12": (2000, create_fit_scenario(create_box_generator(12, 13)), True),
    "intrinsic 30": (2000, create_fit_scenario(create_box_generator(30, 200)), True),
    "intrinsic 30 modified": (
        2000,
        create_fit_scenario(create_box_generator(30, 200), method="modified"),
        True,
    ),
    "clusters": (3000, create_fit_scenario(make_clusters), True),
    "distant surfaces": (3000, create_fit_scenario(make_distant_surfaces), True),
    "many components": (4000, create_fit_scenario(make_many_components), True),
    "nonuniform": (
        3000,
        create_fit_scenario(lambda n_samples: data.make_nonuniform_roll(n_samples, seed=5)[0]),
        True,
    ),
    "contaminated": (3000, create_fit_scenario(make_contaminated_surface), True),
    "contaminated ltsa": (
        3000,
        create_fit_scenario(make_contaminated_surface, method="ltsa"),
        False,
    ),
    "float32": (
        3000,
        create_fit_scenario(lambda n_samples: make_surface(n_samples).astype(np.float32)),
        True,
    ),
    "dataframe": (
        3000,
        create_fit_scenario(lambda n_samples: pd.DataFrame(make_surface(n_samples))),
        True,
    ),
    "dense solver": (300, create_fit_scenario(make_surface, eigen_solver="dense"), True),
    "brute": (3000, create_fit_scenario(make_surface, neighbors_algorithm="brute"), True),
    "ball_tree": (
        2000,
        create_fit_scenario(create_box_generator(10, 100), neighbors_algorithm="ball_tree"),
        True,
    ),
    "lobpcg": (
        3000,
        create_fit_scenario(make_surface, eigen_solver="lobpcg", method="ltsa"),
        False,
    ),
    "cosine": (3000, create_fit_scenario(create_box_generator(3, 100), {"metric": "cosine"}), True),
    "correlation": (
        3000,
        create_fit_scenario(create_box_generator(3, 100), {"metric": "correlation"}),
        True,
    ),
    "precomputed": (1000, create_fit_scenario(make_distance_matrix, metric="precomputed"), False),
    "sparse text": (2000, create_fit_scenario(make_documents, metric="cosine"), False),
    "sparse surface": (
        3000,
        create_fit_scenario(lambda n_samples: sp.csr_array(make_surface(n_samples))),
        False,
    ),
    "precomputed neighbours": (3000, prepare_precomputed_neighbors, False),
    "landmarks": (100_000, create_fit_scenario(make_surface, n_landmarks=1000), False),
    "auto neighbours": (3000, create_fit_scenario(make_surface, n_neighbors="auto"), False),
    "auto scale": (
        30_000,
        create_fit_scenario(make_surface, n_neighbors="auto", n_landmarks="auto"),
        False,
    ),
    "linear": (3000, prepare_linear_fit, False),
    "transform": (
        100_000,
        create_model_scenario(lambda model, X: model.transform(X), method="ltsa"),
        False,
    ),
    "transform wide": (
        3000,
        create_model_scenario(lambda model, X: model.transform(X), create_box_generator(20, 300)),
        True,
    ),
    "transform one": (3000, create_model_scenario(lambda model, X: model.transform(X[:1])), True),
    "transform one wide": (
        3000,
        create_model_scenario(
            lambda model, X: model.transform(X[:1]), create_box_generator(20, 300)
        ),
        True,
    ),
    "kneighbors": (3000, create_model_scenario(lambda model, X: model.nbrs_.kneighbors(X)), True),
    "inverse_transform": (
        3000,
        create_model_scenario(lambda model, X: model.inverse_transform(model.embedding_)),
        False,
    ),
    "score": (3000, create_model_scenario(lambda model, X: model.score(X)), False),
    "pickle": (
        3000,
        create_model_scenario(lambda model, X: pickle.loads(pickle.dumps(model))),
        True,
    ),
}


def measure_scenario(prepare_call, library, n_samples):
    return measure_min_time(prepare_call(library, n_samples), may_compile=library is numballe)


def main(patterns):
    print(f"{'':24}{'samples':>8}{'seconds':>10}{'× sklearn':>11}{'at 10× size':>13}{'growth':>8}")
    for name, (n_samples, prepare_call, has_sklearn_equivalent) in SCENARIOS.items():
        if patterns and not any(pattern in name for pattern in patterns):
            continue
        seconds = measure_scenario(prepare_call, numballe, n_samples)
        tenfold_seconds = measure_scenario(prepare_call, numballe, 10 * n_samples)
        ratio = ""
        if has_sklearn_equivalent:
            try:
                ratio = f"{measure_scenario(prepare_call, manifold, n_samples) / seconds:.1f}"
            except ValueError:
                ratio = "raises"
        print(
            f"{name:24}{n_samples:8}{seconds:10.5f}{ratio:>11}"
            f"{tenfold_seconds:13.5f}{tenfold_seconds / seconds:8.1f}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
