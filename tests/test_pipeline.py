"""Properties of a whole fit."""

import traceback
from pathlib import Path

import numpy as np
import pytest
import reference
from sklearn.datasets import load_digits
from support import (
    METHODS,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_roll,
    make_s_surface,
)

import numballe
from benchmarks.failure_modes import make_head_direction_cells
from numballe._solvers.lanczos import solve_by_lanczos

SURFACE = make_s_surface(1000)[0]
INVARIANCE_CASES = {
    "digits": (
        lambda: load_digits().data + make_anisotropic_gaussian(1797, 64) / 10,
        {"n_neighbors": 5},
    ),
    "noisy ring": (
        lambda: make_head_direction_cells(2000)[0] + make_anisotropic_gaussian(2000, 16) / 100,
        {"n_neighbors": 5},
    ),
    "landmarks as a repair": (lambda: make_roll(8000, noise=0.35)[0], {"method": "ltsa"}),
    "landmarks of a subsample": (lambda: make_roll(90_000, noise=0.2)[0], {"n_landmarks": 600}),
    "rigid": (lambda: make_roll(2000, noise=0.1)[0], {"method": "rigid"}),
    "near-duplicates": (
        lambda: (
            np.repeat(make_s_surface(500)[0], 4, axis=0) + make_anisotropic_gaussian(2000, 3) / 1e4
        ),
        {},
    ),
}


@pytest.mark.parametrize("name", INVARIANCE_CASES)
def test_embedding_is_invariant_to_order_scale_and_seed(name):
    make_samples, parameters = INVARIANCE_CASES[name]
    X = make_samples()
    order = np.random.default_rng(0).permutation(len(X))
    first = fit_without_warnings(X, **parameters)
    second = fit_without_warnings(3.7 * X[order], random_state=1, **parameters)
    assert first.diagnostics_.repairs == second.diagnostics_.repairs
    assert compute_subspace_angle(first.embedding_[order], second.embedding_) < 1e-3


def test_diagnostics_describe_fit_without_repairs():
    model = fit_lle(SURFACE, "ltsa")
    diagnostics = model.diagnostics_
    assert (diagnostics.n_duplicates, diagnostics.n_unlisted) == (0, 0)
    assert (diagnostics.n_closed_groups, diagnostics.n_pieces) == (1, 1)
    eigenvalues = reference.compute_bottom_eigenpairs(
        reference.build_alignment_matrix(SURFACE, 12, 2, "ltsa"), 3
    )[0]
    np.testing.assert_allclose(diagnostics.eigenvalues, eigenvalues[:2], atol=1e-13)
    assert eigenvalues[2] * 0.999 <= diagnostics.next_eigenvalue < 1.5 * eigenvalues[2]
    np.testing.assert_allclose(diagnostics.participation, 1 / (model.embedding_**4).sum(axis=0))
    assert {"neighbors", "local models", "eigensolver"} <= diagnostics.seconds.keys()
    assert "repairs:        none" in repr(diagnostics)
    assert "tree, direct" in repr(diagnostics)


@pytest.mark.parametrize("method", METHODS)
def test_eigensolver_runs_at_most_nine_package_frames_deep(method, monkeypatch):
    package_directory, stacks = Path(numballe.__file__).parent, []

    def record_stack(*arguments, **keywords):
        callers = [
            frame.name
            for frame in traceback.extract_stack()
            if Path(frame.filename).is_relative_to(package_directory)
        ]
        stacks.append([*callers, "solve_by_lanczos"])
        return solve_by_lanczos(*arguments, **keywords)

    monkeypatch.setattr("numballe._solvers.direct.solver.solve_by_lanczos", record_stack)
    fit_lle(SURFACE, method)
    (stack,) = stacks
    assert len(stack[stack.index("fit") :]) <= 9, stack
