"""A common driver for the search backends, and data that is hard for them."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime.threads import acquire_global_lock


def make_rng():
    return np.random.default_rng(0)


def make_near_duplicate_clusters():
    """Return two nested clusters below float32 resolution, among rows whose neighbours they are."""
    rng = make_rng()
    scales = np.repeat([1, 1e-5, 1e-10], 700)[:, None]
    X = scales * rng.normal(size=(2100, 40)) + 1e-4 * (scales < 1e-6)
    return rng.permutation(np.vstack([X, 9 + rng.normal(size=(2200, 40))]))


def run_search(X, queries, k, backend):
    """Return the neighbour indices of the rows of X, and those of the queries."""
    metric = "precomputed" if backend == "precomputed" else "euclidean"
    if backend == "precomputed":
        X, queries = cdist(X, X), cdist(queries, X)
    elif backend.endswith("sparse"):
        padding = [(0, 0), (0, 500 if backend == "sparse" else 0)]
        X, queries = sp.csr_array(np.pad(X, padding)), sp.csr_array(np.pad(queries, padding))
    preprocessor = Preprocessor.from_data(X, metric)
    with acquire_global_lock(None):
        search_index = NeighborIndex(preprocessor.transform(X, training=True), k, backend)
        graph = search_index.build_graph(k, seed=0)
        return graph.knn.indices, search_index.query(preprocessor.transform(queries), k).indices
