"""Measure ``partial_fit`` and ``supervision`` under "elastic", on data with class labels.

Shift is the RMS displacement of the old samples over the embedding's RMS radius, with no alignment.
Agreement is the fraction of a sample's 10 nearest in the embedding that have its label. Accuracy is
that of 10-NN on a held-out fifth, as a mean of two splits. Times are CPU seconds on one thread.
"""

import argparse
import copy
import importlib.util
import time
import warnings
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from benchmarks.measure import measure_alternately
from benchmarks.quality import compute_knn_score, load_source
from numballe import LocallyLinearEmbedding

N_UPDATES, N_SPLITS, N_TIMED_RUNS = 20, 2, 2
# This fraction of the classes, and at least one, occurs only in the added samples.
NEW_CLASS_FRACTION = 0.065

create_estimator = partial(LocallyLinearEmbedding, method="elastic", n_jobs=1)


def compute_shift(embedding, previous):
    squared_displacements = np.square(embedding[: len(previous)] - previous).sum(axis=1)
    return np.sqrt(squared_displacements.mean() / previous.var(axis=0).sum())


def compute_agreement(embedding, labels, queries=slice(None)):
    neighbors = KDTree(embedding).query(embedding[queries], 11)[1][:, 1:]
    return np.mean(labels[neighbors] == labels[queries, None])


def report_one_update(X, labels):
    """Add a tenth more samples, of which up to 70% belong to new classes."""
    classes = np.random.default_rng(0).permutation(np.unique(labels))
    is_new_class = np.isin(labels, classes[: max(round(NEW_CLASS_FRACTION * len(classes)), 1)])
    n_regular = np.count_nonzero(~is_new_class)
    order = np.argsort(is_new_class, kind="stable")[: int(n_regular / (1 - 0.7 / 11))]
    X, labels, is_new_class = X[order], labels[order], is_new_class[order]
    n_old = round(len(X) / 1.1)
    model = create_estimator().fit(X[:n_old])
    calls = {
        "transform": lambda: np.vstack([model.embedding_, model.transform(X[n_old:])]),
        "partial_fit": lambda: copy.copy(model).partial_fit(X[n_old:]).embedding_,
        "new fit": lambda: create_estimator().fit_transform(X),
    }
    print(f"  {n_old} samples, then {len(X) - n_old}")
    for name, (seconds, Z) in measure_alternately(calls, N_TIMED_RUNS, time.process_time).items():
        print(
            f"    {name:12} shift {compute_shift(Z, model.embedding_):.3f}  agreement "
            f"{compute_agreement(Z, labels):.3f}, in new classes "
            f"{compute_agreement(Z, labels, is_new_class):.3f}  {seconds:.2f} s"
        )


def report_repeated_updates(X, labels):
    """Add 5% twenty times: in random order, and sorted so that the classes arrive one by one."""
    sizes = np.round(len(X) / 1.05 ** np.arange(N_UPDATES, -1, -1)).astype(int)
    expected = compute_agreement(create_estimator().fit_transform(X), labels)
    for name, order in {"random": np.arange(len(X)), "sorted": labels.argsort(stable=True)}.items():
        model, shifts = create_estimator().fit(X[order[: sizes[0]]]), []
        for batch in np.split(order, sizes)[1:-1]:
            previous = model.embedding_
            shifts.append(compute_shift(model.partial_fit(X[batch]).embedding_, previous))
        print(
            f"  {N_UPDATES} updates, {name}: largest shift {max(shifts):.3f}  agreement "
            f"{compute_agreement(model.embedding_, labels[order]):.3f}, new fit {expected:.3f}"
        )


def report_supervision(X, labels, peers):
    shuffled = np.random.default_rng(0).permutation(labels)
    cases = {
        "unsupervised": (create_estimator(), labels),
        "supervision=0.5": (create_estimator(supervision=0.5), labels),
        "supervision=0.5, shuffled": (create_estimator(supervision=0.5), shuffled),
    }
    if "umap" in peers:
        from umap import UMAP

        cases["supervised umap-learn"] = UMAP(compatibility_layout=False), labels
    for name, (estimator, y) in cases.items():
        scores = []
        for fold in range(N_SPLITS):
            is_test = np.arange(len(X)) % 5 == fold
            Z = estimator.fit(X[~is_test], y[~is_test]).embedding_
            Z_test = estimator.transform(X[is_test])
            scores.append(compute_knn_score(Z, labels[~is_test], Z_test, labels[is_test]))
        print(f"  {name:26} accuracy {np.mean(scores):.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="fashion, or a .npz file with X and labels")
    parts = ["update", "repeated", "supervision"]
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    installed_peers = ["umap"] * bool(importlib.util.find_spec("umap"))
    parser.add_argument("--peers", nargs="*", default=installed_peers, choices=["umap"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    reports = {
        "update": report_one_update,
        "repeated": report_repeated_updates,
        "supervision": partial(report_supervision, peers=arguments.peers),
    }
    for source in arguments.sources:
        X, labels = load_source(source)
        order = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
        print(source)
        for part in arguments.parts:
            reports[part](X[order], labels[order])


if __name__ == "__main__":
    main()
