"""One surface as coordinates and as sparse features, and a comparison of two fits."""

import numpy as np
from scipy.spatial.distance import cdist
from support import (
    make_s_surface,
)

X, QUERIES = make_s_surface(500, seed=3)[0], make_s_surface(30, seed=1)[0]

# Sparse, non-negative features: compactly supported radial basis functions on the surface.
RBF_FEATURES, RBF_QUERIES = ((1 - cdist(rows, X[:150]) / 1.2).clip(0) for rows in (X, QUERIES))


def assert_fits_match(first, first_queries, second, second_queries):
    np.testing.assert_allclose(first.embedding_, second.embedding_, atol=1e-6)
    np.testing.assert_allclose(
        first.transform(first_queries), second.transform(second_queries), atol=1e-6
    )
