"""The distance from the manifold that ``score_samples`` reports."""

import numpy as np
import pytest
from support import (
    fit_lle,
    make_s_surface,
)


@pytest.mark.parametrize("parameters", [{}, {"n_landmarks": 900}])
def test_score_samples_is_negated_distance_from_plane(parameters):
    plane = np.random.default_rng(0).random((4000, 2)) * [30, 10]
    fitted = fit_lle(np.c_[plane, np.zeros(4000)], "ltsa", **parameters)
    actual = fitted.score_samples([[15, 5, 0], [15, 5, 0.3], [3, 3, -40], [130, 5, 0]])
    np.testing.assert_allclose(actual[:3], [0, -0.3, -40], atol=1e-7)
    assert actual[3] == pytest.approx(-100, rel=0.1)


def test_score_samples_detects_training_outlier():
    X = np.vstack([make_s_surface(1000)[0], [[0, 1, 4]]])
    fitted = fit_lle(X, "ltsa")
    scores = fitted.score_samples(X)
    assert scores[-1] < -1.5 < -0.3 < scores[:-1].min()
    assert fitted.score_samples([[0, 1, 3.5]])[0] < -1
