"""Compare default fits with ``repair=False`` on random problems with a known ground truth.

The quality of an embedding is the lowest k-NN R² of a ground-truth coordinate or, for classes, the
1-NN accuracy. A fit has failed if its quality is below 0.5, and silently if it gave no warning.
"""

import argparse
import json
import time
import warnings

import numpy as np
from sklearn.datasets import make_blobs

from benchmarks import data
from benchmarks.failure_modes import compute_knn_r2, make_head_direction_cells, match_nearest_labels
from benchmarks.measure import measure_time
from numballe import LocallyLinearEmbedding

MIN_QUALITY_CHANGE = 0.05
MIN_USABLE_QUALITY = 0.5
MIN_GOOD_QUALITY = 0.95
SPECTRAL_METHODS = ("standard", "standard", "modified", "hessian", "ltsa")
OTHER_METHODS = ("elastic", "rigid", "auto")
# Each suite's methods, and the range from which n_samples is drawn log-uniformly.
SUITES = {
    "spectral": (SPECTRAL_METHODS, 400, 12_000),
    "other": (OTHER_METHODS, 400, 12_000),
    "large": (SPECTRAL_METHODS + OTHER_METHODS, 30_000, 80_000),
}


def sample_latent_points(rng, n_samples, dimension):
    """Sample points in a box from a uniform, a skewed or a normal distribution."""
    distribution = rng.choice(["uniform", "uniform", "skewed", "normal"])
    if distribution == "normal":
        latent = rng.normal(0.5, 0.17, (n_samples, dimension))
    else:
        latent = rng.random((n_samples, dimension))
        if distribution == "skewed":
            latent = latent ** rng.uniform(1.3, 2)
    return latent * np.r_[1, rng.uniform(0.3, 1, dimension - 1)]


def make_sinusoidal_manifold(rng, n_samples, dimension):
    """Return a box mapped through random sinusoids, and its latent coordinates."""
    latent = sample_latent_points(rng, n_samples, dimension)
    n_features = rng.integers(3 * dimension + 2, 40)
    frequencies = rng.normal(0, rng.uniform(1, 5), (dimension, n_features))
    return np.sin(latent @ frequencies + 7 * rng.random(n_features)), latent


def make_spiral(rng, n_samples):
    latent = sample_latent_points(rng, n_samples, 2).clip(-0.1, 1.1)
    angle = np.pi * (1.5 + rng.uniform(1, 3) * latent[:, 0])
    return np.c_[angle * np.cos(angle), 30 * latent[:, 1], angle * np.sin(angle)], latent


def make_classes(rng, n_samples):
    n_classes = rng.integers(2, 25)
    class_sizes = rng.multinomial(n_samples, rng.dirichlet(np.full(n_classes, 2)))
    cluster_std = rng.uniform(0.5, 3)
    n_features = rng.integers(5, 50)
    return make_blobs(
        class_sizes, n_features, cluster_std=cluster_std, random_state=rng.integers(2**31)
    )


def make_plane(rng, n_samples):
    latent = sample_latent_points(rng, n_samples, 2)
    return latent @ rng.normal(size=(2, 5)), latent


def make_ring(rng, n_samples):
    angle = rng.uniform(0, 2 * np.pi, n_samples)
    phases = angle[:, None] * rng.integers(1, 3, 12) + 7 * rng.random(12)
    circle = np.c_[np.cos(angle), np.sin(angle)]
    return np.c_[3 * circle, np.sin(phases) / 2], circle


GENERATORS = {
    "roll": lambda rng, n_samples: data.make_roll(
        n_samples, seed=rng.integers(2**31), hole=rng.random() < 0.3
    ),
    "s-curve": lambda rng, n_samples: data.make_s_surface(n_samples, seed=rng.integers(2**31)),
    "spiral": make_spiral,
    "plane": make_plane,
    "curve": lambda rng, n_samples: make_sinusoidal_manifold(rng, n_samples, 1),
    "surface": lambda rng, n_samples: make_sinusoidal_manifold(rng, n_samples, 2),
    "solid": lambda rng, n_samples: make_sinusoidal_manifold(rng, n_samples, rng.integers(3, 6)),
    "ring": make_ring,
    "counts": lambda rng, n_samples: make_head_direction_cells(
        n_samples, rng.integers(2**31), rng.choice([0, 5, 9])
    ),
    "classes": make_classes,
}


