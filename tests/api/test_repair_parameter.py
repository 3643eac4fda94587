"""The guarantees of ``repair=True`` and ``repair=False``."""

import numpy as np
import pytest
import reference
from sklearn.datasets import load_digits, make_blobs
from support import (
    METHODS,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_roll,
    make_s_surface,
)

from benchmarks.failure_modes import make_head_direction_cells, make_skewed_plane
from numballe import ConvergenceError, EmbeddingWarning, alignment_matrix
from numballe._methods.spectral.embedding import compute_spectral_embedding

REPAIRED_CASES = {
    "noise": (lambda: make_head_direction_cells(4000)[0], "standard", 5),
    "sink components": (lambda: make_roll(8000, seed=4)[0], "standard", 5),
    "counts": (lambda: make_head_direction_cells(4000, smoothing=0)[0], "standard", 5),
    "noise-dominated": (lambda: make_roll(20_000, noise=0.3)[0], "modified", 6),
    "planar": (lambda: make_skewed_plane(3000, 1)[0], "modified", 12),
    "digits": (lambda: load_digits().data, "hessian", 6),
    "automatic": (lambda: make_head_direction_cells(4000)[0], "standard", "auto"),
}


def get_effective_parameters(fitted):
    return {
        "n_neighbors": fitted.n_neighbors_,
        "reg": fitted.reg_,
        "n_landmarks": fitted.n_landmarks_,
    }


@pytest.mark.parametrize("name", REPAIRED_CASES)
def test_refit_with_effective_parameters_keeps_them(name):
    load_data, method, k = REPAIRED_CASES[name]
    X = load_data()
    first = fit_without_warnings(X, method, k)
    assert get_effective_parameters(first) != {"n_neighbors": k, "reg": 1e-3, "n_landmarks": None}
    second = fit_without_warnings(X, method, **get_effective_parameters(first))
    assert get_effective_parameters(second) == get_effective_parameters(first)
    assert second.score(X) > first.score(X) - 0.03


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "data", [make_roll(1000, noise=0.2, seed=42), make_roll(5000), make_s_surface(3000)]
)
def test_unflagged_fit_is_unrepaired_and_unscored(data, method):
    fitted = fit_lle(data[0], method, 10)
    np.testing.assert_array_equal(
        fitted.embedding_, fit_lle(data[0], method, 10, repair=False).embedding_
    )
    assert "scoring" not in fitted.diagnostics_.seconds


def test_repair_without_score_gain_is_discarded(monkeypatch):
    X = make_head_direction_cells(3000)[0]
    monkeypatch.setattr("numballe._quality.score.EmbeddingScorer.__call__", lambda *_: 0.2)
    with pytest.warns(EmbeddingWarning, match="Try"):
        fitted = fit_lle(X)
    assert len(fitted.diagnostics_.trials) > 1
    np.testing.assert_array_equal(
        fitted.embedding_, fit_without_warnings(X, repair=False).embedding_
    )


@pytest.mark.parametrize("method", METHODS)
def test_repair_false_keeps_duplicates(method):
    X = make_s_surface(300, seed=3)[0][np.r_[:300, :20]]
    M = alignment_matrix(X, n_neighbors=14, n_components=2, method=method).toarray()
    fitted = fit_without_warnings(X, method, 14, repair=False)
    assert (
        compute_subspace_angle(fitted.embedding_, reference.compute_bottom_eigenpairs(M, 2)[1])
        < 1e-4
    )
    assert (fitted.diagnostics_.n_duplicates, fitted.diagnostics_.repairs) == (20, {})


@pytest.mark.parametrize(
    ("X", "method", "k", "reason"),
    [
        *[(make_blobs(900, 5, centers=6, random_state=0)[0], m, 12, "connected") for m in METHODS],
        (make_roll(8000)[0], "standard", 4, "connected components|sink components"),
        (make_anisotropic_gaussian(600, 60), "ltsa", 12, "no other sample's neighbour"),
    ],
)
def test_repair_false_warns_of_undetermined_embedding(X, method, k, reason):
    with pytest.warns(EmbeddingWarning, match=f"not determined, because.*({reason})"):
        fitted = fit_lle(X, method, k, repair=False)
    M = alignment_matrix(X, n_neighbors=k, n_components=2, method=method)
    assert np.abs(M @ fitted.embedding_[:, 0]).max() < 1e-10
    assert get_effective_parameters(fitted) == {"n_neighbors": k, "reg": 1e-3, "n_landmarks": None}


def test_repair_false_warns_of_excess_null_vectors():
    X = make_s_surface(100, seed=1)[0]
    with pytest.warns(EmbeddingWarning, match="more null vectors"):
        fit_lle(X, "modified", 3, repair=False)


@pytest.mark.parametrize("error", [ConvergenceError, MemoryError, ValueError])
def test_failed_repair_is_skipped_but_unexpected_error_propagates(error, monkeypatch):
    def embed_or_fail_on_repair(model, graph, params, *arguments):
        if params.reg != 1e-3 or params.add_laplacian:
            raise error("failed")
        return compute_spectral_embedding(model, graph, params, *arguments)

    X = make_head_direction_cells(2000)[0]
    monkeypatch.setattr(
        "numballe._methods.spectral.trials.compute_spectral_embedding", embed_or_fail_on_repair
    )
    if error is ValueError:
        with pytest.raises(ValueError, match="failed"):
            fit_without_warnings(X)
    else:
        assert compute_subspace_angle(
            fit_without_warnings(X).embedding_, fit_without_warnings(X, repair=False).embedding_
        ) == pytest.approx(0)


@pytest.mark.parametrize("d", [4, 10])
@pytest.mark.parametrize("method", ["standard", "modified"])
def test_many_components_of_digits_need_no_repair(method, d):
    fitted = fit_without_warnings(load_digits().data, method, 15, n_components=d)
    assert fitted.diagnostics_.repairs == {}
