"""A scatter plot of an embedding."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from numballe._input.types import MatrixLike
from numballe._plots.colors import import_pyplot
from numballe._plots.points import (
    compute_extents,
    draw_points,
    draw_seam,
    get_seam_endpoints,
    has_isotropic_axes,
    select_components,
    select_spaced_points,
)
from numballe._runtime.arrays import Floats, sample_indices

THUMBNAIL_CANDIDATES = 5000
# A thumbnail's longer side, and the minimum distance between two, as fractions of the axes.
THUMBNAIL_SIZE, THUMBNAIL_SPACING = 0.07, 0.09
# A new figure is widened by the width of its legend beyond this.
LEGEND_INCHES = 1.0


def _expand_landmark_colors(estimator: Any, embedding: Floats, color: ArrayLike | None) -> Any:
    """Given one value per landmark, give each sample that of its nearest embedded landmark."""
    model: Any = getattr(estimator, "_model", None)
    if color is None or model is None or model.inverse_indices is not None:
        return color
    values = np.asarray(color)
    # With as many landmarks as samples, only object identity shows that stress_ is per landmark.
    is_per_sample = len(model.coordinates) == len(embedding) and (
        color is not getattr(estimator, "stress_", None)
    )
    if is_per_sample or values.shape != (len(model.coordinates),):
        return color
    return values[KDTree(model.coordinates).query(np.ldexp(embedding, -model.exponent))[1]]


class EmbeddingDisplay:
    """Two or three components of an embedding.

    Above 30,000 samples the points are binned into pixels or, in three dimensions, subsampled.

    Parameters
    ----------
    embedding : ndarray of shape (n_samples, n_components)
    color : array-like of shape (n_samples,), optional
        Labels, and up to 20 distinct integers, get a legend; other values a colour bar. Beyond 20
        labels, each is annotated in the legend and on its points; the 100 most frequent are named.
    images : array-like of shape (n_samples, height, width[, channels]), optional
        As many as fit without overlap are drawn as thumbnails, in two dimensions only.
    seam : array-like of shape (n_pairs, 2, n_components), optional
        The coordinates of neighbours that a cut separates, such as ``embedding_[seam_]``. All are
        marked in red, and a few are joined by lines. It needs two components or more.

    Attributes
    ----------
    figure_, ax_ : the matplotlib figure and axes
    points_ : the artist that holds the points
    thumbnails_, seam_ : list of artists
    """

    def __init__(
        self,
        embedding: ArrayLike,
        *,
        color: ArrayLike | None = None,
        images: ArrayLike | None = None,
        seam: ArrayLike | None = None,
    ) -> None:
        self.embedding, self.color, self.images = np.asarray(embedding), color, images
        self.seam = None if seam is None else np.asarray(seam)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike | None = None,
        *,
        color: ArrayLike | None = None,
        images: ArrayLike | None = None,
        **options: Any,
    ) -> Self:
        """Draw a fitted estimator's embedding, with its seam if it has one.

        Parameters
        ----------
        estimator : LocallyLinearEmbedding or LinearLocalEmbedding
        X : array-like of shape (n_samples, n_features), optional
            Samples to transform and plot instead of the training samples.
        color : array-like of shape (n_samples,) or (n_landmarks_,), optional
            Labels or values. ``estimator.stress_`` shows the local error under "rigid". If
            ``n_landmarks`` was set, there may be one value per landmark, as in ``stress_``; each
            sample then takes that of its nearest landmark in the embedding.
        images : array-like of shape (n_samples, height, width[, channels]), optional
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        EmbeddingDisplay
        """
        check_is_fitted(estimator)
        embedding = np.asarray(estimator.embedding_ if X is None else estimator.transform(X))
        color = _expand_landmark_colors(estimator, embedding, color)
        display = cls(embedding, color=color, images=images, seam=get_seam_endpoints(estimator))
        return display.plot(**{"equal_aspect": has_isotropic_axes(estimator), **options})

    def plot(
        self,
        ax: Any = None,
        *,
        components: tuple[int, ...] = (0, 1),
        cmap: Any = None,
        equal_aspect: bool = False,
        **style: Any,
    ) -> Self:
        """Plot the embedding.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default a new figure is made.
        components : tuple of two or three int, default=(0, 1)
            The components of the embedding to show.
        cmap : str or Colormap, optional
        equal_aspect : bool, default=False
            Give all axes one scale. :meth:`from_estimator` sets it for "rigid" and "elastic".
        **style
            Passed to ``scatter``.

        Returns
        -------
        EmbeddingDisplay
            This display.
        """
        points, names = select_components(self.embedding, components, max_components=3)
        projection = "3d" if len(names) == 3 else None
        if projection and self.images is not None:
            raise ValueError(f"images needs two components only, but components={components}.")
        if projection and ax is not None and ax.name != projection:
            raise ValueError(
                f"components={components} needs an ax with projection='3d', not {ax.name!r}."
            )
        equal_aspect = equal_aspect and self.embedding.shape[1] > 1
        images = None if self.images is None else np.asarray(self.images)
        if images is not None and (images.ndim not in (3, 4) or len(images) != len(points)):
            raise ValueError(
                f"images must have shape ({len(points)}, height, width), not {images.shape}."
            )
        self.figure_ = import_pyplot().figure(layout="constrained") if ax is None else ax.figure
        self.ax_ = self.figure_.add_subplot(projection=projection) if ax is None else ax
        self.points_ = draw_points(self.ax_, points, self.color, cmap, equal_aspect, **style)
        self.seam_ = []
        if self.seam is not None and len(self.seam) and self.embedding.shape[1] > 1:
            self.seam_ = draw_seam(self.ax_, self.seam[..., list(components)])
        self.ax_.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=False)))
        if ax is None and (legend := self.ax_.get_legend()):
            legend_width = legend.get_window_extent().width / self.figure_.dpi
            extra_width = max(legend_width - LEGEND_INCHES, 0)
            self.figure_.set_figwidth(self.figure_.get_figwidth() + extra_width)
        extents = compute_extents(points, equal_aspect)
        self.thumbnails_ = [] if images is None else self._draw_thumbnails(points, extents, images)
        return self

    def _draw_thumbnails(self, points: Floats, extents: Floats, images: Any) -> list[Any]:
        candidates = sample_indices(len(points), THUMBNAIL_CANDIDATES)
        box = self.ax_.get_window_extent()
        side_in_points = min(box.width, box.height) * 72 / self.figure_.dpi
        zoom = THUMBNAIL_SIZE * side_in_points / max(images.shape[1:3])
        selected = select_spaced_points(points[candidates] / extents, THUMBNAIL_SPACING)
        return [
            self.ax_.add_artist(
                AnnotationBbox(OffsetImage(images[row], zoom=zoom, cmap="gray"), points[row], pad=0)
            )
            for row in candidates[selected]
        ]
