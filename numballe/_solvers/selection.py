"""Selection of the eigensolver, and the order of the fallbacks if it fails."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from numballe._runtime import threads
from numballe._runtime.memory import TooLargeError
from numballe._runtime.progress import logger, time_stage
from numballe._solvers import cost_model
from numballe._solvers.arpack_eigsh import solve_by_arpack
from numballe._solvers.dense import solve_dense
from numballe._solvers.direct.solver import DirectSolver
from numballe._solvers.eigenproblem import (
    ConvergenceError,
    Eigenproblem,
    Eigensolution,
    IterationCallback,
    ignore_iteration,
)
from numballe._solvers.iterative.krylov import KrylovInverse, solve_by_krylov
from numballe._solvers.iterative.lobpcg import (
    INVERSE_ROUND_ITERATIONS,
    MIN_ROWS_PER_COLUMN,
    build_inverse_preconditioner,
    solve_by_lobpcg,
)
from numballe._solvers.iterative.multigrid import MultigridPreconditioner, annihilates_coordinates
from numballe._solvers.lanczos import get_block_width

EIGEN_SOLVERS = ("auto", "arpack", "dense", "lobpcg")
# Up to here LAPACK ends before a sparse solver has ordered the matrix and iterated.
MAX_DENSE_ROWS = 300
# The dense solver, the last fallback, takes about a minute at this size.
MAX_DENSE_FALLBACK_ROWS = 8000
# A factorization this fast is used without estimating the cost of the iterative solvers.
NEGLIGIBLE_SECONDS = 0.02
# With fail_fast, the time limit for factorizing a high-dimensional graph as a fallback.
MAX_FAIL_FAST_SECONDS = 0.5
# ARPACK iterates on one vector, so its iterative solves cost this many times those of a block.
ARPACK_COST_FACTOR = 8
# The number of iterations between two comparisons with the cost of the factorization.
CALLBACK_INTERVAL = 16
# A graph is low-dimensional if its vertices fill more than this many breadth-first levels of the
# typical size. That holds for 2- and 3-dimensional manifolds, and not for noisy data.
MIN_LOW_DIMENSIONAL_LEVELS = 16

SolverCall = Callable[[], Eigensolution]


class _SolverSelector:
    """Orders the sparse eigensolvers for one problem by estimated cost.

    The ``generate_*`` methods are lazy: each fallback is chosen after the previous solver failed.
    """

    def __init__(self, problem: Eigenproblem) -> None:
        self._problem = problem
        self._direct_solver = DirectSolver(problem)
        self._has_tried_direct = False
        self._is_affine: bool | None = None

    def generate_auto_solvers(self) -> Iterator[SolverCall]:
        """Yield the solvers for ``eigen_solver="auto"``."""
        problem = self._problem
        if self._prefers_factorization():
            self._has_tried_direct = True
            yield self._direct_solver.solve
        # Activate the thread pool: no single product is long enough to, but their sequence gains.
        threads.choose_worker_count(np.inf)
        if problem.is_factored:
            yield partial(solve_by_krylov, problem, self._abort_if_factorization_is_cheaper)
        else:
            yield partial(
                self._solve_with_multigrid, "multigrid", self._abort_if_factorization_is_cheaper
            )
        if self._should_skip_fallbacks():
            return
        if not self._has_tried_direct:
            self._has_tried_direct = True
            yield self._direct_solver.solve
        yield partial(self._solve_with_multigrid, "multigrid", is_fallback=True)
        if problem.size <= MAX_DENSE_FALLBACK_ROWS:
            yield partial(solve_dense, problem)

    def generate_lobpcg_solvers(self) -> Iterator[SolverCall]:
        """Yield LOBPCG with each preconditioner, for ``eigen_solver="lobpcg"``."""
        # Multigrid converges slowly on the M of standard LLE, so it is only the fallback there.
        if not self._problem.is_factored:
            yield partial(self._solve_with_multigrid, "lobpcg-multigrid")
            yield self._run_lobpcg_with_factorization
        elif self._prefers_factorization():
            yield self._run_lobpcg_with_factorization
            yield self._run_lobpcg_with_krylov
        else:
            yield self._run_lobpcg_with_krylov
            yield self._run_lobpcg_with_factorization
        yield partial(self._solve_with_multigrid, "lobpcg-multigrid", is_fallback=True)

    def run_arpack(self) -> Eigensolution:
        """Run ARPACK on the factorization, on the Krylov inverse or on M, by estimated cost."""
        problem = self._problem
        if self._prefers_factorization(ARPACK_COST_FACTOR):
            inverse, _ = self._direct_solver.build_inverse()
            return solve_by_arpack(problem, inverse, self._direct_solver.estimate_min_residual)
        if problem.is_factored:
            krylov_inverse = KrylovInverse(problem, self._abort_if_factorization_is_cheaper)
            return solve_by_arpack(problem, krylov_inverse, krylov_inverse.estimate_min_residual)
        return solve_by_arpack(problem)

    def _solve_with_multigrid(
        self,
        solver_name: str,
        callback: IterationCallback = ignore_iteration,
        is_fallback: bool = False,
    ) -> Eigensolution:
        """Run LOBPCG with a V-cycle. The fallback uses the coarse space not yet tried."""
        affine = self._needs_affine_basis()
        if is_fallback:
            affine = self._problem.is_factored or not affine
        preconditioner = MultigridPreconditioner(self._problem, affine)
        return solve_by_lobpcg(self._problem, preconditioner, solver_name, callback)

    def _run_lobpcg_with_factorization(self) -> Eigensolution:
        inverse, _ = self._direct_solver.build_inverse()
        return solve_by_lobpcg(
            self._problem,
            build_inverse_preconditioner(self._problem, inverse),
            "lobpcg-factors",
            iterations_per_round=INVERSE_ROUND_ITERATIONS,
        )

    def _run_lobpcg_with_krylov(self) -> Eigensolution:
        return solve_by_lobpcg(
            self._problem,
            build_inverse_preconditioner(self._problem, KrylovInverse(self._problem)),
            "lobpcg-krylov",
            iterations_per_round=INVERSE_ROUND_ITERATIONS,
        )

    def _is_low_dimensional(self) -> bool:
        level_size = self._direct_solver.estimate_bfs_level_size()
        return MIN_LOW_DIMENSIONAL_LEVELS * level_size < self._problem.size

    def _needs_affine_basis(self) -> bool:
        """Return whether multigrid should use the affine coarse space, and cache the result.

        That space is cheap on a low-dimensional graph.
        """
        if self._is_affine is None:
            self._is_affine = (
                self._problem.is_factored
                or self._is_low_dimensional()
                or annihilates_coordinates(self._problem)
            )
        return self._is_affine

    def _should_skip_fallbacks(self) -> bool:
        """Return whether to stop after the iterative solver, to avoid a huge factorization.

        On a high-dimensional graph that solver fails if the lowest eigenvalues are clustered, as
        for eigenvectors localized on a few outliers. These are not worth minutes and gigabytes.
        """
        if self._has_tried_direct or self._is_low_dimensional() or not self._problem.fail_fast:
            return False
        return not self._can_factorize_within(lambda: MAX_FAIL_FAST_SECONDS)

    def _estimate_iterative_seconds(self, n_iterations: float | None = None) -> float:
        """Estimate the iterative eigensolver's time if its first solve takes ``n_iterations``.

        By default, ``n_iterations`` is predicted from the diameter of the graph.
        """
        problem = self._problem
        if n_iterations is None:
            diameter = self._direct_solver.estimate_graph_diameter()
            n_iterations = cost_model.estimate_iterations(problem, diameter)
        if problem.is_factored:
            return cost_model.estimate_krylov_seconds(problem, n_iterations)
        affine = self._needs_affine_basis()
        return cost_model.estimate_multigrid_seconds(problem, n_iterations, affine)

    def _can_factorize_within(self, estimate_seconds: Callable[[], float]) -> bool:
        """Return whether an untried factorization fits in memory and in ``estimate_seconds()``.

        The time limit is a callable because its estimate can run out of memory too.
        """
        if self._has_tried_direct:
            return False
        try:
            max_flops = estimate_seconds() * cost_model.FLOPS_PER_SECOND
            return self._direct_solver.is_within_budget(max_flops)
        except MemoryError:
            # Discard the partially updated ordering.
            self._direct_solver = DirectSolver(self._problem)
            return False

    def _prefers_factorization(self, iterative_cost_factor: float = 1.0) -> bool:
        """Return whether the factorization is estimated to be faster than iterative solves."""
        if self._can_factorize_within(lambda: NEGLIGIBLE_SECONDS):
            return True
        return self._can_factorize_within(
            lambda: iterative_cost_factor * self._estimate_iterative_seconds()
        )

    def _abort_if_factorization_is_cheaper(self, n_iterations: int) -> None:
        """Raise ``ConvergenceError`` once ``n_iterations`` makes the factorization cheaper."""
        if n_iterations % CALLBACK_INTERVAL:
            return
        if self._can_factorize_within(partial(self._estimate_iterative_seconds, n_iterations)):
            raise ConvergenceError(
                f"the iterative solver was stopped after {n_iterations} iterations, because a "
                "sparse factorization was estimated to be faster"
            )


def _generate_solvers(problem: Eigenproblem, eigen_solver: str) -> Iterator[SolverCall]:
    """Yield the solvers for ``eigen_solver``, in the order in which to try them."""
    block_width = get_block_width(problem.n_components)
    is_too_small = problem.size <= MIN_ROWS_PER_COLUMN * (block_width + 2)
    selector = _SolverSelector(problem)
    if eigen_solver == "arpack" and not is_too_small:
        yield selector.run_arpack
    if eigen_solver == "lobpcg" and not is_too_small:
        yield from selector.generate_lobpcg_solvers()
    elif eigen_solver == "dense" or is_too_small or problem.size <= MAX_DENSE_ROWS:
        yield partial(solve_dense, problem)
    else:
        yield from selector.generate_auto_solvers()


def solve_eigenproblem(problem: Eigenproblem, eigen_solver: str) -> Eigensolution:
    """Return the solution of the first solver that passes verification."""
    failures: list[Exception] = []
    with time_stage("eigensolver"):
        for run_solver in _generate_solvers(problem, eigen_solver):
            try:
                solution = run_solver()
            except (ConvergenceError, np.linalg.LinAlgError, MemoryError) as failure:
                logger.info("A solver for eigen_solver=%r failed: %s", eigen_solver, failure)
                # A traceback would keep this solver's arrays alive while the next one runs.
                failure.__cause__ = failure.__context__ = None
                failures.append(failure.with_traceback(None))
            else:
                logger.debug(
                    "The %s eigensolver converged: n_samples=%d, n_iterations=%d",
                    solution.solver_name,
                    problem.size,
                    solution.n_iterations,
                )
                return solution
    if all(isinstance(failure, MemoryError) for failure in failures):
        raise next((error for error in failures if isinstance(error, TooLargeError)), failures[0])
    raise ConvergenceError(
        f"No eigensolver converged with eigen_solver={eigen_solver!r} and "
        f"max_iter={problem.max_iter}: {'; '.join(map(str, failures))}. "
        "Increase max_iter or n_neighbors, or set n_landmarks."
    )


def run_all_solvers(problem: Eigenproblem) -> None:
    """Run every solver to compile it, including those only used for larger or harder problems."""
    for eigen_solver in EIGEN_SOLVERS:
        for run_solver in _generate_solvers(problem, eigen_solver):
            with contextlib.suppress(ConvergenceError):
                run_solver()
