"""FeatureDisplay."""

import numpy as np
import pandas as pd
import pytest
from support import fit_lle, make_roll

from numballe import FeatureDisplay

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")

X = make_roll(2000)[0]


@pytest.fixture(scope="module")
def fitted():
    return fit_lle(X, "ltsa")


def test_feature_names_are_ranked_and_not_parsed_as_math():
    points = np.random.default_rng(0).random((500, 3)) * [1, 1e-3, 4]
    frame = pd.DataFrame(points, columns=[r"$\short$", "_idle", r"$\long$"])
    model = fit_lle(frame, "rigid")
    display = FeatureDisplay.from_estimator(model, frame, n_maps=1)
    display.figure_.canvas.draw()  # as mathtext, these names would raise
    assert [ax.get_title() for ax in display.axes_[:, 1]] == [r"$\long$", r"$\short$"]
    bars = display.axes_[0, 0]
    assert bars.get_yticklabels()[-1].get_text() == r"$\long$"
    assert bars.patches[-1].get_width() == pytest.approx(1, abs=0.02)


def test_scatter_colors_follow_derivatives(fitted):
    display = FeatureDisplay.from_estimator(fitted, X)
    ax = display.axes_[0, 1]
    gradients = fitted.jacobian(X)[:, 0, int(ax.get_title()[1:])]
    red, _, blue, _ = ax.collections[0].get_facecolors().T
    np.testing.assert_allclose(ax.collections[0].get_offsets(), fitted.embedding_)
    assert np.corrcoef(red - blue, gradients)[0, 1] > 0.95


def test_display_subsamples_and_validates_input(fitted):
    assert len(FeatureDisplay.from_estimator(fitted, make_roll(6000)[0]).jacobian) == 5000
    assert FeatureDisplay(X[:, :1], X[:, None]).plot().axes_.shape == (1, 4)
    names = np.array(["a", "b", "c"], np.dtypes.StringDType())
    assert FeatureDisplay(X[:, :1], X[:, None], names).feature_names.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="one name for each of 3"):
        FeatureDisplay.from_estimator(fitted, X, feature_names=["a"])
    with pytest.raises(ValueError, match="embedding's shape"):
        FeatureDisplay(X, X)
