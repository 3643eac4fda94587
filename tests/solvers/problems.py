"""The data sets of the solver tests, and the construction of their eigenproblems."""

from support import make_anisotropic_gaussian, make_roll, make_solid

from numballe._config import DEFAULT_REG, FitConfig, Hyperparameters
from numballe._methods.spectral import embedding
from numballe._methods.spectral.method import SPECTRAL_METHODS
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.preprocessor import Preprocessor

# name: (X, n_neighbors, n_components)
DATASETS = {
    "surface": (make_roll(1500)[0], 12, 2),
    "solid": (make_solid(1500)[0], 15, 3),
    "high_dimensional": (make_anisotropic_gaussian(1200, 60), 12, 2),
}


def build_eigenproblem(X, n_neighbors, n_components, method, normalize_diagonal=False):
    """Return the eigenproblem that a fit of ``X`` without repairs would solve."""
    rows = Preprocessor.from_data(X, "euclidean").transform(X)
    neighbor_graph = NeighborIndex(rows, n_neighbors).build_graph(n_neighbors, 0)
    params = Hyperparameters(n_neighbors, DEFAULT_REG, normalize_diagonal=normalize_diagonal)
    config = FitConfig(n_components=n_components, repair=False)
    return embedding.build_eigenproblem(
        SPECTRAL_METHODS[method].model, neighbor_graph, params, config
    )
