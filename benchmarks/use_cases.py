"""Measure three uses of an embedding: as features, before HDBSCAN, and in place of Isomap."""

import argparse
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import Isomap
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.measure import measure_time
from benchmarks.quality import load_source
from benchmarks.surfaces import compute_map_errors
from numballe import LocallyLinearEmbedding

MAX_SAMPLES, MAX_ISOMAP_SAMPLES = 12_000, 5000
N_FEATURE_COMPONENTS, N_CLUSTERING_COMPONENTS, MIN_CLUSTER_SIZE = 10, 5, 30


def load_labeled_samples(source, max_samples):
    X, labels = load_source(source)
    indices = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:max_samples]
    return X[indices], labels[indices]


def report_features(source):
    """Cross-validate a logistic regression: its AUC for two classes, and else its accuracy."""
    X, labels = load_labeled_samples(source, MAX_SAMPLES // 2)
    steps = {"no embedding": "passthrough", "PCA": PCA(N_FEATURE_COMPONENTS)}
    for method, supervision in [
        ("modified", 0),
        ("modified", 0.5),
        ("elastic", 0),
        ("elastic", 0.5),
    ]:
        steps[f"{method}, supervision={supervision}"] = LocallyLinearEmbedding(
            method=method,
            n_neighbors=30,
            n_components=N_FEATURE_COMPONENTS,
            supervision=supervision,
        )
    scoring = "roc_auc" if len(np.unique(labels)) == 2 else "accuracy"
    for name, step in steps.items():
        model = make_pipeline(step, StandardScaler(), LogisticRegression(max_iter=1000))
        scores = cross_val_score(model, X, labels, scoring=scoring, cv=StratifiedKFold(3))
        print(f"  {name:26} {scoring} {scores.mean():.3f}", flush=True)


def report_clustering(source):
    X, labels = load_labeled_samples(source, MAX_SAMPLES)
    for k in (12, 30, 60):
        Z = LocallyLinearEmbedding(
            method="elastic", n_neighbors=k, n_components=N_CLUSTERING_COMPONENTS, metric="cosine"
        ).fit_transform(X)
        clusters = HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, copy=True).fit_predict(Z)
        print(
            f"  k={k}  ARI {adjusted_rand_score(labels, clusters):.2f}  {clusters.max() + 1} "
            f"clusters  {np.mean(clusters < 0):.0%} noise",
            flush=True,
        )


def report_isomap(source):
    """Compare the embeddings of a 3-D scan, and save them as isomap.png."""
    X = np.random.default_rng(0).permutation(load_source(source)[0])[:MAX_ISOMAP_SAMPLES]
    models = {"scikit-learn's Isomap": Isomap(n_neighbors=12)}
    for method in ("rigid", "ltsa", "elastic"):
        models[f'method="{method}"'] = LocallyLinearEmbedding(method=method, n_neighbors=12).fit(X)
    figure, axes = plt.subplots(1, len(models) + 1, figsize=(15, 3.4), layout="constrained")
    views = {"The scan, by PCA": PCA(2).fit_transform(X)}
    for name, model in models.items():
        seconds, Z = measure_time(model.fit_transform, X, clock=time.process_time)
        stress, cut_fraction, false_fraction = compute_map_errors(X, Z)
        views[name] = Z
        print(
            f"  {name:22} {seconds:5.2f} s  stress {stress:.2f}  cut edges {cut_fraction:.1%}  "
            f"false neighbours {false_fraction:.1%}"
        )
    for ax, (name, Z) in zip(axes, views.items(), strict=True):
        ax.scatter(*Z.T, c=views["The scan, by PCA"][:, 0], s=2, cmap="turbo", linewidths=0)
        ax.set(title=name, xticks=[], yticks=[])
        ax.set_aspect("equal", adjustable="datalim")
    figure.savefig("isomap.png", dpi=90)


def main():
    reports = {"features": report_features, "hdbscan": report_clustering, "isomap": report_isomap}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("use_case", choices=reports)
    parser.add_argument("sources", nargs="+", help="fashion, or a .npz file with X and labels")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for source in arguments.sources:
        print(source)
        reports[arguments.use_case](source)


if __name__ == "__main__":
    main()