def contaminate_data(rng, X):
    """Append duplicates, outliers, near-duplicates or nothing to X. Return it and the choice."""
    contamination = rng.choice(["clean"] * 6 + ["duplicates", "outliers", "near-duplicates"])
    n_extra = rng.integers(3, 60)
    feature_scale = X.std(axis=0).mean()
    n_features = X.shape[1]
    duplicates = X[rng.integers(len(X), size=5 * n_extra)]
    outliers = X.mean(axis=0) + 6 * feature_scale * rng.normal(size=(n_extra // 3, n_features))
    near_duplicates = X[0] + 1e-4 * feature_scale * rng.normal(size=(n_extra, n_features))
    extra_samples = {
        "clean": X[:0],
        "duplicates": duplicates,
        "outliers": outliers,
        "near-duplicates": near_duplicates,
    }[contamination]
    return np.vstack([X, extra_samples]), contamination


def generate_problem(seed, suite="spectral"):
    """Return X, its ground truth, the estimator's parameters and a description for ``seed``."""
    rng = np.random.default_rng(seed)
    methods, min_samples, max_samples = SUITES[suite]
    generator_name = rng.choice(list(GENERATORS))
    n_samples = int(min_samples * (max_samples / min_samples) ** rng.random())
    X, ground_truth = GENERATORS[generator_name](rng, n_samples)
    noise = 0 if rng.random() < 0.4 else 10 ** rng.uniform(-2.7, -1.2)
    feature_scale = np.sqrt(X.var(axis=0).mean())
    if rng.random() < 0.25:
        X = data.rotate_into_dimension((X, None), X.shape[1] + rng.integers(5, 60))[0]
    X = X + noise * feature_scale * rng.normal(size=X.shape)
    X, contamination = contaminate_data(rng, X)
    n_components = ground_truth.shape[1] if ground_truth.ndim == 2 else 2
    method = str(rng.choice(methods))
    min_neighbors = {
        "hessian": n_components * (n_components + 3) // 2 + 1,
        "ltsa": n_components + 2,
        "rigid": n_components + 2,
    }.get(method, n_components + 1)
    n_neighbors = int(max(rng.choice([5, 5, 8, 10, 12, 15, 20, 30]), min_neighbors))
    parameters = {"method": method, "n_neighbors": n_neighbors, "n_components": n_components}
    description = (
        f"{generator_name} {X.shape} noise {noise:.3f} {contamination} "
        f"{method} k={n_neighbors} d={n_components}"
    )
    return X, ground_truth, parameters, description


def evaluate_fit(X, ground_truth, parameters):
    """Return a fit's quality, its warning or error message, its repairs and its processor time."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        try:
            estimator = LocallyLinearEmbedding(n_jobs=1, **parameters)
            seconds, _ = measure_time(estimator.fit, X, clock=time.process_time)
        except ValueError as error:
            return {"quality": 0.0, "message": str(error), "repairs": [], "seconds": 0.0}
    Z = estimator.embedding_[: len(ground_truth)]
    # Jitter prevents a collapsed embedding from scoring well through its low-order digits.
    Z = Z + 1e-3 * estimator.embedding_.std(axis=0) * np.random.default_rng(0).normal(size=Z.shape)
    if ground_truth.ndim == 2:
        quality = compute_knn_r2(Z, ground_truth)
    else:
        quality = match_nearest_labels(Z, ground_truth).mean()
    return {
        "quality": max(quality, 0.0),
        "message": " ".join(str(warning.message) for warning in caught_warnings),
        "repairs": list(estimator.diagnostics_.repairs),
        "seconds": seconds,
    }


def format_summary(results):
    """Summarise a list of (description, default fit, fit with ``repair=False``)."""
    _, default_fits, unrepaired_fits = zip(*results, strict=True)
    default_quality = np.array([fit["quality"] for fit in default_fits])
    unrepaired_quality = np.array([fit["quality"] for fit in unrepaired_fits])
    has_message = np.array([bool(fit["message"]) for fit in default_fits])
    has_failed = default_quality < MIN_USABLE_QUALITY
    masks = {
        "better": default_quality > unrepaired_quality + MIN_QUALITY_CHANGE,
        "worse": default_quality < unrepaired_quality - MIN_QUALITY_CHANGE,
        "failed": has_failed,
        "failed silently": has_failed & ~has_message,
        "warned although good without repair": (unrepaired_quality > MIN_GOOD_QUALITY)
        & has_message,
    }
    lines = [", ".join(f"{name} {mask.mean():.1%}" for name, mask in masks.items())]
    for name, fits in [("default", default_fits), ("repair=False", unrepaired_fits)]:
        mean_quality = np.mean([fit["quality"] for fit in fits])
        total_seconds = sum(fit["seconds"] for fit in fits)
        lines.append(
            f"{name}: mean quality {mean_quality:.4f}, processor time {total_seconds:.1f} s"
        )
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n_problems", type=int, nargs="?", default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--suite", choices=SUITES, default="spectral")
    parser.add_argument("--save", metavar="FILE", help="write each problem's results as JSON")
    arguments = parser.parse_args()
    results = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.n_problems):
        X, ground_truth, parameters, description = generate_problem(seed, arguments.suite)
        default_fit = evaluate_fit(X, ground_truth, {**parameters, "repair": True})
        unrepaired_fit = evaluate_fit(X, ground_truth, {**parameters, "repair": False})
        results.append([f"{seed} {description}", default_fit, unrepaired_fit])
    if arguments.save:
        with open(arguments.save, "w") as file:
            json.dump(results, file)
    print(format_summary(results))


if __name__ == "__main__":
    main()
