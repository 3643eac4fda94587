"""Compare the quality of embeddings of real data with PCA and umap-learn. Saves gallery.png.

Each model is fitted on 80% of the samples and transforms the rest. The held-out score is that of
10-NN prediction in the embedding: accuracy for labels, R² for continuous targets. The rank
correlation is between the distances of random pairs of samples in X and in the embedding.

Separability is a quadratic classifier's accuracy on the training labels. Unlike k-NN accuracy, it
falls if a class is split into fragments that interleave with another's. Spacing is the median
distance to the fifth neighbour among the new samples, over that among as many training samples.
"""

import argparse
import gzip
import importlib.util
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree
from scipy.stats import multivariate_normal, spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import scale

from benchmarks import data
from numballe import LocallyLinearEmbedding, embedding_score

PLOTTED_MODELS = ("PCA", "standard", "ltsa", "rigid", "elastic", "umap-learn")
N_DISTANCE_PAIRS = 5000


def make_grouped_table(n_samples, n_groups, offset, seed=0):
    """Return three latent factors in ten standardised features, one-hot columns, and the groups."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n_samples)
    features = rng.normal(size=(n_samples, 3)) @ rng.normal(size=(3, 10))
    features += 0.1 * rng.normal(size=features.shape)
    return np.c_[scale(features), offset * np.eye(n_groups)[groups]], groups


def load_source(source):
    """Load X and its targets from ``fashion``, ``groups`` or a .npz file.

    The file has the key X, and optionally ``labels``, ``angles`` or ``truth``; by default the
    target is X. In ``FILE:N``, the label N marks unlabelled samples.
    """
    if source == "groups":
        return make_grouped_table(10_000, n_groups=6, offset=1.5)
    if source == "fashion":
        compressed = (data.FASHION_MNIST_DIRECTORY / "train-labels-idx1-ubyte.gz").read_bytes()
        labels = np.frombuffer(gzip.decompress(compressed), np.uint8, offset=8)[:20_000]
        return data.load_fashion_mnist(20_000)[0], labels.astype(int)
    path, _, missing_label = source.partition(":")
    archive = np.load(path)
    X = archive["X"].astype(np.float32)
    if "labels" in archive:
        labels = archive["labels"].astype(int)
        return X, np.where(labels == int(missing_label or -1), -1, labels)
    if "angles" in archive:
        return X, np.c_[np.sin(archive["angles"]), np.cos(archive["angles"])]
    return X, archive.get("truth", X)


def generate_models():
    yield "PCA", PCA(2)
    yield "defaults", LocallyLinearEmbedding()
    for method in ("standard", "modified", "hessian", "ltsa", "rigid", "elastic", "auto"):
        yield method, LocallyLinearEmbedding(n_neighbors=12, method=method)
    if importlib.util.find_spec("umap"):
        from umap import UMAP

        yield "umap-learn", UMAP(compatibility_layout=False)


def compute_knn_score(Z, y_train, Z_new, y_new):
    if y_train.ndim == 1:
        classifier = KNeighborsClassifier(10).fit(Z[y_train >= 0], y_train[y_train >= 0])
        return classifier.score(Z_new[y_new >= 0], y_new[y_new >= 0])
    predictions = KNeighborsRegressor(10).fit(Z, y_train).predict(Z_new)
    return r2_score(y_new, predictions, multioutput="variance_weighted")


def compute_rank_correlation(X, Z):
    rng = np.random.default_rng(0)
    first_indices, second_indices = rng.integers(len(X), size=(2, N_DISTANCE_PAIRS))
    input_distances = np.linalg.norm(X[first_indices] - X[second_indices], axis=1)
    embedding_distances = np.linalg.norm(Z[first_indices] - Z[second_indices], axis=1)
    return spearmanr(input_distances, embedding_distances).statistic


def compute_separability(Z, labels):
    """Return the accuracy of one Gaussian for each class, or NaN if ``labels`` is not 1-D."""
    if labels.ndim != 1:
        return np.nan
    Z, labels = scale(Z[labels >= 0]), labels[labels >= 0]
    classes = np.unique(labels)
    log_densities = []
    for points in (Z[labels == label] for label in classes):
        # The ridge admits a class that a spectral method has collapsed to a point.
        covariance = np.cov(points.T, bias=True) + 1e-8 * np.eye(Z.shape[1])
        gaussian = multivariate_normal(points.mean(axis=0), covariance)
        log_densities.append(gaussian.logpdf(Z) + np.log(len(points)))
    return np.mean(classes[np.argmax(log_densities, axis=0)] == labels)


def compute_spacing_ratio(Z, Z_new):
    """Return the median fifth-neighbour distance in ``Z_new`` over that in a subset of ``Z``."""
    subset = np.random.default_rng(0).permutation(Z)[: len(Z_new)]
    new_spacing = np.median(KDTree(Z_new).query(Z_new, [6])[0])
    training_spacing = np.median(KDTree(subset).query(subset, [6])[0])
    return new_spacing / training_spacing


def split_train_test(X, targets):
    is_new = np.random.default_rng(0).random(len(X)) < 0.2
    return X[~is_new], X[is_new], targets[~is_new], targets[is_new]


def plot_embedding(ax, Z, targets):
    is_labeled = targets >= 0 if targets.ndim == 1 else slice(None)
    colors, cmap = (targets % 20, "tab20") if targets.ndim == 1 else (targets[:, 1], "viridis")
    ax.scatter(
        *Z[is_labeled].T, c=colors[is_labeled], cmap=cmap, s=max(1, 3000 / len(Z)), linewidths=0
    )
    ax.set(xticks=[], yticks=[])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help=load_source.__doc__)
    sources = parser.parse_args().sources
    grid_shape = (len(sources), len(PLOTTED_MODELS))
    figure_size = (2.2 * len(PLOTTED_MODELS), 2 * len(sources))
    figure, axes = plt.subplots(
        *grid_shape, figsize=figure_size, squeeze=False, layout="constrained"
    )
    for source, row_axes in zip(sources, axes, strict=True):
        X, X_new, y_train, y_new = split_train_test(*load_source(source))
        print(stem := Path(source).stem)
        row_axes[0].set_ylabel(stem, parse_math=False)
        for name, model in generate_models():
            Z = model.fit_transform(X)
            Z_new = model.transform(X_new)
            held_out_score = compute_knn_score(Z, y_train, Z_new, y_new)
            score = embedding_score(X, Z)
            correlation = compute_rank_correlation(X, Z)
            method = getattr(model, "method_", "")
            print(
                f"  {name:12}held out {held_out_score:.3f}",
                f"separability {compute_separability(Z, y_train):.3f}",
                f"spacing {compute_spacing_ratio(Z, Z_new):.2f}",
                f"rank correlation {correlation:.3f}  score {score:.2f} {method}",
                sep="  ",
            )
            if name in PLOTTED_MODELS:
                plot_embedding(row_axes[PLOTTED_MODELS.index(name)], Z, y_train)
                axes[0, PLOTTED_MODELS.index(name)].set_title(name)
    figure.savefig("gallery.png", dpi=90)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
