"""Benchmark data. Each generator returns X and its ground-truth coordinates, or X and None."""

import gzip
import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images, make_s_curve, make_swiss_roll
from sklearn.preprocessing import normalize

# Where Debian's dataset-fashion-mnist puts the IDX files of Xiao, Rasul & Vollgraf (2017).
FASHION_MNIST_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
TOKEN_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
IMAGE_PATCH_WIDTH = 6


def make_roll(n_samples, noise=0.0, seed=0, hole=False):
    X, t = make_swiss_roll(n_samples, noise=noise, random_state=seed, hole=hole)
    return X, np.c_[(t * np.sqrt(1 + t * t) + np.arcsinh(t)) / 2, X[:, 1]]


def make_nonuniform_roll(n_samples, noise=0.0, seed=0):
    """Return a Swiss roll that is twelve times denser at its inner end than at its outer end."""
    X, ground_truth = make_roll(6 * n_samples, noise, seed)
    weights = np.exp(-ground_truth[:, 0] / 35)
    rng = np.random.default_rng(seed)
    indices = rng.choice(len(X), n_samples, replace=False, p=weights / weights.sum())
    return X[indices], ground_truth[indices]


def make_s_surface(n_samples, noise=0.0, seed=0):
    X, t = make_s_curve(n_samples, noise=noise, random_state=seed)
    return X, np.c_[t, X[:, 1]]


def make_helix(n_samples, seed=0):
    t = 4 * np.pi * np.random.default_rng(seed).random(n_samples)
    return np.c_[np.cos(t), np.sin(t), t / 3], t[:, None]


def make_solid(n_samples, seed=0):
    latent = np.random.default_rng(seed).random((n_samples, 3)) * [3, 1.3, 1]
    u, v, w = latent.T
    return np.c_[np.cos(u), np.sin(u), np.cos(v), np.sin(v), w], latent


def make_curved_box(n_samples, dimension, seed=0):
    """Return a box of the given dimension, curved into ``dimension + 1`` features."""
    side_lengths = np.linspace(2, 1, dimension)
    latent = np.random.default_rng(seed).random((n_samples, dimension)) * side_lengths
    return np.c_[latent, np.sin(latent[:, 0]) + latent[:, -1] ** 2 / 4], latent


def rotate_into_dimension(dataset, n_features, noise=0.0):
    X, ground_truth = dataset
    rng = np.random.default_rng(1)
    axes = np.linalg.qr(rng.normal(size=(n_features, X.shape[1])))[0]
    return X @ axes.T + noise * rng.normal(size=(len(X), n_features)), ground_truth


def load_fashion_mnist(n_samples):
    paths = [FASHION_MNIST_DIRECTORY / f"{name}-images-idx3-ubyte.gz" for name in ("train", "t10k")]
    parts = [
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16) for path in paths
    ]
    return np.concatenate(parts).reshape(-1, 784)[:n_samples] / np.float32(255), None


def load_token_embeddings(n_samples):
    """Return up to 250,037 shuffled token embeddings of TOKEN_MODEL, with 384 features and norm 1.

    This needs huggingface_hub and safetensors, and downloads the model on first use.
    """
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(TOKEN_MODEL, "model.safetensors"), framework="numpy") as file:
        table = file.get_tensor("embeddings.word_embeddings.weight")
    indices = np.random.default_rng(0).permutation(len(table))[:n_samples]
    return normalize(table[indices], copy=False), None


def load_image_patches(n_samples):
    """Return up to 535,940 shuffled 6 × 6 colour patches of scikit-learn's two photographs.

    The 108 features are float32 intensities from 0 to 255. This needs Pillow.
    """
    images = np.stack(load_sample_images().images)
    windows = sliding_window_view(images, (IMAGE_PATCH_WIDTH, IMAGE_PATCH_WIDTH), axis=(1, 2))
    grid_shape = windows.shape[:3]
    indices = np.random.default_rng(0).permutation(np.prod(grid_shape))[:n_samples]
    patches = windows[np.unravel_index(indices, grid_shape)]
    return patches.reshape(len(indices), -1).astype(np.float32), None


def make_single_cell_data(n_samples, seed=0):
    """Simulate 50 principal components of single-cell data: six cubic branches in strong noise."""
    rng = np.random.default_rng(seed)
    pseudotimes = rng.random(n_samples)
    branches = rng.integers(6, size=n_samples)
    feature_scales = np.arange(1, 51) ** -0.5
    coefficients = 4 * rng.normal(size=(6, 3, 50))
    X = rng.normal(size=(n_samples, 50))
    for branch, branch_coefficients in enumerate(coefficients):
        is_on_branch = branches == branch
        X[is_on_branch] += pseudotimes[is_on_branch, None] ** [1, 2, 3] @ branch_coefficients
    return (X * feature_scales).astype(np.float32), pseudotimes[:, None]


def make_gaussian(n_samples, n_features, seed=0):
    return np.random.default_rng(seed).normal(size=(n_samples, n_features)), None


def make_clusters(n_samples, n_features, n_clusters, cluster_std, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(n_clusters, n_features))[rng.integers(n_clusters, size=n_samples)]
    return centers + cluster_std * rng.normal(size=centers.shape), None


def make_documents(n_samples, n_terms, n_words=80, seed=0):
    """Return TF-IDF vectors. Half the words follow Zipf's law, and half a topic on a circle."""
    import scipy.sparse as sp
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(seed)
    ranks = (n_terms ** rng.random((n_samples, n_words))).astype(int) - 1
    topics = rng.integers(n_terms, size=(n_samples, 1))
    topic_offsets = rng.normal(0, n_terms / 300, (n_samples, n_words // 2)).astype(int)
    ranks[:, ::2] = (topics + topic_offsets) % n_terms
    entries = np.repeat(np.arange(n_samples), n_words), ranks.ravel()
    term_counts = sp.csr_array((np.ones(ranks.size), entries), shape=(n_samples, n_terms))
    return TfidfTransformer().fit_transform(term_counts), None


def compute_affine_r2(embedding, ground_truth):
    """Return the R² of each ground-truth coordinate as an affine function of the embedding."""
    design = np.c_[embedding / embedding.std(axis=0), np.ones(len(embedding))]
    residual = ground_truth - design @ np.linalg.lstsq(design, ground_truth, rcond=None)[0]
    return 1 - residual.var(axis=0) / ground_truth.var(axis=0)


def compute_procrustes_error(embedding, ground_truth):
    """Return the relative residual after the optimal rotation and translation, without scaling."""
    actual = embedding - embedding.mean(axis=0)
    expected = ground_truth - ground_truth.mean(axis=0)
    left, _, right = np.linalg.svd(actual.T @ expected)
    return np.linalg.norm(actual @ left @ right - expected) / np.linalg.norm(expected)
