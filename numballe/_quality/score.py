"""A label-free score of how well an embedding preserves neighbourhoods and cluster separation.

Each probe's nearest references in the embedding are ranked by their distance in X, which detects
false neighbours; and its nearest in X are ranked in the embedding, which detects discontinuities.
The penalty grows mostly with the rank's logarithm, so a surface that is projected onto a line loses
about as much as one that is folded onto itself. Probes and references are subsamples of X, which
keeps the neighbourhoods wider than the noise at any n_samples.
"""

from collections.abc import Callable

import numpy as np
from scipy.constants import golden
from scipy.spatial.distance import cdist

from numballe._graph.gaps import MIN_SEPARATION_RATIO
from numballe._patches.whitening import compute_whitening_matrix
from numballe._quality.cluster_overlap import compute_overlap_fraction
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints, sample_indices
from numballe._runtime.kernels import serial_kernel

MAX_PROBES, MAX_REFERENCES = 400, 4000
# The samples farthest from the centroid are added, because rare clusters lie among them.
N_OUTLYING_REFERENCES, N_OUTLYING_PROBES = 100, 25
# Neighbourhoods have two sizes: this many references, and this fraction of them.
N_NEIGHBORS, WIDE_NEIGHBORHOOD_FRACTION = 10, 0.025
# The weight of the penalty that is linear in the rank, as in trustworthiness.
LINEAR_PENALTY_WEIGHT = 0.3
# Non-uniform scaling and cluster overlap can each lower the score by at most this fraction. The cap
# matters at an intrinsic dimension above n_components, where every embedding is distorted.
MAX_DISCOUNT = 0.2
# Structure under this fraction of a component's standard deviation does not raise the score. The
# fraction is lowered if the neighbourhoods in X are that small.
RESOLUTION = 3e-3


def _sample_with_outlying(order: Ints, n_regular: int, n_outlying: int) -> Ints:
    regular = order[sample_indices(len(order), n_regular)]
    outlying = order[-N_OUTLYING_REFERENCES:]
    outlying = outlying[sample_indices(len(outlying), n_outlying)]
    return np.append(regular, outlying[~np.isin(outlying, regular)])


