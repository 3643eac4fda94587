"""Compare the stages of the direct eigensolver with METIS, SuperLU and ARPACK. Needs pymetis."""

import numpy as np
import pymetis
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from benchmarks.data import make_roll
from benchmarks.measure import measure_alternately
from benchmarks.routes import create_problem_factory
from numballe._runtime.threads import acquire_global_lock
from numballe._solvers.block_vectors import pad_to_lanes
from numballe._solvers.direct.solver import DirectSolver
from numballe._solvers.lanczos import solve_by_lanczos


def measure_stage(function):
    """Return the seconds and the result of the faster of two calls. The first may compile."""
    return measure_alternately({"stage": function}, n_runs=2)["stage"]


def build_ordered_solver(problem):
    """Return a DirectSolver whose fill-reducing ordering has been computed."""
    solver = DirectSolver(problem)
    solver.is_within_budget(np.inf)
    return solver


def compare_stages(method, n_samples=100_000):
    """Print the time of the ordering, the factorisation and the iteration on a Swiss roll."""
    build_problem = create_problem_factory(make_roll(n_samples)[0], method, 12, 2)
    problem = build_problem()
    matrix = problem.matrix
    ordering_seconds, solver = measure_stage(lambda: build_ordered_solver(problem))
    factorization_seconds, (inverse, shift) = measure_stage(solver.build_inverse)
    lanczos_seconds, _ = measure_stage(
        lambda: solve_by_lanczos(problem, inverse, shift, "", lambda _: 1e-12)
    )

    upper_triangle = sp.triu(abs(matrix) + abs(matrix).T, 1)
    adjacency = sp.csr_array(upper_triangle + upper_triangle.T)
    graph = pymetis.CSRAdjacency(adjacency.indptr, adjacency.indices)
    metis_seconds, (order, _) = measure_stage(lambda: pymetis.nested_dissection(graph))
    order = np.asarray(order)
    permuted = sp.csc_array((matrix + 1e-13 * sp.eye_array(problem.size))[order][:, order])
    superlu_seconds, _ = measure_stage(
        lambda: splu(permuted, "NATURAL", 0.01, options={"SymmetricMode": True})
    )

    def apply_inverse(vector):
        block = problem.deflate_block(pad_to_lanes(vector.reshape(-1, 1)))
        return problem.deflate_block(inverse(block))[:, 0]

    operator = LinearOperator(matrix.shape, apply_inverse, dtype=float)
    arpack_seconds, _ = measure_stage(
        lambda: eigsh(operator, 3, ncv=8, tol=1e-5, v0=problem.generate_random_block(1))
    )
    print(
        f"{method}: ordering {ordering_seconds:.2f} s, METIS {metis_seconds:.2f} s; "
        f"factorisation {factorization_seconds:.2f} s, SuperLU {superlu_seconds:.2f} s; "
        f"block Lanczos {lanczos_seconds:.2f} s, eigsh {arpack_seconds:.2f} s"
    )


if __name__ == "__main__":
    with acquire_global_lock(None):
        compare_stages("standard")
        compare_stages("ltsa")
