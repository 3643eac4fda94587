"""Timers, and the worker process in which ``python -m benchmarks`` measures one case."""

import pickle
import resource
import sys
import time
import warnings

import numpy as np

from benchmarks.cases import CASES

# Calls are repeated for about this long, and the median is reported.
REPEAT_SECONDS = 3.0
MAX_REPEATS = 1000
# A first call that takes longer is not dominated by compilation, and is not repeated.
MAX_COMPILE_SECONDS = 15
TAPKEE_METHODS = {"standard": "lle", "hessian": "hlle", "ltsa": "ltsa"}


def measure_time(function, *arguments, clock=time.perf_counter):
    """Call ``function`` once, and return the elapsed seconds and its result."""
    start_time = clock()
    result = function(*arguments)
    return clock() - start_time, result


def measure_median_time(function, warm_up, min_total_seconds=REPEAT_SECONDS):
    """Return the median seconds of repeated calls, and the last result.

    With ``warm_up``, an untimed call first compiles or loads the kernels.
    """
    if warm_up:
        function()
    times = []
    while sum(times) < min_total_seconds and len(times) < MAX_REPEATS:
        seconds, result = measure_time(function)
        times.append(seconds)
    return float(np.median(times)), result


def measure_min_time(function, may_compile, min_total_seconds=0.3):
    """Return the minimum seconds of calls that take ``min_total_seconds`` in total.

    With ``may_compile``, a first call shorter than MAX_COMPILE_SECONDS is always repeated.
    """
    times = []
    while sum(times) < min_total_seconds or (
        may_compile and len(times) < 2 and times[0] < MAX_COMPILE_SECONDS
    ):
        times.append(measure_time(function)[0])
    return min(times)


def measure_alternately(functions, n_runs, clock=time.perf_counter):
    """Call each value of ``functions`` in round-robin order, ``n_runs`` times.

    Return a dict with the same keys, of the seconds and the result of each one's fastest call.
    Alternation exposes all the functions to the same variations in the machine's load.
    """
    fastest_runs = {}
    for _ in range(n_runs):
        for name, function in functions.items():
            seconds, result = measure_time(function, clock=clock)
            if name not in fastest_runs or seconds < fastest_runs[name][0]:
                fastest_runs[name] = seconds, result
    return fastest_runs


def get_peak_memory():
    """Return the peak resident memory of this process, in bytes."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _create_estimator(library, case):
    if library == "numballe":
        from numballe import LocallyLinearEmbedding

        return LocallyLinearEmbedding(random_state=0, **case.parameters, **case.numballe_parameters)
    from sklearn.manifold import LocallyLinearEmbedding

    return LocallyLinearEmbedding(random_state=0, n_jobs=-1, **case.parameters)


def _embed_with_tapkee(X, parameters):
    import tapkee

    return tapkee.embed(
        np.asfortranarray(X.T),
        method=TAPKEE_METHODS[parameters["method"]],
        num_neighbors=parameters["n_neighbors"],
        target_dimension=parameters["n_components"],
        check_connectivity=False,
    )


def _measure_nndescent_time(X):
    from pynndescent import NNDescent

    points = X.astype(np.float32, copy=False)
    return measure_median_time(
        lambda: NNDescent(points, n_neighbors=30, random_state=0).neighbor_graph, warm_up=True
    )[0]


def measure_case(library, case):
    """Return the measurements of ``library`` on ``case``; for "nndescent", a line of text."""
    X, _ = case.load_data()
    stages = {}
    is_numballe = library == "numballe"
    if library == "nndescent":
        return f"{_measure_nndescent_time(X):10.5f} s for pynndescent's 30-neighbour graph alone"
    if library == "tapkee":
        seconds, embedding = measure_median_time(
            lambda: _embed_with_tapkee(X, case.parameters), warm_up=False
        )
    elif case.n_queries:
        estimator = _create_estimator(library, case).fit(X[: -case.n_queries])
        seconds, query_embedding = measure_median_time(
            lambda: estimator.transform(X[-case.n_queries :]), warm_up=is_numballe
        )
        embedding = np.vstack([estimator.embedding_, query_embedding])
    else:

        def fit_estimator():
            estimator = _create_estimator(library, case).fit(X)
            return estimator.embedding_, getattr(estimator, "diagnostics_", None)

        seconds, (embedding, diagnostics) = measure_median_time(fit_estimator, warm_up=is_numballe)
        if is_numballe:
            stages = {format_algorithms(diagnostics): None, **diagnostics.seconds}
    return {"seconds": seconds, "peak": get_peak_memory(), "embedding": embedding, "stages": stages}


def format_algorithms(diagnostics):
    """Return the names of the neighbour search and the solver that a fit used."""
    return f"{diagnostics.neighbor_route}, {diagnostics.solver_route}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    library, case_name, output_path = sys.argv[1:]
    with open(output_path, "wb") as file:
        pickle.dump(measure_case(library, CASES[case_name]), file)
