"""Continuity of the out-of-sample extension."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from support import fit_without_warnings

X = scale(load_breast_cancer().data)


@pytest.mark.parametrize("reg", [1e-3, 1e-2, 1e-1])
@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed"])
def test_transform_is_continuous_at_training_samples(reg, kind):
    converters = {"dense": np.asarray, "sparse": sp.csr_array, "precomputed": lambda A: cdist(A, X)}
    metric = "precomputed" if kind == "precomputed" else "euclidean"
    fitted = fit_without_warnings(
        converters[kind](X), "modified", reg=reg, metric=metric, repair=False
    )
    displacements = fitted.transform(converters[kind](X + 1e-6)) - fitted.embedding_
    assert np.abs(displacements / fitted.embedding_.std(axis=0)).max() < 0.01


def test_transform_is_continuous_between_neighbors():
    fitted = fit_without_warnings(X, "modified", reg=0.1, repair=False)
    errors = np.linalg.norm(fitted.transform(X + 1e-3) - fitted.embedding_, axis=1)
    row, fractions = errors.argmax(), np.linspace(0, 1, 201)[:, None]
    nearest = fitted.nbrs_.kneighbors(X[[row]], 2)[1][0, 1]
    path = fitted.transform((1 - fractions) * X[row] + fractions * X[nearest])
    steps = np.linalg.norm(np.diff(path, axis=0), axis=1)
    assert max(steps[0], steps[-1]) < 0.03 * steps.sum()
