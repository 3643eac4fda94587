"""Embed closed surfaces with method="rigid", and plot their seams and stress. Saves seams.png.

The argument is the number of samples.
"""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np

from numballe import EmbeddingDisplay, EmbeddingWarning, LocallyLinearEmbedding

n_samples = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
rng = np.random.default_rng(0)
angles = rng.uniform(0, 2 * np.pi, n_samples)
points = rng.normal(size=(n_samples, 3))
surfaces = {
    "Cylinder": np.c_[np.cos(angles), np.sin(angles), rng.uniform(0, 4, n_samples)],
    "Sphere": points / np.linalg.norm(points, axis=1, keepdims=True),
}

warnings.simplefilter("ignore", EmbeddingWarning)
figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, (name, X) in zip(axes, surfaces.items(), strict=True):
    lle = LocallyLinearEmbedding(n_neighbors=12, method="rigid").fit(X)
    EmbeddingDisplay.from_estimator(lle, color=lle.stress_, ax=ax, s=6)
    ax.set_title(f"{name}: stress {lle.reconstruction_error_:.3f}")
figure.savefig("seams.png", dpi=90)
print("Saved seams.png")
