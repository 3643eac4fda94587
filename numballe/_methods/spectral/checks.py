"""The checks that are particular to the spectral methods, before and after the eigensolver."""

from dataclasses import replace

from scipy.linalg import subspace_angles

from numballe._config import DEFAULT_REG, FitConfig, Hyperparameters
from numballe._graph.analysis import GraphAnalysis, analyze_graph
from numballe._graph.geometry import MAX_AFFINE_RESIDUAL, Geometry
from numballe._graph.near_duplicates import find_near_duplicates
from numballe._methods.spectral.embedding import compute_spectral_embedding
from numballe._methods.spectral.local_model import LocalModel
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborIndex
from numballe._quality.assessment import check_connectedness, check_dirichlet_energy
from numballe._quality.report import QualityFlag, QualityReport
from numballe._rows.principal_coordinates import compute_exact_principal_coordinates
from numballe._runtime.arrays import Floats, sample_indices

# Ill-conditioning grows with n_samples, so what a subsample of this size shows, the whole has too.
PILOT_SIZE = 2000
MIN_PILOTED_SAMPLES = 3 * PILOT_SIZE
# The embedding of a plane is biased if it is this many radians from the plane's own coordinates.
MAX_PLANE_ANGLE = 0.04

type Findings = dict[QualityFlag, str]


def check_connectivity(
    model: LocalModel, analysis: GraphAnalysis, params: Hyperparameters
) -> Findings:
    """Find the degeneracies of the alignment matrix that follow from the graph alone."""
    connectivity, findings = analysis.connectivity, check_connectedness(analysis)
    if model.is_factored and connectivity.n_sinks > 1 and not params.add_laplacian:
        findings[QualityFlag.MULTIPLE_SINKS] = (
            f"the neighbour graph has {connectivity.n_sinks} sink components"
        )
    if params.normalize_diagonal:
        return findings
    if not model.constrains_center and (n_antihubs := connectivity.is_antihub.sum()):
        findings[QualityFlag.UNCONSTRAINED_SAMPLES] = (
            f"{n_antihubs} of {len(analysis.graph)} samples are no other sample's neighbour"
        )
    elif analysis.n_components < model.min_components:
        findings[QualityFlag.UNCONSTRAINED_SAMPLES] = (
            f"the local models give too few constraints at n_components={analysis.n_components}"
        )
    return findings


def predict_ill_conditioning(
    model: LocalModel, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig
) -> Findings:
    """Solve a pilot problem, because weights that fit noise make the full one take cubic time."""
    graph, k = analysis.graph, analysis.graph.n_neighbors
    may_overfit = model.is_factored and params.reg == DEFAULT_REG
    is_searched = graph.algorithm != PRECOMPUTED_NEIGHBORS
    if not (may_overfit and is_searched) or analysis.geometry.is_coarse_manifold:
        return {}
    rows = graph.rows.take(sample_indices(len(graph), PILOT_SIZE))
    pilot = analyze_graph(NeighborIndex(rows, k).build_graph(k, config.seed), config.n_components)
    if check_connectivity(model, pilot, params) or not pilot.geometry.is_high_dimensional:
        return {}
    pilot_config = replace(config, eigen_solver="auto", tol=1e-3)
    coordinates = compute_spectral_embedding(model, pilot.graph, params, pilot_config).coordinates
    if not (findings := check_dirichlet_energy(pilot.geometry, coordinates)):
        return {}
    finding = f"in a subsample of {PILOT_SIZE}, {findings[QualityFlag.HIGH_DIRICHLET_ENERGY]}"
    return {QualityFlag.PREDICTED_ILL_CONDITIONING: finding}


def check_regularization_bias(
    model: LocalModel, geometry: Geometry, params: Hyperparameters, coordinates: Floats
) -> Findings:
    """Test whether the default ``reg`` has bent a plane that the method would otherwise recover."""
    if not (model.uses_reg and model.recovers_affine_image and params.reg == DEFAULT_REG):
        return {}
    if geometry.has_excess_components or geometry.residual_ratio > MAX_AFFINE_RESIDUAL:
        return {}
    plane = compute_exact_principal_coordinates(geometry.graph.rows, geometry.n_components)
    angle = subspace_angles(coordinates - coordinates.mean(axis=0), plane).max()
    if angle <= MAX_PLANE_ANGLE:
        return {}
    return {QualityFlag.REGULARIZATION_BIAS: f"reg bends a plane by {angle:.2f} radians"}


def check_noise(model: LocalModel, geometry: Geometry, quality: QualityReport) -> Findings:
    """Flag noise that can bend an embedding unseen.

    A method that distorts every manifold is flagged only if the noise has caused false neighbours.
    """
    may_be_harmed = model.recovers_affine_image or quality.false_neighbor_fraction > 0
    if not may_be_harmed or geometry.noise_level <= model.harmless_noise_level:
        return {}
    return {QualityFlag.NOISE_DOMINATED: geometry.describe_noise()}


def check_contamination(analysis: GraphAnalysis, quality: QualityReport) -> Findings:
    """Flag near-duplicates, and outliers where they can do harm."""
    # Outliers can bend a manifold unseen. In high dimensions they can only localise a component.
    may_harm = QualityFlag.LOCALIZED in quality.flags or not analysis.geometry.is_high_dimensional
    n_outliers = analysis.is_outlier.sum() if may_harm else 0
    n_redundant = find_near_duplicates(analysis).sum()
    if not n_outliers + n_redundant:
        return {}
    return {QualityFlag.OUTLIERS: f"X has {n_outliers} outliers and {n_redundant} near-duplicates"}
