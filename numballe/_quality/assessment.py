"""Checks of an embedding for the failure modes of LLE."""

import numpy as np

from numballe._graph.analysis import GraphAnalysis
from numballe._graph.geometry import SUBSAMPLE_SIZE, Geometry
from numballe._graph.localization import compute_participation_ratios, is_localized
from numballe._quality.report import QualityFlag, QualityReport
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.progress import time_stage

# A good embedding of high-dimensional data has at most this multiple of the Dirichlet energy of
# its principal components. In many dimensions that is high too, so there is an absolute limit.
MAX_ENERGY_RATIO, MAX_ENERGY = 1.25, 0.5
# A neighbour in the embedding is false if this fraction of the samples is nearer in X.
FALSE_NEIGHBOR_RANK = 0.05
# Unrolled manifolds have up to 3% of false neighbours, and folded ones 10 to 50%.
MAX_FALSE_NEIGHBOR_FRACTION = 0.07
# The earlier components leave under this fraction of a dependent component's variance.
MIN_INDEPENDENT_VARIANCE = 0.1
# The noise that breaks ties, in mean differences between neighbours and in standard deviations.
JITTER, MAX_RELATIVE_JITTER = 0.1, 0.005


def _compute_dirichlet_energy(coordinates: Floats, neighbors: Ints) -> float:
    """Return the largest ratio of a column's mean squared edge difference to its variance."""
    neighbors = neighbors[:, :: max(neighbors.shape[1] // 3, 1)]
    return max(
        float(np.mean((column[neighbors] - column[:, None]) ** 2) / (column.var() or 1.0))
        for column in np.ascontiguousarray(coordinates.T)
    )


def check_dirichlet_energy(geometry: Geometry, coordinates: Floats) -> dict[QualityFlag, str]:
    graph, neighbors = geometry.graph, geometry.graph.knn.indices
    energy = _compute_dirichlet_energy(coordinates, neighbors)
    # Any embedding has an energy of the order of k / n, and a manifold's short axis has more.
    if energy < 8 * graph.n_neighbors / len(graph) or geometry.is_coarse_manifold:
        return {}
    pca_energy = _compute_dirichlet_energy(geometry.principal_coordinates, neighbors)
    if energy <= min(MAX_ENERGY_RATIO * pca_energy, MAX_ENERGY):
        return {}
    return {
        QualityFlag.HIGH_DIRICHLET_ENERGY: "the mean squared difference between neighbours is "
        f"{energy:.2g} of a component's variance, against {pca_energy:.2g} under PCA"
    }


def _compute_quadratic_residual(column: Floats, earlier_columns: Floats) -> float:
    """Return the variance that a quadratic regression on the earlier columns leaves."""
    terms = np.vstack([np.ones(len(column)), earlier_columns])
    first, second = np.triu_indices(len(terms))
    if len(first) > len(column) / 10:  # So many terms would overfit.
        return np.inf
    design = terms[first] * terms[second]
    coefficients = np.linalg.lstsq(design @ design.T, design @ column)[0]
    return float(np.var(column - coefficients @ design))


def _measure_overlap(geometry: Geometry, coordinates: Floats) -> tuple[float, dict[int, float]]:
    """Return the fraction of false neighbours, and the R² of each dependent component."""
    graph, d = geometry.graph, geometry.n_components
    # Beyond three components, a subsample is too sparse for this unless the data is a manifold.
    if geometry.has_excess_components or (d > 3 and not geometry.is_manifold):
        return 0.0, {}
    subsample, probes, distances = geometry.probe_distances
    probe_range = np.arange(len(probes))
    # Each column is scaled by its differences between neighbours, so that a long strip stays long.
    differences = np.abs(coordinates[graph.knn.indices[subsample]] - coordinates[subsample, None])
    columns = (coordinates[subsample] / differences.mean(axis=(0, 1)).clip(1e-150)).T
    # On a grid, samples tie in one column, and rounding would pair those that agree in the next.
    jitter = np.minimum(JITTER, MAX_RELATIVE_JITTER * columns.std(axis=1, keepdims=True))
    jittered = columns + jitter * np.random.default_rng(0).normal(size=columns.shape)
    embedded_distances = np.zeros((len(probes), len(subsample)))
    embedded_distances[probe_range, probes] = np.inf
    dependent_axes = {}
    for axis, column in enumerate(columns):
        # Samples that agree in the earlier columns agree in a dependent one. Beyond two columns a
        # subsample has no such pairs, but the dependent column is then a low harmonic.
        if axis > 2:
            residual = _compute_quadratic_residual(column, columns[:axis])
        else:
            nearest = embedded_distances.argmin(axis=1)
            residual = np.mean((column[probes] - column[nearest]) ** 2) / 2
        if axis and residual < MIN_INDEPENDENT_VARIANCE * column[probes].var():
            dependent_axes[axis] = 1 - residual / column[probes].var()
        embedded_distances += np.subtract.outer(jittered[axis, probes], jittered[axis]) ** 2
    to_nearest = distances[probe_range, embedded_distances.argmin(axis=1), None]
    ranks = np.count_nonzero(distances < to_nearest, axis=1)
    max_rank = FALSE_NEIGHBOR_RANK * max(len(subsample), 2 * SUBSAMPLE_SIZE)
    # If the embedding keeps the nearest neighbours, as for a noisy curve, no direction is missing.
    has_missing_direction = geometry.is_manifold or np.mean(ranks > 2) > 1 / 3
    return float(np.mean(ranks > max_rank)), dependent_axes if has_missing_direction else {}


@time_stage("checks")
def assess_embedding(geometry: Geometry, coordinates: Floats) -> QualityReport:
    false_fraction, dependent_axes = _measure_overlap(geometry, coordinates)
    findings = check_dirichlet_energy(geometry, coordinates)
    if is_localized(coordinates):
        ratios = compute_participation_ratios(coordinates)
        findings[QualityFlag.LOCALIZED] = (
            f"component {ratios.argmin()} is localised, with a participation ratio of "
            f"{ratios.min():.0f} in {len(coordinates)} samples"
        )
    if dependent_axes:
        axis = min(dependent_axes)
        findings[QualityFlag.FALSE_NEIGHBORS] = (
            f"component {axis} is a function of the earlier components "
            f"(R²={dependent_axes[axis]:.2f}), so a direction of the data is missing"
        )
    # Every embedding of high-dimensional data has false neighbours.
    elif false_fraction > MAX_FALSE_NEIGHBOR_FRACTION and geometry.is_low_dimensional:
        findings[QualityFlag.FALSE_NEIGHBORS] = describe_false_neighbors(false_fraction)
    return QualityReport(findings, false_fraction, tuple(dependent_axes), geometry)


def describe_false_neighbors(fraction: float) -> str:
    return f"{fraction:.0%} of the samples have a nearest neighbour in it that is distant in X"


def check_connectedness(analysis: GraphAnalysis) -> dict[QualityFlag, str]:
    if (n_connected := analysis.connectivity.n_connected) == 1:
        return {}
    return {QualityFlag.DISCONNECTED: f"the neighbour graph has {n_connected} connected components"}
