"""Inputs on which unrepaired LLE fails, and scores of an embedding against the ground truth."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree

from benchmarks.data import make_roll, make_s_surface, rotate_into_dimension


def make_head_direction_cells(n_samples, seed=0, smoothing=7):
    """Return the square roots of 16 head-direction cells' spike counts, and the heading."""
    rng = np.random.default_rng(seed)
    heading = rng.normal(0, 0.15, n_samples).cumsum()
    preferred_headings = np.linspace(0, 2 * np.pi, 16, endpoint=False) + rng.normal(0, 0.3, 16)
    firing_rates = 0.05 + 2.5 * np.cos((heading[:, None] - preferred_headings) / 2) ** 12
    spike_counts = rng.poisson(firing_rates).astype(float)
    for _ in range(2 if smoothing else 0):
        spike_counts = uniform_filter1d(spike_counts, smoothing - 2, axis=0)
    return np.sqrt(spike_counts.clip(0)), np.c_[np.cos(heading), np.sin(heading)]


def make_ribbon(n_samples, noise, seed=0, width=2):
    X, ground_truth = make_roll(n_samples, seed=seed)
    X = X * [1, width / 21, 1] + np.random.default_rng(seed).normal(0, noise, X.shape)
    return X, np.c_[ground_truth[:, 0], X[:, 1]]


def make_skewed_plane(n_samples, seed=0):
    rng = np.random.default_rng(seed)
    ground_truth = rng.lognormal(0, 1.5, (n_samples, 2))
    return ground_truth @ rng.normal(size=(2, 4)), ground_truth


def make_near_duplicate_cluster(n_samples, seed=0):
    """Return a noisy surface in 100 features, then ``n_samples`` near-duplicates of sample 0."""
    X, ground_truth = make_s_surface(n_samples, seed=seed)
    X = np.vstack([X, np.repeat(X[:1], n_samples, axis=0)])
    return rotate_into_dimension((X, ground_truth), 100, noise=0.004)


def _find_embedding_neighbors(embedding, n_neighbors):
    """Return each sample's nearest neighbours in the embedding, excluding itself even in a tie."""
    standardized = embedding / embedding.std(axis=0)
    indices = KDTree(standardized).query(standardized, n_neighbors + 1)[1]
    order = np.argsort(indices == np.arange(len(indices))[:, None], axis=1, kind="stable")
    return np.take_along_axis(indices, order[:, :n_neighbors], axis=1)


def compute_knn_r2(embedding, ground_truth):
    """Return the lowest R² of a ground-truth coordinate under 10-NN regression on 3,000 samples."""
    subset = np.random.default_rng(1).permutation(len(ground_truth))[:3000]
    neighbor_indices = _find_embedding_neighbors(embedding[subset], 10)
    errors = ground_truth[subset][neighbor_indices].mean(axis=1) - ground_truth[subset]
    return 1 - (np.square(errors).mean(axis=0) / ground_truth.var(axis=0)).max()


def match_nearest_labels(embedding, labels):
    """Return whether each sample has the label of its nearest neighbour in the embedding."""
    return labels[_find_embedding_neighbors(embedding, 1)[:, 0]] == labels
