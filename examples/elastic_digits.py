"""Embed scikit-learn's handwritten digits with method="standard" and method="elastic".

Saves elastic_digits.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from numballe import LocallyLinearEmbedding

X, labels = load_digits(return_X_y=True)
figure, axes = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
for ax, method in zip(axes, ("standard", "elastic"), strict=True):
    Z = LocallyLinearEmbedding(method=method, n_neighbors=12).fit_transform(X)
    ax.scatter(*Z.T, c=labels, cmap="tab10", s=6, linewidths=0)
    ax.set(title=f'method="{method}"', xticks=[], yticks=[])
for digit in range(10):
    axes[1].text(*np.median(Z[labels == digit], axis=0), digit, size=13, ha="center", va="center")
figure.savefig("elastic_digits.png")
print("Saved elastic_digits.png")
