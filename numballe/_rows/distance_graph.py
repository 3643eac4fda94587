"""A sparse matrix of known distances: its validation, and what estimates the unknown ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from numballe._rows.distance_validation import ROUNDING_TOLERANCE
from numballe._rows.principal_coordinates import compute_landmark_mds
from numballe._rows.sparse import CsrArrays, get_csr_arrays
from numballe._runtime.arrays import NO_ROW, Floats, Ints, compute_offsets, sample_indices

# Stands for a distance of zero, which sparse operations would drop. Its square is zero.
ZERO_DISTANCE = 1e-200
# In a graph of nearest neighbours, an unknown distance exceeds every stored one of its samples.
# Other patterns may store distant pairs too, so only this many are trusted to be the nearest.
MAX_TRUSTED_NEIGHBORS = 30
# The shortest paths from this many pivots in each connected component give this many coordinates.
N_PIVOTS, N_PATH_COORDINATES = 24, 8
# The pivots are extreme samples. An axis along which the others extend this many times as far has a
# vanishing eigenvalue, and only amplifies the paths' deviation from Euclidean distances.
MAX_EXTENT_RATIO = 2
N_ORIENTATION_PROBES = 200
# In standard deviations of the votes of ``_check_orientation`` on random values.
MAX_AFFINITY_SCORE = 6


def select_smallest_entries(matrix: Any, n_entries: int) -> tuple[Ints, Floats]:
    """Return the columns and values of each row's smallest entries, padded with NO_ROW and inf.

    ``matrix`` is CSR with sorted indices, so ties go to the lower column.
    """
    columns = np.full((matrix.shape[0], n_entries), NO_ROW, np.int32)
    values, degrees = np.full(columns.shape, np.inf), np.diff(matrix.indptr)
    for degree in np.unique(degrees):
        rows = np.flatnonzero(degrees == degree)
        starts = matrix.indptr[rows, None]
        order = np.argsort(matrix.data[starts + np.arange(degree)], axis=1, kind="stable")
        entries = starts + order[:, :n_entries]
        columns[rows, :degree], values[rows, :degree] = (
            matrix.indices[entries],
            matrix.data[entries],
        )
    return columns, values


def extract_known_distances(X: Any) -> Any:
    """Return the stored and finite entries of X, including its zeros, as a new CSR matrix."""
    if sp.issparse(X):
        X = sp.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        is_known = X.data != np.inf
        arrays = X.data[is_known], X.indices[is_known], compute_offsets(is_known)[X.indptr]
    else:
        is_known = np.inf != X
        indptr = compute_offsets(is_known.sum(axis=1))
        arrays = X[is_known].astype(np.float64), np.nonzero(is_known)[1], indptr
    index_dtype = np.int32 if len(arrays[0]) < 2**31 else np.int64
    return sp.csr_array((arrays[0], *(each.astype(index_dtype) for each in arrays[1:])), X.shape)


def check_rows_nonempty(matrix: Any) -> None:
    if n_empty := np.count_nonzero(np.diff(matrix.indptr) == 0):
        raise ValueError(
            "metric='precomputed' needs a known distance from each sample to another, but X has "
            f"none for {n_empty} of its samples. Store more neighbours, or drop those samples."
        )


def _check_orientation(graph: Any) -> None:
    """Raise for affinities. The nearer two samples are, the more neighbours they share."""
    probes = graph[sample_indices(graph.shape[0], N_ORIENTATION_PROBES)]
    smallest, largest = (select_smallest_entries(sign * probes, 1)[0][:, 0] for sign in (1, -1))
    fractions = []
    for adjacent in (graph[smallest], graph[largest]):
        n_shared = probes.astype(bool).multiply(adjacent.astype(bool)).sum(axis=1)
        fractions.append(n_shared / np.diff(adjacent.indptr))
    votes = np.sign(fractions[1] - fractions[0])
    if (score := votes.sum() / np.sqrt(votes @ votes or 1.0)) > MAX_AFFINITY_SCORE:
        raise ValueError(
            "metric='precomputed' needs distances, but X looks like a graph of affinities: its "
            f"large entries connect similar rows (z-score {score:.1f}, threshold "
            f"{MAX_AFFINITY_SCORE}). Convert them to distances, or pass the graph with the "
            "features as fit(X, neighbors=graph)."
        )


def _symmetrize_distances(directed: Any) -> Any:
    """Know a distance if either sample stores it, and take the larger if both do."""
    graph, both = directed.maximum(directed.T), directed.minimum(directed.T)
    asymmetry = (graph.multiply(both.astype(bool)) - both).max() / max(graph.max(), ZERO_DISTANCE)
    if asymmetry > ROUNDING_TOLERANCE:
        raise ValueError(
            "metric='precomputed' needs symmetric distances, but X[i, j] - X[j, i] reaches "
            f"{asymmetry:.1%} of X's largest entry (tolerance {ROUNDING_TOLERANCE:.0%})."
        )
    return graph


def _compute_radii(matrix: Any) -> Floats:
    distances = select_smallest_entries(matrix, MAX_TRUSTED_NEIGHBORS)[1]
    return distances.max(axis=1, where=np.isfinite(distances), initial=0.0)


def _compute_path_coordinates(graph: Any, radii: Floats) -> Floats:
    """Embed the shortest paths by landmark MDS (de Silva & Tenenbaum 2003).

    The graph says nothing about the distances between connected components, so those form a grid.
    """
    n_connected, labels = connected_components(graph, connection="strong")
    offsets = compute_offsets(np.bincount(labels))
    pivots = np.empty((n_connected, N_PIVOTS), np.int32)
    paths, priorities = np.empty((len(labels), N_PIVOTS)), radii
    for step in range(N_PIVOTS):
        # One search serves all components, each from the sample farthest from its earlier pivots.
        pivots[:, step] = np.lexsort((priorities, labels))[offsets[1:] - 1]
        paths[:, step] = dijkstra(graph, indices=pivots[:, step], min_only=True)
        priorities = np.minimum(priorities, paths[:, step]) if step else paths[:, 0]
    coordinates = np.empty((len(labels), N_PATH_COORDINATES))
    groups = np.split(np.argsort(labels, kind="stable"), offsets[1:-1])
    for indices, component_pivots in zip(groups, pivots, strict=True):
        positions = np.searchsorted(indices, component_pivots)
        points = compute_landmark_mds(paths[indices] ** 2, positions, N_PATH_COORDINATES)
        extents, pivot_extents = np.ptp(points, axis=0), np.ptp(points[positions], axis=0)
        coordinates[indices] = points * (extents <= MAX_EXTENT_RATIO * pivot_extents)
    cells = np.divmod(labels, int(np.ceil(np.sqrt(n_connected))))
    coordinates[:, :2] += 3 * max(paths.max(), 1.0) * np.column_stack(cells[::-1])
    return coordinates


class GraphArrays(NamedTuple):
    """A DistanceGraph as a kernel argument."""

    matrix: CsrArrays
    radii: Floats
    coordinates: Floats


@dataclass(frozen=True, eq=False)
class DistanceGraph:
    """The known distances from some samples to the training samples.

    Attributes
    ----------
    matrix : CSR with sorted indices. For the training samples it is symmetric, with a diagonal.
    radii : for each sample, a lower bound on its unknown distances
    coordinates : points whose Euclidean distances approximate the shortest paths
    """

    matrix: Any
    radii: Floats
    coordinates: Floats

    @classmethod
    def from_training_distances(cls, matrix: Any) -> Self:
        """Validate and symmetrise ``matrix``, whose entries are at least ZERO_DISTANCE."""
        max_diagonal = matrix.diagonal().max()
        if max_diagonal > ROUNDING_TOLERANCE * matrix.max() + ZERO_DISTANCE:
            raise ValueError(
                "metric='precomputed' needs distances, which are zero on the diagonal, but X's "
                f"diagonal reaches {max_diagonal / matrix.max():.0%} of its largest entry. Convert "
                "similarities to distances first."
            )
        directed = matrix - sp.diags_array(matrix.diagonal(), format="csr")
        graph = _symmetrize_distances(directed)
        check_rows_nonempty(graph)
        _check_orientation(graph)
        graph = graph + ZERO_DISTANCE * sp.eye_array(graph.shape[0], format="csr")
        graph.sort_indices()
        radii = _compute_radii(directed)
        return cls(graph, radii, _compute_path_coordinates(graph, radii))

    def attach_queries(self, matrix: Any) -> Self:
        """Return the graph of new samples. Each takes the coordinates of its nearest neighbour."""
        check_rows_nonempty(matrix)
        nearest = select_smallest_entries(matrix, 1)[0][:, 0]
        return type(self)(matrix, _compute_radii(matrix), self.coordinates[nearest])

    @cached_property
    def arrays(self) -> GraphArrays:
        return GraphArrays(get_csr_arrays(self.matrix), self.radii, self.coordinates)

    @cached_property
    def nearest_ids(self) -> Ints:
        """Each sample's nearest known training samples, padded with the nearest."""
        ids = select_smallest_entries(self.matrix, MAX_TRUSTED_NEIGHBORS // 2)[0]
        return np.where(ids == NO_ROW, ids[:, :1], ids)
