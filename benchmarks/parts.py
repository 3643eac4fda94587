"""Time whole fits with each specialised component, and with its simplest replacement.

Fits use one thread, unless PARAMETER_OVERRIDES sets n_jobs. Each variant runs in its own process,
because kernels keep the constants that they were compiled with. Arguments name the parts to run.
A speed-up is reported only if both variants give the same embedding; otherwise the exit status
is 1.
"""

import argparse
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy.linalg import cython_lapack, subspace_angles

from benchmarks import data
from benchmarks.measure import format_algorithms, measure_time
from numballe import EmbeddingWarning, LocallyLinearEmbedding
from numballe._neighbors.brute import build_brute_index
from numballe._neighbors.kd_tree import build_tree_index
from numballe._runtime import blas
from numballe._runtime.kernels import subroutine
from numballe._solvers.iterative.lobpcg import solve_by_lobpcg
from numballe._solvers.iterative.multigrid import MultigridPreconditioner

# Fits are repeated until they total this many seconds.
MIN_TOTAL_SECONDS = 4
# In radians. Each variant is within 10 * tol = 1e-5 of the exact embedding.
MAX_ANGLE = 2e-5
# An approximate search gives a slightly different graph, and so a different eigenproblem.
MAX_APPROXIMATE_ANGLES = {"nndescent": 0.05}


def build_reordered_brute_index(rows, n_neighbors, algorithm="auto", overwrite_input=False):
    tree = build_tree_index(rows, n_neighbors, overwrite_input)
    index = build_brute_index(tree.rows, n_neighbors)
    index.order = tree.order
    return index


@subroutine
def compute_gram_by_blas(vectors, out):
    n_vectors, n_features = vectors.shape
    stride = out.shape[1]
    blas.dsyrk(
        (
            blas.LOWER,
            blas.TRANSPOSE,
            n_vectors,
            n_features,
            1.0,
            vectors,
            n_features,
            0.0,
            out,
            stride,
        )
    )
    # dsyrk fills only the column-major lower triangle, and callers read both.
    for row in range(n_vectors):
        for column in range(row):
            out[row, column] = out[column, row]


dposv = blas._bind_routine(cython_lapack, "dposv")


@subroutine
def solve_by_lapack(matrix, vector, ridge):
    n_rows = matrix.shape[1]
    for row in range(n_rows):
        matrix[row, row] += ridge
    dposv((blas.UPPER, n_rows, 1, matrix, n_rows, vector, n_rows, 0))


def solve_by_multigrid(problem, callback):
    explicit_problem = replace(problem, matrix=problem.alignment_matrix, is_factored=False)
    return solve_by_lobpcg(
        explicit_problem, MultigridPreconditioner(explicit_problem, affine=False), "multigrid"
    )


def load_shifted_fashion_mnist(n_shifts):
    """Return ``n_shifts`` versions of Fashion-MNIST, shifted by up to one pixel along each axis."""
    images = data.load_fashion_mnist(70_000)[0].reshape(-1, 28, 28)
    offsets = [(down, right) for down in (0, 1, -1) for right in (0, 1, -1)][:n_shifts]
    return np.vstack([np.roll(images, offset, (1, 2)) for offset in offsets]).reshape(-1, 784), None


# Name: the data generator, the method, the private name to patch, and its replacement.
PARTS = {
    "tridiagonal": (
        lambda: data.rotate_into_dimension(data.make_roll(10_000), 50),
        "modified",
        "_rows.local_eigh.MAX_SMALL_SIZE",
        0,
    ),
    "gram": (
        lambda: data.rotate_into_dimension(data.make_roll(5000), 784),
        "standard",
        "_rows.dense.compute_gram_matrix",
        compute_gram_by_blas,
    ),
    "cholesky": (
        lambda: data.make_roll(100_000),
        "standard",
        "_patches.barycentric_weights.solve_positive_definite",
        solve_by_lapack,
    ),
    "tree": (
        lambda: data.rotate_into_dimension(data.make_roll(300_000), 30),
        "standard",
        "_neighbors.neighbor_graph.build_index",
        build_reordered_brute_index,
    ),
    "recentring": (
        lambda: data.make_clusters(20_000, 50, 5, 1e-4),
        "ltsa",
        "_neighbors.brute.MAX_NEAR_DUPLICATES",
        -1,
    ),
    "bicgstab": (
        lambda: data.make_single_cell_data(20_000),
        "standard",
        "_solvers.selection.solve_by_krylov",
        solve_by_multigrid,
    ),
    "affine": (
        lambda: data.make_solid(60_000),
        "ltsa",
        "_solvers.selection._SolverSelector._needs_affine_basis",
        lambda selector: False,
    ),
    "cuts": (
        lambda: data.make_solid(20_000),
        "standard",
        "_solvers.direct.separator.MAX_BAND_WIDTH",
        2,
    ),
    "sparse": (
        lambda: data.make_documents(8000, 20_000),
        "standard",
        "_rows.sparse.MAX_SCATTER_FEATURES",
        0,
    ),
    "nndescent": (
        lambda: load_shifted_fashion_mnist(6),
        "ltsa",
        "_neighbors.selection.MAX_EXACT_ROWS",
        np.inf,
    ),
}
PARAMETER_OVERRIDES = {"affine": {"n_neighbors": 15, "n_components": 3}, "cholesky": {"n_jobs": 2}}


def run_variant(name, is_replaced, is_timed):
    """Return the shortest time in seconds, the embedding, and the algorithms that were used."""
    load_data, method, target, replacement = PARTS[name]
    if is_replaced:
        patch(f"numballe.{target}", replacement).start()
    warnings.simplefilter("ignore", EmbeddingWarning)
    X = load_data()[0]
    times = []
    parameters = {"n_neighbors": 12, "n_jobs": 1} | PARAMETER_OVERRIDES.get(name, {})
    estimator = LocallyLinearEmbedding(method=method, **parameters)
    # The first fit may compile, which matters only if the fit is short.
    while not times or (
        is_timed and sum(times[1:]) < MIN_TOTAL_SECONDS and sum(times) < 15 * MIN_TOTAL_SECONDS
    ):
        times.append(measure_time(estimator.fit, X)[0])
    return min(times), estimator.embedding_, format_algorithms(estimator.diagnostics_)


def compare_variants(name, original_result, replacement_result, is_timed):
    """Print one line for two results of ``run_variant``, and return whether they agree."""
    seconds, embedding, algorithms = original_result
    replacement_seconds, replacement_embedding, _ = replacement_result
    angle = subspace_angles(embedding, replacement_embedding).max()
    max_angle = MAX_APPROXIMATE_ANGLES.get(name, MAX_ANGLE)
    if angle > max_angle:
        result = f"MISMATCH: the angle exceeds {max_angle:g}"
    elif is_timed:
        result = f"{seconds:6.2f} s, without it {replacement_seconds:6.2f} s: "
        result += f"{replacement_seconds / seconds:.2f}×"
    else:
        result = "the embeddings agree"
    print(f"{name:12}{result} ({algorithms}; angle {angle:.1e} rad)", flush=True)
    return angle <= max_angle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=PARTS)
    parser.add_argument("--verify-only", action="store_true", help="fit once, and report no times")
    arguments = parser.parse_args()
    is_timed = not arguments.verify_only
    agreements = []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in arguments.names or PARTS:
            results = pool.map(run_variant, [name] * 2, [False, True], [is_timed] * 2)
            agreements.append(compare_variants(name, *results, is_timed))
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
