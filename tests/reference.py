"""NumPy reference implementations of the kernels, from the papers and independent of numballe."""

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits


def find_neighbors(X, k, queries=None):
    distances = cdist(X if queries is None else queries, X, "sqeuclidean")
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def compute_barycentric_weights(point, neighbors, reg):
    gram = (neighbors - point) @ (neighbors - point).T
    solution = np.linalg.solve(gram + reg * np.trace(gram) * np.eye(len(gram)), np.ones(len(gram)))
    return solution / solution.sum()


def build_weight_matrix(X, k, reg=1e-3):
    W = np.zeros((len(X), len(X)))
    for i, neighbor_indices in enumerate(find_neighbors(X, k)):
        W[i, neighbor_indices] = compute_barycentric_weights(X[i], X[neighbor_indices], reg)
    return W


def _build_tangent_alignment_matrix(X, k, d, is_hessian):
    M = np.zeros((len(X), len(X)))
    for neighbor_indices in find_neighbors(X, k):
        tangent = np.linalg.svd(X[neighbor_indices] - X[neighbor_indices].mean(axis=0))[0][:, :d]
        products = [tangent[:, a] * tangent[:, b] for a in range(d) for b in range(a + 1)]
        Q = np.linalg.qr(np.column_stack([np.ones(k), tangent, *products * is_hessian]))[0]
        block = Q[:, d + 1 :] @ Q[:, d + 1 :].T if is_hessian else np.eye(k) - Q @ Q.T
        M[np.ix_(neighbor_indices, neighbor_indices)] += block
    return M


def _build_modified_alignment_matrix(X, k, d, reg):
    neighbor_lists = find_neighbors(X, k)
    spectra = [
        np.linalg.svd(X[neighbor_indices] - X[i])
        for i, neighbor_indices in enumerate(neighbor_lists)
    ]
    eigenvalues = np.array([np.pad(s**2, (0, k - len(s))) for _, s, _ in spectra])
    ratios = np.array([[row[j:].sum() / row[:j].sum() for j in range(1, k)] for row in eigenvalues])
    threshold = np.median(ratios[:, d - 1])
    M = np.zeros((len(X), len(X)))
    for i, neighbor_indices in enumerate(neighbor_lists):
        if not (s := np.count_nonzero(ratios[i] < threshold)):
            continue
        V = spectra[i][0][:, k - s :]
        alpha = np.linalg.norm(V.sum(axis=0)) / np.sqrt(s)
        h = alpha - V.sum(axis=0)
        reflection = np.eye(s) - (2 * np.outer(h, h) / (h @ h) if h @ h > 1e-24 else 0)
        columns = np.zeros((len(X), s))
        weights = compute_barycentric_weights(X[i], X[neighbor_indices], reg)
        columns[neighbor_indices] = (1 - alpha) * weights[:, None] + V @ reflection
        columns[i] = -1
        M += columns @ columns.T
    return M


def _assemble_alignment_matrix(X, k, d, method, reg):
    if method == "standard":
        residual = np.eye(len(X)) - build_weight_matrix(X, k, reg)
        return residual.T @ residual
    if method == "modified":
        return _build_modified_alignment_matrix(X, k, d, reg)
    return _build_tangent_alignment_matrix(X, k, d, is_hessian=method == "hessian")


def build_alignment_matrix(X, k, d, method, reg=1e-3):
    # BLAS threads only slow down the many small factorisations.
    with threadpool_limits(1, "blas"):
        return _assemble_alignment_matrix(X, k, d, method, reg)


def compute_bottom_eigenpairs(M, n_eigenpairs):
    """Return the lowest eigenvalues and eigenvectors of a dense M among centred vectors."""
    with threadpool_limits(1, "blas"):  # BLAS threads stall when tests run in parallel.
        eigenvalues, eigenvectors = np.linalg.eigh(M + 10 * np.abs(M).max() / len(M))
    return eigenvalues[:n_eigenpairs], eigenvectors[:, :n_eigenpairs]


def run_rigid_iteration(X, k, Z):
    """Rotate each patch's tangent edges to fit Z, then solve for the best centred embedding."""
    differences, edge_vectors = [], []
    for i, neighbor_indices in enumerate(find_neighbors(X, k)):
        patch = X[[*neighbor_indices, i]]
        axes = np.linalg.svd(patch - patch.mean(axis=0))[2][: Z.shape[1]]
        tangent = (X[neighbor_indices] - X[i]) @ axes.T
        left, _, right = np.linalg.svd(tangent.T @ (Z[neighbor_indices] - Z[i]))
        edge_vectors.append(tangent @ left @ right)
        differences.append(np.eye(len(X))[neighbor_indices] - np.eye(len(X))[i])
    return np.linalg.lstsq(np.vstack(differences), np.vstack(edge_vectors), rcond=None)[0]


def compute_elastic_forces(z, neighbors, negative_samples, repulsion):
    """Compute the force on each row of z (n, d), with ``negative_samples`` of shape (n, s, d)."""
    n_samples, k = neighbors.shape
    affinities, rank_weights = np.zeros((n_samples, n_samples)), 1 / (3 + np.arange(k))
    affinities[np.arange(n_samples)[:, None], neighbors] = rank_weights / rank_weights.sum()
    attractions = (affinities + affinities.T) / 2 / (1 + cdist(z, z, "sqeuclidean"))
    offsets = z[:, None] - negative_samples
    repulsive_forces = offsets / (1 + (offsets**2).sum(axis=2, keepdims=True)) ** 2
    attractive_forces = attractions @ z - attractions.sum(axis=1)[:, None] * z
    return attractive_forces + repulsion * repulsive_forces.sum(axis=1)


def compute_cluster_weights(squared_distances, embedded):
    """Weight one query's neighbours, from their squared distances in X and their embedding."""
    priors = 1 / (3 + np.arange(len(squared_distances))) / squared_distances
    distances = cdist(embedded, embedded)
    mean_distances = np.sqrt(distances) @ priors / priors.sum()
    medoid = mean_distances.argmin()
    weights = priors / (1 + mean_distances[medoid] ** 4 + distances[medoid] ** 2) ** 2
    return weights / weights.sum()


def compute_interpolation_weights(offsets, coordinates):
    """Weight one query's neighbours, from their offsets (k, D) in X and their embedding."""
    squared_distances = (offsets**2).sum(axis=1)
    priors = compute_cluster_weights(squared_distances, coordinates)
    ridge = 0.01 * (priors @ squared_distances) * np.diag(1 / priors)
    weights = np.linalg.solve(offsets @ offsets.T + ridge, np.ones(len(offsets)))
    correction = weights / weights.sum() - priors
    max_displacement = priors @ np.linalg.norm(coordinates - priors @ coordinates, axis=1)
    return priors + correction * min(max_displacement / np.linalg.norm(correction @ coordinates), 1)


def fit_oriented_frames(edge_vectors, embedded_edges, reference_frames):
    """Solve each row's orthogonal Procrustes problem, with its reference frame's determinant."""
    left, _, right = np.linalg.svd(edge_vectors.swapaxes(1, 2) @ embedded_edges)
    left[:, :, -1] *= np.linalg.det(left @ right @ reference_frames)[:, None]
    return left @ right
