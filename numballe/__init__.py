"""Locally Linear Embedding on Numba kernels: a fast drop-in for scikit-learn's."""

import copyreg as _copyreg

from numballe._api.estimator import LocallyLinearEmbedding
from numballe._api.functions import (
    alignment_matrix,
    barycenter_kneighbors_graph,
    locally_linear_embedding,
)
from numballe._api.linear import LinearLocalEmbedding
from numballe._api.precompile import precompile
from numballe._api.scoring import embedding_score
from numballe._model.diagnostics import Diagnostics, EmbeddingWarning
from numballe._plots.diagnostics import DiagnosticsDisplay
from numballe._plots.embedding import EmbeddingDisplay
from numballe._plots.features import FeatureDisplay
from numballe._solvers.eigenproblem import ConvergenceError

__version__ = "0.3.0.dev0"

__all__ = [
    "ConvergenceError",
    "Diagnostics",
    "DiagnosticsDisplay",
    "EmbeddingDisplay",
    "EmbeddingWarning",
    "FeatureDisplay",
    "LinearLocalEmbedding",
    "LocallyLinearEmbedding",
    "alignment_matrix",
    "barycenter_kneighbors_graph",
    "embedding_score",
    "locally_linear_embedding",
    "precompile",
]


def _blank(name: str) -> object:
    """Create an uninitialised estimator. Saved pickles refer to this name, so it must stay."""
    return object.__new__(globals()[name])


for _class in (LinearLocalEmbedding, LocallyLinearEmbedding):
    _copyreg.pickle(_class, lambda model: (_blank, (type(model).__name__,), model.__getstate__()))
