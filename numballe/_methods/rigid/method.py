"""The fit of ``method="rigid"``: the best isometric embedding over several initialisations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from numballe._config import FitConfig, Hyperparameters, get_neighbor_grid
from numballe._graph.analysis import GraphAnalysis
from numballe._graph.exclusion import Exclusion, exclude_contamination
from numballe._graph.geometry import Geometry
from numballe._graph.partition import ComponentPartition, partition_graph
from numballe._methods.extension import restore_excluded_samples
from numballe._methods.normalization import rotate_to_principal_axes
from numballe._methods.result import EmbeddingResult
from numballe._methods.rigid.alignment import TARGET_RESIDUAL, align_patches
from numballe._methods.rigid.patch_width import widen_patches
from numballe._methods.rigid.projection import find_unfolded_projection
from numballe._methods.rigid.stress import IsometricEmbedding
from numballe._methods.spectral.embedding import compute_spectral_embedding
from numballe._methods.spectral.ltsa import LTSA
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._patches.interpolation import ReferencePoints, compute_one_sided_weights
from numballe._quality.assessment import assess_embedding, check_connectedness
from numballe._quality.equivalence import is_congruent
from numballe._quality.report import QualityReport
from numballe._quality.score import build_scorer
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.errors import ConvergenceError
from numballe._runtime.progress import logger, time_stage

# Scores within the first tolerance do not rank embeddings; within the second, they are equal.
SCORE_TIE_TOLERANCE, SCORE_ROUNDING_TOLERANCE = 0.025, 0.01
# With more components than dimensions, the extra tangent directions are set by curvature or noise,
# and alignment leaves a relative stress of 0.002 to 0.005.
MAX_PROJECTION_STRESS = 0.005
# Fewer components are for viewing the shape of a curve or surface, and are cheap to align.
MIN_PADDED_COMPONENTS = 5


@time_stage("scoring")
def _select_candidate(rows: Rows, candidates: list[IsometricEmbedding]) -> IsometricEmbedding:
    """Select by the score, since a fold adds little stress; the stress breaks the score's ties."""
    if len(candidates) == 1:
        return candidates[0]
    compute_score = build_scorer(rows)
    scores = np.array([compute_score(candidate.coordinates) for candidate in candidates])
    stresses = np.array([candidate.raw_stress for candidate in candidates])
    scores[stresses > 2 * stresses[scores > scores.max() - SCORE_TIE_TOLERANCE].min()] = -np.inf
    return candidates[np.argmax(scores > scores.max() - SCORE_ROUNDING_TOLERANCE)]


@time_stage("rigid alignment")
def _embed_by_projection(geometry: Geometry, params: Hyperparameters) -> EmbeddingResult | None:
    """Return the principal coordinates if they are as isometric as an alignment would be."""
    if not (geometry.is_affine or geometry.has_excess_components):
        return None
    if (projection := find_unfolded_projection(geometry.graph, geometry.n_components)) is None:
        return None
    embedding = IsometricEmbedding.from_coordinates(geometry.graph.knn, projection)
    if embedding.raw_stress > MAX_PROJECTION_STRESS**2 * embedding.total_squared_length:
        return None
    return EmbeddingResult.from_component(
        embedding.coordinates,
        params,
        "principal",
        loss=embedding.raw_stress,
        squared_length=embedding.total_squared_length,
    )


