"""The trials and the intrinsic dimension in ``diagnostics_``."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import (
    fit_lle,
    fit_without_warnings,
    make_roll,
    make_s_surface,
    rotate_into_dimension,
)

from benchmarks.failure_modes import make_head_direction_cells


def test_trials_form_dataframe_and_are_logged(capsys):
    fitted = fit_without_warnings(make_head_direction_cells(3000)[0], verbose=True)
    table = pd.DataFrame(fitted.diagnostics_.trials)
    assert {"n_neighbors", "reg", "n_landmarks", "cure", "score", "seconds"} <= set(table)
    (kept,) = table[table.kept].itertuples()
    assert (kept.cure, kept.reg) == ("reg raised", fitted.reg_)
    assert kept.score > table.score[0] + 0.05
    assert f"repair 'reg raised': score {kept.score:.3f}" in capsys.readouterr().err


def test_unrepaired_fit_is_scored_on_first_access():
    X = make_roll(1500)[0]
    fitted = fit_lle(X, "ltsa")
    for model in (pickle.loads(pickle.dumps(fitted)), fitted):
        (trial,) = model.diagnostics_.trials
        assert trial["score"] == pytest.approx(fitted.score(X), abs=1e-9)


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_intrinsic_dimension_matches_hypercube(dimension):
    X = rotate_into_dimension((np.random.default_rng(0).random((4000, dimension)), None), 20)[0]
    actual = fit_without_warnings(X, n_components=1, repair=False).diagnostics_.intrinsic_dimension
    assert actual == pytest.approx(dimension, rel=0.15)


@pytest.mark.parametrize(
    ("X", "parameters"),
    [
        (make_roll(3000)[0][np.r_[:3000, :200]], {"repair": False}),
        (make_s_surface(3000)[0], {"n_landmarks": 400}),
        (np.indices((40, 40)).reshape(2, -1).T, {"n_neighbors": 4}),
    ],
)
def test_intrinsic_dimension_tolerates_duplicates_landmarks_and_grids(X, parameters):
    diagnostics = fit_without_warnings(X, **parameters).diagnostics_
    assert diagnostics.intrinsic_dimension == pytest.approx(2, abs=1)
