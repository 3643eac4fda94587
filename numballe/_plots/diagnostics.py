"""A plot of a fit's diagnostics."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from numballe._model.diagnostics import Diagnostics
from numballe._model.local_errors import compute_barycentric_residuals
from numballe._plots.colors import import_pyplot
from numballe._plots.points import (
    draw_points,
    draw_seam,
    get_seam_endpoints,
    has_isotropic_axes,
    select_components,
)
from numballe._runtime.arrays import Floats
from numballe._runtime.threads import acquire_global_lock

# The colour scale covers this many decades below the largest residual.
COLOR_RANGE_DECADES = 3


class DiagnosticsDisplay:
    """Three panels: the spectrum, each sample's residual or stress, and the repaired samples.

    If ``n_landmarks`` was set, the panels show the landmarks.

    Parameters
    ----------
    diagnostics : Diagnostics
    embedding : ndarray of shape (n_samples, n_components)
    row_residuals : ndarray of shape (n_samples,)
        Each sample's distance, in the embedding, from its barycentric reconstruction.
    stress : ndarray of shape (n_samples,), optional
        Plotted instead of the residuals.
    seam : ndarray of shape (n_pairs, 2, n_components), optional
        The coordinates of neighbours that a cut separates, plotted on the middle panel.

    Attributes
    ----------
    figure_ : the matplotlib figure
    axes_ : its three axes
    """

    def __init__(
        self,
        diagnostics: Diagnostics,
        embedding: Floats,
        row_residuals: Floats,
        stress: Floats | None = None,
        seam: Floats | None = None,
    ) -> None:
        self.diagnostics, self.embedding, self.row_residuals = diagnostics, embedding, row_residuals
        self.stress, self.seam = stress, seam

    @classmethod
    def from_estimator(cls, estimator: Any, **options: Any) -> Self:
        """Plot a fit's diagnostics. Under "rigid", that includes its ``stress_`` and ``seam_``.

        Parameters
        ----------
        estimator : LocallyLinearEmbedding
        **options
            Passed to :meth:`plot`.

        Returns
        -------
        DiagnosticsDisplay
        """
        check_is_fitted(estimator)
        if not hasattr(estimator, "diagnostics_"):
            raise ValueError(f"{type(estimator).__name__} has no diagnostics_ to plot.")
        model = estimator._model
        with acquire_global_lock(estimator.n_jobs):
            residuals = compute_barycentric_residuals(model)
        display = cls(
            estimator.diagnostics_,
            np.ldexp(model.row_coordinates, model.exponent),
            np.ldexp(residuals[model.row_reference_indices], model.exponent),
            getattr(estimator, "stress_", None),
            get_seam_endpoints(estimator),
        )
        return display.plot(**{"equal_aspect": has_isotropic_axes(estimator), **options})

    def plot(
        self, axes: Any = None, *, components: tuple[int, int] = (0, 1), equal_aspect: bool = False
    ) -> Self:
        """Draw the panels.

        Parameters
        ----------
        axes : sequence of three matplotlib Axes, optional
            Where to draw. By default a new figure is made.
        components : tuple of two int, default=(0, 1)
            The components of the embedding to show.
        equal_aspect : bool, default=False
            Give both axes one scale. :meth:`from_estimator` sets it for "rigid" and "elastic".

        Returns
        -------
        DiagnosticsDisplay
            This display.
        """
        points, _ = select_components(self.embedding, components, max_components=2)
        equal_aspect = equal_aspect and self.embedding.shape[1] > 1
        if axes is None:
            axes = import_pyplot().subplots(1, 3, figsize=(13, 4), layout="constrained")[1]
        self.axes_, self.figure_ = axes, axes[0].figure
        diagnostics = self.diagnostics

        n_components = len(diagnostics.eigenvalues)
        eigenvalues = np.append(diagnostics.eigenvalues, diagnostics.next_eigenvalue)
        eigenvalues = eigenvalues.clip(diagnostics.residuals.min() or 1e-300)
        axes[0].semilogy(range(n_components), eigenvalues[:-1], "o", label="kept")
        axes[0].semilogy(n_components, eigenvalues[-1], "o", mfc="none", label="first discarded")
        axes[0].set(title="Eigenvalues", xlabel="component")
        axes[0].xaxis.get_major_locator().set_params(integer=True)
        axes[0].legend()

        min_residual = self.row_residuals.max() * 10.0**-COLOR_RANGE_DECADES or 1e-300
        color_values = np.log10(self.row_residuals.clip(min_residual))
        title = "Residual of each sample (log10)"
        if self.stress is not None:
            color_values, title = self.stress, "Stress of each sample"
        draw_points(axes[1], points, color_values, None, equal_aspect)
        axes[1].set_title(title)
        if self.seam is not None and len(self.seam) and self.embedding.shape[1] > 1:
            draw_seam(axes[1], self.seam[..., list(components)])

        draw_points(axes[2], points, equal_aspect=equal_aspect)
        repaired = points[diagnostics.repaired_rows]
        axes[2].plot(*repaired.T, "x" if len(repaired) < 1000 else ",", color="tab:red")
        axes[2].set_title(f"Repaired samples: {len(repaired):,} of {len(points):,}")
        return self
