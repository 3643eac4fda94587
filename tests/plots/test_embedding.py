"""EmbeddingDisplay."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import fit_lle, make_s_surface

from numballe import EmbeddingDisplay

X, TRUTH = make_s_surface(500)


@pytest.fixture(scope="module")
def fitted():
    return fit_lle(X, "ltsa")


def test_display_plots_training_embedding_or_queries(fitted):
    display = EmbeddingDisplay.from_estimator(fitted, color=TRUTH[:, 0])
    np.testing.assert_array_equal(display.points_.get_offsets(), fitted.embedding_)
    assert len(display.figure_.axes) == 2  # the colour bar
    ax = plt.subplots()[1]
    display = EmbeddingDisplay.from_estimator(fitted, X[:9] + 0.1, ax=ax, components=(1, 0))
    assert display.ax_ is ax
    np.testing.assert_array_equal(
        display.points_.get_offsets(), fitted.transform(X[:9] + 0.1)[:, ::-1]
    )


@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType()])
def test_labels_are_not_parsed_as_math(fitted, dtype):
    names = [r"$\nonsense{$", "_hidden", "plain"]
    display = EmbeddingDisplay.from_estimator(fitted, color=np.resize(names, 500).astype(dtype))
    display.figure_.canvas.draw()
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == names


@pytest.mark.parametrize("n_landmarks", [200, len(X)])
@pytest.mark.parametrize("queries", [None, X[:50]])
def test_samples_take_stress_of_nearest_landmark(n_landmarks, queries):
    model = fit_lle(X, "rigid", n_landmarks=n_landmarks)
    display = EmbeddingDisplay.from_estimator(model, queries, color=model.stress_)
    Z = model.embedding_[: None if queries is None else len(queries)]
    nearest = cdist(Z, model.transform(model.landmarks_)).argmin(axis=1)
    np.testing.assert_allclose(display.points_.get_offsets(), Z)
    np.testing.assert_array_equal(display.color, model.stress_[nearest])
    per_sample = EmbeddingDisplay.from_estimator(model, color=TRUTH[:, 0])
    np.testing.assert_array_equal(per_sample.color, TRUTH[:, 0])
    with pytest.raises(ValueError, match="each of 500 samples"):
        EmbeddingDisplay.from_estimator(model, color=model.stress_[1:])


def test_thumbnails_do_not_overlap(fitted):
    display = EmbeddingDisplay.from_estimator(
        fitted, images=np.random.default_rng(0).random((500, 8, 8))
    )
    display.figure_.canvas.draw()
    boxes = [artist.get_window_extent() for artist in display.thumbnails_]
    assert len(boxes) > 20
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_large_embedding_is_rasterized():
    Z = np.random.default_rng(0).random((200_000, 2))
    image = EmbeddingDisplay(Z, color=Z[:, 0]).plot(cmap="gray").points_.get_array()
    assert image[:, :10, 0].mean() < 0.1 < 0.9 < image[:, -10:, 0].mean()


def test_single_component_is_plotted_against_index():
    display = EmbeddingDisplay(TRUTH[:, :1]).plot()
    np.testing.assert_array_equal(display.points_.get_offsets()[:, 1], np.arange(500))


@pytest.mark.parametrize("options", [{"color": [1, 2]}, {"images": X}, {"components": (0, 2)}])
def test_invalid_option_is_named_in_error(fitted, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        EmbeddingDisplay.from_estimator(fitted, **options)


def test_style_overrides_color():
    display = EmbeddingDisplay(np.random.default_rng(0).random((20, 2))).plot(c="red")
    np.testing.assert_array_equal(display.points_.get_facecolor(), [[1, 0, 0, 1]])


def test_three_components_use_3d_projection():
    display = EmbeddingDisplay(X, color=TRUTH[:, 0]).plot(components=(2, 0, 1))
    assert (display.ax_.name, display.ax_.get_zlabel()) == ("3d", "component 1")
    np.testing.assert_array_equal(display.points_.get_offsets(), X[:, [2, 0]])
    with pytest.raises(ValueError, match="projection='3d'"):
        display.plot(plt.subplots()[1], components=(0, 1, 2))
    with pytest.raises(ValueError, match="two components only"):
        EmbeddingDisplay(X, images=np.ones((500, 2, 2))).plot(components=(0, 1, 2))
    subsampled = EmbeddingDisplay(np.tile(X, (100, 1))).plot(components=(0, 1, 2))
    assert len(subsampled.points_.get_offsets()) == 30_000


@pytest.mark.parametrize("components", [(0, 1), (0, 1, 2)])
def test_many_labels_are_listed_and_annotated(components):
    codes = np.arange(770) % 77
    names = np.array([f"a rather long name {code:02}" for code in range(77)])
    Z = np.c_[codes // 9, codes % 9, codes % 2]
    display = EmbeddingDisplay(Z, color=names[codes]).plot(components=components)
    display.figure_.canvas.draw()
    legend = display.ax_.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [
        f"{code + 1}  {name}" for code, name in enumerate(names)
    ]
    assert display.figure_.bbox.count_contains(legend.get_window_extent().corners()) == 4
    assert len({handle.get_color().tobytes() for handle in legend.legend_handles}) == 77
    assert len(display.ax_.texts) > 40
    for text in display.ax_.texts:
        assert text.get_position() == divmod(int(text.get_text()) - 1, 9)


def test_rarest_labels_have_one_legend_entry():
    labels = np.r_[np.arange(150), np.arange(50, 150)].astype(str)
    display = EmbeddingDisplay(X[:250], color=labels).plot()
    *names, last_entry = (text.get_text() for text in display.ax_.get_legend().get_texts())
    assert (sorted(map(int, names)), last_entry) == (list(range(50, 150)), "50 rarer labels")
