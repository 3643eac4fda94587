"""Time whole fits of real data against umap-learn, if it is installed, and scikit-learn on request.

All estimators are warmed up, and then alternate in one process. Each one's fastest run is reported.
Retention is the fraction of a sample's 10 nearest neighbours in X that are among its 100 nearest in
the standardised embedding. Recall is ``diagnostics_.neighbor_recall``.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import time
import warnings
from functools import partial
from pathlib import Path

import llvmlite.binding
import numba
import numpy as np
from scipy.spatial import KDTree
from sklearn import manifold

from benchmarks import data
from benchmarks.measure import format_algorithms, get_peak_memory, measure_alternately
from numballe import LocallyLinearEmbedding

SETTINGS = {
    "elastic": {"method": "elastic"},
    "method-auto": {"method": "auto"},
    "standard-5": {"n_neighbors": 5},
    "standard": {"n_neighbors": 12},
    "ltsa": {"n_neighbors": 12, "method": "ltsa"},
    "modified": {"n_neighbors": 12, "method": "modified"},
    "hessian": {"n_neighbors": 12, "method": "hessian"},
    "auto": {"n_neighbors": "auto", "n_landmarks": "auto"},
    "ltsa-auto": {"n_neighbors": "auto", "n_landmarks": "auto", "method": "ltsa"},
}
DEFAULT_SETTINGS = ("elastic", "method-auto", "standard-5", "standard", "ltsa", "modified")
GENERATORS = {
    "fashion": data.load_fashion_mnist,
    "tokens": data.load_token_embeddings,
    "patches": data.load_image_patches,
    "cells": data.make_single_cell_data,
}
UMAP_NAME = "umap-learn"
# A fixed random_state would limit umap-learn to one thread.
UMAP_PARAMETERS = {"compatibility_layout": False, "random_state": None}
# The untimed fits that compile or load the kernels use at most this many samples.
MAX_WARM_UP_SAMPLES = 20_000
N_QUERIES = 500
N_INPUT_NEIGHBORS = 10
N_EMBEDDING_NEIGHBORS = 100
# The distances from the queries are computed for this many samples at a time.
BATCH_SIZE = 4096
# LLVM's processor features, in order of decreasing vector width.
VECTOR_WIDTHS = {"avx512f": 512, "avx2": 256, "avx": 256, "sse2": 128, "neon": 128}


def load_source(source):
    """Load X from ``NAME:N`` for a name in GENERATORS, a .npy file, or a .npz file's key X."""
    name, _, n_samples = source.partition(":")
    if name in GENERATORS:
        return GENERATORS[name](int(n_samples))[0]
    contents = np.load(source)
    return (contents["X"] if Path(source).suffix == ".npz" else contents).astype(np.float32)


def find_exact_neighbors(X, query_indices, n_neighbors):
    """Return the indices of each query's nearest other samples, in no particular order."""
    center = X[query_indices].mean(axis=0, dtype=np.float64)
    queries = X[query_indices] - center
    indices = np.empty((len(queries), 0), np.intp)
    distances = np.empty((len(queries), 0))
    for start in range(0, len(X), BATCH_SIZE):
        batch = X[start : start + BATCH_SIZE] - center
        batch_indices = np.arange(start, start + len(batch))
        # The query's squared norm is omitted, because it does not change the ranking.
        batch_distances = np.square(batch).sum(axis=1) - 2 * (queries @ batch.T)
        batch_distances[query_indices[:, None] == batch_indices] = np.inf
        distances = np.hstack([distances, batch_distances])
        indices = np.hstack([indices, np.broadcast_to(batch_indices, batch_distances.shape)])
        nearest = np.argpartition(distances, n_neighbors - 1, axis=1)[:, :n_neighbors]
        distances = np.take_along_axis(distances, nearest, axis=1)
        indices = np.take_along_axis(indices, nearest, axis=1)
    return indices


def compute_neighbor_retention(embedding, query_indices, input_neighbors):
    """Return the fraction of ``input_neighbors`` that are near their query in the embedding."""
    standardized = embedding / embedding.std(axis=0, dtype=np.float64)
    # One extra neighbour allows for the query itself.
    _, embedding_neighbors = KDTree(standardized).query(
        standardized[query_indices], N_EMBEDDING_NEIGHBORS + 1
    )
    is_retained = list(map(np.isin, input_neighbors, embedding_neighbors, strict=True))
    return float(np.mean(is_retained))


