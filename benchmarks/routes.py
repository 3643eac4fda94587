"""Compare the time of eigen_solver="auto" with that of each eigensolver, on the same matrix."""

import time
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.measure import measure_time
from numballe._config import FitConfig, Hyperparameters
from numballe._methods.spectral.embedding import build_eigenproblem
from numballe._methods.spectral.method import SPECTRAL_METHODS
from numballe._preprocessing.sample_graph import build_sample_graph
from numballe._preprocessing.training_data import load_training_data
from numballe._runtime.threads import acquire_global_lock
from numballe._solvers.direct.solver import DirectSolver
from numballe._solvers.eigenproblem import ConvergenceError
from numballe._solvers.iterative.krylov import solve_by_krylov
from numballe._solvers.selection import solve_eigenproblem

# Name: the data generator, n_neighbors and n_components.
DATASETS = {
    "roll 50,000": (lambda: data.make_roll(50_000), 12, 2),
    "solid 30,000": (lambda: data.make_solid(30_000), 15, 3),
    "4-D box 30,000": (lambda: data.make_curved_box(30_000, 4), 20, 4),
    "6-D box 15,000": (lambda: data.make_curved_box(15_000, 6), 15, 2),
    "fashion 10,000": (lambda: data.load_fashion_mnist(10_000), 12, 2),
    "fashion 30,000": (lambda: data.load_fashion_mnist(30_000), 12, 2),
}


def create_problem_factory(X, method, n_neighbors, n_components, normalize_diagonal=False):
    """Build the neighbour graph of X, and return a function that builds its eigenproblem.

    An eigenproblem caches derived matrices, so each timed solver needs a new one.
    """
    model = SPECTRAL_METHODS[method].model
    min_neighbors = model.get_min_neighbors(n_components)
    config = FitConfig(method, n_neighbors, n_components, min_neighbors=min_neighbors)
    training_data = load_training_data(X, config, has_neighbors=False)
    graph = build_sample_graph(training_data, config, n_neighbors).graph
    params = Hyperparameters(n_neighbors, config.reg, normalize_diagonal=normalize_diagonal)
    return partial(build_eigenproblem, model, graph.truncate_neighbors(n_neighbors), params, config)


def measure_solver(solve, problem):
    """Return the processor time of ``solve(problem)`` and the name of the solver that converged."""
    try:
        seconds, solution = measure_time(solve, problem, clock=time.process_time)
    except ConvergenceError:
        return np.inf, "no convergence"
    return seconds, solution.solver_name


def compare_solvers(X, method, n_neighbors, n_components):
    """Return the result of ``measure_solver`` for "auto", and then for each other solver."""
    is_standard = method == "standard"
    build_problem = create_problem_factory(
        X, method, n_neighbors, n_components, normalize_diagonal=not is_standard
    )
    solvers = [
        lambda problem: solve_eigenproblem(problem, "auto"),
        lambda problem: solve_eigenproblem(problem, "lobpcg"),
        lambda problem: DirectSolver(problem).solve(),
    ]
    if is_standard:
        solvers.append(solve_by_krylov)
    return [measure_solver(solve, build_problem()) for solve in solvers]


def main():
    for method in ("standard", "ltsa"):
        compare_solvers(data.make_solid(10_000)[0], method, 15, 3)  # Compile the kernels.
        for name, (load_data, n_neighbors, n_components) in DATASETS.items():
            results = compare_solvers(load_data()[0], method, n_neighbors, n_components)
            (auto_seconds, selected_solver), *alternatives = results
            timings = ", ".join(f"{solver} {seconds:.2f}" for seconds, solver in alternatives)
            print(
                f"{name:16}{method:9} auto: {selected_solver} {auto_seconds:.2f} s, "
                f"{auto_seconds / min(alternatives)[0]:.2f}× the fastest of {timings}",
                flush=True,
            )


if __name__ == "__main__":
    with acquire_global_lock(1):
        main()
