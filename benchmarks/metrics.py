"""Compare ``method="elastic"`` with umap-learn under other metrics than the Euclidean.

Each model is fitted on 80% of the samples and transforms the rest. The accuracy is that of 10-NN
prediction of the held-out labels in the embedding, over five folds, or one for derived data. The
estimators are warmed up and then alternate in one process, and each one's fastest fit is reported.
"""

import argparse
import importlib.util
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import get_peak_memory, measure_alternately, measure_time
from benchmarks.quality import compute_knn_score
from benchmarks.real import UMAP_NAME, UMAP_PARAMETERS
from numballe import LocallyLinearEmbedding

# umap-learn switches to its approximate search at 4,096 samples, which the warm-up must compile.
N_WARM_UP_SAMPLES = 4200
N_FOLDS = 5
# Each derived fingerprint replaces this fraction of its parent's bits.
MUTATION_RATE = 0.25


def derive_fingerprints(X, labels, n_samples, seed=0):
    """Return analogues of the fingerprints X, with their parents' labels.

    Each takes some bits from another random molecule, which preserves the bits' frequencies.
    """
    rng = np.random.default_rng(seed)
    parents, donors = rng.integers(len(X), size=(2, n_samples))
    derived = X[parents]
    for row, donor in zip(derived, donors, strict=True):
        np.copyto(row, X[donor], where=rng.random(len(row)) < MUTATION_RATE)
    return derived, labels[parents]


def load_fold(source, fold):
    """Return the training and the held-out samples and labels of ``FILE:METRIC[:N]``.

    With N, the training samples are N analogues. The held-out ones are real, and are no parents.
    """
    path, _, *count = source.split(":")
    archive = np.load(path)
    X, labels = archive["X"], archive["labels"].astype(int)
    is_new = np.random.default_rng(0).permutation(len(X)) % N_FOLDS == fold
    training = X[~is_new], labels[~is_new]
    if count:
        training = derive_fingerprints(*training, int(count[0]))
    return training, (X[is_new], labels[is_new])


def fit_estimator(create_estimator, X):
    return create_estimator().fit(X)


def measure_accuracy(first_model, create_estimator, source, n_folds):
    """Return the mean held-out accuracy over the folds. ``first_model`` is fitted to the first."""
    accuracies = []
    for fold in range(n_folds):
        (X, labels), (X_new, new_labels) = load_fold(source, fold)
        model = fit_estimator(create_estimator, X) if fold else first_model
        Z_new = model.transform(X_new)
        accuracies.append(compute_knn_score(model.embedding_, labels, Z_new, new_labels))
    return np.mean(accuracies)


def compare_on_source(source, arguments):
    path, metric, *count = source.split(":")
    X = load_fold(source, 0)[0][0]
    print(f"{Path(path).stem}, {len(X):,} × {X.shape[1]}, {metric}", flush=True)
    factories = {"elastic": partial(LocallyLinearEmbedding, method="elastic", metric=metric)}
    if "umap" in arguments.peers:
        from umap import UMAP

        factories[UMAP_NAME] = partial(UMAP, metric=metric, **UMAP_PARAMETERS)
    clock = time.process_time if arguments.cpu else time.perf_counter
    warm_up_seconds = {}
    for library, factory in factories.items():
        # Whether numballe needs pynndescent depends on all of X.
        subset = X[:N_WARM_UP_SAMPLES] if library == UMAP_NAME else X
        warm_up_seconds[library] = measure_time(fit_estimator, factory, subset, clock=clock)[0]
    fits = {library: partial(fit_estimator, factory, X) for library, factory in factories.items()}
    results = measure_alternately(fits, arguments.runs, clock)
    for library, (seconds, model) in results.items():
        accuracy = measure_accuracy(model, factories[library], source, 1 if count else N_FOLDS)
        line = f"  {library:12}{seconds:8.2f} s  warm-up {warm_up_seconds[library]:6.1f} s"
        line += f"  held-out accuracy {accuracy:.3f}"
        if library == UMAP_NAME:
            line += f"  ratio {seconds / results['elastic'][0]:.1f}×"
        else:
            line += f"  search {model.diagnostics_.neighbor_route}"
        print(line, flush=True)
    print(f"  peak memory of the process {get_peak_memory() / 1e9:.1f} GB", flush=True)


def main():
    installed_peers = ["umap"] if importlib.util.find_spec("umap") else []
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sources",
        nargs="+",
        help="FILE:METRIC for a .npz file with the keys X and labels, in which -1 means no label; "
        "FILE:METRIC:N derives N fingerprints from those in the file",
    )
    parser.add_argument("--peers", nargs="*", default=installed_peers, choices=["umap"])
    parser.add_argument("--runs", type=int, default=3, help="timed fits of each estimator")
    parser.add_argument(
        "--cpu",
        action="store_true",
        help="report processor time, for a busy machine; use it with NUMBA_NUM_THREADS=1",
    )
    arguments = parser.parse_args()
    if invalid_sources := [each for each in arguments.sources if each.count(":") not in (1, 2)]:
        parser.error(f"expected FILE:METRIC or FILE:METRIC:N, got {invalid_sources}")
    warnings.simplefilter("ignore")
    for source in arguments.sources:
        compare_on_source(source, arguments)


if __name__ == "__main__":
    main()
