"""Time whole fits with numballe's thread pool and with ``concurrent.futures.ThreadPoolExecutor``.

The executor replaces ``threads.dispatch_chunks``, and so also its ``prange`` backend. Both variants
run the same kernels on the same chunks. They alternate, and the minimum time of each is reported.
The ratio is reported only if both give the same embedding; otherwise the exit status is 1.
Arguments name the problems to run.
"""

import argparse
import functools
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np

from benchmarks import data
from benchmarks.measure import measure_time
from numballe import EmbeddingWarning, LocallyLinearEmbedding
from numballe._runtime import threads

# Each problem is repeated for about this long, and at least MIN_REPEATS times.
SECONDS_PER_PROBLEM = 4
MIN_REPEATS = 3

# Name: the method, and a function that generates the data.
# The first problem is too small to use threads, so its ratio shows the measurement noise.
PROBLEMS = {
    "standard-roll-2k": ("standard", lambda: data.make_roll(2000)),
    "ltsa-roll-10k": ("ltsa", lambda: data.make_roll(10_000)),
    "elastic-roll-2k": ("elastic", lambda: data.make_roll(2000)),
    "standard-roll-100k": ("standard", lambda: data.make_roll(100_000)),
    "ltsa-roll-100k": ("ltsa", lambda: data.make_roll(100_000)),
    "ltsa-784d-5k": ("ltsa", lambda: data.rotate_into_dimension(data.make_roll(5000), 784)),
    "standard-50d-3k": ("standard", lambda: data.make_single_cell_data(3000)),
    "standard-50d-20k": ("standard", lambda: data.make_single_cell_data(20_000)),
    "elastic-50d-20k": ("elastic", lambda: data.make_single_cell_data(20_000)),
}


def dispatch_to_executor(executor, entry_points, bounds, arguments):
    """Run chunk 0 on the calling thread, as the pool does, and the other chunks on ``executor``."""
    kernel = entry_points._kernel
    futures = [
        executor.submit(kernel, worker, bounds[worker], bounds[worker + 1], *arguments)
        for worker in range(1, len(bounds) - 1)
    ]
    kernel(0, bounds[0], bounds[1], *arguments)
    for future in futures:
        future.result()
    return True


def measure_fit_time(estimator, X, dispatch_chunks):
    """Return the seconds that one fit takes with ``dispatch_chunks``."""
    with patch.object(threads, "dispatch_chunks", dispatch_chunks):
        return measure_time(estimator.fit, X)[0]


def compare_dispatchers(name, executor, n_jobs, is_timed):
    """Print one line for the problem ``name``, and return whether the embeddings are equal."""
    method, generate_data = PROBLEMS[name]
    X = generate_data()[0]
    estimator = LocallyLinearEmbedding(method=method, n_neighbors=12, n_jobs=n_jobs, random_state=0)
    pool_dispatcher = threads.dispatch_chunks
    executor_dispatcher = functools.partial(dispatch_to_executor, executor)
    n_dispatches = 0

    def count_and_dispatch(*arguments):
        nonlocal n_dispatches
        n_dispatches += 1
        return executor_dispatcher(*arguments)

    # These two fits also compile or load the kernels, so they are not timed.
    expected = estimator.fit(X).embedding_
    with patch.object(threads, "dispatch_chunks", count_and_dispatch):
        actual = estimator.fit(X).embedding_
    is_equal = np.array_equal(actual, expected)
    if not is_equal:
        result = f"MISMATCH: the embeddings differ by up to {abs(actual - expected).max():.1e}"
    elif is_timed:
        pool_times, executor_times = [], []
        deadline = time.perf_counter() + SECONDS_PER_PROBLEM
        while len(pool_times) < MIN_REPEATS or time.perf_counter() < deadline:
            pool_times.append(measure_fit_time(estimator, X, pool_dispatcher))
            executor_times.append(measure_fit_time(estimator, X, executor_dispatcher))
        result = (
            f"pool {min(pool_times):7.4f} s, executor {min(executor_times):7.4f} s: "
            f"{min(executor_times) / min(pool_times):.2f}× (best of {len(pool_times)})"
        )
    else:
        result = "the embeddings are identical"
    print(f"{name:20}{n_dispatches:6} dispatches, {result}", flush=True)
    return is_equal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=PROBLEMS)
    parser.add_argument("--n-jobs", type=int, default=-1, help="as the estimator's n_jobs")
    parser.add_argument("--verify-only", action="store_true", help="compare, and report no times")
    arguments = parser.parse_args()
    with threads.acquire_global_lock(arguments.n_jobs):
        n_threads = threads.get_thread_count()
    if n_threads < 2:
        parser.error(f"--n-jobs={arguments.n_jobs} gives one thread, and at least two are needed")
    print(f"{n_threads} threads")
    warnings.simplefilter("ignore", EmbeddingWarning)
    with ThreadPoolExecutor(n_threads - 1) as executor:
        agreements = [
            compare_dispatchers(name, executor, n_threads, is_timed=not arguments.verify_only)
            for name in arguments.names or PROBLEMS
        ]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
