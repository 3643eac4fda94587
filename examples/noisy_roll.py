"""Compare numballe with scikit-learn on a noisy Swiss roll. Saves noisy_roll.png.

The argument is the number of samples. At the default of 100,000, scikit-learn takes minutes.
"""

import sys
import time

import matplotlib.pyplot as plt
from sklearn import manifold
from sklearn.datasets import make_swiss_roll

from numballe import EmbeddingDisplay, LocallyLinearEmbedding

n_samples = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
X, _ = make_swiss_roll(n_samples, noise=0.2, random_state=0)
numballe_estimator = LocallyLinearEmbedding(method="ltsa", n_neighbors="auto", n_landmarks="auto")
numballe_estimator.fit(X)  # Compile the kernels, if this is their first use.
estimators = {
    "scikit-learn, standard": manifold.LocallyLinearEmbedding(
        n_neighbors=12, n_jobs=-1, random_state=0
    ),
    "scikit-learn, ltsa": manifold.LocallyLinearEmbedding(
        n_neighbors=12, method="ltsa", n_jobs=-1, random_state=0
    ),
    'numballe, ltsa, "auto"': numballe_estimator,
}

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
figure.suptitle(f"Swiss roll, {n_samples:,} samples, noise 0.2, coloured by height")
for ax, (name, estimator) in zip(axes, estimators.items(), strict=True):
    start_time = time.perf_counter()
    try:
        Z = estimator.fit_transform(X)
    except ValueError:
        Z = None
    ax.set_title(f"{name}: {time.perf_counter() - start_time:.1f} s")
    if Z is None:
        ax.text(0.5, 0.5, "raises ValueError", ha="center", va="center")
        ax.set(xticks=[], yticks=[])
    else:
        EmbeddingDisplay(Z, color=X[:, 1]).plot(ax)
figure.savefig("noisy_roll.png")
print("Saved noisy_roll.png")
