"""Time random combinations of data shape, intrinsic dimension and parameters against scikit-learn.

Arguments: the number of problems, and a seed. A new seed gives inputs that were not used in tuning.
"""

import sys
import warnings

import numpy as np
from sklearn import manifold

import numballe
from benchmarks import data
from benchmarks.cases import METHODS
from benchmarks.measure import measure_min_time

N_REPORTED_PROBLEMS = 8
# These limit each of scikit-learn's fits to a few seconds.
MAX_SAMPLES = 3000
MAX_PATCH_ENTRIES = 2e7


def generate_problem(rng):
    def sample_log_uniform(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    while True:
        n_samples = sample_log_uniform(200, MAX_SAMPLES)
        n_features = sample_log_uniform(3, 4000)
        n_neighbors = sample_log_uniform(5, 300)
        n_components = sample_log_uniform(1, 50)
        dimension = sample_log_uniform(1, 30)
        method = rng.choice(METHODS, p=[0.55, 0.15, 0.15, 0.15])
        n_quadratic_terms = n_components * (n_components + 3) // 2
        lower_bound = {"standard": 0, "hessian": n_quadratic_terms}.get(method, n_components + 1)
        if (
            max(n_components, dimension + 1) <= n_features
            and lower_bound < n_neighbors < n_samples / 2
            and n_samples * n_neighbors * n_neighbors < MAX_PATCH_ENTRIES
        ):
            break
    distribution = rng.choice(["uniform", "skewed", "clustered"])
    X = data.make_curved_box(n_samples + 100, dimension, seed=rng.integers(2**31))[0]
    if distribution == "skewed":
        X = X**3
    elif distribution == "clustered":
        X += rng.normal(0, 2, (6, dimension + 1))[rng.integers(6, size=len(X))]
    X = data.rotate_into_dimension((X, None), n_features, noise=0.01 / n_features**0.5)[0]
    name = (
        f"{method} n={n_samples} D={n_features} k={n_neighbors} d={n_components} "
        f"dimension={dimension} {distribution}"
    )
    parameters = {"method": str(method), "n_neighbors": n_neighbors, "n_components": n_components}
    return name, X[:n_samples], X[n_samples:], parameters


def measure_calls(library, X, X_new, parameters):
    estimator = library.LocallyLinearEmbedding(random_state=0, **parameters)
    calls = {
        "fit": lambda: estimator.fit(X),
        "transform 100": lambda: estimator.transform(X_new),
        "transform 1": lambda: estimator.transform(X_new[:1]),
    }
    return {
        name: measure_min_time(call, may_compile=library is numballe, min_total_seconds=0.03)
        for name, call in calls.items()
    }


def main(n_problems=60, seed=0):
    rng = np.random.default_rng(seed)
    ratios = {}
    n_errors = 0
    for _ in range(n_problems):
        name, *problem = generate_problem(rng)
        numballe_times = measure_calls(numballe, *problem)
        try:
            sklearn_times = measure_calls(manifold, *problem)
        except ValueError:
            n_errors += 1
            continue
        for call, seconds in numballe_times.items():
            ratios.setdefault(call, []).append((sklearn_times[call] / seconds, seconds, name))
    print(f"scikit-learn raised ValueError on {n_errors} of {n_problems} problems")
    for call, results in ratios.items():
        median_ratio = np.median([ratio for ratio, *_ in results])
        print(f"{call}: median speed-up {median_ratio:.1f}×; the lowest speed-ups:")
        for ratio, seconds, name in sorted(results)[:N_REPORTED_PROBLEMS]:
            print(f"{ratio:8.2f}×{seconds:10.5f} s  {name}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*map(int, sys.argv[1:]))
