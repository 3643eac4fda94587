"""The fit of ``method="elastic"``, which has a solution on any graph and needs no fallback."""

from dataclasses import replace

import numpy as np

from numballe._config import DEFAULT_N_NEIGHBORS, FitConfig, Hyperparameters, Repair
from numballe._graph.analysis import GraphAnalysis, resize_neighborhoods
from numballe._graph.exclusion import Exclusion, exclude_samples
from numballe._graph.near_duplicates import find_redundant_samples
from numballe._graph.partition import ComponentPartition
from numballe._methods.elastic.interpolation import (
    MAX_REFERENCE_POINTS,
    compute_interpolation_weights,
)
from numballe._methods.elastic.layout import compute_layout
from numballe._methods.elastic.warm_start import resume_layout
from numballe._methods.normalization import rotate_to_principal_axes
from numballe._methods.result import EmbeddingResult
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS
from numballe._patches.interpolation import (
    ReferencePoints,
    compute_embedded_distances_to_first,
    find_coincident_queries,
)
from numballe._quality.equivalence import is_continuous_image
from numballe._rows.base import Rows
from numballe._runtime.arrays import Bools, Floats, Ints, sample_indices

ELASTIC_N_NEIGHBORS = 12
# A smaller fraction of near-duplicates does not justify the cost of a second search index.
MIN_REDUNDANT_FRACTION = 0.01
N_PROBES = 256
# The embedding is not smooth within one patch, so the Jacobian uses this many times the neighbours.
JACOBIAN_NEIGHBOR_FACTOR = 2
# The cost is cubic in their number, and the factor does not raise it beyond this.
MAX_JACOBIAN_NEIGHBORS = 60
# A neighbour that is embedded this many times as far away as the median is in another cluster.
MAX_DISTANCE_RATIO = 3


def _find_near_duplicates(analysis: GraphAnalysis) -> Bools:
    """Find the samples to exclude so that each near-duplicate cluster keeps one.

    A tight cluster of m samples counts as one if it is m times smaller than its neighbourhood among
    the clusters, and there are at least m of those. Otherwise its own structure is worth a layout.
    """
    graph, is_redundant = analysis.graph, find_redundant_samples(analysis)
    redundant, kept = np.flatnonzero(is_redundant), np.flatnonzero(~is_redundant)
    if len(redundant) < MIN_REDUNDANT_FRACTION * len(graph) or len(kept) <= 2 * graph.n_neighbors:
        return np.zeros_like(is_redundant)
    search_index = graph.search_index.select_rows(kept, graph.n_neighbors)
    nearest = search_index.query(graph.rows.take(redundant), 1)
    centers = nearest.indices[:, 0]
    cluster_sizes = np.bincount(centers)[centers] + 1
    probes = sample_indices(len(centers), N_PROBES)
    patches = search_index.query_indexed_rows(centers[probes], graph.n_neighbors)
    squared_ratios = nearest.squared_distances[probes, 0] / patches.squared_distances[:, -1]
    are_negligible = np.median(cluster_sizes[probes] ** 2 * squared_ratios) < 1
    is_redundant[redundant] = are_negligible & (cluster_sizes <= len(kept))
    return is_redundant


class ElasticMethod:
    name = "elastic"
    has_isotropic_axes = True
    has_warm_start = True
    needs_patch_distances = False
    max_noise_level = np.inf

    def get_min_neighbors(self, n_components: int) -> int:
        return 2  # With one neighbour each, the samples form pairs and short chains.

    def resolve_n_neighbors(self, config: FitConfig) -> int:
        k = config.n_neighbors
        return ELASTIC_N_NEIGHBORS if isinstance(k, str) or k == DEFAULT_N_NEIGHBORS else k

    def partition(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig
    ) -> ComponentPartition:
        """Keep the graph whole, but for near-duplicates, which would be each other's neighbours."""
        if analysis.graph.algorithm == PRECOMPUTED_NEIGHBORS:
            return ComponentPartition.from_whole_graph(analysis, params)
        analysis = resize_neighborhoods(analysis, self.resolve_n_neighbors(config), config.seed)
        params = replace(params, n_neighbors=analysis.graph.n_neighbors)
        exclusions: list[Exclusion] = []
        if config.repair:
            is_redundant = _find_near_duplicates(analysis)
            analysis, exclusions = exclude_samples(analysis, is_redundant, Repair.NEAR_DUPLICATES)
        return replace(ComponentPartition.from_whole_graph(analysis, params), exclusions=exclusions)

    def embed(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig, is_minor: bool
    ) -> EmbeddingResult:
        if config.init is None:
            coordinates = compute_layout(analysis.graph, config.n_components)
        else:
            coordinates = resume_layout(analysis.graph, config.init)
        neighbors = analysis.graph.knn.indices
        squared_lengths = sum(
            np.square(column[neighbors] - column[:, None]) for column in coordinates.T.copy()
        )
        loss = float(np.log1p(squared_lengths).mean())
        return EmbeddingResult.from_component(coordinates, params, "layout", loss=loss)

    def is_equivalent(self, coordinates: Floats, reference: Floats) -> bool:
        return is_continuous_image(coordinates, reference)

    def normalize_embedding(
        self, embedding: Floats, references: Floats, input_exponent: int
    ) -> int:
        rotate_to_principal_axes(embedding, references)
        return 0

    def compute_interpolation_weights(
        self, references: ReferencePoints, queries: Rows
    ) -> tuple[Ints, Floats]:
        search_index = references.search_index
        knn = search_index.query(queries, min(references.n_neighbors, MAX_REFERENCE_POINTS))
        weights = compute_interpolation_weights(
            search_index.rows, queries, knn, references.coordinates
        )
        weights[find_coincident_queries(knn)] = np.arange(knn.n_neighbors) == 0
        return knn.indices, weights

    def select_jacobian_neighbors(self, references: ReferencePoints, queries: Rows) -> Ints:
        k = references.n_neighbors
        n_neighbors = max(min(JACOBIAN_NEIGHBOR_FACTOR * k, MAX_JACOBIAN_NEIGHBORS), k)
        neighbors = references.search_index.query(queries, n_neighbors).indices
        distances = compute_embedded_distances_to_first(references.coordinates, neighbors)
        is_distant = distances > MAX_DISTANCE_RATIO * np.median(distances, axis=1, keepdims=True)
        return np.where(is_distant, neighbors[:, :1], neighbors)


ELASTIC = ElasticMethod()
