"""DiagnosticsDisplay."""

import numpy as np
import pytest
import reference
from support import fit_lle, make_s_surface

from numballe import DiagnosticsDisplay

X, TRUTH = make_s_surface(500)


@pytest.fixture(scope="module")
def fitted():
    return fit_lle(X, "ltsa")


def test_display_shows_residuals_and_repaired_samples(fitted):
    expected = np.linalg.norm(
        fitted.embedding_ - reference.build_weight_matrix(X, 12) @ fitted.embedding_, axis=1
    )
    np.testing.assert_allclose(
        DiagnosticsDisplay.from_estimator(fitted).row_residuals, expected, atol=1e-12
    )
    display = DiagnosticsDisplay.from_estimator(fit_lle(np.vstack([X, X[:3]]), "ltsa"))
    assert display.axes_[2].get_title() == "Repaired samples: 3 of 503"
