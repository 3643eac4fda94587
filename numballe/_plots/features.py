"""A plot of the features to which each component is most sensitive."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from numballe._input.out_of_core import get_row_count, take_rows
from numballe._input.types import MatrixLike
from numballe._input.validation import validate_input
from numballe._plots.colors import convert_to_text, import_pyplot
from numballe._plots.points import draw_points, has_isotropic_axes, select_components
from numballe._runtime.arrays import sample_indices

# X is subsampled, so that the Jacobian stays small.
MAX_SAMPLES, MAX_JACOBIAN_VALUES = 5000, 2**25


class FeatureDisplay:
    """For two components, the features with the largest partial derivatives, and plots of those.

    Features are ranked by their mean absolute derivative. In a scatter plot, red means that the
    component increases with the feature, and blue that it decreases.

    Parameters
    ----------
    embedding : array-like of shape (n_samples, n_components)
    jacobian : array-like of shape (n_samples, n_components, n_features)
    feature_names : array-like of shape (n_features,), optional

    Attributes
    ----------
    figure_ : the matplotlib figure
    axes_ : ndarray of matplotlib Axes, one row per component: the ranking, then the scatter plots
    """

    def __init__(
        self, embedding: ArrayLike, jacobian: ArrayLike, feature_names: ArrayLike | None = None
    ) -> None:
        self.embedding, self.jacobian = np.asarray(embedding), np.asarray(jacobian)
        if self.jacobian.ndim != 3 or self.jacobian.shape[:2] != self.embedding.shape:
            raise ValueError(
                f"jacobian must have the embedding's shape, {self.embedding.shape}, followed by "
                f"n_features, not {self.jacobian.shape}."
            )
        n_features = self.jacobian.shape[2]
        names = [f"x{n}" for n in range(n_features)] if feature_names is None else feature_names
        self.feature_names = convert_to_text(names)
        if self.feature_names.shape != (n_features,):
            raise ValueError(
                f"feature_names must hold one name for each of {n_features} features, not shape "
                f"{self.feature_names.shape}."
            )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        *,
        feature_names: ArrayLike | None = None,
        **options: Any,
    ) -> Self:
        """Draw a fitted estimator's ``jacobian`` at up to 5,000 samples of X.

        Parameters
        ----------
        estimator : LocallyLinearEmbedding or LinearLocalEmbedding
        X : array-like or sparse matrix of shape (n_samples, n_features)
        feature_names : array-like of shape (n_features,), optional
            By default, the names of the columns that were fitted.
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        FeatureDisplay
        """
        check_is_fitted(estimator)
        values_per_sample = estimator._n_features_out * estimator.n_features_in_
        max_samples = min(MAX_JACOBIAN_VALUES // values_per_sample, MAX_SAMPLES)
        X = validate_input(estimator, X, reset=False)
        rows = take_rows(X, sample_indices(get_row_count(X), max(max_samples, 1)))
        if feature_names is None:
            feature_names = getattr(estimator, "feature_names_in_", None)
        with warnings.catch_warnings():  # The column names were checked above, and are gone now.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            display = cls(estimator.transform(rows), estimator.jacobian(rows), feature_names)
        return display.plot(**{"equal_aspect": has_isotropic_axes(estimator), **options})

    def plot(
        self,
        figure: Any = None,
        *,
        components: tuple[int, int] = (0, 1),
        n_ranked: int = 8,
        n_maps: int = 3,
        equal_aspect: bool = False,
    ) -> Self:
        """Draw the panels.

        Parameters
        ----------
        figure : matplotlib Figure or SubFigure, optional
            Where to draw. By default a new figure is made.
        components : tuple of two int, default=(0, 1)
            The components of the embedding to explain.
        n_ranked, n_maps : int, default=8 and 3
            How many features per component get a bar, and how many a scatter plot.
        equal_aspect : bool, default=False
            Give both axes one scale. :meth:`from_estimator` sets it for "rigid" and "elastic".

        Returns
        -------
        FeatureDisplay
            This display.
        """
        check_scalar(n_ranked, "n_ranked", (int, np.integer), min_val=1)
        check_scalar(n_maps, "n_maps", (int, np.integer), min_val=1)
        plt = import_pyplot()
        points, _ = select_components(self.embedding, components, max_components=2)
        plotted_components = components if self.embedding.shape[1] > 1 else (0,)
        n_columns = 1 + min(n_maps, len(self.feature_names))
        figure_size = 2.6 * n_columns + 1.5, 2.4 * len(plotted_components)
        self.figure_ = (
            plt.figure(figsize=figure_size, layout="constrained") if figure is None else figure
        )
        self.axes_ = self.figure_.subplots(len(plotted_components), n_columns, squeeze=False)
        for component, (bar_ax, *scatter_axes) in zip(plotted_components, self.axes_, strict=True):
            derivatives = self.jacobian[:, component]
            importances = np.abs(derivatives).mean(axis=0)
            order = np.argsort(-importances, kind="stable")
            ranked = order[:n_ranked][::-1]
            bar_ax.barh(range(len(ranked)), importances[ranked], color="grey")
            bar_ax.set_yticks(range(len(ranked)), self.feature_names[ranked], parse_math=False)
            bar_ax.set_title(f"component {component}: mean |derivative|", fontsize="medium")
            color_limit = (
                np.quantile(np.abs(derivatives[:, order[: len(scatter_axes)]]), 0.98) or 1.0
            )
            mappable = plt.cm.ScalarMappable(plt.Normalize(-color_limit, color_limit), "coolwarm")
            for ax, feature in zip(scatter_axes, order, strict=False):
                colors = mappable.to_rgba(derivatives[:, feature])
                draw_points(
                    ax, points, equal_aspect=equal_aspect and len(plotted_components) > 1, c=colors
                )
                ax.set_title(self.feature_names[feature], fontsize="medium", parse_math=False)
            self.figure_.colorbar(
                mappable, ax=scatter_axes, label=f"derivative of component {component}"
            )
        return self