@time_stage("rigid alignment")
def _embed_graph(
    graph: NeighborGraph, params: Hyperparameters, config: FitConfig
) -> EmbeddingResult:
    d = config.n_components
    widened_graph = widen_patches(graph, d, config.seed) if config.repair else graph
    ltsa_results: list[EmbeddingResult] = []
    projections: list[IsometricEmbedding] = []

    def generate_initial_embeddings() -> Iterator[Floats]:
        if (projection := find_unfolded_projection(graph, d)) is not None:
            projections.append(IsometricEmbedding.from_coordinates(graph.knn, projection))
            yield projection
            return
        # With its diagonal normalised, LTSA has a solution on every graph.
        ltsa_params = replace(params, normalize_diagonal=True)
        try:
            ltsa_results.append(
                compute_spectral_embedding(LTSA, widened_graph, ltsa_params, config)
            )
        except ConvergenceError as error:
            logger.info("LTSA gave no initial embedding: %s", error)
        else:
            yield ltsa_results[0].coordinates
        # The other initial embeddings fold a closed band, and this one keeps it open.
        projection = graph.rows.compute_principal_coordinates(d)
        # It is also a candidate itself, because alignment only degrades it if no patch is flat.
        projections.append(IsometricEmbedding.from_coordinates(graph.knn, projection))
        yield projection

    alignments = align_patches(widened_graph, d, generate_initial_embeddings(), config.repair)
    candidates = [
        IsometricEmbedding.from_coordinates(graph.knn, coordinates, is_cut)
        for coordinates, is_cut in alignments
    ]
    best = _select_candidate(graph.rows, candidates + projections)
    return EmbeddingResult.from_component(
        best.coordinates,
        params,
        ltsa_results[0].solver_name if ltsa_results else "synchronisation",
        eigensolution=ltsa_results[0].eigensolution if ltsa_results else None,
        loss=best.raw_stress,
        squared_length=best.total_squared_length,
        is_cut=best.n_cut_edges > 0,
    )


def _embed_in_intrinsic_dimension(
    geometry: Geometry, params: Hyperparameters, config: FitConfig
) -> EmbeddingResult | None:
    """Return a flat manifold's chart, padded with zeros, if ``n_components`` is far too many.

    Aligning (d, d) frames takes 20 times as long at d = 10 as at d = 2, and the directions that
    the patches do not span only bend the chart.
    """
    d = config.n_components
    if d < MIN_PADDED_COMPONENTS or not (config.repair and geometry.has_excess_components):
        return None
    dimension = round(geometry.local_dimension)
    if d <= 2 * dimension:  # A closed manifold may need this many (Whitney's embedding theorem).
        return None
    chart = _embed_graph(geometry.graph, params, replace(config, n_components=dimension))
    if chart.is_cut or chart.loss > TARGET_RESIDUAL**2 * chart.squared_length:
        return None
    if assess_embedding(replace(geometry, n_components=dimension), chart.coordinates).flags:
        return None
    coordinates = np.pad(chart.coordinates, [(0, 0), (0, d - dimension)])
    return replace(chart, coordinates=coordinates, eigensolution=None)


class RigidMethod:
    name = "rigid"
    has_isotropic_axes = True
    has_warm_start = False
    needs_patch_distances = True
    # Above this level, noise biases the embedding by more than subsampling to landmarks does.
    max_noise_level = 5.0

    def get_min_neighbors(self, n_components: int) -> int:
        return LTSA.get_min_neighbors(n_components)

    def resolve_n_neighbors(self, config: FitConfig) -> int:
        if isinstance(config.n_neighbors, str):
            d = config.n_components
            return get_neighbor_grid(self.get_min_neighbors(d), d)[1]
        return config.n_neighbors

    def partition(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig
    ) -> ComponentPartition:
        return partition_graph(analysis, params, config)

    def embed(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig, is_minor: bool
    ) -> EmbeddingResult:
        exclusions: list[Exclusion] = []
        if config.repair:
            analysis, exclusions = exclude_contamination(analysis, config.min_samples)
        result = _embed_by_projection(analysis.geometry, params)
        result = result or _embed_in_intrinsic_dimension(analysis.geometry, params, config)
        result = result or _embed_graph(analysis.graph, params, config)
        quality = QualityReport()
        if not is_minor:
            quality = assess_embedding(analysis.geometry, result.coordinates)
        result = replace(result, quality=quality.add_findings(check_connectedness(analysis)))
        return restore_excluded_samples(self, result, exclusions)

    def is_equivalent(self, coordinates: Floats, reference: Floats) -> bool:
        return is_congruent(coordinates, reference)

    def normalize_embedding(
        self, embedding: Floats, references: Floats, input_exponent: int
    ) -> int:
        rotate_to_principal_axes(embedding, references)
        return -input_exponent

    def compute_interpolation_weights(
        self, references: ReferencePoints, queries: Rows
    ) -> tuple[Ints, Floats]:
        return compute_one_sided_weights(references, queries)

    def select_jacobian_neighbors(self, references: ReferencePoints, queries: Rows) -> Ints:
        return compute_one_sided_weights(references, queries)[0]


RIGID = RigidMethod()