def describe_environment(arguments):
    """Return the processor's vector width, the thread count, and umap-learn's version and mode."""
    features = llvmlite.binding.get_host_cpu_features()
    extension = next((name for name in VECTOR_WIDTHS if features.get(name)), None)
    vectors = f"{VECTOR_WIDTHS[extension]}-bit vectors ({extension})" if extension else None
    parts = [
        f"processor {llvmlite.binding.get_host_cpu_name()}, {vectors or 'unknown vector width'}",
        f"{numba.get_num_threads()} threads",
    ]
    if numba.config.CPU_NAME:
        parts.append(f"compiled for {numba.config.CPU_NAME}")
    if "umap" in arguments.peers:
        mode = ", ".join(f"{name}={value}" for name, value in UMAP_PARAMETERS.items())
        parts.append(f"{UMAP_NAME} {importlib.metadata.version(UMAP_NAME)} ({mode})")
    clock_name = "processor" if arguments.cpu else "wall-clock"
    return "; ".join([*parts, f"{clock_name} time, best of {arguments.runs}"])


def fit_estimator(estimator_class, parameters, X):
    """Return the embedding and any diagnostics. The estimator's memory is released."""
    estimator = estimator_class(**parameters).fit(X)
    return estimator.embedding_, getattr(estimator, "diagnostics_", None)


def fit_sklearn(X):
    """Fit scikit-learn's standard LLE. Return its ValueError if the factorisation is singular."""
    parameters = {"n_jobs": -1, "random_state": 0, **SETTINGS["standard"]}
    try:
        return fit_estimator(manifold.LocallyLinearEmbedding, parameters, X)
    except ValueError as error:
        return error.with_traceback(None)


def prepare_fits(X, arguments):
    """Warm up the estimators, and return a function that fits X for each ``(name, n_jobs)``."""
    fits = {}
    subset = X[:MAX_WARM_UP_SAMPLES]
    if "umap" in arguments.peers:
        from umap import UMAP

        fit_estimator(UMAP, UMAP_PARAMETERS, subset)
        fits[UMAP_NAME, None] = partial(fit_estimator, UMAP, UMAP_PARAMETERS, X)
    if "sklearn" in arguments.peers:
        fits["sklearn", None] = partial(fit_sklearn, X)
    if len(subset) < len(X):
        # X may be large enough for the approximate search, which the subset would not compile.
        LocallyLinearEmbedding(n_neighbors=12, neighbors_algorithm="nndescent").fit(subset)
    for name in arguments.settings:
        fit_estimator(LocallyLinearEmbedding, SETTINGS[name], subset)
        for n_jobs in (None, 1, 2) if arguments.scaling else (None,):
            parameters = {**SETTINGS[name], "n_jobs": n_jobs}
            fits[name, n_jobs] = partial(fit_estimator, LocallyLinearEmbedding, parameters, X)
    return fits


def compute_scaling(one_thread_run, two_thread_run):
    """Return the speed-ups from a second thread, and the serial fraction by Amdahl's law."""
    one_thread_seconds, (_, one_thread_diagnostics) = one_thread_run
    two_thread_seconds, (_, two_thread_diagnostics) = two_thread_run
    speedup = one_thread_seconds / two_thread_seconds
    return {
        "one_thread_seconds": one_thread_seconds,
        "two_thread_seconds": two_thread_seconds,
        "speedup": speedup,
        # With a serial fraction f, 1 / speedup = f + (1 - f) / 2.
        "serial_fraction": 2 / speedup - 1,
        "stage_speedups": {
            stage: one_thread_diagnostics.seconds.get(stage, 0) / seconds
            for stage, seconds in two_thread_diagnostics.seconds.items()
            if seconds > two_thread_seconds / 10
        },
    }


