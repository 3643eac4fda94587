"""Compare isometric embeddings of a Swiss roll with a hole. Saves true_distances.png.

The argument is the number of samples. Isomap's time is quadratic in it.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import Isomap

from numballe import LocallyLinearEmbedding

n_samples = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
X, angles = make_swiss_roll(n_samples, hole=True, random_state=0)
ground_truth = np.c_[(angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2, X[:, 1]]
ground_truth -= ground_truth.mean(axis=0)
estimators = {
    "Isomap": Isomap(n_neighbors=12),
    'numballe, method="rigid"': LocallyLinearEmbedding(n_neighbors=12, method="rigid"),
}

figure, axes = plt.subplots(2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for ax, (name, estimator) in zip(axes, estimators.items(), strict=True):
    Z = estimator.fit_transform(X)
    Z = Z @ orthogonal_procrustes(Z, ground_truth)[0]
    error = np.linalg.norm(Z - ground_truth) / np.linalg.norm(ground_truth)
    ax.scatter(*Z.T, c=angles, s=3)
    ax.set(title=f"{name}: error {error:.1%}", aspect="equal")
figure.savefig("true_distances.png", dpi=90)
print("Saved true_distances.png")
