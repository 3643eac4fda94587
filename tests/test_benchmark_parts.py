"""The benchmarks' replacement kernels, patch targets, timers and quality measure."""

import pkgutil

import numba
import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks import parts, real, routes
from benchmarks.data import make_roll
from benchmarks.measure import measure_alternately
from numballe._runtime.threads import acquire_global_lock


def test_blas_gram_fills_both_triangles():
    vectors = np.random.default_rng(0).normal(size=(5, 9))
    out = np.zeros((7, 6))
    numba.njit(lambda *arguments: parts.compute_gram_by_blas(*arguments))(vectors, out)
    np.testing.assert_allclose(out[:5, :5], vectors @ vectors.T)


def test_lapack_solve_solves_the_regularized_system():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(5, 9))
    rhs = rng.normal(size=5)
    gram = vectors @ vectors.T
    scratch = np.vstack([gram, rhs])  # the layout that the weights kernel passes
    numba.njit(lambda *arguments: parts.solve_by_lapack(*arguments))(scratch, scratch[5], 0.5)
    np.testing.assert_allclose(scratch[5], np.linalg.solve(gram + 0.5 * np.eye(5), rhs))


def test_no_speedup_is_reported_for_different_embeddings(capsys):
    Z, noise = np.random.default_rng(0).normal(size=(2, 100, 2))
    assert parts.compare_variants("gram", (1.0, Z, ""), (3.0, -Z, ""), is_timed=True)
    assert "3.00×" in capsys.readouterr().out
    assert not parts.compare_variants("gram", (1.0, Z, ""), (3.0, Z + 1e-3 * noise, ""), True)
    assert "×" not in capsys.readouterr().out


@pytest.mark.parametrize("name", parts.PARTS)
def test_patch_target_exists(name):
    _, _, target, _ = parts.PARTS[name]
    pkgutil.resolve_name(f"numballe.{target}")


def test_problem_factory_builds_an_eigenproblem():
    with acquire_global_lock(1):
        build_problem = routes.create_problem_factory(make_roll(200)[0], "standard", 8, 2)
        assert build_problem().matrix.shape == (200, 200)


def test_alternating_timer_keeps_the_fastest_run_of_each_function():
    timestamps = iter([0, 5, 0, 2, 0, 3, 0, 4])
    call_indices = iter(range(4))
    functions = dict.fromkeys(["first", "second"], call_indices.__next__)
    fastest_runs = measure_alternately(functions, n_runs=2, clock=timestamps.__next__)
    assert fastest_runs == {"first": (3, 2), "second": (2, 1)}


def test_batched_neighbors_match_a_kd_tree():
    X = np.random.default_rng(0).normal(1000, 1, (2 * real.BATCH_SIZE + 3, 4)).astype(np.float32)
    query_indices = np.array([0, real.BATCH_SIZE, len(X) - 1])
    expected = KDTree(X).query(X[query_indices], 11)[1][:, 1:]
    actual = real.find_exact_neighbors(X, query_indices, 10)
    np.testing.assert_array_equal(np.sort(actual), np.sort(expected))


def test_retention_is_one_for_rescaled_axes_and_low_for_a_random_embedding():
    X, noise = np.random.default_rng(0).normal(size=(2, 2000, 2))
    query_indices = np.arange(50)
    neighbors = real.find_exact_neighbors(X, query_indices, 10)
    assert real.compute_neighbor_retention(X * [1, 1000], query_indices, neighbors) == 1
    assert real.compute_neighbor_retention(noise, query_indices, neighbors) < 0.15
