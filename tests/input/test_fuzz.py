"""Any finite matrix gives a finite embedding or, only if none exists, a specific error.

CI also runs this with bounds checks. Set NUMBALLE_FUZZ_EXAMPLES for a longer run.
"""

import os
import re

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize
from support import METHODS, fit_without_warnings


def get_min_neighbors(method, d):
    minimums = {"modified": d + 1, "hessian": d * (d + 3) // 2 + 1, "ltsa": d + 2, "rigid": d + 2}
    return minimums.get(method, 1 if method == "standard" else 2)


def count_distinct_samples(X, metric):
    """Count the samples that differ beyond rounding and, under an angular metric, are non-zero."""
    X = X / np.abs(X).max(axis=1 if metric else None, keepdims=True).clip(1e-300)
    if metric:
        X = X - X.mean(axis=1, keepdims=True) * (metric == "correlation")
        X = normalize(X[np.abs(X).max(axis=1) > 1e-5]) if np.abs(X).max() > 1e-5 else X[:0]
    return len(np.unique(X.round(5) + 0.0, axis=0))


def list_allowed_errors(X, method, n_neighbors, n_components, metric=None, **_):
    """Return the error patterns that this input justifies; none for ordinary input."""
    min_neighbors, magnitudes = get_min_neighbors(method, n_components), np.abs(X[X != 0])
    rules = {
        "Use n_components": n_components > X.shape[1],
        "Use n_neighbors": n_neighbors != "auto" and not min_neighbors <= n_neighbors < len(X),
        r"needs at least \d+ (distinct )?samples": (
            count_distinct_samples(X, metric) <= max(min_neighbors, n_components)
        ),
        "cannot square": magnitudes.size and magnitudes.min() < 1e-110 * magnitudes.max(),
        "exceed float64's maximum": method in ("rigid", "auto")
        and magnitudes.max(initial=0) > 1e300,
    }
    return [message for message, applies in rules.items() if applies]


@st.composite
def draw_structured_matrix(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    n_samples, n_features = (
        draw(st.sampled_from([4, 9, 30, 120, 400])),
        draw(st.sampled_from([1, 2, 3, 8, 25])),
    )
    X = draw(
        st.sampled_from(
            [
                rng.integers(2, size=(n_samples, n_features)),
                rng.integers(6, size=(n_samples, n_features)),
                np.outer(np.arange(n_samples), rng.normal(size=n_features)),
                np.c_[
                    np.arange(n_samples) // 10,
                    np.arange(n_samples) % 10,
                    np.ones((n_samples, n_features)),
                ],
                rng.normal(size=(n_samples, n_features))
                * 10.0 ** rng.integers(-150, 150, size=n_features),
                rng.normal(size=(n_samples, n_features))
                * 10.0 ** rng.integers(-150, 150, size=(n_samples, 1)),
                rng.normal(size=(n_samples, n_features)) * 1e-9
                + rng.integers(n_samples // 4, size=(n_samples, 1)),
                rng.standard_cauchy(size=(n_samples, n_features)),
                np.outer(1.5 ** np.arange(n_samples), np.ones(n_features)),
                np.eye(n_samples),
            ]
        )
    )
    return X * draw(st.sampled_from([1, 1, 1e-150, 1e150])) + draw(st.sampled_from([0, 0, 1e8]))


ARBITRARY_MATRICES = arrays(
    np.float64,
    st.tuples(st.integers(1, 40), st.integers(1, 5)),
    elements=st.floats(allow_nan=False, allow_infinity=False),
    fill=st.nothing(),
)
PARAMETER_VARIANTS = st.sampled_from(
    [
        {},
        {},
        {},
        {"metric": "cosine"},
        {"metric": "correlation"},
        {"neighbors_algorithm": "brute"},
        {"eigen_solver": "lobpcg"},
        {"n_landmarks": 25},
        {"n_neighbors": "auto"},
        {"reg": 1e-300},
        {"sparse": True},
        {"repair": False},
        {"n_landmarks": "auto"},
        {"metric": "precomputed"},
    ]
)


@pytest.mark.parametrize("method", [*METHODS, "rigid", "elastic", "auto"])
@settings(max_examples=int(os.environ.get("NUMBALLE_FUZZ_EXAMPLES", "100")))
@given(
    st.one_of(draw_structured_matrix(), draw_structured_matrix(), ARBITRARY_MATRICES),
    st.integers(1, 14),
    st.integers(1, 3),
    PARAMETER_VARIANTS,
)
# scikit-learn's finiteness check overflows in its sum.
@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy._core.fromnumeric")
def test_fit_gives_finite_embedding_or_justified_error(method, X, k, d, variant):
    parameters = {"n_neighbors": k, "n_components": d, **variant}
    allowed_errors, queries = list_allowed_errors(X, method, **parameters), X[::-1] * 0.7
    if variant == {"metric": "precomputed"}:
        X = X / np.abs(X).max().clip(1e-300)
        allowed_errors = list_allowed_errors(cdist(X, X), method, k, d) + list_allowed_errors(
            X, method, k, 1
        )
        X, queries = cdist(X, X), cdist(X[::-1] * 0.7, X)
    X = sp.csr_array(X) if parameters.pop("sparse", False) else X
    try:
        fitted = fit_without_warnings(X, method, **parameters)
    except ValueError as error:
        if not any(re.search(message, str(error)) for message in allowed_errors):
            raise
        return
    for embedding in (
        fitted.embedding_,
        fitted.transform(sp.csr_array(queries) if sp.issparse(X) else queries),
    ):
        assert embedding.shape == (X.shape[0], d)
        assert np.isfinite(embedding).all()
    assert np.isfinite([fitted.reconstruction_error_, fitted.score(X)]).all()