def measure_fits(X, arguments):
    """Return a JSON-serialisable record for each estimator's fastest fit of X."""
    clock = time.process_time if arguments.cpu else time.perf_counter
    runs = measure_alternately(prepare_fits(X, arguments), arguments.runs, clock)
    query_indices = np.random.default_rng(0).choice(len(X), min(N_QUERIES, len(X)), replace=False)
    input_neighbors = find_exact_neighbors(X, query_indices, N_INPUT_NEIGHBORS)
    records = {}
    for (name, n_jobs), (seconds, result) in runs.items():
        if n_jobs is not None:
            continue
        if isinstance(result, ValueError):
            records[name] = {"error": str(result)}
            continue
        embedding, diagnostics = result
        retention = compute_neighbor_retention(embedding, query_indices, input_neighbors)
        record = records[name] = {"seconds": seconds, "retention": retention}
        if name not in SETTINGS:
            continue
        record["algorithms"] = format_algorithms(diagnostics)
        record["stage_seconds"] = dict(diagnostics.seconds)
        if (recall := getattr(diagnostics, "neighbor_recall", None)) is not None:
            record["neighbor_recall"] = float(recall)
        if UMAP_NAME in records:
            record["speedup_over_umap"] = records[UMAP_NAME]["seconds"] / seconds
        if arguments.scaling:
            record["scaling"] = compute_scaling(runs[name, 1], runs[name, 2])
    return records


def format_record(name, record):
    """Return the report for one record of ``measure_fits``."""
    if "error" in record:
        return f"  {name:12}raises ValueError: {record['error'][:60]}"
    text = f"  {name:12}{record['seconds']:8.2f} s  retention {record['retention']:.3f}"
    if "speedup_over_umap" in record:
        text += f"  {record['speedup_over_umap']:5.2f}× {UMAP_NAME}"
    if "neighbor_recall" in record:
        text += f"  recall {record['neighbor_recall']:.3f}"
    if "algorithms" in record:
        stages = [
            f"{stage} {seconds:.2f}"
            for stage, seconds in record["stage_seconds"].items()
            if seconds > 0.005
        ]
        text += f"  ({'; '.join([record['algorithms'], *stages])})"
    if scaling := record.get("scaling"):
        stages = [f"{stage} {ratio:.2f}×" for stage, ratio in scaling["stage_speedups"].items()]
        text += (
            f"\n  {'':12}one thread {scaling['one_thread_seconds']:.2f} s, "
            f"two {scaling['two_thread_seconds']:.2f} s: speed-up {scaling['speedup']:.2f}×, "
            f"serial fraction {scaling['serial_fraction']:.0%} ({'; '.join(stages)})"
        )
    return text


def parse_arguments():
    installed_peers = ["umap"] if importlib.util.find_spec("umap") else []
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sources",
        nargs="+",
        help=f"{', '.join(f'{name}:N' for name in GENERATORS)} for N samples, "
        "a .npy file, or a .npz file with the key X",
    )
    parser.add_argument("--settings", nargs="*", default=DEFAULT_SETTINGS, choices=SETTINGS)
    parser.add_argument("--peers", nargs="*", default=installed_peers, choices=["umap", "sklearn"])
    parser.add_argument("--runs", type=int, default=3, help="timed fits of each estimator")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the results as JSON")
    timing = parser.add_mutually_exclusive_group()
    timing.add_argument("--scaling", action="store_true", help="also fit with n_jobs=1 and 2")
    timing.add_argument(
        "--cpu",
        action="store_true",
        help="report processor time, for a busy machine; use it with NUMBA_NUM_THREADS=1",
    )
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error(f"--runs must be at least 1, got {arguments.runs}")
    if arguments.scaling and (n_threads := numba.get_num_threads()) < 2:
        parser.error(f"--scaling needs at least 2 threads, and Numba has {n_threads}")
    for source in arguments.sources:
        name, _, n_samples = source.partition(":")
        if name in GENERATORS and not n_samples.replace("_", "").isdecimal():
            parser.error(f"source {source!r} needs a number of samples, as in {name}:20000")
    return arguments


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    report = {"environment": describe_environment(arguments), "datasets": []}
    print(report["environment"])
    for source in arguments.sources:
        X = load_source(source)
        dataset_name = Path(source).stem.partition(":")[0]
        n_samples, n_features = X.shape
        print(f"{dataset_name}, {n_samples:,} × {n_features}", flush=True)
        records = measure_fits(X, arguments)
        for name, record in records.items():
            print(format_record(name, record))
        print(f"  peak memory of the process {get_peak_memory() / 1e9:.1f} GB", flush=True)
        report["datasets"].append(
            {
                "name": dataset_name,
                "n_samples": n_samples,
                "n_features": n_features,
                "fits": records,
            }
        )
        # Writing after each source preserves the results of an interrupted run.
        if arguments.save:
            arguments.save.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
