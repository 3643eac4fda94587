"""The scale of a noisy manifold: the number of landmarks that best averages its noise away.

It is selected from the geometry alone, in the same way for every method. Too many landmarks lie
within the noise, and too few have edges between the manifold's layers.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np

from numballe._config import DEFAULT_N_NEIGHBORS, FitConfig, get_neighbor_grid
from numballe._graph.analysis import GraphAnalysis, analyze_graph, has_heavy_tails
from numballe._graph.geodesics import MINOR_FRACTION, has_flat_geodesics
from numballe._graph.geometry import Geometry
from numballe._graph.near_duplicates import MIN_REPLICATED_FRACTION, find_near_duplicates
from numballe._methods.protocol import Method
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._preprocessing.landmarks import LandmarkBuilder
from numballe._preprocessing.quantization import SEEDING_SAMPLES_PER_LANDMARK, compute_landmarks
from numballe._preprocessing.training_data import TrainingData
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._runtime.arrays import sample_indices
from numballe._runtime.progress import time_stage, track_progress

LANDMARK_GRID = (150, 250, 400, 600, 900, 1400, 2200, 3400, 5400, 8500, 13500, 20000)
# Fewer samples for each landmark average no noise away.
MIN_SAMPLES_PER_LANDMARK = 3
# Curvature alone gives the landmarks of a manifold up to this median residual variance ratio.
# Those of the real data sets in docs/choosing.md have 0.11 to 0.4.
MAX_CURVATURE_RESIDUAL = 0.08
# So does noise, if some count keeps under this fraction of the samples' ratio. Finer structure
# in real data keeps more.
MAX_REMAINING_NOISE = 1 / 3
# Patches that span two layers are a minority, so counts are compared by this quantile of the ratio.
TAIL_QUANTILE, N_PROBES = 0.97, 600
# Above the first value of that quantile, patches may span layers. The second needs no improving.
MAX_TAIL_RESIDUAL, NEGLIGIBLE_RESIDUAL = 0.12, 0.02
# The search ends once this many successive counts have not improved on the best.
MAX_STAGNANT_COUNTS = 2
# Up to this count, it goes on for as long as edges connect the layers of a manifold.
MAX_UNUSABLE_COUNT = 1400
# The preliminary test uses this many principal components beyond n_components.
EXTRA_COMPONENTS = 14
SUBSAMPLE_SIZE = 2000


@dataclass(frozen=True, eq=False)
class Scale:
    """The graph to embed. If it is of landmarks, ``subsample`` is from the data behind them."""

    analysis: GraphAnalysis
    subsample: Rows | None = None

    @property
    def n_landmarks(self) -> int | None:
        return None if self.subsample is None else len(self.analysis.graph)


class _Candidate(NamedTuple):
    """Candidates compare by their fields, and the least is the best.

    ``is_curved`` says that the shortest paths are not straight.
    ``has_short_circuit`` says so of the paths that may also pass through outlying landmarks.
    """

    is_curved: bool
    has_short_circuit: bool
    tail_residual: float
    median_residual: float

    @property
    def is_usable(self) -> bool:
        """The paths on a closed manifold are never straight, but its patches are flat."""
        return not self.is_curved or self.tail_residual < MAX_TAIL_RESIDUAL


def is_noise_dominated(data: TrainingData, scale: Scale, method: Method) -> bool:
    analysis = scale.analysis
    if not data.can_denoise or analysis.geometry.noise_level <= method.max_noise_level:
        return False
    # Patches of near-duplicates look like noise, but are removed by excluding those.
    return bool(find_near_duplicates(analysis).mean() < MIN_REPLICATED_FRACTION)


@dataclass(frozen=True, eq=False)
class DenoisedScales:
    """The outcome of the search for landmarks. By default there are none.

    ``selected`` is the scale that the geometry shows to sample the manifold. ``fallbacks`` are
    the other counts of landmarks and of neighbours that may, whose graph ``build_scale`` gives.
    """

    selected: Scale | None = None
    fallbacks: tuple[tuple[int, int], ...] = ()
    build_scale: Callable[[int, int], Scale] | None = None

    def iterate_fallbacks(self) -> Iterator[Scale]:
        return starmap(self.build_scale, self.fallbacks) if self.build_scale else iter(())


def build_landmark_scale(data: TrainingData, config: FitConfig, n_neighbors: int) -> Scale:
    """Return the scale of ``data.n_landmarks`` landmarks."""
    assert data.n_landmarks is not None
    builder = LandmarkBuilder(data, config)
    graph = builder.build_graph(data.n_landmarks, n_neighbors)
    return Scale(analyze_graph(graph, config.n_components), builder.draw_subsample(SUBSAMPLE_SIZE))


def _averages_to_manifold(rows: Rows, n_components: int, n_neighbors: int) -> bool:
    """Test whether the landmarks of a small subsample are flat, or twice as flat as it is."""
    n_landmarks = min(LANDMARK_GRID[1], len(rows) // MIN_SAMPLES_PER_LANDMARK)
    rows = rows.take(sample_indices(len(rows), SEEDING_SAMPLES_PER_LANDMARK * LANDMARK_GRID[1]))
    points = DenseRows.from_points(
        rows.compute_principal_coordinates(n_components + EXTRA_COMPONENTS)
    )
    before, after = (
        Geometry(NeighborIndex(each, n_neighbors).build_graph(n_neighbors, 0), n_components)
        for each in (points, compute_landmarks(points, n_landmarks))
    )
    return after.residual_ratio < max(before.residual_ratio / 2, MAX_CURVATURE_RESIDUAL)


def _may_be_manifold(analysis: GraphAnalysis, config: FitConfig, patch_size: int) -> bool:
    """Rule out most data that is no manifold, at a fraction of the cost of the search."""
    sizes = np.bincount(analysis.connectivity.labels)
    # With a few landmarks in each of many clusters, the gaps would make every patch look flat.
    is_fragmented = sizes[sizes > MINOR_FRACTION * sizes.sum()].sum() < sizes.sum() / 2
    if (is_fragmented and analysis.geometry.is_high_dimensional) or has_heavy_tails(analysis):
        return False
    rows, d = analysis.graph.rows, config.n_components
    if analysis.geometry.is_coarse_manifold or _averages_to_manifold(rows, d, patch_size):
        return True
    # Paths among all samples show tightly wound manifolds too, but are expensive.
    return config.selects_landmarks and has_flat_geodesics(analysis.geometry)


def _evaluate_scale(scale: Scale, patch_size: int) -> _Candidate:
    geometry = scale.analysis.geometry
    ratios = geometry.compute_residual_ratios(patch_size, N_PROBES)
    median, tail = np.quantile(ratios, [0.5, TAIL_QUANTILE])
    is_flat = has_flat_geodesics(geometry)
    is_strictly_flat = is_flat and has_flat_geodesics(geometry, max_radius_ratio=np.inf)
    return _Candidate(not is_flat, not is_strictly_flat, tail, median)


@time_stage("landmarks")
def find_denoised_scales(data: TrainingData, finest: Scale, config: FitConfig) -> DenoisedScales:
    """Find the count of landmarks that best samples a manifold, if the data is one."""
    analysis, d = finest.analysis, config.n_components
    smallest, typical, *_ = get_neighbor_grid(config.min_neighbors, d)
    k = config.n_neighbors
    # The fewer neighbours landmarks have, the fewer of them it takes to keep layers apart.
    if isinstance(k, str) or (k == DEFAULT_N_NEIGHBORS and config.repair):
        k = smallest
    patch_size = max(k, typical)
    max_count = len(analysis.graph) / MIN_SAMPLES_PER_LANDMARK
    counts = [
        count for count in LANDMARK_GRID if MIN_SAMPLES_PER_LANDMARK * k <= count <= max_count
    ]
    if not (data.can_denoise and counts and _may_be_manifold(analysis, config, patch_size)):
        return DenoisedScales()

    builder = LandmarkBuilder(data, config, analysis if finest.n_landmarks is None else None)
    subsample = builder.draw_subsample(SUBSAMPLE_SIZE)

    @functools.cache
    def build_scale(count: int, n_neighbors: int) -> Scale:
        graph = builder.build_graph(count, patch_size)
        return Scale(analyze_graph(graph, d, n_neighbors), subsample)

    noisy_residual = float(np.median(analysis.geometry.compute_residual_ratios(patch_size)))
    max_residual = max(MAX_CURVATURE_RESIDUAL, MAX_REMAINING_NOISE * noisy_residual)
    candidates: list[_Candidate] = []
    for count in track_progress(counts, "scale"):
        candidates.append(_evaluate_scale(build_scale(count, k), patch_size))
        best = min(candidates)
        is_manifold = any(candidate.median_residual < max_residual for candidate in candidates)
        if is_manifold and not best.is_usable and count < MAX_UNUSABLE_COUNT:
            continue
        is_optimal = not best.has_short_circuit and best.tail_residual < NEGLIGIBLE_RESIDUAL
        if is_optimal or best not in candidates[-MAX_STAGNANT_COUNTS:]:
            break

    if not is_manifold:
        return DenoisedScales()
    index = candidates.index(best)
    nearby = [(counts[i], k) for i in (index + 1, index - 1, index + 2) if 0 <= i < len(counts)]
    narrower = [(counts[index], smallest)] if smallest < k else []
    if not best.is_usable:
        return DenoisedScales(None, ((counts[index], k), *nearby, *narrower), build_scale)
    return DenoisedScales(build_scale(counts[index], k), (*nearby, *narrower), build_scale)