def sample_references_and_probes(rows: Rows, thinning: int = 1) -> tuple[Ints, Ints]:
    """Return the indices of references and of probes, each with the outlying samples last.

    The selection is invariant to the order of the samples and to rotations.
    """
    order = np.argsort(rows.compute_squared_distance_to_centroid())
    references = _sample_with_outlying(order, MAX_REFERENCES // thinning, N_OUTLYING_REFERENCES)
    return references, _sample_with_outlying(order, MAX_PROBES // thinning, N_OUTLYING_PROBES)


@serial_kernel
def _count_smaller_distances(distances: Floats, thresholds: Floats, out: Ints) -> None:
    """Set ``out[i, a]`` to the number of ``distances[i]`` below ``thresholds[i, a]``."""
    for i in range(len(distances)):
        row = distances[i]
        for a in range(thresholds.shape[1]):
            threshold, n_smaller = thresholds[i, a], 0
            for j in range(len(row)):
                n_smaller += row[j] < threshold
            out[i, a] = n_smaller


class _ProbeDistances:
    """Squared distances from the probes to the references, and each probe's nearest in order."""

    def __init__(self, squared_distances: Floats, n_nearest: int) -> None:
        self.squared_distances = squared_distances
        unsorted = np.argpartition(squared_distances, n_nearest - 1, axis=1)[:, :n_nearest]
        order = self.get_distances(unsorted).argsort(axis=1)
        self.nearest = np.take_along_axis(unsorted, order, axis=1)

    def get_distances(self, references: Ints) -> Floats:
        return np.take_along_axis(self.squared_distances, references, axis=1)

    def compute_ranks(self, references: Ints) -> Ints:
        ranks = np.empty(references.shape, np.int64)
        thresholds = np.ascontiguousarray(self.get_distances(references))
        _count_smaller_distances(self.squared_distances, thresholds, ranks)
        return ranks


def _compute_rank_penalties(n_references: int, n_narrow: int, n_wide: int) -> Floats:
    """Return each rank's penalty for both neighbourhood sizes, normalised to a mean of one."""
    ratios = (np.arange(1, n_references + 1) / [[n_narrow], [n_wide]]).clip(1)
    logarithmic, linear = np.log(ratios), ratios - 1
    penalties = (1 - LINEAR_PENALTY_WEIGHT) * logarithmic / logarithmic.mean(axis=1, keepdims=True)
    return penalties + LINEAR_PENALTY_WEIGHT * linear / linear.mean(axis=1, keepdims=True)


class EmbeddingScorer:
    """The probe-to-reference distances in X, computed once to score any number of embeddings.

    The last probes of ``sample_references_and_probes`` are outlying, and only identify clusters.
    """

    def __init__(self, references: Rows, probes: Rows, thinning: int = 1) -> None:
        self._n_regular = n_regular = MAX_PROBES // thinning
        n_references = len(references)
        pairwise = np.ascontiguousarray(references.compute_pairwise_squared_distances(probes))
        squared_extent = np.quantile(pairwise[0], 0.95)
        # Each probe excludes its nearest reference, which is often the probe itself.
        self._self_matches = np.arange(len(probes)), pairwise.argmin(axis=1)
        pairwise[self._self_matches] = np.inf
        self._n_narrow = n_narrow = max(min(N_NEIGHBORS, n_references // 3), 1)
        min_wide = min(4 * n_narrow, n_references // 3)
        n_wide = max(int(WIDE_NEIGHBORHOOD_FRACTION * n_references), min_wide, n_narrow)
        n_nearest = min(int(WIDE_NEIGHBORHOOD_FRACTION * MAX_REFERENCES), n_references // 2)
        self._input = _ProbeDistances(pairwise, max(n_nearest, n_wide))
        wide_ranks = (np.arange(1, n_narrow + 1) * n_wide - 1) // n_narrow
        self._scored_ranks = np.r_[:n_narrow, wide_ranks]
        self._penalties = _compute_rank_penalties(n_references, n_narrow, n_wide)

        squared_distances = self._input.get_distances(self._input.nearest).clip(1e-300)
        squared_radius = np.median(squared_distances[:, n_narrow - 1])
        relative_radius = np.sqrt(squared_radius / max(squared_extent, squared_radius))
        self._resolution = min(RESOLUTION, 0.1 * relative_radius)
        # A probe has less weight if its neighbours are nearly equidistant, as in isotropic noise or
        # around an outlier, or if they are closer than the resolution.
        outermost = squared_distances[:n_regular, n_wide - 1]
        contrast = np.log(outermost / squared_distances[:n_regular, n_narrow // 2])
        resolvability = outermost / (RESOLUTION**2 * max(squared_extent, 1e-300))
        self._weights = contrast.clip(1e-9, 1.0) ** 2 * resolvability.clip(1e-100, 1.0)
        self._labels = self._label_clusters(squared_distances, squared_radius, n_references)

    def _label_clusters(
        self, squared_distances: Floats, squared_radius: float, n_references: int
    ) -> Ints:
        """Label each cluster by its first reference, and all other references ``n_references``.

        A probe's cluster is its nearest references, two or more, up to the last gap in distance.
        """
        thresholds = MIN_SEPARATION_RATIO**2 * squared_distances[:, 1:-1].clip(squared_radius)
        is_gap = squared_distances[:, 2:] > thresholds
        cluster_sizes = (is_gap * np.arange(2, squared_distances.shape[1])).max(axis=1, initial=0)
        labels = np.full(n_references, n_references)
        for probe in np.flatnonzero(cluster_sizes):
            neighbors = self._input.nearest[probe, : cluster_sizes[probe]]
            cluster = np.append(neighbors, self._self_matches[1][probe])
            labels[cluster] = cluster.min()
        return labels

    def __call__(self, references: Floats, probes: Floats, std: Floats | None = None) -> float:
        """Return 1 for an affine image of an isometry, and about 0 for a random embedding.

        ``std`` is each component's standard deviation, if the references are a subsample.
        """
        std = references.std(axis=0) if std is None else std
        if (std > 0).any():  # Whitening would give a constant component an unbounded resolution.
            references, probes, std = references[:, std > 0], probes[:, std > 0], std[std > 0]
        std = np.where(std > 0, std, 1.0)
        references, probes = references / std, probes / std
        embedded = self._compute_embedded_distances(references, probes)
        score, neighborhoods = 1.0, np.repeat([0, 1], self._n_narrow)
        for ranking, source in (self._input, embedded), (embedded, self._input):
            ranks = ranking.compute_ranks(source.nearest[:, self._scored_ranks])[: self._n_regular]
            score -= self._average_over_probes(self._penalties[neighborhoods, ranks]) / 2
        score *= 1 - MAX_DISCOUNT * np.tanh(self._measure_distortion(embedded) / MAX_DISCOUNT)
        overlap = compute_overlap_fraction(references, self._labels)
        return float(score * (1 - MAX_DISCOUNT * overlap))

    def _compute_embedded_distances(self, references: Floats, probes: Floats) -> _ProbeDistances:
        informative = np.flatnonzero(self._weights >= self._weights.mean() / 2)
        neighbors = self._input.nearest[informative, : self._n_narrow]
        whitening = compute_whitening_matrix(references[neighbors] - probes[informative, None])
        pairwise = cdist(probes @ whitening, references @ whitening, "sqeuclidean")
        # Each reference gets a fixed offset of about the resolution, in an extra dimension. That
        # masks finer structure, and is invariant to rotations and reflections of the embedding.
        offsets = np.arange(len(references)) * golden % 1
        pairwise += 2 * self._resolution**2 * np.vdot(whitening, whitening) * offsets
        pairwise[self._self_matches] = np.inf
        return _ProbeDistances(pairwise, self._input.nearest.shape[1])

    def _measure_distortion(self, embedded: _ProbeDistances) -> float:
        """Return the mean absolute deviation of the log ratio of input to embedded distances."""
        # The outer half of the wide neighbourhoods is the least affected by noise.
        outer = embedded.nearest[:, self._scored_ranks[self._n_narrow + self._n_narrow // 2 :]]
        in_input = self._input.get_distances(outer)
        in_input = in_input.clip(np.maximum(1e-12 * in_input.max(), 1e-300))
        in_embedding = embedded.get_distances(outer).clip(1e-300)
        log_ratios = (np.log(in_input) - np.log(in_embedding))[: self._n_regular] / 2
        probe_means = log_ratios.mean(axis=1)
        median = np.quantile(probe_means, 0.5, weights=self._weights, method="inverted_cdf")
        return self._average_over_probes(np.abs(log_ratios - median).clip(max=1))

    def _average_over_probes(self, values: Floats) -> float:
        return float(np.average(values.mean(axis=1), weights=self._weights))


def build_scorer(rows: Rows, thinning: int = 1) -> Callable[[Floats], float]:
    """Return the score as a function of the coordinates of all these samples."""
    references, probes = sample_references_and_probes(rows, thinning)
    scorer = EmbeddingScorer(rows.take(references), rows.take(probes), thinning)
    return lambda Z: scorer(Z[references], Z[probes], Z.std(axis=0))
