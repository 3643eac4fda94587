"""Measure the errors of method="rigid" on flat and closed surfaces, and its time against "ltsa"."""

import argparse
import functools
import time
import warnings

import numpy as np
from sklearn.manifold import Isomap

from benchmarks import data, surfaces
from benchmarks.measure import measure_median_time, measure_time
from numballe import LocallyLinearEmbedding

MAX_ISOMAP_SAMPLES = 10_000
SHAPES = {
    "roll": data.make_roll,
    "hole": functools.partial(data.make_roll, hole=True),
    "s-curve": data.make_s_surface,
    "solid": data.make_solid,
    "rotated": lambda n_samples: data.rotate_into_dimension(data.make_roll(n_samples), 100),
    "noisy": functools.partial(data.make_roll, noise=0.2),
}


def report_flat_manifold(shape, n_samples, with_isomap):
    X, ground_truth = SHAPES[shape](n_samples)
    line = f"{shape:8}{n_samples:10,}"
    parameters = {"n_neighbors": 12, "n_components": ground_truth.shape[1]}
    models = {name: LocallyLinearEmbedding(method=name, **parameters) for name in ("rigid", "ltsa")}
    for model in models.values():
        model.fit(X[:20_000])  # Compile or load the kernels.
    if with_isomap and n_samples <= MAX_ISOMAP_SAMPLES:
        models["Isomap"] = Isomap(n_jobs=-1, **parameters)
    for name, model in models.items():
        seconds, Z = measure_median_time(
            functools.partial(model.fit_transform, X), warm_up=False, min_total_seconds=1
        )
        line += f"  {name} {seconds:.2f} s"
        if name != "ltsa":
            line += f", error {data.compute_procrustes_error(Z, ground_truth):.2%}"
    print(line, flush=True)


def report_surface(name, n_samples, n_seeds):
    """Print the largest errors over ``n_seeds``, and processor time against unrepaired "ltsa"."""
    errors = []
    seconds = np.zeros(2)
    for seed in range(n_seeds):
        X = surfaces.make_surface(name, n_samples, seed)
        for index, method in enumerate(("ltsa", "rigid")):
            parameters = {"method": method, "repair": method == "rigid", "n_jobs": 1}
            model = LocallyLinearEmbedding(n_neighbors=12, **parameters)
            if seed == 0:
                model.fit(X[:1000])  # Compile or load the kernels.
            seconds[index] += measure_time(model.fit, X, clock=time.process_time)[0] / n_seeds
        errors.append(surfaces.compute_map_errors(X, model.embedding_))
    stress, cut_fraction, false_neighbor_fraction = np.max(errors, axis=0)
    print(
        f"{name:13}{n_samples:10,}  stress {stress:.3f}, cut edges {cut_fraction:.1%}, "
        f"false neighbours {false_neighbor_fraction:.1%}, "
        f"{seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f} times ltsa",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample_counts", nargs="+", type=int)
    parser.add_argument("--shapes", nargs="+", choices=[*SHAPES, *surfaces.SURFACE_NAMES])
    parser.add_argument("--surfaces", action="store_true", help="run the closed and curved shapes")
    parser.add_argument("--draws", type=int, default=1, help="seeds per closed or curved shape")
    parser.add_argument(
        "--isomap", action="store_true", help="also fit Isomap, up to 10,000 samples"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for n_samples in arguments.sample_counts:
        for shape in arguments.shapes or (surfaces.SURFACE_NAMES if arguments.surfaces else SHAPES):
            if shape in SHAPES:
                report_flat_manifold(shape, n_samples, arguments.isomap)
            else:
                report_surface(shape, n_samples, arguments.draws)


if __name__ == "__main__":
    main()
